# What a call has in common with the tasks that it creates.

"The tasks of a call that has a second sweep, and the order of their turns. See `tasks/turns.jl`."
mutable struct TaskOrder
    # `TaskRecord`s.
    const records::Vector{Any}
    # The turns that the second sweep has yet to take, with the next at the end.
    const turns::Vector{Any}
    # For each of those that is ready: the `Event` that its task waits for, or the function that starts a task.
    const waiting::IdDict{Any, Any}
    unfinished::Int
    # Whether a lock or the like was used beside a task, and whether the reverse sweep has seen them all finish.
    is_serial::Bool
    is_settled::Bool
    # What a task's second sweep has thrown.
    failure::Any
end

TaskOrder() = TaskOrder(Any[], Any[], IdDict{Any, Any}(), 0, false, false, nothing)

"What a call knows of the tasks that it did not create, and of what earlier calls have left."
mutable struct Outside
    # The task that runs the call, once that has created another.
    caller::Union{Nothing, Task}
    # Whether the call has done anything that could hand data to a task that it did not create.
    has_signalled::Bool
    # The shadows, each followed by those of the other lanes, of what such tasks have taken.
    const sent::Vector{Any}
    # What was last seen of each channel, atomic and cache.
    const seen::IdDict{Any, Any}
end

Outside() = Outside(nothing, false, Any[], IdDict{Any, Any}())

mutable struct Shared
    const lock::ReentrantLock
    # For each lane, the temporary shadows of constant objects.
    const shadows::Vector{IdDict{Any, Any}}
    # For each global variable that was assigned, and each other place without a shadow of its
    # own: its value and the shadows of that.
    const places::IdDict{Any, Core.SimpleVector}
    # The `TaskRecord` of each task.
    const tasks::IdDict{Task, Any}
    const order::TaskOrder
    const outside::Outside
    # What to throw for each mark of `unknown_derivatives.jl`.
    const unknown::Vector{EnzymeRSError}
    has_rules_in_tasks::Bool
    # For a derivative inside another: that one's state, whose lanes are the first of this one's.
    const outer::Union{Nothing, Shared}
    const outer_width::Int
    const width::Int
end

Shared() = Shared(
    ReentrantLock(),
    [],
    IdDict(),
    IdDict(),
    TaskOrder(),
    Outside(),
    EnzymeRSError[],
    false,
    nothing,
    0,
    0,
)

"A state with the lock of `base`, and with its other parts too unless they are given."
function derived(
    base::Shared;
    shadows::Vector{IdDict{Any, Any}} = base.shadows,
    places::IdDict{Any, Core.SimpleVector} = base.places,
    tasks::IdDict{Task, Any} = base.tasks,
    order::TaskOrder = base.order,
    outer::Union{Nothing, Shared} = base.outer,
    outer_width::Int = base.outer_width,
    width::Int = base.width,
)
    return Shared(
        base.lock,
        shadows,
        places,
        tasks,
        order,
        base.outside,
        base.unknown,
        false,
        outer,
        outer_width,
        width,
    )
end

"The state of a derivative with `width` lanes, which is taken inside one with `outer_width`."
function Shared(outer::Shared, outer_width::Int, width::Int, order::TaskOrder)
    shadows = @lock outer.lock IdDict{Any, Any}[shadow_table(outer, lane) for lane in 1:outer_width]
    return derived(outer; shadows, places = empty(outer.places), order, outer, outer_width, width)
end

"The state for code that only the first `width` lanes of a nested derivative differentiate."
narrowed(shared::Shared, width::Int) = derived(shared; places = empty(shared.places), width)

"The lock must be held if there are tasks."
function shadow_table(shared::Shared, lane::Int)
    while length(shared.shadows) < lane
        push!(shared.shadows, IdDict{Any, Any}())
    end
    return shared.shadows[lane]
end

"The value of a place and its shadows, or `nothing` if differentiated code has not assigned it."
function recall(shared::Shared, @nospecialize(place))::Union{Nothing, Core.SimpleVector}
    @lock shared.lock begin
        own, outer = get(shared.places, place, nothing), shared.outer
        (own !== nothing || outer === nothing) && return own
        boxes = recall(outer, place)
        return boxes === nothing || isempty(boxes) ? boxes : widened(shared, boxes, shared.width)
    end
end

"A value and the shadows that outer levels give it, with those of a constant for the other lanes."
function widened(shared::Shared, boxes::Core.SimpleVector, width::Int)
    added = @lock shared.lock Any[zero_shadow(boxes[1], shadow_table(shared, lane)) for lane in length(boxes):width]
    return Core.svec(boxes..., added...)
end

function remember!(shared::Shared, @nospecialize(place), boxes::Core.SimpleVector)
    @lock shared.lock shared.places[place] = boxes
    outer, count = shared.outer, min(length(boxes), 1 + shared.outer_width)
    outer === nothing || remember!(outer, place, Core.svec(boxes[1:count]...))
    return boxes
end

function forget!(shared::Shared, @nospecialize(place))
    @lock shared.lock delete!(shared.places, place)
    return shared.outer === nothing ? nothing : forget!(shared.outer, place)
end

const LARGEST_KEPT_TABLE = 4096

"`empty!` would allocate a new table."
function empty_in_place!(table::IdDict)
    isempty(table) && return table
    length(table.ht) > LARGEST_KEPT_TABLE && return empty!(table)
    foreach(i -> Compat._unsetindex!(table.ht, i), eachindex(table.ht))
    table.count = table.ndel = 0
    return table
end

function reset!(shared::Shared)
    foreach(empty_in_place!, shared.shadows)
    empty_in_place!(shared.places)
    empty_in_place!(shared.tasks)
    (; order, outside) = shared
    empty!(outside.sent)
    empty_in_place!(outside.seen)
    outside.caller, outside.has_signalled = nothing, false
    empty!(shared.unknown)
    empty!(order.records)
    empty!(order.turns)
    shared.has_rules_in_tasks = order.is_serial = order.is_settled = false
    return shared
end
