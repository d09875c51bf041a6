# The C functions of Julia's runtime, and what it keeps in an object's header.

"Where the object or the box `x` is."
address(@nospecialize(x)) = ccall(:jl_value_ptr, Ptr{UInt8}, (Any,), x)

"Like `getfield`, but a field that is a pointer gives that very box, and any other a new one."
raw_getfield(@nospecialize(x), i::Int) = ccall(:jl_get_nth_field_checked, Any, (Any, Csize_t), x, i - 1)

"Writes any field of a mutable object, const ones too, or of a box that nothing else has seen yet."
Base.@nospecializeinfer @noinline function raw_setfield!(@nospecialize(x), i::Int, @nospecialize(value))
    ismutable(x) && return ccall(:jl_set_nth_field, Cvoid, (Any, Csize_t, Any), x, i - 1, value)
    # The runtime has no call for a box. An inline value has the type of the one it replaces.
    field = Base.DataTypeFieldDesc(typeof(x))[i]
    field.isptr && return store_pointer!(x, Int(field.offset), value)
    GC.@preserve x value unsafe_copyto!(address(x) + field.offset, address(value), Core.sizeof(value))
    return write_barrier(x)
end

function store_pointer!(@nospecialize(x), offset::Int, @nospecialize(value))
    GC.@preserve x value unsafe_store!(Ptr{Ptr{UInt8}}(address(x) + offset), address(value))
    return write_barrier(x)
end

"Has the collector scan `x` again if it is old and marked, which the low bits of its header say."
function write_barrier(@nospecialize(x))
    header = unsafe_load(Ptr{UInt}(address(x)), 0)
    header & 0b11 == 0b11 && ccall(:jl_gc_queue_root, Cvoid, (Any,), x)
    return nothing
end

"A new object with the parts of `x`. For an immutable, that is a box which nothing else refers to."
Base.@nospecializeinfer @noinline function shallow_copy(@nospecialize(x))
    x isa GenericMemory && return ccall(:jl_genericmemory_copy, Any, (Any,), x)
    x isa Core.SimpleVector && return Core.svec(x...)
    return GC.@preserve x ccall(:jl_new_bits, Any, (Any, Ptr{UInt8}), typeof(x), address(x))
end

"A box of `value` that nothing else refers to."
new_box(value::T) where {T} = ccall(:jl_new_bits, Any, (Any, Ref{T}), T, value)

"Memory from C's allocator that the collector counts and frees. A large one grows by remapping pages, and not by a copy."
mutable struct Allocation
    start::Ptr{UInt8}
    size::Int
    Allocation() = finalizer(free_allocation, new(C_NULL, 0))
end

free_allocation(allocation::Allocation) = ccall(
    :jl_gc_counted_free_with_size,
    Cvoid,
    (Ptr{UInt8}, Csize_t),
    allocation.start,
    allocation.size,
)

"Resizes the allocation, and gives its bytes. They are valid while it is alive and keeps its size."
function resize_allocation!(allocation::Allocation, size::Int)::Memory{UInt8}
    # An interrupt must not leave the old address to be freed again.
    disable_sigint() do
        start = @ccall jl_gc_counted_realloc_with_old_size(
            allocation.start::Ptr{UInt8},
            allocation.size::Csize_t,
            size::Csize_t,
        )::Ptr{UInt8}
        start == C_NULL && throw(OutOfMemoryError())
        allocation.start, allocation.size = start, size
    end
    return unsafe_wrap(Memory{UInt8}, allocation.start, size)
end

"Runs `body()`, and pops the exceptions that it has caught without coming to the end of their `catch` blocks."
Base.@nospecializeinfer function dropping_exceptions(@nospecialize(body))
    depth = ccall(:jl_excstack_state, Csize_t, (Any,), current_task())
    body()
    return ccall(:jl_restore_excstack, Cvoid, (Any, Csize_t), current_task(), depth)
end

"The global variable that a binding is for."
global_name(binding::Core.Binding) = binding.globalref::GlobalRef

# Runs `body()` in a `scope` that `current_scope()` has given. Julia has no syntax for this kind of `try` block.
@eval @noinline function in_scope(@nospecialize(body), @nospecialize(scope))
    return $(Expr(:tryfinally, :(body()), nothing, :scope))
end

"The exception that the running task is handling."
thrown_exception() = ccall(:jl_current_exception, Any, (Any,), current_task())

"""
The distances in bytes from the state that compiled code is passed to the start of its task, and to the task's pointer to
the innermost exception handler. The runtime does not export the second, but it is the first word that a `try` changes.
"""
function task_offsets()::Tuple{Int, Int}
    distance = Int(unsafe_load(cglobal(:jl_task_gcstack_offset, Cint)))
    state = Ptr{UInt}(address(current_task()) + distance)
    # The first word is the top of the collector's stack of roots.
    for word in 2:8
        outside = unsafe_load(state, word, :acquire)
        inside = try
            may_stop()
            unsafe_load(state, word, :acquire)
        catch
            rethrow()
        end
        inside == outside || return -distance, sizeof(UInt) * (word - 1)
    end
    return refuse_julia("an exception handler near the start of a task's state")
end

"Between these two calls, what run-time dispatch compiles is stored in the package image that is being made."
start_saving_code() = ccall(:jl_tag_newly_inferred_enable, Cvoid, ())
stop_saving_code() = ccall(:jl_tag_newly_inferred_disable, Cvoid, ())

"The same for what is compiled for `instance` at any time."
save_code_of(instance::Core.MethodInstance) = (@atomic instance.flags = true; nothing)

"Whether Julia's JIT finds a definition of the symbol `name`."
function can_link(name::String)
    jit = ccall(:JLJITGetJuliaOJIT, Ptr{Cvoid}, ())
    failure = ccall(:JLJITLookup, Ptr{Cvoid}, (Ptr{Cvoid}, Ref{UInt64}, Cstring, Cint), jit, Ref{UInt64}(), name, 0)
    failure == C_NULL ||
        Libdl.dlopen(String(libllvm_path()::Symbol)) do llvm
            return ccall(Libdl.dlsym(llvm, :LLVMConsumeError), Cvoid, (Ptr{Cvoid},), failure)
        end
    return failure == C_NULL
end

"Throws unless Julia's runtime has C functions of all these names, and those that have a `Primitive`."
function check_runtime_symbols(names::Vector{String})
    runtime = unsafe_load(cglobal(:jl_libjulia_internal_handle, Ptr{Cvoid}))
    for name in [names; String[String(name) for name in C_PRIMITIVES]]
        Libdl.dlsym(runtime, name; throw_error = false) === nothing && refuse_julia("the C function `$name`")
    end
    return nothing
end
