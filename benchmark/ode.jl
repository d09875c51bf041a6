# Times the gradient of a fit of the Lotka-Volterra equations to 101 observations, as in SciML's tutorial.
#
#     JULIA_LOAD_PATH=@:test/ecosystem:@stdlib scripts/julia benchmark/ode.jl

using EnzymeRS, OrdinaryDiffEqTsit5, SciMLBase

include("timing.jl")

function predators!(du, u, p, t)
    du[1] = p[1] * u[1] - p[2] * u[1] * u[2]
    du[2] = p[4] * u[1] * u[2] - p[3] * u[2]
    return nothing
end

const PROBLEM = ODEProblem(predators!, [1.0, 1.0], (0.0, 10.0), [1.5, 1.0, 3.0, 1.0])
const GUESS = [1.4, 1.1, 2.9, 0.9]

predict(p) = Array(solve(remake(PROBLEM; p), Tsit5(); saveat = 0.1))

const OBSERVED = predict(PROBLEM.p)

misfit(p) = sum(abs2, predict(p) .- OBSERVED)
slope() = Base.invokelatest(gradient, Reverse, misfit, GUESS)

start = ccall(:clock, Clong, ())
slope()
first_call = (ccall(:clock, Clong, ()) - start) / 1.0e6
plain, both = least_times(() -> misfit(GUESS), slope)
print_header("Problem", "First gradient (s)", "Loss (µs)", "Gradient (µs)", "Ratio")
print_row("Lotka-Volterra", first_call, 1.0e6plain, 1.0e6both, both / plain)
