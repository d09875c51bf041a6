# The state that a differentiated call shares with the tasks that it creates. Each has its own `Tape`, and all those
# tapes point to one `Shared`.

"The tasks of a call that has a second sweep, and the order of their turns. See `tasks/turns.jl`."
mutable struct TaskOrder
    # `TaskRecord`s.
    const records::Vector{Any}
    # The turns that the second sweep has yet to take, with the next at the end.
    const turns::Vector{Any}
    # For each turn that is ready: the `Event` that its task waits for, or the function that starts its task.
    const waiting::IdDict{Any, Any}
    # How many of the tasks have not yet returned in the first sweep.
    unfinished::Int
    # Whether a lock, channel or atomic was used while a task ran, so that the reverse sweep must go turn by turn.
    is_serial::Bool
    # Whether the reverse sweep has checked that all tasks have finished.
    is_settled::Bool
    # What a task's second sweep has thrown.
    failure::Any
end

TaskOrder() = TaskOrder(Any[], Any[], IdDict{Any, Any}(), 0, false, false, nothing)

"What a call knows of the tasks that it did not create (`tasks/foreign.jl`), and of caches (`inactive/caches.jl`)."
mutable struct Outside
    # The task that runs the call. It is set when the call first creates a task.
    caller::Union{Nothing, Task}
    # Whether the call has done anything that could hand data to a task that it did not create.
    has_signalled::Bool
    # The shadows of the values that such tasks have received: `width` consecutive entries for each value.
    const sent::Vector{Any}
    # What was last seen of each channel, atomic and cache.
    const seen::IdDict{Any, Any}
end

Outside() = Outside(nothing, false, Any[], IdDict{Any, Any}())

"A constant `Memory` and its shadow in one lane, which may have pending elements."
struct DeferredMemory
    memory::Any
    shadow::Any
    lane::Int
end

"The state of `deferred.jl`."
mutable struct Deferred
    const memories::Vector{DeferredMemory}
    # Whether shadows may still be deferred, and whether any has been.
    is_allowed::Bool
    is_used::Bool
end

"The state of `sweeps/constant_search.jl`. Its storage is reused, so that a repeated call allocates nothing for it."
Base.@kwdef mutable struct ConstantSearch <: Visitor
    # The parts of the active arguments, and the positions of those that a constant holds too.
    const arguments::PartIndex = PartIndex()
    const positions::BitSet = BitSet()
    # Those parts with their copies, until the root takes them over.
    const found::Vector{Pair{Any, Any}} = Pair{Any, Any}[]
    # The entries of `Shared.watched` that were added after the call had started.
    const late::IdDict{Any, Pair{Any, Any}} = IdDict{Any, Pair{Any, Any}}()
    # `nothing`, or a shared part for which the call is to be refused.
    written::Any = nothing
    # The root's constants, and the lists in constants that have been left for later.
    const constants::Vector{Any} = Any[]
    const lists::IdSet{Any} = IdSet{Any}()
    seen::IdSet{Any} = IdSet{Any}()
    probed::IdSet{Any} = IdSet{Any}()
    is_running::Bool = false
    # The rest is about the walk in progress. A probe notes nothing but whether it has hit a part.
    walk::Union{Nothing, Walk{ConstantSearch}} = nothing
    probe::Union{Nothing, Walk{ConstantSearch}} = nothing
    tape::Any = nothing
    stops_at_lists::Bool = true
    is_probing::Bool = false
    has_hit::Bool = false
end

"The shadow of a second name that is stored in a `field` of some object, at the end of the steps `outer` from there."
struct StoredName
    field::HolderField
    outer::Tuple
    shadow::Any
end

"The state of `inactive/stored_names.jl`."
struct StoredNames
    all::Vector{StoredName}
    # For each path that is written, how many of those it has been followed in.
    followed::IdDict{Any, Int}
end

"What a call has met at poles (`inactive/poles.jl`). Generated code reads the floats, which are zero until then."
mutable struct PoleEvents
    pole::Float64
    absorber::Float64
    loss::Float64
    infinity::Float64
    # The error of the first of the other three events.
    failure::Union{Nothing, EnzymeRSError}
    # `nothing`, or a function of the tape that fetches what kernels have reported on their device.
    launches::Any
    # How often a long array that a rule has written has been searched for infinities (`rules/poles.jl`).
    searches::Int
end

"The exact tests that have held in a call (`inactive/matches.jl`). They are numbered from one."
mutable struct Matches
    # Generated code reads this first field.
    count::Int
    # What `count` was when a `Bool` that they had decided was last boxed.
    boxed::Int
    # The last whose witness has a tangent.
    last_moving::Int
    # Those on which a shortcut has relied. Zero stands for all.
    const relied_on::BitSet
end

