# Two foils, one behind the other, that heave and pitch.

include("flow.jl")

"A rounded plate at one instant. It turns about its leading edge, at `(x, y)`."
struct Foil{T}
    chord::T
    x::T
    y::T
    sine::T
    cosine::T
    climb::T
    spin::T
end

const HALF_THICKNESS = 0.9

"The signed distance from the foil to a point, and the foil's velocity there."
function (foil::Foil{T})(x::T, y::T) where {T}
    dx, dy = x - foil.x, y - foil.y
    along, across = foil.cosine * dx + foil.sine * dy, foil.cosine * dy - foil.sine * dx
    beyond = along - clamp(along, 0, foil.chord)
    # The small term rounds the kink on the centre line.
    distance = sqrt(beyond^2 + across^2 + T(0.01)) - T(HALF_THICKNESS)
    return distance, -foil.spin * dy, foil.climb + foil.spin * dx
end

function is_near(foil::Foil, x, y)
    return -4 < x - foil.x < foil.chord + 4 && abs(y - foil.y) < foil.chord / 2 + 4
end

"The experiment. `chord` is in cells, and the domain is 6 by 3 chords."
Base.@kwdef struct Tandem
    chord::Int = 16
    reynolds::Float64 = 500.0
    strouhal::Float64 = 0.35
    # The amplitudes, in chords and in radians.
    heave::Float64 = 0.5
    pitch::Float64 = 0.45
    periods::Float64 = 1.75
    tolerance::Float64 = 1.0e-3
end

period(tandem::Tandem) = 2tandem.heave * tandem.chord / tandem.strouhal

"Both foils at a time. The rear one leads the front one by `phase`."
function foils(tandem::Tandem, phase::T, time::T) where {T}
    chord, frequency = T(tandem.chord), T(2π / period(tandem))
    heave, pitch = T(tandem.heave) * chord, T(tandem.pitch)
    return map((T(0.9), T(2.9)), (zero(T), phase)) do position, lead
        s, c = sincos(frequency * time + lead)
        climb, spin = heave * frequency * c, pitch * frequency * s
        y = 3chord / 2 + heave * s
        return Foil(chord, position * chord, y, sincos(-pitch * c)..., climb, spin)
    end
end

"Runs the flow. Returns the thrust coefficient of the pair over the last period, and the flow."
function simulate(tandem::Tandem, phase::T) where {T}
    flow, cycle = Flow((6tandem.chord, 3tandem.chord), T(tandem.chord / tandem.reynolds)), T(period(tandem))
    stop, impulse = T(tandem.periods) * cycle, zero(T)
    while flow.time < stop
        step = stable_step(flow)
        gained = advance!(flow, foils(tandem, phase, flow.time + step), step, tandem.tolerance)
        # A smooth window keeps the mean from jumping when a step crosses its ends.
        impulse += 2sinpi(clamp((stop - flow.time) / cycle, 0, 1))^2 * gained
    end
    return 2impulse / (cycle * tandem.chord), flow
end

mean_thrust(phase, tandem::Tandem) = first(simulate(tandem, phase))
