# Needs: FastPower, FunctionWrappers

using EnzymeRS, Test, Main.Support
using FastPower: fastpower
using FunctionWrappers: FunctionWrapper

const SQUARE! = FunctionWrapper{Nothing, Tuple{Vector{Float64}}}(v -> v .*= v)

# Julia may drop the closure of a wrapper that does not escape, even without a derivative.
@noinline apply(wrapper, x) = wrapper(x)

function wrapped(x)
    y = copy(x)
    SQUARE!(y)
    scaled_sine = FunctionWrapper{Float64, Tuple{Float64}}(v -> y[2] * sin(v))
    shifted = let shift = x[1]
        FunctionWrapper{Float64, Tuple{Float64}}(v -> v + shift)
    end
    return apply(scaled_sine, x[1]) * apply(shifted, 2)
end

@testset "wrappers that are made outside and inside" begin
    check_gradient(wrapped, [0.3, 2.0])
end

@testset "`fastpower` keeps its value, and has the slopes of the power" begin
    (; val, derivs) = gradient(ReverseWithPrimal, fastpower, 2.0, 0.3)
    @test val == fastpower(2.0, 0.3)
    @test collect(derivs) ≈ [0.3 * 2^-0.7, log(2) * 2^0.3]
end
