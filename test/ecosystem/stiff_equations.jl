# Needs: DifferentiationInterface, OrdinaryDiffEqRosenbrock, SciMLBase

using EnzymeRS, OrdinaryDiffEqRosenbrock, SciMLBase, Test, Main.Support

function reaction!(du, u, p, t)
    du[1] = -p[1] * u[1] + 100p[2] * u[2]^2 + sin(t)
    du[2] = p[1] * u[1] - 100p[2] * u[2]^2 - p[3] * u[2]
    return nothing
end

const REACTION = ODEProblem(reaction!, [1.0, 0.0], (0.0, 2.0), ones(3))
const RATES = [1.4, 1.1, 2.9]

function misfit(p, method)
    solution = solve(remake(REACTION; p), method; saveat = 0.5, abstol = 1.0e-11, reltol = 1.0e-11)
    return sum(abs2, Array(solution) .- 1)
end

@testset "a Rosenbrock method" begin
    check_unbatched(p -> misfit(p, Rodas5P()), RATES)
end

@testset "`AutoEnzymeRS()` for the solver's own Jacobian" begin
    @test misfit(RATES, Rodas5P(; autodiff = AutoEnzymeRS())) ≈ misfit(RATES, Rodas5P())
end

@testset "a start at a steady state" begin
    function relax!(du, u, p, _)
        du[1], du[2] = p[1] - u[1], 1.0e4 * (u[1] - u[2])
        return nothing
    end
    follower(p) = solve(ODEProblem(relax!, [1.0, 1.0], (0.0, 2.0), p), Rodas5P()).u[end][2]
    @test gradient(Reverse, follower, [1.0])[1] ≈ [1 - exp(-2) / (1 - 1.0e-4)] rtol = 1.0e-6
end
