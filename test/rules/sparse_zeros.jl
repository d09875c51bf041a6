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

@testset "$f" for (f, count) in ((elementwise, 8), (assignments, 5), (products, 3))
    @test all(>(0.5), finite_gradient(f, zeros(count); step = 1.0e-4))
    check_unbatched(f, zeros(count))
end

@testset "other zeros are dropped, and a function with effects runs once" begin
    function counts(x)
        rng, A = Xoshiro(1), x * K
        masked = nnz(A .* M) + 10 * nnz(max.(A - 9M, 0)) + 100 * nnz(K - K)
        return x * masked + sum(map(v -> v * rand(rng), A)) + rand(rng)
    end
    @test gradient(ReverseWithPrimal, counts, 2.0).val == counts(2.0)
end
