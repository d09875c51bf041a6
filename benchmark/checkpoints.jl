# Reverses a long simulation with its full tape, under a limit, and with `checkpointed`, and follows the memory in use.
#
#     scripts/julia benchmark/checkpoints.jl

using EnzymeRS

include("timing.jl")

const LIMIT = 16.0e6
const PEAK = Ref(0)

"Does nothing. Its rule samples the memory, since a rule runs in each replay too."
sample_memory(_::Vector, _::Int) = nothing

function EnzymeRules.augmented_primal(_, ::Const{typeof(sample_memory)}, ::Type, _, step::Const)
    step.val % 500 == 0 && (GC.gc(); PEAK[] = max(PEAK[], Base.gc_live_bytes()))
    return EnzymeRules.AugmentedReturn(nothing, nothing, nothing)
end

EnzymeRules.reverse(_, ::Const{typeof(sample_memory)}, ::Type, _, _, _) = (nothing, nothing)

plain_loop(step!, state, n; snapshots) = (foreach(i -> step!(state, i), 1:n); state)

"Burgers' equation on a ring."
function burgers(x::Vector, loop::L, steps::Int, watch::W) where {L, W}
    flux = similar(x)
    state = loop(copy(x), steps; snapshots = 20) do u, i
        watch(u, i)
        @views @. flux[2:end] = (u[1:(end - 1)]^2 + u[2:end]^2) / 4 - (u[2:end] - u[1:(end - 1)])
        flux[1] = (u[end]^2 + u[1]^2) / 4 - (u[1] - u[end])
        @views @. u[1:(end - 1)] -= 0.1 * (flux[2:end] - flux[1:(end - 1)])
        return u[end] -= 0.1 * (flux[1] - flux[end])
    end
    return sum(abs2, state)
end

const START = sinpi.((1:4000) ./ 2000)

function slope(loop, limit, steps::Int, watch = Returns(nothing))
    EnzymeRS.set_tape_limit!(limit)
    return gradient(Reverse, burgers, START, Const(loop), Const(steps), Const(watch))[1]
end

function peak_megabytes(loop, limit, steps::Int)
    slope(loop, limit, 1000, sample_memory)
    EnzymeRS.Engine.drop_idle_tapes()
    GC.gc()
    GC.gc()
    PEAK[] = before = Base.gc_live_bytes()
    slope(loop, limit, steps, sample_memory)
    return (PEAK[] - before) / 1.0e6
end

function main()
    ways = [(plain_loop, nothing), (plain_loop, LIMIT), (EnzymeRS.checkpointed, nothing)]
    all(way -> slope(way..., 1000) ≈ slope(ways[1]..., 1000), ways) || error("the gradients differ")
    print_header("Steps", "Full tape (MB)", "Time", "Limit of 16 MB (MB)", "Time", "`checkpointed` (MB)", "Time")
    for steps in (1000, 10_000, 50_000)
        memory = [peak_megabytes(way..., steps) for way in ways]
        runs = [() -> slope(way..., steps) for way in ways]
        plain, times... = least_times(() -> burgers(START, plain_loop, steps, Returns(nothing)), runs...)
        print_row(steps, Iterators.flatten(zip(memory, times ./ plain))...)
    end
end

main()
