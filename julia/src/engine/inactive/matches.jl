# Refuses a shortcut that is decided by a test somewhere else, for the core's `derive/shortcuts/matches.rs`.
#
# Each *match*, which is an exact test that has held, reports a witness. A shortcut later reports on which matches it relies.
# Their witnesses must have no derivative, which is tested as in `unknown_derivatives.jl`.

"A pullback that marks the adjoints of a witness, if a shortcut has relied on the match with this `number`."
struct MatchAdjoints
    number::Int
    marking::UnknownAdjoints
end

function ((; number, marking)::MatchAdjoints)(tape::Tape)
    (; relied_on) = tape.shared.matches
    return 0 in relied_on || number in relied_on ? marking(tape) : nothing
end

function note_match!(site::BoxedSite, tape::Tape, refusal::Refusal, operands::Operands)
    number = @lock tape.shared.lock tape.shared.matches.count += 1
    return update_shadows(tape, operands) do tape, operands
        (; matches, lock), (; tangents, adjoints) = tape.shared, sorted_lanes(site, shadows_at(operands, 1))
        is_moving = !are_zero(nothing, tangents)
        # Each push sweep of split forward mode passes the same matches again.
        @lock lock (is_moving || matches.last_moving >= number) && (matches.last_moving = is_moving ? number : 0)
        marking = UnknownAdjoints(site, refusal, FloatParts(adjoints, false))
        return isempty(adjoints) ? nothing : push!(tape.pullbacks, MatchAdjoints(number, marking))
    end
end

"""
Notes that a shortcut relies on the matches after the first `earlier`, if those have decided a boxed `Bool`. For a negative
number it relies on all of them, with those that the replay of a checkpointed loop will number anew.
"""
function rely_on_matches!(site::BoxedSite, tape::Tape, refusal::Refusal, earlier::Int)
    (; matches, lock) = tape.shared
    matches.boxed > earlier || return nothing
    @lock lock union!(matches.relied_on, earlier < 0 ? (0:0) : ((earlier + 1):(matches.count)))
    return update_shadows(tape, nothing) do tape, _
        return tape.shared.matches.last_moving > max(earlier, 0) ? refuse(site, refusal) : nothing
    end
end
