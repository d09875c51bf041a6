# Programs as a scientist writes them: with broadcasting, views and structs, and with bounds checks on.
# Each `_case(scale)` gives arguments whose work is proportional to `scale`.

using LinearAlgebra: dot

"A Fisher equation by explicit steps, in place."
function reaction(x::Vector, steps::Int)
    u, change = copy(x), zero(x)
    for _ in 1:steps
        @views @. change[2:(end - 1)] = u[1:(end - 2)] - 2u[2:(end - 1)] + u[3:end]
        @. u += 0.2change + 0.01u * (1 - u)
    end
    return sum(abs2, u)
end

reaction_case(scale::Int) = (0.5 .+ spread(1000, 0.4), 50scale)

"A wave on a membrane whose stiffness is the argument."
function membrane(stiffness::Matrix, steps::Int)
    u, v = [exp(-hypot(i - 20, j - 30) / 5) for i in axes(stiffness, 1), j in axes(stiffness, 2)], zero(stiffness)
    for _ in 1:steps
        for j in 2:(size(u, 2) - 1), i in 2:(size(u, 1) - 1)
            v[i, j] += stiffness[i, j] * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4u[i, j])
        end
        u .+= 0.1 .* v
    end
    return sum(abs2, u)
end

membrane_case(scale::Int) = (reshape(0.5 .+ spread(64^2, 0.2), 64, 64), 20scale)

struct Particle
    position::NTuple{2, Float64}
    velocity::NTuple{2, Float64}
end

"A chain of particles with nonlinear springs."
function chain(start::Vector{Particle}, steps::Int)
    particles = copy(start)
    for _ in 1:steps
        for i in 2:length(particles)
            left, right = particles[i - 1], particles[i]
            gap = right.position .- left.position
            pull = 0.01 * (1 - 1 / sqrt(sum(abs2, gap))) .* gap
            particles[i - 1] = Particle(left.position, left.velocity .+ pull)
            particles[i] = Particle(right.position, right.velocity .- pull)
        end
        map!(p -> Particle(p.position .+ 0.01 .* p.velocity, p.velocity), particles, particles)
    end
    return sum(p -> sum(abs2, p.velocity), particles)
end

chain_case(scale::Int) = ([Particle((1.1i, y), (0.0, y)) for (i, y) in enumerate(spread(200, 0.2))], 50scale)

"The loss of a logistic regression, a column at a time."
function logistic(weights::Vector, (; features, labels))
    loss = sum(zip(eachcol(features), labels)) do (column, label)
        return log1p(exp(-label * sum(i -> weights[i] * column[i], eachindex(column))))
    end
    return loss + dot(weights, weights)
end

function logistic_case(scale::Int)
    return (spread(50, 0.3), (features = reshape(spread(50 * 1000scale), 50, :), labels = sign.(spread(1000scale))))
end

"Runge-Kutta steps of coupled pendulums, which allocate each stage."
function pendulums(angles::Vector, steps::Int)
    rate(u) = sin.(circshift(u, 1) .- u) .+ cos.(u)
    u = angles
    for _ in 1:steps
        k1 = rate(u)
        k2 = rate(u + 0.005k1)
        u = u + 0.01k2
    end
    return sum(u)
end

pendulums_case(scale::Int) = (spread(500), 20scale)

const IDIOMATIC = [
    (f = reaction, arguments = reaction_case),
    (f = membrane, arguments = membrane_case),
    (f = chain, arguments = chain_case),
    (f = logistic, arguments = logistic_case),
    (f = pendulums, arguments = pendulums_case),
]
