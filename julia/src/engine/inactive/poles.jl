# The calls by which a derivative reports that it may have lost a slope at a pole. The core's `julia/watches.rs` makes
# them, and marks the derivatives that the loss would change. Those marks are found as in `unknown_derivatives.jl`.
#
# Rules (`rules/poles.jl`) and GPU kernels are not part of that code, so the engine reports for them.

const LOST_POLE = Refusal(
    "the infinity of a pole, such as `log(0)`, is made finite again where its slope cannot be followed",
    "Write the formula without the pole, as `w * exp(l)` for `exp(log(w) + l)`, or move away from the zero. If that zero needs no derivative, pass it through `EnzymeRS.ignore_derivatives`.",
)

"The value of an event that has happened."
const HAPPENED = reinterpret(Float64, mark_bits(Float64, POLE_MARK) << (mantissa_width(Float64) - 7))

function note_event!(tape::Tape, event::Symbol, failure::EnzymeRSError)
    (; poles, unknown) = tape.shared
    @lock tape.shared.lock begin
        if poles.failure === nothing
            poles.failure = failure
            push!(unknown, failure)
        end
        setfield!(poles, event, HAPPENED)
    end
    # One sweep reports only one of the two, unless it has had no way to mark a derivative.
    return isnan(poles.pole) && isnan(poles.absorber) ? throw(poles.failure) : nothing
end

function note_event!(tape::Tape, event::Symbol, site::BoxedSite, (; message, hint)::Refusal = LOST_POLE)
    return note_event!(tape, event, EnzymeRSError(message; hint, site.frames))
end

has_happened(tape::Tape, event::Symbol) = isnan(getfield(tape.shared.poles, event)::Float64)

note_pole!(tape::Tape, failure::EnzymeRSError) = note_event!(tape, :pole, failure)
note_absorber!(tape::Tape, failure::EnzymeRSError) = note_event!(tape, :absorber, failure)
note_loss!(tape::Tape, failure::EnzymeRSError) = note_event!(tape, :loss, failure)
note_infinity!(tape::Tape, _ = nothing) = (tape.shared.poles.infinity = HAPPENED; nothing)

marks_poles(@nospecialize(object)) = object === note_pole! || object === note_absorber! || object === note_loss!

"Call this before the host reads floats from a device in forward mode, where it does not wait for each launch."
@inline function fetch_launch_events!(tape::Tape)
    launches = tape.shared.poles.launches
    launches === nothing || call_rarely(launches, tape)
    return nothing
end

"""
What `run_sweeps` takes in place of a tape for a kernel that the host emulates. The sweeps then take a tape of their own
if they need one, and this carries an event to it and back.
"""
mutable struct Relay
    const event::Symbol
    const has_infinity::Bool
    has_happened::Bool
end

function enter_launch!(tape::Tape, relay::Relay)
    relay.has_happened && setfield!(tape.shared.poles, relay.event, HAPPENED)
    return relay.has_infinity ? note_infinity!(tape) : nothing
end

function leave_launch!(tape::Tape, relay::Relay, shadows::Tuple)
    (; poles, unknown) = tape.shared
    relay.has_happened |= poles.failure !== nothing
    # The launching call knows only the mark of a pole.
    has_other_marks = length(unknown) > (poles.failure !== nothing)
    return relay.event === :pole && has_other_marks ? check_unmarked(tape, Any[shadows]) : nothing
end
