# Loops that are checkpointed without being asked. Each has a full tape of some megabytes, and gets 200 kB.

using EnzymeRS, LinearAlgebra, SparseArrays, Test, Main.Support

function swapping(x)
    u, v = copy(x), similar(x)
    for _ in 1:2000
        for i in eachindex(u)
            v[i] = u[i] + 0.01 * sin(u[mod1(i + 1, end)] - u[i]) * x[i]
        end
        u, v = v, u
    end
    x .= u
    return sum(abs2, u)
end

@testset "buffers that are swapped, in each reverse mode" begin
    check_checkpoints(swapping, wave(100))
    expected = gradient(Reverse, swapping, wave(100))[1]
    with_tape_limit(200_000) do
        lanes = (zeros(100), zeros(100))
        autodiff(Reverse, swapping, Active, BatchDuplicated(wave(100), lanes))
        @test all(≈(expected), lanes)

        x = Duplicated(wave(100), zeros(100))
        forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, Const{typeof(swapping)}, Active, typeof(x))
        tape, _, _ = forward(Const(swapping), x)
        last_state = copy(x.val)
        fetch(Threads.@spawn reverse(Const(swapping), x, 1.0, tape))
        @test x.dval ≈ expected
        @test x.val == last_state

        report = sprint(EnzymeRS.tape_report, Reverse, swapping, wave(100))
        @test occursin(r"Checkpointed: the loop around swapping at .*loops.jl:8 ", report)
    end
end

mutable struct Link
    value::Float64
    next::Union{Nothing, Link}
end

@testset "adaptive steps that allocate, with histories and random numbers" begin
    check_checkpoints(wave(100)) do x
        u, t, times, frames = x, 0.0, Float64[], Vector{Float64}[]
        head = tail = Link(x[1], nothing)
        while t < 4
            dt = 0.01 / (1 + sum(abs2, u) / 100)
            u = u .+ dt .* rand() .* sin.(u .* x)
            t += dt
            push!(times, t)
            length(times) % 50 == 0 || continue
            push!(frames, u)
            tail = tail.next = Link(u[2], nothing)
        end
        total = sum(times) + sum(sum, frames)
        while head !== nothing
            total, head = total + head.value, head.next
        end
        return total
    end
end

mutable struct Simulation
    u::Any
    time::Number
    steps::Int
    peak::Union{Nothing, Float64}
end

function advance!(s::Simulation)
    s.u .+= 0.01 .* sin.(s.u .* s.time .* something(s.peak, 1.0))
    s.peak = s.steps % 3 == 0 ? nothing : s.u[3]
    s.time += 0.001 * s.u[1]
    return s.steps += 1
end

@noinline run_to!(s::Simulation, steps::Int) = while s.steps < steps
    advance!(s)
end

@testset "two loops around run-time dispatch" begin
    check_checkpoints(wave(100)) do x
        s, total = Simulation(copy(x), 0.5, 0, nothing), 0
        run_to!(s, 300)
        while s.steps < 600
            advance!(s)
            total += s.u[2] * s.time
        end
        return total
    end
end

@testset "a loop whose every iteration is too large" begin
    check_checkpoints(wave(100)) do x
        u = copy(x)
        for _ in 1:6
            for _ in 1:600, i in eachindex(u)
                u[i] += 0.001 * sin(u[i]) * exp(x[i])
            end
            u ./= 1 + u[1] / 10
        end
        return sum(u)
    end
end

@noinline turned(state::NTuple{12}, p) = ntuple(
    i -> state[i] + p.dt * sin(state[mod1(i + 1, 12)] * p.rates[i]),
    Val(12),
)

@noinline function orbit(state, p)
    for _ in 1:(p.steps)
        state = turned(state, p)
        state[1] > 100 && return state[2]
    end
    return sum(state)
end

@testset "a state on the stack, and one in registers" begin
    check_checkpoints(x -> orbit(ntuple(i -> x[i], Val(12)), (dt = x[1] / 1000, rates = x, steps = 10_000)), wave(12))
    check_checkpoints(wave(12)) do x
        state = ntuple(i -> x[i], Val(12))
        for _ in 1:20_000
            state = map((a, b) -> a + 0.0001 * b / (1 + a^2), state, reverse(state) .- state)
        end
        return sum(abs2, state)
    end
