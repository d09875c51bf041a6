"""
How many steps to run before the next snapshot, when `steps` steps are to be reversed from a snapshot and there is room
for `free` more snapshots. This is Griewank's binomial schedule, which minimises the number of steps that are run again.
"""
function distance_to_snapshot(steps::Int, free::Int)::Int
    # If no step runs more than `r` times, `s` snapshots suffice to reverse `binomial(s + r, s)` steps.
    stored, repetitions = Int128(free + 1), 1
    reach, earlier_reach = stored + 1, Int128(1)
    while reach < steps
        repetitions += 1
        reach, earlier_reach = reach * (stored + repetitions) ÷ repetitions, reach
    end
    reach_of_rest = earlier_reach * stored ÷ (stored + repetitions - 1)
    return Int(min(earlier_reach, steps - reach_of_rest))
end
