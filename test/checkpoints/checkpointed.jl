# `checkpointed`, and the limit on the tape.
# Bounds checks: forced

using EnzymeRS, Random, Test, Main.Support
using EnzymeRS: checkpointed, set_tape_limit!

plain_loop(step!, state, n; snapshots) = (foreach(i -> step!(state, i), 1:n); state)

function diffuse(loop, x, n, snapshots)
    rate, scratch = x[1] / 10, similar(x)
    source = x.^2
    state = loop(copy(x), n; snapshots) do u, i
        for j in eachindex(u)
            scratch[j] = u[mod1(j + 1, end)] - u[j]
        end
        @. u += rate * sin(scratch) + source / (10 + i)
    end
    # The replays must still see what the steps saw.
    total = sum(abs2, state) + sum(source)
    fill!(source, 7)
    return total + sum(state .= 2 .* state)
end

@testset "captured data and scratch, in every mode" begin
    check_gradient(x -> diffuse(checkpointed, x, 9, 2), wave(4); widths = (2,), split = true, repeats = 2)
    expected(n) = gradient(Reverse, x -> diffuse(plain_loop, x, n, 1), wave(4))[1]
    for n in (0, 1, 2, 3, 20), snapshots in (1, 2, 5, 100)
        @test gradient(Reverse, x -> diffuse(checkpointed, x, n, snapshots), wave(4))[1] ≈ expected(n)
    end
end

mutable struct Shifting
    now::Vector{Float64}
    next::Vector{Float64}
    fresh::Vector{Float64}
    history::Vector{Float64}
    boxed::Any
    time::Float64
    rng::Xoshiro
end

function shift!(s::Shifting, i::Int)
    s.next .= sin.(s.now) .+ s.fresh .* rand(s.rng)
    s.now, s.next = s.next, s.now
    isodd(i) && (s.fresh = s.fresh .* s.time .+ s.now)
    i % 3 == 0 && (s.boxed = s.boxed * s.now[1])
    push!(s.history, s.now[2])
    return s.time = cos(s.time + s.now[3])
end

@testset "a state that swaps, allocates, grows and draws random numbers" begin
    function run(x)
        first_now = copy(x)
        s = Shifting(first_now, zero(x), x, Float64[], x[2], x[3], Xoshiro(1))
        checkpointed(shift!, s, 11; snapshots = 3)
        return sum(s.now .* s.fresh) + sum(abs2, s.history) + s.boxed::Float64 * s.time + sum(first_now)
    end
    check_unbatched(run, wave(3); split_forward = false)
end

@testset "the argument ends in its final state" begin
    square!(u, _) = u .= u.^2
    u, du = [1.1], [1.0]
    autodiff(Reverse, u -> (checkpointed(square!, u, 3; snapshots = 2); nothing), Duplicated(u, du))
    @test u ≈ [1.1^8]
    @test du ≈ [8 * 1.1^7]
end

@testset "loops inside loops" begin
    inner!(u, _) = u .= sin.(u) .+ 0.1
    outer!(u, i) = checkpointed(inner!, u, i; snapshots = 2)
    check_unbatched(x -> sum(checkpointed(outer!, copy(x), 4; snapshots = 2)), wave(2); split_forward = false)
end

@testset "steps that use threads" begin
    function threaded!(u, _)
        Threads.@threads for i in eachindex(u)
            u[i] = sin(u[i]) + 0.1
        end
    end
    total(x) = sum(abs2, checkpointed(threaded!, copy(x), 6; snapshots = 2))
    @test gradient(Reverse, total, wave(4))[1] ≈ finite_gradient(total, wave(4)) rtol = 1.0e-6
end

@testset "second derivatives" begin
    with(loop) = x -> sum(abs2, loop((u, _) -> u .= sin.(u) .* x, copy(x), 5; snapshots = 2))
    @test hvp(with(checkpointed), wave(2), [1.0, 2.0]) ≈ hvp(with(plain_loop), wave(2), [1.0, 2.0])
