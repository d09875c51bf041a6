"Gives the roots that Roots.jl finds the derivative of the implicit function theorem, in place of that of the iteration."
module EnzymeRSRootsExt

using EnzymeRS: implicit_solve
using EnzymeRS.Engine: result_type
using EnzymeRS.Layouts: FloatNumber
using EnzymeRS.Overlays: call_solver, original
import EnzymeRS.Overlays: overlay
using Roots: Roots, AbstractUnivariateZeroMethod, ZeroProblem, find_zero, find_zeros, solve, solve!

const Keywords = typeof(Core.kwcall)

"The value of the user's function, which may come with its derivatives: in a tuple of functions, or of results."
residual(f::F, p, x) where {F} = first(p === nothing || p === missing ? f(x) : f(x, p))
residual(fs::Tuple, p, x) = residual(first(fs), p, x)

"The parameter of the function: an argument after the methods, or else the keyword `p`."
parameter(options::NamedTuple) = get(options, :p, nothing)
parameter(options::NamedTuple, ::Union{AbstractUnivariateZeroMethod, Roots.AllZeros, Nothing}, rest...) = parameter(
    options,
    rest...,
)
parameter(::NamedTuple, p) = p

"The result of `call`, which is a root of `f` or a vector of its roots."
@inline function roots_of(f::F, p, call::Vararg{Any, N}) where {F, N}
    # Other numbers, such as those with units, keep the derivative of the iteration.
    typeintersect(result_type(call), Union{FloatNumber, Vector}) === Union{} && return original(call...)
    found, _ = call_solver(call...)
    attach(root) = implicit_solve(Returns(root), x -> residual(f, p, x))
    return found isa Vector ? map(attach, found) : attach(found)
end

const Finder = Union{
    typeof(find_zero),
    typeof(find_zeros),
    typeof(Roots.bisection),
    typeof(Roots.a42),
    typeof(Roots.secant_method),
    typeof(Roots.muller),
    typeof(Roots.dfree),
}

"The function and the parameter of a call."
equation(options::NamedTuple, ::typeof(find_zero), f, _, rest...) = (f, parameter(options, rest...))
equation(options::NamedTuple, ::typeof(solve), problem::ZeroProblem, rest...) = (problem.F, parameter(options, rest...))
equation(::NamedTuple, ::typeof(solve!), iterator::Roots.ZeroProblemIterator) = (iterator.F, nothing)
equation(::NamedTuple, _, f, _...) = (f, nothing)

for (Solver, Problem) in (Finder => Any, typeof(solve) => ZeroProblem, typeof(solve!) => Roots.ZeroProblemIterator)
    @eval function overlay(solver::$Solver, problem::P, rest::Vararg{Any, N}) where {P <: $Problem, N}
        return roots_of(equation((;), solver, problem, rest...)..., solver, problem, rest...)
    end

    @eval function overlay(
        f::Keywords,
        options::NamedTuple,
        solver::$Solver,
        problem::P,
        rest::Vararg{Any, N},
    ) where {P <: $Problem, N}
        return roots_of(equation(options, solver, problem, rest...)..., f, options, solver, problem, rest...)
    end
end

end
