# Objects that are written under a second name, which has a shadow of its own. `frontend/aliases.jl` finds the writes.
#
# Under its first name such an object has no known derivative from then on. That is no fault if the first name is not
# used again, as after `h = ignore_derivatives(h)`, so it is tested as in `unknown_derivatives.jl`.

const WRITTEN_ALIAS = Refusal(
    "Active floats are overwritten through the result of `ignore_derivatives` or of an inactive function, and then used under their first name.",
    "Write through the first name, as in `x[i] = ignore_derivatives(v)`, or write to a copy. If the result is kept in a list or a field, keep a copy.",
)

element_holder(@nospecialize(x)) = x isa Array ? x.ref.mem : x isa GenericMemoryRef ? x.mem : x

"Calls `f(object, store)` on each object at the end of `path`. `store` is the path's last step if that is a `Some`."
function each_at(@nospecialize(f), @nospecialize(x), @nospecialize(path::Tuple))
    (isempty(path) || first(path) isa Some) && return f(x, get(path, 1, nothing))
    step, rest, holder = first(path), Base.tail(path), element_holder(x)
    if step isa Colon && !(holder isa Memory)
        foreach(field -> each_at(f, x, (field, rest...)), 1:nfields(x))
    elseif step isa Colon
        for i in (isbitstype(eltype(holder)) ? (1:0) : eachindex(holder))
            isassigned(holder, i) && each_at(f, holder[i], rest)
        end
    elseif !(x isa Module) && isdefined(x, step)
        each_at(f, field_by_step(x, step), rest)
    end
    return nothing
end

"""
Adds to `written` the mutable objects with floats that a write at the end of `path` changes or replaces. A store counts
only if it goes to one of the keys of `names`.
"""
function add_written!(written::IdSet{Any}, names::IdDict, @nospecialize(start), @nospecialize(path::Tuple))
    add_all!(@nospecialize(x)) = union!(written, keys(track!(TrackedObjects(), Any[x], false)))
    function add!(@nospecialize(x), @nospecialize(store))
        store === nothing && return add_all!(x)
        haskey(names, element_holder(x)) || return written
        store.value isa Colon && return add_all!(element_holder(x))
        isdefined(x, store.value) || return written
        old = field_by_step(x, store.value)
        value_holds_floats(old) && !ismutable(old) && push!(written, x)
        return add_all!(old)
    end
    each_at(add!, start, path)
    return written
end

field_by_step(@nospecialize(x), step::Union{Symbol, Int}) = raw_getfield(
    x,
    step isa Int ? step : Base.fieldindex(typeof(x), step),
)

"Remembers the shadows under their first names of the objects that `boxes`, a value and its shadows, give a second name."
function note_second_names!(shared::Shared, boxes::Core.SimpleVector, sources::Vector{Core.SimpleVector})
    first_names = TrackedObjects()
    foreach(source -> track!(first_names, Any[source...], false), sources)
    @lock shared.lock for (; object, shadows) in values(track!(TrackedObjects(), Any[boxes...], false))
        # The floats of an `Array` are in its `Memory`.
        haskey(first_names, object) && !(object isa Array) || continue
        first_shadows = first_names[object].shadows
        first_shadows[1] === shadows[1] || (shared.second_names[shadows[1]] = first_shadows)
    end
    return nothing
end

"Marks the old derivatives of the second names that are written at the end of each path from its shadow in `starts`."
function mark_first_names!(site::BoxedSite, tape::Tape, starts::Core.SimpleVector, paths::Vector{Tuple})
    (; second_names), written = tape.shared, IdSet{Any}()
    @lock tape.shared.lock begin
        foreach(i -> add_written!(written, second_names, starts[i], paths[i]), eachindex(paths))
        for shadow in written, (lane, first_shadow) in enumerate(get(second_names, shadow, Any[]))
            lane <= site.width && mark_unknown!(site, tape, WRITTEN_ALIAS, FloatParts(Any[first_shadow], false), lane)
        end
    end
    return nothing
end

# The operands are `call_watched, will_write, (paths, stores), holder, sources...`. The holder may be a `HolderField`.
function watched_call(::typeof(will_write), site::BoxedSite, tape::Tape, operands::Operands)
    written, stored = operands[3]::Tuple{Tuple, Tuple}
    paths, stores = collect(Tuple, written), collect(AliasStore, stored)
    # A record sweep has no shadows, but its later calls must still be searched.
    is_recording(tape) && @lock tape.shared.lock tape.shared.second_names[nothing] = Any[]
    if operands[4] isa HolderField
        mark_stored_names!(site, tape, paths)
        return constant_result(site, tape, nothing)
    end
    expect_stores!(tape, stores)
    update_shadows(tape, operands) do tape, operands
        sources, holder = Core.SimpleVector[operand_at(operands, i) for i in 5:length(operands)], operands.lanes[1][4]
        isempty(sources) || note_second_names!(tape.shared, operand_at(operands, 4), sources)
        foreach(store -> note_stored_names!(tape.shared, store, holder, store.path), stores)
        return mark_first_names!(site, tape, Core.svec(Any[holder for _ in paths]...), paths)
    end
    return constant_result(site, tape, nothing)
end
