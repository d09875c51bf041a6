# The solver of examples/tandem_foils.jl, on a coarse grid and for a short time.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

include("../../examples/tandem_foils/foils.jl")

const SMALL = Tandem(; chord = 8, periods = 0.5, tolerance = 1.0e-10)

@testset "the projection leaves no divergence" begin
    _, (; u, v) = simulate(SMALL, 2.0)
    divergence(i, j) = u[i + 1, j] - u[i, j] + v[i, j + 1] - v[i, j]
    @test maximum(abs, divergence.(interior(u, 1), interior(u, 2)')) < 1.0e-8
end

@testset "the slope of the thrust" begin
    for phase in (2.0, 4.5)
        expected = finite_gradient(x -> mean_thrust(x[1], SMALL), [phase]; step = 1.0e-6)[1]
        (; derivs, val) = with_tape_limit(() -> gradient(ReverseWithPrimal, mean_thrust, phase, Const(SMALL)), 1.0e7)
        @test val ≈ mean_thrust(phase, SMALL)
        @test derivs[1] ≈ expected rtol = 1.0e-6
    end
end
