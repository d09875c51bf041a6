# Programs in everyday styles. None is tuned, and none should need to be.

using LinearAlgebra, SparseArrays, Statistics, Random

const STYLES = Any[]

program(name::String, f::Function, x::Vector{Float64}) = push!(STYLES, (; name, f, x))

# Small calls, as in a sampler or an optimiser.
program("tiny_polynomial", x -> (1 - x[1])^2 + 100 * (x[2] - x[1]^2)^2 + exp(x[3]), spread(3))
const EFFECTS, ERRORS = 8 .+ spread(8, 10), 12 .+ spread(8, 3)
function schools(x)
    θ = x[1] .+ exp(x[2]) .* x[3:end]
    return -sum(abs2, x[3:end]) / 2 - sum(abs2, (EFFECTS .- θ) ./ ERRORS) / 2 - log1p(exp(2x[2]) / 25)
end
program("tiny_hierarchical", schools, spread(10))

# Reductions.
program("sum", sum, spread(1000))
program("reductions", x -> sum(abs2, x) + dot(x, x) * maximum(x) + prod(v -> 1 + v / 100, x), spread(1000))
program("statistics", x -> var(x) + std(view(x, 1:2:length(x))) + mean(abs, x), spread(5000))
function softmax_columns(x)
    X = reshape(x, 10, :)
    E = exp.(X .- maximum(X; dims = 1))
    return sum(abs2, E ./ sum(E; dims = 1))
end
program("softmax_columns", softmax_columns, spread(5000))

# Code that allocates as it goes.
function runge_kutta(x)
    rate(u) = [x[1] * (u[2] - u[1]), u[1] * (x[2] - u[3]) - u[2], u[1] * u[2] - x[3] * u[3]]
    u, h = [1.0, 0.5, 0.2], 1.0e-3
    for _ in 1:500
        a = rate(u)
        b = rate(u + h / 2 * a)
        c = rate(u + h / 2 * b)
        u += h / 6 * (a + 2b + 2c + rate(u + h * c))
    end
    return sum(abs2, u)
end
program("allocating_steps", runge_kutta, [10.0, 28.0, 2.7])
function sliced(x)
    u = x
    for _ in 1:50
        u = vcat(u[1], u[2:end - 1] + 0.1 * (u[1:end - 2] - 2u[2:end - 1] + u[3:end]) .* u[2:end - 1], u[end])
    end
    return sum(abs2, u)
end
program("slices", sliced, 1 .+ spread(1000, 0.1))
function history(x)
    states = [copy(x)]
    for _ in 1:1000
        push!(states, states[end] .+ 0.01 .* sin.(states[end]))
    end
    return sum(s -> s[1] * s[end], states)
end
program("saved_states", history, spread(8))
function pair_distances(x)
    P = collect(eachcol(reshape(x, 3, :)))
    return sum(1 / (0.1 + norm(p - q .+ 0.01)) for p in P, q in P)
end
program("pair_distances", pair_distances, spread(150))

# Linear algebra on small and constant matrices.
function small_products(x)
    A, M = reshape(x, 4, 4), Matrix(1.0I, 4, 4)
    for _ in 1:300
        M = A * M + I
    end
    return tr(M)
end
program("small_products", small_products, spread(16, 0.2))
const READINGS = reshape(spread(400), 2, :)
function kalman(x)
    F, H, m, P, total = 0.5I + reshape(x[1:16], 4, 4), reshape(x[17:24], 2, 4), zeros(4), Matrix(1.0I, 4, 4), 0.0
    for y in eachcol(READINGS)
        m, P = F * m, F * P * F' + 0.1I
        S, r = H * P * H' + I, y - H * m
        K = P * H' / S
        m, P, total = m + K * r, P - K * H * P, total + logdet(S) + dot(r, S \ r)
    end
    return total
end
program("kalman_filter", kalman, spread(24, 0.2))
const DESIGN, LABELS = reshape(spread(200_000), :, 20), spread(10_000) .> 0
program("regression", x -> (η = DESIGN * x; sum(log1p.(exp.(η)) .- LABELS .* η)), spread(20, 0.1))
const WIDE, TARGETS = reshape(spread(2_000_000), :, 100), spread(20_000)
program("least_squares", x -> sum(abs2, WIDE * x - TARGETS), spread(100, 0.1))
const SAMPLES = [spread(3) for _ in 1:100_000]
function minibatch(x)
    h = SAMPLES[1]
    for i in 2:50
        h = tanh.(x .* h .+ SAMPLES[i])
    end
    return sum(h)
end
program("minibatch", minibatch, spread(3))
const BATCH = reshape(spread(64 * 64), 64, :)
function layers(x)
    h = BATCH
    for l in 0:2
        h = max.(
            reshape(view(x, l * 4160 + 1:l * 4160 + 4096), 64, 64) * h .+ view(x, l * 4160 + 4097:(l + 1) * 4160),
            0,
        )
    end
    return sum(abs2, h)
