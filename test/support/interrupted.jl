# Has another process interrupt gradients, and prints whether the next one is right.

using EnzymeRS

Base.exit_on_sigint(false)

function relax(x, steps, step)
    u = copy(x)
    for _ in 1:steps
        u = Base.inferencebarrier(step)(u)::Vector{Float64}
    end
    return sum(u)
end

"Repeats `work` until a signal stops it. Julia's own compiler may swallow one, so more follow."
function until_interrupted(work, delay::Float64)
    script = "sleep $delay; while kill -INT $(getpid()); do sleep 3; done"
    sender = run(`sh -c $script`; wait = false)
    try
        while true
            @invokelatest work()
        end
    catch failure
        failure isa InterruptException || rethrow()
    finally
        kill(sender)
    end
end

const x = [0.1, 0.2]
until_interrupted(() -> copy(x), 0.5)

# The first signal for each step comes while its derivative is compiled, and the others while it runs.
for k in 1:4
    step = @eval u -> u .* cos.(u) .+ u[1] / $(k + 2)
    slope(steps) = @invokelatest gradient(Reverse, relax, x, Const(steps), Const(step))
    for _ in 1:3
        until_interrupted(() -> slope(100), 0.05k)
        println(slope(1)[1] ≈ cos.(x) .- x .* sin.(x) .+ [2 / (k + 2), 0] ? "right" : "wrong")
    end
end
