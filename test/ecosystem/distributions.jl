# Needs: Distributions

# Each distribution's functions, by its parameters and by the point: at generic values, and at zeros and ones.

using Distributions, EnzymeRS, LinearAlgebra, Random, Test, Main.Support

"The function with this `name`, at the last entry of `v`, for the distribution that `make` builds from the others."
function evaluate(v::Vector{Float64}, make::F, name::Symbol)::Float64 where {F}
    d = make(v)
    x = d isa DiscreteDistribution ? round(Int, v[end]) : v[end]
    name === :logpdf && return logpdf(d, x)
    name === :pdf && return pdf(d, x)
    name === :cdf && return cdf(d, x)
    name === :logccdf && return logccdf(d, x)
    return quantile(d, v[end])
end

"""
The slope of `f` at zero. At the end of its domain that is the slope of one side. It is `nothing` at a kink, a jump or a
pole, and where differences of two lengths disagree.
"""
function smooth_slope(f)
    value(t) = try
        f(t)
    catch
        NaN
    end
    one_sided(h) = (-11value(0.0) + 18value(h) - 9value(2h) + 2value(3h)) / 6h
    slopes = filter(isfinite, one_sided.([1.0e-4, 3.0e-4, -1.0e-4, -3.0e-4]))
    return !isempty(slopes) && all(s -> isapprox(s, slopes[1]; rtol = 1.0e-5, atol = 1.0e-6), slopes) ?
        slopes[1] :
        nothing
end

"The partial derivatives that differ from those of finite differences, in either mode."
function mismatches(f::F, v::Vector{Float64}, constants...) where {F}
    directions = [Float64.(eachindex(v) .== i) for i in eachindex(v)]
    expected = [smooth_slope(t -> f(v + t * direction, constants...)) for direction in directions]
    all(isnothing, expected) && return []
    backward = gradient(Reverse, f, v, Const.(constants)...)[1]
    forward = [autodiff(Forward, f, Duplicated(v, direction), Const.(constants)...)[1] for direction in directions]
    is_right(i) = expected[i] === nothing ||
        all(x -> isapprox(x[i], expected[i]; rtol = 1.0e-4, atol = 1.0e-5), (backward, forward))
    return [(v, i, expected[i], backward[i], forward[i]) for i in eachindex(v) if !is_right(i)]
end

