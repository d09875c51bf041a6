# A run-time test that floats do not depend on the active arguments.
#
# In code with run-time dispatch, activity analysis must assume that most floats are active. So a construct that is
# wrong only for a float with a derivative is tested as it runs. This file picks the shadows to test, and
# `unknown_derivatives.jl` tests them.

"Sorts `shadows`, one for each lane of every level, into tangents and adjoints."
function sorted_lanes(site::BoxedSite, shadows::Vector{Any})::Shadowed
    levels, tested = levels_of(site), Shadowed(nothing, Any[], Any[])
    for lane in eachindex(shadows)
        push!(holds_adjoints(levels, lane) ? tested.adjoints : tested.tangents, shadows[lane])
    end
    return tested
end

"Throws `refusal`, now or after the reverse sweep, if these shadows, one for each lane, have a derivative."
function require_constant_shadows(site::BoxedSite, tape::Tape, refusal::Refusal, shadows::Vector{Any})
    return assume_constant!(site, tape, refusal, sorted_lanes(site, shadows))
end

"Throws `refusal`, at once or after the reverse sweep, if the operand at position `i` has a derivative."
function require_constant_operand(site::BoxedSite, tape::Tape, refusal::Refusal, operands::Operands, i::Int)
    value_holds_floats(operands[i]) || return nothing
    complete_shadows!(tape, Core.svec(operands[i]))
    return update_shadows(tape, operands) do tape, operands
        return require_constant_shadows(site, tape, refusal, shadows_at(operands, i))
    end
end

"A key of `Outside.seen` for an object whose address C has had. Its entry is a mark and the parts of its tangents."
struct Lent
    object::Any
end

"""
Comes before a call of C with these operands, and throws `refusal`, at once or later, if one has a derivative. C may
keep the address of an object, so the object must have none at the end of the call either.
"""
function require_constant_call(site::BoxedSite, tape::Tape, refusal::Refusal, operands::Operands)
    for i in eachindex(operands.values)
        require_constant_operand(site, tape, refusal, operands, i)
        ismutable(operands[i]) &&
            update_shadows((tape, boxes) -> lend!(site, tape, refusal, boxes), tape, operand_at(operands, i))
    end
    return constant_result(site, tape, nothing)
end

function lend!(site::BoxedSite, tape::Tape, refusal::Refusal, boxes::Core.SimpleVector)
    (; shared), key = tape, Lent(boxes[2])
    @lock shared.lock begin
        (address(boxes[1]) == address(boxes[2]) || haskey(shared.outside.seen, key)) && return nothing
        tangents, adjoints, mark = Any[], Any[], mark_for(site, tape, refusal)
        foreach(lane -> push!(is_adjoint_lane(site, lane) ? adjoints : tangents, boxes[1 + lane]), 1:(site.width))
        # The reverse sweep starts from these marks, and hands them to whatever was stored last.
        set_marks!(tape, float_parts(nothing, adjoints), mark)
        shared.outside.seen[key] = mark => float_parts(nothing, tangents)
    end
    return nothing
end

function check_lent(tape::Tape)
    for (key, entry) in tape.shared.outside.seen
        key isa Lent && !are_zero(entry.second::FloatParts) && throw(tape.shared.unknown[entry.first::Int])
    end
    return nothing
end

"""
Throws `refusal`, at once or after the reverse sweep, if a derivative has been stored in a constant or a global, or sent
to a task that the call did not create.
"""
function require_constants(site::BoxedSite, tape::Tape, refusal::Refusal)
    return update_shadows(tape, nothing) do tape, _
        lanes = @lock tape.shared.lock Any[constant_shadows(tape.shared, lane, site.width) for lane in 1:(site.width)]
        return require_constant_shadows(site, tape, refusal, lanes)
    end
end

function constant_shadows(shared::Shared, lane::Int, width::Int)::Vector{Any}
    shadows = collect(Any, values(shadow_table(shared, lane)))
    append!(shadows, shared.outside.sent[lane:width:end])
    for (place, boxes) in shared.places
        place isa GlobalRef && lane < length(boxes) && push!(shadows, boxes[1 + lane])
    end
    return shadows
end

# The operands are `call_watched, require_constant, refusal, x`.
function watched_call(::typeof(require_constant), site::BoxedSite, tape::Tape, operands::Operands)
    require_constant_operand(site, tape, operands[3]::Refusal, operands, 4)
    return constant_result(site, tape, nothing)
end
