# Compares both modes with finite differences, at each point where those show a call to be smooth.

const Point = Vector{Vector{Float64}}

const STEP = 2.0e-5
const TOLERANCE = 2.0e-6

"Past this many combinations of its arguments' points, a call gets a seeded choice of them."
const MOST_POINTS = 120

"Each point of a call with its name. The first is generic."
function points_of(call::Call)
    ranges = [eachindex(kind.points) for kind in call.kinds]
    choices = vec(collect(Iterators.product(ranges...)))
    chosen = [choices[1]; first(shuffle(Xoshiro(1), choices[2:end]), MOST_POINTS)]
    return map(sort!(chosen)) do choice
        parts = [kind.points[k] for (kind, k) in zip(call.kinds, choice)]
        # Two generic arguments of one kind must differ.
        x = [last(parts[i]) * (choice[i] == 1 ? 1.07^(i - 1) : 1.0) for i in eachindex(parts)]
        return join(filter(!isempty, first.(parts)), ", ") => x
    end
end

function shaped_like(x::Point, flat::Vector{Float64})
    ends = cumsum(length.(x))
    return [flat[(ends[i] - length(x[i]) + 1):ends[i]] for i in eachindex(x)]
end

axis(x::Point, i::Int) = shaped_like(x, Float64.(1:sum(length, x) .== i))

"The slope along `d`, or `nothing` unless the differences from both sides agree on it."
function slope_along(call::Call, x::Point, y::Float64, d::Point)
    values = [value_at(call, x + (k * STEP) * d) for k in (-2, -1, 1, 2)]
    any(isnothing, values) && return nothing
    a, b, c, e = values::Vector{Float64}
    left, right = (3y - 4b + a) / 2STEP, (4c - e - 3y) / 2STEP
    central = (8(c - b) - (e - a)) / 12STEP
    scale = TOLERANCE * (1 + abs(central)) / 4
    return abs(left - central) < scale && abs(right - central) < scale ? central : nothing
end

"The gradient by finite differences, or `nothing` where there is a kink, a jump or an edge of the domain."
function finite_gradient(call::Call, x::Point, y::Float64)
    # Rounding would swamp the differences.
    abs(y) > 1.0e4 && return nothing
    n, gradient = sum(length, x), Float64[]
    for i in 1:n
        slope = slope_along(call, x, y, axis(x, i))
        slope === nothing && return nothing
        push!(gradient, slope)
    end
    # A median of equal numbers has a slope along each axis, and yet no gradient.
    rng = Xoshiro(1)
    for _ in 1:4
        d = 2rand(rng, n) .- 1
        slope = slope_along(call, x, y, shaped_like(x, d))
        slope !== nothing && is_close([slope], [dot(gradient, d)]) || return nothing
    end
    return gradient
end

is_close(a::Vector, b::Vector) = norm(a - b) <= 4TOLERANCE * (1 + norm(b))

function reverse_gradient(call::Call, x::Point)
    Random.seed!(1)
    dx = zero.(x)
    _, y = autodiff(ReverseWithPrimal, call.program, Active, Duplicated(x, dx))
    return y, reduce(vcat, dx)
end

function forward_gradient(call::Call, x::Point)
    sweeps = map(1:sum(length, x)) do i
        Random.seed!(1)
        return autodiff(ForwardWithPrimal, call.program, Duplicated, Duplicated(x, axis(x, i)))
    end
    return sweeps[1][2], first.(sweeps)
end

"From the best to the worst. A call is `:unfit` if it is smooth at none of its points."
const OUTCOMES = (:unfit, :right, :refused, :crashed, :wrong)

severity(outcome::Symbol) = findfirst(==(outcome), OUTCOMES)

function outcome_at(differentiate::Function, call::Call, x::Point, y::Float64, expected::Vector)
    value, gradient = try
        differentiate(call, x)
    catch failure
        failure isa InterruptException && rethrow()
        is_refusal = failure isa EnzymeRSError && !occursin("internal error", failure.message)
        return is_refusal ? :refused : :crashed, first(sprint(showerror, failure), 200)
    end
    isapprox(value, y; rtol = 1.0e-9, atol = 1.0e-9) || return :wrong, "the value $value for $y"
    is_close(gradient, expected) && return :right, ""
    return :wrong, "$(round.(gradient; digits = 4)) for $(round.(expected; digits = 4))"
end

"The worst outcome of `call`, the number of points at which it was compared, and where and how it first failed."
function judge(call::Call)
    worst, detail, compared, failures = :unfit, "", 0, 0
    for (name, x) in points_of(call)
        y = value_at(call, x)
        expected = y === nothing ? nothing : finite_gradient(call, x, y)
        expected === nothing && continue
        compared += 1
        for differentiate in (reverse_gradient, forward_gradient)
            outcome, text = outcome_at(differentiate, call, x, y, expected)
            failures += outcome !== :right
            severity(outcome) > severity(worst) || continue
            worst, detail = outcome, "at ($name), $differentiate: $text"
        end
        # What fails at the first point may be compiled again at each.
        compared == 1 && worst in (:refused, :crashed) && break
    end
    return worst, compared, worst in (:unfit, :right) ? "" : "$failures times, first $detail"
end
