"""
Differentiates an ODE solver's steps, with their sizes as constants. The derivative of step-size control adds nothing to
the accuracy of a gradient, and grows without bound where stability limits the step.
"""
module EnzymeRSOrdinaryDiffEqCoreExt

using EnzymeRS: ignore_derivatives, implicit_solve
using EnzymeRS.Errors: refuse
using EnzymeRS.Layouts: Float, FloatNumber
using EnzymeRS.Libraries: entries_of, with_entries
using EnzymeRS.Overlays: call_inactive, call_reading, call_solver, cut, function_types, original
using EnzymeRS.Overlays: graft, graft_parts, has_derivative
import EnzymeRS.Overlays: early_overlay, overlay
import OrdinaryDiffEqCore as ODE
using OrdinaryDiffEqCore: ArrayInterface, DiffEqBase, ODEIntegrator, SciMLBase

"The integrator of an ordinary differential equation. Stochastic ones share its type."
const Integrator = ODEIntegrator{<:ODE.OrdinaryDiffEqAlgorithm, <:Any, <:Any, <:Any, <:Float}

include("equal_times.jl")
include("rest.jl")

# This is how the controllers strip ForwardDiff's derivatives.
overlay(::typeof(SciMLBase.value), x::Float) = cut(x)

overlay(f::typeof(ODE.set_EEst!), integrator::ODEIntegrator, norm) = original(f, integrator, ignore_derivatives(norm))

# This array only leads to that norm, so it does not matter what its shadow holds.
function overlay(f::typeof(DiffEqBase.calculate_residuals!), scaled::Array{<:Float}, args::Vararg{Any, N}) where {N}
    # One argument is a function, on which `call_inactive` would dispatch at each step.
    call_inactive(() -> (f(scaled, args...); nothing))
    return nothing
end

overlay(f::typeof(SciMLBase.check_error), integrator::ODEIntegrator) = call_reading(f, integrator)

"What `stepsize_controller!` returns, and the one field that it sets."
function step_factors(integrator::ODEIntegrator, cache::C, method) where {C <: ODE.PIControllerCache}
    copied = C(ntuple(i -> getfield(cache, i), Val(fieldcount(C)))...)
    return ODE.stepsize_controller!(integrator, copied, method), copied.q11
end

# The default controller's exponents lie beside active data, so each of its powers would get a derivative.
function overlay(::typeof(ODE.stepsize_controller!), integrator::ODEIntegrator, cache::ODE.PIControllerCache, method)
    factor, cache.q11 = call_reading(step_factors, integrator, cache, method)
    return factor
end

# The choice of the first step compares two slopes, which would be taken for the test of a cache.
overlay(f::typeof(ODE._bool_equal), a, b) = call_reading(f, a, b)

# So would the comparison of the parameters with themselves, in the search for ForwardDiff's numbers.
overlay(::typeof(SciMLBase.promote_u0), u0, ::Array{<:Float}, ::Float) = u0

# A step of zero means that none has been chosen yet, and is no shortcut whose slope would need a test.
function overlay(f::typeof(ODE.handle_dt!), integrator::Integrator, given::Nothing)
    iszero(cut(integrator.dt)) && integrator.opts.adaptive && ODE.auto_dt_reset!(integrator)
    return original(f, integrator, given)
end

# An explicit solver wraps the right-hand side only to share compiled code. A derivative would dispatch at each call.
function early_overlay(
    promote::typeof(DiffEqBase.promote_f),
    f,
    ::Val{SciMLBase.AutoSpecialize},
    u0,
    p,
    t,
    ::Val{false},
    chunk,
)
    return promote(f, Val(SciMLBase.FullSpecialize), u0, p, t, Val(false), chunk)
end

# A problem is reused if its time span equals the one that is asked for, which may have another derivative.
early_overlay(::typeof(DiffEqBase.isconcreteu0), ::SciMLBase.AbstractODEProblem, _, _) = false

# The package declares all the remaining functions inactive. That would drop the derivative of the first stage, which the
# choice of the first step computes again, and that of the time after an event. It would also make each call a watched one.

function overlay(f::typeof(ODE.ode_determine_initdt), args::Vararg{Any, N}) where {N}
    return ignore_derivatives(original(f, args...))
end

const Bookkeeping = function_types(
    ODE.fixed_t_for_tstop_error!,
    ODE.check_error!,
    ODE.increment_nf!,
    ODE.increment_accept!,
    ODE.increment_reject!,
)

overlay(f::Bookkeeping, args::Vararg{Any, N}) where {N} = original(f, args...)
overlay(f::function_types(ODE.log_step!, ODE.final_progress), args::Vararg{Any, N}) where {N} = call_inactive(
    f,
    args...,
)

end
