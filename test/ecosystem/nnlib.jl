# Needs: NNlib, EnzymeCore

using EnzymeRS, NNlib, Random, Test, Main.Support
import EnzymeCore

noise(sizes::Int...) = randn(Xoshiro(sum(sizes)), sizes...)
slopes(f, x) = (gradient(Reverse, f, x)[1], gradient(Forward, f, x)[1])

@testset "`within_gradient`" begin
    scaled(x) = NNlib.within_gradient(x) ? 2x : x
    @test slopes(scaled, 1.0) == (2.0, 2.0)
    @test scaled(1.0) == 1.0
end

@testset "activations, at zero and where an exponential overflows" begin
    smooth = (σ, sigmoid_fast, tanh_fast, elu, celu, gelu, swish, mish, softplus, logσ, logcosh, softsign, lisht)
    all_of(x) = map(f -> f(x), smooth)
    for T in (Float32, Float64), x in T[-1000, -50, -0.7, 0, 0.7, 50, 1000]
        expected = (all_of(x + 1.0e-6) .- all_of(x - 1.0e-6)) ./ 2.0e-6
        for found in (jacobian(Reverse, x -> collect(all_of(x)), x)[1], gradient(Forward, all_of, x)[1])
            @test all(isapprox.(found, expected; atol = 1.0e-3))
        end
    end
    @test slopes(x -> σ(-x), 0.0) == (-0.25, -0.25)
    @test slopes(x -> sum(relu, x), [-1.0, 0.0, 1.0]) == ([0, 0, 1], [0, 0, 1])
end

@testset "convolutions" begin
    x, w = noise(5, 6, 4, 2), noise(3, 2, 2, 2)
    check_rules((x, w) -> conv(x, w; stride = 2, pad = 1, dilation = (1, 2), groups = 2), x, w)
    dims = DenseConvDims(x, w; groups = 2)
    y = conv(x, w, dims)
    check_rules((x, y, w) -> (∇conv_data(y, w, dims), ∇conv_filter(x, y, dims)), x, y, w)
    check_rules((y, x, w) -> (conv!(y, x, w, dims; alpha = 2.0, beta = 3.0); nothing), y, x, w)
end

@testset "pooling" begin
    x = noise(5, 6, 2, 2) .+ 4
    check_rules(x -> (maxpool(x, (3, 2); pad = (1, 0), stride = 2), meanpool(x, (2, 2); pad = 1)), x)
    check_rules(x -> lpnormpool(x, 3.0, (2, 2)), x)
    close = reshape([1.0, 1.0 + 1.0e-10, 2.0, 2.0], 4, 1, 1)
    @test vec.(slopes(x -> sum(maxpool(x, (2,))), close)) == ([0, 1, 1, 0], [0, 1, 1, 0])
end

@testset "gathering and scattering" begin
    indices = [2, 1, 2, 2]
    check_rules(
        x -> (NNlib.gather(x, indices), NNlib.scatter(max, x, indices), NNlib.scatter(+, x, indices)),
        noise(2, 4),
    )
end

@testset "dropout" begin
    check_rules((x, p) -> dropout(Xoshiro(1), x, p), noise(4, 5), 0.3)
end

@testset "attention" begin
    check_rules((q, k) -> dot_product_attention(q, k, k; nheads = 2), noise(4, 3, 2), noise(4, 2, 2))
end
