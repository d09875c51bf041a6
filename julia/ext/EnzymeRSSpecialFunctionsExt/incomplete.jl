# The incomplete gamma and beta functions, and their inverses.
#
# A tail probability is a product of powers and gamma functions, times a series or a continued fraction. Its derivative
# by a shape parameter is the tail times the derivative of the logarithm of all that. Only the smaller tail is expanded,
# since that converges quickly and keeps its relative precision. The two tails' derivatives are opposite.
#
# The expansions are differentiated by a complex step: for a tiny `h`, `f(a + im * h)` is `f(a) + im * h * f'(a)`, without
# any cancellation. They run until that part has converged too, because at a whole parameter the value's terms vanish and
# the derivative's do not.

const RealParameter = Union{Float16, Real64, Integer, Rational, AbstractIrrational}
const STEP = 2.0^-100

"The expansions need a few times the square root of the parameters as terms."
const MOST_TERMS = 10_000_000

stepped(a::Float64) = complex(a, STEP)

"The derivative of `log(f(a))`, given `f(stepped(a))`."
log_slope(f::ComplexF64) = imag(f) / STEP / real(f)

function is_negligible(change::ComplexF64, total::ComplexF64)
    return abs(real(change)) <= 2eps() * abs(real(total)) && abs(imag(change)) <= 2eps() * abs(imag(total))
end

refuse_expansion() = refuse(
    "Keep that parameter constant, with `ignore_derivatives` if need be.",
    "The derivative of an incomplete gamma or beta function by a parameter does not converge at this point.",
)

"`1 / (first + a(1) / (b(1) + a(2) / (b(2) + ...)))` where `term(n)` is `(a(n), b(n))`, summed by Steed's method."
function continued_fraction(term::F, first::ComplexF64) where {F}
    ratio = change = total = inv(first)
    for n in 1:MOST_TERMS
        a, b = term(n)
        next = inv(b + a * ratio)
        change *= -a * ratio * next
        ratio, total = next, total + change
        is_negligible(change, total) && return total
    end
    return refuse_expansion()
end

"The derivative of `log(P(a, x))` by `a`, where `P = x^a * exp(-x) / Γ(a + 1) * (1 + x / (a + 1) + ...)`."
function lower_gamma_log_slope(a::Float64, x::Float64)
    term = total = one(ComplexF64)
    for n in 1:MOST_TERMS
        term *= x / stepped(a + n)
        total += term
        is_negligible(term, total) && return log(x) - digamma(a + 1) + log_slope(total)
    end
    return refuse_expansion()
end

"The derivative of `log(Γ(a, x))` by `a`, by Legendre's continued fraction."
function upper_gamma_log_slope(a::Float64, x::Float64)
    s = stepped(a)
    return log(x) + log_slope(continued_fraction(n -> (n * (s - n), x + (2n + 1) - s), x + 1 - s))
end

"The derivative of `P(a, x)` by `a`, where the two tails are `p` and `q`."
function gamma_shape_slope(a::Real, x::Real, p::Real, q::Real)
    (0 < p && 0 < q) || return isnan(p) ? NaN : 0.0
    a, x = Float64(a), Float64(x)
    return x < a + 1 ? p * lower_gamma_log_slope(a, x) : -q * (upper_gamma_log_slope(a, x) - digamma(a))
end

"The derivative of `loggamma(a, x)` by `a`."
function loggamma_shape_slope(a::Real, x::Real)
    a, x = Float64(a), Float64(x)
    (0 <= x < Inf && isfinite(a)) || return x == Inf ? 0.0 : NaN
    (a <= 0 || x >= a + 1) && return upper_gamma_log_slope(a, x)
    p, q = gamma_inc(a, x)
    return digamma(a) - gamma_shape_slope(a, x, p, q) / q
end

loggamma_shape_slope(::Number, ::Number) = unknown(gamma, "`a`, for complex arguments,")

"The derivative of `log(I(a, b, x))` by `a`, or by `b` if not `is_by_a`, where `y` is `1 - x`."
function beta_log_slope(a::Float64, b::Float64, x::Float64, y::Float64, is_by_a::Bool)
    s, t = is_by_a ? (stepped(a), complex(b)) : (complex(a), stepped(b))
    # The even part of the usual fraction, whose terms shrink steadily. `odd` and `even` give that one's numerators.
    odd(m::Int) = -(s + m) * (s + t + m) * x / ((s + 2m) * (s + (2m + 1)))
    even(m::Int) = m * (t - m) * x / ((s + (2m - 1)) * (s + 2m))
    fraction = continued_fraction(m -> (-odd(m - 1) * even(m), 1 + even(m) + odd(m)), 1 + odd(0))
    return (is_by_a ? log(x) - digamma(a + 1) : log(y) - digamma(b)) + digamma(a + b) + log_slope(fraction)
