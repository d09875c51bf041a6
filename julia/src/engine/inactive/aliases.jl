# Objects that are written under a second name, which has a shadow of its own. `frontend/aliases.jl` finds the writes.
#
# Under its first name such an object has no known derivative from then on. That is no fault if the first name is not
# used again, as after `h = ignore_derivatives(h)`, so it is tested as in `unknown_derivatives.jl`.

const WRITTEN_ALIAS = Refusal(
    "Active floats are overwritten through the result of `ignore_derivatives` or of an inactive function, and then used under their first name.",
    "Write through the first name, as in `x[i] = ignore_derivatives(v)`, or write to a copy.",
)

"Adds to `written` the mutable objects with floats that a write at the end of `path` changes or replaces."
function add_written!(written::IdSet{Any}, @nospecialize(x), @nospecialize(path::Tuple))
    isempty(path) && return union!(written, keys(track!(TrackedObjects(), Any[x], false)))
    step, rest = first(path), Base.tail(path)
    if step isa Colon && !(x isa Union{Array, Memory, GenericMemoryRef})
        foreach(field -> add_written!(written, x, (field, rest...)), 1:nfields(x))
    elseif step isa Colon
        elements = x isa GenericMemoryRef ? x.mem : x
        for i in (isbitstype(eltype(elements)) ? (1:0) : eachindex(elements))
            isassigned(elements, i) && add_written!(written, elements[i], rest)
        end
    elseif !(x isa Module) && isdefined(x, step)
        field = step isa Symbol ? Base.fieldindex(typeof(x), step) : step
        isempty(rest) &&
            value_holds_floats(raw_getfield(x, field)) &&
            !ismutable(raw_getfield(x, field)) &&
            push!(written, x)
        add_written!(written, raw_getfield(x, field), rest)
    end
    return written
end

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

"Marks the old derivatives of the second names among these `written` shadows."
function mark_first_names!(site::BoxedSite, tape::Tape, written::IdSet{Any})
    for shadow in written
        first_shadows = @something (@lock tape.shared.lock get(tape.shared.second_names, shadow, nothing)) continue
        for lane in 1:min(site.width, length(first_shadows))
            mark_unknown!(site, tape, WRITTEN_ALIAS, FloatParts(Any[first_shadows[lane]], false), lane)
        end
    end
    return nothing
end

# The operands are `call_watched, will_write, paths, holder, sources...`.
function watched_call(::typeof(will_write), site::BoxedSite, tape::Tape, operands::Operands)
    # A record sweep has no shadows, but its later calls must still be searched.
    is_recording(tape) && @lock tape.shared.lock tape.shared.second_names[nothing] = Any[]
    update_shadows(tape, operands) do tape, operands
        sources, written = Core.SimpleVector[operand_at(operands, i) for i in 5:length(operands)], IdSet{Any}()
        isempty(sources) || note_second_names!(tape.shared, operand_at(operands, 4), sources)
        foreach(path -> add_written!(written, operands.lanes[1][4], path), operands[3]::Tuple)
        return mark_first_names!(site, tape, written)
    end
    return constant_result(site, tape, nothing)
end

"Does for a call by run-time dispatch what the front end announces for others."
function announce_dispatched_writes(site::BoxedSite, tape::Tape, operands::Operands)
    length(operands) <= LONGEST_SPECIALISED_TUPLE || return nothing
    any(x -> !isbits(x) && value_holds_floats(x), operands.values) || return nothing
    paths = cached_for_world(written_paths, task_table(written_paths), Compat.typesof(operands.values...))::Vector{
        Tuple,
    }
    isempty(paths) && return nothing
    return update_shadows(tape, operands) do tape, operands
        written = IdSet{Any}()
        foreach(path -> add_written!(written, operands.lanes[1][path[1]::Int], Base.tail(path)), paths)
        return mark_first_names!(site, tape, written)
    end
end
