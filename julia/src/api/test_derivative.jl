# Compares every mode with finite differences. Speed does not matter here, and compile time does.

const TESTED_MODES = (
    :forward,
    :batched_forward,
    :split_forward,
    :reverse,
    :split_reverse,
    :batched_reverse,
)

"""
    test_derivative(f, args...; rtol, step, modes)

Checks the derivatives of `f` against finite differences, in two random directions for each argument
that is not wrapped in `Const`. Both the result and what `f` writes to its arguments are checked, on
copies. Returns `true`, for use with `@test`, or throws an [`EnzymeRSError`](@ref) that names the
mode and the argument.

`modes` defaults to `$TESTED_MODES`. `step` and `rtol` default to `1e-4` and `1e-6`, or to `1e-2` and
`1e-2` if an argument or the result holds a float narrower than `Float64`.

```julia
@test EnzymeRS.test_derivative(mul!, zeros(2), Const([1.0 2.0; 3.0 4.0]), [0.5, 0.7])
```
"""
Base.@nospecializeinfer function test_derivative(
    @nospecialize(f),
    @nospecialize(args...);
    rtol::Union{Nothing, Real} = nothing,
    step::Union{Nothing, Real} = nothing,
    modes = TESTED_MODES,
)
    for mode in modes
        mode in TESTED_MODES ||
            refuse(
                "Choose among $TESTED_MODES.",
                "`test_derivative` has no mode ",
                repr(mode),
                ".",
            )
    end
    varied = Int[i for (i, x) in enumerate(args) if is_differentiated(x)]
    isempty(varied) &&
        refuse(
            "Pass an argument that holds floats.",
            "`test_derivative` has nothing to vary.",
        )
    values = Any[unwrap_type(plain(x)) for x in args]
    y, is_narrow = f(deepcopy(values)...), Ref(false)
    replace_floats!(x -> (is_narrow[] |= !(x isa Float64); x), Any[y, values[varied]])
    rtol, step = something(rtol, is_narrow[] ? 1.0e-2 : 1.0e-6),
        something(step, is_narrow[] ? 1.0e-2 : 1.0e-4)
    trial = Trial(f, values, varied, Float64(rtol), Float64(step), Random.Xoshiro(1))
    for mode in modes
        if mode in (:forward, :batched_forward, :split_forward)
            check_tangents(trial, mode)
        else
            check_adjoints(mode === :reverse ? with_scalar_result(trial, y) : trial, mode)
        end
    end
    return true
end

struct Trial
    f::Any
    values::Vector{Any}
    # The positions of the arguments that have derivatives.
    varied::Vector{Int}
    rtol::Float64
    step::Float64
    rng::Random.Xoshiro
end

"Types that leave one triangle of their matrix undefined."
const HalfStored = Union{
    LinearAlgebra.UpperOrLowerTriangular,
    Symmetric,
    Hermitian,
    LinearAlgebra.Cholesky,
}

stored_half(x::LinearAlgebra.UpperOrLowerTriangular) = (x.data, LinearAlgebra.uplo_char(x))
stored_half(x::Union{Symmetric, Hermitian}) = (x.data, x.uplo)
stored_half(x::LinearAlgebra.Cholesky) = (x.factors, x.uplo)

"Replaces each float by `new(float)`, in place in what is mutable. Each object is visited once."
Base.@nospecializeinfer function replace_floats!(
    @nospecialize(new),
    @nospecialize(x),
    seen::IdSet{Any} = IdSet{Any}(),
)
    x isa Float && return oftype(x, new(x))
    holds_floats(typeof(x)) && !is_inactive(typeof(x)) || return x
    ismutable(x) && (x in seen ? (return x) : push!(seen, x))
    if x isa HalfStored && stored_half(x)[1] isa Matrix
        A, uplo = stored_half(x)
        A in seen ||
            update_triangle!((i, j) -> replace_floats!(new, A[i, j], seen), A, uplo)
        push!(seen, A)
        return x
    elseif x isa Union{Storage, Dict}
        for i in (x isa Dict ? collect(keys(x)) : eachindex(x))
            x isa Dict || isassigned(x, i) || continue
            replaced = replace_floats!(new, x[i], seen)
            replaced === x[i] || (x[i] = replaced)
        end
        return x
    end
    result = ismutable(x) ? x : shallow_copy(x)
    for i in 1:nfields(x)
        isdefined(x, i) || continue
        replaced = replace_floats!(new, getfield(x, i), seen)
        replaced === getfield(x, i) || raw_setfield!(result, i, replaced)
    end
    return result
