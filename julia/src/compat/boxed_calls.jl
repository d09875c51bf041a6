# Calls and lists of boxes, without the cost of the builtins that do the same.

"Element `i` of `boxes`, unchecked."
box_at(boxes::Core.SimpleVector, i::Int) = GC.@preserve boxes unsafe_load(Ptr{Any}(address(boxes)), 1 + i)

"A `SimpleVector` of `first` and then of `box(i)` for each `i` in `1:count`."
@inline function box_vector(box::F, @nospecialize(first), count::Int) where {F}
    boxes = ccall(:jl_alloc_svec, Any, (Csize_t,), 1 + count)::Core.SimpleVector
    store_pointer!(boxes, sizeof(Ptr{Any}), first)
    for i in 1:count
        store_pointer!(boxes, (1 + i) * sizeof(Ptr{Any}), box(i))
    end
    return boxes
end

"Calls `boxes[first]` on the boxes that follow it."
function call_boxes(boxes::Memory{Any}, first::Int)
    f, count = boxes[first], length(boxes) - first
    return GC.@preserve boxes @ccall jl_apply_generic(f::Any, pointer(boxes, first + 1)::Ptr{Cvoid}, count::UInt32)::Any
end

"The method instance that a call with this signature runs."
function instance_for(signature::DataType)::MethodInstance
    return method_instance(only_match(signature, Base.tls_world_age())::MethodMatch)
end

"""
Calls `f(args...)` on mutable objects, which must run `instance`, without a search for the method. Julia's own cache for
a call site holds four signatures, and past that a search takes longer than most derivatives.
"""
@inline function invoke_instance(instance::MethodInstance, @nospecialize(f), args::Vararg{Any, N}) where {N}
    pointers = Ref(map(address, args))
    return GC.@preserve args @ccall jl_invoke(f::Any, pointers::Ptr{Cvoid}, N::UInt32, instance::Any)::Any
end

"The same for the first `count` of `boxes`, which are the function and its arguments."
function invoke_boxes(instance::MethodInstance, boxes::Core.SimpleVector, count::Int)
    f, args = box_at(boxes, 1), address(boxes) + 2 * sizeof(Ptr{Any})
    return GC.@preserve boxes @ccall jl_invoke(f::Any, args::Ptr{Cvoid}, (count - 1)::UInt32, instance::Any)::Any
end

"Whether `x` is in `list`, by `===`. A closure over `x` would be compiled again for each of its types."
function is_among(@nospecialize(x), list::Vector{Any})
    for other in list
        other === x && return true
    end
    return false
end
