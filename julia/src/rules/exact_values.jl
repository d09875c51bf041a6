# Code that treats one exact value specially, although the derivative needs its neighbours.

is_active_zero(x::Number) = iszero(x) && any(has_derivative, reim(x))

zero_with_slope(::Type{T}, surrogate) where {T} = graft_parts(
    zero(T),
    convert(T, surrogate),
)

"`x` with `change(float, position)` in place of each float in its fields and in its arrays."
map_floats(change::F, x::Float, position::Int) where {F} = change(x, position)

function map_floats(change::F, x::Array, position::Int) where {F}
    holds_floats(eltype(x)) || return x
    changed = similar(x)
    for i in eachindex(x)
        isassigned(x, i) && (changed[i] = map_floats(change, x[i], 31position + i))
    end
    return changed
end

@generated function map_floats(change, x, position::Int)
    isstructtype(x) && !ismutabletype(x) && holds_floats(x) || return :x
    field(i) = :(map_floats(change, getfield(x, $i), 31position + $i))
    rebuilt(count) = Expr(:new, x, map(field, 1:count)...)
    # The last fields may be undefined.
    fewest = fieldcount(x) - x.name.n_uninitialized
    return foldl((fewest + 1):fieldcount(x); init = rebuilt(fewest)) do shorter, count
        return :(isdefined(x, $count) ? $(rebuilt(count)) : $shorter)
    end
end

"""
A constant copy of `x` in which each float that has a derivative is moved a little, and no two by the
same amount. A result that is still zero there has no derivative.
"""
nudged(x) = map_floats(nudged_float, x, 1)

function nudged_float(x::T, position::Int) where {T <: Float}
    size = T(1 + (position * 2654435761 >> 8 & 0xffff) / 0x00010000) * cbrt(eps(T))
    return cut(has_derivative(x) ? x + size * ifelse(iszero(x), one(x), x) : x)
end

"Stands for `x === constant`. Where that holds, Julia has put the constant in the place of `x`."
@noinline function is_constant(x, constant)
    x === constant || return false
    map_floats(x, 1) do float, _
        isfinite(float) && has_derivative(float) && refuse_identical()
        return float
    end
    return true
end

@noinline function refuse_identical()
    return refuse(
        "Compare floats with `==` or `isequal`.",
        "An active float is `===` to a constant, which Julia then uses in its place.",
    )
end

EnzymeRules.inactive(::typeof(refuse_identical)) = nothing
