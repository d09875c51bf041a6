# A rule applies even where Julia can compute the function's result without its arguments.

using EnzymeRS, EnzymeRS.EnzymeRules, Test
using EnzymeRS.EnzymeRules: @easy_rule

one_at(a) = 1.0
@easy_rule(one_at(a::Real), (2a,))

@noinline zero_at(a) = 0.0
@easy_rule(zero_at(a::Real), (2a,))

with_zero(a) = (a, 0.0)
@easy_rule(with_zero(a::Real), (1.0,), (5.0,))

scaled(a, k) = k == 0 ? 0.0 : a * k
@easy_rule(scaled(a::Real, k::Int), (k + 1.0, @Constant))

penalty(x) = 0.0
EnzymeRules.forward(config, ::Const{typeof(penalty)}, RT, x::Duplicated) = Duplicated(0.0, 3sum(x.dval))
function EnzymeRules.augmented_primal(config, ::Const{typeof(penalty)}, RT, x::Duplicated)
    return AugmentedReturn(0.0, nothing, nothing)
end
function EnzymeRules.reverse(config, ::Const{typeof(penalty)}, dy::Active, tape, x::Duplicated)
    x.dval .+= 3dy.val
    return (nothing,)
end

tripled(a) = 3one_at(a)
@noinline tripled_apart(a) = 3one_at(a)
plus_own(a) = zero_at(a) + a
scaled_by(a, k) = scaled(a, k) + 1
@noinline pair_apart(a) = (a, 2with_zero(a)[2])

const X = [0.5, 2.0]

const CASES = [
    "a product" => (x -> one_at(x[1]) * x[2], [2, 1]),
    "a sum" => (x -> zero_at(x[1]) + x[2], [1, 1]),
    "a rule of a rule" => (x -> one_at(one_at(x[1])), [2, 0]),
    "part of a tuple" => (x -> sum(with_zero(x[1])), [6, 0]),
    "a literal argument" => (x -> scaled(x[1], 0) + scaled(x[2], 2), [1, 3]),
    "a rule in full" => (x -> exp(penalty(x)), [3, 3]),
    "the whole function" => (penalty, [3, 3]),
    "a constant caller" => (x -> tripled(x[1]) + tripled_apart(x[2]), [3, 12]),
    "an inlined caller" => (x -> plus_own(x[1]), [2, 0]),
    "a literal that is passed on" => (x -> scaled_by(x[2], 0), [0, 1]),
    "a caller with a constant part" => (x -> pair_apart(x[1])[2], [10, 0]),
    "a branch on the result" => (x -> (y = one_at(x[1]); y > 0 ? 2y : x[2]), [2, 0]),
    "a reduction" => (x -> sum(one_at, x), [1, 4]),
    "a broadcast" => (x -> sum(zero_at.(x)), [1, 4]),
    "a splat" => (x -> scaled((x[1], 0)...), [1, 0]),
    "run-time dispatch" => (x -> Base.inferencebarrier(tripled)(x[1])::Float64, [3, 0]),
]

@testset "$name in $mode" for (name, (f, expected)) in CASES, mode in (Forward, Reverse)
    (; derivs, val) = gradient(WithPrimal(mode), f, X)
    @test collect(only(derivs)) == expected
    @test val == f(X)
end

@testset "a second derivative" begin
    @test hvp(x -> tripled(x[1]), X, [1.0, 0.0]) == [6, 0]
end
