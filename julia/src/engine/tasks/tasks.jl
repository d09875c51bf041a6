# Tasks. Each runs the derivative of its function with a tape of its own.
#
# A task's reverse sweep may run at any time between the reversal of the first wait for it and the
# reversal of its creation. It runs at the end of that span, together with all other tasks that are
# inside theirs, while their creator waits. Only the tasks then need atomic additions. Tasks that exchange
# data in other ways are reversed as `turns.jl` describes.

mutable struct TaskRecord
    const creator::Tape
    const tape::Tape
    const site::BoxedSite
    # The result and its shadows, once the task has returned.
    result::Union{Nothing, Core.SimpleVector}
    is_joined::Bool
    # Another task waits for it, so it is reversed no earlier than it must be.
    is_awaited_elsewhere::Bool
    is_reversed::Bool
end

function new_record(site::BoxedSite, tape::Tape)
    inner = BoxedSite(site.config, site.width, site.mode, nothing, false, site.frames)
    return TaskRecord(tape, task_tape(tape), inner, nothing, false, false, false)
end

"A task that runs `body`, which gives the result and its shadows."
function start_record(body::F, record::TaskRecord, stack::Int, is_run_again::Bool) where {F}
    shared, is_reversed = record.tape.shared, record.site.mode === :split
    task = Task(stack) do
        is_run_again && task_local_storage(RunsAgain(), true)
        result = body()::Core.SimpleVector
        @lock shared.lock begin
            is_reversed && (push!(shared.order.turns, record); shared.order.unfinished -= 1)
            record.result = result
        end
        return result[1]
    end
    @lock shared.lock begin
        shared.tasks[task] = record
        shared.outside.caller = something(shared.outside.caller, current_task())
        is_reversed && (push!(shared.order.records, record); shared.order.unfinished += 1)
    end
    return task
end

function primitive_call(::Primitive{:new_task}, site, tape, operands)
    record, call = new_record(site, tape), pick(operands, Any[2])
    task = start_record(() -> generic_call(record.site, record.tape, call), record, operands[3]::Int, false)
    site.mode === :split && push!(tape.pullbacks, TaskCreation(record))
    end_turn!(site, tape, false)
    return constant_result(site, tape, task)
end

# What the task reads may have been written since it was created.
function primitive_call(::Primitive{:start_task}, site, tape, operands)
    task = operands[3]::Task
    record = record_of(site, tape, task)
    record === nothing && (tape.shared.outside.has_signalled = true)
    if record !== nothing && site.mode === :split
        record.creator === tape && push!(tape.pullbacks, TaskCreation(record))
        # The tasks of `@async` stay on their creator's thread, so they may share memory without a lock.
        is_cooperative = task.sticky && Threads.threadid(task) == 0
        end_turn!(site, tape, record.creator !== tape || is_cooperative)
    end
    return constant_result(site, tape, run_primal(operands))
end

function record_of(site::BoxedSite, tape::Tape, task::Task)::Union{Nothing, TaskRecord}
    record = @lock tape.shared.lock get(tape.shared.tasks, task, nothing)
    record === nothing ||
        record.site.config === site.config ||
        refuse(
            site,
            "Wait for the task in the function that creates it.",
            "A task is created at one level of nested derivatives, and waited for at another.",
        )
    return record
end

function join_task(site::BoxedSite, tape::Tape, task::Task)
    record = record_of(site, tape, task)
    record === nothing && return join_foreign_task(site, tape, task)
    end_turn!(site, tape, false)
    Base._wait(task)
    istaskfailed(task) && task.result isa EnzymeRSError && throw(task.result)
    if record.creator !== tape
        record.is_awaited_elsewhere = true
    elseif !record.is_joined && site.mode === :split
        record.is_joined = true
        push!(tape.pullbacks, FirstJoin(record))
    end
    return nothing
end

function primitive_call(::Primitive{:join_task}, site, tape, operands)
    return constant_result(site, tape, join_task(site, tape, operands[2]::Task))
end

function primitive_call(::Primitive{:task_result}, site, tape, operands)
    task = operands[2]::Task
    record = record_of(site, tape, task)
    record !== nothing && record.result !== nothing && return record.result
    record !== nothing && refuse_failed_result(site, task)
    return constant_result(site, tape, task.result)
end

function refuse_failed_result(site::BoxedSite, task::Task)
    return istaskfailed(task) &&
        holds_floats(typeof(task.result)) &&
        refuse(
            site,
            "Catch the exception inside the task.",
            "The program reads the exception of a failed task, which holds floats.",
        )
end

