# The calls by which a derivative reports that it may have lost a slope at a pole. The core's `julia/watches.rs` makes
# them, and marks the derivatives that the loss would change. Those marks are found as in `unknown_derivatives.jl`.

function note_event!(tape::Tape, event::Symbol, failure::EnzymeRSError)
    (; poles, unknown) = tape.shared
    @lock tape.shared.lock begin
        if poles.failure === nothing
            poles.failure = failure
            push!(unknown, failure)
        end
        setfield!(poles, event, reinterpret(Float64, mark_bits(Float64, POLE_MARK) << (mantissa_width(Float64) - 7)))
    end
    # One sweep reports only one of the two, unless it has had no way to mark a derivative.
    return isnan(poles.pole) && isnan(poles.absorber) ? throw(failure) : nothing
end

note_pole!(tape::Tape, failure::EnzymeRSError) = note_event!(tape, :pole, failure)
note_absorber!(tape::Tape, failure::EnzymeRSError) = note_event!(tape, :absorber, failure)
note_loss!(tape::Tape, failure::EnzymeRSError) = note_event!(tape, :loss, failure)

marks_poles(@nospecialize(object)) = object === note_pole! || object === note_absorber! || object === note_loss!
