# A run-time test that floats do not depend on the active arguments.
#
# Beside run-time dispatch, activity analysis must call most floats active. A construct that is wrong
# only for a float with a derivative is therefore tested as it runs. `unknown_derivatives.jl` has the test.

"Throws `refusal`, now or after the reverse sweep, if these shadows, one for each lane, have a derivative."
function require_constant(site::BoxedSite, tape::Tape, refusal::Refusal, shadows::Vector{Any})
    levels, tested = levels_of(site), Shadowed(nothing, Any[], Any[])
    for lane in eachindex(shadows)
        push!(holds_adjoints(levels, lane) ? tested.adjoints : tested.tangents, shadows[lane])
    end
    return assume_constant!(site, tape, refusal, tested)
end

# The run time sees only the record sweep of a builtin's call, which has no shadows to test.
require_constant(::RecordedSite, ::Tape, ::Refusal, ::Vector{Any}) = nothing

"The same for every constant that has a shadow, and for what other tasks have been sent."
function require_constants(site::BoxedSite, tape::Tape, refusal::Refusal)
    (; shared) = tape
    lanes = Any[]
    @lock shared.lock for lane in 1:(site.width)
        shadows = collect(Any, values(shadow_table(shared, lane)))
        append!(shadows, shared.outside.sent[lane:(site.width):end])
        for (place, boxes) in shared.places
            place isa GlobalRef && lane < length(boxes) && push!(shadows, boxes[1 + lane])
        end
        push!(lanes, shadows)
    end
    return require_constant(site, tape, refusal, lanes)
end

require_constants((; site)::RecordedSite, ::Tape, refusal::Refusal) = refuse(site, refusal.hint, refusal.message)

# The operands are `call_watched, require_constant, refusal, x`.
function watched_call(::typeof(require_constant), site::BoxedSite, tape::Tape, operands::Operands)
    require_constant(site, tape, operands[3]::Refusal, shadows_at(operands, 4))
    return constant_result(site, tape, nothing)
end

function watched_call(f::typeof(require_constant), (; site)::RecordedSite, ::Tape, ::Operands)
    return Recorded(nothing, (reader, pushed) -> watched_call(f, site, reader, pushed))
end