end

"The derivative of `I(a, b, x)` by `a` or `b`, where the two tails are `p` and `q`."
function beta_shape_slope(a::Real, b::Real, (x, y)::Tuple, (p, q)::Tuple, is_by_a::Bool)
    (0 < p && 0 < q) || return isnan(p) ? NaN : 0.0
    a, b, x, y = Float64(a), Float64(b), Float64(x), Float64(y)
    x * (a + b + 2) < a + 1 && return p * beta_log_slope(a, b, x, y, is_by_a)
    return -q * beta_log_slope(b, a, y, x, !is_by_a)
end

"`x^p`, as a factor of a density with the logarithm `rest`. At zero it is written out, to keep its own derivative."
with_power(rest::Float64, x::Float64, p::Float64) = x > 0 ? exp(rest + p * log(x)) : p < 0 ? 0.0 : x^p * exp(rest)

# A vertical tangent has the slope zero, as for `sqrt`.
function gamma_density(a::Real, x::Real)
    (x == Inf || iszero(a)) && return 0.0
    return with_power(-Float64(x) - loggamma(Float64(a)), Float64(x), Float64(a) - 1)
end

function beta_density(a::Real, b::Real, x::Real, y::Real)
    (iszero(a) || iszero(b)) && return 0.0
    a, b, x, y = x <= y ? Float64.((a, b, x, y)) : Float64.((b, a, y, x))
    return with_power((b - 1) * log1p(-x) - logbeta(a, b), x, a - 1)
end

"The slope of an inverse function, which is zero where it is vertical."
over_density(slope::Real, density::Float64) = iszero(density) ? 0.0 : slope / density

@easy_rule(gamma(a::Parameter, x::Scalar), (Ω * loggamma_shape_slope(a, x), -x^(a - 1) * exp(-x)))
@easy_rule(loggamma(a::Parameter, x::Scalar), (loggamma_shape_slope(a, x), -exp(log_power(x, a - 1) - x - Ω)))

# The upper tail falls exponentially, so it is flat at the infinity of a quotient.
Overlays.tail_variable(::typeof(gamma_inc), x::Real64) = cosh(x)

# Where two arguments must add up to one, the derivative comes from the first.
@easy_rule(
    gamma_inc(a::RealParameter, x::RealParameter, ::Integer),
    (gamma_shape_slope(a, x, Ω...), gamma_density(a, x), @Constant),
    (-gamma_shape_slope(a, x, Ω...), -gamma_density(a, x), @Constant),
)
@easy_rule(
    gamma_inc_inv(a::RealParameter, p::RealParameter, q::RealParameter),
    @setup(density = gamma_density(a, Ω)),
    (over_density(-gamma_shape_slope(a, Ω, p, q), density), over_density(1, density), @Constant),
)

for (rest, complement, ignored) in (((), :(1 - x), ()), ((:(y::RealParameter),), :y, (:(@Constant),)))
    by_a, by_b = (:(beta_shape_slope(a, b, (x, $complement), Ω, $is_by_a)) for is_by_a in (true, false))
    @eval @easy_rule(
        beta_inc(a::RealParameter, b::RealParameter, x::RealParameter, $(rest...)),
        ($by_a, $by_b, beta_density(a, b, x, $complement), $(ignored...)),
        (-$by_a, -$by_b, -beta_density(a, b, x, $complement), $(ignored...)),
    )
    # Here `x` and `y` are the two tails, and `Ω` is the point.
    by_a, by_b = (
        :(over_density(beta_shape_slope(a, b, Ω, (x, $complement), $is_by_a), density))
        for is_by_a in (true, false)
    )
    @eval @easy_rule(
        beta_inc_inv(a::RealParameter, b::RealParameter, x::RealParameter, $(rest...)),
        @setup(density = beta_density(a, b, Ω...)),
        (-$by_a, -$by_b, over_density(1, density), $(ignored...)),
        ($by_a, $by_b, over_density(-1, density), $(ignored...)),
    )
end
