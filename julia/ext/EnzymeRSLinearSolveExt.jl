"""
Differentiates LinearSolve's direct methods down to the rules for the factorisations, and its Krylov methods by a second
solve. The package's own rules for EnzymeCore drop a tangent that equals its value, and do not follow a cache that is reused.
"""
module EnzymeRSLinearSolveExt

using EnzymeRS: implicit_solve
using EnzymeRS.Overlays: call_solver, original
import EnzymeRS.Overlays: overlay
using LinearSolve: AbstractKrylovSubspaceMethod, LinearCache, LinearProblem, SciMLBase, init, solve, solve!

const Keywords = typeof(Core.kwcall)

"A matrix that is divided by with a Krylov method, or directly if that does not converge."
struct Iterated{M <: AbstractMatrix, K <: AbstractKrylovSubspaceMethod, T}
    matrix::M
    method::K
    reltol::T
end

Base.adjoint((; matrix, method, reltol)::Iterated) = Iterated(copy(matrix'), method, reltol)

function Base.:\((; matrix, method, reltol)::Iterated, b::Vector)
    solution = solve(LinearProblem(matrix, b), method; abstol = zero(reltol), reltol, verbose = false)
    return SciMLBase.successful_retcode(solution) ? solution.u : matrix \ b
end

"The result of `call`, which solves the system in `cache`."
@inline function solution_of(cache::LinearCache, call::Vararg{Any, N}) where {N}
    (; A, b, alg, reltol) = cache
    is_iterated = alg isa AbstractKrylovSubspaceMethod && A isa AbstractMatrix && b isa Vector && allequal(size(A))
    is_iterated || return original(call...)
    found, _ = call_solver(call...)
    cache.u .= implicit_solve(Returns(found.u), x -> A * x - b; jacobian = _ -> Iterated(copy(A), alg, reltol))
    return found
end

overlay(f::typeof(solve!), cache::LinearCache) = solution_of(cache, f, cache)
overlay(f::Keywords, options::NamedTuple, g::typeof(solve!), cache::LinearCache) = solution_of(
    cache,
    f,
    options,
    g,
    cache,
)

overlay(f::typeof(init), problem::LinearProblem, method) = original(f, problem, method)

function overlay(f::Keywords, options::NamedTuple, g::typeof(init), problem::LinearProblem, method)
    return original(f, options, g, problem, method)
end

end
