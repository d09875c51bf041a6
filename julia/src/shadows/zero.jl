"""
    make_zero(x)
    make_zero(x, Val(true))

A shadow for `x`: a deep copy in which every float is zero. Aliasing, cycles and undefined
slots are kept. A collection gets its own copy of its keys or its sparse pattern. Other parts without
floats are shared with `x`, unless `Val(true)` is given.

A type with mutable floats may have its own method of `make_zero(T, seen::IdDict, x, ::Val)`. That is called for `x`, but
not for its parts.

```julia
make_zero((weights = [1.0, 2.0], count = 3))  # -> (weights = [0.0, 0.0], count = 3)
```
"""
function make_zero(x::T)::T where {T}
    holds_floats(T) || return x
    is_flat(T) && return zero_inline(x)
    T <: Array && is_flat(eltype(T)) && return zero_array(x)
    return make_zero(T, IdDict{Any, Any}(), x, Val(false))
end

Base.@nospecializeinfer function users_zero(@nospecialize(x), seen::IdDict{Any, Any})
    return rewrite(x, seen; copies = true, zeroes = true, owns_tables = true)
end

make_zero(x, ::Val{Copy}) where {Copy} = make_zero(Copy ? deepcopy(x) : x)

function make_zero(::Type{T}, seen::IdDict, x::T, ::Val{Copy} = Val(false))::T where {T, Copy}
    return users_zero(Copy ? deepcopy(x) : x, seen)
end

function zero_array(x::Array{E}) where {E}
    memory = x.ref.mem
    zeros = E <: FloatNumber ? similar(memory) : copy(memory)
    transfer_elements!(zeros, nothing, 1:length(zeros))
    return Compat.wrap(Array, same_offset(x.ref, zeros), size(x))
end

"Copies the entries of an array of any type into the shadow `dx`, without changing which entries `dx` stores."
copy_entries!(dx::AbstractArray, entries) = copyto!(dx, entries)

"""
    make_zero!(dx, [seen::IdSet])

Sets every float in `dx` to zero, in place. Of a view, only the viewed elements are cleared.
Throws if `dx` has a float that is not zero and that no mutable object encloses. The objects in `seen` are left
alone, and those that are cleared are added to it.
"""
function make_zero!(dx, seen = nothing)
    zero_inline(seen === nothing ? clear!(dx) : clear!(dx, seen)) === dx ||
        refuse(
            "Use `make_zero` for a new shadow, or `remake_zero!` to clear only the mutable parts.",
            "`make_zero!` cannot clear the floats that the immutable ",
            typeof(dx),
            " holds directly.",
        )
    return nothing
end

"""
    remake_zero!(dx, [seen::IdSet])

Like [`make_zero!`](@ref), but leaves alone the floats that no mutable object encloses.
"""
function remake_zero!(dx, seen = nothing)
    seen === nothing ? clear!(dx) : clear!(dx, seen)
    return nothing
end

struct Clear <: Visitor end

struct ClearUnseen <: Visitor
    seen::IdSet{Any}
end

clear!(dx) = clear_with!(Clear(), dx)
clear!(dx, seen::IdSet{Any}) = clear_with!(ClearUnseen(seen), dx)

# A box may be shared with a constant of the program, so it is replaced before it is cleared.
function clear_with!(visitor::Visitor, dx)
    fresh = rebox(dx)
    walk(visitor, fresh)
    return fresh
end

visit_box(::Union{Clear, ClearUnseen}, @nospecialize(box)) = transfer_floats!(box, nothing)
visit(::Clear, _, dx) = clear_part!(dx)
visit(clear::ClearUnseen, _, dx) = !(ismutable(dx) && in!(dx, clear.seen)) && clear_part!(dx)

function clear_part!(dx::T) where {T}
    ismutabletype(T) && GC.@preserve dx transfer_fields!(address(dx), nothing, dx)
    return true
end

function clear_part!(dx::Dict)
    has_float_keys(typeof(dx)) || return true
    walk(Clear(), dx.vals)
    return false
end

function clear_part!(dx::Storage)
    ref = dx isa Array ? dx.ref : memoryref(dx)
    start = Core.memoryrefoffset(ref)
    transfer_elements!(ref.mem, nothing, start:(start + length(dx) - 1))
    return true
end

function clear_part!(dx::SubArray{E, N, <:StridedArray}) where {E, N}
    is_flat(E) || return true
    map!(zero_inline, dx, dx)
    return false
end

function clear_part!(dx::Union{Ptr, Core.LLVMPtr})
    return UInt(dx) == 0 ||
        refuse(
            "Clear that memory yourself, or hold it in an `Array`.",
            "The memory behind a ",
            typeof(dx),
            " cannot be cleared, because its length is unknown.",
        )
end
