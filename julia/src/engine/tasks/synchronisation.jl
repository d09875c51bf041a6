# Operations by which tasks wake each other or share a float. Each ends a turn of `turns.jl`.

"""
    observe(f, site, tape, operands)

Runs the boxed call `call_observed(f, args...)`, which has no derivative but which the engine must know of. By default
`f` is taken to synchronise tasks, and ends a turn.
"""
function observe end

function observe(@nospecialize(f), site::BoxedSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    return constant_result(site, tape, run_marked(operands))
end

function observe(::typeof(perform_output), site::BoxedSite, tape::Tape, operands::Operands)
    # Output lets other tasks run while it blocks. That can order their work only if this task stays on its thread.
    current_task().sticky && end_turn!(site, tape, true)
    return constant_result(site, tape, run_marked(operands))
end

observe(::Once, site::BoxedSite, tape::Tape, operands::Operands) = constant_result(site, tape, run_marked(operands))

"A key of `Shared.places` for the value with which a waiting task is woken."
struct Message
    task::Task
end

# The operands are `primitive, f, receiver, value, options...`.
function primitive_call(::Primitive{:wake}, site, tape, operands)
    receiver, boxes = operands[3], operand_at(operands, 4)
    # Every waiting task gets the message. If one is not woken here, whatever wakes it later replaces the message.
    for task in (receiver isa Task ? (receiver,) : receiver.waitq)
        store_place!(tape, Message(task), boxes)
        note_waking(tape, task, operands)
    end
    end_turn!(site, tape, true)
    return constant_result(site, tape, run_marked(operands))
end

function take_message!(site::BoxedSite, tape::Tape, @nospecialize(value))
    boxes = load_place(site, tape, Message(current_task()), value)
    clear_place!(tape, Message(current_task()))
    return boxes
end

function primitive_call(::Primitive{:wait}, site, tape, operands)
    end_turn!(site, tape, true)
    value = try
        wait_and_follow(site, tape, operands)
    catch exception
        exception isa EnzymeRSError || will_throw!(tape, take_message!(site, tape, exception))
        rethrow()
    end
    return take_message!(site, tape, value)
end

"""
Runs an atomic operation and returns `(old, kept, taken)`. `old` is its result. `kept` and `taken` are the partial
derivatives of the atomic's new value by its old value and by the last operand: 1 and -1 for `atomic_sub!`.
"""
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

"`a * x + b * y`, for slopes of 0, 1 or -1. A zero slope is a strong zero."
mixed(a::Int, x::T, b::Int, y::T) where {T <: Float} = (a == 0 ? zero(T) : a * x) + (b == 0 ? zero(T) : b * y)

"Repeats an atomic operation on one lane of tangents, and returns the tangent of its result."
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

# The operands are `primitive, f, atomic, values...`. The lock makes the updates of the value and its shadows atomic.
function primitive_call(::Primitive{:atomic}, site, tape, operands)
    @lock tape.shared.lock begin
        old, kept, taken = run_atomic(operands)
        result = propagate(tape, operands, old) do tape, operands
            return Core.svec(
                old,
                Any[atomic_shadow!(site, tape, operands, lane, kept, taken) for lane in 1:(site.width)]...
            )
        end
        end_turn!(site, tape, true)
        return result
    end
end

"Repeats an atomic operation on the shadows of one lane, and gives the shadow of its result."
function atomic_shadow!(site::BoxedSite, tape::Tape, operands::Operands, index::Int, kept::Int, taken::Int)
    atomic, lane = operands[3]::Threads.Atomic, operands.lanes[index]
    if holds_adjoints(levels_of(site), index)
        adjoint = Box(temporary_shadow(tape, atomic[], index))
        push!(tape.pullbacks, AtomicPullback(lane, kept, taken, adjoint))
        return adjoint.value
    end
    old = update_tangent!(lane, kept, site.mode === :error ? abs(taken) : taken)
    site.mode === :error && kept * taken != 0 && (lane[3].value += eps(atomic[]) / 2)
    return old
end
