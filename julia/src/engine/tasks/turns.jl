# Tasks that work together through locks, conditions, channels or atomics, or by yielding on one thread.
#
# Each such operation ends a *turn* of its task, as do starting a task and finishing. Whatever passes from
# one turn to another does so in the order of their ends. So the reverse sweep takes the turns from last to
# first, one at a time, with each task's reversal as a coroutine.

mutable struct Turn
    # What the reversal waits for, once it is back at the end of the turn.
    wake::Union{Nothing, Base.Event}
end

"Ends the running task's turn. `is_shared` says that tasks may exchange data here."
function end_turn!(site::BoxedSite, tape::Tape, is_shared::Bool)
    site.mode === :split || return nothing
    order = tape.shared.order
    @lock tape.shared.lock begin
        isempty(order.records) && return nothing
        order.is_serial |= is_shared && order.unfinished > 0
        push!(tape.pullbacks, last(push!(order.turns, Turn(nothing))))
    end
    return nothing
end

"The seconds that a task gets to return after it has handed over its last result."
const GRACE = 2.0

"Whether the reverse sweep goes turn by turn. All tasks have finished if it does."
function takes_turns(order::TaskOrder)::Bool
    order.is_serial && !order.is_settled || return order.is_serial
    # A task that is still running may create more.
    for record::TaskRecord in order.records
        timedwait(() -> record.result !== nothing, GRACE; pollint = 0.001)
        require_result(record)
    end
    return order.is_settled = true
end

function (turn::Turn)(tape::Tape)
    order = tape.shared.order
    takes_turns(order) || return nothing
    last(order.turns) === turn && return pop!(order.turns)
    wake = turn.wake = Base.Event()
    pass_turn!(order)
    wait(wake)
    return order.failure === nothing ? nothing : throw(order.failure)
end

"Lets the reversal of the last turn run. A task's record stands for its final turn."
function pass_turn!(order::TaskOrder)
    next = pop!(order.turns)
    next isa Turn && return notify(next.wake::Base.Event)
    Threads.@spawn try
        reverse_task(next::TaskRecord)
        pass_turn!(order)
    catch failure
        order.failure === nothing && (order.failure = failure)
        foreach(turn -> turn isa Turn && turn.wake !== nothing && notify(turn.wake), order.turns)
    end
    return nothing
end

"Runs the operands after the first, which is a marker."
run_marked(operands::Operands) = operands[2](operands.values[3:end]...)

