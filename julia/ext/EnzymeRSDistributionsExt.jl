"""
Distributions' special cases for one value of a parameter, whose code does not depend on that parameter. The core finds
no general side for them, because they test a tolerance, skip a term, or call a function with a rule.
"""
module EnzymeRSDistributionsExt

using Distributions
using EnzymeRS: implicit_solve
using EnzymeRS.Overlays: Refusal, call_inactive, check_constant, cut, graft, has_derivative, original
import EnzymeRS.Overlays: overlay
using Random: AbstractRNG

const Real64 = Union{Float32, Float64}

# These overlays supply their own slopes. They test a `cut` value, which the core does not take for a shortcut.
function overlay(f::typeof(Distributions.lkj_logc0), size::Integer, η::Real64)
    isone(cut(η)) && size > 1 || return original(f, size, η)
    return graft(call_inactive(f, size, η), -Distributions.lkj_onion_loginvconst(size, η))
end

# A variable of either family with the shape `ξ` is `expm1(ξ * t) / ξ` of one with the shape zero, in standard units.
const ExtremeValue = Union{GeneralizedExtremeValue{<:Real64}, GeneralizedPareto{<:Real64}}
const Probability = Union{map(typeof, (pdf, logpdf, cdf, ccdf, logcdf, logccdf))...}

is_at_limit(d::ExtremeValue) = abs(d.ξ) < eps(typeof(d.ξ)) && has_derivative(d.ξ)
with_constant_shape(d::D) where {D <: ExtremeValue} = D(d.μ, d.σ, cut(d.ξ))

function overlay(f::Probability, d::ExtremeValue, x::Real)
    is_at_limit(d) && isfinite(x) || return original(f, d, x)
    z = (x - d.μ) / d.σ
    shift = z * evalpoly(d.ξ * z, (0, -1 // 2, 1 // 3, -1 // 4))
    y = original(f, with_constant_shape(d), x + d.σ * shift)
    stretched = f === logpdf ? y - d.ξ * (z + shift) : f === pdf ? y / (1 + d.ξ * z) : y
    return graft(call_inactive(f, d, x), stretched)
end

"A quantile or a draw `x` of the distribution with a constant shape, with its derivative by the shape."
function with_shape(d::ExtremeValue, x::Real64)
    isfinite(x) || return x
    t = (x - d.μ) / d.σ
    return graft(x, x + d.σ * t * evalpoly(d.ξ * t, (0, 1 // 2, 1 // 6, 1 // 24)))
end

function overlay(f::typeof(quantile), d::ExtremeValue, p::Real)
    return is_at_limit(d) ? with_shape(d, original(f, with_constant_shape(d), p)) : original(f, d, p)
end

function overlay(f::typeof(rand), rng::AbstractRNG, d::ExtremeValue)
    return is_at_limit(d) ? with_shape(d, original(f, rng, with_constant_shape(d))) : original(f, rng, d)
end

function overlay(f::typeof(median), d::ExtremeValue)
    return is_at_limit(d) ? with_shape(d, original(f, with_constant_shape(d))) : original(f, d)
end

const MOMENT_AT_LIMIT = Refusal(
    "A moment or the mode of a `GeneralizedExtremeValue` is differentiated by a shape of zero.",
    "Move the shape away from zero, or keep it constant.",
)

function overlay(f::Union{map(typeof, (mean, var, skewness, kurtosis, mode))...}, d::GeneralizedExtremeValue{<:Real64})
    is_at_limit(d) && check_constant(MOMENT_AT_LIMIT, d.ξ)
    return original(f, d)
end

"Whether a mixture skips a component whose weight is zero, but has a derivative."
skips_component(d::MixtureModel) = any(
    weight -> weight isa Real64 && iszero(cut(weight)) && has_derivative(weight),
    probs(d),
)

function weighted_sum(term::F, d::MixtureModel, ::Type{T}) where {F, T}
    total = zero(T)
    for (i, weight) in enumerate(probs(d))
        value = term(component(d, i))
        isfinite(value) && (total += T(weight * value))
    end
    return total
end

for (Mixture, Point) in (MixtureModel{Univariate} => Real, MixtureModel{Multivariate} => AbstractVector{<:Real})
    @eval function overlay(f::Union{typeof(pdf), typeof(logpdf), typeof(cdf)}, d::$Mixture, x::$Point)
        skips_component(d) || return original(f, d, x)
        y = float(call_inactive(f, d, x))
        f === logpdf || return graft(y, weighted_sum(part -> f(part, x), d, typeof(y)))
        return isfinite(y) ? graft(y, log(weighted_sum(part -> exp(logpdf(part, x) - y), d, typeof(y)))) : y
    end
end

function overlay(f::typeof(mean), d::MixtureModel{Univariate})
    skips_component(d) || return original(f, d)
    y = float(call_inactive(f, d))
    return graft(y, weighted_sum(mean, d, typeof(y)))
end

# If the components' quantiles are equal, Distributions returns that one without solving.
function overlay(f::typeof(quantile), d::MixtureModel{Univariate, Continuous}, p::Real)
    return 0 < p < 1 ? implicit_solve(f, (x, d, p) -> cdf(d, x) - p, d, p) : original(f, d, p)
end

end
