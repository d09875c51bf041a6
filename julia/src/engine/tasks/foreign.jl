# Tasks that the call did not create, such as a standing worker or a loader of data.
#
# These *foreign* tasks run without a derivative, so what they return is taken to be constant. That is right unless they
# could read active data, which they can find only in constants and in what they were sent.
#
# The call *signals* when it does anything that may start such a task's work: it puts to a channel, wakes the task or
# sets an atomic. It receives an *answer* when it takes from a channel, is woken or sees an atomic change. At each
# answer after a signal, all constants and everything that was sent must have no derivative, or the call is refused.

const FOREIGN_TASK = Refusal(
    "A task that was started before the call answers, after active data has come within its reach.",
    "Start the task inside the function, or give the function that calls it a rule.",
)

"Called at each answer. After a signal, it requires that nothing within reach of foreign tasks has a derivative."
function receive_answer(site::BoxedSite, tape::Tape)
    return tape.shared.outside.has_signalled && require_constants(site, tape, FOREIGN_TASK)
end

function is_foreign_task(shared::Shared, task::Task)
    return task !== shared.outside.caller && !@lock shared.lock haskey(shared.tasks, task)
end

"""
Runs `body()`, which lets other tasks run, and repeats on the shadows what they have changed in constants. Nothing is
tracked if the call has tasks of its own, whose changes would look like foreign ones. `copies_floats` also detects
changes to the elements of arrays of plain data.
"""
function run_paused(body::B, site::BoxedSite, tape::Tape, copies_floats::Bool) where {B}
    tracked = TrackedObjects()
    isempty(tape.shared.tasks) && track_constants!(tracked, site, tape, copies_floats)
    # This test runs before the shadows are updated, since the update removes the items that another task has taken.
    on_change() = copies_floats ? require_constants(site, tape, FOREIGN_TASK) : receive_answer(site, tape)
    return run_tracked(body, on_change, site, tape, tracked)
end

