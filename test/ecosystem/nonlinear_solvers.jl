# Needs: SciMLBase, SimpleNonlinearSolve

using EnzymeRS, SciMLBase, SimpleNonlinearSolve, Test, Main.Support

cube_root(p) = solve(IntervalNonlinearProblem((u, p) -> u^3 - p, (0.0, 5.0), p), Bisection()).u

@testset "bisection, to the second order" begin
    @test gradient(Reverse, cube_root, 8.0)[1] ≈ 1 / 12
    @test hessian(cube_root, 8.0) ≈ -1 / 144
end

squares!(r, u, p) = (r .= u.^2 .- p; nothing)
const SQUARES = NonlinearProblem(squares!, [1.0, 1.0], [4.0, 9.0])

@testset "Newton's method, from the root and without reaching it" begin
    roots(p, maxiters) = sum(solve(remake(SQUARES; p), SimpleNewtonRaphson(); abstol = 1.0e-14, maxiters).u)
    for mode in (Reverse, Forward)
        @test gradient(mode, roots, [1.0, 1.0], Const(50))[1] ≈ [0.5, 0.5]
    end
    @test gradient(Reverse, roots, [4.0, 9.0], Const(1))[1] ≈ finite_gradient(p -> roots(p, 1), [4.0, 9.0])
end

growth!(r, u, data) = (r .= u[1] .* exp.(u[2] .* (0:0.5:2)) .- data; nothing)

@testset "least squares" begin
    function fitted(data)
        problem = NonlinearLeastSquaresProblem(NonlinearFunction(growth!; resid_prototype = zeros(5)), [1.0, 0.5], data)
        (; u, resid) = solve(problem, SimpleGaussNewton(); abstol = 1.0e-12)
        return u[1] + 2u[2] + sum(abs2, resid)
    end
    check_unbatched(fitted, [1.0, 1.4, 1.6, 2.3, 2.7])
end
