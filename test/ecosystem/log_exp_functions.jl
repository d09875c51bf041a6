# Needs: LogExpFunctions

# The package needs no extension: the core's treatment of ties and shortcuts covers it.

using EnzymeRS, LogExpFunctions, Test, Main.Support

of_one(x) = [
    logistic(x),
    log1pexp(x),
    logcosh(x),
    log1psq(x),
    xexpx(x),
    log1pmx(x),
    cexpexp(x),
    loglogistic(x),
    log2mexp(x / 2),
    softplus(x, 2.0),
]
of_positive(x) = [
    logit(x / 2),
    xlogx(x),
    logexpm1(x),
    log1mexp(-x),
    logmxp1(x),
    cloglog(x / 2),
    logabssinh(x),
    logitexp(-x),
]
of_two(x, y) = [logaddexp(x, y), logsubexp(x + 2, y), xlogy(x, y + 1), xlog1py(x, y), xexpy(x, y)]

@testset "scalars at zero, at one and at ties" begin
    for x in (0.0, 1.0, 0.3)
        check_rules(of_one, x)
        check_rules(of_positive, iszero(x) ? 0.5 : x)
        foreach(y -> check_rules(of_two, x, y), (0.0, 1.0, 0.3))
    end
end

@testset "$name of equal entries" for (name, f) in (
        "logsumexp" => logsumexp,
        "logsumexp along a dimension" => x -> logsumexp(x; dims = 1),
        "logsumexp of a generator" => x -> logsumexp(2v for v in x),
        "logsumexp of untyped entries" => x -> logsumexp(Real[x[1], x[2], x[3]]),
        "softmax" => softmax,
        "softmax along a dimension" => x -> softmax(x; dims = 2),
    )
    foreach(x -> check_rules(f, x), (zeros(3, 2), [1.0 1; 0 1; 1 -2], zeros(1500, 2)))
end

@testset "an entry that is masked by -Inf" begin
    @test gradient(Reverse, logsumexp, [-Inf, 0.0, -Inf, 0.0])[1] ≈ [0, 0.5, 0, 0.5]
    @test gradient(Forward, logsumexp, [-Inf, 0.0, -Inf, 0.0])[1] ≈ [0, 0.5, 0, 0.5]
    @test gradient(Reverse, logaddexp, -Inf, 1.0) == (0.0, 1.0)
end
