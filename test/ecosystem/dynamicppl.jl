# Needs: Bijectors, DifferentiationInterface, Distributions, DynamicPPL, FillArrays, LogDensityProblems, LogExpFunctions

# The gradient of each model's log density, as Turing's samplers ask for it. They often start at the zero vector, where
# the entries of a simplex are equal and a correlation matrix is the identity.

using EnzymeRS, Test, Main.Support
import DifferentiationInterface
using LogDensityProblems: dimension, logdensity, logdensity_and_gradient

include("../support/manual.jl")
run_examples_needing("DifferentiationInterface", "Distributions", "DynamicPPL", "LogDensityProblems")

include("dynamicppl/models.jl")

function check_model(model::DynamicPPL.Model, adtype)
    density = LogDensityFunction(model, getlogjoint_internal, LinkAll(); adtype)
    for x in (wave(dimension(density)), zeros(dimension(density)))
        value, slopes = logdensity_and_gradient(density, x)
        @test value ≈ logdensity(density, x)
        @test slopes ≈ finite_gradient(x -> logdensity(density, x), x) rtol = 1.0e-6
    end
end

@testset "$(nameof(model.f))" for model in MODELS
    check_model(model, AutoEnzymeRS())
end

@testset "$(nameof(model.f)) in forward mode" for model in MODELS[[1, 5, 7]]
    check_model(model, AutoEnzymeRS(; mode = Forward))
end
