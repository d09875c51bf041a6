"The few functions of StatsFuns, and so of Distributions, whose code has no usable derivative."
module EnzymeRSStatsFunsExt

using EnzymeRS: EnzymeRules, implicit_solve
using EnzymeRS.Overlays: call_inactive, cut, graft, original
import EnzymeRS.Overlays: overlay
using StatsFuns: StatsFuns, tdistcdf, tdistinvcdf, tdistlogcdf, tdistpdf

const Real64 = Union{Float32, Float64}

# Student's distribution is computed from `x^2`, which loses the slope at the centre. A series stands in there.
is_central(ν::Real, x::Real) = x^2 < 1.0e-10 * min(ν, 1)
central_cdf(ν::T, x::T) where {T} = T(0.5) + tdistpdf(ν, zero(T)) * x * (1 - (1 + inv(ν)) * x^2 / 6)

function overlay(f::Union{typeof(tdistcdf), typeof(tdistlogcdf)}, ν::T, x::T) where {T <: Real64}
    is_central(ν, x) || return original(f, ν, x)
    return graft(call_inactive(f, ν, x), f === tdistcdf ? central_cdf(ν, x) : log(central_cdf(ν, x)))
end

function overlay(f::typeof(tdistinvcdf), ν::T, p::T) where {T <: Real64}
    return is_central(ν, p - 0.5) ? implicit_solve(f, (x, ν, p) -> tdistcdf(ν, x) - p, ν, p) : original(f, ν, p)
end

# The far tail of a beta distribution is a hypergeometric series. Its closed forms, as at `β = 1`, lack the slope by the shapes.
const HypergeometricFunctions = parentmodule(StatsFuns._₂F₁)

function overlay(call::typeof(Core.kwcall), options::NamedTuple, f::typeof(StatsFuns._₂F₁), args::Vararg{Real64, 4})
    options === (; method = :positive) && last(args) < 1 || return original(call, options, f, args...)
    return graft(call_inactive(call, options, f, args...), HypergeometricFunctions._₂F₁positive(args...))
end

# At `p = 1` a binomial tail is replaced by a constant. Inside the support it is still a tail of a beta distribution.
for (tail, other) in (:cdf => :ccdf, :ccdf => :cdf, :logcdf => :logccdf, :logccdf => :logcdf)
    binomial, beta = getglobal(StatsFuns, Symbol(:binom, tail)), getglobal(StatsFuns, Symbol(:beta, other))
    @eval function overlay(f::typeof($binomial), n::Real, p::Real64, k::Real)
        cut(p) == 1 || return original(f, n, p, k)
        value = call_inactive(f, n, p, k)
        return 0 <= k < n ? graft(value, oftype(value, $beta(floor(k) + 1, n - floor(k), p))) : value
    end
end

# R's C library finds these quantiles, or they come from `x^2` again.
for family in (:beta, :gamma, :tdist), tail in (:logcdf, :logccdf)
    inverse, forward = getglobal(StatsFuns, Symbol(family, :inv, tail)), getglobal(StatsFuns, Symbol(family, tail))
    @eval function overlay(f::typeof($inverse), args::Vararg{Real, N}) where {N}
        -Inf < last(args) < 0 || return call_inactive(f, args...)
        return implicit_solve(f, (x, all...) -> $forward(Base.front(all)..., x) - last(all), args...)
    end
end

# The quantiles of a discrete distribution are whole numbers.
for family in (:binom, :hyper, :nbinom, :pois), inverse in (:invcdf, :invccdf, :invlogcdf, :invlogccdf)
    @eval EnzymeRules.inactive(::typeof(StatsFuns.$(Symbol(family, inverse))), ::Real...) = nothing
end

end
