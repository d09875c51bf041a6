# The sweeps of a call that a derivative hands to Julia with known types. The call's *components* are a
# tuple of its function and arguments, and then such a tuple of shadows for each lane.

"The part of a `BoxedSite` that decides which derivative its calls need."
struct Nesting{Mode, C <: Config, IsGuarded} end

function Nesting(site::BoxedSite)
    return (Nesting{site.mode, typeof(site.config), site.is_guarded}::DataType).instance
end

function Nesting(levels::Vector{Level}, strong::Bool, checked::Bool, is_guarded::Bool)
    mode = any(level -> level.is_reverse, levels) ? :split : :forward
    return (Nesting{mode, typeof(Config(levels, strong, checked)), is_guarded}::DataType).instance
end

batch_size(::Nesting{Mode, <:Config{W}}) where {Mode, W} = W
is_reversed(::Nesting{Mode}) where {Mode} = Mode === :split
unguarded(::Nesting{Mode, C}) where {Mode, C} = Nesting{Mode, C, false}()

levels_of(site::BoxedSite) = levels_of(site.config, site.mode === :split)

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

"Calls a function, and returns what it throws as a `Thrown`."
struct CatchAll end

function (::CatchAll)(call::Vararg{Any, N}) where {N}
    try
        return call_first(call)
    catch exception
        return Thrown(exception)
    end
end

"Keeps a type wrapped on its way through `CatchAll`."
guarded_argument(x) = x
guarded_argument(x::TypeArgument) = TypeArgument{x}()

"A call whose first sweep has run. `Call` is the type of each component."
struct Sweep{N <: Nesting, Call, J <: Job, Primals, Shadows, W}
    job::J
    call::Call
    primals::Primals
    shadows::Shadows
    seeds::NTuple{W, Outcome{Any}}
    world::UInt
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

"`Caller` is as for a `Job`."
function first_sweep(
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
    primals, shadows, caller = call, by_argument(lanes, call, is_active), Caller
    if IsGuarded
        primals, shadows = (CatchAll(), map(guarded_argument, call)...), (nothing, shadows...)
        Caller isa Tuple && (caller = (false, Caller...))
    end
    job = Job{Mode, C, Any, true, caller}()
    y, dys = try
        run_sweeps(job, tape, primals, shadows, Box(nothing), false)::Tuple{
            Outcome{Any},
            NTuple{batch_size(nesting), Outcome{Any}},
        }
    catch
        tape.is_broken = true
        rethrow()
    end
    return Sweep{typeof(nesting), typeof(call), typeof(job), typeof(primals), typeof(shadows), length(dys)}(
        job,
        call,
        primals,
        shadows,
        dys,
        Base.tls_world_age(),
        contents_of((y, dys...)),
    )
end

"A tuple in between would take the values out of their boxes."
@generated function contents_of(holders::NTuple{N, Union{Box, Outcome{Any}}}) where {N}
    return Expr(:call, Core.svec, Any[:(getfield(getfield(holders, $i), 1)) for i in 1:N]...)
end

"For each lane, a call whose inline floats are the adjoints of the arguments' inline floats."
function second_sweep(tape::Tape, sweep::Sweep{N, Call}) where {N, Call}
    (; job, call, primals, shadows, seeds, world) = sweep
    reversed = Base.invoke_in_world(world, run_sweeps, job, tape, primals, shadows, Box(seeds), true)
    updated = (reversed::Reversed{typeof(shadows)}).shadows
    own, zeros = length(updated) > length(call) ? Base.tail(updated) : updated, zero_inline(call)
    return ntuple(Val(length(seeds))) do lane
        adjoint_lanes(N())[lane] || return zeros
        return map((adjoints, zero) -> adjoints === nothing ? zero : adjoints[lane], own, zeros)::Call
    end
end

"Calls `deliver(adjoints, lane)` with the result of the second sweep, for each lane of `Outer` that has adjoints."
struct SweepPullback{Outer <: Nesting, Deliver, S <: Sweep}
    outer::Outer
    deliver::Deliver
    sweep::S
end

function ((; outer, deliver, sweep)::SweepPullback)(tape::Tape)
    adjoints = second_sweep(tape, sweep)
    for (lane, is_adjoint) in enumerate(adjoint_lanes(outer))
        is_adjoint && deliver(adjoints, lane)
    end
    return nothing
end

"Adds to the floats in a box that holds adjoints."
@inline function add_adjoint!(boxes::Core.SimpleVector, i::Int, adjoint)
    return has_inline_floats(typeof(adjoint)) ? add_to_box!(boxes, i, adjoint) : nothing
end

"Throws what the function has thrown, with its shadows for the lanes of `site`."
function throw_if_thrown(site::BoxedSite, tape::Tape, result::Core.SimpleVector)
    result[1] isa Thrown || return nothing
    count = min(length(result), 1 + site.width)
    boxes = Core.svec(Any[(result[i]::Thrown).exception for i in 1:count]...)
    remember_exception!(tape, widened(tape.shared, boxes, site.width))
    throw(boxes[1])
end
