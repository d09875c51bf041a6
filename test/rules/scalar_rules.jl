# An `@easy_rule` on real numbers, which a first derivative uses in line. Each says that `round` has slope one.

using EnzymeRS, EnzymeRS.EnzymeRules, Test, Main.Support
using EnzymeRS.EnzymeRules: @easy_rule

const PARTIALS_BY_B = Ref(0)

snap(a, b, n) = (round(a) * b * n, round(Int, a), Float32(b))
@easy_rule(snap(a, b, n), (b * n, (PARTIALS_BY_B[] += 1; a * n), @Constant), (1, 0, 0), (@Constant, 1, @Constant))

total(a, b) = sum(snap(a, b, 3))

@testset "several results and arguments in $mode" for mode in (Forward, Reverse)
    @test gradient(mode, total, 1.25, 2.0) == (6.0, 4.75)
    @test gradient(mode, total, 1.25f0, 2.0) == (6.0f0, 4.75)
    before = PARTIALS_BY_B[]
    @test gradient(mode, total, 1.25, Const(2.0)) == (6.0, nothing)
    @test PARTIALS_BY_B[] == before
end

saturated(v) = tanh(v)
@easy_rule(saturated(v::Real), (1 - Ω^2,))

@testset "a flat function of an infinite argument in $mode" for mode in (Forward, Reverse)
    @test gradient(mode, s -> s + saturated(Inf / s), 2.0) == (1.0,)
end

squared(v) = round(v)^2
@easy_rule(squared(v::Real), (2v,))

@testset "no allocation in a loop" begin
    x, dx = wave(1000), zeros(1000)
    f(x) = sum(squared, x)
    allocated(dx, f, x) = @allocated gradient!(Reverse, dx, f, x)
    allocated(dx, f, x)
    @test allocated(dx, f, x) == 0
    @test dx == 2x
end

@testset "a second derivative differentiates the partial derivative" begin
    @test hvp(x -> squared(x[1]), [1.25], [1.0]) == [2.0]
end

function EnzymeRules.forward(config, f::Const{typeof(squared)}, ::Type, v::Duplicated{Float32})
    return Duplicated(squared(v.val), 7v.dval)
end

@testset "a more specific rule wins" begin
    @test autodiff(Forward, squared, Duplicated(1.25f0, 1.0f0)) == (7.0f0,)
    @test autodiff(Forward, squared, Duplicated(1.25, 1.0)) == (2.5,)
end

easy_log(v) = log(v)
@easy_rule(easy_log(v::Real), (1 / v,))

full_log(v) = log(v)
quotient(d, v) = iszero(d) ? 0.0 : d / v
EnzymeRules.forward(_, ::Const{typeof(full_log)}, _, v::Duplicated) = Duplicated(log(v.val), quotient(v.dval, v.val))
EnzymeRules.augmented_primal(_, ::Const{typeof(full_log)}, _, v::Active) = AugmentedReturn(log(v.val), nothing, nothing)
EnzymeRules.reverse(_, ::Const{typeof(full_log)}, seed::Active, _, v::Active) = (quotient(seed.val, v.val),)

@testset "a pole in $logarithm, in $mode" for logarithm in (easy_log, full_log), mode in (Forward, Reverse)
    undone(v) = exp(logarithm(v) + 1)
    @test occursin("the infinity of a pole", refusal(() -> gradient(mode, undone, 0.0)))
    @test gradient(mode, undone, 0.5)[1] ≈ ℯ
end

with_keyword(v; scale = 1.0) = scale * v
@easy_rule(with_keyword(v::Real), (1.0,))

@testset "a keyword that the rule lacks, in $mode" for mode in (Forward, Reverse)
    @test occursin("does not take the keywords", refusal(() -> gradient(mode, v -> with_keyword(v; scale = 2.0), 1.0)))
end
