# Objects that are written under a second name, which has a shadow of its own. `frontend/aliases.jl` finds the writes.
#
# Under its first name such an object has no known derivative from then on. That is no fault if the first name is not
# used again, as after `h = ignore_derivatives(h)`, so it is tested as in `unknown_derivatives.jl`.

const WRITTEN_ALIAS = Refusal(
    "Active floats are overwritten through the result of `ignore_derivatives` or of an inactive function, and then used under their first name.",
    "Write through the first name, as in `x[i] = ignore_derivatives(v)`, or write to a copy.",
)

"""
Adds to `written` the mutable objects with floats that a write at the end of `path` changes or replaces. A store counts
only if it goes to one of the keys of `names`.
"""
function add_written!(written::IdSet{Any}, names::IdDict, @nospecialize(x), @nospecialize(path::Tuple))
    isempty(path) && return union!(written, keys(track!(TrackedObjects(), Any[x], false)))
    step, rest = first(path), Base.tail(path)
    holder = x isa Array ? x.ref.mem : x isa GenericMemoryRef ? x.mem : x
    if step isa Some
        haskey(names, holder) || return written
        step.value isa Colon && return add_written!(written, names, holder, ())
        isdefined(x, step.value) || return written
        old = field_by_step(x, step.value)
        value_holds_floats(old) && !ismutable(old) && push!(written, x)
        add_written!(written, names, old, ())
    elseif step isa Colon && !(holder isa Memory)
        foreach(field -> add_written!(written, names, x, (field, rest...)), 1:nfields(x))
    elseif step isa Colon
        for i in (isbitstype(eltype(holder)) ? (1:0) : eachindex(holder))
            isassigned(holder, i) && add_written!(written, names, holder[i], rest)
        end
    elseif !(x isa Module) && isdefined(x, step)
        add_written!(written, names, field_by_step(x, step), rest)
    end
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

# The operands are `call_watched, will_write, paths, holder, sources...`.
function watched_call(::typeof(will_write), site::BoxedSite, tape::Tape, operands::Operands)
    # A record sweep has no shadows, but its later calls must still be searched.
    is_recording(tape) && @lock tape.shared.lock tape.shared.second_names[nothing] = Any[]
    update_shadows(tape, operands) do tape, operands
        sources = Core.SimpleVector[operand_at(operands, i) for i in 5:length(operands)]
        isempty(sources) || note_second_names!(tape.shared, operand_at(operands, 4), sources)
        paths = collect(Tuple, operands[3]::Tuple)
        return mark_first_names!(site, tape, Core.svec(Any[operands.lanes[1][4] for _ in paths]...), paths)
    end
    return constant_result(site, tape, nothing)
end
