# Checks and times one kernel on a device.

const ROUNDS = 21
const TOLERANCE = 1.0e-3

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
    rng, step = Xoshiro(1), 1.0e-6
    inputs, direction = ([rand(rng, Float32, n) for n in case.inputs] for _ in 1:2)
    seed = rand(rng, Float32, case.outputs)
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
    results = [arrays[1] => problem.value]
    if is_forward
        push!(results, shadows[1] => problem.tangent)
    elseif mode !== nothing
        append!(results, map(Pair, shadows[2:end], problem.gradient))
    end
    worst = maximum(((found, wanted),) -> deviation(download(device, found), wanted), results)
    free_all!(device)
    return (; kernel, seconds = sort(times)[cld(ROUNDS, 2)], deviation = worst)
end
