# Times the gradients of two networks in Lux by their parameters, on a batch of 64 images of 28 by 28 pixels.
#
#     JULIA_LOAD_PATH=@:test/ecosystem:@stdlib scripts/julia benchmark/lux.jl

using EnzymeRS, LinearAlgebra, Lux, Random

include("timing.jl")

const NETWORKS = (
    MLP = Chain(FlattenLayer(), Dense(784 => 256, relu), Dense(256 => 128, tanh), Dense(128 => 10)),
    CNN = Chain(
        Conv((5, 5), 1 => 6, relu),
        MaxPool((2, 2)),
        Conv((5, 5), 6 => 16, relu),
        MaxPool((2, 2)),
        FlattenLayer(3),
        Dense(256 => 128, relu),
        Dense(128 => 10),
    ),
)

loss(parameters, model, states, x, y) = CrossEntropyLoss(; logits = Val(true))(first(model(x, parameters, states)), y)

BLAS.set_num_threads(1)
print_header("Network", "First gradient (s)", "Loss (ms)", "Gradient (ms)", "Ratio")
for (name, model) in pairs(NETWORKS)
    rng = Xoshiro(1)
    parameters, states = Lux.setup(rng, model)
    constants = (model, states, rand(rng, Float32, 28, 28, 1, 64), Float32.(1:10 .== rand(rng, 1:10, 1, 64)))
    value() = loss(parameters, constants...)
    derivative() = Base.invokelatest(gradient, Reverse, loss, parameters, map(Const, constants)...)
    value()
    first_call, = least_processor_times(derivative; rounds = 1)
    plain, both = least_processor_times(value, derivative; rounds = 100)
    print_row(name, first_call, 1000plain, 1000both, both / plain)
end
