# Needs: SpecialFunctions

using EnzymeRS, SpecialFunctions, Test, Main.Support

of_real(x) = Float64[
    erf(x),
    erfc(x),
    erfcx(x),
    erfinv(x),
    erfcinv(x),
    erfi(x),
    dawson(x),
    logerfc(x),
    logerfcx(x),
    erf(x, 3x),
    logerf(x, 3x),
    gamma(x),
    loggamma(x),
    logabsgamma(-x)[1],
    digamma(x),
    trigamma(x),
    polygamma(2, x),
    invdigamma(x),
    zeta(3, x),
    zeta(x + 2),
    beta(x, 2x),
    logbeta(x, 2),
    logabsbeta(x, 3x)[1],
    gamma(2.5, x),
    loggamma(2.5, x),
    gamma_inc(2.5, x)...,
    beta_inc(2.0, 3.5, x)...,
    expint(x),
    expint(2, x),
    expintx(x),
    expintx(1.5, x),
    expinti(x),
    sinint(x),
    cosint(x),
    ellipk(x),
    ellipe(x),
    ellipk(x - 0.4),
    ellipe(x - 0.4),
    airyai(x),
    airybi(x),
    airyaiprime(x),
    airybiprime(x),
    airyaix(x),
    airyaiprimex(x),
    besselj0(x),
    besselj1(x),
    bessely0(x),
    bessely1(x),
    besselj(2, x),
    bessely(0.5, x),
    besseli(1, x),
    besselk(1.5, x),
    besseljx(1, x),
    besselyx(1, x),
    besselix(1, x),
    besselkx(1, x),
    sphericalbesselj(1, x),
]

of_complex(z) = [
    erf(z),
    erfc(z),
    erfcx(z),
    faddeeva(z),
    gamma(z),
    loggamma(z),
    airyai(z),
    besselj(1, z),
    hankelh1(1, z),
    hankelh2(1, z),
    hankelh1x(1, z),
    hankelh2x(1, z),
]

@testset "each function, on its own scale" begin
    for (f, x) in ((of_real, 0.4), (of_complex, 0.6 + 0.3im))
        scales = abs.(f(x))
        check_rules((x, scales) -> f(x) ./ scales, x, Const(scales))
    end
end

@testset "every mode, in Float32" begin
    @test EnzymeRS.test_derivative((a, x) -> loggamma(a) * erf(x) + besselj0(a * x), 1.7f0, 0.3f0)
end

incomplete(a, b, x) = Float64[
    gamma(a, 9x),
    loggamma(-a, 9x),
    gamma_inc(a, a * 3x)...,
    gamma_inc_inv(a, x, 1 - x),
    beta_inc(a, b, x)...,
    beta_inc(a, b, x, 1 - x)...,
    beta_inc_inv(a, b, x)...,
    beta_inc_inv(a, b, x, 1 - x)...,
]

"The derivative of `log(f(a))`, from differences of a function that is accurate in its tails."
relative_slope(f, a) = finite_gradient(t -> log(f(a * t[1])), [1.0])[1] / a

@testset "the incomplete gamma and beta functions by every parameter" begin
    for a in (0.3, 1.0, 2.0, 7.5), b in (0.6, 1.0, 3.0), x in (0.05, 0.5, 0.8)
        check_rules(incomplete, a, b, x; step = 1.0e-5)
    end
    for a in (1.0e-3, 40.0, 3.0e4), z in (-6.0, -0.1, 0.2, 8.0), tail in 1:2
        x = max(a + z * sqrt(a), 1.0e-6)
        for f in (
                a -> gamma_inc(a, x)[tail],
                s -> beta_inc(s, 2a, x / (x + 2a))[tail],
                s -> beta_inc(2a, s, 2a / (x + 2a))[tail],
            )
            @test gradient(Reverse, a -> log(f(a)), a)[1] ≈ relative_slope(f, a) rtol = 1.0e-5 atol = 1.0e-9
        end
    end
    for x in ([2.0, 3.0, 0.25], [1.0, 1.0, 0.625])
        check_hessian(v -> sum(incomplete(v[1], v[2], v[3]) .* (1:13)), x; nested = false)
    end
    @test EnzymeRS.test_derivative((a, x) -> gamma_inc(a, 2)[1] + beta_inc(a, 2, x)[1], 1.5f0, 0.3f0)
end

@testset "the ends of their domains" begin
    @test gradient(Reverse, (a, x) -> gamma_inc(a, x)[1], 1.0, 0.0) == (0.0, 1.0)
    @test gradient(Reverse, (a, x) -> gamma_inc(a, x)[1], 0.5, 0.0) == (0.0, 0.0)
    @test gradient(Reverse, (a, x) -> gamma_inc(a, x)[1], 2.0, Inf) == (0.0, 0.0)
    @test collect(gradient(Reverse, (a, b, x) -> beta_inc(a, b, x)[1], 3.0, 1.0, 1.0)) ≈ [0, 0, 3]
end

@testset "an active order is refused" begin
    @test occursin("its order", refusal(() -> gradient(Reverse, ν -> besselj(ν, 1.0), 0.5)))
end
