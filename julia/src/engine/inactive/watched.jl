# Calls without a derivative that may change objects with shadows.
#
# Derivative code addresses a shadow with the sizes of its value, unchecked, so a shadow must never fall
# behind. After such a call, each change that `changes.jl` finds is made again by a small function that is
# differentiated like any other. That runs on a copy of the object, with the real shadows.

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

"Differentiates the call of these items, each of which is followed by its shadows unless it has none."
function call_with_shadows(site::BoxedSite, tape::Tape, items::Vector{Any}...)
    lane(k::Int) = box_list(Any[item[min(k, end)] for item in items])
    return generic_call(site, tape, Operands(lane(1), BoxList[lane(1 + k) for k in 1:(site.width)]))
end

"""
Each of `values`, followed by its shadows. Those are the shadows of constants, except that the tracked
objects have their own.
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

"A copy of a `Memory` as it was, or as it is if it is new, followed by its shadows."
function stand_in(tracked::TrackedObjects, item::Vector{Any})
    memory = item[1]
    before = haskey(tracked, memory) ? tracked[memory].before : nothing
    return pushfirst!(item[2:end], before === nothing ? copy(memory) : before)
end

"Repeats the changes on the shadows, and gives the result `y` of the call that made them with its shadows."
function follow_changes(
    site::BoxedSite,
    tape::Tape,
    tracked::TrackedObjects,
    (fields, elements)::Tuple{Vector{FieldChange}, Vector{ElementChange}},
    @nospecialize(y),
)::Core.SimpleVector
    isempty(fields) && isempty(elements) && return constant_result(site, tape, y)
    if is_recording(tape)
        changes_floats((fields, elements)) &&
            refuse(
                site,
                "Use `Forward`, with `BatchDuplicated` for several tangents.",
                "Split forward mode cannot follow an inactive function that changes an object with floats.",
            )
        return constant_result(site, tape, y)
    end
    values = Any[y]
    foreach(change -> push!(values, raw_getfield(change.object, change.field)), fields)
    for (; target, overwritten, source) in elements
        push!(values, target, collect(view(target, overwritten)), source)
    end
    items = with_shadows(site, tape, tracked, values)
    result = Core.svec(popfirst!(items)...)
    for (; object, field) in fields
        (; before, shadows), value, T = tracked[object], popfirst!(items), typeof(object)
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

function changes_floats((fields, elements)::Tuple{Vector{FieldChange}, Vector{ElementChange}})
    has_floats((; object, field)::FieldChange) = object isa Array || holds_floats(fieldtype(typeof(object), field))
    return !isempty(elements) || any(has_floats, fields)
end

"Adds every constant that has a shadow, except for the queues of channels."
function track_constants!(tracked::TrackedObjects, site::BoxedSite, tape::Tape, copies_floats::Bool)
    width = is_recording(tape) ? 0 : site.width
    constants = @lock tape.shared.lock collect(Any, keys(shadow_table(tape.shared, 1)))
    queues = IdSet{Any}()
    for channel in constants
        channel isa Channel && push!(queues, channel.data, channel.data.ref.mem)
    end
    for object in constants
        (haskey(tracked, object) || object in queues) && continue
        shadows = Any[temporary_shadow(tape, object, lane) for lane in 1:width]
        track!(tracked, pushfirst!(shadows, object), copies_floats)
    end
    return tracked
end

"""
Runs `body()`, and then has the shadows follow what it has changed, even if it throws. `on_change()`
comes first if floats have changed.
"""
function run_tracked(body::B, on_change::C, site::BoxedSite, tape::Tape, tracked::TrackedObjects) where {B, C}
    function follow(@nospecialize(y))
        changes = find_changes(tracked)
        changes_floats(changes) && on_change()
        return follow_changes(site, tape, tracked, changes, y)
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
    ::Watch{Globals, IsComplete, IsDeclared},
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
) where {Globals, IsComplete, IsDeclared}
    tracked = TrackedObjects()
    for i in 3:length(operands)
        track!(tracked, Any[operand_at(operands, i)[1:(is_recording(tape) ? 1 : end)]...], true)
    end
    function check_declared()
        return IsDeclared ||
            refuse(
                site,
                "Compute those floats before they are shown, or declare the method with `EnzymeRules.inactive` if they need no derivative.",
                "A method that printing or logging calls has changed floats that may have a derivative.",
            )
    end
    IsComplete || track_constants!(tracked, site, tape, false)
    current_task().sticky && !IsComplete && end_turn!(site, tape, true)
    return run_tracked(() -> run_marked(operands), check_declared, site, tape, tracked)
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
