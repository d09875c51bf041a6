# Tasks. Each runs the derivative of its function with a tape of its own.
#
# A task's reverse sweep may run at any time between the reversal of the first wait for it (`FirstJoin`) and the
# reversal of its creation (`TaskCreation`). It runs at the end of that span, in parallel with all other tasks that are
# inside their spans. Their creator waits meanwhile, so only the tasks need atomic additions. Tasks that exchange data
# in other ways, and all tasks of a push sweep, take turns as `turns.jl` describes.

"The state of one task that differentiated code has created. `creator` is the tape of the code that did so."
mutable struct TaskRecord
    const creator::Tape
    const tape::Tape
    const site::BoxedSite
    # Whether it belongs to a record sweep, so that its result has no shadows yet.
    const is_recorded::Bool
    # The result and its shadows, once the task has returned.
    result::Union{Nothing, Core.SimpleVector}
    is_joined::Bool
    # Whether a task other than its creator waits for it. If so, it is not reversed until its creation is.
    is_awaited_elsewhere::Bool
    is_reversed::Bool
end

has_second_sweep(record::TaskRecord) = record.is_recorded || record.site.mode === :split

"The body of the task of `record`. `call` holds the task's function and that function's shadows."
function run_task(record::TaskRecord, call::Operands)
    (; site, tape), shared = record, record.tape.shared
    tape.turn = record
    result = record.is_recorded ? RecordedSite(site)(tape, Core.svec(call[1])) : generic_call(site, tape, call)
    @lock shared.lock begin
        if has_second_sweep(record)
            push!(shared.order.turns, record.is_recorded ? tape.turn : record)
            shared.order.unfinished -= 1
        end
        record.result = result
    end
    return result[1]
end

"Runs the push sweep of a recorded task, and keeps the shadows of its result. `shadows` are those of its function."
function push_task(record::TaskRecord, shared::Shared, shadows::Core.SimpleVector)
    reader, (; bytes, objects, pullbacks) = task_tape(shared), record.tape
    result = read_records(() -> push_boxed_call(reader, shadows), reader, Records(bytes, objects, reverse(pullbacks)))
    return remember!(shared, record, Core.svec(record.result[1], result...))
end

function primitive_call(::Primitive{:new_task}, site, tape, operands)
    (; shared), call = tape, pick(operands, Any[2])
    record = TaskRecord(tape, task_tape(shared), unguarded_site(site), is_recording(tape), nothing, false, false, false)
    journal, run = current_journal(), () -> run_task(record, call)
    task = Task(journal === nothing ? run : () -> with_journal(run, journal), operands[3]::Int)
    @lock shared.lock begin
        shared.tasks[task] = record
        shared.outside.caller = something(shared.outside.caller, current_task())
        has_second_sweep(record) && (push!(shared.order.records, record); shared.order.unfinished += 1)
    end
    site.mode === :split && push!(tape.pullbacks, TaskCreation(record))
    record.is_recorded &&
        update_shadows(tape, operand_at(operands, 2)) do (; shared), boxes
            return shared.order.waiting[record] = () -> push_task(record, shared, boxes[2:end])
        end
    end_turn!(site, tape, false)
    return constant_result(site, tape, task)
end

# The start is a second `TaskCreation`, since the task may read what was written after it was created.
function primitive_call(::Primitive{:start_task}, site, tape, operands)
    task = operands[3]::Task
    record = record_of(site, tape, task)
    if record === nothing
        tape.shared.outside.has_signalled = true
    else
        site.mode === :split && record.creator === tape && push!(tape.pullbacks, TaskCreation(record))
        # The tasks of `@async` stay on their creator's thread, so they may share memory without a lock.
        is_cooperative = task.sticky && Threads.threadid(task) == 0
        end_turn!(site, tape, record.creator !== tape || is_cooperative)
    end
    return constant_result(site, tape, run_primal(operands))
end

"The record of `task`, or `nothing` if the call did not create it."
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
    Compat._wait(task)
    istaskfailed(task) && task.result isa EnzymeRSError && throw(task.result)
    if record.creator !== tape
        record.is_awaited_elsewhere = true
    elseif !record.is_joined && site.mode === :split
        record.is_joined = true
        push!(tape.pullbacks, FirstJoin(record))
        count_task!(tape, record.tape)
    end
    return nothing
end

function primitive_call(::Primitive{:join_task}, site, tape, operands)
    return constant_result(site, tape, join_task(site, tape, operands[2]::Task))
end

function primitive_call(::Primitive{:task_result}, site, tape, operands)
    task = operands[2]::Task
    record = record_of(site, tape, task)
    if record === nothing || record.result === nothing
        record === nothing || refuse_failed_result(site, task)
        return constant_result(site, tape, task.result)
    end
    return propagate(tape, nothing, record.result[1]) do tape, _
        return record.is_recorded ? recall(tape.shared, record) : record.result
    end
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
    return constant_result(site, tape, Compat.sync_end(channel))
end

# Puts a task in the channel of an `@sync` block. The shadows' queues get it too, so that they keep the same layout.
function primitive_call(::Primitive{:put_task}, site, tape, operands)
    channel, task = operands[2]::Channel{Any}, operands[3]::Task
    end_turn!(site, tape, false)
    @lock channel begin
        follow_channel(site, tape, operand_at(operands, 2))
        put!(channel, task)
        update_shadows(
            (_, (; lanes)) -> foreach(lane -> push!((lane[2]::Channel{Any}).data, task), lanes),
            tape,
            operands,
        )
        leave_channel(tape, channel)
    end
    return constant_result(site, tape, task)
end

"The pullback of the first wait for a task. From here on, the task's reverse sweep may run."
struct FirstJoin
    record::TaskRecord
end

function ((; record)::FirstJoin)(tape::Tape)
    takes_turns(tape.shared.order) && return nothing
    record.is_awaited_elsewhere || push!(tape.ready_tasks, record)
    return nothing
end

"The pullback of creating or starting a task. It reverses that task, in parallel with all others that are ready."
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
        foreach(Compat._wait, tasks)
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
        run_pullback(pop!(record.tape.pullbacks), record.tape)
    end
    return release_tape(record.tape)
end
