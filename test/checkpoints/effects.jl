# The iterations of a checkpointed loop run more than once, and their effects once.

using EnzymeRS, Logging, Printf, Random, Test, Main.Support

const LIMIT, STEPS = 200_000, 1000

"Runs a loop of `STEPS` steps, whose tape is over a megabyte. `effect(i, u)` gives a factor for each."
function stepped(effect::F, x) where {F}
    u = copy(x)
    for i in 1:STEPS
        factor = effect(i, u)
        for j in eachindex(u)
            u[j] += 0.001 * factor * sin(u[j]) * x[j]
        end
    end
    return sum(abs2, u)
end

function limited_gradient(effect, limit = LIMIT)
    return with_tape_limit(() -> gradient(Reverse, x -> stepped(effect, x), wave(200))[1], limit)
end

const PLAIN = gradient(Reverse, x -> stepped((_, _) -> 1.0, x), wave(200))[1]

@testset "output and logging" begin
    mktemp() do path, file
        other, buffer = tempname(), IOBuffer()
        function talk(i, u)
            i % 100 == 0 || return 1.0
            println("step ", i)
            @printf(file, "%d %.3f\n", i, u[1])
            open(io -> println(io, i), other, "a")
            print(buffer, i, ' ')
            @info "step $i"
            return 1.0
        end
        logger, printed = Test.TestLogger(), tempname()
        @test redirect_stdio(() -> with_logger(() -> limited_gradient(talk), logger); stdout = printed) ≈ PLAIN
        close(file)
        @test readlines(printed) == ["step $i" for i in 100:100:STEPS] == [record.message for record in logger.logs]
        @test countlines(path) == countlines(other) == length(split(String(take!(buffer)))) == 10
    end
end

const CALLS, SEEN, HIDDEN = Ref(0), Float64[], Int[]
typed_count::Int = 0
untyped_count = 0

remember(i) = (push!(HIDDEN, i); rand(); nothing)
EnzymeRules.inactive(::typeof(remember), _) = nothing

function count_up(i, u)
    CALLS[] += 1
    push!(SEEN, u[1])
    global typed_count += 1
    global untyped_count += 1
    remember(i)
    return 1 + (CALLS[] + typed_count + untyped_count::Int) / STEPS + SEEN[1 + i ÷ 2] + rand()
end

@testset "globals, also behind run-time dispatch" begin
    for effect in (count_up, (i, u) -> Base.inferencebarrier(count_up)(i, u)::Float64)
        function run(limit)
            CALLS[] = 0
            foreach(empty!, (SEEN, HIDDEN))
            global typed_count = 0
            global untyped_count = 0
            Random.seed!(1)
            return with_tape_limit(() -> gradient(Reverse, x -> stepped(effect, x), wave(200))[1], limit)
        end
        @test run(nothing) ≈ run(2LIMIT)
        @test CALLS[] == length(SEEN) == typed_count == untyped_count == STEPS
        @test HIDDEN == 1:STEPS
    end
end

const TICKS, GENERATOR, LOG = Ref(0), Xoshiro(1), tempname()

tick!() = (TICKS[] += 1; nothing)
@noinline ticks() = TICKS[]
noise() = rand(GENERATOR)
keep!(frames, u) = (push!(frames, (length(frames), u)); u[1] = u[1]; open(io -> println(io, u[2]), LOG, "a"); u)
read_into!(io, buffer) = read!(io, buffer)
stored_tick!() = task_local_storage(:steps, task_local_storage(:steps)::Int + 1)
for f in (tick!, ticks, stored_tick!, noise, keep!, read_into!)
    @eval EnzymeRules.inactive(::typeof($f), _...) = nothing
end

"`amplitude` is zero, so the state would not show that a replay has a wrong `signal()`."
function forced(signal::F, amplitude, x) where {F}
    u = copy(x)
    for _ in 1:STEPS
        u .+= 0.001 .* sin.(u) .+ amplitude * signal()
    end
    return sum(u)
end

@testset "state that inactive functions or task-local storage hide" begin
    counter = OncePerTask{Vector{Int}}(() -> [0])
    signals = (
        () -> (tick!(); TICKS[]),
        () -> (tick!(); ticks()),
        stored_tick!,
        () -> noise() + randn(GENERATOR),
        () -> task_local_storage(:steps, task_local_storage(:steps)::Int + 1) + (counter()[1] += 1),
    )
    for signal in signals
        function run(limit)
            TICKS[] = counter()[1] = task_local_storage(:steps, 0)
            Random.seed!(GENERATOR, 1)
            slope = with_tape_limit(() -> gradient(Reverse, a -> forced(signal, a, wave(200)), 0.0)[1], limit)
            return [slope, TICKS[], counter()[1], task_local_storage(:steps), rand(GENERATOR)]
        end
        @test run(nothing) ≈ run(LIMIT)
    end
