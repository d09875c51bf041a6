# Follows the changes of an inactive function in split forward mode.
#
# The record sweep finds the changes, but has no shadows. So it records a step that first finds the shadows of the
# tracked objects, by walking their earlier contents alongside the shadows of a push sweep. That step then repeats the
# changes as the other modes do, with zeroed copies of the new values, which the program may have changed by then.

"Finds the shadow of each tracked object, in one lane."
struct FindShadows <: Visitor
    tracked::TrackedObjects
    found::IdDict{Any, Any}
end

scope(::FindShadows) = Scope(; storage = true, lenient = true)

Base.@nospecializeinfer function reach(
    search::FindShadows,
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    shape::Outline,
)
    contents = x
    if ismutable(x) && !(x isa Core.SimpleVector)
        (haskey(search.tracked, x) && !haskey(search.found, x) && x !== dx) || return dx
        search.found[x] = dx
        contents = something(search.tracked[x].before, x)
    end
    schedule_visit!(state, contents, dx, shape)
    return dx
end

"""
`tracked` with the shadows of a push sweep, and with copies that it may change. `constants` pairs each tracked constant
with the key of its temporary shadows.
"""
function pushed_objects(
    site::BoxedSite,
    reader::Tape,
    tracked::TrackedObjects,
    operands,
    constants::Vector{Pair{Any, Any}},
)
    lanes = map(1:(site.width)) do lane
        search = FindShadows(tracked, IdDict{Any, Any}())
        for i in (operands === nothing ? () : eachindex(operands.values))
            walk_object(search, operands[i], operands.lanes[lane][i])
        end
        for (object, key) in constants
            walk_object(search, object, temporary_shadow(reader, key, lane))
        end
        return search.found
    end
    pushed = TrackedObjects()
    for object in keys(lanes[1])
        (; before) = tracked[object]
        shadows = Any[found[object] for found in lanes]
        pushed[object] = Tracked(object, before === nothing ? nothing : shallow_copy(before), shadows)
    end
    return pushed
end

"Records `repeat_changes` for each push sweep. `operands` are those of the call, or `nothing` if it changes only constants."
function record_changes(
    site::BoxedSite,
    tape::Tape,
    tracked::TrackedObjects,
    (fields, elements)::Changes,
    values::Vector{Any},
    operands::Union{Nothing, Operands},
)::Core.SimpleVector
    constants, copies = Pair{Any, Any}[], Any[]
    @lock tape.shared.lock begin
        table = shadow_table(tape.shared, 1)
        # In the copies, a tracked object stands for itself.
        for object in keys(tracked)
            haskey(table, object) && push!(constants, object => table[object])
            table[object] = object
        end
        foreach(value -> push!(copies, zero_shadow(value, table)), values)
        foreach(object -> delete!(table, object), keys(tracked))
        foreach(pair -> push!(table, pair), constants)
    end
    return record_step!(tape, operands, values[1]) do reader, pushed_operands
        pushed = pushed_objects(site, reader, tracked, pushed_operands, constants)
        return repeat_changes(site, reader, pushed, (fields, elements), copies)
    end
end
