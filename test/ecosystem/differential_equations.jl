# Needs: OrdinaryDiffEqTsit5, Polyester, PreallocationTools, SciMLBase

using EnzymeRS, OrdinaryDiffEqTsit5, Polyester, PreallocationTools, SciMLBase, Test, Main.Support

const TIGHT = (abstol = 1.0e-11, reltol = 1.0e-11)

function predators!(du, u, p, t)
    du[1] = p[1] * u[1] - p[2] * u[1] * u[2]
    du[2] = p[4] * u[1] * u[2] - p[3] * u[2]
    return nothing
end

const PREDATORS = ODEProblem(predators!, [1.0, 1.0], (0.0, 3.0), [1.5, 1.0, 3.0, 1.0])

@testset "a problem that is built outside the loss" begin
    misfit(p) = sum(abs2, Array(solve(remake(PREDATORS; p), Tsit5(); saveat = 0.5, TIGHT...)) .- 1)
    check_unbatched(misfit, [1.4, 1.1, 2.9, 0.9])
end

falling!(du, u, p, t) = (du[1] = u[2]; du[2] = -p[1] - 0.1sin(t); nothing)

const EVENTS = CallbackSet(
    ContinuousCallback((u, _, _) -> u[1], integrator -> integrator.u[2] *= -integrator.p[2]),
    DiscreteCallback((_, t, _) -> t == 2, integrator -> integrator.u[2] += integrator.p[3]),
)

@testset "events, the initial state, the time span and dense output" begin
    function bounced(p)
        problem = ODEProblem(falling!, [p[4], 0.0], (p[5], p[6]), p)
        solution = solve(problem, Tsit5(); callback = EVENTS, tstops = [2.0], TIGHT...)
        return sum(abs2, solution.u[end]) + solution(p[7])[1] + solution.t[end]
    end
    check_unbatched(bounced, [9.8, 0.8, 0.3, 5.0, 0.0, 4.0, 2.5])
end

function relaxing!(du, u, (rates, cache), t)
    loss = get_tmp(cache, u)
    @batch for i in eachindex(u)
        loss[i] = 20rates[i] * u[i]
    end
    du .= 1 .- loss
    return nothing
end

@testset "a cache, threads, and steps that stability limits" begin
    cache = DiffCache(zeros(2))
    function settled(rates, dtmax)
        problem = ODEProblem(relaxing!, [1.0, 1.0], (0.0, 200.0), (rates, cache))
        return sum(solve(problem, Tsit5(); save_everystep = false, dtmax, TIGHT...).u[end])
    end
    @test gradient(Reverse, settled, [1.1, 2.3], Const(200.0))[1] ≈ -1 ./ (20 .* [1.1, 2.3].^2) rtol = 1.0e-5
    # The second component comes to rest exactly, so error control alone would let the steps grow unstable for it.
    @test gradient(Reverse, settled, [1.0, 2.0], Const(0.05))[1] ≈ [-1 / 20, -1 / 80] rtol = 1.0e-5
end

include("../support/manual.jl")
run_examples_needing("OrdinaryDiffEqTsit5", "SciMLBase")
