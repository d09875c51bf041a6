# The order in which a second sweep visits tasks that exchange data through locks, conditions, channels or atomics, or by
# yielding on one thread.
#
# Each such operation ends a *turn* of its task, as do creating a task, starting one, waiting for one and finishing.
# Whatever passes from one turn to another does so in the order of their ends, so that order is a valid serial schedule.
# The first sweep lists it. A push sweep takes the turns from first to last, and a reverse sweep from last to first.
# They run one turn at a time, with each task as a coroutine.
#
# A turn is named by the point at which the second sweep enters it: a `Turn` where the task is resumed, and its
# `TaskRecord` where it is started.

mutable struct Turn end

"Ends the running task's turn. `is_shared` says that tasks may exchange data here."
function end_turn!(site::BoxedSite, tape::Tape, is_shared::Bool)
    site.mode === :split || is_recording(tape) || return nothing
    order = tape.shared.order
    turn = @lock tape.shared.lock begin
        isempty(order.records) && return nothing
        order.is_serial |= is_shared && order.unfinished > 0
        next = Turn()
        push!(order.turns, is_recording(tape) ? tape.turn : next)
        next
    end
    if is_recording(tape)
        tape.turn = turn
        update_shadows((reader, _) -> await_turn(reader.shared.order, turn), tape, nothing)
    else
        push!(tape.pullbacks, turn)
    end
    return nothing
end

"The seconds that a task gets to return after it has handed over its last result."
const GRACE = 2.0

"Throws unless all tasks return. One that is still running may create more."
function require_results(order::TaskOrder)
    for record::TaskRecord in order.records
        timedwait(() -> record.result !== nothing, GRACE; pollint = 0.001)
        require_result(record)
    end
    return nothing
end

"The turns that a push sweep must wait for, after a record sweep on `tape`."
function recorded_turns(tape::Tape)::Vector{Any}
    order = tape.shared.order
    isempty(order.records) && return Any[]
    require_results(order)
    # The first turn is the caller's, in which the sweep starts.
    return reverse!(push!(order.turns[2:end], tape.turn))
end

"Whether the reverse sweep goes turn by turn. All tasks have finished if it does."
function takes_turns(order::TaskOrder)::Bool
    order.is_serial && !order.is_settled || return order.is_serial
    require_results(order)
    return order.is_settled = true
end

(turn::Turn)(tape::Tape) = takes_turns(tape.shared.order) ? await_turn(tape.shared.order, turn) : nothing

"Lets other tasks take their turns, until `turn` is next."
function await_turn(order::TaskOrder, turn::Turn)
    last(order.turns) === turn && return pop!(order.turns)
    event = order.waiting[turn] = Base.Event()
    pass_turn!(order)
    wait(event)
    return order.failure === nothing ? nothing : throw(order.failure)
end

function pass_turn!(order::TaskOrder)
    next = pop!(order.turns)
    ready = pop!(order.waiting, next, () -> reverse_task(next::TaskRecord))
    ready isa Base.Event && return notify(ready)
    Threads.@spawn try
        ready()
        pass_turn!(order)
    catch failure
        order.failure === nothing && (order.failure = failure)
        foreach(event -> event isa Base.Event && notify(event), values(order.waiting))
    end
    return nothing
end
