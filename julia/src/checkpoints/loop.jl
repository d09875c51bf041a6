# The two sweeps of `checkpointed`.
#
# This is binomial checkpointing (Griewank and Walther's Revolve). The forward sweep keeps a few snapshots of the state.
# To reverse step `i`, the reverse sweep restores the latest snapshot, replays the steps up to `i`, and reverses the
# tape of that one step.
#
# Every step runs as the forward sweep of its derivative, even when its tape is then dropped. That keeps the structure
# of the shadows equal to that of the state, and makes a replay round exactly as the first run did.

# Positions in `CheckpointedLoop.operands`.
const STEP, STATE = 1, 2

struct CheckpointedLoop
    site::BoxedSite
    # The tape of the derivative that called `checkpointed`.
    parent::Tape
    # `step!` and `state`.
    operands::Operands
    # The `values_and_adjoints` of `state`.
    state::NTuple{2, Vector{Any}}
    steps::Int
    # The most snapshots to keep.
    capacity::Int
    # Each snapshot comes with the number of steps that ran before it.
    snapshots::Vector{Pair{Int, Snapshot}}
    # Snapshots that are no longer needed, whose memory new ones use again. The two lists together hold at most
    # `capacity`.
    spares::Vector{Snapshot}
end

function CheckpointedLoop(site::BoxedSite, tape::Tape, operands::Operands)
    inner = unguarded_site(site)
    call = pick(operands, Any[2, 3])
    return CheckpointedLoop(
        inner,
        tape,
        call,
        values_and_adjoints(site, call, STATE),
        operands[4],
        operands[5],
        Pair{Int, Snapshot}[],
        Snapshot[],
    )
end

state_objects(loop::CheckpointedLoop, seen = IdSet{Any}()) = Objects(Returns(true), loop.state, seen)
state_fingerprint(loop::CheckpointedLoop) = fingerprint(Returns(true), loop.operands[STATE], IdSet{Any}())

"A hash of the floats that `step!` captures, apart from those of the state."
function captured_fingerprint(loop::CheckpointedLoop)
    seen = IdSet{Any}()
    state_objects(loop, seen)
    return fingerprint(holds_floats, loop.operands[STEP], seen)
end

function take_snapshot!(loop::CheckpointedLoop, position::Int)
    objects = state_objects(loop)
    for shadow in objects.shadows
        keeps_adjoints_in_place(shadow) ||
            refuse(
                loop.site,
                "Give the state's fields and elements concrete types, or capture constant data in `step!`.",
                "The state of `checkpointed` holds floats in a small union, inside a ",
                typeof(shadow),
                ".",
            )
    end
    spare = isempty(loop.spares) ? nothing : pop!(loop.spares)
    return push!(loop.snapshots, position => Snapshot(objects; spare))
end

function run_step(loop::CheckpointedLoop, tape::Tape, i::Int)
    rewind!(tape, loop.parent)
    call = pick(loop.operands, Any[STEP, STATE, nothing])
    foreach(boxes -> boxes[3] = i, (call.values, call.lanes...))
    generic_call(loop.site, tape, call)
    return nothing
end

"""
Runs the steps from the latest snapshot up to but not including step `target`, and takes snapshots on the way. The state
must equal the latest snapshot at the start.
"""
function advance!(loop::CheckpointedLoop, tape::Tape, target::Int)
    position = first(last(loop.snapshots))
    while position < target - 1
        free = loop.capacity - length(loop.snapshots)
        stop = position + distance_to_snapshot(target - position, free)
        foreach(i -> run_step(loop, tape, i), (position + 1):stop)
        position = stop
        position < target - 1 && take_snapshot!(loop, position)
    end
    return nothing
end

"Reverses the loop. `state`, its `adjoint_holders` and its `fingerprint` are from after the last step."
struct LoopPullback
    loop::CheckpointedLoop
    state::Objects
    holders::Vector{Any}
    fingerprint::UInt
    # The program may overwrite what `step!` captures before the loop is reversed.
    captured::Snapshot
    captured_fingerprint::UInt
    world::UInt
end

function run_forward(loop::CheckpointedLoop)::LoopPullback
    tape, seen = step_tape(loop.parent), IdSet{Any}()
    take_snapshot!(loop, 0)
    unmeasured(() -> advance!(loop, tape, loop.steps), loop.site)
    loop.steps > 1 && length(loop.snapshots) < loop.capacity && take_snapshot!(loop, loop.steps - 1)
    run_step(loop, tape, loop.steps)
    release_step_tape(tape, loop.parent)
    return LoopPullback(
        loop,
        state_objects(loop, seen),
        adjoint_holders(loop.state[2]),
        state_fingerprint(loop),
        Snapshot(Objects(holds_floats, values_and_adjoints(loop.site, loop.operands, STEP), seen)),
        captured_fingerprint(loop),
        Compat.tls_world_age(),
    )
end

function (pullback::LoopPullback)(::Tape)
    # Replays overwrite the state and what `step!` captures, so both are saved here and restored at the end.
    initial = Objects(last(first(pullback.loop.snapshots)))
    present = Snapshot(pullback.state, initial, Objects(pullback.captured))
    try
        restore!(pullback.captured)
        unmeasured(() -> Base.invoke_in_world(pullback.world, run_backward, pullback), pullback.loop.site)
    finally
        restore!(present)
    end
    return nothing
end

"Reverses the steps from last to first. Each replay must end in the state from which the following step started."
function run_backward(pullback::LoopPullback)
    (; loop, holders) = pullback
    tape, expected = step_tape(loop.parent), pullback.fingerprint
    for i in loop.steps:-1:1
        position, snapshot = last(loop.snapshots)
        restore!(snapshot)
        advance!(loop, tape, i)
        position == i - 1 && push!(loop.spares, last(pop!(loop.snapshots)))
        before = state_fingerprint(loop), adjoint_holders(loop.state[2])
        run_step(loop, tape, i)
        state_fingerprint(loop) == expected && hand_over_adjoints!(adjoint_holders(loop.state[2]), holders) ||
            refuse_replay(loop, "did not reproduce the state after step $i")
        i == loop.steps &&
            captured_fingerprint(loop) != pullback.captured_fingerprint &&
            refuse_replay(loop, "changed floats that `step!` captures")
        while !isempty(tape.pullbacks)
            run_pullback(pop!(tape.pullbacks), tape)
        end
        expected, holders = before
    end
    return release_step_tape(tape, loop.parent)
end

function refuse_replay(loop::CheckpointedLoop, fault::String)
    return refuse(
        loop.site,
        "Make `step!` deterministic, and keep all that one step passes to the next in `state`, such as totals and random number generators.",
        "A replay of `checkpointed` ",
        fault,
        ".",
    )
end
