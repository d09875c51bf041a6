"""
Gives the solutions of SciML's nonlinear, bracketing and least-squares problems the derivative of the implicit function
theorem, in place of that of the iteration.
"""
module EnzymeRSSciMLBaseExt

using EnzymeRS: Forward, implicit_solve, jacobian
using EnzymeRS.Layouts: FloatNumber
using EnzymeRS.Overlays: call_rarely, call_solver, graft_parts, original
import EnzymeRS.Overlays: overlay
using SciMLBase: SciMLBase, IntervalNonlinearProblem, NonlinearLeastSquaresProblem, NonlinearProblem, SteadyStateProblem
using SciMLBase: isinplace, solve, successful_retcode

const Problem = Union{
    IntervalNonlinearProblem,
    NonlinearLeastSquaresProblem,
    NonlinearProblem,
    SciMLBase.ImmutableNonlinearProblem,
    SteadyStateProblem,
}

"The value of the problem's function, which has the form of the solution's `resid`."
function residual(problem::Problem, u, p, resid)
    time = problem isa SteadyStateProblem ? (Inf,) : ()
    isinplace(problem) || return problem.f(u, p, time...)
    values = fill!(similar(something(resid, u)), 0)
    problem.f(values, u, p, time...)
    return values
end

"What is zero at a solution. For least squares that is the gradient, projected onto the bounds."
optimality(::Problem, f::F, u) where {F} = f(u)

function optimality((; lb, ub)::NonlinearLeastSquaresProblem, f::F, u) where {F}
    slopes = reshape(jacobian(Forward, f, u)[1], :, length(u))' * vec(f(u))
    lb === nothing && ub === nothing && return slopes
    return clamp.(slopes, vec(u .- something(ub, Inf)), vec(u .- something(lb, -Inf)))
end

"A copy of `x` with other values of some fields. It has the same type, as the result of an overlay must."
@generated function with_fields(x::T, changes::NamedTuple{Names}) where {T, Names}
    fields = (:(getfield($(name in Names ? :changes : :x), $(QuoteNode(name)))) for name in fieldnames(T))
    return Expr(:new, T, (:(convert($(fieldtype(T, i)), $field)) for (i, field) in enumerate(fields))...)
end

"Whether the solver has stopped at a solution. It also reports a failure if its tolerance is below the rounding error."
function has_converged(solution)
    successful_retcode(solution) && return true
    return solution.resid !== nothing && all(r -> abs2(r) < eps(one(abs2(r))), solution.resid)
end

"The result of `call`, which solves `problem` for the parameters `p`."
@inline function solution_of(problem::Problem, p, call::Vararg{Any, N}) where {N}
    # Other numbers, such as ForwardDiff's, are left to the solver's own methods.
    is_plain(problem isa IntervalNonlinearProblem ? problem.tspan[1] : problem.u0) || return original(call...)
    found, _ = call_solver(call...)
    if !(is_plain(found.u) && has_converged(found))
        # Without a root there is only the derivative of the iteration.
        iterated = call_rarely(original, call...)
        return with_fields(found, (; iterated.u, iterated.resid, iterated.left, iterated.right))
    end
    f = u -> residual(problem, u, p, found.resid)
    u = implicit_solve(Returns(found.u), u -> optimality(problem, f, u))
    resid = problem isa NonlinearLeastSquaresProblem ? graft_parts.(found.resid, f(u)) : found.resid
    left, right = map(side -> side === nothing ? side : graft_parts(side, oftype(side, u)), (found.left, found.right))
    prob = typeof(found.prob.p) === typeof(p) ? with_fields(found.prob, (; p)) : found.prob
    return with_fields(found, (; u, resid, left, right, prob))
end

is_plain(u) = eltype(u) <: Union{FloatNumber, Integer}

function overlay(f::typeof(solve), problem::P, rest::Vararg{Any, N}) where {P <: Problem, N}
    return solution_of(problem, problem.p, f, problem, rest...)
end

function overlay(
    f::typeof(Core.kwcall),
    options::NamedTuple,
    ::typeof(solve),
    problem::P,
    rest::Vararg{Any, N},
) where {P <: Problem, N}
    return solution_of(
        problem,
        something(get(options, :p, nothing), Some(problem.p)),
        f,
        options,
        solve,
        problem,
        rest...,
    )
end

end