function primitive_call(::Primitive{:sync_tasks}, site, tape, operands)
    channel, joined = operands[2]::Channel{Any}, 0
    # The tasks may add more to the channel while they run.
    while (next = @lock channel get(channel.data, joined += 1, nothing)) !== nothing
        next isa Task && join_task(site, tape, next)
    end
    return constant_result(site, tape, Base.sync_end(channel))
end

# The shadow's queue takes the same steps as the channel's, so it keeps the same layout.
function primitive_call(::Primitive{:put_task}, site, tape, operands)
    channel, task = operands[2]::Channel{Any}, operands[3]::Task
    end_turn!(site, tape, false)
    @lock channel begin
        follow_channel(site, tape, channel, shadows_at(operands, 2))
        put!(channel, task)
        foreach(lane -> push!((lane[2]::Channel{Any}).data, task), operands.lanes)
        leave_channel(tape, channel)
    end
    return constant_result(site, tape, task)
end

struct FirstJoin
    record::TaskRecord
end

function ((; record)::FirstJoin)(tape::Tape)
    takes_turns(tape.shared.order) && return nothing
    record.is_awaited_elsewhere || push!(tape.ready_tasks, record)
    return nothing
end

struct TaskCreation
    record::TaskRecord
end

function ((; record)::TaskCreation)(tape::Tape)
    (record.is_reversed || takes_turns(tape.shared.order)) && return nothing
    batch = TaskRecord[record; filter!(!=(record), tape.ready_tasks)]
    empty!(tape.ready_tasks)
    # A rule adds to shadows in its own way, which is not atomic.
    if length(batch) == 1 || tape.shared.has_rules_in_tasks
        foreach(reverse_task, batch)
    else
        tasks = Task[Threads.@spawn(reverse_task(other)) for other in batch]
        foreach(Base._wait, tasks)
        foreach(task -> istaskfailed(task) && throw(task.result), tasks)
    end
    return nothing
end

function require_result(record::TaskRecord)
    return record.result === nothing &&
        refuse(
            record.site,
            "Wait for every task before the function returns, and catch exceptions inside the task.",
            "A task that failed, or that has not finished, has no derivative.",
        )
end

function reverse_task(record::TaskRecord)
    require_result(record)
    record.is_reversed = true
    while !isempty(record.tape.pullbacks)
        pop!(record.tape.pullbacks)(record.tape)
    end
    return release_tape(record.tape)
end

# In split forward mode a task is replayed where it was started. All that it depends on comes before that.

function record_primitive(::Primitive{:new_task}, site, tape, operands)
    record, replay_task = new_record(site, tape), Ref{Any}()
    task = start_record(record, operands[3]::Int, true) do
        y, replay_task[] = record_generic(record.site, record.tape, pick(operands, Any[2]))
        return Core.svec(y)
    end
    function replay(reader::Tape, pushed::Operands)
        inner = task_tape(reader)
        result = read_recording(inner, record.tape.bytes, record.tape.objects, reverse(record.tape.pullbacks)) do
            return replay_task[](inner, pick(pushed, Any[2]))
        end
        release_tape(inner)
        return remember!(reader.shared, task, result)
    end
    function keep_function(reader::Tape, pushed::Operands)
        require_result(record)
        remember!(reader.shared, record, Core.svec(() -> replay(reader, pushed)))
        return constant_result(site, reader, task)
    end
    return Recorded(task, keep_function)
end

function record_primitive(::Primitive{:start_task}, site, tape, operands)
    record, y = record_of(site, tape, operands[3]::Task), run_primal(operands)
    function replay(reader::Tape, _)
        record === nothing || recall(reader.shared, record)[1]()
        return constant_result(site, reader, y)
    end
    return Recorded(y, replay)
end

function record_primitive(::Primitive{:put_task}, _, _, operands)
    task = run_primal(operands)
    function replay(::Tape, pushed::Operands)
        foreach(lane -> push!((lane[2]::Channel{Any}).data, task), pushed.lanes)
        return each_operand(Returns(task), pushed)
    end
    return Recorded(task, replay)
end

function record_primitive(::Primitive{:task_result}, site, tape, operands)
    task = operands[2]::Task
    (record_of(site, tape, task) === nothing || !istaskdone(task)) && return record_constant(site, tape, task.result)
    function replay(reader::Tape, _)
        return @something recall(reader.shared, task) refuse_recording(site, "a task that `schedule` has not started")
    end
    return Recorded(task.result, replay)
end

function record_primitive(f::Union{Primitive{:join_task}, Primitive{:sync_tasks}}, site, tape, operands)
    return record_constant(site, tape, primitive_call(f, site, tape, operands)[1])
end
