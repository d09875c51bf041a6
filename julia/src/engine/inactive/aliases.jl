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
    if step isa Colon
        elements = x isa GenericMemoryRef ? x.mem : x
        for i in (elements isa Union{Array, Memory} ? eachindex(elements) : 1:0)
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

"For each lane, the shadows that the written objects have under their first names."
function stale_shadows(operands::Operands)::Vector{Vector{Any}}
    written, first_names = IdSet{Any}(), TrackedObjects()
    second_names = track!(TrackedObjects(), Any[operand_at(operands, 4)...], false)
    foreach(path -> add_written!(written, operands[4], path), operands[3]::Tuple)
    foreach(i -> track!(first_names, Any[operand_at(operands, i)...], false), 5:length(operands))
    stale = Vector{Any}[Any[] for _ in operands.lanes]
    for object in written
        # The floats of an `Array` are in its `Memory`.
        haskey(first_names, object) && !(object isa Array) || continue
        (; shadows) = first_names[object]
        haskey(second_names, object) && second_names[object].shadows[1] === shadows[1] && continue
        foreach(push!, stale, shadows)
    end
    return stale
end

# The operands are `call_watched, will_write, paths, result, arguments...`.
function watched_call(::typeof(will_write), site::BoxedSite, tape::Tape, operands::Operands)
    update_shadows(tape, operands) do tape, operands
        for (lane, shadows) in enumerate(stale_shadows(operands))
            mark_unknown!(site, tape, WRITTEN_ALIAS, FloatParts(shadows, false), lane)
        end
    end
    return constant_result(site, tape, nothing)
end