end

struct Banner end
Base.show(io::IO, ::Banner) = task_local_storage(() -> print(io, "step"), :is_printing, true)

@testset "output that sets a task-local entry and deletes it again" begin
    task_local_storage(:factor, 1.0)
    open(LOG, "w") do io
        @test limited_gradient((_, _) -> (print(io, Banner()); task_local_storage(:factor)::Float64), 4LIMIT) ≈ PLAIN
    end
    @test read(LOG, String) == "step"^STEPS
end

@testset "an inactive function that has effects and changes its arguments" begin
    function saving(x)
        u, frames = copy(x), Tuple{Int, Vector{Float64}}[]
        for i in 1:STEPS
            u = u .+ 0.001 .* sin.(u) .* x
            i % 50 == 0 && (keep!(frames, u)[3] *= x[3])
        end
        return sum(u) + sum(((n, frame),) -> n * x[1] * frame[3], frames)
    end
    expected = gradient(Reverse, saving, wave(200))[1]
    write(LOG, "")
    @test with_tape_limit(() -> gradient(Reverse, saving, wave(200))[1], 2LIMIT) ≈ expected
    @test countlines(LOG) == 20
end

mostly_reset!(v) = (v[2:end] .= 1; push!(HIDDEN, time_ns() % 2); nothing)
EnzymeRules.inactive(::typeof(mostly_reset!), _) = nothing

@testset "a replay keeps the derivatives that such a function leaves alone" begin
    effect(i, u) = i % 100 == 0 ? (v = u[1:4]; mostly_reset!(v); v[1] * v[2]) : 1.0
    @test limited_gradient(effect) ≈ gradient(Reverse, x -> stepped(effect, x), wave(200))[1]
end

@testset "clocks and input" begin
    times, path = UInt64[], tempname()
    write(path, "1.0\n"^STEPS)
    open(path) do io
        @test limited_gradient((_, _) -> (push!(times, time_ns()); parse(Float64, readline(io))), 4LIMIT) ≈ PLAIN
    end
    @test length(times) == STEPS && issorted(times)

    write(path, repeat([0.0, 0.5, 0.5], STEPS))
    open(path) do io
        @test limited_gradient((_, _) -> sum(read_into!(io, zeros(3))), 4LIMIT) ≈ PLAIN
    end
end

@testset "a loop that cannot be replayed is refused only when its tape is full" begin
    foreign(_, _) = (ccall((:getpid, "libc.so.6"), Cint, ()); 1.0)
    message = refusal(() -> limited_gradient(foreign))
    @test occursin("The tape needs", message) && occursin("`getpid`", message)
    @test occursin(r"stepped at .*effects.jl:1[0-5]\n", message)
    @test with_tape_limit(() -> gradient(Reverse, x -> stepped(foreign, x), wave(200))[1], 6.0e6) ≈ PLAIN

    @test occursin("`drand48`", refusal(() -> limited_gradient((_, _) -> ccall(:drand48, Cdouble, ()))))

    tasks = Task[]
    @test occursin("task", refusal(() -> limited_gradient((_, u) -> fetch(last(push!(tasks, @async u[1])))::Float64)))
end

@testset "a replay that differs throws" begin
    unrepeatable(i, _) = 1.0 + (objectid(Base.inferencebarrier(Ref(i)))::UInt % 8)
    @test occursin("did not reproduce", refusal(() -> limited_gradient(unrepeatable)))
    @test limited_gradient((_, _) -> 1.0) ≈ PLAIN
end

@testset "progress is shown after a while, and then now and then" begin
    stream = IOBuffer()
    progress = EnzymeRS.Engine.Progress(stream, 0, 0.0, 0.0)
    for (left, now) in [(1000, 100.0), (900, 101.0), (600, 104.0), (590, 104.1), (200, 108.0)]
        EnzymeRS.Engine.report!(progress, left, now)
    end
    @test split(String(take!(stream)), EnzymeRS.Engine.CLEAR_LINE) ==
        ["", "Reverse sweep: 40%, about 6 s left", "Reverse sweep: 80%, about 2 s left"]
end
