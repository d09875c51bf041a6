# Calls that are wrong, and the errors that they get.

using EnzymeRS, LinearAlgebra, Test, Main.Support

macro refused(pattern, call)
    return esc(Expr(:macrocall, Symbol("@test"), __source__, :(occursin($pattern, refusal(() -> $call)))))
end

const X = [1.0, 2.0]
energy(x) = x[1] * x[2]

@testset "the text of an error" begin
    e = EnzymeRSError("No rule."; hint = "Add one.", frames = ["g at a.jl:1", "f at a.jl:2"], code = "C9")
    @test sprint(showerror, e) == "EnzymeRSError: [C9] No rule.\n  in g at a.jl:1\n  in f at a.jl:2\nHint: Add one."
end

@testset "shadows" begin
    @refused "Vector{Float32}" Duplicated(X, zeros(Float32, 2))
    @refused "RefValue" MixedDuplicated((1.0, X), (0.0, zero(X)))
    @refused "one or more shadows" BatchDuplicated(X, ())
    @refused "one or more shadows" BatchDuplicated(1.0, (1.0, 1))
    for mode in (Forward, Reverse)
        @refused "size (3,)" autodiff(mode, energy, Duplicated(X, zeros(3)))
        @refused "size (1,)" autodiff(mode, energy, BatchDuplicated(X, (zeros(2), zeros(1))))
        @refused "shares its memory" autodiff(mode, energy, Duplicated(X, X))
    end
    @refused "size (3,)" gradient!(Reverse, zeros(3), energy, X)
    @refused "Vector{Int64}" gradient!(Reverse, [0, 0], energy, X)
    @refused "shares its memory" gradient!(Reverse, X, energy, X)
    @refused "mutable memory" gradient!(Reverse, (0.0, 0.0), energy, (1.0, 2.0))
    @refused "shares its memory" gradient(Reverse, unsafe_load, pointer(X))
    @test X == [1.0, 2.0]
end

@testset "annotations" begin
    @refused "Argument 2, of type Float64, has no annotation" autodiff(Reverse, *, Active(1.0), 2.0)
    @refused "Duplicated(x, make_zero(x))" autodiff(Reverse, energy, Active(X))
    @refused "MixedDuplicated" autodiff(Reverse, first, Active((1.0, X)))
    @refused "Use `Active(x)`" autodiff(Reverse, sin, Duplicated(1.0, 0.0))
    @refused "reverse mode only" autodiff(Forward, sin, Active(1.0))
    @refused "widths 2 and 1" autodiff(Forward, *, BatchDuplicated(1.0, (1.0, 0.0)), Duplicated(1.0, 1.0))
    @refused "widths 2 and 3" autodiff(Forward, sin, BatchDuplicated{Float64, 3}, BatchDuplicated(1.0, (1.0, 0.0)))
    @refused "not `Active`" gradient(Reverse, sin, Active(1.0))
    @refused "incomplete" autodiff_thunk(ReverseSplitNoPrimal, Const{typeof(sin)}, Active, Active)
end

@testset "modes and return activities" begin
    @refused "return activity" autodiff(Forward, sin, Active, Duplicated(1.0, 1.0))
    @refused "return activity" autodiff(Forward, sin, DuplicatedNoNeed, Duplicated(1.0, 1.0))
    @refused "jacobian" autodiff(Reverse, copy, Duplicated, Duplicated(X, zero(X)))
    @refused "autodiff_thunk" autodiff(ReverseSplitNoPrimal, sin, Active(1.0))
    @refused "combined" autodiff_thunk(Reverse, Const{typeof(sin)}, Active, Active{Float64})
    @refused "ForwardMode" gradient!(Forward, zero(X), energy, X)
    @refused "ReverseModeSplit" gradient(ReverseSplitNoPrimal, energy, X)
    @refused "batches" autodiff(EnzymeRS.ForwardError, sin, BatchDuplicated(1.0, (1.0, 0.0)))
    @refused "width of -1" ReverseSplitWidth(ReverseSplitNoPrimal, Val(-1))
end

@testset "results" begin
    @refused "jacobian" gradient(Reverse, x -> 2 .* x, X)
    @refused "Nothing" gradient(Reverse, x -> nothing, X)
    @refused "ReverseHolomorphic" gradient(Reverse, cis, 1.0)
    @refused "Vector{Float64}" gradient(Reverse, x -> x[1] > 0 ? x : 0.0, X)
    @refused "returns a Float64" autodiff(Reverse, sin, Active{Float32}, Active(1.0))
    @refused "complex derivative" autodiff(ReverseHolomorphic, cis, Active, Active(1.0))
end

@testset "Jacobians" begin
    @refused "chunk size of 0" jacobian(Forward, copy, X; chunk = Val(0))
    @refused "n_outs" jacobian(Reverse, copy, X; n_outs = Val((3,)))
    @refused "one at a time" jacobian(Forward, p -> p.a, (a = 1.0,))
    @refused "one at a time" onehot(Symmetric(ones(2, 2)))
    @refused "1:length(x)" onehot(X, 2, 3)
end

@testset "a mode that is missing, or one too many" begin
    @refused "gradient(Reverse, f, x)" gradient(energy, X)
    @refused "gradient!(Reverse, dx, f, x)" gradient!(zero(X), energy, X)
    @refused "jacobian(Forward, f, x)" jacobian(copy, X)
    @refused "needs a mode" autodiff(sin, Active(1.0))
    @refused "without a mode" hessian(Reverse, energy, X)
    @refused "without a mode" hvp(Reverse, energy, X, X)
    @refused "types of the annotations" autodiff_thunk(ReverseSplitNoPrimal, Const(sin), Active, Active(1.0))
    @refused "needs a shadow beside" Duplicated(X)
end

@testset "arguments without floats" begin
    @refused "Float64.(x)" Duplicated([1, 2], X)
    @refused "collect(x)" gradient(Reverse, sum, 1.0:3.0)
    @test (@test_logs (:warn, r"Convert the Vector{Int64}") gradient(Reverse, energy, [1, 2])) == (nothing,)
    @test_logs (:warn, r"Convert the Int64") autodiff(Forward, sin, Duplicated(1, 1))
    @test (@test_logs gradient(Reverse, *, 2, 3.0)) == (nothing, 2.0)
end
