# Finite differences of one function at one point, and the comparisons with them. The outputs of a call are a list of
# *parts*: the floats of its result, and then the final floats of each varied argument.

struct Trial
    f::Any
    values::Vector{Any}
    # The positions of the arguments that have derivatives.
    varied::Vector{Int}
    rtol::Float64
    step::Float64
    rng::Random.Xoshiro
end

"The parts of a call that returned `y` and left its arguments as `values`. A shared object counts only once."
function outputs_of(trial::Trial, @nospecialize(y), values::Vector{Any})
    seen = IdSet{Any}()
    return Vector{Float64}[floats_of(part, seen) for part in Any[y, values[trial.varied]...]]
end

function observed_at(trial::Trial, position::Int, offset::Vector{Float64})
    values = deepcopy(trial.values)
    values[position] = add_floats!(values[position], offset)
    return outputs_of(trial, trial.f(values...), values)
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

function require_close(trial::Trial, mode::Symbol, what::String, found, expected, noise::Float64)
    length(found) == length(expected) &&
        magnitude(found - expected) <= trial.rtol * magnitude(expected) + noise &&
        return nothing
    shown(floats) = repr(length(floats) == 1 ? floats[1] : floats; context = (:limit => true, :compact => true))
    return refuse(
        "Check the rules that `f` calls. If `f` is not smooth here, move the point or change `step`.",
        "In the mode `:$mode`, $what is ",
        shown(found),
        ", but it should be ",
        shown(expected),
        ".",
    )
end

part_name(trial::Trial, part::Int) = part == 1 ? "the result" : "the final value of argument $(trial.varied[part - 1])"

function check_values(trial::Trial, mode::Symbol, found::Vector{Vector{Float64}})
    values = deepcopy(trial.values)
    for (part, expected) in enumerate(outputs_of(trial, trial.f(values...), values))
        require_close(trial, mode, part_name(trial, part), found[part], expected, 0.0)
    end
    return nothing
end

"The annotated arguments, given a list of all the arguments' shadows for each lane."
function trial_arguments(trial::Trial, values::Vector{Any}, lanes::Vector{Vector{Any}}, mode::Mode)
    return map(eachindex(values)) do i
        x, dxs = values[i], Tuple(Any[lane[i] for lane in lanes])
        i in trial.varied || return Const(x)
        kind = guess_activity(typeof(x), mode)
        kind <: Active && return Active(x)
        if kind <: Mixed
            return length(dxs) == 1 ? MixedDuplicated(x, Ref(dxs[1])) : BatchMixedDuplicated(x, map(Ref, dxs))
        end
        return length(dxs) == 1 ? Duplicated(x, dxs[1]) : BatchDuplicated(x, dxs)
    end
end

zero_lanes(values::Vector{Any}, width::Int) = Vector{Any}[make_zero(deepcopy(values)) for _ in 1:width]
