# `hvp`, `hessian` and their relatives.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, Test, Main.Support

const X = wave(5; shift = 1.5)

chain(x) = sum(sin(x[i]) * x[i + 1]^2 / (1 + x[1]^2) for i in 1:(length(x) - 1))
const H = finite_jacobian(x -> gradient(Reverse, chain, x)[1], X)

@testset "products" begin
    v, res, grad = wave(5), fill(NaN, 5), fill(NaN, 5)
    @test @inferred(hvp(chain, X, v)) ≈ H * v
    @test hvp!(res, chain, X, v) === nothing
    @test res ≈ H * v
    @test hvp_and_gradient!(res, grad, chain, X, v) === nothing
    @test res ≈ H * v
    @test grad ≈ finite_gradient(chain, X)
    @test v == wave(5)
    @test hvp(chain, X, X) ≈ H * X
    @test hvp(chain, X, 1:5) ≈ H * (1:5)
    hvp!(v, chain, X, v)
    @test v ≈ H * wave(5)
end

@testset "matrices" begin
    @test @inferred(hessian(chain, X)) ≈ H
    @test hessian(chain, X; chunk = Val(1)) ≈ H
    @test hessian(x -> x[1]^2 * x[2], (1.0f0, 3.0f0)) == Float32[6 2; 2 0]
    @test hessian(x -> x[1, 2] * x[2, 1], ones(2, 2)) == [0 0 0 0; 0 0 1 0; 0 1 0 0; 0 0 0 0]
    @test hessian(x -> x^4, 2.0) === 48.0
    @test hessian(sum, Float64[]) == zeros(0, 0)
    @test hessian(length, X) == zeros(5, 5)
end

@testset "any structure" begin
    f(p) = p.scale^2 * sum(abs2, p.weights)
    product = hvp(f, (scale = 2.0, weights = [1.0, 3.0]), (scale = 1.0, weights = [1.0, 0.0]))
    @test product == (scale = 28.0, weights = [16.0, 24.0])
    @test hvp(x -> x[1]^2 * x[2], Any[1.0, 3.0], Any[1.0, 0.0]) == [6.0, 2.0]
end

@testset "the function may overwrite its argument, and runs once" begin
    calls = Ref(0)
    f(x) = (calls[] += 1; x .*= x; push!(x, x[1] * x[2]); x[end])
    @test hvp(f, [1.0, 2.0], [1.0, 0.0]) == [8.0, 8.0]
    @test calls[] == 1
    x = [1.0, 2.0]
    @test hessian(f, x; chunk = Val(1)) == [8 8; 8 2]
    @test x == [1.0, 2.0]
end

@testset "bad input" begin
    @test occursin("size", refusal(() -> hvp(chain, X, ones(4))))
    @test occursin("Float32", refusal(() -> hvp!(zeros(Float32, 5), chain, X, X)))
    @test occursin("shares its memory", refusal(() -> hvp!(X, chain, X, X)))
    @test occursin("share memory", refusal(() -> (r = zeros(5); hvp_and_gradient!(r, r, chain, X, X))))
    @test occursin("Int", refusal(() -> hvp(sum, [1, 2], [1, 2])))
    @test occursin("mutable", refusal(() -> hvp!(1.0, sin, 1.0, 1.0)))
    @test occursin("scalar", refusal(() -> hessian(identity, X)))
    @test X == wave(5; shift = 1.5)
end

const UNARY = Symbol.(split(
    """
    sqrt cbrt fourthroot inv abs exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan sinpi cospi
    tanpi sind cosd tand asin acos atan sinh cosh tanh asinh atanh asech sinc significand
    """,
))

# Each function has an element to itself, so that one derivative tests them all.
@eval unary(x) = sum(($((:($f(x[$i])) for (i, f) in enumerate(UNARY))...),))

@testset "mathematics" begin
    x = fill(0.3, length(UNARY))
    expected = finite_jacobian(z -> gradient(Reverse, unary, z)[1], x)
    found = hvp(unary, x, ones(length(x)))
    @testset "$f" for (i, f) in enumerate(UNARY)
        @test found[i] ≈ expected[i, i] rtol = 1.0e-6 atol = 1.0e-9
    end
    binary(x) = x[1]^x[2] +
        atan(x[1], x[3]) +
        hypot(x[2], x[3]) +
        max(x[1], x[4])^3 +
        rem(7x[5], x[4])^2 +
        fma(x[1], x[2], x[3])^length(x) / 100 +
        ldexp(x[5]^2, 3) +
        copysign(x[4], -x[1])^3 +
        x[2] / x[5]
    check_hessian(binary, X; nested = false)
    check_hessian(x -> Float64(sin(Float32(x[1]))) * x[2], X; rtol = 1.0e-3, nested = false)
    check_hessian(x -> abs2(exp(Complex(x[1], x[2])) / sqrt(Complex(x[3], x[4]))), X; nested = false)
end

@testset "powers at zero" begin
    power(p) = x -> x^p
    @test [hessian(power(p), 0.0) for p in 0:3] == [0, 0, 2, 0]
    @test [hessian(power(p), 0.0) for p in 0.0:3.0] == [0, 0, 2, 0]
    @test hessian(x -> x > 0 ? sqrt(x) : x^2, -1.0) == 2
end

@testset "a norm that is zero" begin
    for f in (x -> norm(x)^2, x -> cos(hypot(x[1], x[2])), x -> exp(-sqrt(sum(abs2, x))^2))
        @test occursin("a norm that is zero", refusal(() -> hvp(f, zeros(2), [1.0, 2.0])))
    end
    # The distance of a point from itself stays zero.
    pairs(x) = sum(sqrt(abs2(a - b) + abs2(2a - 2b))^2 for a in x, b in x)
    @test hvp(pairs, [0.3, 0.2], [1.0, 2.0]) ≈ [-20, 20]
end
