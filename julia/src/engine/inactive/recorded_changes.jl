# Watched calls (`watched.jl`) in split forward mode.
#
# The record sweep finds the changes, but has no shadows to repeat them on. So it records a step for the push sweeps.
# The step finds the shadows of the tracked objects, by walking their earlier contents alongside the pushed shadows. It
# then calls `repeat_changes` with zeroed copies of the new values, since the program may since have changed the
# originals.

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
A copy of `tracked` for one push sweep, with that sweep's shadows, and with its own `before` copies to overwrite.
`constants` pairs each tracked constant with the key of its temporary shadows.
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

"Records a step that runs `repeat_changes`. `operands` are the call's, or `nothing` if it changes only constants."
function record_changes(
    site::BoxedSite,
    tape::Tape,
    tracked::TrackedObjects,
    changes::Changes,
    values::Vector{Any},
    operands::Union{Nothing, Operands},
    is_solver::Bool,
)::Core.SimpleVector
    constants, copies = Pair{Any, Any}[], Any[]
    @lock tape.shared.lock begin
        table = shadow_table(tape.shared, 1)
        # Mapping each tracked object to itself makes the copies refer to it, and not to a copy of it.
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
        return repeat_changes(site, reader, pushed, changes, copies, is_solver)
    end
end
