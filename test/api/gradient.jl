# `gradient` and its relatives.

using EnzymeRS, LinearAlgebra, Test, Main.Support

weighted(x, w) = w * x[1] * x[2]
energy(x) = x[1] * x[2]

mutable struct Buffers
    front::Vector{Float64}
    back::Vector{Float64}
    gain::Float64
end

@testset "reverse gradients" begin
    x = [2.0, 3.0]
    @test @inferred(gradient(Reverse, weighted, x, 4.0)) == ([12.0, 8.0], 6.0)
    @test gradient(Reverse, weighted, x, 4) == ([12.0, 8.0], nothing)
    @test @inferred(gradient(ReverseWithPrimal, weighted, Const(x), 4.0)) === (derivs = (nothing, 6.0), val = 24.0)
    @test gradient(Reverse, p -> weighted(p.x, p.w), (; x, w = 4.0, name = :p)) ==
        ((x = [12.0, 8.0], w = 6.0, name = :p),)
    @test gradient(Reverse, length, x) == ([0.0, 0.0],)
    @test gradient(Reverse, v -> v[1]::Float64 * v[2]::Int, Any[2.0, 3]) == (Any[3.0, 3],)
end

@testset "gradient! overwrites" begin
    dx = [NaN, 1.0]
    @test @inferred(gradient!(Reverse, dx, energy, [2.0, 3.0]))[1] === dx
    @test dx == [3.0, 2.0]
    @test gradient!(ReverseWithPrimal, dx, energy, [4.0, 5.0]) == (derivs = ([5.0, 4.0],), val = 20.0)
    points, gradients = [2.0 4.0; 3.0 5.0], ones(2, 2)
    for j in 1:2
        gradient!(Reverse, view(gradients, :, j), energy, view(points, :, j))
    end
    @test gradients == [3.0 5.0; 2.0 4.0]
end

@testset "the derivative is for the argument as it was passed" begin
    grow(x) = energy(append!(x, fill(x[1], 100))) + x[end]
    shrink(x) = popfirst!(x) * pop!(x)
    @test gradient(Reverse, grow, [2.0, 3.0]) == ([4.0, 2.0],)
    @test gradient!(Reverse, zeros(2), shrink, [2.0, 3.0]) == ([3.0, 2.0],)
    function swap(b)
        b.front, b.back, b.gain = b.back, b.front, 2b.gain
        return b.gain * b.front[2] + b.back[1]
    end
    (db,) = gradient(Reverse, swap, Buffers([1.0], [2.0, 3.0], 4.0))
    @test (db.front, db.back, db.gain) == ([1.0], [0.0, 8.0], 6.0)
end

@testset "forward gradients" begin
    x = [2.0, 3.0]
    @test @inferred(gradient(Forward, weighted, x, 4.0)) == ([12.0, 8.0], 6.0)
    @test gradient(ForwardWithPrimal, weighted, (2.0, 3.0), Const(4.0)) ===
        (derivs = ((12.0, 8.0), nothing), val = 24.0)
    @test gradient(Forward, energy, x; chunk = Val(1), shadows = (onehot(x),)) == ([3.0, 2.0],)
    @test gradient(Forward, length, x) == ([0.0, 0.0],)
    @test gradient(Forward, sum, Float64[]) == (Float64[],)
end

outer(x) = [x[i] * sin(x[j]) for i in 1:3, j in 2:length(x)]

function overwriting(x)
    for i in 2:length(x)
        x[i] *= x[i - 1]
    end
    return x
end

@testset "Jacobians in $name mode" for (name, mode) in (("forward", Forward), ("reverse", Reverse))
    for x in (wave(3), wave(8), wave(11)), chunk in (nothing, Val(3))
        (J,) = @inferred jacobian(mode, outer, x; chunk)
        @test J isa Array{Float64, 3}
        @test J ≈ finite_jacobian(outer, x)
    end
    matrix = reshape(wave(6), 2, 3)
    @test jacobian(mode, outer, matrix)[1] ≈ finite_jacobian(outer, matrix)

    x = wave(10; shift = 1.5)
    @test jacobian(mode, overwriting, x)[1] ≈ finite_jacobian(overwriting, x)
    @test x == wave(10; shift = 1.5)

    scaled(v, a, n) = [a * v[1], n * v[2]]
    result = jacobian(WithPrimal(mode), scaled, [2.0, 3.0], 4.0, 5)
    @test result == (derivs = ([4.0 0.0; 0.0 5.0], [2.0, 0.0], nothing), val = [8.0, 15.0])
    @test jacobian(mode, energy, [2.0, 3.0]) == ([3.0, 2.0],)
    @test jacobian(mode, a -> UnitUpperTriangular(fill(a, 2, 2)), 2.0) == ([0.0 1.0; 0.0 0.0],)
end

@testset "a Jacobian by a structure" begin
    J = jacobian(Reverse, p -> [p.a * p.b[1], p.b[2], p.a], (a = 2.0, b = [3.0, 4.0]); chunk = Val(2))[1]
    @test J == [(a = 3.0, b = [2.0, 0.0]), (a = 0.0, b = [0.0, 1.0]), (a = 1.0, b = [0.0, 0.0])]
end
