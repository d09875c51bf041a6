# Zeros that have a derivative, which SparseArrays would not store.

using EnzymeRS, LinearAlgebra, Random, SparseArrays, Test, Main.Support

const K = sparse([1, 2, 3, 1], [1, 2, 3, 3], [2.0, 3, 4, 1])
const M = sparse([1, 2, 3, 2], [2, 3, 1, 2], [1.0, 2, 3, 1])
const B = [1.0, 2, 5]

energy(A) = dot(B, A * B)

# Each operation has an input of its own.
function elementwise(x)
    scaled = copy(K)
    scaled .*= x[1]
    sums = energy(K + x[2] * M) + energy((1 + x[3]) * K - K) + energy(M + x[4] * I)
    return energy(scaled) +
        sums +
        energy(K .+ x[5]) +
        energy(M + Diagonal(x[6] * B)) +
        energy(K .* (x[7] * B)') +
        energy(map(v -> v * x[8], K))
end

function assignments(x)
    A, v = spzeros(3, 3), spzeros(3)
    A[2, 1] += x[1]
    A[[3, 1], 2:3] = x[2] * [1 2; 3 4]
    A[2:2, 2:3] .= x[3]
    v[2] = x[4]
    return energy(A) + dot(v, B) + sum([K x[5] * B] * [B; 2])
end

function products(x)
    u, v = [x[1], 1, 2], sparsevec([1, 2], [x[2], 1.0], 3)
    difference = sparsevec([1], [1 + x[3]], 3) - sparsevec([1, 3], [1.0, 1.0], 3)
    return dot(u, Symmetric(K), u) + dot(K * v, B) + sum(Matrix(M) * v) + dot(difference, B)
end

const SECOND_DIFFERENCE = spdiagm(-1 => ones(2), 0 => fill(-2.0, 3), 1 => ones(2))

function cancellations(x)
    level = SparseVector(3, [1, 2, 3], 1 .+ x[1] * [1, 0, 1])
    steps = diff(sparse([1, 2], [1, 1], [2, 2 + x[2]]); dims = 1)
    blocks = kron([1 x[3]; 0 1], sparse(1.0I, 2, 2))
    return (SECOND_DIFFERENCE * level)[2] +
        sum(steps) +
        sum(blocks) +
        sum(sparse([1, x[4]])) +
        energy(dropzeros(x[5] * K))
end

@testset "$f" for (f, count) in ((elementwise, 8), (assignments, 5), (products, 3), (cancellations, 5))
    @test all(>(0.5), finite_gradient(f, zeros(count); step = 1.0e-4))
    check_unbatched(f, zeros(count))
end

@testset "other zeros are dropped, and a function with effects runs once" begin
    function counts(x)
        rng, A = Xoshiro(1), x * K
        masked = nnz(A .* M) + 10 * nnz(map(iszero, (x - 2) * K)) + 100 * nnz(K - K)
        return x * masked + sum(map(v -> v * rand(rng), A)) + rand(rng)
    end
    @test gradient(ReverseWithPrimal, counts, 2.0).val == counts(2.0)
end

@noinline damped(v::Float64, θ::Float64) = sin(v) * exp(-θ) + v / θ

@testset "a function that keeps zeros for all values of its scalars keeps the pattern" begin
    entries(x) = x[1] * (nnz(K .* x') + nnz(map(v -> damped(v, x[2]), K)) + nnz(K.^x[3] .* x))
    @test gradient(ReverseWithPrimal, entries, B).val == 3nnz(K)
end

@testset "the determinant of a singular matrix" begin
    singular(x) = det(sparse([1, 2, 1, 2], [1, 1, 2, 2], x))
    @test gradient(Reverse, singular, [1.0, 2, 2, 4])[1] ≈ [4, -2, -2, 1]
end

const ADJACENCY = [0 1.0 0; 1 0 1; 0 1 0]
const SETTINGS = Any[2.0]

function edges(A, x)
    rows, columns, _ = findnz(sparse(A))
    return dot(x[rows], x[columns])
end

@testset "a program that reads a pattern sees that of the plain call" begin
    beside_dispatch(x) = (SETTINGS[1] * edges(ADJACENCY, x))::Float64
    assembled(x) = (A = zeros(3, 3); A[1, 2] = x[1]; sum(log, nonzeros(sparse(A))) * x[2])
    check_unbatched(beside_dispatch, B)
    check_unbatched(assembled, B)
    for mode in (Forward, Reverse)
        @test occursin("drops a zero", refusal(() -> gradient(mode, x -> sum(nonzeros(sparse(x))), [1.0, 0.0])))
    end
end
