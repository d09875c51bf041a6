# The modes and their options.

using EnzymeRS, Test
using EnzymeRS: Combined, Split, guess_activity

@testset "mode helpers" begin
    @test @inferred(WithPrimal(Forward)) === ForwardWithPrimal
    @test WithPrimal(ReverseHolomorphic) === ReverseHolomorphicWithPrimal
    @test NoPrimal(ReverseSplitWithPrimal) === ReverseSplitNoPrimal
    @test needs_primal(ReverseWithPrimal) && !needs_primal(Reverse)
    @test Split(ReverseWithPrimal) === ReverseSplitWithPrimal
    @test Combined(ReverseSplitWidth(ReverseSplitNoPrimal, Val(3))) === Reverse
    @test ReverseSplitModified(ReverseSplitNoPrimal, Val((false, true))) === ReverseSplitNoPrimal
    for mode in (Forward, ForwardSplit, EnzymeRS.ForwardError, ReverseWithPrimal, ReverseSplitNoPrimal)
        strong = @inferred set_strong_zero(mode)
        @test strong_zero(strong) && !strong_zero(mode)
        @test clear_strong_zero(strong) === set_strong_zero(strong, false) === mode
        @test set_strong_zero(mode, set_strong_zero(Reverse)) === strong
        @test clear_check_nan(set_check_nan(strong)) === strong !== set_check_nan(strong)
        @test set_runtime_activity(mode) === set_abi(mode, InlineABI) === set_err_if_func_written(mode) === mode
    end
end

@testset "annotations" begin
    @test Active(2) === Active(2.0)
    @test eltype(Duplicated([1.0], [0.0])) === Vector{Float64}
    @test batch_size(BatchDuplicated(1.0, (1.0, 2.0, 3.0))) == 3
    @test batch_size(BatchMixedDuplicated{Float64, 2}) == 2
    @test batch_size(Duplicated(1.0, 1.0)) == 1
end

@testset "guess_activity" begin
    Both = Tuple{Float64, Vector{Float64}}
    @test guess_activity(Int, Reverse) === Const{Int}
    @test guess_activity(Float32, Forward) === Duplicated{Float32}
    @test guess_activity(ComplexF64, Reverse) === Active{ComplexF64}
    @test guess_activity(Vector{Float64}, Reverse) === Duplicated{Vector{Float64}}
    @test guess_activity(Both, Reverse) === MixedDuplicated{Both}
end

@testset "onehot" begin
    @test onehot([5.0, 6.0]) == ([1.0, 0.0], [0.0, 1.0])
    @test onehot((5.0, 6.0f0)) === ((1.0, 0.0f0), (0.0, 1.0f0))
    @test onehot(3.0) === (1.0,)
    @test onehot(ones(2, 2), 2, 3) == ([0 0; 1 0], [0 1; 0 0])
    @test chunkedonehot(ones(3), Val(2)) == (([1, 0, 0], [0, 1, 0]), ([0, 0, 1],))
end

@testset "a mode prints as the code that makes it" begin
    @test repr(ReverseWithPrimal) == "ReverseWithPrimal"
    split = ReverseSplitWidth(ReverseSplitNoPrimal, Val(2))
    for plain in (Forward, ForwardSplit, EnzymeRS.ForwardError, Reverse, ReverseHolomorphic, split)
        for mode in (plain, set_check_nan(set_strong_zero(WithPrimal(plain))))
            @test Core.eval(@__MODULE__, Meta.parse(repr(mode))) === mode
        end
    end
    thunk = autodiff_thunk(Forward, Const{typeof(sin)}, Duplicated, Duplicated{Float64})
    @test startswith(repr(thunk), "ForwardThunk(Forward, ")
end
