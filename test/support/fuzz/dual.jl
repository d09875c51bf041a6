# The oracle's numbers, which share no code with EnzymeRS.

const DIRECTIONS = 3

"""
A value with its slopes in some directions. `size` is what a slope would be if no terms
cancelled, and so the scale of its rounding error.
"""
struct Dual <: Real
    value::Float64
    slopes::NTuple{DIRECTIONS, Float64}
    size::Float64
end

"Whether the last run met a kink, a near tie or a huge number, where tools may rightly differ."
const IS_DOUBTFUL = Ref(false)
"Whether it rounded to single precision."
const IS_NARROWED = Ref(false)

Dual(x::Dual) = x
Dual(x::Real) = Dual(x, ntuple(_ -> 0.0, DIRECTIONS), 0.0)
Base.promote_rule(::Type{Dual}, ::Type{<:Real}) = Dual
Base.float(x::Dual) = x

function chain(value, a::Dual, da, b::Dual = Dual(0), db = 0.0)
    size = abs(da) * a.size + abs(db) * b.size
    abs(value) < 1.0e6 && size < 1.0e6 || (IS_DOUBTFUL[] = true)
    return Dual(value, da .* a.slopes .+ db .* b.slopes, size)
end

Base.:+(a::Dual, b::Dual) = chain(a.value + b.value, a, 1, b, 1)
Base.:-(a::Dual, b::Dual) = chain(a.value - b.value, a, 1, b, -1)
Base.:*(a::Dual, b::Dual) = chain(a.value * b.value, a, b.value, b, a.value)
Base.:/(a::Dual, b::Dual) = chain(a.value / b.value, a, 1 / b.value, b, -a.value / b.value^2)
Base.:-(a::Dual) = chain(-a.value, a, -1)
Base.sin(a::Dual) = chain(sin(a.value), a, cos(a.value))
Base.cos(a::Dual) = chain(cos(a.value), a, -sin(a.value))
Base.exp(a::Dual) = chain(exp(a.value), a, exp(a.value))
Base.log(a::Dual) = chain(log(a.value), a, 1 / a.value)
Base.sqrt(a::Dual) = chain(sqrt(a.value), a, 0.5 / sqrt(a.value))
Base.atan(a::Dual) = chain(atan(a.value), a, 1 / (1 + a.value^2))

function Base.tanh(a::Dual)
    # The slope is a difference of two terms near one, in some tools.
    result = chain(tanh(a.value), a, sech(a.value)^2)
    return Dual(result.value, result.slopes, a.size)
end

function narrow(a::Dual)
    IS_NARROWED[] = true
    return chain(Float64(Float32(a.value)), a, 1)
end

function Base.:<(a::Dual, b::Dual)
    is_same = a.value == b.value && a.slopes == b.slopes
    is_same || abs(a.value - b.value) > 1.0e-6 || (IS_DOUBTFUL[] = true)
    return a.value < b.value
end

Base.isless(a::Dual, b::Dual) = a < b
Base.:<=(a::Dual, b::Dual) = !(b < a)
Base.:(==)(a::Dual, b::Dual) = a.value == b.value
Base.max(a::Dual, b::Dual) = a < b ? b : a
Base.min(a::Dual, b::Dual) = b < a ? b : a
Base.abs(a::Dual) = a < 0 ? -a : a
