# Splats of long collections, whose derivatives are compiled once for all lengths.

using EnzymeRS, Test, Main.Support

const X = wave(2; shift = 1.5)

function weighted(first, rest...)
    total = first[1]
    for (i, pair) in enumerate(rest)
        total += pair[1] * pair[2] / i
    end
    return total
end

joined(x, n) = sum(abs2, vcat([x .* i for i in 1:n]...))
columns(x, n) = sum(abs2, cumsum(hcat([x .* i for i in 1:n]...); dims = 2))
pairs_of(x, n) = weighted([(x[1] * i, x[2]) for i in 1:n]...)::Float64

@testset "all modes" check_gradient(x -> pairs_of(x, 20), X; widths = (), repeats = 2)

specialisations() = sum(
    method -> count(Returns(true), Base.specializations(method)),
    methods(EnzymeRS.Engine.run_sweeps),
)

@testset "another length compiles no derivative of $f" for f in (joined, columns, pairs_of)
    @test gradient(Reverse, f, X, Const(20))[1] ≈ finite_gradient(x -> f(x, 20), X)
    before = specialisations()
    @test gradient(Reverse, f, X, Const(45))[1] ≈ finite_gradient(x -> f(x, 45), X) rtol = 1.0e-6
    @test specialisations() == before
end

@testset "a new method takes effect" begin
    @eval weighted(first, rest...) = first[2] * length(rest)
    @test invokelatest(gradient, Reverse, pairs_of, X, Const(20))[1] == [0, 19]
end

@testset "a long tuple of arrays in a struct" begin
    f(x) = (Base.inferencebarrier(Some)(ntuple(_ -> x, Val(40))).value[40][1])::Float64
    @test gradient(Reverse, f, X)[1] == [1, 0]
end

@testset "an iterator whose type counts its parts" begin
    @test gradient(Reverse, parts -> sum(map(+, parts...))::Float64, [[1.0] for _ in 1:19])[1] == fill([1], 19)
end

# A part of `zip` returns a long tuple or nothing, in a stack slot that Julia declares as integers.
@testset "floats that are only copied through the slot of a union" begin
    @test gradient(Reverse, parts -> sum(first(zip(parts...)))::Float64, [[1.0] for _ in 1:17])[1] == fill([1], 17)
end
