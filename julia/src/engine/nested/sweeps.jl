# A call with known types, differentiated for the levels of a nested derivative. The call's *components* are a
# tuple of its function and arguments, and then such a tuple of shadows for each lane.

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

"A pullback that has those before it run with another `Shared`."
struct UseShared
    shared::Shared
end

((; shared)::UseShared)(tape::Tape) = (tape.shared = shared; nothing)

"Runs `body` with `shared` in place of the tape's, and its pullbacks too if it `is_reversed`."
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

"For each member of a call, its lanes if it is active and holds floats, and else `nothing`."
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

"Runs the reverse sweep. Gives for each lane a call whose inline floats are the adjoints of the arguments' own."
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

"Calls `deliver(adjoints, lane)` with the result of the second sweep, for each lane of `Outer` that has adjoints."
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
