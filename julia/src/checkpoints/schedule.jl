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

"Whether `steps` steps can be reversed from `stored` snapshots, with none of them run more than `repetitions` times."
function can_reverse(steps::Int, stored::Int, repetitions::Int)::Bool
    reach = 1.0
    for r in 1:repetitions
        reach *= (stored + r) / r
    end
    return reach >= steps
end

"""
The online schedule, for a loop of unknown length: which snapshot to give up when there is no room. `positions` are those
of the snapshots, in any measure of work. Returns the shortest gap that giving one up can leave, and that one's index.
The gaps thus stay within a factor of two of each other. The first snapshot stays, and so does the last unless it is the
only other.
"""
function least_needed(positions::Vector{Int})::Tuple{Int, Int}
    length(positions) == 2 && return typemax(Int), 2
    return minimum(i -> (positions[i + 1] - positions[i - 1], i), 2:(length(positions) - 1))
end
