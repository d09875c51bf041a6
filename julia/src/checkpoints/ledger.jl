# The checkpointed loops of one tape, and how they share its budget.
#
# The stacks from before each loop are fixed, and the *room* is what they leave. A piece may take a quarter of the room,
# and the checkpoints of all first runs half of it. The rest is for the checkpoints that replays add.
#
# A loop that was handed over goes on taping, and is not replayed unless the budget is really reached. Then the oldest
# such records are dropped first. After that, checkpoints are given up.

"A loop is refused if its checkpoints are so few that a piece would run more often than this."
const MOST_REPETITIONS = 24

mutable struct Ledger
    # Those that are not yet reversed, in the order in which they began.
    const loops::Vector{Loop}
    # The innermost loop that is in its first run or in a replay, or whose replay is being reversed.
    active::Union{Nothing, Loop}
    const store::Store
    # The size of the largest state. One copy of it does not count, any more than its shadow does.
    state_size::Int
    # The sizes of the stacks that must stay, and of those that could be dropped.
    fixed::Int
    kept::Int
    # Emptied stacks that the reverse sweep still reads, each until the tape's `readers` have fallen to this number.
    const in_use::Vector{Pair{Tape, Int}}
    # What `close!` puts back.
    const endings::Vector{Pair{SavedState, ShadowTables}}
    # The size of the temporary shadows when they were last swept.
    const swept::Base.RefValue{Int}
    obstacle::Union{Nothing, EnzymeRSError}
end

function ledger_of(tape::Tape)::Ledger
    tape.checkpoints === nothing && (tape.checkpoints = Ledger([], nothing, Store(), 0, 0, 0, [], [], Ref(0), nothing))
    return tape.checkpoints
end

room(ledger::Ledger, tape::Tape) = max(budget(tape) - ledger.fixed, budget(tape) ÷ 8)
checkpoint_bytes(ledger::Ledger) = max(ledger.store.size - ledger.state_size, 0)
held_bytes(ledger::Ledger) = ledger.fixed + ledger.kept + checkpoint_bytes(ledger)

obstacle_of(ledger::Ledger) = ledger.obstacle

function work_left(ledger::Ledger)::Int
    parked(stacks::Union{Nothing, Tape}) = stacks === nothing ? 0 : used_bytes(stacks)
    return sum(
        loop -> parked(loop.before) + (loop.kept === nothing ? work(loop) : parked(loop.kept)),
        ledger.loops;
        init = 0,
    )
end

"Notes why a loop cannot be replayed. That is an error only once its records must be dropped."
function add_obstacle!(ledger::Ledger, frames::Vector{String}, reason::String)
    hint = "Give the tape more room, or change the loop. A function that is marked with `EnzymeRules.inactive` may have any effects."
    ledger.obstacle = EnzymeRSError("A loop cannot be checkpointed, because it $reason."; hint, frames)
    return reason
end

function can_replay!(ledger::Ledger, loop::Loop)::Bool
    reason = loop.frame === nothing ? loop.obstacle : something(loop.obstacle, loop.journal.obstacle, Some(nothing))
    reason === nothing || (loop.obstacle = add_obstacle!(ledger, loop.frames, reason))
    return reason === nothing
end

"The loop whose first run is writing the tape in use, if it still keeps its records and could drop them."
function keeping_loop(ledger::Ledger, tape::Tape)::Union{Nothing, Loop}
    loop = ledger.active
    return loop !== nothing && loop.frame !== nothing && !tape.account.discards && can_replay!(ledger, loop) ?
        loop :
        nothing
end

function review!(ledger::Ledger, tape::Tape, size::Int)::Review
    (; account), loop = tape, ledger.active
    while loop !== nothing && loop.frame !== nothing
        bytes_so_far(tape) >= loop.piece_end && (loop.frame.words[STOP] = 0)
        loop = loop.parent
    end
    total() = held_bytes(ledger) + (account.discards ? 0 : size)
    while total() > budget(tape) && (drop_records!(ledger, tape) || thin_checkpoints!(ledger))
        empty!(ledger.store.free_pages)
    end
    keeps_level = account.discards || account.is_known_to_fit || keeping_loop(ledger, tape) !== nothing
    return Review(total(), ledger.fixed + (keeps_level ? 0 : size), keeps_level)
