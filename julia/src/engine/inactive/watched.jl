# Watched calls: calls without a derivative that may change objects with shadows.
#
# A shadow must keep the structure of its object, and a float that was overwritten must lose its derivative. So after
# such a call, each change that `changes.jl` finds is repeated by `store_field!` or `store_elements!`, which are
# differentiated like any other function. The object itself has already changed, so they run on a copy of it, together
# with its real shadows.

function store_field!(object, ::Val{i}, value) where {i}
    setfield!(object, i, value)
    return nothing
end

function store_elements!(
    target::Memory{T},
    overwritten::Vector{Int},
    values::Vector{T},
    source::Memory{T},
    moves::Vector{Pair{Int, Int}},
) where {T}
    moved = T[source[i] for (i, _) in moves]
    for k in eachindex(overwritten)
        target[overwritten[k]] = values[k]
    end
    for k in eachindex(moves)
        target[last(moves[k])] = moved[k]
    end
    return nothing
end

"Differentiates a call. Each item is an operand followed by its shadows, or an operand alone that is its own shadow."
function call_with_shadows(site::BoxedSite, tape::Tape, items::Vector{Any}...)
    lane(k::Int) = box_list(Any[item[min(k, end)] for item in items])
    return generic_call(site, tape, Operands(lane(1), BoxList[lane(1 + k) for k in 1:(site.width)]))
end

"""
A list for each of `values`, with the value and then its shadows. Tracked objects keep the shadows that they have, and
all others get temporary ones.
"""
function with_shadows(site::BoxedSite, tape::Tape, tracked::TrackedObjects, values::Vector{Any})
    items = Vector{Any}[Any[value] for value in values]
    @lock tape.shared.lock for lane in 1:(site.width)
        table = shadow_table(tape.shared, lane)
        lent = Any[object for object in keys(tracked) if !haskey(table, object)]
        foreach(object -> table[object] = tracked[object].shadows[lane], lent)
        foreach(item -> push!(item, zero_shadow(item[1], table)), items)
        foreach(object -> delete!(table, object), lent)
    end
    return items
end

"`item` is a `Memory` and its shadows. Replaces the `Memory` by a copy to store to: its `before`, if it has one."
function stand_in(tracked::TrackedObjects, item::Vector{Any})
    memory = item[1]
    before = haskey(tracked, memory) ? tracked[memory].before : nothing
    return pushfirst!(item[2:end], before === nothing ? copy(memory) : before)
end

"""
A flat list for `repeat_changes`: the call's result `y`, the new value of each changed field, and for each
`ElementChange` its target, the values that were stored, and its source.
"""
function changed_values((fields, elements)::Changes, @nospecialize(y))::Vector{Any}
    values = Any[y]
    foreach(change -> push!(values, raw_getfield(change.object, change.field)), fields)
    for (; target, overwritten, source) in elements
        push!(values, target, collect(view(target, overwritten)), source)
    end
    return values
end

"""
Repeats the changes on the shadows, and gives the call's result with its shadows. `values` are the `changed_values`. They
are constants, unless `is_solver`.
"""
function repeat_changes(
    site::BoxedSite,
    tape::Tape,
    tracked::TrackedObjects,
    (fields, elements, exposures)::Changes,
    values::Vector{Any},
    is_solver::Bool,
)::Core.SimpleVector
    for (; object, touches) in exposures
        haskey(tracked, object) && mark_exposed!(site, tape, tracked[object].shadows, touches)
    end
    items = with_shadows(site, tape, tracked, values)
    is_solver && mark_stored!(site, tape, tracked, fields, items)
    result = Core.svec(popfirst!(items)...)
    for (; object, field) in fields
        value, T = popfirst!(items), typeof(object)
        # A push sweep may find that the object has no shadow.
        (; before, shadows) = @something get(tracked, object, nothing) continue
        if is_pointer_field(T, field) || !has_inline_floats(fieldtype(T, field)) || Base.isfieldatomic(T, field)
            foreach(lane -> raw_setfield!(shadows[lane], field, value[1 + lane]), eachindex(shadows))
        else
            call_with_shadows(site, tape, Any[store_field!], Any[before, shadows...], Any[Val(field)], value)
        end
    end
    for (; overwritten, moves) in elements
        target, stored, source = popfirst!(items), popfirst!(items), popfirst!(items)
        call_with_shadows(
            site,
            tape,
            Any[store_elements!],
            stand_in(tracked, target),
            Any[overwritten],
            stored,
            stand_in(tracked, source),
            Any[moves],
        )
        forget_shadows!(tape.shared, stored[1])
    end
    return result
end

