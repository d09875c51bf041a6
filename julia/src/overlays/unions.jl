# Stand-ins for accesses to a union whose members have different floats in the same bytes. Julia copies
# those bytes without a type. These find the member first, and then move it as what it is.

@generated function member_position(::Type{U}, value) where {U}
    return findfirst(T -> value <: T, Base.uniontypes(U))
end

@noinline element_member(ref::MemoryRef{U}) where {U} = member_position(U, ref[])::Int
@noinline field_member(x::T, ::Val{i}) where {T, i} = member_position(fieldtype(T, i), getfield(x, i))::Int

EnzymeRules.inactive(::Union{typeof(element_member), typeof(field_member)}, args...) = nothing

"Code that loads a `T` from `offset` bytes after the pointer `start`, one number at a time."
function load_code(@nospecialize(T), offset::Int)
    isprimitivetype(T) && return :(unsafe_load(Ptr{$T}(start + $offset)))
    return Expr(:new, T, Any[load_code(fieldtype(T, i), offset + Int(fieldoffset(T, i))) for i in 1:fieldcount(T)]...)
end

"""
Code that loads the union `U` from `offset` bytes after `start`, in the object `owner`. The variable `member` says which
of the union's types it holds.
"""
function load_member_code(@nospecialize(U), offset::Int)
    loads = Any[:(return GC.@preserve owner $(load_code(T, offset))) for T in Base.uniontypes(U)]
    return Expr(:block, Any[:(member == $k && $(loads[k])) for k in 1:(length(loads) - 1)]..., loads[end])
end

@generated function read_element(ref::MemoryRef{U}) where {U}
    return quote
        member, owner = element_member(ref), ref.mem
        start = owner.ptr + (Core.memoryrefoffset(ref) - 1) * $(Base.elsize(Memory{U}))
        $(load_member_code(U, 0))
    end
end

@generated function read_member(owner::T, field::Val{i}) where {T, i}
    return quote
        member, start = field_member(owner, field), pointer_from_objref(owner)
        $(load_member_code(fieldtype(T, i), Int(fieldoffset(T, i))))
    end
end

# These are dispatched at run time, on the type of the value.
write_element!(ref::MemoryRef, value) = (Core.memoryrefset!(ref, value, :not_atomic, true); nothing)
write_member!(owner, ::Val{i}, value) where {i} = (setfield!(owner, i, value); nothing)
