# SparseArrays, Statistics, Random and Distributed.
# Bounds checks: forced

using Distributed, EnzymeRS, LinearAlgebra, Random, SparseArrays, Statistics, Test, Main.Support
using EnzymeRS: test_derivative

const ROWS, COLUMNS = [1, 2, 3, 1, 2, 2, 3, 1], [1, 2, 3, 2, 1, 3, 2, 1]
const ENTRIES = [2.0, 3.0, 4.0, -1.0, -1.0, 0.5, 0.5, 0.25]

assembled(entries) = sparse(ROWS, COLUMNS, entries)

# A function of its own, so that the derivative must travel with the factorisation.
@noinline solved(F, b) = F \ b

function sparse_solves(entries, b)
    A = assembled(entries)
    F, C = lu(A), cholesky(Symmetric(A))
    x = solved(F, A * (A \ b .* b))
    lu!(F, assembled(entries.^2))
    return solved(C, solved(F', x)), logdet(C)
end

@testset "sparse solves of a matrix that happens to be symmetric" begin
    check_rules(sparse_solves, ENTRIES, wave(3))
    factor(entries) = diag(cholesky(Symmetric(assembled(entries))))[1]
    @test occursin("SuiteSparse", refusal(() -> gradient(Reverse, factor, ENTRIES)))
end

@testset "statistics of random samples" begin
    function sampled(x)
        rng = Xoshiro(1)
        draws = x[1] .+ x[2] .* randn(rng, 6)
        return mean(draws) * std(draws) + cor(draws, shuffle(rng, draws))
    end
    @test test_derivative(sampled, [0.3, 1.2]; modes = (:reverse,))
end

@testset "a gradient summed over two workers" begin
    workers = addprocs(2; exeflags = ["--project=$(Base.active_project())", "--threads=1"])
    try
        Distributed.remotecall_eval(Main, workers, :(using EnzymeRS))
        Distributed.remotecall_eval(
            Main,
            workers,
            quote
                shard_loss(w, xs) = sum(x -> (w[1] * x + w[2] - x^2)^2, xs)
                shard_gradient(w, xs) = (getpid(), gradient(Reverse, shard_loss, w, Const(xs))[1])
                nothing
            end,
        )
        w, xs = [0.5, -0.2], wave(10)
        calls = map(workers, (xs[1:4], xs[5:10])) do worker, shard
            return remotecall(Core.eval, worker, Main, :(shard_gradient($w, $shard)))
        end
        parts = fetch.(calls)
        residuals = w[1] .* xs .+ w[2] .- xs.^2
        @test allunique([getpid(); first.(parts)])
        @test sum(last, parts) ≈ 2 * [dot(residuals, xs), sum(residuals)]
    finally
        rmprocs(workers)
    end
end
