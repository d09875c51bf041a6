# Times the gradient of a fit of the Lotka-Volterra equations to 101 observations, as in SciML's tutorial, and that of
# a long reaction-diffusion solve under a limit on the tape.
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

function reaction!(du, u, p, t)
    n = length(u)
    @inbounds for i in 2:(n - 1)
        du[i] = p[1] * (u[i - 1] - 2u[i] + u[i + 1]) + p[2] * u[i] * (1 - u[i])
    end
    du[1] = du[n] = 0
    return nothing
end

# Stability limits the step, so this takes about 5,000 of them.
const REACTION = ODEProblem(reaction!, [0.5 + 0.3sin(i / 30) for i in 1:1000], (0.0, 4.4), [1000.0, 0.2])

final_norm(p) = sum(abs2, solve(remake(REACTION; p), Tsit5(); save_everystep = false).u[end])
long_slope() = Base.invokelatest(gradient, Reverse, final_norm, REACTION.p)

EnzymeRS.set_tape_limit!(200.0e6)
start = ccall(:clock, Clong, ())
long_slope()
first_call = (ccall(:clock, Clong, ()) - start) / 1.0e6
plain, both = least_times(() -> final_norm(REACTION.p), long_slope)
print_row("1,000 cells, under 200 MB", first_call, 1.0e6plain, 1.0e6both, both / plain)
