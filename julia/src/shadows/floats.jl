# Reaches each float of a shadow by its address.

const StridedView = SubArray{<:FloatNumber, <:Any, <:Array, <:Tuple{Vararg{Base.RangeIndex}}}

"Calls `f(pointer)` on each float that lies within an object or a box."
Base.@nospecializeinfer function each_float_address(f::F, @nospecialize(holder)) where {F}
    if outline(typeof(holder)) === FOREIGN
        elements = Array(holder)
        each_float_address(f, elements.ref.mem)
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

"Collects the objects, boxes and views of a shadow that hold floats."
mutable struct FloatParts <: Visitor
    const found::Vector{Any}
    # Whether there are more behind a pointer, which does not say how many.
    has_pointer::Bool
end

visit_box(parts::FloatParts, @nospecialize(box)) = push!(parts.found, box)

function visit(parts::FloatParts, x, dx)
    if dx isa StridedView
        push!(parts.found, pinned(dx))
        return false
    end
    # A constant pointer is its own shadow.
    dx isa Union{Ptr, Core.LLVMPtr} && (parts.has_pointer |= dx !== x && UInt(dx) != 0)
    ismutable(dx) && push!(parts.found, dx isa Array ? dx.ref.mem : dx)
    return true
end

"The parts that the shadows of `x` have now. Without an `x`, no pointer is noticed."
Base.@nospecializeinfer function float_parts(@nospecialize(x), shadows::Vector{Any})::FloatParts
    parts = FloatParts(Any[], false)
    for shadow in shadows
        # A literal vector would take the values out of their boxes.
        walk_pending(parts, defer!(Any[], x === nothing ? shadow : x, shadow))
    end
    return parts
end
