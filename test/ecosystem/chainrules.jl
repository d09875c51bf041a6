# Needs: ChainRulesCore

using EnzymeRS, LinearAlgebra, Test, Main.Support
using ChainRulesCore: ChainRulesCore, NoTangent, Tangent, @scalar_rule, @thunk

"`x` to within rounding, in a way that cannot be differentiated."
opaque(x::Float64) = reinterpret(Float64, reinterpret(Int, x) + 1)

product(x, y) = opaque(x * y)
@scalar_rule product(x, y) (y, x)

struct Layer
    weights::Matrix{Float64}
    bias::Float64
end

function apply(layer::Layer, x; gain = 1)
    y = opaque.(gain * (layer.weights * x) .+ layer.bias)
    return y, sum(y)
end

function ChainRulesCore.frule((_, dlayer, dx), ::typeof(apply), layer, x; gain = 1)
    dy = gain * (dlayer.weights * x + layer.weights * dx) .+ dlayer.bias
    return apply(layer, x; gain), Tangent{Tuple{Vector{Float64}, Float64}}(dy, sum(dy))
end

function ChainRulesCore.rrule(::typeof(apply), layer, x; gain = 1)
    function pullback((dvector, dsum))
        dy = dvector .+ dsum
        return NoTangent(),
            Tangent{Layer}(; weights = @thunk(gain * dy * x'), bias = sum(dy)),
            gain * layer.weights' * dy
    end
    return apply(layer, x; gain), pullback
end

EnzymeRS.@import_frule(typeof(product), Float64, Float64)
EnzymeRS.@import_rrule(typeof(product), Float64, Float64)
EnzymeRS.@import_frule(typeof(apply), Layer, Any)
EnzymeRS.@import_rrule(typeof(apply), Layer, Any)

function network(layer, x)
    y, total = apply(layer, x; gain = 2)
    x[1] = product(total, 0.5)
    return y .* product(x[1], x[2])
end

@testset "scalars, arrays, structs, thunks and keywords in every mode" begin
    @test EnzymeRS.test_derivative(network, Layer(sample(Float64, 1, 3, 2), 0.4), [0.3, -0.8])
end

without(x) = 2x
EnzymeRS.@import_rrule(typeof(without), Float64)

@testset "a rule that does not exist" begin
    @test occursin("`without` has no `rrule`", refusal(() -> gradient(Reverse, without, 1.0)))
end

mutable struct Lazy
    scale::Float64
    table::Vector{Float64}
    Lazy(scale) = new(scale)
end

doubled(x::Lazy) = 2x.scale
ChainRulesCore.frule((_, dx), ::typeof(doubled), x) = doubled(x), 3dx.scale
ChainRulesCore.rrule(::typeof(doubled), x) = doubled(x), dy -> (NoTangent(), Lazy(3dy))
EnzymeRS.@import_frule(typeof(doubled), Lazy)
EnzymeRS.@import_rrule(typeof(doubled), Lazy)

@testset "a tangent of the argument's own type, with an undefined field" begin
    @test gradient(Reverse, doubled, Lazy(1.0))[1].scale == 3
    @test autodiff(Forward, doubled, Duplicated(Lazy(1.0), Lazy(1.0))) == (3.0,)
end
