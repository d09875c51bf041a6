# Helpers for code that has a special case for one exact value, and so needs to know whether a float is active.

can_vary(x::Number) = any(has_derivative, reim(x))
is_active_zero(x::FloatNumber) = iszero(cut_bits(x)) && can_vary(x)
is_active_zero(::Number) = false

# Julia compares the bits, which would hide a shortcut from the core.
@inline function overlay(::typeof(isequal), x::T, y::T) where {T <: Union{Float16, Float32, Float64}}
    return (x == y) & (signbit(cut(x)) == signbit(cut(y))) | isnan(x) & isnan(y)
end

# A tolerance that is relative to zero is none, but the core would take it for a range.
@inline overlay(::typeof(isapprox), x::Float, y::Int) = y == 0 ? x == 0 : original(isapprox, x, y)

"`x` with `change(float)` in place of each float in its immutable fields and in its arrays."
map_floats(change::F, x::Float) where {F} = change(x)

function map_floats(change::F, x::Array) where {F}
    holds_floats(eltype(x)) || return x
    changed = similar(x)
    for i in eachindex(x)
        isassigned(x, i) && (changed[i] = map_floats(change, x[i]))
    end
    return changed
end

@generated function map_floats(change, x)
    isstructtype(x) && !ismutabletype(x) && holds_floats(x) || return :x
    field(i) = :(map_floats(change, getfield(x, $i)))
    rebuilt(count) = Expr(:new, x, map(field, 1:count)...)
    # The last fields may be undefined.
    fewest = fieldcount(x) - x.name.n_uninitialized
    return foldl((fewest + 1):fieldcount(x); init = rebuilt(fewest)) do shorter, count
        return :(isdefined(x, $count) ? $(rebuilt(count)) : $shorter)
    end
end

function is_mapped(@nospecialize(T), outer::Vector{Any})
    (T <: Float || !holds_floats(T) || T in outer) && return true
    T <: Array && return is_mapped(eltype(T), outer)
    isconcretetype(T) && isstructtype(T) && !ismutabletype(T) || return false
    return all(field -> is_mapped(field, Any[outer; T]), fieldtypes(T))
end

"Whether `map_floats` reaches every float of `x`."
@generated shows_its_floats(x) = is_mapped(x, Any[])

"""
Replaces `x === constant`, and refuses if that holds for an active `x`. Where it holds, Julia has already put the
constant in the place of `x`, which loses the derivative.
"""
@noinline function is_constant(x, constant)
    x === constant || return false
    map_floats(x) do float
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