end

function floats_of(@nospecialize(x), seen::IdSet{Any} = IdSet{Any}())
    floats = Float64[]
    replace_floats!(float -> (push!(floats, float); float), x, seen)
    return floats
end

function add_floats!(
    @nospecialize(x),
    floats::Vector{Float64},
    seen::IdSet{Any} = IdSet{Any}(),
)
    remaining = reverse(floats)
    return replace_floats!(float -> float + pop!(remaining), x, seen)
end

"The floats of the result and of each varied argument, leaving out what an earlier one shares."
function observed(trial::Trial, @nospecialize(y), values::Vector{Any})
    seen = IdSet{Any}()
    return Vector{Float64}[
        floats_of(part, seen)
        for part in Any[y, values[trial.varied]...]
    ]
end

function observed_at(trial::Trial, position::Int, offset::Vector{Float64})
    values = deepcopy(trial.values)
    values[position] = add_floats!(values[position], offset)
    return observed(trial, trial.f(values...), values)
end

"Central differences with one Richardson step, and a bound on their rounding error for each part."
function finite_tangents(trial::Trial, position::Int, direction::Vector{Float64})
    at(step::Float64) = observed_at(trial, position, step * direction)
    slope(step::Float64) = (at(step) - at(-step)) / 2step
    noise = trial.rtol * trial.step * magnitude.(at(0.0)) / 10
    return (4slope(trial.step / 2) - slope(trial.step)) / 3, noise
end

magnitude(floats::Vector{Float64}) = sqrt(sum(abs2, floats))

function random_direction(trial::Trial, position::Int)
    return rand(trial.rng, length(floats_of(trial.values[position]))) .* 2 .- 1
end

function require_close(
    trial::Trial,
    mode::Symbol,
    what::String,
    found,
    expected,
    noise::Float64,
)
    length(found) == length(expected) &&
        magnitude(found - expected) <= trial.rtol * magnitude(expected) + noise &&
        return nothing
    shown(floats) = repr(
        length(floats) == 1 ? floats[1] : floats;
        context = (:limit => true, :compact => true),
    )
    return refuse(
        "Check the rules that `f` calls. If `f` is not smooth here, move the point or change `step`.",
        "In the mode `:$mode`, $what is ",
        shown(found),
        ", but it should be ",
        shown(expected),
        ".",
    )
end

part_name(trial::Trial, part::Int) = part == 1 ?
    "the result" :
    "the final value of argument $(trial.varied[part - 1])"

function check_values(trial::Trial, mode::Symbol, found::Vector{Vector{Float64}})
    values = deepcopy(trial.values)
    for (part, expected) in enumerate(observed(trial, trial.f(values...), values))
        require_close(trial, mode, part_name(trial, part), found[part], expected, 0.0)
    end
    return nothing
end

"The annotated arguments, given a list of all the arguments' shadows for each lane."
function trial_arguments(
    trial::Trial,
    values::Vector{Any},
    lanes::Vector{Vector{Any}},
    mode::Mode,
)
    return map(eachindex(values)) do i
        x, dxs = values[i], Tuple(Any[lane[i] for lane in lanes])
        i in trial.varied || return Const(x)
        kind = guess_activity(typeof(x), mode)
        kind <: Active && return Active(x)
        if kind <: Mixed
            return length(dxs) == 1 ?
                MixedDuplicated(x, Ref(dxs[1])) :
                BatchMixedDuplicated(x, map(Ref, dxs))
        end
        return length(dxs) == 1 ? Duplicated(x, dxs[1]) : BatchDuplicated(x, dxs)
    end
end

zero_lanes(values::Vector{Any}, width::Int) = Vector{Any}[
    make_zero(deepcopy(values))
    for _ in 1:width
]

