# Strong zero, the NaN check and bounds on rounding errors.

using EnzymeRS, Test, Main.Support
using EnzymeRS: ForwardError

function split_slope(mode, f, a)
    forward, backward = autodiff_thunk(mode, Const{typeof(f)}, Active, Active{Float64})
    return backward(Const(f), Active(a), 1.0, forward(Const(f), Active(a))[1])[1][1]
end

@testset "strong zero" begin
    steep(a, b) = a + b * Inf
    slopes(set) = (
        autodiff(set(Forward), steep, Duplicated(1.0, 1.0), Duplicated(1.0, 0.0))[1],
        gradient(set(Forward), x -> steep(x[1], x[2]), [1.0, 1.0])[1][1],
        gradient(set(Reverse), a -> a + 0.0 * (a * Inf), 1.0)[1],
        jacobian(set(Reverse), x -> [x[1], x[1] * Inf], [1.0])[1][1],
        split_slope(set(ReverseSplitNoPrimal), a -> a + 0.0 * (a * Inf), 1.0),
        real(autodiff(set(ReverseHolomorphic), z -> z + 0.0 * (z * Inf), Active(1.0 + im))[1][1]),
        gradient(set(Reverse), a -> a + 0.0 * Base.inferencebarrier(*)(a, Inf)::Float64, 1.0)[1],
    )
    @test slopes(set_strong_zero) == ntuple(Returns(1.0), 7)
    @test all(isnan, slopes(identity))
    @test autodiff(set_strong_zero(Reverse), a -> min(1.0, 1 / a), Active(0.0)) == ((0.0,),)
    @test autodiff(Forward, sqrt, Duplicated(0.0, 0.0)) == (0.0,)
end

const LINE = @__LINE__() + 3
@noinline function spoiled(a)
    b = 0.0 * a
    c = b * Inf
    return 0.0 * c
end

@testset "the NaN check names the line" begin
    names_line(f) = occursin(Regex("NaN\n  in [^\n]*\n  in spoiled at \\S*switches\\.jl:$LINE\\b"), refusal(f))
    @test names_line(() -> gradient(set_check_nan(Forward), spoiled, 1.0))
    @test names_line(() -> gradient(set_check_nan(Forward), x -> spoiled(x[1]), ones(3)))
    @test names_line(() -> gradient(set_check_nan(Reverse), spoiled, 1.0))
    @test names_line(() -> split_slope(set_check_nan(ReverseSplitNoPrimal), spoiled, 1.0))
    @test autodiff(set_check_nan(Reverse), a -> sqrt(a * a), Active(2.0)) == ((1.0,),)
end

cancelling(a) = (1 + a) * (1 + a) - 1
small_root(a) = (1000 - sqrt(1000^2 - 4a)) / 2
functions(a) = log(1 + exp(a)) * sin(a) / tanh(a)
harmonic(a) = sum([a / k for k in 1:100])

@testset "ForwardError bounds the error of $f" for f in (cancelling, small_root, functions, harmonic)
    for T in (Float64, Float32)
        points = T.(wave(200; shift = 1.5))
        errors = [abs(f(a) - f(big(a))) for a in points]
        bounds = [only(autodiff(ForwardError, f, Duplicated(a, zero(a)))) for a in points]
        @test all(errors .<= bounds)
        # A bound adds up worst cases, but is not far from the worst that happens.
        @test maximum(errors ./ bounds) > 0.01
    end
end

@testset "ForwardError carries the error of the input" begin
    @test autodiff(ForwardError, cancelling, Duplicated(0.5, 1.0e-6))[1] ≈ 3.0e-6 rtol = 1.0e-6
    @test autodiff(ForwardError, x -> x[1] - x[2], Duplicated([1.0, 1.0], [0.25, 0.5])) == (0.75,)
end
