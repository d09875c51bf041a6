# Stand-ins for what creates, awaits and locks tasks. `runtime/tasks.jl` handles them.

(::Primitive{:new_task})(@nospecialize(f), stack::Int) = Task(f, stack)
(::Primitive{:join_task})(task::Task) = Base._wait(task)
(::Primitive{:task_result})(task::Task) = Base.task_result(task)
(::Primitive{:sync_tasks})(tasks::Channel{Any}) = Base.sync_end(tasks)

call_primitive(::Val{name}, args...) where {name} = Base.inferencebarrier(Primitive{
    name,
}())(args...)

overlay(::Type{Task}, f) = call_primitive(Val(:new_task), f, 0)::Task
overlay(::Type{Task}, f, stack::Int) = call_primitive(Val(:new_task), f, stack)::Task
overlay(::typeof(Base._wait), task::Task) = call_primitive(Val(:join_task), task)::Nothing
overlay(::typeof(Base.task_result), task::Task) = call_primitive(Val(:task_result), task)
overlay(::typeof(Base.sync_end), tasks::Channel{Any}) = call_primitive(
    Val(:sync_tasks),
    tasks,
)::Nothing

"Hides the type of a function, so that the code around its calls is differentiated only once."
struct Unspecialised
    f::Any
end

(wrapper::Unspecialised)(i::Int) = wrapper.f(i)

function overlay(run::typeof(Threads.threading_run), f, is_static::Bool)
    return Base.inferencebarrier(original)(run, Unspecialised(f), is_static)::Nothing
end

const Lock = Union{ReentrantLock, Threads.SpinLock}

overlay(::typeof(lock), l::Lock) = call_inactive(lock_outside_tasks, l)::Nothing

EnzymeRules.inactive(::typeof(unlock), ::Lock) = nothing
EnzymeRules.inactive(::typeof(put!), ::Channel{Any}, ::Task) = nothing
EnzymeRules.inactive(::typeof(schedule), ::Task) = nothing
EnzymeRules.inactive(::typeof(yield)) = nothing
EnzymeRules.inactive(::typeof(Threads._spawn_set_thrpool), ::Task, ::Symbol) = nothing

"The key of the task-local flag of a task that a later sweep goes through again."
struct RunsAgain end

"The order in which tasks took a lock is not recorded."
function lock_outside_tasks(l::Lock)
    haskey(task_local_storage(), RunsAgain()) &&
        refuse(
            "Have each task return its part or write to elements of its own, and combine them afterwards.",
            "Only forward mode can follow a lock, or a `Channel`, inside a task.",
        )
    lock(l)
    return nothing
end
