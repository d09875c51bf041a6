# Buffers in constants keep their derivatives, and cost no allocation once the call is warm.

using EnzymeRS, Test, Main.Support

mutable struct Workspace
    buffer::Vector{Float64}
    total::Float64
    calls::Int
end

function squares!(buffer, x)
    for i in eachindex(x)
        buffer[i] = x[i]^2
    end
    return buffer[1] * buffer[end]
end

const BUFFER = zeros(3)
const TABLE = [2.0, 3.0, 4.0]

objectives = (
    captured = let buffer = zeros(3)
        x -> squares!(buffer, x)
    end,
    aliased = let buffer = zeros(3), same = reshape(buffer, 3, 1)
        x -> squares!(buffer, x) * same[2]
    end,
    in_struct = let work = Workspace(zeros(3), 0.0, 0)
        x -> (work.total = squares!(work.buffer, x); work.calls += 1; work.total^2)
    end,
    global_buffer = x -> squares!(BUFFER, x),
    chosen = x -> (w = x[1] > 0 ? TABLE : x; w[1] * x[2] + w[3]),
)

@testset "$name" for (name, f) in pairs(objectives)
    dx = zeros(3)
    for x in ([0.5, 1.5, -2.0], [-1.0, 0.3, 0.7])
        gradient!(Reverse, dx, f, x)
        @test dx ≈ finite_gradient(f, x) rtol = 1.0e-6
        @test allocations(gradient!, Reverse, dx, f, x) == 0
    end
end

@testset "a shadow that the caller keeps is not used again" begin
    tangent = only(autodiff(Forward, x -> (squares!(BUFFER, x); BUFFER), Duplicated([1.0, 2, 3], ones(3))))
    gradient(Reverse, objectives.global_buffer, [4.0, 5, 6])
    @test tangent == [2, 4, 6]
end

@testset "gradient! of nested and mutable arguments allocates nothing" begin
    nested, work = [[1.0, 2.0], [3.0]], Workspace([1.0, 2.0], 3.0, 0)
    for (f, x) in ((v -> v[1][2] * v[2][1], nested), (w -> w.buffer[1] * w.total, work))
        @test allocations(gradient!, Reverse, make_zero(x), f, x) == 0
    end
end

@testset "a shadow keeps the structure that it was passed with" begin
    grown(x) = (append!(x, x.^2); sum(abs2, x))
    dx = zeros(2)
    autodiff(Reverse, grown, Active, Duplicated([1.0, 2.0], dx))
    @test dx == [6.0, 36.0]
end