"""
    observe(f, site, tape, operands)

Runs `call_observed(f, args...)`. By default `f` is an operation by which tasks work together.
"""
function observe(@nospecialize(f), site::CallSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    return constant_result(site, tape, run_marked(operands))
end

function observe(::typeof(perform_output), site::CallSite, tape::Tape, operands::Operands)
    # Only a task that stays on its thread can count on who runs while it blocks.
    current_task().sticky && end_turn!(boxed(site), tape, true)
    return constant_result(site, tape, run_marked(operands))
end

"In `Shared.places`: the value with which a waiting task is woken."
struct Message
    task::Task
end

# The operands are `primitive, f, receiver, value, options...`.
function primitive_call(::Primitive{:wake}, site, tape, operands)
    receiver, boxes = operands[3], each_operand(boxes -> boxes[4], operands)
    # A task that this call leaves waiting gets another message before it is woken.
    for task in (receiver isa Task ? (receiver,) : receiver.waitq)
        remember!(tape.shared, Message(task), boxes)
        note_waking(tape, task, receiver, shadows_at(operands, 4))
    end
    end_turn!(site, tape, true)
    return constant_result(site, tape, run_marked(operands))
end

function take_message!(site::BoxedSite, tape::Tape, @nospecialize(value))
    boxes = recall(tape.shared, Message(current_task()))
    forget!(tape.shared, Message(current_task()))
    return boxes !== nothing && boxes[1] === value ? boxes : constant_result(site, tape, value)
end

function primitive_call(::Primitive{:wait}, site, tape, operands)
    end_turn!(site, tape, true)
    value = try
        wait_and_follow(site, tape, operands)
    catch exception
        exception isa EnzymeRSError || remember_exception!(tape, take_message!(site, tape, exception))
        rethrow()
    end
    return take_message!(site, tape, value)
end

"Runs an atomic operation. Gives its result, and the slopes of the new content by the old and by the last operand."
function run_atomic(operands::Operands)
    f, atomic = operands[2], operands[3]::Threads.Atomic
    old = f(operands.values[3:end]...)
    f === getindex && return old, 1, 0
    f === Threads.atomic_add! && return old, 1, 1
    f === Threads.atomic_sub! && return old, 1, -1
    is_kept = f === Threads.atomic_cas! ?
        old !== operands[4] :
        (f === Threads.atomic_max! || f === Threads.atomic_min!) && atomic[] === old
    return old, Int(is_kept), Int(!is_kept)
end

"`a * x + b * y` for slopes that are zero or units, where zero times anything is zero."
mixed(a::Int, x::T, b::Int, y::T) where {T <: Float} = (a == 0 ? zero(T) : a * x) + (b == 0 ? zero(T) : b * y)

"Repeats an atomic operation on one lane of tangents, and gives that of its result."
function update_tangent!(lane::BoxList, kept::Int, taken::Int)
    shadow = lane[3]::Threads.Atomic
    old = shadow.value
    shadow.value = mixed(kept, old, taken, taken == 0 ? old : lane[end])
    return old
end

struct AtomicPullback
    lane::BoxList
    kept::Int
    taken::Int
    # The adjoint of the result.
    result::Box
end

function ((; lane, kept, taken, result)::AtomicPullback)(::Tape)
    shadow = lane[3]::Threads.Atomic
    taken == 0 || seed!(Box(lane[end]), taken * shadow.value)
    shadow.value = mixed(kept, shadow.value, 1, shallow_copy(result.value))
    return nothing
end

# The operands are `primitive, f, atomic, values...`. The lock makes one step of the value and its shadows.
function primitive_call(::Primitive{:atomic}, site, tape, operands)
    levels = levels_of(site)
    @lock tape.shared.lock begin
        old, kept, taken = run_atomic(operands)
        results = Any[old]
        for (index, lane) in enumerate(operands.lanes)
            if holds_adjoints(levels, index)
                push!(results, temporary_shadow(tape, old, index))
                push!(tape.pullbacks, AtomicPullback(lane, kept, taken, Box(results[end])))
            else
                push!(results, update_tangent!(lane, kept, site.mode === :error ? abs(taken) : taken))
                site.mode === :error && kept * taken != 0 && (lane[3].value += eps(operands[3][]) / 2)
            end
        end
        end_turn!(site, tape, true)
        return Core.svec(results...)
    end
end

# Split forward mode replays each task at once, so it cannot follow their turns.

"The key of the task-local flag of a task that a push sweep goes through again."
struct RunsAgain end

function refuse_in_task(site::BoxedSite)
    return haskey(task_local_storage(), RunsAgain()) &&
        refuse_recording(site, "a lock, a `Channel`, an atomic or a `yield` inside a task")
end

end_turn!((; site)::RecordedSite, ::Tape, is_shared::Bool) = is_shared && refuse_in_task(site)

function record_primitive(::Union{Primitive{:wake}, Primitive{:wait}}, site, tape, operands)
    refuse_in_task(site)
    y = run_primal(operands)
    holds_floats(typeof(operands[1] isa Primitive{:wake} ? operands[4] : y)) &&
        refuse_recording(site, "floats with which a task is woken")
    return record_constant(site, tape, y)
end

function record_primitive(::Primitive{:atomic}, site, _, operands)
    refuse_in_task(site)
    old, kept, taken = run_atomic(operands)
    return Recorded(
        old,
        (_, pushed) -> Core.svec(old, Any[update_tangent!(lane, kept, taken) for lane in pushed.lanes]...),
    )
end