"The tables of one differentiated call. `lock` guards them against its tasks."
mutable struct Shared
    # Generated code reads the first two fields.
    const poles::PoleEvents
    const matches::Matches
    const lock::ReentrantLock
    # For each lane, the temporary shadows of constant objects.
    const shadows::Vector{IdDict{Any, Any}}
    # For each place that was assigned (`calls/places.jl`): its value, followed by that value's shadows.
    const places::IdDict{Any, Core.SimpleVector}
    # The `TaskRecord` of each task.
    const tasks::IdDict{Task, Any}
    const order::TaskOrder
    const outside::Outside
    const deferred::Deferred
    # The error to throw for each mark of `inactive/unknown_derivatives.jl`.
    const unknown::Vector{EnzymeRSError}
    # For each part of a constant that a rule has returned, the site and a copy (`rules/shared_constants.jl`).
    const returned_constants::IdDict{Any, Pair{Any, Any}}
    # For the first shadow of a second name, the shadows under the first name (`inactive/aliases.jl`).
    const second_names::IdDict{Any, Vector{Any}}
    const stored_names::StoredNames
    const search::ConstantSearch
    # For each object in memory that an argument shares with a constant, the `Watched` part with its copy.
    const watched::IdDict{Any, Pair{Any, Any}}
    # The shadows of immutable literals, which `LiteralLookup` keeps alive.
    const kept_boxes::IdDict{Any, Core.SimpleVector}
    has_rules_in_tasks::Bool
    # In a nested derivative, the state of the enclosing one. Its `outer_width` lanes are the first of these `width`.
    const outer::Union{Nothing, Shared}
    const outer_width::Int
    const width::Int
end

Shared() = Shared(
    PoleEvents(0, 0, 0, 0, nothing, nothing, 0),
    Matches(0, 0, 0, BitSet()),
    ReentrantLock(),
    [],
    IdDict(),
    IdDict(),
    TaskOrder(),
    Outside(),
    Deferred([], false, false),
    EnzymeRSError[],
    IdDict(),
    IdDict(),
    StoredNames(StoredName[], IdDict()),
    ConstantSearch(),
    IdDict(),
    IdDict(),
    false,
    nothing,
    0,
    0,
)

"A `Shared` that has the very same lock and tables as `base`, except for those given as keywords."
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
        base.poles,
        base.matches,
        base.lock,
        shadows,
        places,
        tasks,
        order,
        base.outside,
        base.deferred,
        base.unknown,
        base.returned_constants,
        base.second_names,
        base.stored_names,
        base.search,
        base.watched,
        base.kept_boxes,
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

"The map from constants to their temporary shadows in one lane. The lock must be held if there are tasks."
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

"Extends `boxes`, a value and its shadows from the outer levels, to `width` lanes by adding temporary shadows."
function widened(shared::Shared, boxes::Core.SimpleVector, width::Int)
    added = @lock shared.lock Any[zero_shadow(boxes[1], shadow_table(shared, lane)) for lane in length(boxes):width]
    return Core.svec(boxes..., added...)
end

"Notes that `place` holds `boxes`, a value and its shadows. Enclosing derivatives are told of their own lanes."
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

"Empties `table` but keeps its storage, unless that is large. `empty!` would allocate anew."
function empty_in_place!(table::IdDict)
    isempty(table) && return table
    length(table.ht) > LARGEST_KEPT_TABLE && return empty!(table)
    foreach(i -> Compat._unsetindex!(table.ht, i), eachindex(table.ht))
    table.count = table.ndel = 0
    return table
end

function reset!(search::ConstantSearch)
    isempty(search.arguments.parts) && isempty(search.constants) && return search
    foreach(empty!, (search.arguments, search.positions, search.found, search.constants, search.lists))
    empty_in_place!(search.late)
    if length(search.seen) + length(search.probed) > LARGEST_KEPT_TABLE
        search.seen, search.probed, search.walk, search.probe = IdSet{Any}(), IdSet{Any}(), nothing, nothing
    end
    foreach(empty!, (search.seen, search.probed))
    search.written = search.tape = nothing
    search.is_running = false
    return search
end

function reset!(shared::Shared)
    foreach(empty_in_place!, shared.shadows)
    empty_in_place!(shared.places)
    empty_in_place!(shared.tasks)
    (; poles, matches, order, outside, deferred) = shared
    matches.count == 0 || empty!(matches.relied_on)
    matches.count = matches.boxed = matches.last_moving = 0
    poles.pole = poles.absorber = poles.loss = poles.infinity = poles.searches = 0
    poles.failure = poles.launches = nothing
    empty!(deferred.memories)
    deferred.is_allowed = deferred.is_used = false
    empty!(outside.sent)
    empty_in_place!(outside.seen)
    outside.caller, outside.has_signalled = nothing, false
    empty!(shared.unknown)
    empty_in_place!(shared.returned_constants)
    empty_in_place!(shared.second_names)
    empty!(shared.stored_names.all)
    empty_in_place!(shared.stored_names.followed)
    reset!(shared.search)
    empty_in_place!(shared.watched)
    empty_in_place!(shared.kept_boxes)
    empty!(order.records)
    empty!(order.turns)
    shared.has_rules_in_tasks = order.is_serial = order.is_settled = false
    return shared
end