end
program("dense_layers", layers, spread(3 * 4160, 0.2))
const GRID = spdiagm(
    -50 => fill(-1.0, 2450),
    -1 => fill(-1.0, 2499),
    0 => fill(4.0, 2500),
    1 => fill(-1.0, 2499),
    50 => fill(-1.0, 2450),
)
function sparse_steps(x)
    u, r = copy(x), similar(x)
    for _ in 1:30
        mul!(r, GRID, u)
        u .-= 0.1 .* r ./ (1 .+ u.^2)
    end
    return dot(u, u)
end
program("sparse_steps", sparse_steps, spread(2500, 0.3))
program("sparse_assembly", x -> sum(abs2, (GRID + spdiagm(0 => 2 .+ x) + 0.5 * x[1] * GRID) * x), spread(2500, 0.3))

# Objects.
mutable struct Particle
    position::NTuple{2, Float64}
    velocity::NTuple{2, Float64}
    steps::Int
end
function particles(x)
    swarm = [Particle((x[i], x[i + 1]), (0.0, 0.1), 0) for i in 1:2:length(x)]
    for _ in 1:40, p in swarm
        p.velocity = p.velocity .- 0.1 .* p.position ./ (1 + sum(abs2, p.position))
        p.position = p.position .+ 0.1 .* p.velocity
        p.steps += 1
    end
    return sum(p -> p.position[1]^2, swarm)
end
program("mutable_objects", particles, spread(1000))
function ledger(x)
    totals = Dict{Int, Float64}()
    for (i, v) in enumerate(x)
        totals[i % 97] = get(totals, i % 97, 0.0) * 0.9 + v^2
    end
    return sum(abs2, values(totals))
end
program("dictionary", ledger, spread(5000))
program("sorting", x -> dot(sort(x), 1:length(x)) + median(x), spread(2000))
halves(x, a, b) = a == b ? x[a] : (m = (a + b) ÷ 2; hypot(halves(x, a, m), halves(x, m + 1, b)))
program("recursion", x -> halves(x, 1, length(x)), spread(4096))
function complex_numbers(x)
    z = complex.(x, reverse(x))
    return sum(abs2, cumsum(z .* conj.(circshift(z, 1)) ./ (2 .+ z)))
end
program("complex_numbers", complex_numbers, spread(2000))
const GAPS = [i % 7 == 0 ? missing : sin(i) for i in 1:5000]
program("missing_values", x -> sum(abs2, skipmissing(GAPS .- x)), spread(5000))
program(
    "random_draws",
    x -> (rng = Xoshiro(1); sum(_ -> max(x[1] * exp(x[2] * randn(rng)) - 1, 0), 1:5000)),
    [1.1, 0.3],
)

# Types that are known only at run time.
abstract type Force end
for (name, law) in zip((:Spring, :Drag, :Well, :Wall, :Wave), (:(v * v), :(abs(v)), :(v^4 - v^2), :(exp(v)), :(cos(v))))
    @eval struct $name <: Force
        k::Float64
    end
    @eval energy(force::$name, v) = force.k * $law
end
const FORCES = Force[(Spring, Drag, Well, Wall, Wave)[mod1(i, 5)](1 + i / 1000) for i in 1:2000]
program("abstract_elements", x -> sum(i -> energy(FORCES[i], x[i]), eachindex(x)), spread(2000))
struct Settings
    rate
    table
    steps
end
function untyped(settings, x)
    s = 0.0
    for i in 1:settings.steps
        s += settings.rate * x[i]^2 * settings.table[i]
    end
    return s
end
const SETTINGS, LARGE_SETTINGS = Ref{Any}(Settings(0.3, spread(1000), 1000)),
    Ref{Any}(Settings(0.3, spread(4_000_000), 100))
program("untyped_fields", x -> untyped(SETTINGS[], x), spread(1000))
program("large_constant", x -> untyped(LARGE_SETTINGS[], x), spread(100))
observations = spread(20_000)
program("untyped_global", x -> sum(abs2, observations .- x[1] .* tanh.(x[2] .* observations)), [0.7, 0.4])
function boxed(x)
    total = 0.0
    foreach(v -> total += v * v, x)
    return total
end
program("boxed_capture", boxed, spread(1000))
function guarded(x)
    s = 0.0
    for v in x
        try
            s += log(2 + v) * sqrt(2 + v)
        catch e
            e isa DomainError || rethrow()
        end
    end
    return s
end
program("try_in_loop", guarded, spread(2000))

# Tasks, and a rule in a hot loop.
function threaded(x)
    u, v = copy(x), zero(x)
    for _ in 1:10
        let u = u, v = v
            Threads.@threads for i in 2:length(u) - 1
                v[i] = u[i] + 0.1 * u[i] * (u[i - 1] - 2u[i] + u[i + 1])
            end
        end
        u, v = v, u
    end
    return sum(abs2, u)
end
program("threaded_stencil", threaded, 1 .+ spread(50_000, 0.1))
softplus(v) = log1p(exp(v))
EnzymeRules.@easy_rule(softplus(v::Float64), (1 / (1 + exp(-v)),))
program("scalar_rule", x -> sum(softplus, x), spread(2000))
