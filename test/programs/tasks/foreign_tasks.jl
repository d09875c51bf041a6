# Tasks that yield or poll, and tasks that were running before the call.
# Bounds checks: forced

using EnzymeRS, Test
using Main.Support

check_waiting(f, x) = check_unbatched(f, x; split_forward = true)

function yielding(pause, x)
    r = Ref(1.0)
    @sync for i in 1:3
        @async (r[] = r[] * x[i] + 1; pause(); r[] = sin(r[]) * x[i])
    end
    return r[]
end

mutable struct Flag
    @atomic is_set::Bool
end

raise!(flag::Flag) = @atomic flag.is_set = true
raise!(flag::Threads.Atomic) = flag[] = 1
is_raised(flag::Flag) = @atomic flag.is_set
is_raised(flag::Threads.Atomic) = flag[] == 1

function polling(flag, x)
    r = Ref(0.0)
    task = Threads.@spawn begin
        while !is_raised(flag)
            yield()
        end
        r[] * x[2]
    end
    r[] = x[1]
    raise!(flag)
    return fetch(task)::Float64
end

function queued(size, x)
    queue = Channel(size)
    foreach(i -> put!(queue, Threads.@spawn i * x[1]^2), 1:3)
    return sum(_ -> fetch(take!(queue))::Float64, 1:3)
end

function eagerly_synchronised(x)
    y = zeros(3)
    Base.Experimental.@sync for i in 1:3
        Threads.@spawn y[i] = x[i]^2
    end
    return sum(y)
end

@testset "the call's own tasks" begin
    check_waiting(x -> yielding(yield, x), [0.3, 1.7, -0.8])
    check_waiting(x -> yielding(Returns(nothing), x), [0.3, 1.7, -0.8])
    check_waiting(x -> (r = Ref(1.0); t = @async r[]^2; r[] = x[1]; fetch(t)::Float64), [3.0])
    check_waiting(x -> polling(Threads.Atomic{Int}(0), x), [2.0, 3.0])
    check_waiting(x -> polling(Flag(false), x), [2.0, 3.0])
    check_waiting(x -> queued(8, x) + queued(Inf, x), [2.0])
    check_waiting(eagerly_synchronised, wave(3))
    check_waiting(x -> (wait(Timer(0.001)); sleep(0.001); Any[x[1]][1]^2), [1.5])
end

const JOBS, ANSWERS = Channel{Vector{Float64}}(1), Channel{Float64}(1)
const WAKE, DONE, BOARD = Channel{Nothing}(), Base.Event(true), zeros(2)
const BATCHES, PROGRESS = Channel{Vector{Float64}}(2), Channel{Float64}(2)

Threads.@spawn foreach(job -> put!(ANSWERS, sum(abs2, job)), JOBS)
@async foreach(_ -> (BOARD[2] = BOARD[1]^2; notify(DONE)), WAKE)
Threads.@spawn foreach(_ -> put!(BATCHES, [1.0, 2.0]), Iterators.takewhile(_ -> isopen(BATCHES), Iterators.countfrom()))
Threads.@spawn foreach(identity, PROGRESS)

ask(job) = (put!(JOBS, job); take!(ANSWERS))
post(v) = (BOARD[1] = v; put!(WAKE, nothing); wait(DONE); BOARD[2])

@testset "a standing worker is refused only active data" begin
    for mode in (Forward, Reverse), f in (ask, x -> post(x[1]))
        @test occursin("started before the call", refusal(() -> gradient(mode, f, [1.0, 2.0])))
    end
    check_waiting(x -> (Any[x[1]][1] * ask([1.0, 2.0]))::Float64, [2.0])
    check_waiting(x -> sum(_ -> (Any[x][1]' * take!(BATCHES))::Float64^2, 1:20), wave(2))
    check_waiting(x -> sum(i -> put!(PROGRESS, i * x[1])^2, 1:20), [2.0])
end

@testset "a worker that has not yet been given a job" begin
    jobs, answers = Channel{Vector{Float64}}(1), Channel{Float64}(1)
    @async foreach(job -> put!(answers, sum(abs2, job)), jobs)
    first_job = x -> (put!(jobs, x); take!(answers))
    @test occursin("started before the call", refusal(() -> gradient(Reverse, first_job, [1.0])))
    close(jobs)
end

foreach(close, (JOBS, WAKE, BATCHES, PROGRESS))

const GUARD, POWERS, TABLES = ReentrantLock(), [1.0], Dict{Int, Vector{Float64}}()

function extend_caches(n)
    @lock GUARD for i in (length(POWERS) + 1):n
        push!(POWERS, 1 / i)
        TABLES[i] = fill(1 / i, i)
    end
    return nothing
end

"Has another thread extend the caches, and waits for that in a way that the derivative does not see."
function extend_elsewhere(n)
    wait(Threads.@spawn extend_caches(n))
    return nothing
end

EnzymeRules.inactive(::typeof(extend_elsewhere), _) = nothing
EnzymeRules.mutates(::typeof(extend_elsewhere), _) = Val(())

function through_caches(x)
    total = (Any[x][1][1] * (@lock GUARD POWERS[1] + length(TABLES)))::Float64
    extend_elsewhere(300)
    return @lock GUARD total + sum(i -> x[1] * POWERS[i] + x[2] * sum(TABLES[i]), 2:300)
end

@testset "constants that another thread extends under a lock" begin
    for mode in (Forward, Reverse)
        resize!(POWERS, 1)
        empty!(TABLES)
        @test gradient(mode, through_caches, [1.0, 2.0])[1] ≈ [sum(inv, 1:300), 299]
    end
    kept = Vector{Float64}[]
    check_unbatched(wave(2)) do x
        foreach(i -> (@lock GUARD push!(i == 1 ? empty!(kept) : kept, i * x)), 1:12)
        return @lock GUARD sum(sum, kept)^2
    end
end
