# Limits a solver's steps while components of the state are at rest.
#
# Error control sees only the solution. A component at rest has no error, so it lets the steps grow without bound. But its
# derivative need not be at rest, and follows the linearised equation, for which such steps are unstable. Reverse mode
# has no tangent whose error could be controlled. So the rate of that equation is estimated instead, as the spectral
# radius of the Jacobian of the resting components, and the product of the rate and the step is limited:
#
#   - A component that has come to rest needs only stable steps, since its derivative has settled with it.
#   - One that has never moved needs accurate steps, unless the moving ones are as fast and already enforce those.
#   - A stiff method is always stable. Its steps may grow in proportion to the time that has passed, since the faster
#     parts of the derivative have decayed by then.
#   - If nothing has moved, nothing shows how fast a force of zero amplitude varies. The steps are then a fixed share of
#     the time span.
#
# An estimate costs as much as many steps. So step sizes are divided into geometric *levels*, and one is made only where
# the step rises to another level, and now and then. A limit is rounded down to the start of a level. That is how the
# following steps know that it holds, since the integrator has no field for it.

const LEVEL_RATIO = 1.1

level(dt::Real) = log(LEVEL_RATIO, abs(Float64(dt)))

function overlay(f::typeof(ODE.fix_dt_at_bounds!), integrator::Integrator)
    if can_be_limited(integrator)
        (; opts, sol, p, t, u, dt), limit = integrator, call_reading(known_limit, integrator)
        if isnan(limit)
            order, steps = ODE.get_current_alg_order(integrator.alg, integrator.cache), opts.maxiters - integrator.iter
            is_stiff = !is_explicit(integrator.alg, integrator.cache)
            state = (; u, start = sol.prob.u0, t, dt, opts.abstol, opts.reltol, order, steps, sol.prob.tspan, is_stiff)
            limit = call_solver(longest_step, integrator.f, p, state)[1]::Float64
        end
        limit < abs(dt) && (integrator.dt = integrator.tdir * limit)
    end
    return original(f, integrator)
end

function can_be_limited((; u, opts)::Integrator)
    return eltype(u) <: FloatNumber && (u isa Number || ArrayInterface.fast_scalar_indexing(u)) && opts.adaptive
end

"Stabilised methods, which have an `eigen_est`, and exponential ones are stable for long steps, as implicit ones are."
function is_explicit(method, _)
    return !(
        ODE.isimplicit(method) || method isa ODE.OrdinaryDiffEqExponentialAlgorithm || hasproperty(method, :eigen_est)
    )
end

is_explicit(method::ODE.CompositeAlgorithm, cache) = map(part -> is_explicit(part, nothing), method.algs)[cache.current]

tolerance(u, abstol, reltol) = abstol + reltol * abs(u)
has_moved(u, start, tolerance) = abs(u - start) > tolerance

"Whether a component changes too little in one step for error control to see. One that settles hovers near its tolerance."
is_resting(u, change, start, tolerance) = abs(change) <= (has_moved(u, start, tolerance) ? tolerance / 1000 : tolerance)

entry(x::Number, _::Int) = x
entry(x::AbstractArray, i::Int) = x[begin + min(i, length(x)) - 1]

"The limit of the next step, or NaN if it must be estimated."
function known_limit(integrator::Integrator)::Float64
    (; t, tprev, dt, iter) = integrator
    if iter % (iter < 256 ? 8 : 128) != 0 && !integrator.reeval_fsal && t != tprev
        last = level(t - tprev)
        limit = LEVEL_RATIO^round(last)
        abs(abs(t - tprev) - limit) <= 2eps(max(abs(t), abs(tprev))) && return limit
        level(dt) < floor(last) + 1 && return Inf
    end
    return has_resting_parts(integrator) ? NaN : Inf
end

function has_resting_parts(integrator::Integrator)
    (; alg, cache, opts, u, dt) = integrator
    is_stiff = !is_explicit(alg, cache)
    is_stiff || ODE.get_current_isfsal(alg, cache) || return true
    return any(1:length(u)) do i
        x, start = entry(u, i), entry(integrator.sol.prob.u0, i)
        allowed = tolerance(x, entry(opts.abstol, i), entry(opts.reltol, i))
        return is_stiff ?
            !has_moved(x, start, allowed) :
            is_resting(x, dt * entry(integrator.fsalfirst, i), start, allowed)
    end
