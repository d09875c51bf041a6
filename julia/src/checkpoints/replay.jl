# The reversal of a checkpointed loop, a piece at a time. `loop.jl` has the method.
#
# A replay restores objects in place, and allocates new ones where the first run did. It must end in the state from which
# the following piece began, as a hash shows. The adjoints then move from the shadows of that state to their counterparts.
#
# The replays leave the program's objects in an earlier state. That suits the rest of the reverse sweep, which only reads
# what has not been overwritten since, or what it has put back itself. `close!` restores the last state at the end.

function refill!(loop::Loop, tape::Tape)::Bool
    ledger = tape.checkpoints::Ledger
    loop.is_replaying && forget_tasks!(tape.shared, tasks_since(tape.shared, (0, 0))...)
    tape.shared, tape.account.is_known_to_fit = loop.tables.shared, false
    if loop.kept !== nothing
        ledger.kept -= tape_size(loop.kept)
        empty!(loop.pieces)
        resume_stacks!(ledger, tape, swapfield!(loop, :kept, nothing))
    elseif isempty(loop.pieces)
        loop.is_replaying && (ledger.active = loop.outer_active)
        resume_stacks!(ledger, tape, leave!(ledger, loop))
        return false
    else
        loop.is_replaying || begin_replays!(ledger, loop)
        tape.readers == tape.fewest_readers == 0 && isempty(ledger.in_use) ||
            retire!(ledger, tape, park_stacks!(tape, loop))
        clear_stacks!(tape)
        replay_last_piece!(ledger, tape, loop)
    end
    return true
end

function resume_stacks!(ledger::Ledger, tape::Tape, parked::Tape)
    exchange_stacks!(tape, parked)
    return retire!(ledger, tape, parked)
end

"Puts the stacks that `tape` has just `emptied` back into the pool, or keeps them for as long as they are read."
function retire!(ledger::Ledger, tape::Tape, emptied::Tape)
    written(stacks::Tape) = Int(stacks.limit - pointer(stacks.bytes))
    while !isempty(ledger.in_use) && last(ledger.in_use).second >= tape.fewest_readers
        stacks = pop!(ledger.in_use).first
        ledger.fixed -= written(stacks)
        release_tape(stacks, true)
    end
    if tape.readers > tape.fewest_readers
        push!(ledger.in_use, emptied => tape.fewest_readers)
        ledger.fixed += written(emptied)
    else
        release_tape(emptied, true)
    end
    tape.fewest_readers = tape.readers
    return nothing
end

"Saves what the replays will overwrite, unless that is done for a loop around this one."
function begin_replays!(ledger::Ledger, loop::Loop)
    (; tables, journal), objects = loop, swapfield!(loop, :last_objects, nothing)::Objects
    loop.is_replaying, loop.outer_active, ledger.active = true, ledger.active, loop
    loop.outer_active === nothing || return nothing
    for records in values(journal.records), record in records
        (; contents) = record.effect
        contents === nothing || append!(objects.values, keys(contents.snapshot.values))
    end
    # The loop may have reached other constants through code without a derivative.
    loop.body isa Steps || isempty(tables.shared.shadows) || append!(objects.values, keys(tables.shared.shadows[1]))
    filter!(keeps_adjoints_in_place, objects.shadows)
    filter!(x -> ismutable(x) && is_restorable(x), objects.values)
    snapshot = Snapshot(objects, ledger.store, last(loop.checkpoints).state.snapshot)
    variables = Variable[Variable(name, tables) for name in journal.variables]
    push!(ledger.endings, SavedState(snapshot, variables, IdDict{Any, Any}[]) => tables)
    return nothing
end

function replay_last_piece!(ledger::Ledger, tape::Tape, loop::Loop)
    positions, task = loop.journal.positions, current_task()
    # The reverse sweep of a split mode may run in another task than the forward one.
    storage = Compat.exchange_storage!(task, loop.journal.task_storage)
    replay() = with_generator(() -> with_journal(() -> unmeasured(() -> replay!(ledger, tape, loop)), loop.journal))
    try
        # A loop may end inside a `catch` block, whose rest is not replayed.
        Compat.dropping_exceptions(() -> Compat.in_scope(() -> Base.invoke_in_world(loop.world, replay), loop.scope))
    catch
        close!(ledger)
        rethrow()
    finally
        loop.journal.positions = positions
        Compat.exchange_storage!(task, storage)
    end
    return nothing
end

"The state for the tasks of one piece, whose turns are reversed apart from all others."
own_tasks(loop::Loop) = derived(loop.tables.shared; order = TaskOrder())

function replay!(ledger::Ledger, tape::Tape, loop::Loop)
    (; pieces, checkpoints), expected = loop, loop.boundary::Boundary
    holders, size = set_aside!(expected.holders), work(loop) - work(loop, length(pieces) - 1)
    frame = advance!(ledger, tape, loop, size)
    loop.boundary = Boundary(loop, frame, State(loop, frame))
    last(checkpoints).position == length(pieces) - 1 > 0 && drop_checkpoint!(loop, ledger.store, length(checkpoints))
    piece = pop!(pieces)
    tape.shared, tape.account.is_known_to_fit = own_tasks(loop), held_bytes(ledger) - ledger.kept + size <= budget(tape)
    run_until!(loop, tape, frame, piece.count)
    found = Boundary(loop, frame, State(loop, frame))
    found.fingerprint == expected.fingerprint && hand_over_adjoints!(found.holders, holders) ||
        refuse_replay(loop, piece.count)
    return nothing
end

"""
Brings the state to the start of the last piece, and returns the frame there. It leaves checkpoints on the way, on the
binomial schedule, as far as there is room beside that piece's tape of this `size`.
"""
function advance!(ledger::Ledger, tape::Tape, loop::Loop, size::Int)::LoopFrame
    (; pieces, checkpoints), position = loop, last(loop.checkpoints).position
    frame = restore!(loop, last(checkpoints))
    tape.account.discards = true
    while position < length(pieces) - 1
        room = budget(tape) - (held_bytes(ledger) - ledger.kept) - min(size, budget(tape) ÷ 2)
        free = clamp(room ÷ max(loop.checkpoint_size, 1), 0, loop.capacity - length(checkpoints))
        for _ in 1:distance_to_snapshot(length(pieces) - position, min(free, length(pieces)))
            tape.shared = own_tasks(loop)
            run_until!(loop, tape, frame, pieces[position += 1].count)
            frame.words[COUNT] == pieces[position].count && !has_ended(frame) || refuse_replay(loop, frame.words[COUNT])
            clear_stacks!(tape)
            forget_tasks!(tape.shared, tasks_since(tape.shared, (0, 0))...)
            sweep_constants!(tape.shared, ledger.swept, budget(tape) ÷ 8)
        end
        position < length(pieces) - 1 && checkpoint!(ledger, loop, position, frame)
        leave_room!(ledger, tape)
    end
    tape.account.discards = false
    sweep_constants!(tape.shared, ledger.swept, budget(tape) ÷ 8)
    return frame
end

const REPLAY_HINT = "Make each iteration depend only on the loop's own data and on Julia's random numbers, and set all elements of the arrays that it keeps."

function refuse_replay(loop::Loop, count::Int)
    message = loop.body isa Steps ?
        "A replay of `checkpointed` did not reproduce the state after step $count." :
        "The tape outgrew its budget, so a loop was checkpointed. A replay of that loop did not reproduce its state."
    throw(EnzymeRSError(message; hint = REPLAY_HINT, loop.frames))
end
