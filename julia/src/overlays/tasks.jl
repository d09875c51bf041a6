# Overlays for the functions that create, await and synchronise tasks. Each hands its call to the engine, as a primitive
# or through `observed`, and `engine/tasks/` handles it there.

(::Primitive{:new_task})(@nospecialize(f), stack::Int) = Task(f, stack)
(::Primitive{:join_task})(task::Task) = Compat._wait(task)
(::Primitive{:task_result})(task::Task) = Compat.task_result(task)
(::Primitive{:sync_tasks})(tasks::Channel{Any}) = Compat.sync_end(tasks)

call_primitive(::Val{name}, args...) where {name} = Base.inferencebarrier(Primitive{name}())(args...)

overlay(::Type{Task}, f) = call_primitive(Val(:new_task), f, 0)::Task
overlay(::Type{Task}, f, stack::Int) = call_primitive(Val(:new_task), f, stack)::Task
overlay(::typeof(Compat._wait), task::Task) = call_primitive(Val(:join_task), task)::Nothing
overlay(::typeof(Compat.task_result), task::Task) = call_primitive(Val(:task_result), task)
overlay(::typeof(Compat.sync_end), tasks::Channel{Any}) = call_primitive(Val(:sync_tasks), tasks)::Nothing

"Hides the type of a function, so that the code around its calls is differentiated only once."
struct Unspecialised
    f::Any
end

(wrapper::Unspecialised)(i::Int) = wrapper.f(i)

function overlay(run::typeof(Compat.threading_run), f, is_static::Bool)
    return Base.inferencebarrier(original)(run, Unspecialised(f), is_static)::Nothing
end

const Lock = Union{ReentrantLock, Threads.SpinLock}

overlay(::typeof(lock), l::Lock) = observed(take_lock, l)::Nothing
overlay(::typeof(trylock), l::Lock) = observed(try_lock, l)::Bool
overlay(::typeof(unlock), l::Lock) = observed(give_up_lock, l)::Nothing
overlay(::typeof(lock), c::Channel) = observed(take_lock, c.cond_take.lock, c)::Nothing
overlay(::typeof(unlock), c::Channel) = observed(give_up_lock, c.cond_take.lock, c)::Nothing
overlay(::typeof(istaskdone), task::Task) = observed(istaskdone, task)::Bool

"The key of the task-local list of the locks that differentiated code holds."
struct HeldLocks end

held_locks() = get!(Vector{Lock}, own_storage(), HeldLocks())::Vector{Lock}

# The second argument is the channel that the lock guards.
take_lock(l::Lock, _ = nothing) = (lock(l); push!(held_locks(), l); nothing)
try_lock(l::Lock) = trylock(l) && (push!(held_locks(), l); true)

function give_up_lock(l::Lock, _ = nothing)
    held = held_locks()
    position = findlast(other -> other === l, held)
    position === nothing || deleteat!(held, position)
    unlock(l)
    return nothing
end

"""
Releases the locks that a derivative still holds when it is cut short. Code that cannot throw needs no `finally` block
around its locks, but its derivative may still be refused.
"""
function release_locks(@nospecialize(failure), held_before::Int)
    failure isa Abandonment || return nothing
    held = held_locks()
    while length(held) > held_before
        l = pop!(held)
        (l isa ReentrantLock ? l.locked_by === current_task() : islocked(l)) && unlock(l)
    end
    return nothing
end

(::Primitive{:start_task})(f, task::Task) = f(task)
(::Primitive{:wake})(f, args...) = f(args...)
(::Primitive{:wait})(args...) = wait(args...)
(::Primitive{:atomic})(f, args...) = f(args...)

overlay(::typeof(schedule), task::Task) = call_primitive(Val(:start_task), schedule, task)::Task
overlay(::typeof(yield), task::Task) = call_primitive(Val(:start_task), yield, task)

wake_task(task::Task, @nospecialize(value), error::Bool) = schedule(task, value; error)

overlay(::typeof(schedule), task::Task, value) = call_primitive(Val(:wake), wake_task, task, value, false)::Task

