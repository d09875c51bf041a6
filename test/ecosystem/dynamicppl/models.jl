# Models of the kinds that tutorials teach, as users write them. `benchmark/dynamicppl.jl` times them too.

using Bijectors: ordered
using Distributions, DynamicPPL, FillArrays, LinearAlgebra
using LogExpFunctions: logistic, logsumexp

"Irregular data between -1 and 1."
observations(dims::Int...) = reshape([sin(0.7i^2 + 0.3) for i in 1:prod(dims)], dims)

@model function eight_schools(y, σ)
    μ ~ Normal(0, 5)
    τ ~ truncated(Cauchy(0, 5); lower = 0)
    θ ~ MvNormal(fill(μ, length(y)), τ^2 * I)
    for i in eachindex(y)
        y[i] ~ Normal(θ[i], σ[i])
    end
end

@model function linear_regression(X, y)
    σ² ~ truncated(Normal(0, 10), 0, Inf)
    intercept ~ Normal(0, sqrt(3))
    β ~ MvNormal(Zeros(size(X, 2)), 10.0 * I)
    y ~ MvNormal(intercept .+ X * β, σ² * I)
end

@model function logistic_regression(X, y)
    β ~ filldist(TDist(3), size(X, 2))
    y ~ arraydist(BernoulliLogit.(X * β))
end

@model function hierarchical_poisson(x, group, y, groups)
    μ ~ Normal()
    τ ~ Exponential()
    slope ~ Normal()
    z = Vector{typeof(μ)}(undef, groups)
    z .~ Normal()
    for i in eachindex(y)
        y[i] ~ Poisson(exp(μ + τ * z[group[i]] + slope * x[i]))
    end
end

@model function gaussian_mixture(y, K)
    w ~ Dirichlet(K, 1.0)
    μ ~ ordered(MvNormal(zeros(K), I))
    σ ~ filldist(Gamma(2, 1), K)
    y .~ MixtureModel(Normal.(μ, σ), w)
end

@model function dirichlet_counts(counts)
    α ~ filldist(LogNormal(), size(counts, 1))
    for j in axes(counts, 2)
        counts[:, j] ~ DirichletMultinomial(sum(counts[:, j]), α)
    end
    p ~ Dirichlet(α)
    counts[:, 1] ~ Multinomial(sum(counts[:, 1]), p)
end

@model function correlated_effects(Y)
    η ~ Uniform(0.5, 1.5)
    σ ~ filldist(truncated(Normal(); lower = 0), size(Y, 1))
    F ~ LKJCholesky(size(Y, 1), η)
    L = Diagonal(σ) * F.L
    Y ~ filldist(MvNormal(Symmetric(L * L')), size(Y, 2))
end

@model function gaussian_process(x, y)
    ℓ ~ InverseGamma(5, 5)
    a ~ LogNormal()
    σ ~ Exponential()
    z ~ MvNormal(Zeros(length(x)), I)
    K = a^2 .* exp.(-(x .- x').^2 ./ (2ℓ^2)) + 1.0e-3I
    y ~ MvNormal(cholesky(Symmetric(K)).L * z, σ^2 * I)
end

@model function hidden_markov(y, K)
    T ~ filldist(Dirichlet(ones(K)), K)
    μ ~ arraydist([Normal(k, 1) for k in 1:K])
    σ ~ LogNormal()
    α = logpdf.(Normal.(μ, σ), y[1]) .- log(K)
    for t in 2:length(y)
        α = [logsumexp(α .+ log.(T[k, :])) + logpdf(Normal(μ[k], σ), y[t]) for k in 1:K]
    end
    @addlogprob! logsumexp(α)
end

@model function random_walk(n, ::Type{T} = Float64) where {T}
    ρ ~ Beta(1, 1)
    s ~ truncated(Normal(), 0.1, 2)
    h = Vector{T}(undef, n)
    h[1] ~ Normal(0, s)
    for t in 2:n
        h[t] ~ Normal(ρ * h[t - 1], s)
    end
    return h
end

@model function stochastic_volatility(y)
    h ~ to_submodel(random_walk(length(y)))
    y ~ product_distribution(Normal.(0, exp.(h ./ 2)))
end

@model function untyped_containers(y)
    m = Vector{Real}(undef, length(y))
    s ~ InverseGamma(2, 3)
    for i in eachindex(y)
        m[i] ~ Normal(0, sqrt(s))
        y[i] ~ Bernoulli(logistic(m[i]))
    end
end

const MODELS = (
    eight_schools([28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]),
    linear_regression(observations(100, 10), observations(100)),
    logistic_regression(observations(100, 10), observations(100) .> 0),
    hierarchical_poisson(observations(100), mod1.(1:100, 10), mod.(1:100, 7), 10),
    gaussian_mixture(observations(100), 4),
    dirichlet_counts(mod1.(reshape(1:30, 6, 5), 7)),
    correlated_effects(observations(4, 20)),
    gaussian_process(collect(1.0:20), observations(20)),
    hidden_markov(observations(50), 3),
    stochastic_volatility(observations(50)),
    untyped_containers(observations(20) .> 0),
)
