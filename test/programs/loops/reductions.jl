# Products, minima and maxima, which are vectorised before they are differentiated.

using EnzymeRS, Test, Main.Support

function extremes(x)
    low, high = extrema(x)
    return prod(v -> 1 + x[1] * v / 10, x) * maximum(abs, x) + high - 2low
end
@testset "extremes" check_gradient(extremes, wave(53) .* (53:-1:1) ./ 53 .+ (1:53 .== 30); widths = (2,), split = false)

@testset "$n elements" for n in (1:4..., 17:21..., 34:36..., 1100)
    x = 1 .+ wave(n) ./ 100
    @test gradient(Reverse, prod, x)[1] ≈ prod(x) ./ x
    @test gradient(Reverse, maximum, x)[1] == (eachindex(x) .== argmax(x))
end

@testset "zero factors" begin
    x = 1 .+ wave(40) ./ 10
    x[7] = 0
    @test gradient(Reverse, prod, x)[1] ≈ (1:40 .== 7) .* prod(filter(!iszero, x))
    x[23] = 0
    @test iszero(gradient(Reverse, prod, x)[1])
end

@testset "ties" begin
    shares = gradient(Reverse, maximum, ones(40))[1]
    @test sum(shares) == 1 && all(>(0), shares)
    @test autodiff(Forward, maximum, Duplicated(ones(40), wave(40)))[1] ≈ sum(shares .* wave(40))
    # With a search beside it, the loop keeps its order.
    x = [zeros(5); ones(35)]
    @test iszero(gradient(Reverse, x -> maximum(x) - x[argmax(x)], x)[1])
end
