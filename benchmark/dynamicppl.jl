# Times the gradient of the log density of DynamicPPL's models, as Turing's samplers call it.
#
#     JULIA_LOAD_PATH=@:test/ecosystem:@stdlib scripts/julia benchmark/dynamicppl.jl

using EnzymeRS
import DifferentiationInterface
using LogDensityProblems: dimension, logdensity, logdensity_and_gradient

include("timing.jl")
include("../test/ecosystem/dynamicppl/models.jl")

repeated(f::F, count::Int) where {F} = () -> foreach(_ -> Base.donotdelete(f()), 1:count)

function time_model(model::DynamicPPL.Model)
    density = LogDensityFunction(model, getlogjoint_internal, LinkAll(); adtype = AutoEnzymeRS())
    x, count = spread(dimension(density)), 200
    plain, both = least_processor_times(
        repeated(() -> logdensity(density, x), count),
        repeated(() -> logdensity_and_gradient(density, x), count),
    )
    return print_row(nameof(model.f), length(x), 1.0e6plain / count, 1.0e6both / count, both / plain)
end

print_header("Model", "Parameters", "Density (µs)", "Gradient (µs)", "Ratio")
foreach(time_model, MODELS)
