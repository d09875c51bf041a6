# Tasks. Each runs the derivative of its function with a tape of its own.
#
# A task's reverse sweep may run at any time between the reversal of the first wait for it and the
# reversal of its creation. It runs at the end of that span, together with all other tasks that are
# inside theirs, while their creator waits. Only the tasks then need atomic additions.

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

"A function that differentiated code calls by run-time dispatch, to be handled here."
struct TaskOperation{name} end

dispatch_at_run_time(name::Symbol, args...) = Base.inferencebarrier(TaskOperation{name}())(
    args...,
)

overlay(::Type{Task}, f) = dispatch_at_run_time(:create, f, 0)::Task
overlay(::Type{Task}, f, stack::Int) = dispatch_at_run_time(:create, f, stack)::Task
overlay(::typeof(Base._wait), task::Task) = dispatch_at_run_time(:join, task)::Nothing
overlay(::typeof(Base.task_result), task::Task) = dispatch_at_run_time(:result, task)
overlay(::typeof(Base.sync_end), tasks::Channel{Any}) = dispatch_at_run_time(
    :sync,
    tasks,
)::Nothing
overlay(::typeof(lock), l::Union{ReentrantLock, Threads.SpinLock}) = call_inactive(
    lock_outside_tasks,
    l,
)::Nothing

EnzymeRules.inactive(::typeof(unlock), ::Union{ReentrantLock, Threads.SpinLock}) = nothing
EnzymeRules.inactive(::typeof(put!), ::Channel{Any}, ::Task) = nothing
EnzymeRules.inactive(::typeof(schedule), ::Task) = nothing
EnzymeRules.inactive(::typeof(yield)) = nothing
EnzymeRules.inactive(::typeof(Threads._spawn_set_thrpool), ::Task, ::Symbol) = nothing

"The key of the task-local flag of a task that will be reversed."
struct WillBeReversed end

"The reverse sweep would have to take a lock in the opposite order, which is not recorded."
function lock_outside_tasks(l::Base.AbstractLock)
    haskey(task_local_storage(), WillBeReversed()) &&
        refuse(
            "Have each task return its part or write to elements of its own, and combine them afterwards.",
            "Reverse mode cannot follow a lock, or a `Channel`, inside a task.",
        )
    lock(l)
    return nothing
end

function task_call(
    ::TaskOperation{:create},
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
)
    inner = BoxedSite(site.config, site.width, site.mode, nothing, false, site.frames)
    record = TaskRecord(tape, task_tape(tape), inner, nothing, false, false, false)
    call = pick(operands, Any[2])
    function run()
        site.mode === :split && task_local_storage(WillBeReversed(), true)
        return (record.result = generic_call(inner, record.tape, call))[1]
    end
    task = Task(run, operands[3]::Int)
    @lock tape.shared.lock tape.shared.tasks[task] = record
    site.mode === :split && push!(tape.pullbacks, TaskCreation(record))
    return constant_result(site, tape, task)
end

record_of(tape::Tape, task::Task) = @lock(
    tape.shared.lock,
    get(tape.shared.tasks, task, nothing),
)::Union{Nothing, TaskRecord}

function join_task(site::BoxedSite, tape::Tape, task::Task)
    Base._wait(task)
    istaskfailed(task) && task.result isa EnzymeRSError && throw(task.result)
    record = record_of(tape, task)
    record === nothing && return nothing
    if record.creator !== tape
        record.is_awaited_elsewhere = true
    elseif !record.is_joined && site.mode === :split
        record.is_joined = true
        push!(tape.pullbacks, FirstJoin(record))
    end
    return nothing
end

function task_call(::TaskOperation{:join}, site::BoxedSite, tape::Tape, operands::Operands)
    return constant_result(site, tape, join_task(site, tape, operands[2]::Task))
end

function task_call(
    ::TaskOperation{:result},
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
)
    task = operands[2]::Task
    record = record_of(tape, task)
    (record === nothing || record.result === nothing) &&
        return constant_result(site, tape, task.result)
    return record.result::Core.SimpleVector
end

function task_call(::TaskOperation{:sync}, site::BoxedSite, tape::Tape, operands::Operands)
    channel, joined = operands[2]::Channel{Any}, 0
    # The tasks may add more to the channel while they run.
    while (next = @lock channel get(channel.data, joined += 1, nothing)) !== nothing
        next isa Task && join_task(site, tape, next)
    end
    return constant_result(site, tape, Base.sync_end(channel))
end

struct FirstJoin
    record::TaskRecord
end

function ((; record)::FirstJoin)(tape::Tape)
    record.is_awaited_elsewhere || push!(tape.ready_tasks, record)
    return nothing
end

struct TaskCreation
    record::TaskRecord
end

function ((; record)::TaskCreation)(tape::Tape)
    record.is_reversed && return nothing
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

function reverse_task(record::TaskRecord)
    record.result === nothing &&
        refuse(
            record.site,
            "Wait for every task before the function returns, and catch exceptions inside the task.",
            "A task that failed, or that has not finished, cannot be reversed.",
        )
    record.is_reversed = true
    while !isempty(record.tape.pullbacks)
        pop!(record.tape.pullbacks)(record.tape)
    end
    return release_task_tape(record.tape)
end