"Each entry is a function from the parameters to a distribution, and generic values of those."
const UNIVARIATE = (
    Normal = (v -> Normal(v[1], v[2]), [0.2, 1.3]),
    LogNormal = (v -> LogNormal(v[1], v[2]), [0.2, 1.3]),
    LogitNormal = (v -> LogitNormal(v[1], v[2]), [0.2, 1.3]),
    Cauchy = (v -> Cauchy(v[1], v[2]), [0.2, 1.3]),
    Laplace = (v -> Laplace(v[1], v[2]), [0.2, 1.3]),
    Logistic = (v -> Logistic(v[1], v[2]), [0.2, 1.3]),
    Gumbel = (v -> Gumbel(v[1], v[2]), [0.2, 1.3]),
    Uniform = (v -> Uniform(v[1], v[2]), [-0.2, 1.3]),
    Exponential = (v -> Exponential(v[1]), [1.3]),
    Gamma = (v -> Gamma(v[1], v[2]), [2.3, 0.8]),
    InverseGamma = (v -> InverseGamma(v[1], v[2]), [2.3, 0.8]),
    Chisq = (v -> Chisq(v[1]), [2.7]),
    Chi = (v -> Chi(v[1]), [2.7]),
    Beta = (v -> Beta(v[1], v[2]), [2.3, 1.8]),
    BetaPrime = (v -> BetaPrime(v[1], v[2]), [2.3, 1.8]),
    Kumaraswamy = (v -> Kumaraswamy(v[1], v[2]; check_args = true), [2.3, 1.8]),
    TDist = (v -> v[1] + v[2] * TDist(v[3]), [0.2, 1.3, 3.4]),
    FDist = (v -> FDist(v[1], v[2]), [3.3, 4.8]),
    Weibull = (v -> Weibull(v[1], v[2]), [2.3, 0.8]),
    Frechet = (v -> Frechet(v[1], v[2]), [2.3, 0.8]),
    Pareto = (v -> Pareto(v[1], v[2]), [2.3, 0.2]),
    Rayleigh = (v -> Rayleigh(v[1]), [1.3]),
    InverseGaussian = (v -> InverseGaussian(v[1], v[2]), [1.3, 0.8]),
    GeneralizedPareto = (v -> GeneralizedPareto(v[1], v[2], v[3]), [-0.2, 1.3, 0.4]),
    GeneralizedExtremeValue = (v -> GeneralizedExtremeValue(v[1], v[2], v[3]), [0.2, 1.3, 0.4]),
    Triangular = (v -> TriangularDist(v[1], v[2], v[3]), [-0.2, 1.3, 0.6]),
    truncated = (v -> truncated(Normal(v[1], v[2]), v[3], Inf), [0.2, 1.3, -0.4]),
    half_Cauchy = (v -> truncated(Cauchy(v[1], v[2]); lower = 0), [0.2, 1.3]),
    censored = (v -> censored(Normal(v[1], v[2]), 0.0, 1.0), [0.2, 1.3]),
    mixture = (v -> MixtureModel([Normal(v[1], 1.0), Normal(0.0, v[2])], [v[3], 1 - v[3]]), [0.2, 1.3, 0.4]),
    Bernoulli = (v -> Bernoulli(v[1]), [0.4]),
    BernoulliLogit = (v -> BernoulliLogit(v[1]), [0.4]),
    Binomial = (v -> Binomial(4, v[1]), [0.4]),
    BetaBinomial = (v -> BetaBinomial(4, v[1], v[2]), [2.3, 1.8]),
    Geometric = (v -> Geometric(v[1]), [0.4]),
    NegativeBinomial = (v -> NegativeBinomial(v[1], v[2]), [2.3, 0.4]),
    Poisson = (v -> Poisson(v[1]), [1.3]),
    Categorical = (v -> Categorical([v[1], 1 - v[1]]), [0.4]),
)

"The generic parameters, with any of them replaced by zero or one, and each with each point."
points(generic, xs) = vec([collect(v) for v in Iterators.product(((p, 0.0, 1.0) for p in generic)..., xs)])

"Whether the distribution exists on both sides of each parameter. A probability may be at the end of its range."
function is_regular(make, v::Vector{Float64})
    exists(v) = try
        make(v) !== nothing
    catch
        false
    end
    exists(v) || return false
    make(v) isa Union{DiscreteDistribution, MixtureModel} && return !(make(v) isa MixtureModel && iszero(v[2]))
    return all(exists(v + step * (eachindex(v) .== i)) for i in eachindex(v), step in (-1.0e-3, 1.0e-3))
end

@testset "$family" for (family, (make, generic)) in pairs(UNIVARIATE)
    for name in (:logpdf, :pdf, :cdf, :logccdf, :quantile)
        xs = name === :quantile ? (0.31, 0.5, 0.93) : (0.0, 0.3, 1.0, 2.2)
        regular = filter(v -> is_regular(make, v), points(generic, xs))
        # A density is the exponential of its logarithm, whose pole gives the slope zero.
        name === :pdf && filter!(v -> evaluate(v, make, name) > 0, regular)
        @test (name, mapreduce(v -> mismatches(evaluate, v, make, name), vcat, regular)) == (name, [])
    end
end

@testset "the last step of a binomial distribution at a probability of one" begin
    @test gradient(Reverse, p -> cdf(Binomial(4, p), 3), 1.0)[1] ≈ -4
end

# The tail of a gamma distribution is flat at the infinity of a quotient, but not at that of a logarithm.
@testset "a tail at a logarithm's pole" begin
    @test occursin("pole", refusal(() -> gradient(Reverse, p -> ccdf(Gamma(1.0, 1.0), -log(p)), 0.0)))
end

covariance(v) = [v[1] v[2]; v[2] v[3]]
const CORRELATION = [1 0.3 0; 0.3 1 0.2; 0 0.2 1]

