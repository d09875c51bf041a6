# Needs: EnzymeCore, LinearSolve, PreallocationTools

# Both packages have rules for EnzymeCore, which these imports load.
using EnzymeRS, LinearAlgebra, LinearSolve, PreallocationTools, SparseArrays, Test, Main.Support
import EnzymeCore

@testset "the default method, with a tangent that equals its value" begin
    check_unbatched(x -> sum(abs2, solve(LinearProblem([x[1] 1; 0.5 x[2]], x[3:4])).u), [2.0, 3.0, 1.0, 0.0])
end

@testset "a cache that is used again" begin
    function solved_thrice(x)
        cache = init(LinearProblem([x[1] 1; 0.5 x[2]], [1.0, x[3]]), LUFactorization())
        cache.b = solve!(cache).u.^2
        total = sum(solve!(cache).u)
        cache.A = [x[2] x[3]; 1 4]
        return total + sum(abs2, solve!(cache).u)
    end
    check_unbatched(solved_thrice, [2.0, 3.0, 0.7])
end

@testset "a Krylov method that stops after one step" begin
    iterated(x) = sum(solve(LinearProblem([x[1] x[2]; 0 2], [x[3], 1]), KrylovJL_GMRES(); reltol = 1.0e-13).u .* (1:2))
    check_unbatched(iterated, [2.0, 0.0, 0.7])
end

const SCRATCH = DiffCache(zeros(2))
const BUFFERS = LazyBufferCache()

@testset "buffers" begin
    function through_buffers(x)
        get_tmp(SCRATCH, x) .= x.^2
        BUFFERS[x] .= sin.(get_tmp(SCRATCH, x))
        return sum(BUFFERS[x] .* get_tmp(SCRATCH, x))
    end
    check_gradient(through_buffers, [1.0, 2.0])
end
