# Needs: Flux

using EnzymeRS, Flux, Random, Test, Main.Support

include("../support/manual.jl")

noise(sizes::Int...) = randn(Xoshiro(2), sizes...)

total(y::AbstractArray{<:Number}) = sum(sin, y)
total(parts::Tuple) = sum(total, parts)

"Compares both modes with differences along one direction of the trainable arrays, with the layers in training mode."
function check_layer(layer, x)
    model = f64(layer)
    loss(model) = (Random.seed!(1); total(model(x)))
    direction, rng = make_zero(model), Xoshiro(3)
    foreach(array -> randn!(rng, array), Flux.trainables(direction))
    function moved(step::Float64)
        other = trainmode!(deepcopy(model))
        foreach((array, along) -> array .+= step .* along, Flux.trainables(other), Flux.trainables(direction))
        return loss(other)
    end
    expected = (moved(1.0e-6) - moved(-1.0e-6)) / 2.0e-6
    (; derivs, val) = EnzymeRS.gradient(ReverseWithPrimal, loss, deepcopy(model))
    @test val ≈ moved(0.0)
    @test sum(sum, map(.*, Flux.trainables(derivs[1]), Flux.trainables(direction))) ≈ expected rtol = 1.0e-6
    @test autodiff(Forward, Const(loss), Duplicated(model, direction))[1] ≈ expected rtol = 1.0e-6
end

Random.seed!(1)

@testset "dense layers and dropout" begin
    check_layer(Chain(Dense(2 => 6, tanh), Dropout(0.3), Dense(6 => 3, gelu), AlphaDropout(0.2), softmax), noise(2, 4))
end

@testset "convolution and pooling" begin
    model = Chain(Conv((2, 2), 1 => 2, tanh), MaxPool((2, 2)), ConvTranspose((2, 2), 2 => 2), GlobalMeanPool())
    check_layer(model, noise(5, 5, 1, 2))
end

@testset "normalisation" begin
    check_layer(
        Chain(BatchNorm(4, tanh), GroupNorm(4, 2), InstanceNorm(4; affine = true), LayerNorm(3)),
        noise(3, 4, 2),
    )
end

@testset "embedding and recurrence" begin
    check_layer(Chain(Embedding(5 => 2), LSTM(2 => 3), GRU(3 => 2)), [1 2; 2 5; 3 2])
end

@testset "attention" begin
    check_layer(MultiHeadAttention(4; nheads = 2, dropout_prob = 0.2), noise(4, 3, 2))
end

@testset "training" begin
    run_examples_needing("Flux")
    model, x = Chain(Dense(2 => 8, tanh), BatchNorm(8), Dense(8 => 1)), Float32.(noise(2, 16))
    loss(model, x, y) = Flux.mse(model(x), y)
    batch = (x, x[1:1, :].^2)
    before = loss(model, batch...)
    Flux.train!(loss, AutoEnzymeRS(), model, Iterators.repeated(batch, 60), Flux.setup(Adam(0.03), model))
    @test loss(model, batch...) < before / 2
    @test !iszero(model[2].μ)
end

@testset "other results, and tied parameters" begin
    w = [1.0, 2.0]
    (; val, grad) = Flux.withgradient(m -> (sum(m.a .* m.b), sum(m.a)), AutoEnzymeRS(), (a = w, b = w, n = 1))
    @test val == (5.0, 3.0)
    @test grad == ((a = 2w, b = nothing, n = nothing),)
    @test Flux.gradient(x -> sum(abs2, x), AutoEnzymeRS(), w) == (2w,)
    @test_throws EnzymeRSError Flux.withgradient(x -> 2x, AutoEnzymeRS(), w)
end