function observe(::typeof(pause), site::BoxedSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    return run_paused(() -> run_marked(operands), site, tape, true)
end

function observe(::typeof(has_waited), site::BoxedSite, tape::Tape, ::Operands)
    isempty(tape.shared.tasks) && receive_answer(site, tape)
    return constant_result(site, tape, nothing)
end

function join_foreign_task(site::BoxedSite, tape::Tape, task::Task)
    # A sticky task runs only once the call waits, so waiting for it is a signal.
    task.sticky && !istaskdone(task) && (tape.shared.outside.has_signalled = true)
    run_paused(() -> Compat._wait(task), site, tape, false)
    receive_answer(site, tape)
    return nothing
end

"A summary of a channel's queue, which changes whenever an item is put or taken."
struct Queue
    ref::MemoryRef
    length::Int
    last::Any
end

Queue(items::Vector) = Queue(items.ref, length(items), isempty(items) ? nothing : items[end])

"""
Called after taking the lock of a channel. Other tasks may have taken or put items since, so this updates the queues of
the channel's shadows. New items are an answer. `boxes` are the channel and its shadows.
"""
function follow_channel(site::BoxedSite, tape::Tape, boxes::Core.SimpleVector)
    (; shared), channel = tape, boxes[1]::Channel
    items = channel.data
    # A wait on one of the channel's conditions takes the lock again, and `wait_and_follow` then needs these shadows.
    store_place!(tape, channel, boxes)
    before = @lock shared.lock begin
        for condition in (channel.cond_take, channel.cond_put, channel.cond_wait)
            shared.outside.seen[condition.waitq] = channel
        end
        get(shared.outside.seen, channel, nothing)
    end
    before === Queue(items) && return nothing
    holds_floats(typeof(items)) && renew_queues!(site, tape, boxes, before !== nothing)
    only_lost_items = before !== nothing &&
        before.ref.mem === items.ref.mem &&
        Core.memoryrefoffset(before.ref) + before.length - 1 == last(positions(items)) &&
        before.length > length(items)
    leave_channel(tape, channel)
    isempty(items) || only_lost_items || receive_answer(site, tape)
    return nothing
end

queue_layout(items::Vector) = (positions(items), length(items.ref.mem))

"""
Replaces the queues of a channel's shadows by zeros, if the channel `has_changed` or if their layout differs from that
of its queue. The old queues go to `Outside.sent`, since another task may have taken their items.
"""
function renew_queues!(site::BoxedSite, tape::Tape, boxes::Core.SimpleVector, has_changed::Bool)
    items = (boxes[1]::Channel).data
    layout, key = queue_layout(items), constant_key(tape, items)
    copied = Compat.wrap(Array, same_offset(items.ref, copy(items.ref.mem)), size(items))
    zeroed = constant_result(site, tape, copied)
    forget_shadows!(tape.shared, copied)
    return update_shadows(tape, Core.svec(boxes[2:end]..., zeroed[2:end]...)) do (; shared), shadows
        channels = shadows[1:(site.width)]
        # A channel that is its own shadow has nothing to renew.
        channels[1] === boxes[1] && return nothing
        has_changed || any(shadow -> queue_layout(shadow.data) != layout, channels) || return nothing
        @lock shared.lock for (lane, shadow) in enumerate(channels)
            push!(shared.outside.sent, shallow_copy(shadow.data))
            shadow_table(shared, lane)[key] = copy_contents!(shadow.data, shadows[site.width + lane])
        end
    end
end

"Called before releasing a channel's lock. Remembers the queue, so that `follow_channel` can detect changes."
function leave_channel(tape::Tape, channel::Channel)
    (; outside), now = tape.shared, Queue(channel.data)
    @lock tape.shared.lock outside.seen[channel] = now
    return nothing
end

# The operands are `call_observed, take_lock, lock`, and then the channel if the lock belongs to one.
function observe(::typeof(take_lock), site::BoxedSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    run_marked(operands)
    length(operands) == 4 ? follow_channel(site, tape, operand_at(operands, 4)) : refresh_constants!(site, tape)
    return constant_result(site, tape, nothing)
end

function observe(::typeof(try_lock), site::BoxedSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    is_taken = run_marked(operands)::Bool
    is_taken && refresh_constants!(site, tape)
    return constant_result(site, tape, is_taken)
end

function observe(::typeof(give_up_lock), site::BoxedSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    if length(operands) == 4
        (; shared), channel = tape, operands[4]::Channel
        before = @lock shared.lock get(shared.outside.seen, channel, nothing)
        has_put = before !== nothing && length(channel.data) > before.length
        has_put && (shared.outside.has_signalled = true)
        leave_channel(tape, channel)
    end
    return constant_result(site, tape, run_marked(operands))
end

"The channel that a condition belongs to, or `nothing`."
function guarded_by(tape::Tape, @nospecialize(condition))::Union{Nothing, Channel}
    condition isa Compat.GenericCondition || return nothing
    return @lock tape.shared.lock get(tape.shared.outside.seen, condition.waitq, nothing)
end

"Whether this is the condition on which writers wait for room in a channel. It passes no data."
function offers_room(tape::Tape, @nospecialize(condition))
    channel = guarded_by(tape, condition)
    return channel !== nothing && channel.cond_put.waitq === condition.waitq
end

"""
Called before waking `task`, which is a signal if that task is foreign. The operands are those of the primitive `:wake`.
"""
function note_waking(tape::Tape, task::Task, operands::Operands)
    (!is_foreign_task(tape.shared, task) || offers_room(tape, operands[3])) && return nothing
    tape.shared.outside.has_signalled = true
    return update_shadows(tape, operands) do (; shared), operands
        @lock shared.lock append!(shared.outside.sent, shadows_at(operands, 4))
    end
end

"Runs `wait()` or `wait(condition)`, and gives the value that the task is woken with."
function wait_and_follow(site::BoxedSite, tape::Tape, operands::Operands)
    condition = length(operands) > 1 ? operands[2] : nothing
    channel = guarded_by(tape, condition)
    channel === nothing || leave_channel(tape, channel)
    value = Ref{Any}()
    run_paused(() -> (value[] = run_primal(operands); nothing), site, tape, false)
    channel === nothing || follow_channel(site, tape, load_place(site, tape, channel, channel))
    is_answer = recall(tape.shared, Message(current_task())) === nothing
    is_answer && !offers_room(tape, condition) && receive_answer(site, tape)
    return value[]
end

function observe(::typeof(will_release), site::BoxedSite, tape::Tape, operands::Operands)
    end_turn!(site, tape, true)
    (; shared), holder, is_store = tape, operands[3], operands[4]::Bool
    @lock shared.lock begin
        shared.outside.has_signalled |= is_store
        shared.outside.seen[Released(holder)] = true
    end
    return constant_result(site, tape, nothing)
end

"A key of `Outside.seen` for an object whose atomic the call has written. The next read of it is not an answer."
struct Released
    holder::Any
end

# An atomic integer that has changed since the call last read it is an answer, unless the call wrote it.
function observe(::typeof(has_acquired), site::BoxedSite, tape::Tape, operands::Operands)
    (; shared), holder, value = tape, operands[3], operands[4]
    is_answer = value isa Integer &&
        @lock shared.lock begin
            is_own = pop!(shared.outside.seen, Released(holder), false)::Bool
            before = get(shared.outside.seen, holder, zero(value))
            shared.outside.seen[holder] = value
            isempty(shared.tasks) && !is_own && value != before
        end
    is_answer && receive_answer(site, tape)
    return constant_result(site, tape, nothing)
end