end

as_vector(x) = x isa Number ? [x] : entries_of(x)

"The right-hand side at the state that has these `entries` and the form of `u`."
function slopes_at(f::F, entries::Vector, u, p, t) where {F}
    state = with_entries(u, entries)
    SciMLBase.isinplace(f) || return as_vector(f(state, p, t))
    slopes = zero(state)
    f(slopes, state, p, t)
    return as_vector(slopes)
end

"""
The spectral radius of the Jacobian of `slopes` among the `chosen` entries of `x`, by the power method on finite differences.
The entries move towards zero, or else up from it, so that they stay in a domain such as `[0, 1]`.
"""
function rate_among(slopes::F, x::Vector, chosen::AbstractVector{Bool}) where {F}
    any(chosen) || return 0.0
    T = real(eltype(x))
    h = sqrt(eps(T)) * (iszero(x) ? one(T) : max(maximum(abs, x), sqrt(eps(T))))
    base = x .+ chosen .* 2h .* ifelse.(abs.(x) .> 3h, .-sign.(x), one(T))
    reference, v, growth = slopes(base), T[chosen[i] * sin(i^2) for i in eachindex(x)], Float64[]
    for _ in 1:4
        v = chosen .* (slopes(base .+ h .* v ./ maximum(abs, v)) .- reference) ./ h
        0 < maximum(abs, v) < Inf || return 0.0
        push!(growth, maximum(abs, v))
    end
    # An oscillator's growth alternates between two factors.
    return sqrt(growth[end - 1] * growth[end])
end

"While nothing has moved, steps are accurate for a force that goes through this many radians in the time span."
const RADIANS_PER_SPAN = 200

function longest_step(f::F, p, state::NamedTuple) where {F}
    (; u, start, t, dt, abstol, reltol, order, steps, tspan, is_stiff) = state
    x, slopes = as_vector(u), entries -> slopes_at(f, entries, u, p, t)
    starts = [entry(start, i) for i in eachindex(x)]
    allowed = [tolerance(x[i], entry(abstol, i), entry(reltol, i)) for i in eachindex(x)]
    resting = is_resting.(x, dt .* slopes(x), starts, allowed)
    unmoved = resting .& .!has_moved.(x, starts, allowed)
    # These are products of a rate and a step. The local error of a perturbation is like a term of the exponential series.
    stable = min(order, 5) / 2
    accurate = clamp((prod(1.0:(order + 1)) * minimum(reltol))^(1 / (order + 1)), 0.2, stable)
    rate = rate_among(slopes, x, is_stiff ? unmoved : resting)
    limit = is_stiff ? Inf : stable / rate
    if abs(dt) * rate > accurate
        rate = is_stiff || unmoved == resting ? rate : rate_among(slopes, x, unmoved)
        decayed = is_stiff ? abs(t - tspan[1]) / 3 : 0
        rate > 1.25rate_among(slopes, x, .!resting) && (limit = min(limit, accurate * max(1 / rate, decayed)))
    end
    blind = all(unmoved) ? accurate * abs(tspan[2] - tspan[1]) / RADIANS_PER_SPAN : Inf
    limit = min(limit, blind)
    lasting = is_stiff ? blind : limit
    lasting < abs(dt) && steps * lasting < abs(tspan[2] - t) < Inf && refuse_steps(lasting, is_stiff)
    return limit < abs(dt) ? LEVEL_RATIO^floor(level(limit)) : Inf
end

function refuse_steps(limit::Real, is_stiff::Bool)
    return refuse(
        is_stiff ? "Raise `maxiters`." : "Use a stiff solver, or raise `maxiters`.",
        "A component of the differential equation is at rest, and its derivative needs steps of at most ",
        round(limit; sigdigits = 2),
        ", which are more than `maxiters` allows.",
    )
end
