# The order in which a second sweep visits tasks that exchange data through locks, conditions, channels or atomics, or
# by yielding on one thread.
#
# Each such operation ends a *turn* of its task, as do creating a task, starting one, waiting for one and finishing.
# Data can pass only from a turn that ends earlier to one that ends later, so the order of the ends is a valid serial
# schedule. The first sweep records that order. A push sweep takes the turns from first to last, and a reverse sweep
# from last to first. Both run one turn at a time, with each task as a coroutine.
#
# In the schedule, a turn is identified by the point at which the second sweep enters it: a `Turn` where a task is
# resumed, or the task's `TaskRecord` where it is started.

"Mutable only so that each has an identity. In reverse mode it is also a pullback, which waits for its turn."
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

"How many seconds to wait for a task to return. One that has sent its last result may still be running."
const GRACE = 2.0

"Waits for all tasks, and throws unless each returns. `order.records` may grow meanwhile, as tasks create others."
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

"Whether the reverse sweep goes turn by turn. If so, the first call waits until all tasks have finished."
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

"Hands control to the next turn: wakes its task, or starts that task's second sweep."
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
