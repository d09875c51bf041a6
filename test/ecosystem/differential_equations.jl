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

@testset "a solve whose time loop is checkpointed, with a growing solution" begin
    misfit(p) = sum(abs2, Array(solve(remake(PREDATORS; p, tspan = (0.0, 30.0)), Tsit5(); TIGHT...)) .- 1)
    check_checkpoints(misfit, [1.4, 1.1, 2.9, 0.9], 3.0e6)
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

draining!(du, u, p, t) = (du[1] = -p[1]; du[2] = u[3]; du[3] = p[3]; nothing)

const REFILL = ContinuousCallback(
    (u, t, integrator) -> integrator.p[5] > 0 ? t - integrator.p[5] : u[1],
    integrator -> (integrator.u[1] += 10; integrator.u[3] *= integrator.p[2]);
    save_positions = (false, false),
)

@testset "steps that end exactly at an event, an output or the end of the span" begin
    function drained(p, adaptive, dt, tstops)
        problem = ODEProblem(draining!, ones(3), (0.0, p[4]), p)
        solution = solve(problem, Tsit5(); callback = REFILL, adaptive, dt, tstops, saveat = [0.5, 1.5, p[4]])
        return sum(u -> u[2]^2 + u[3], solution.u)
    end
    for time in (-1.0, 1.0, 1.125), steps in ((false, 0.25, Float64[]), (true, 0.25, [1.0]), (false, 1.125, Float64[]))
        p, h = [1.0, 2.0, 0.3, 2.0, time], 1.0e-6
        differences = [(drained(p + h * e, steps...) - drained(p - h * e, steps...)) / 2h for e in onehot(p)]
        @test gradient(Reverse, drained, p, map(Const, steps)...)[1] ≈ differences rtol = 1.0e-6
    end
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
    function settled(rates)
        problem = ODEProblem(relaxing!, [1.0, 1.0], (0.0, 200.0), (rates, cache))
        return sum(solve(problem, Tsit5(); save_everystep = false, TIGHT...).u[end])
    end
    @test gradient(Reverse, settled, [1.1, 2.3])[1] ≈ -1 ./ (20 .* [1.1, 2.3].^2) rtol = 1.0e-5
    # The second component comes to rest exactly, so error control alone would let the steps grow unstable for it.
    @test gradient(Reverse, settled, [1.0, 2.0])[1] ≈ [-1 / 20, -1 / 80] rtol = 1.0e-5
    # Both start at rest.
    @test gradient(Reverse, settled, [0.05, 0.05])[1] ≈ [-20, -20] rtol = 1.0e-5
end

@testset "an equation that is not in place, and at rest" begin
    swing(u, ω², _) = [u[2], -ω² * sin(u[1])]
    angle(start, ω²) = solve(ODEProblem{false}(swing, start, (0.0, 3.0), ω²), Tsit5(); TIGHT...).u[end][1]
    @test gradient(Reverse, angle, zeros(2), Const(49.0))[1] ≈ [cos(21), sin(21) / 7] rtol = 1.0e-6
    @test occursin("is at rest", refusal(() -> gradient(Reverse, angle, zeros(2), Const(1.0e18))))
end

@testset "a force of zero amplitude on a state at rest" begin
    forced!(du, u, p, t) = (du[1] = p[1] * cos(10t) - 0.1u[1]; nothing)
    response(p) = solve(ODEProblem(forced!, [0.0], (0.0, 10.0), p), Tsit5()).u[end][1]
    @test gradient(Reverse, response, [0.0])[1] ≈ [(0.1cos(100) + 10sin(100) - 0.1exp(-1)) / 100.01] rtol = 1.0e-6
end

include("../support/manual.jl")
run_examples_needing("OrdinaryDiffEqTsit5", "SciMLBase")
