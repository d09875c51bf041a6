# The first run of a checkpointed loop, which is part of the forward sweep. `loop.jl` has the method.

"Makes a `Loop` of the code `body`, enters it in the ledger and saves its first state, which it returns too."
function start_loop(
    tape::Tape,
    body::LoopBody,
    frame::LoopFrame,
    @nospecialize(config),
    frames::Vector{String},
    constants::Core.SimpleVector,
    capacity::Int,
)
    # A snapshot must find each shadow whole, and the spares would keep every temporary one alive.
    complete_shadows!(tape)
    tape.reuses_shadows = false
    tape.clears_memory = true
    ledger, tables = ledger_of(tape), ShadowTables(tape, config)
    journal = @something current_journal() Journal(tables, ledger.store)
    notice!(journal, constants)
    roots = reachable(frame_roots(body, frame; only_checked = true))
    loop = Loop(; body, frames, parent = ledger.active, tables, journal, roots, capacity)
    state = State(loop, frame)
    enter!(ledger, tape, loop, frame, state)
    return loop, state
end

"""
Runs one more piece, of the iterations up to `stop`, or of fewer if their tape would have more than `size` bytes.
Returns whether its records were dropped.
"""
function run_piece!(ledger::Ledger, tape::Tape, loop::Loop, stop::Int, size::Int, marks::NTuple{2, Int})::Bool
    frame, start = loop.frame::LoopFrame, bytes_so_far(tape)
    loop.piece_end = start + min(size, typemax(Int) - start)
    with_journal(() -> run_until!(loop, tape, frame, stop), loop.journal)
    push!(loop.pieces, Piece(frame.words[COUNT], work(loop) + max(bytes_so_far(tape) - start, 1)))
    records, turns = tasks_since(tape.shared, marks)
    are_joined(records) || (loop.obstacle = "starts a task that is not waited for in the same iteration")
    tape.threw && (loop.obstacle = "ends with an exception that is caught outside it")
    tape.account.discards || return false
    loop.obstacle === nothing || refuse_loop(ledger, loop)
    isempty(records) || require_forgotten(ledger, loop, records, State(loop, frame))
    clear_stacks!(tape)
    leave_room!(ledger, tape)
    forget_tasks!(tape.shared, records, turns)
    sweep_constants!(tape.shared, ledger.swept, room(ledger, tape) ÷ 8)
    return true
end

"Whether the state holds one of the tasks of `records`, whose result may so be fetched in a later piece."
function holds_task(state::State, shared::Shared, records::Vector{Any})::Bool
    return any(x -> x isa Task && any(==(@lock shared.lock get(shared.tasks, x, nothing)), records), state.outside)
end

function require_forgotten(ledger::Ledger, loop::Loop, records::Vector{Any}, state::State)
    holds_task(state, loop.tables.shared, records) || return nothing
    loop.obstacle = KEEPS_TASK
    return refuse_loop(ledger, loop)
end

const KEEPS_TASK = "keeps a task from one iteration to the next"

"Throws for a loop whose records are dropped already."
function refuse_loop(ledger::Ledger, loop::Loop)
    can_replay!(ledger, loop)
    loop.body isa Steps && throw(ledger.obstacle)
    (; message, hint, frames) = ledger.obstacle
    throw(EnzymeRSError("The tape needs more than its budget. $message"; hint, frames))
end

"Notes how the loop has ended, and leaves the tape with empty stacks above it."
function end_loop!(ledger::Ledger, tape::Tape, loop::Loop, marks::NTuple{2, Int})
    frame, state = loop.frame::LoopFrame, State(loop, loop.frame)
    loop.last_objects, loop.boundary = state.objects, Boundary(loop, frame, state)
    if !tape.account.discards
        loop.tasks = tasks_since(tape.shared, marks)
        holds_task(state, tape.shared, loop.tasks[1]) && (loop.obstacle = KEEPS_TASK)
        can_replay!(ledger, loop)
        loop.kept = park_stacks!(tape, loop)
        ledger.kept += tape_size(loop.kept)
    end
    note_loop!(loop.frames, frame.words[COUNT], tape.account.discards ? length(loop.checkpoints) : nothing)
    tape.account.discards, ledger.active, loop.frame = false, loop.parent, nothing
    return nothing
end
