# Checks reverse mode. With a random seed `w` and a random direction `v`, the adjoints dotted with `v` must equal `w`
# dotted with the finite differences along `v`.

"Calls `f` and gives a weighted sum of its result, if that is a number or an array of them."
struct Weighted{F}
    f::F
end

(weighted::Weighted)(args::Vararg{Any, N}) where {N} = weighted_sum(weighted.f(args...), 1)

weighted_sum(_, ::Int) = 0.0
weighted_sum(y::FloatNumber, i::Int) = sin(1.7i) * real(y) + cos(2.3i) * imag(y)
weighted_sum(::Tuple{}, ::Int) = 0.0
weighted_sum(y::Tuple, i::Int) = weighted_sum(y[1], i) + weighted_sum(Base.tail(y), i + 100)

function weighted_sum(y::AbstractArray, i::Int)
    total = 0.0
    for entry in y
        total += weighted_sum(entry, i += 1)
    end
    return total
end

function with_scalar_result(trial::Trial, @nospecialize(y))
    y isa Float && return trial
    return Trial(Weighted(trial.f), trial.values, trial.varied, trial.rtol, trial.step, trial.rng)
end

"""
Adds random seeds to `parts`, the shadows of the result and of the varied arguments, and returns the seeds. A part with
boxed floats gets zeros, since a box must not be replaced between the sweeps.
"""
function seed_parts!(trial::Trial, parts::Vector{Any})
    counted, seeded, seeds = IdSet{Any}(), IdSet{Any}(), Vector{Float64}[]
    for (i, part) in enumerate(parts)
        push!(seeds, rand(trial.rng, length(floats_of(part, counted))) .- 0.5)
        # The function cannot write to an immutable argument, so that gets zeros too.
        (is_tree(typeof(part)) && (i == 1 || !has_inline_floats(typeof(part)))) ||
            i == 1 && part isa Float ||
            fill!(seeds[i], 0)
        parts[i] = add_floats!(part, seeds[i], seeded)
    end
    return seeds
end

"Runs split reverse mode with random seeds. Returns the primal outputs, each lane's seeds, and `(d1, ..., dn)`."
function split_sweeps(trial::Trial, args::Vector, values::Vector{Any}, lanes::Vector{Vector{Any}})
    f, width = annotate(trial.f), length(lanes)
    R = typeof(trial.f(deepcopy(trial.values)...))
    RA = guess_activity(R, Reverse).name.wrapper
    mode = ReverseSplitWidth(ReverseSplitWithPrimal, Val(width))
    forward, backward = autodiff_thunk(mode, typeof(f), RA, map(typeof, args)...)
    tape, y, shadow = forward(f, args...)
    found, results, seeds = outputs_of(trial, y, values), Any[], Vector{Vector{Float64}}[]
    for lane in 1:width
        given = shadow === nothing ? make_zero(y) : width == 1 ? shadow : shadow[lane]
        parts = Any[RA <: Mixed ? given[] : given, lanes[lane][trial.varied]...]
        push!(seeds, seed_parts!(trial, parts))
        push!(results, RA <: Mixed ? (given[] = parts[1]) : parts[1])
    end
    # Overwriting the values with NaN exposes a rule that has kept a reference where it needed a copy.
    replace_floats!(Returns(NaN), Any[x for x in Any[y, values[trial.varied]...] if is_tree(typeof(x))])
    seed = RA <: Active ? (width == 1 ? results[1] : Tuple(results),) : ()
    return found, seeds, backward(f, args..., seed..., tape)[1]
end

function combined_sweeps(trial::Trial, args::Vector, values::Vector{Any}, lanes::Vector{Vector{Any}})
    derivatives, y = autodiff(ReverseWithPrimal, annotate(trial.f), Active, args...)
    found = outputs_of(trial, y, values)
    return found, [pushfirst!(zero.(found[2:end]), [1.0])], derivatives
end

function check_adjoints(trial::Trial, mode::Symbol)
    values, width = deepcopy(trial.values), mode === :batched_reverse ? 2 : 1
    lanes = zero_lanes(values, width)
    args = trial_arguments(trial, values, lanes, Reverse)
    sweeps = mode === :reverse ? combined_sweeps : split_sweeps
    found, seeds, derivatives = sweeps(trial, args, values, lanes)
    check_values(trial, mode, found)
    for position in trial.varied, lane in 1:width, _ in 1:(2 ÷ width)
        arg, direction = args[position], random_direction(trial, position)
        given = arg isa Active ? derivatives[position] : arg.dval
        shadow = width == 1 ? given : given[lane]
        terms = floats_of(arg isa Mixed ? shadow[] : shadow) .* direction
        tangents, noise = finite_tangents(trial, position, direction)
        expected = reduce(vcat, map((seed, tangent) -> seed .* tangent, seeds[lane], tangents))
        # The terms of either sum may cancel, so the tolerance is relative to the terms and not to the sum.
        margin = trial.rtol * magnitude(expected) + sum(noise .* magnitude.(seeds[lane]))
        what = "a weighted derivative along argument $position"
        require_close(trial, mode, what, [sum(terms)], [sum(expected)], margin)
    end
    return nothing
end
