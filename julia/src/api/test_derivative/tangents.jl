# Checks forward mode. The tangents along a random direction must equal the finite differences.

function check_tangents(trial::Trial, mode::Symbol)
    f, width = annotate(trial.f), mode === :batched_forward ? 2 : 1
    for position in trial.varied, _ in 1:(2 ÷ width)
        values, directions = deepcopy(trial.values), [random_direction(trial, position) for _ in 1:width]
        lanes = zero_lanes(values, width)
        for (lane, direction) in zip(lanes, directions)
            lane[position] = add_floats!(lane[position], direction)
        end
        args = trial_arguments(trial, values, lanes, Forward)
        dy, y = if mode === :split_forward
            record, push = autodiff_thunk(ForwardSplit, typeof(f), Duplicated, map(typeof, args)...)
            tape, value = record(f, args...)
            push(f, args..., tape)[1], value
        else
            autodiff(ForwardWithPrimal, f, Duplicated, args...)
        end
        check_values(trial, mode, outputs_of(trial, y, values))
        for lane in 1:width
            found = outputs_of(trial, width == 1 ? dy : dy[lane], lanes[lane])
            expected, noise = finite_tangents(trial, position, directions[lane])
            for part in eachindex(expected)
                what = "the derivative of $(part_name(trial, part)) along argument $position"
                require_close(trial, mode, what, found[part], expected[part], noise[part])
            end
        end
    end
    return nothing
end