end

"Drops the records that one loop has kept. Returns false if there are none."
function drop_records!(ledger::Ledger, tape::Tape)::Bool
    finished = findfirst(loop -> loop.kept !== nothing && can_replay!(ledger, loop), ledger.loops)
    loop = finished === nothing ? keeping_loop(ledger, tape) : ledger.loops[finished]
    loop === nothing && return false
    for inner in filter(other -> is_within(other, loop), ledger.loops)
        free_kept!(ledger, inner)
        free_stacks!(leave!(ledger, inner))
    end
    free_kept!(ledger, loop)
    # The running loop's stacks are in use up to the end of its piece. Its next push finds that they are to be discarded.
    finished === nothing && ((tape.account.discards, tape.limit) = (true, tape.cursor))
    return true
end

is_within(loop::Loop, outer::Loop) = loop.parent !== nothing && (loop.parent === outer || is_within(loop.parent, outer))

function free_kept!(ledger::Ledger, loop::Loop)
    loop.kept === nothing && return nothing
    ledger.kept -= tape_size(loop.kept)
    free_stacks!(swapfield!(loop, :kept, nothing))
    return forget_tasks!(loop.tables.shared, swapfield!(loop, :tasks, nothing)...)
end

"An emptied stack keeps up to this many bytes for the next call, since fresh pages cost more than the steps that fill them."
const RETAINED_BYTES = 1 << 28

"Makes an empty stack leave room for the checkpoints."
function leave_room!(ledger::Ledger, tape::Tape)
    free = budget(tape) - held_bytes(ledger)
    length(tape.bytes) > min(free, max(RETAINED_BYTES, room(ledger, tape) ÷ 4)) || return nothing
    return trim_stack!(tape, max(min(free - free ÷ 8, RETAINED_BYTES), 1))
end

"Parks the stacks from before a loop, and saves its first state."
function enter!(ledger::Ledger, tape::Tape, loop::Loop, frame::LoopFrame, state::State)
    loop.before = park_stacks!(tape, loop)
    ledger.fixed += tape_size(loop.before)
    push!(ledger.loops, loop)
    ledger.active, loop.frame = loop, frame
    return checkpoint!(ledger, loop, 0, frame, state)
end

function checkpoint!(ledger::Ledger, loop::Loop, position::Int, frame::LoopFrame, state::State = State(loop, frame))
    saved = add_checkpoint!(loop, ledger.store, position, frame, state)
    ledger.state_size = max(ledger.state_size, whole_size(saved.snapshot))
    return nothing
end

"Takes a loop off the ledger, and returns the stacks from before it."
function leave!(ledger::Ledger, loop::Loop)::Tape
    foreach(i -> drop_checkpoint!(loop, ledger.store, i), reverse(eachindex(loop.checkpoints)))
    deleteat!(ledger.loops, findlast(other -> other === loop, ledger.loops)::Int)
    ledger.fixed -= tape_size(loop.before)
    return swapfield!(loop, :before, nothing)
end

"Gives up the checkpoint that is least needed. Returns false if each loop has only its first."
function thin_checkpoints!(ledger::Ledger)::Bool
    loops = filter(loop -> length(loop.checkpoints) > 1, ledger.loops)
    isempty(loops) && return false
    choices = [least_needed(Int[work(loop, saved.position) for saved in loop.checkpoints]) for loop in loops]
    chosen = argmin(choices)
    drop_checkpoint!(loops[chosen], ledger.store, choices[chosen][2])
    return true
end

function close!(ledger::Ledger)
    # The first that was saved is from before any replay.
    for (saved, tables) in Iterators.reverse(ledger.endings)
        restore!(saved, tables)
    end
    empty!(ledger.endings)
    return nothing
end
