# Checks and times one kernel on a device.

const ROUNDS = 21
const TOLERANCE = 1.0e-3

"The cases whose times are of interest, for `n` elements."
function large_cases(n::Int)
    return merge(
        cases(; n, threads = 256, order = 1024, tile = 16),
        workloads(; n, threads = 256, columns = 256, tiles = 8),
    )
end

# No two threads of these use the same element.
const ELEMENTWISE = (:map, :loop, :shuffle, :softmax, :divergent)

function modes(name::Symbol)
    all = ("primal" => nothing, "forward" => Forward, "reverse" => Reverse)
    return name in ELEMENTWISE ? (all..., "elementwise" => set_elementwise(Reverse)) : all
end

"A float from 0 to 1 that looks random. `check.c` computes the same, so that inputs need no files."
function uniform(seed::Int, index::Int)::Float32
    bits = UInt64(seed << 32 + index) * 0x9e3779b97f4a7c15
    return Float32(((bits ⊻ bits >> 32) * 0xd6e8feb86659fd93) >> 40) / 2^24
end

"The seed of the `k`th array that has this role in a `Problem`."
seed_of(role::Symbol, k::Int)::Int = 3k + (input = 0, direction = 1, seed = 2)[role]

"The inputs of a case, and what the host makes of them in `Float64`."
struct Problem
    inputs::Vector{Vector{Float32}}
    direction::Vector{Vector{Float32}}
    seed::Vector{Float32}
    value::Vector{Float64}
    # By finite differences.
    tangent::Vector{Float64}
    # By reverse mode on the plain function.
    gradient::Vector{Vector{Float64}}
end

function weighted(reference::F, seed::Vector{Float64}, inputs::Tuple, constants::Tuple) where {F}
    return dot(seed, reference(inputs..., constants...))
end

function Problem(case::Case)
    random(role::Symbol, counts::Vector{Int}) = [uniform.(seed_of(role, k), 1:n) for (k, n) in enumerate(counts)]
    inputs, direction, step = random(:input, case.inputs), random(:direction, case.inputs), 1.0e-6
    seed = only(random(:seed, [case.outputs]))
    moved(t) = Tuple(x .+ t .* v for (x, v) in zip(inputs, direction))
    reference(t) = case.reference(moved(t)..., case.constants...)
    gradient = [zeros(n) for n in case.inputs]
    autodiff(
        Reverse,
        weighted,
        Active,
        Const(case.reference),
        Const(Float64.(seed)),
        Duplicated(moved(0.0), Tuple(gradient)),
        Const(case.constants),
    )
    tangent = (reference(step) - reference(-step)) / 2step
    return Problem(inputs, direction, seed, reference(0.0), tangent, gradient)
end

"The largest error of an element, relative to its magnitude plus the mean magnitude."
function deviation(found::Vector{Float32}, wanted::Vector{Float64})::Float64
    typical = sum(abs, wanted) / length(wanted)
    return maximum(i -> abs(found[i] - wanted[i]) / (abs(wanted[i]) + typical), eachindex(wanted))
end

function primal_kernel(f::F, args::Vararg{Any, N}) where {F, N}
    f(args...)
    return nothing
end

"The kernel and its arguments for a mode, or the primal kernel for `nothing`."
function kernel_call(device, case::Case, mode, arrays::Vector, shadows::Vector)::Tuple
    args = annotations(with_constants_on(device, case), NVPTX(), arrays, shadows)
    mode === nothing && return (primal_kernel, case.kernel, map(a -> a.val, args)...)
    return (derivative_kernel, mode, case.kernel, args...)
end

"Each array that a kernel computes in this mode, and what it should hold."
function results(problem::Problem, mode, arrays::Vector, shadows::Vector)::Vector
    value = [arrays[1] => problem.value]
    mode isa ForwardMode && return [value; shadows[1] => problem.tangent]
    return mode === nothing ? value : [value; map(Pair, shadows[2:end], problem.gradient)]
end

"""
Compares the results of a kernel with the host's, and gives its median time.
Each launch starts from the same data.
"""
function measure(device, case::Case, mode, problem::Problem)
    (; inputs, direction, seed) = problem
    is_forward, blank = mode isa ForwardMode, zero(seed)
    given = is_forward ? [[blank]; direction] : [[seed]; map(zero, inputs)]
    arrays, shadows, originals = (
        [upload(device, a) for a in list]
        for list in ([[blank]; inputs], given, [[blank]; given])
    )
    kernel = load_kernel(device, kernel_call(device, case, mode, arrays, shadows)...)
    times = map(1:ROUNDS) do _
        foreach((to, from) -> copy_within!(device, to, from), [arrays[1:1]; shadows], originals)
        return launch(device, kernel, case)
    end
    worst = maximum(
        ((found, wanted),) -> deviation(download(device, found), wanted),
        results(problem, mode, arrays, shadows),
    )
    free_all!(device)
    return (; kernel, seconds = sort(times)[cld(ROUNDS, 2)], deviation = worst)
end
