# Tasks that exchange data through locks, channels and atomics.

using EnzymeRS, Test, Main.Support

const X = wave(4; shift = 1.5)

check_turns(f; repeats = 10) = check_gradient(f, X; widths = (), split = false, split_forward = true, repeats)

# The product is the same in any order, and its adjoints are right only in the reverse of that order.
function locked_product(x)
    total, guard = Ref(x[1]), ReentrantLock()
    Threads.@threads for i in 1:40
        factor = 1 + sin(i * x[mod1(i, 4)]) / 10
        yield()
        @lock guard total[] *= factor
    end
    return total[]
end
@testset "a lock" check_turns(locked_product)

function pipeline(x, capacity)
    source = Channel{Float64}(capacity; spawn = true) do channel
        foreach(v -> put!(channel, v^2), x)
    end
    total = x[1]
    for v in source
        total = sin(total) * v
    end
    return total
end
pipeline_with(capacity) = x -> pipeline(x, capacity)
@testset "a channel of size $capacity" for capacity in (0, 2)
    check_turns(pipeline_with(capacity))
end

function signalled(x)
    buffer, is_ready = zeros(2), Base.Event()
    reader = Threads.@spawn (wait(is_ready); buffer[1] * buffer[2])
    buffer .= x[1:2] .* x[3:4]
    notify(is_ready)
    return fetch(reader)::Float64
end
@testset "an event" check_turns(signalled)

function atomic_parts(x)
    total, largest = Threads.Atomic{Float64}(x[1]), Threads.Atomic{Float64}()
    largest[] = x[2]
    Threads.@threads for v in x
        Threads.atomic_add!(total, v^2)
        Threads.atomic_max!(largest, v)
    end
    return total[] * largest[]
end

function atomic_steps(x)
    a = Threads.Atomic{Float64}(x[1])
    first = Threads.atomic_sub!(a, x[2])
    second = Threads.atomic_xchg!(a, x[3] * a[])
    Threads.atomic_cas!(a, NaN, x[1])
    third = Threads.atomic_cas!(a, a[], x[4]^2)
    return first * second * third * a[]
end

@testset "atomic floats" begin
    check_turns(atomic_parts)
    check_gradient(atomic_steps, X; widths = (), split = true)
    check_hessian(atomic_steps, X; nested = false)
end

function started_late(x)
    buffer = zeros(1)
    task = Task(() -> buffer[1]^2)
    buffer[1] = x[1] * x[2]
    wait(schedule(task))
    return task.result * x[3]
end
@testset "a task that starts after its data is written" check_gradient(started_late, X; widths = (), split = true)

@testset "what cannot be followed is refused" begin
    function failed(x)
        task = Threads.@spawn throw(DomainError(x[1]))
        Base._wait(task)
        return task.result.val
    end
    @test occursin("failed task", refusal(() -> gradient(Forward, failed, X; chunk = Val(1))))
end

next_float(x) = reinterpret(Float64, reinterpret(Int, x) + 1)

const CLEANUPS = Int[]

function cleaned(x)
    try
        return log(next_float(log(x)))
    finally
        push!(CLEANUPS, 1)
    end
end

@testset "a refusal runs `finally` blocks and releases locks" begin
    @test occursin("bits", refusal(() -> gradient(Reverse, cleaned, 3.0)))
    @test occursin("bits", refusal(() -> gradient(Forward, cleaned, 3.0)))
    @test CLEANUPS == [1, 1]
    # Julia removes the first of these blocks, whose body cannot throw.
    guard = Threads.SpinLock()
    for f in (x -> @lock(guard, next_float(x)), x -> lock(() -> log(next_float(x)), guard))
        @test occursin("bits", refusal(() -> gradient(Reverse, f, 1.0)))
        @test !islocked(guard)
    end
end