"Functions at their usual starting values."
const OTHERS = (
    MvNormal = (v -> logpdf(MvNormal(v[4:5], covariance(v)), [0.3, 0.0]), [1.0, 0, 1, 0, 0]),
    isotropic = (v -> logpdf(MvNormal(v[2:3], v[1] * I), v[4:5]), [1.0, 0, 0, 0, 1]),
    MvTDist = (v -> logpdf(MvTDist(v[4], zeros(2), covariance(v)), [0.3, 1.0]), [1.0, 0, 1, 1]),
    Dirichlet = (v -> logpdf(Dirichlet(v), [0.2, 0.3, 0.5]) + entropy(Dirichlet(v)), ones(3)),
    Multinomial = (v -> logpdf(Multinomial(3, v / sum(v)), [2, 0, 1]), ones(3)),
    Wishart = (v -> logpdf(Wishart(v[4], covariance(v)), covariance(v[5:7])), [1.0, 0, 1, 3, 1, 0, 1]),
    InverseWishart = (v -> logpdf(InverseWishart(v[4], covariance(v)), [1 0.3; 0.3 1]), [1.0, 0, 1, 3]),
    LKJ = (v -> logpdf(LKJ(3, v[1]), CORRELATION) + logpdf(LKJ(2, v[2]), [1 0.3; 0.3 1]), ones(2)),
    LKJCholesky = (v -> logpdf(LKJCholesky(3, v[1]), cholesky(CORRELATION)), ones(1)),
    product = (v -> logpdf(product_distribution(Gamma.(v, 1.0)), [0.3, 1.0]), ones(2)),
    mixed_vectors = (
        v -> logpdf(MixtureModel([MvNormal(v[1:2], I), MvNormal(ones(2), I)], [v[3], 1 - v[3]]), [0.3, 0.0]),
        zeros(3),
    ),
    mixed_mean = (v -> mean(MixtureModel(Normal.(v[1:2]), [v[3], 1 - v[3]])), [1.0, 2, 0]),
    entropies = (v -> entropy(Gamma(v[1], v[2])) + entropy(Beta(v[1], v[2])) + entropy(TDist(v[1])), ones(2)),
    divergence = (
        v -> kldivergence(Normal(v[1], v[2]), Normal(1, 2)) + kldivergence(Gamma(v[2]), Gamma(2.0)),
        [0.0, 1],
    ),
    infinite_bound = (
        v -> logpdf(truncated(Gamma(v[1], v[2]), 0, Inf), 0.3) + logpdf(truncated(v[2] * TDist(v[1]), -Inf, 1), 0.3),
        [2.0, 1],
    ),
    far_tails = (
        v -> logcdf(Gamma(v[1], v[2]), 1.0e-200) + logccdf(Gamma(v[1], v[2]), 900) + logcdf(Beta(v[1], v[2]), 1.0e-200),
        [2.0, 1],
    ),
    steep_tail = (v -> logcdf(Beta(1000v[1], v[2]), v[3]), [2.0, 1, 0.5]),
    log_quantiles = (
        v -> invlogcdf(Gamma(v[1], v[2]), v[3]) + invlogccdf(Beta(v[1], v[2]), v[3]) + invlogcdf(TDist(v[1]), v[3]),
        [2.0, 1, -1],
    ),
    extreme_draws = (
        v -> (d = GeneralizedExtremeValue(v[1], v[2], v[3]); rand(Xoshiro(1), d) + median(d)),
        [0.0, 1, 0],
    ),
)

@testset "$name" for (name, (f, v)) in pairs(OTHERS)
    @test all(i -> smooth_slope(t -> f(v + t * (eachindex(v) .== i))) !== nothing, eachindex(v))
    @test mismatches(f, v) == []
end

@testset "second derivatives at the special cases" begin
    check_hessian(
        v -> logpdf(GeneralizedPareto(0.0, v[1], v[2]), 0.7) + cdf(TDist(v[1] + 2), v[2]),
        [1.0, 0.0];
        nested = false,
    )
end

@testset "a moment at a special case is refused" begin
    @test occursin(
        "shape of zero",
        refusal(() -> gradient(Reverse, ξ -> mean(GeneralizedExtremeValue(0.0, 1.0, ξ)), 0.0)),
    )
end
