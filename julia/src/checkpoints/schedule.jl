"""
How far to advance before the next snapshot, when `steps` steps are to be reversed from a stored
state with room for `free` more. This is Griewank's binomial schedule, which runs the fewest steps.
"""
function distance_to_snapshot(steps::Int, free::Int)::Int
    # With `r` repetitions, `s` stored states reach `binomial(s + r, s)` steps.
    stored, repetitions = Int128(free + 1), 1
    reach, earlier_reach = stored + 1, Int128(1)
    while reach < steps
        repetitions += 1
        reach, earlier_reach = reach * (stored + repetitions) ÷ repetitions, reach
    end
    reach_of_rest = earlier_reach * stored ÷ (stored + repetitions - 1)
    return Int(min(earlier_reach, steps - reach_of_rest))
end