end

function relax!(u)
    for i in 2:length(u)
        u[i] += 0.001 * (sin(u[i - 1] * u[i]) - u[i])
    end
    return u
end

@testset "temporary objects in each step" begin
    check_checkpoints(wave(50)) do x
        u = copy(x)
        for _ in 1:3000
            w = zero(u)
            for i in 2:49
                w[i] = u[i + 1] - u[i - 1]
            end
            for i in 2:49
                u[i] += 1.0e-4 * sin(w[i])
            end
        end
        return sum(u)
    end
    check_checkpoints(wave(50), 400_000) do x
        u = copy(x)
        for _ in 1:1000
            table, partly_set = Dict(i => u[i] for i in 1:5), similar(u, 60)
            partly_set[1:50] .= u
            relax!(u)[1] += 1.0e-5 * sum(sin, values(table)) * partly_set[50]
        end
        return sum(u)
    end
end

@testset "a reduction, and a sparse factorisation" begin
    check_checkpoints(x -> (u = copy(x); sum(_ -> relax!(u)[end]^2, 1:1000)), wave(200))
    F = lu(spdiagm(0 => fill(1.001, 50), 1 => fill(-1.0e-4, 49)))
    check_checkpoints(x -> sum(foldl((u, _) -> relax!(F \ u), 1:1000; init = x)), wave(50), 400_000)
end

@testset "a loop in a `try` block" begin
    cleanups = Ref(0)
    function guarded(x, failing_step)
        u = copy(x)
        try
            for i in 1:1000
                relax!(u)[1] += 1.0e-5 * sqrt(i == failing_step ? -1.0 : u[2]^2)
            end
        finally
            cleanups[] += 1
        end
        return sum(u)
    end
    check_checkpoints(x -> guarded(x, 0), wave(200))
    cleanups[] = 0
    @test_throws DomainError with_tape_limit(() -> gradient(Reverse, guarded, wave(200), Const(900)), 200_000)
    @test cleanups[] == 1
end

@testset "threads and rules" begin
    check_checkpoints(wave(40), 1_000_000) do x
        u, v, a = copy(x), similar(x), [sin(i * j) / 400 for i in 1:40, j in 1:40]
        for _ in 1:300
            mul!(v, a, u)
            a .*= 0.999
            Threads.@threads for i in eachindex(u)
                u[i] += sin(v[i]) * x[i]
            end
        end
        return dot(u, u)
    end
end

@testset "a second derivative" begin
    function growing(x)
        u = copy(x)
        for _ in 1:1000, i in eachindex(u)
            u[i] += 0.001 * sin(u[i]) * x[i]
        end
        return sum(abs2, u)
    end
    @test with_tape_limit(() -> hvp(growing, wave(100), ones(100)), 200_000) ≈ hvp(growing, wave(100), ones(100))
end

@testset "a shadow that leaves an inner loop and then the outer one" begin
    check_checkpoints(wave(50), 400_000) do x
        u = copy(x)
        for _ in 1:2000
            large = Float64[]
            for i in 1:50
                u[i] > 0.5 && push!(large, u[i])
            end
            u[1] += 1.0e-5 * sum(sin, large)
            u .+= 1.0e-3 .* sin.(u)
        end
        return sum(u)
    end
end

@testset "a new mask in each step" begin
    check_checkpoints(wave(100)) do x
        u, mask = copy(x), x .> 0
        for _ in 1:1000
            u[mask] .+= 1.0e-3 .* sin.(u[mask])
            mask = u .> 0.1
        end
        return sum(u) * count(mask)
    end
end

@testset "a new grid in each step, whose corners are never set" begin
    check_checkpoints(reshape(wave(100), 10, 10)) do x
        u = x
        for _ in 1:1000
            v = similar(u)
            for j in axes(u, 2), i in axes(u, 1)
                i in (1, 10) && j in (1, 10) || (v[i, j] = u[i, j] + 1.0e-3 * sin(u[5, 5] * u[i, j]))
            end
            u = v
        end
        return sum(u[2:9, :])
    end
end
