# The room on a task's stack, and a second *segment* of stack for recursion that needs more.
#
# An overflow inside Julia's compiler, LLVM or the library cannot be recovered from. So code that may call them gives
# up, or moves to the segment, while there is still room.
#
# A call on the segment stays in its task, and so keeps that task's locks, storage and random numbers. Nothing in Julia
# needs a task's frames to be adjacent: roots and exception handlers are linked lists, and a switch of tasks saves only
# the stack pointer.

const RESERVED_STACK_BYTES = 1 << 20

"The size of a segment. Only the pages that are touched take memory."
const SEGMENT_BYTES = 1 << 28

"A stack with a guard page. The type is also the key under which a task stores the addresses of the one that it is on."
mutable struct StackSegment
    const start::Ptr{Cvoid}
    const size::Csize_t
end

"Holds a `WeakRef` to the last segment that was used. The next sweep then need not fault its pages in again."
mutable struct IdleSegment
    @atomic reference::WeakRef
end

const IDLE_SEGMENT = IdleSegment(WeakRef())

free_segment((; start, size)::StackSegment) = @ccall jl_free_stack(start::Ptr{Cvoid}, size::Csize_t)::Cvoid

"A segment in a `Ref`. A `WeakRef` to the segment itself would still lead to it after its finalizer had run."
function acquire_segment()::Base.RefValue{StackSegment}
    idle, size = (@atomicswap IDLE_SEGMENT.reference = WeakRef()).value, Ref{Csize_t}(SEGMENT_BYTES)
    idle isa Base.RefValue{StackSegment} && return idle
    start = @ccall jl_malloc_stack(size::Ref{Csize_t}, C_NULL::Ptr{Cvoid})::Ptr{Cvoid}
    start == C_NULL && throw(StackOverflowError())
    return Ref(finalizer(free_segment, StackSegment(start, size[])))
end

@inline function own_stack()::UnitRange{UInt}
    unused, low, high = Ref{UInt}(), Ref{UInt}(), Ref{UInt}()
    @ccall jl_active_task_stack(
        current_task()::Any,
        unused::Ref{UInt},
        unused::Ref{UInt},
        low::Ref{UInt},
        high::Ref{UInt},
    )::Cvoid
    return low[]:high[]
end

"The addresses of the stack or the segment that is in use, without the part that is kept free."
@noinline function usable_stack()::UnitRange{UInt}
    stack = own_stack()
    stack_pointer() in stack || (stack = get(own_storage(), StackSegment, stack)::UnitRange{UInt})
    return (first(stack) + min(RESERVED_STACK_BYTES, length(stack) ÷ 4)):last(stack)
end

@inline stack_pointer() = UInt(ccall("llvm.frameaddress.p0", llvmcall, Ptr{Cvoid}, (Int32,), 0))

is_stack_low() = stack_pointer() < first(usable_stack())

check_stack() = is_stack_low() ? throw(StackOverflowError()) : nothing

"Runs `body()` on a new segment. A task gets only one at a time, so that an endless recursion still overflows."
Base.@nospecializeinfer function on_stack_segment(@nospecialize(body))
    storage = own_storage()
    # With that variable set, a switch of tasks copies all that lies between the stack pointer and the stack's base.
    (haskey(storage, StackSegment) || haskey(ENV, "JULIA_COPY_STACKS")) && throw(StackOverflowError())
    segment = acquire_segment()
    (; start, size) = segment[]
    try
        storage[StackSegment] = UInt(start):UInt(start + size)
        return GC.@preserve segment call_with_stack_pointer(body, start + size)
    catch failure
        # Julia does not know the segment's guard page, and takes a fault in it for a write to read-only memory.
        rethrow(failure isa ReadOnlyMemoryError ? StackOverflowError() : failure)
    finally
        delete!(storage, StackSegment)
        @atomic IDLE_SEGMENT.reference = WeakRef(segment)
    end
end

"Takes stack of a size that LLVM does not know. The caller then finds its own slots by the frame pointer alone."
const DYNAMIC_ALLOCA = """
%slot = alloca i8, i64 %0
store volatile i8 0, ptr %slot
ret void"""

Base.@nospecializeinfer @noinline function call_with_stack_pointer(@nospecialize(body), top::Ptr{Cvoid})
    Base.llvmcall(DYNAMIC_ALLOCA, Cvoid, Tuple{UInt}, UInt(top) % 16 + 16)
    saved = ccall("llvm.stacksave.p0", llvmcall, Ptr{Cvoid}, ())
    ccall("llvm.stackrestore.p0", llvmcall, Cvoid, (Ptr{Cvoid},), top)
    result = body()
    ccall("llvm.stackrestore.p0", llvmcall, Cvoid, (Ptr{Cvoid},), saved)
    return result
end
