# Threads and tasks.

using EnzymeRS, Test, Main.Support

# Every iteration reads the same scalar and the same array, so the reverse sweeps add to the same places.
function threaded_field(x)
    softening = x[1]^2 + 0.5
    out = zeros(4000)
    Threads.@threads for i in eachindex(out)
        for v in x
            out[i] += 1 / sqrt((i / 2000 - v)^2 + softening)
        end
    end
    return sum(abs2, out) / length(out)
end
@testset "threads_shared_reads" check_gradient(threaded_field, wave(10); repeats = 30)

function spawned_sums(x)
    scale = x[end]
    parts = Iterators.partition(eachindex(x), 4)
    tasks = [Threads.@spawn sum(v -> exp(scale * v), view(x, part)) for part in parts]
    return log(sum(fetch, tasks))
end
@testset "spawn_fetch" check_gradient(spawned_sums, wave(12))

# The parent works beside its tasks, one task waits for another, and one starts a task of its own.
function task_graph(x)
    out = zeros(2)
    first = Threads.@spawn x.^2
    beside = @sync begin
        Threads.@spawn out[1] = sum(sin, fetch(first))
        Threads.@spawn out[2] = x[1] * fetch(Threads.@spawn prod(x))
        x[2] * x[3]
    end
    return out[1] * out[2] + beside * fetch(first)[1]
end
@testset "task_graph" check_gradient(task_graph, wave(4); widths = ())

@testset "what cannot be reversed is refused" begin
    unawaited(x) = (Task(() -> x[1] * x[2]); x[1])
    @test occursin("not finished", refusal(() -> gradient(Reverse, unawaited, wave(2))))
end
