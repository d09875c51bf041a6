# An overflow inside Julia's compiler, LLVM or the library cannot be recovered from. So code that may
# call them gives up while there is still room.

const RESERVED_STACK_BYTES = 1 << 20

"The addresses of the running task's stack, without the part that is kept free."
@noinline function usable_stack()::UnitRange{UInt}
    unused, low, high = Ref{UInt}(), Ref{UInt}(), Ref{UInt}()
    @ccall jl_active_task_stack(
        current_task()::Any,
        unused::Ref{UInt},
        unused::Ref{UInt},
        low::Ref{UInt},
        high::Ref{UInt},
    )::Cvoid
    return (low[] + min(RESERVED_STACK_BYTES, (high[] - low[]) ÷ 4)):high[]
end

@inline stack_pointer() = UInt(ccall("llvm.frameaddress.p0", llvmcall, Ptr{Cvoid}, (Int32,), 0))

is_stack_low() = stack_pointer() < first(usable_stack())

check_stack() = is_stack_low() ? throw(StackOverflowError()) : nothing
