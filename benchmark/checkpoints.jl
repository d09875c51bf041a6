# Reverses a long simulation with and without checkpoints, and follows the memory that is in use.
#
#     scripts/julia benchmark/checkpoints.jl

using EnzymeRS

include("timing.jl")

const PEAK = Ref(0)
const IS_WATCHED = Ref(false)

function note_memory(i::Int)
    IS_WATCHED[] && i % 500 == 0 || return nothing
    GC.gc()
    PEAK[] = max(PEAK[], Base.gc_live_bytes())
    return nothing
end

EnzymeRules.inactive(::typeof(note_memory), _) = nothing

plain_loop(step!, state, n; snapshots) = (foreach(i -> step!(state, i), 1:n); state)

"Burgers' equation on a ring."
function burgers(x::Vector, loop::L, steps::Int) where {L}
    flux = similar(x)
    state = loop(copy(x), steps; snapshots = 20) do u, i
        note_memory(i)
        @views @. flux[2:end] = (u[1:(end - 1)]^2 + u[2:end]^2) / 4 - (u[2:end] - u[1:(end - 1)])
        flux[1] = (u[end]^2 + u[1]^2) / 4 - (u[1] - u[end])
        @views @. u[1:(end - 1)] -= 0.1 * (flux[2:end] - flux[1:(end - 1)])
        return u[end] -= 0.1 * (flux[1] - flux[end])
    end
    return sum(abs2, state)
end

function peak_megabytes(run)
    GC.gc()
    PEAK[] = before = Base.gc_live_bytes()
    IS_WATCHED[] = true
    run()
    IS_WATCHED[] = false
    return (PEAK[] - before) / 1.0e6
end

function main()
    x = sinpi.((1:4000) ./ 2000)
    slope(loop, steps) = gradient(Reverse, burgers, x, Const(loop), Const(steps))[1]
    slope(EnzymeRS.checkpointed, 100) ≈ slope(plain_loop, 100) || error("the gradients differ")
    print_header("Steps", "Checkpointed (MB)", "Its time / plain", "Taped (MB)", "Its time / plain")
    for steps in (1000, 10_000)
        runs = map(loop -> () -> slope(loop, steps), (EnzymeRS.checkpointed, plain_loop))
        memory = map(peak_megabytes, runs)
        plain, times... = least_times(() -> burgers(x, plain_loop, steps), runs...)
        print_row(steps, memory[1], times[1] / plain, memory[2], times[2] / plain)
    end
end

main()
