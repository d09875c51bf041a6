# Needs: DifferentiationInterface, Optimisers, Optimization, OptimizationOptimisers

using EnzymeRS, Optimization, OptimizationOptimisers, Test
using Optimisers: Adam
import DifferentiationInterface

valley(u, p) = (p[1] - u[1])^2 + p[2] * (u[2] - u[1]^2)^2
circle!(r, u, _) = (r[1] = u[1]^2 + u[2]^2; nothing)

@testset "a minimum" begin
    problem = OptimizationProblem(OptimizationFunction(valley, AutoEnzymeRS()), zeros(2), [1.0, 2.0])
    @test solve(problem, Adam(0.05); maxiters = 2000).u ≈ [1, 1] atol = 1.0e-4
end

@testset "what a second-order method with constraints asks for" begin
    f = OptimizationFunction(valley, AutoEnzymeRS(); cons = circle!)
    (; hess, cons_j) = Optimization.instantiate_function(f, ones(2), f.adtype, [1.0, 2.0], 1; h = true, cons_j = true)
    H, J = zeros(2, 2), zeros(1, 2)
    hess(H, ones(2))
    cons_j(J, [1.0, 3.0])
    @test H ≈ [18 -8; -8 4]
    @test J ≈ [2 6]
end

include("../support/manual.jl")
run_examples_needing("Optimisers", "Optimization", "OptimizationOptimisers")
