# The solver takes a shortcut wherever a step ends exactly at another time: that of an event, of an output or of a stop.
# The two times may have different derivatives. These overlays keep the shortcut's values, and take the derivatives from
# the general case.

with_slopes_of(x::T, surrogate::T) where {T <: FloatNumber} = graft_parts(x, surrogate)
with_slopes_of(x::AbstractArray, surrogate::AbstractArray) = map(with_slopes_of, x, surrogate)
with_slopes_of(_, surrogate) = surrogate

"The next float after `t` in the direction of `towards`, or `t` if they are equal."
beside(t::Float, towards::Float) = towards > t ? nextfloat(t) : towards < t ? prevfloat(t) : t

"""
`t`, with the derivative of that root of `condition`. At the `ends` of a step the condition reads the stored state, which
does not depend on its argument, so it is evaluated just inside them.
"""
function event_time(condition::F, t::T, ends::NTuple{2, T}) where {F, T <: Float}
    first, last, root = cut(ends[1]), cut(ends[2]), cut(t)
    inside = root == first ? beside(first, last) : root == last ? beside(last, first) : root
    return graft(t, implicit_solve(Returns(inside), condition))
end

function overlay(f::typeof(DiffEqBase.find_root), condition::F, ends::NTuple{2, T}, side) where {F, T <: Float}
    return event_time(condition, call_solver(f, condition, ends, side)[1]::T, ends)
end

# No root is sought if the condition is zero at the end of the step, or at a point inside it where its sign is tested.
function overlay(f::typeof(DiffEqBase.find_callback_time), integrator::Integrator, callback, position)
    t, sign, has_occurred, index, residual = original(f, integrator, callback, position)
    is_root = has_occurred && callback.rootfind != SciMLBase.NoRootFind && !SciMLBase.isdiscrete(integrator.alg)
    if is_root && iszero(ignore_derivatives(residual))
        entry = callback isa SciMLBase.VectorContinuousCallback ? Int(index) : 1
        t = event_time(
            s -> DiffEqBase.get_condition(integrator, callback, s)[entry],
            t,
            (integrator.tprev, integrator.t),
        )
    end
    return t, sign, has_occurred, index, residual
end

"Whether the last step has a length, and so an interpolant that ends at `integrator.t`."
has_interpolant(integrator::Integrator) = integrator.t != integrator.tprev && !SciMLBase.isdiscrete(integrator.alg)

function overlay(f::typeof(ODE._change_t_via_interpolation!), integrator::Integrator, t::Float, save, initialisation)
    is_tie = t == integrator.t && (has_derivative(t) || has_derivative(integrator.t)) && has_interpolant(integrator)
    state = is_tie ? ODE.recursivecopy(integrator.u) : integrator.u
    # The interpolant does not depend on this time. It only has to differ from `t`.
    is_tie && (integrator.t = beside(cut(integrator.t), cut(integrator.tprev)))
    original(f, integrator, t, save, initialisation)
    if is_tie && SciMLBase.isinplace(integrator.sol.prob)
        ODE.recursivecopy!(integrator.u, with_slopes_of(state, integrator.u))
    elseif is_tie
        integrator.u = with_slopes_of(state, integrator.u)
    end
    return nothing
end

"The position of `t` in a binary heap, below the position `top`, or zero."
function position_in(heap::Vector, t::Float, top::Int = 1)::Int
    (top > length(heap) || heap[top] > t) && return 0
    return heap[top] == t ? top : max(position_in(heap, t, 2top), position_in(heap, t, 2top + 1))
end

# An output that is due at the end of a step is saved for the time that was asked for. The end of the time span is the
# exception, since it is saved wherever it moves to.
function overlay(f::typeof(ODE._savevalues!), integrator::Integrator, is_forced, may_shrink)
    (; opts, sol, t, tdir) = integrator
    position = call_reading(position_in, opts.saveat.valtree, tdir * t)
    is_tie = position > 0 && t != sol.prob.tspan[2] && opts.calck && has_interpolant(integrator)
    due, before = is_tie ? tdir * opts.saveat.valtree[position] : t, integrator.saveiter
    result = original(f, integrator, is_forced, may_shrink)
    for i in (before + 1):(is_tie ? integrator.saveiter : 0)
        sol.t[i] == t || continue
        state = ODE.interp_at_saveat((due - integrator.tprev) / integrator.dt, integrator, opts.save_idxs, Val{0})
        sol.t[i], sol.u[i] = due, with_slopes_of(sol.u[i], state)
        ODE.post_savevalues!(integrator, may_shrink)
        break
    end
    return result
end

# A step that reaches a stop to within rounding keeps its size, but must move with the stop.
function overlay(f::typeof(ODE.modify_dt_for_tstops!), integrator::Integrator)
    original(f, integrator)
    if integrator.next_step_tstop
        integrator.dt = graft(integrator.dt, integrator.tstop_target - integrator.t)
    end
    return nothing
end
