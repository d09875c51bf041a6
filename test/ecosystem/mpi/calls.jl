# Runs on each rank. Each program has a result for each rank, and a derivative is that of their sum.

using EnzymeRS, LinearAlgebra, MPI, Test

MPI.Init()

const COMM = MPI.COMM_WORLD
const RANK, RANKS = MPI.Comm_rank(COMM), MPI.Comm_size(COMM)
const NEXT, PREVIOUS = mod(RANK + 1, RANKS), mod(RANK - 1, RANKS)

total(x) = MPI.Allreduce(x, +, COMM)
score(y) = sum(i -> sin(y[i] + i + RANK), 1:length(y); init = 0.0)

# A receive from any source must not get a message of the next run.
alone(result) = (MPI.Barrier(COMM); result)

function check(f, count = 4)
    x, v = sin.((1:count) .+ 7RANK), cos.((1:count) .* (1 + RANK))
    slope = (alone(f(x + 1.0e-6v)) - alone(f(x - 1.0e-6v))) / 2.0e-6
    @test alone(autodiff(Forward, f, Duplicated(copy(x), copy(v))))[1] ≈ slope rtol = 1.0e-6 atol = 1.0e-8
    (; derivs, val) = alone(gradient(ReverseWithPrimal, f, copy(x)))
    @test val ≈ f(copy(x))
    @test total(dot(derivs[1], v)) ≈ total(slope) rtol = 1.0e-6
    return nothing
end

function ring(x)
    y = zeros(length(x))
    MPI.Sendrecv!(x.^2, y, COMM; dest = NEXT, source = PREVIOUS)
    return score(y .* x)
end

@noinline received(source) = MPI.Recv(Float64, COMM; source)

# The receiver touches no argument.
to_last(x) = RANK == RANKS - 1 ?
    sum(sin ∘ received, 0:(RANK - 1); init = 0.0) :
    (MPI.Send(x[1], COMM; dest = RANKS - 1); 0.0)

# The messages come from any source, and are shorter than the buffer.
function to_first(x)
    RANK == 0 || return (MPI.Send(x[1:2], COMM; dest = 0, tag = RANK); 0.0)
    y, sum = fill(x[1], 3), 0.0
    for _ in 2:RANKS
        MPI.Recv!(y, COMM)
        sum += score(y)
    end
    return sum
end

# Two messages with one tag end in the opposite order. The rows are strided, and one message is constant.
function overtaking(x)
    A = [x x.^2]
    first = MPI.Irecv!(view(A, 1, :), COMM; source = PREVIOUS)
    second = MPI.Irecv!(view(A, 2:2, 1:2), COMM; source = PREVIOUS)
    third = MPI.Irecv!(view(A, 3, :), COMM; source = RANK == 0 ? MPI.PROC_NULL : PREVIOUS)
    sends = [
        MPI.Isend(view(A, 4, :), COMM; dest = NEXT),
        MPI.Isend(x[2:3], COMM; dest = NEXT),
        MPI.Isend([1.0, 2.0], COMM; dest = NEXT == 0 ? MPI.PROC_NULL : NEXT),
    ]
    MPI.Wait(second)
    wait(first)
    MPI.Waitall([third; sends])
    MPI.Barrier(COMM)
    return score(A)
end

function reductions(x)
    y = MPI.Allreduce!(x.^2, +, COMM)
    at_root = MPI.Reduce(x, MPI.SUM, COMM; root = RANKS - 1)
    count = MPI.Allreduce(1, +, COMM)
    return score(y) + (at_root === nothing ? 0.0 : score(at_root)) + count * MPI.Allreduce(x[1], max, COMM)
end

function rooted(x)
    y = MPI.Bcast!(x.^2, COMM)
    all = MPI.Gather!(x .* y, RANK == 0 ? zeros(4RANKS) : nothing, COMM)
    part = MPI.Scatter!(all === nothing ? nothing : reverse(all), zeros(4), COMM)
    return score(part) + score(y)
end

function uneven(x)
    pairs = [(a, a^2) for a in x[1:(1 + RANK % 4)]]
    counts = [1 + rank % 4 for rank in 0:(RANKS - 1)]
    all = MPI.Allgatherv!(pairs, VBuffer(fill((0.0, 0.0), sum(counts)), counts), COMM)
    own = repeat(x[1:1], RANKS)
    MPI.Allgather!(UBuffer(own, 1), COMM)
    return score(prod.(all)) + score(own)
end

stepped(x) = score(EnzymeRS.checkpointed((u, _) -> u .= sin.(u) .+ ring(u) / 9, copy(x), 5; snapshots = 2))

scanned(x) = sum(MPI.Scan(x, +, COMM))
serialised(x) = x[1] * MPI.bcast(RANK == 0 ? x[2] : nothing, COMM)::Float64
settings(x) = x[1] * MPI.bcast((rate = 2.0,), COMM).rate::Float64

@testset "rank $RANK" begin
    @testset "$f" for f in (ring, to_last, to_first, overtaking, reductions, rooted, uneven, stepped, settings)
        check(f)
    end

    @testset "large messages" check(ring, 100_000)

    @testset "batches and second derivatives" begin
        x = sin.((1:4) .+ RANK)
        lanes = (zero(x), zero(x))
        autodiff(Reverse, ring, Active, BatchDuplicated(x, lanes))
        @test lanes[2] ≈ gradient(Reverse, ring, x)[1]
        pooled(x) = score(MPI.Allreduce(x, +, COMM))
        slope(step) = gradient(Reverse, pooled, x .+ step)[1]
        @test hvp(pooled, x, ones(4)) ≈ (slope(1.0e-6) - slope(-1.0e-6)) / 2.0e-6 rtol = 1.0e-6
        @test_throws "nested derivative" hvp(ring, x, ones(4))
    end

    @testset "a plain loop that communicates is not checkpointed" begin
        function mixed(x)
            u = copy(x)
            for _ in 1:200
                u .= sin.(u) .+ total(u[1]) / 9
            end
            return sum(u)
        end
        EnzymeRS.set_tape_limit!(100_000)
        @test_throws "calls `MPI`" gradient(Reverse, mixed, ones(1000))
        EnzymeRS.set_tape_limit!(nothing)
    end

    @testset "all ranks refuse together" begin
        record, push = autodiff_thunk(ForwardSplit, Const{typeof(ring)}, Duplicated, Duplicated{Vector{Float64}})
        call = (Const(ring), Duplicated(ones(2), ones(2)))
        @test_throws "split forward mode" push(call..., first(record(call...)))
        x, seed = ones(2), RANK == 0 ? ones(2) : zeros(2)
        @test_throws "`Scan!` of MPI" autodiff(Forward, scanned, Duplicated(x, seed))
        @test_throws "`bcast` of MPI" autodiff(Forward, serialised, Duplicated(x, seed))
        @test_throws "`Scan!` of MPI" gradient(Reverse, scanned, x)
        check(ring)
    end
end