"Drops the temporary shadows of an array, so that it gets new ones if it needs any."
function forget_shadows!(shared::Shared, array::Array)
    @lock shared.lock for table in shared.shadows
        delete!(delete!(table, array), array.ref.mem)
    end
    return nothing
end

function changes_floats((fields, elements)::Changes)
    has_floats((; object, field)::FieldChange) = object isa Array || holds_floats(fieldtype(typeof(object), field))
    return !isempty(elements) || any(has_floats, fields)
end

"The constants that have shadows, except for the queues of channels, which `follow_channel` keeps up to date."
function shadowed_constants(shared::Shared)::Vector{Any}
    constants, queues = (@lock shared.lock collect(Any, keys(shadow_table(shared, 1)))), IdSet{Any}()
    for channel in constants
        channel isa Channel && push!(queues, channel.data, channel.data.ref.mem)
    end
    return filter!(!in(queues), constants)
end

"Tracks every constant that has a temporary shadow, for code that may reach any of them."
function track_constants!(tracked::TrackedObjects, site::BoxedSite, tape::Tape, copies_floats::Bool)
    width = is_recording(tape) ? 0 : site.width
    complete_shadows!(tape)
    for object in shadowed_constants(tape.shared)
        haskey(tracked, object) && continue
        shadows = Any[temporary_shadow(tape, object, lane) for lane in 1:width]
        track!(tracked, pushfirst!(shadows, object), copies_floats)
    end
    return tracked
end

"""
Runs `body()` and then repeats its changes on the shadows, even if it throws. Returns its result and the shadows of
that. If it has changed floats, `on_change()` is called before the shadows are updated. `operands` must be given if any
of the tracked objects were reached from them.
"""
function run_tracked(
    body::B,
    on_change::C,
    site::BoxedSite,
    tape::Tape,
    tracked::TrackedObjects;
    operands::Union{Nothing, Operands} = nothing,
    log::Union{Nothing, StoreLog} = nothing,
    is_solver::Bool = false,
) where {B, C}
    function follow(@nospecialize(y))
        changes = find_changes(tracked, log)
        all(isempty, changes) && return constant_result(site, tape, y)
        changes_floats(changes) && on_change()
        values = changed_values(changes, y)
        is_recording(tape) && return record_changes(site, tape, tracked, changes, values, operands, is_solver)
        return repeat_changes(site, tape, tracked, changes, values, is_solver)
    end
    y = try
        Box(body())
    catch failure
        failure isa Abandonment || follow(nothing)
        rethrow()
    end
    return follow(y.value)
end

# The operands are `call_watched, watch, globals..., f, args...`.
function watched_call(
    ::Watch{Globals, IsComplete, IsDeclared, Effects},
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
) where {Globals, IsComplete, IsDeclared, Effects}
    tracked = TrackedObjects()
    for i in 3:length(operands)
        track!(tracked, Any[operand_at(operands, i)[1:(is_recording(tape) ? 1 : end)]...], true)
    end
    IsComplete || track_constants!(tracked, site, tape, false)
    current_task().sticky && !IsComplete && end_turn!(site, tape, true)
    call = operands.values[(3 + Globals):end]
    is_solver = get(call, 2, nothing) isa Solving
    # A solver is given its parameters to read.
    stores = !IsDeclared ? nothing : StoreLog(keys(tracked), is_solver ? Any[] : declared_objects(collect(Any, call)))
    run() = is_solver ? run_solver(stores, call[3:end]) : IsDeclared ? stores(call...) : run_marked(operands)
    journal = Effects === nothing ? nothing : current_journal()
    once() = call_rarely(run_once, journal, Core.svec(operands.values[3:end]...), Effects, run, stores)
    body() = journal === nothing ? run() : once()
    on_change() = IsDeclared || refuse_printing(site)
    return run_tracked(body, on_change, site, tape, tracked; operands, log = stores, is_solver)
end

function refuse_printing(site::BoxedSite)
    return refuse(
        site,
        "Compute those floats before they are shown, or declare the method with `EnzymeRules.inactive` if they need no derivative.",
        "A method that printing or logging calls has changed floats that may have a derivative.",
    )
end

const EVALUATION = Refusal(
    "Code is evaluated at run time, while it or a constant holds active floats.",
    "Define a function from that code before the call, and pass it the floats.",
)

function observe(::typeof(evaluate), site::BoxedSite, tape::Tape, operands::Operands)
    foreach(i -> require_constant_operand(site, tape, EVALUATION, operands, i), 4:length(operands))
    require_constants(site, tape, EVALUATION)
    tracked = track_constants!(TrackedObjects(), site, tape, true)
    return run_tracked(() -> run_marked(operands), Returns(nothing), site, tape, tracked)
end