function overlay(::typeof(Core.kwcall), options::NamedTuple{(:error,)}, ::typeof(schedule), task::Task, value)
    return call_primitive(Val(:wake), wake_task, task, value, options.error)::Task
end

function overlay(::typeof(notify), condition::Compat.GenericCondition, value, all::Bool, error::Bool)
    return call_primitive(Val(:wake), notify, condition, value, all, error)::Int
end

overlay(::typeof(wait)) = call_primitive(Val(:wait))
overlay(::typeof(wait), condition::Compat.GenericCondition) = call_primitive(Val(:wait), condition)

const AtomicUpdate = Union{map(
    typeof,
    (Threads.atomic_add!, Threads.atomic_sub!, Threads.atomic_max!, Threads.atomic_min!, Threads.atomic_xchg!),
)...}

atomically(f::F, a::Threads.Atomic{T}, args::Vararg{T, N}) where {F, T, N} = call_primitive(
    Val(:atomic),
    f,
    a,
    args...,
)::T

overlay(::typeof(getindex), a::Threads.Atomic{<:Float}) = atomically(getindex, a)
overlay(f::AtomicUpdate, a::Threads.Atomic{T}, x::T) where {T <: Float} = atomically(f, a, x)
overlay(f::typeof(Threads.atomic_cas!), a::Threads.Atomic{T}, old::T, new::T) where {T <: Float} = atomically(
    f,
    a,
    old,
    new,
)

function overlay(::typeof(setindex!), a::Threads.Atomic{T}, x::T) where {T <: Float}
    atomically(Threads.atomic_xchg!, a, x)
    return nothing
end

"Stands for a call that does nothing but let other tasks run."
pause(f::F, args::Vararg{Any, N}) where {F, N} = f(args...)

overlay(::typeof(yield)) = observed(pause, yield)
overlay(::typeof(sleep), seconds::Real) = observed(pause, sleep, seconds)::Nothing
function overlay(f::typeof(wait), event::Base.Event)
    original(f, event)
    return observed(has_waited)::Nothing
end

"Comes after a wait for an `Event`, which returns at once if another task was quick to set it."
has_waited() = nothing

overlay(::typeof(wait), timer::Timer) = observed(pause, wait, timer)::Nothing

"Comes before an atomic write to `holder`, which may tell another task to go on."
will_release(@nospecialize(holder), is_store::Bool) = nothing

"Comes after an atomic read from `holder`, by which a task may wait for another."
has_acquired(@nospecialize(holder), @nospecialize(value)) = nothing

const AtomicFlag = Threads.Atomic{<:Integer}

function overlay(f::typeof(getindex), flag::AtomicFlag)
    value = call_inactive(f, flag)
    observed(has_acquired, flag, value)
    return value
end

const AtomicStore = function_types(setindex!, Threads.atomic_xchg!, Threads.atomic_cas!)
const AtomicLogic = function_types(Threads.atomic_and!, Threads.atomic_or!, Threads.atomic_xor!, Threads.atomic_nand!)

function overlay(f::Union{AtomicStore, AtomicUpdate, AtomicLogic}, flag::AtomicFlag, args::Vararg{Integer, N}) where {N}
    observed(will_release, flag, f isa AtomicStore)
    return call_inactive(f, flag, args...)
end

(::Primitive{:put_task})(channel::Channel{Any}, task::Task) = put!(channel, task)

# This is how `@sync` collects its tasks. Taking the channel's lock in differentiated code would force those tasks to be
# reversed one at a time.
function overlay(f::typeof(put!), channel::Channel{Any}, task::Task)
    channel.sz_max == typemax(Int) && return call_primitive(Val(:put_task), channel, task)::Task
    return Base.inferencebarrier(original)(f, channel, task)::Task
end

# Tasks join these lists in code without a derivative, so their shadows stay empty.
EnzymeRules.inactive(::typeof(popfirst!), ::Compat.IntrusiveLinkedList{Task}) = nothing
EnzymeRules.inactive(::typeof(Compat._spawn_set_thrpool), ::Task, ::Symbol) = nothing