function check_tangents(trial::Trial, mode::Symbol)
    f, width = annotate(trial.f), mode === :batched_forward ? 2 : 1
    for position in trial.varied, _ in 1:(2 ÷ width)
        values, directions = deepcopy(trial.values),
            [random_direction(trial, position) for _ in 1:width]
        lanes = zero_lanes(values, width)
        for (lane, direction) in zip(lanes, directions)
            lane[position] = add_floats!(lane[position], direction)
        end
        args = trial_arguments(trial, values, lanes, Forward)
        dy, y = if mode === :split_forward
            record, push = autodiff_thunk(
                ForwardSplit,
                typeof(f),
                Duplicated,
                map(typeof, args)...,
            )
            tape, value = record(f, args...)
            push(f, args..., tape)[1], value
        else
            autodiff(ForwardWithPrimal, f, Duplicated, args...)
        end
        check_values(trial, mode, observed(trial, y, values))
        for lane in 1:width
            found = observed(trial, width == 1 ? dy : dy[lane], lanes[lane])
            expected, noise = finite_tangents(trial, position, directions[lane])
            for part in eachindex(expected)
                what = "the derivative of $(part_name(trial, part)) along argument $position"
                require_close(trial, mode, what, found[part], expected[part], noise[part])
            end
        end
    end
    return nothing
end

"Calls `f` and gives a weighted sum of its result, if that is a number or an array of them."
struct Weighted{F}
    f::F
end

(weighted::Weighted)(args::Vararg{Any, N}) where {N} = weighted_sum(weighted.f(args...), 1)

weighted_sum(_, ::Int) = 0.0
weighted_sum(y::Union{Float, Complex{<:Float}}, i::Int) = sin(1.7i) * real(y) +
    cos(2.3i) * imag(y)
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
    return Trial(
        Weighted(trial.f),
        trial.values,
        trial.varied,
        trial.rtol,
        trial.step,
        trial.rng,
    )
end

"Adds random seeds to shadows, and gives them. A float in a box cannot be replaced between sweeps."
function seed_parts!(trial::Trial, parts::Vector{Any})
    counted, seeded, seeds = IdSet{Any}(), IdSet{Any}(), Vector{Float64}[]
    for (i, part) in enumerate(parts)
        push!(seeds, rand(trial.rng, length(floats_of(part, counted))) .- 0.5)
        # An immutable argument is no output.
        (is_tree(typeof(part)) && (i == 1 || !has_inline_floats(typeof(part)))) ||
            i == 1 && part isa Float ||
            fill!(seeds[i], 0)
        parts[i] = add_floats!(part, seeds[i], seeded)
    end
    return seeds
end

"Runs both sweeps, and gives what was observed, each lane's seeds, and the reverse sweep's result."
function split_sweeps(
    trial::Trial,
    args::Vector,
    values::Vector{Any},
    lanes::Vector{Vector{Any}},
)
    f, width = annotate(trial.f), length(lanes)
    R = typeof(trial.f(deepcopy(trial.values)...))
    RA = guess_activity(R, Reverse).name.wrapper
    mode = ReverseSplitWidth(ReverseSplitWithPrimal, Val(width))
    forward, backward = autodiff_thunk(mode, typeof(f), RA, map(typeof, args)...)
    tape, y, shadow = forward(f, args...)
    found, results, seeds = observed(trial, y, values), Any[], Vector{Vector{Float64}}[]
    for lane in 1:width
        given = shadow === nothing ? make_zero(y) : width == 1 ? shadow : shadow[lane]
        parts = Any[RA <: Mixed ? given[] : given, lanes[lane][trial.varied]...]
        push!(seeds, seed_parts!(trial, parts))
        push!(results, RA <: Mixed ? (given[] = parts[1]) : parts[1])
    end
    # A rule that keeps what it should have copied reads this.
    replace_floats!(
        Returns(NaN),
        Any[x for x in Any[y, values[trial.varied]...] if is_tree(typeof(x))]
    )
    seed = RA <: Active ? (width == 1 ? results[1] : Tuple(results),) : ()
    return found, seeds, backward(f, args..., seed..., tape)[1]
end

function combined_sweeps(
    trial::Trial,
    args::Vector,
    values::Vector{Any},
    lanes::Vector{Vector{Any}},
)
    derivatives, y = autodiff(ReverseWithPrimal, annotate(trial.f), Active, args...)
    found = observed(trial, y, values)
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
        expected = reduce(
            vcat,
            map((seed, tangent) -> seed .* tangent, seeds[lane], tangents),
        )
        # The terms of either sum may cancel.
        margin = trial.rtol * magnitude(expected) + sum(noise .* magnitude.(seeds[lane]))
        what = "a weighted derivative along argument $position"
        require_close(trial, mode, what, [sum(terms)], [sum(expected)], margin)
    end
    return nothing
end
