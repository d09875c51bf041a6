# Runs the sweeps of a call with known types, differentiated for all the levels in a `Nesting`.
#
# The call is given as its *components*: a tuple of its function and arguments, and then a tuple of the same type for
# each lane, which holds their shadows. Two nested forward derivatives of `f(x)`, along `a` and `b`, have four:
#
#     ((f, x), (f, x_a), (f, x_b), (f, x_ab))
#
# `start_components` runs the first sweep. If one level is in reverse mode, `finish_components` later runs the second.

function Nesting(site::BoxedSite)
    return (Nesting{site.mode, typeof(site.config), site.is_guarded}::DataType).instance
end

function Nesting(levels::Vector{Level}, strong::Bool, checked::Bool, is_guarded::Bool)
    mode = any(level -> level.is_reverse, levels) ? :split : :forward
    return (Nesting{mode, typeof(Config(levels, strong, checked)), is_guarded}::DataType).instance
end

batch_size(::Nesting{Mode, <:Config{W}}) where {Mode, W} = W
is_reversed(::Nesting{Mode}) where {Mode} = Mode === :split

"For each lane, whether it holds adjoints."
Base.@assume_effects :foldable function adjoint_lanes(@nospecialize(nesting::Nesting))
    mode, C = typeof(nesting).parameters
    levels = levels_of(C.instance, mode === :split)
    return Tuple(Bool[holds_adjoints(levels, lane) for lane in 1:lane_count(levels)])
end

"A pullback that switches the tape to `shared`, for the pullbacks that were pushed before it."
struct UseShared
    shared::Shared
end

((; shared)::UseShared)(tape::Tape) = (tape.shared = shared; nothing)

"Runs `body` with `shared` in place of the tape's. If `is_reversed`, the pullbacks that it pushes run with it too."
function with_shared(body::F, tape::Tape, shared::Shared, is_reversed::Bool) where {F}
    before, tape.shared = tape.shared, shared
    is_reversed && push!(tape.pullbacks, UseShared(before))
    try
        return body()
    finally
        is_reversed && push!(tape.pullbacks, UseShared(shared))
        tape.shared = before
    end
end

"Components whose first sweep has run."
struct StartedComponents{N <: Nesting, S <: Sweep}
    sweep::S
    # The boxes of the result and of its shadows.
    result::Core.SimpleVector
end

"Regroups `lanes` by argument. An argument that is constant, or holds no floats, gets `nothing`."
@generated function by_argument(lanes::NTuple{W, Any}, call::Tuple, ::Val{IsActive}) where {W, IsActive}
    shadows = Expr(:tuple)
    for (i, T) in enumerate(call.parameters)
        own = Expr(:tuple, Any[:(getfield(getfield(lanes, $lane), $i)) for lane in 1:W]...)
        push!(shadows.args, W > 0 && IsActive[i] && holds_floats(T) ? own : nothing)
    end
    return shadows
end

"Runs the first sweep. `Caller` is as for a `Job`."
function start_components(
    nesting::Nesting{Mode, C, IsGuarded},
    tape::Tape,
    components::Tuple,
    is_active::Val,
    ::Val{Caller},
) where {Mode, C, IsGuarded, Caller}
    call = components[1]
    lanes = map(
        (lane, is_adjoint) -> is_adjoint ? zero_inline(lane) : lane,
        Base.tail(components),
        adjoint_lanes(nesting),
    )
    shadows = by_argument(lanes, call, is_active)
    sweep, y, dys = first_sweep(Job{Mode, C, Any, true, Caller, IsGuarded}(), tape, call, shadows)
    result = contents_of((y::Outcome{Any}, (dys::NTuple{batch_size(nesting), Outcome{Any}})...))
    return StartedComponents{typeof(nesting), typeof(sweep)}(sweep, result)
end

"""
Runs the reverse sweep. For each lane it gives a tuple like the call, with the adjoints of the floats that the arguments
hold by value. Adjoints of floats in mutable memory have been added to the shadows in place.
"""
function finish_components(
    tape::Tape,
    (; sweep)::StartedComponents{N, <:Sweep{<:Job, Call, Shadows}},
) where {N, Call, Shadows}
    updated, zeros = second_sweep(sweep, tape)::Shadows, zero_inline(sweep.primals)
    return ntuple(Val(batch_size(N()))) do lane
        adjoint_lanes(N())[lane] || return zeros
        return map((adjoints, zero) -> adjoints === nothing ? zero : adjoints[lane], updated, zeros)::Call
    end
end

"""
The pullback of a call inside an outer derivative in reverse mode. It runs the call's reverse sweep, and then
`deliver(adjoints, lane)` for each outer lane that holds adjoints. That adds them to the boxes that the arguments came
from.
"""
struct SweepPullback{Outer <: Nesting, Deliver, S <: StartedComponents}
    outer::Outer
    deliver::Deliver
    started::S
end

function ((; outer, deliver, started)::SweepPullback)(tape::Tape)
    adjoints = finish_components(tape, started)
    for (lane, is_adjoint) in enumerate(adjoint_lanes(outer))
        is_adjoint && deliver(adjoints, lane)
    end
    return nothing
end
