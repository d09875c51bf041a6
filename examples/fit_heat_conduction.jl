# Recovers the conductivity of a rod from one late measurement of its temperature, by gradient
# descent through a simulation that updates its arrays in place.
#
#     scripts/julia examples/fit_heat_conduction.jl

using EnzymeRS, Printf

const CELLS, STEPS, TIME_STEP = 200, 2000, 0.1

"The conductivity at `position` in 0 to 1: a base level, a slope and a flaw."
function conductivity(parameters, position)
    base, slope, depth, centre = parameters
    return exp(base + slope * position - depth * exp(-((position - centre) / 0.15)^2))
end

function step!(temperature, flux, k)
    for i in eachindex(flux)
        flux[i] = k[i] * (temperature[i] - temperature[i + 1])
    end
    for i in 2:length(flux)
        temperature[i] += TIME_STEP * (flux[i - 1] - flux[i])
    end
    return temperature
end

function simulate(parameters)
    k = [conductivity(parameters, i / CELLS) for i in 1:(CELLS - 1)]
    temperature = [sinpi(8i / CELLS) for i in 1:CELLS]
    flux = similar(k)
    for _ in 1:STEPS
        step!(temperature, flux, k)
    end
    return temperature
end

misfit(parameters, measured) = sum(abs2, simulate(parameters) - measured) / CELLS

function central_difference(f, x, i; h = 1.0e-6)
    shifted(by) = [j == i ? x[j] + by : x[j] for j in eachindex(x)]
    return (f(shifted(h)) - f(shifted(-h))) / 2h
end

fastest(run) = minimum(_ -> @elapsed(run()), 1:50)
rounded(values) = join((@sprintf("%7.4f", value) for value in values), " ")

function main()
    truth, parameters = [0.3, 0.4, 0.8, 0.6], [0.0, 0.0, 0.3, 0.5]
    measured = simulate(truth)
    loss(p) = misfit(p, measured)

    slopes = only(gradient(Reverse, loss, parameters))
    println("parameter      gradient  finite difference")
    for (i, name) in enumerate(("base", "slope", "depth", "centre"))
        @printf("%-9s %13.6e %18.6e\n", name, slopes[i], central_difference(loss, parameters, i))
    end
    plain, both = fastest(() -> loss(parameters)), fastest(() -> gradient!(Reverse, slopes, loss, parameters))
    @printf("\nThe gradient takes %.2f ms, %.1f times the plain function.\n\n", 1.0e3 * both, both / plain)

    println("step     misfit     base   slope   depth  centre")
    velocity = zero(parameters)
    for step in 0:400
        (; derivs, val) = gradient(ReverseWithPrimal, loss, parameters)
        step % 50 == 0 && @printf("%4d %10.3e  %s\n", step, val, rounded(parameters))
        velocity .= 0.9 .* velocity .- 8 .* derivs[1]
        parameters .+= velocity
    end
    println("true             ", rounded(truth))
    return nothing
end

main()