end

@testset "the schedule runs the fewest steps" begin
    # The fewest steps that reverse `n` with `s` stored states, without the `n` that are taped.
    fewest = zeros(Int, 40, 4)
    for n in 2:40, s in 1:4
        fewest[n, s] = s == 1 ? n * (n - 1) ÷ 2 : minimum(m -> m + fewest[m, s] + fewest[n - m, s - 1], 1:(n - 1))
    end
    function advanced(n, s)
        n == 1 && return 0
        distance = EnzymeRS.Checkpoints.distance_to_snapshot(n, s - 1)
        return distance + advanced(distance, s) + (distance == n - 1 ? 0 : advanced(n - distance, s - 1))
    end
    @test [advanced(n, s) for n in 1:40, s in 1:4] == fewest
end

@testset "random numbers, captured totals and unions" begin
    function with(loop, x)
        total, u = Ref(1.0), Union{Missing, Float64}[x[1], missing]
        Random.seed!(1)
        loop(u, 7; snapshots = 2) do u, i
            u[1 + i % 2], u[2 - i % 2] = sin(u[2 - i % 2]::Float64) * rand(), missing
            return total[] *= u[1 + i % 2]::Float64
        end
        return total[] + u[2]::Float64
    end
    @test gradient(Reverse, x -> with(checkpointed, x), [1.0])[1] ≈
        gradient(Reverse, x -> with(plain_loop, x), [1.0])[1]
end

@testset "a replay that differs is refused" begin
    noisy(x) = sum(checkpointed((u, _) -> u .*= ccall(:drand48, Cdouble, ()), copy(x), 5; snapshots = 2))
    @test occursin("did not reproduce the state", refusal(() -> gradient(Reverse, noisy, [1.0])))
    @test_throws ArgumentError checkpointed(+, 1, 1; snapshots = 0)
end

@testset "the memory of snapshots is used again" begin
    halve!(u, _) = (u .= u.^2 ./ 2; nothing)
    long(x) = sum(checkpointed(halve!, copy(x), 100; snapshots = 4))
    x = wave(10^5)
    @test allocations(gradient, Reverse, long, x) < 15 * sizeof(x)
end

deepened(u, n) = n == 0 ? u : deepened(sin.(u), n - 1) .+ 1

@testset "a tape beyond the limit" begin
    @test set_tape_limit!(4.0e6) === nothing
    try
        # Neither has a loop to checkpoint.
        for long in (x -> (y = repeat(x, 2000); sum(y .= sin.(y))), x -> sum(deepened(x, 2000)))
            message = refusal(() -> gradient(Reverse, long, wave(1000)))
            @test occursin("checkpointed", message) && occursin("tape_report", message)
        end
    finally
        @test set_tape_limit!(nothing) == 4_000_000
    end
    # The loop reads active memory at changing places, since it would need no tape otherwise.
    function endless(y, n)
        terms = [y, y]
        for i in 1:n
            y = sin(y) + 0 * terms[i % 2 + 1]
        end
        return y
    end
    @test occursin("memory", refusal(() -> gradient(Reverse, endless, 1.0, Const(10^13))))

    live() = (GC.gc(); GC.gc(); Base.gc_live_bytes())
    before = live()
    gradient(Reverse, endless, 1.0, Const(2 * 10^7))
    @test live() < before + 5 * 10^7
    @test gradient(Reverse, endless, 1.0, Const(2))[1] ≈ cos(sin(1.0)) * cos(1.0)
end

struct GridCell
    a::Float64
    b::Float64
end

@testset "a matrix of structs" begin
    advance!(cells, _) = map!(c -> GridCell(c.a + 0.1sin(c.b), 0.9c.b + 0.1c.a^2), cells, cells)
    check_unbatched([0.3, 0.8]) do x
        cells = [GridCell(a, b) for a in x, b in x]
        return sum(c -> c.a * c.b, EnzymeRS.checkpointed(advance!, cells, 6; snapshots = 2))
    end
end
