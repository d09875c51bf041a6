# Needs: ComponentArrays, Lux, Optimisers

using ComponentArrays, EnzymeRS, Lux, Optimisers, Random, Test, Main.Support

include("../support/manual.jl")

noise(sizes::Int...) = randn(Xoshiro(2), sizes...)

function check_layer(model, x)
    parameters, states = f64(Lux.setup(Xoshiro(1), model))
    return check_rules((x, parameters) -> first(model(x, parameters, states)), x, parameters)
end

@testset "dense layers and dropout" begin
    check_layer(Chain(Dense(2 => 3, v -> v + sin(v)^2), Dropout(0.3), Dense(3 => 2, gelu), Dense(2 => 2)), noise(2, 4))
end

@testset "convolution and pooling" begin
    model = Chain(Conv((2, 2), 1 => 2, tanh), MaxPool((2, 2)), ConvTranspose((2, 2), 2 => 2), GlobalMeanPool())
    check_layer(model, noise(5, 5, 1, 2))
end

@testset "normalisation" begin
    check_layer(Chain(BatchNorm(4, tanh), GroupNorm(4, 2), LayerNorm((3, 4))), noise(3, 4, 2))
end

@testset "embedding and recurrence" begin
    model = Chain(Embedding(5 => 2), Recurrence(LSTMCell(2 => 3)))
    parameters, states = f64(Lux.setup(Xoshiro(1), model))
    check_rules(parameters -> first(model([1 2; 2 5; 3 2], parameters, states)), parameters)
end

@testset "attention" begin
    check_layer(MultiHeadAttention(4; nheads = 2, is_causal = true), noise(4, 3, 2))
end

@testset "a loss that holds a gradient by the input, with flat parameters" begin
    model, x = Chain(Dense(2 => 4, tanh), Dense(4 => 1)), noise(2, 3)
    parameters, states = f64(Lux.setup(Xoshiro(1), model))
    energy(parameters, x) = sum(first(model(x, parameters, states)))
    misfit(parameters) = sum(abs2, gradient(Reverse, energy, Const(parameters), x)[2])
    @test EnzymeRS.test_derivative(misfit, ComponentArray(parameters); modes = (:reverse,))
end

@testset "training" begin
    run_examples_needing("Lux", "Optimisers")
    model, x = Chain(Dense(2 => 8, tanh), BatchNorm(8), Dense(8 => 1)), Float32.(noise(2, 16))
    start = state = Training.TrainState(model, Lux.setup(Xoshiro(1), model)..., Adam(0.05f0))
    losses = map(1:40) do _
        _, loss, _, state = Training.single_train_step!(AutoEnzymeRS(), MSELoss(), (x, x[1:1, :].^2), state)
        return loss
    end
    @test losses[end] < losses[1] / 2
    @test state.states.layer_2.running_mean != start.states.layer_2.running_mean
end

@testset "tied parameters take one step" begin
    w = [1.0, 2.0]
    objective(_, (; a, b), states, scale) = (scale * sum(a .* b), states, (; total = sum(a)))
    state = Training.TrainState(NoOpLayer(), (a = w, b = w), (;), Descent(0.25))
    _, loss, statistics, state = Training.single_train_step(AutoEnzymeRS(), objective, 1, state)
    @test (loss, statistics, state.parameters) == (5.0, (; total = 3.0), (a = w / 2, b = w / 2))
end
