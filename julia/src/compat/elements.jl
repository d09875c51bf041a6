# The elements of an `Array` or a `Memory` whose type is not inferred. Builtins would allocate a reference for each one.

"Where the first element is. The elements must not be a union that is stored inline, and the caller keeps `x` alive."
elements_address(@nospecialize(x), is_array::Bool) = unsafe_load(Ptr{Ptr{UInt8}}(address(x)), is_array ? 1 : 2)

"The object that element `i` points to, or `default` if that is unassigned. The index is not checked."
@inline function boxed_element(@nospecialize(x), is_array::Bool, i::Int, @nospecialize(default))
    GC.@preserve x begin
        element = unsafe_load(Ptr{Ptr{Cvoid}}(elements_address(x, is_array)), i)
        return element == C_NULL ? default : unsafe_pointer_to_objref(element)
    end
end

"Points element `i` of a `Memory` to `value`. The index is not checked."
function set_boxed_element!(@nospecialize(memory), i::Int, @nospecialize(value))
    start = (elements_address(memory, false) - address(memory)) % Int
    return store_pointer!(memory, start + (i - 1) * sizeof(Ptr{Cvoid}), value)
end

new_memory(@nospecialize(T), count::Int) = ccall(:jl_alloc_genericmemory, Any, (Any, Csize_t), T, count)

memory_length(@nospecialize(memory)) = GC.@preserve memory unsafe_load(Ptr{Int}(address(memory)))

"Points `slot`, which lies in the elements of a `Memory`, to `value`, unless another task has just done the like."
function store_if_null!(@nospecialize(memory), slot::Ptr{Ptr{Cvoid}}, @nospecialize(value))
    GC.@preserve memory value unsafe_replace!(slot, C_NULL, Ptr{Cvoid}(address(value)), :acquire_release, :acquire)
    return write_barrier(memory)
end
