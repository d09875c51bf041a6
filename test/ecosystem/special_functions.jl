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

@testset "an active order is refused" begin
    @test occursin("its order", refusal(() -> gradient(Reverse, ν -> besselj(ν, 1.0), 0.5)))
end
