# Reaches each float of a shadow by its address.

const StridedView = SubArray{<:FloatNumber, <:Any, <:Array, <:Tuple{Vararg{Base.RangeIndex}}}

"Calls `f(pointer)` on each float that lies within an object or a box."
Base.@nospecializeinfer function each_float_address(f::F, @nospecialize(holder)) where {F}
    if is_foreign(holder)
        elements = Array(holder)
        each_float_address(f, memory_of(elements))
        copyto!(holder, elements)
        return nothing
    end
    # A closure over a box could hold a copy of it.
    start = address(holder)
    GC.@preserve holder each_float((offset, T) -> f(Ptr{T}(start + offset)), holder)
    return nothing
end

function each_float_address(f::F, holder::Union{GenericMemory, StridedView}) where {F}
    E = eltype(holder)
    (Base.allocatedinline(E) && has_inline_floats(E)) || return nothing
    GC.@preserve holder for i in LinearIndices(holder)
        start = Ptr{UInt8}(pointer(holder, i))
        if isconcretetype(E) && E <: FloatNumber
            T = E <: Float ? E : fieldtype(E, 1)
            f(Ptr{T}(start))
            E <: Float || f(Ptr{T}(start + sizeof(T)))
        elseif isassigned(holder, i)
            each_float((offset, T) -> f(Ptr{T}(start + offset)), holder[i])
        end
    end
    return nothing
end

"Collects the objects and boxes of a shadow that hold floats, in an order that its structure fixes."
mutable struct FloatParts <: Visitor
    const found::Vector{Any}
    # Whether there are more behind a pointer, which does not say how many.
    has_pointer::Bool
    # Whether a strided view stands for itself, and not for all the memory of its parent.
    const keeps_views::Bool
end

FloatParts(found::Vector{Any}, has_pointer::Bool) = FloatParts(found, has_pointer, true)

visit_box(parts::FloatParts, @nospecialize(box)) = push!(parts.found, box)

function visit(parts::FloatParts, x, dx)
    if dx isa StridedView && parts.keeps_views
        push!(parts.found, pinned(dx))
        return false
    end
    # A constant pointer is its own shadow.
    dx isa Union{Ptr, Core.LLVMPtr} && (parts.has_pointer |= dx !== x && UInt(dx) != 0)
    ismutable(dx) && push!(parts.found, dx isa Array ? memory_of(dx) : dx)
    return true
end

"The parts that the shadows of `x` have now. Without an `x`, no pointer is noticed."
Base.@nospecializeinfer function float_parts(@nospecialize(x), shadows::Vector{Any}; keeps_views::Bool = true)
    parts = FloatParts(Any[], false, keeps_views)
    for shadow in shadows
        walk_object(parts, x === nothing ? shadow : x, shadow)
    end
    return parts
end

mutable struct FindImmutableFloats <: Visitor
    found::Bool
end

scope(::FindImmutableFloats) = Scope(; storage = true)

Base.@nospecializeinfer function visit(search::FindImmutableFloats, @nospecialize(x), @nospecialize(dx))
    ismutable(x) && return false
    search.found |= outline(x).has_inline_floats
    return true
end

"Whether `x` holds floats that no mutable object encloses, and that so cannot be updated in place."
function has_immutable_floats(x::T) where {T}
    (is_tree(T) || ismutabletype(T)) && return has_inline_floats(T)
    search = FindImmutableFloats(false)
    walk(search, x)
    return search.found
end
