# The check that a shadow matches its primal.

using EnzymeRS, Test, Main.Support
using EnzymeRS.Shadows: check_shadow

mutable struct Ring
    values::Vector{Float64}
    next::Union{Nothing, Ring}
end

function ring(lengths::Int...)
    nodes = [Ring(ones(n), nothing) for n in lengths]
    foreach((node, next) -> node.next = next, nodes, circshift(nodes, -1))
    return nodes[1]
end

mismatch(x, dx) = refusal(() -> check_shadow(x, dx))

@testset "make_zero passes" begin
    v = ones(4)
    for x in (v, Float64[], (v, view(v, 2:3)), ring(1, 2), Any[1, 2.0, (v, :a)], Dict(:a => v), Core.svec(v, 1.0))
        @test check_shadow(x, make_zero(x)) === nothing
    end
end

@testset "sizes" begin
    @test occursin("size (2,), but the value has size (3,)", mismatch(ones(3), ones(2)))
    @test occursin("size (3, 2)", mismatch(ones(2, 3), ones(3, 2)))
    @test occursin("size (1,)", mismatch((a = [ones(2), ones(2)],), (a = [ones(2), ones(1)],)))
    @test occursin("size (4,)", mismatch(Any[1, (ones(2),)], Any[1, (ones(4),)]))
    @test occursin("size (3,)", mismatch(ring(2, 2), ring(2, 2, 3)))
end

@testset "views" begin
    @test occursin("indices", mismatch(view(ones(4), 1:2), view(ones(4), 3:4)))
    @test occursin("size (2,)", mismatch(view(ones(4), 1:2), view(ones(2), 1:2)))
end

@testset "structure" begin
    @test occursin("Float32 where the value holds a Float64", mismatch(Real[1.0], Real[1.0f0]))
    @test occursin("Nothing where", mismatch(ring(1), Ring(ones(1), nothing)))
    @test occursin("Nothing where", mismatch(Union{Nothing, Float64}[1.0], Union{Nothing, Float64}[nothing]))
    @test occursin("not in its shadow", mismatch([ones(1)], Vector{Vector{Float64}}(undef, 1)))
    @test occursin("other keys", mismatch(Dict(:a => 1.0), Dict(:b => 0.0)))
end

@testset "shared memory" begin
    v, r = ones(4), Ref(1.0)
    for (x, dx) in (
            (v, v),
            ([v], [v]),
            (reshape(v, 2, 2), reshape(v, 2, 2)),
            (Any[r], Any[r]),
            (pointer(v), pointer(v)),
        )
        @test occursin("shares its memory", mismatch(x, dx))
    end
end

@testset "no allocation for concrete types" begin
    x = (
        layers = [(w = ones(2, 2), b = view(ones(3), 1:2), s = Ref(1.0))],
        table = Dict(1 => 1.0),
        optional = Union{Nothing, Vector{Float64}}[nothing, ones(1)],
    )
    @test allocations(check_shadow, x, make_zero(x)) == 0
end
