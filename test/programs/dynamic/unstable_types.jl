# Programs whose types or data flow are known only at run time.

using Logging, Printf, Random, Test, Main.Support

# Numbers, arrays and labels in one Vector{Any}.
function any_vector(x)
    items = []
    push!(items, x[1], 2, "label", x[2:3], x[4] * x[1], (x[2], 1))
    total = 0
    for item in items
        item isa String && continue
        total += sum(abs2, item) * x[3]
    end
    return total
end
@testset "any_vector" check_gradient(any_vector, [0.7, -1.1, 0.4, 1.6])

# Fields without types, or with abstract types.
struct Reactor
    rate::Real
    feed::AbstractVector
    law
end
conversion(r::Reactor) = sum(c -> r.law(r.rate * c), r.feed)
function abstract_fields(x)
    a = Reactor(x[1], x[2:4], tanh)
    b = Reactor(2, view(x, 3:4), c -> c / (1 + x[1] * c))
    return conversion(a) * conversion(b)
end
@testset "abstract_fields" check_gradient(abstract_fields, [0.9, 0.3, 1.2, 0.6])

# Dispatch over a vector with an abstract element type.
abstract type Shape end
struct Disc <: Shape
    r::Float64
end
struct Rect <: Shape
    w::Float64
    h::Float64
end
struct Ring <: Shape
    outer::Disc
    inner::Disc
end
struct Strips <: Shape
    widths::Vector{Float64}
    h::Float64
end
struct Dot <: Shape end
area(s::Disc) = π * s.r^2
area(s::Rect) = s.w * s.h
area(s::Ring) = area(s.outer) - area(s.inner)
area(s::Strips) = sum(s.widths) * s.h
area(::Dot) = 0
function total_area(x)
    shapes = Shape[Disc(x[1]), Rect(x[2], x[3]), Dot(), Ring(Disc(x[4]), Disc(x[1])), Strips(x, x[2])]
    return sqrt(sum(area, shapes))
end
@testset "abstract_dispatch" check_gradient(total_area, [0.5, 1.2, 0.8, 1.5])

# Data and settings in globals that are not constant.
observed = [1.0, 0.4, -0.3, -0.9]
penalty = 0.25
script_loss(x) = sum((x.^2 .- observed).^2) + penalty * sum(abs2, x)
@testset "nonconst_global" check_gradient(script_loss, [0.6, -0.8, 0.5, 1.1])

# A global is assigned, then read by another function.
temperature = 1.0
boltzmann(E) = exp(-E / temperature)
function partition(x)
    global temperature = x[1]^2
    return log(sum(boltzmann, x[2:end]))
end
@testset "global_assigned" check_gradient(partition, [1.2, 0.3, 0.9, 1.7])

# A preallocated global workspace holds intermediate values.
const WORK = zeros(5)
@noinline function load_work!(x)
    for i in eachindex(x)
        WORK[i] = sin(x[i]) * i
    end
end
function global_workspace(x)
    load_work!(x)
    return sum(WORK[i] * x[end + 1 - i] for i in eachindex(x))
end
@testset "global_workspace" check_gradient(global_workspace, [0.2, 0.9, -0.4, 1.3, -1.0])

# The function is a closure over its own scratch array.
function make_objective(n)
    scratch = zeros(n)
    return function (x)
        scratch .= x.^2 .- 1
        return sum(abs2, scratch) + scratch[1] * x[2]
    end
end
@testset "captured_workspace" check_gradient(make_objective(3), [0.4, 1.5, -0.7])

# Captured variables that are reassigned.
function boxed_capture(x)
    balance = 0
    rate = x[1]
    deposit(v) = (balance = balance * (1 + rate) + v)
    for v in x[2:end]
        deposit(v)
        rate = 0.9rate
    end
    return balance
end
@testset "boxed_capture" check_gradient(boxed_capture, [0.05, 1.0, 2.0, -0.5, 1.5])

# Vectors splatted into positional arguments.
gaussian(t, amp, μ, σ) = amp * exp(-(t - μ)^2 / (2σ^2))
function splatted(x)
    p = x[1:3]
    return gaussian(0.4, p...) + max(x...) * hypot(x[3:end]...) + sum(abs2, [p..., 1.0, x[5]])
end
@testset "splat_vector" check_gradient(splatted, [1.4, 0.1, 0.8, -0.6, 0.3])

# Parameters looked up by name.
function dict_params(x)
    p = Dict(:mass => x[1], :stiffness => x[2], :unused => x[1]^2)
    p[:damping] = x[3] * p[:mass]
    delete!(p, :unused)
    ω = sqrt(p[:stiffness] / p[:mass])
    return ω * get(p, :gain, 2.0) + get(p, :damping, 0.0)^2 + sum(values(p))
end
@testset "dict_parameters" check_gradient(dict_params, [1.5, 4.0, 0.3])

# A Dict that grows and rehashes while it accumulates.
function polynomial_square(x)
    terms = Dict{Int, Float64}()
    for i in eachindex(x), j in eachindex(x)
        k = i^2 + j^2
        terms[k] = get(terms, k, 0.0) + x[i] * x[j]
    end
    return sum(c^2 / k for (k, c) in terms)
