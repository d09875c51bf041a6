# A run-time test that floats do not depend on the active arguments.
#
# In code with run-time dispatch, activity analysis must assume that most floats are active. So a construct that is
# wrong only for a float with a derivative is tested as it runs. This file picks the shadows to test, and
# `unknown_derivatives.jl` tests them.

"Throws `refusal`, now or after the reverse sweep, if these shadows, one for each lane, have a derivative."
function require_constant_shadows(site::BoxedSite, tape::Tape, refusal::Refusal, shadows::Vector{Any})
    levels, tested = levels_of(site), Shadowed(nothing, Any[], Any[])
    for lane in eachindex(shadows)
        push!(holds_adjoints(levels, lane) ? tested.adjoints : tested.tangents, shadows[lane])
    end
    return assume_constant!(site, tape, refusal, tested)
end

"Throws `refusal`, at once or after the reverse sweep, if the operand at position `i` has a derivative."
function require_constant_operand(site::BoxedSite, tape::Tape, refusal::Refusal, operands::Operands, i::Int)
    value_holds_floats(operands[i]) || return nothing
    return update_shadows(tape, operands) do tape, operands
        return require_constant_shadows(site, tape, refusal, shadows_at(operands, i))
    end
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
