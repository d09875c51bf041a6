# Two foils flap in a stream, one behind the other. At which phase does the rear one gain the most
# from the wake of the front one? Each slope is a reverse sweep through a whole flow simulation.
#
#     scripts/julia examples/tandem_foils.jl [picture.svg]

using EnzymeRS, Printf

include("tandem_foils/foils.jl")
include("tandem_foils/picture.jl")

const LONGEST_MOVE = 0.8f0

function evaluate(tandem::Tandem, phase::Float32)
    (; derivs, val) = gradient(ReverseWithPrimal, mean_thrust, phase, Const(tandem))
    return (; phase, thrust = val, slope = derivs[1])
end

"A secant step towards zero slope where the curve bends down, and otherwise a full step uphill."
function next_move(history::Vector)
    now, before = history[end], history[max(end - 1, 1)]
    curvature = (now.slope - before.slope) / (now.phase - before.phase)
    move = curvature < 0 ? -now.slope / curvature : copysign(LONGEST_MOVE, now.slope)
    return clamp(move, -LONGEST_MOVE, LONGEST_MOVE)
end

function optimise(tandem::Tandem, phase::Float32; iterations::Int = 10)
    history = NamedTuple[]
    println("iteration    phase   thrust    slope   seconds")
    for iteration in 1:iterations
        seconds = @elapsed point = Base.invokelatest(evaluate, tandem, phase)
        push!(history, point)
        row = (iteration, rad2deg(phase), point.thrust, point.slope, seconds)
        @printf("%9d %7.1f° %8.4f %8.4f %9.1f\n", row...)
        flush(stdout)
        move = next_move(history)
        abs(move) < deg2rad(0.5) && break
        phase += move
    end
    return history
end

function main(path::String = "tandem_foils.svg")
    tandem = Tandem()
    # The time loop is checkpointed at this size of the tape. By default it would take half of the free memory.
    EnzymeRS.set_tape_limit!(500.0e6)
    println("Maximising the mean thrust of two flapping foils. The first iteration compiles.")
    history = optimise(tandem, Float32(π / 2))
    open(io -> write_picture(io, tandem, history), path, "w")
    return println("Wrote ", abspath(path))
end

main(ARGS...)