end
@testset "dict_growth" check_gradient(polynomial_square, [cos(0.9i) for i in 1:9])

# Mixed settings in a Dict{String,Any}.
function dict_any(x)
    cfg = Dict("steps" => 4, "dt" => x[1], "state" => x[2:3], "name" => "decay")
    for _ in 1:cfg["steps"]
        cfg["state"] = cfg["state"] - cfg["dt"] * cfg["state"].^2
    end
    return prod(cfg["state"])
end
@testset "dict_any" check_gradient(dict_any, [0.1, 1.2, 0.7])

# An array with missing entries.
function with_missing(x)
    y = Vector{Union{Missing, Float64}}(missing, length(x))
    for i in eachindex(x)
        i % 3 == 0 || (y[i] = x[i]^2)
    end
    return sum(skipmissing(y .* x)) + sum(sin, coalesce.(y, x[1]))
end
@testset "union_missing_array" check_gradient(with_missing, [0.5, -1.2, 0.8, 1.1, -0.3, 0.9, 0.6])

# Slots that switch between Int and Float64.
function int_or_float(x)
    cells = Union{Int, Float64}[1, x[1], 3, x[2]]
    cells[1] = cells[2] * x[3]
    cells[2] = 7
    cells[3] *= cells[4]
    return sum(c -> c^2, cells)
end
@testset "union_int_float_array" check_gradient(int_or_float, [0.6, -1.4, 2.0])

# Structs come out of tuples of unknown type. Where a field is a union, the type does not say where the floats are.
struct Reading{T}
    count::Int
    level::Union{Int, Float64}
    rest::T
end
function unpacked_structs(x)
    pairs = Any[
        (Reading(i, isodd(i) ? i : x[i], (x[1] * x[i], i)), (i = i, z = complex(x[i], x[2])))
        for i in eachindex(x)
    ]
    total = 0.0
    for (reading, numbered) in pairs
        total += reading.level * reading.rest[1] + abs2(numbered.z)
    end
    return total
end
@testset "unpacked_structs" check_gradient(unpacked_structs, [0.6, -1.4, 2.0, 0.3])

# Printing and logging between the arithmetic.
function chatty(x)
    s = 1.0
    for (i, v) in enumerate(x)
        s = s * cos(v) + v
        println(devnull, "step ", i, ": s = $s")
        @printf(devnull, "%8.3f\n", v)
        @debug "progress" i s
    end
    with_logger(SimpleLogger(devnull)) do
        @info "finished" s
    end
    return s^2
end
@testset "printing_logging" check_gradient(chatty, [0.4, -0.9, 1.2])

# One variable refers to a constant array or to a computed one.
const DEFAULT_WEIGHTS = [0.2, 0.5, 0.3]
@noinline pick_weights(x, adaptive) = adaptive ? x.^2 : DEFAULT_WEIGHTS
function sometimes_constant(x)
    s = 0.0
    for v in x
        w = pick_weights(x, v > 0)
        s += v * sum(w .* x)
    end
    return s
end
@testset "constant_or_computed" check_gradient(sometimes_constant, [0.8, -0.5, 1.3])

# A container holds constant and computed arrays side by side.
function mixed_container(x)
    layers = [DEFAULT_WEIGHTS, sin.(x), x, DEFAULT_WEIGHTS]
    return sum(sum(layers[i] .* layers[i + 1]) for i in 1:3)^2
end
@testset "constant_in_container" check_gradient(mixed_container, [0.3, 1.1, -0.7])

# A linked list, reversed in place.
mutable struct Link
    value::Float64
    next::Union{Link, Nothing}
end
function linked_list(x)
    head = nothing
    for v in x
        head = Link(v^2, head)
    end
    prev = nothing
    while head !== nothing
        rest = head.next
        head.next = prev
        prev, head = head, rest
    end
    s = 0.0
    while prev !== nothing
        s = sin(s) + prev.value
        prev = prev.next
    end
    return s
end
@testset "linked_list" check_gradient(linked_list, [0.5, -0.8, 1.1, 0.3])

# An expression tree evaluated by recursion.
struct Call
    op::Function
    args::Vector{Any}
end
evaluate(v::Number) = v
evaluate(c::Call) = c.op(map(evaluate, c.args)...)
function expression_tree(x)
    shared = Call(*, [x[1], x[2]])
    return evaluate(Call(+, [Call(sin, [shared]), Call(/, [shared, Call(exp, [x[3]])]), 2]))
end
@testset "expression_tree" check_gradient(expression_tree, [0.7, 1.3, -0.4])

# A call in the latest world age.
morse(r, depth) = depth * (1 - exp(1 - r))^2
@testset "invokelatest" check_gradient(
    x -> Base.invokelatest(morse, x[1], x[2]) + Base.invokelatest(sum, abs2, x),
    [1.4, 2.5],
)

# Reparameterised samples from a seeded generator.
function seeded_samples(x)
    rng = Xoshiro(2024)
    μ, σ = x[1], exp(x[2])
    z = μ .+ σ .* randn(rng, 50)
    return sum(v -> log1p(v^2) * rand(rng), z) / 50
end
@testset "seeded_rng" check_gradient(seeded_samples, [0.4, -0.3])
