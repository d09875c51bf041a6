# LinearAlgebra skips work for numbers that are exactly zero or one, which have derivatives all the same.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, SparseArrays, Test, Main.Support

const A, X, Y = sample(Float64, 1, 3, 3), wave(3), wave(3; shift = 0.5)
const SPARSE, BANDED, SINGLE = sparse(triu(A)), Tridiagonal(A), Float32.(A)

function check_point(f, x::Array{Float64})
    (; derivs, val) = gradient(ReverseWithPrimal, f, x)
    @test val ≈ f(x)
    @test derivs[1] ≈ finite_gradient(f, x) rtol = 1.0e-6
end

function products(c)
    α, β = c[1], c[2]
    y = mul!(copy(Y), SPARSE, X, α, β) + mul!(copy(Y), BANDED, X, α, β)
    return sum(abs2, y + mul!(copy(Y), SINGLE, X, α, β) + X)
end

function updates(c)
    y = axpy!(c[1], sparsevec([2], [3.0], 3), copy(Y)) + axpy!(c[1], 1:3, copy(Y))
    return sum(abs2, y + axpby!(c[1], 1:3, c[2], copy(Y)))
end

@testset "coefficients" begin
    for α in (0.0, 1.0, -1.0, 0.3), β in (0.0, 1.0, 0.3)
        check_point(products, [α, β])
        check_point(updates, [α, β])
    end
    overwritten(α) = sum(mul!(fill(NaN, 3), SPARSE, X, α, 0.0))
    @test autodiff(Forward, overwritten, Duplicated(1.0, 1.0))[1] ≈ sum(SPARSE * X)
    into_symmetric(α) = mul!(Symmetric(zeros(1, 1)), 2.0, Symmetric(ones(1, 1)), α, false)[1]
    @test gradient(Reverse, into_symmetric, 1.0) == gradient(Forward, into_symmetric, 1.0) == (2.0,)
    check_point(c -> sum(mul!(sparse(A), SPARSE, SPARSE, c[1], c[2])), [1.0, 0.0])
end

@testset "an output that is not initialised" begin
    into(C, α, β) = sum(mul!(C, A, A, α, β))
    garbage(value) = Duplicated(fill(value, 3, 3), fill(NaN, 3, 3))
    for value in (NaN, 1.0), β in (Const(false), Const(0.0), Duplicated(0.0, 0.0))
        @test autodiff(Forward, into, garbage(value), Duplicated(0.5, 1.0), β)[1] ≈ sum(A * A)
    end
end

@testset "the order of a norm" begin
    norms(p) = norm([6.0, 7, 8, 9, 10], p[1]) + norm([1.0, 3, 0], p[2])
    check_point(norms, [1.0, 2.0])
    @test gradient(ReverseWithPrimal, norms, [0.0, Inf]) == (derivs = ([0.0, 0.0],), val = 8.0)
end

@testset "tests of validity keep their answers" begin
    @test_throws SingularException gradient(Reverse, x -> sum(Diagonal(x) \ X), [1.0, 0, 2])
    @test_throws SingularException gradient(Reverse, x -> sum(lu(Tridiagonal(x[2:3], x, x[2:3])) \ X), zeros(3))
    function valid(x)
        U = UpperTriangular(x * x')
        U[3, 1] = x[1]
        return sum(convert(Diagonal, [x[2] x[1]; x[1] x[3]])) + sum(pinv(Diagonal(x))) + opnorm(A, x[2]) + sum(U)
    end
    @test gradient(ReverseWithPrimal, valid, [0.0, 1, 2]).val ≈ valid([0.0, 1, 2])
end

@testset "zeros among the entries" begin
    check_point(x -> sum(mul!(zeros(2, 2), x[1], I)) + givens(-1.0, x[2], 1, 2)[1].s, [0.0, 0.0])
    check_point(y -> dot(X, A, y) + dot(y, LowerTriangular(A)', y), [0.0, 2.0, 0.0])
end

@testset "matrices that happen to be diagonal" begin
    D = [2.0 0.0; 0.0 3.0]
    check_point(B -> det(view(B, [2, 1], :)) + sum(inv(view(B, [1, 2], :))), D)
    @test gradient(Reverse, B -> sum(B^2.0), D)[1] == [4.0 5.0; 5.0 6.0]
end

mutable struct Wrapped <: AbstractMatrix{Float64}
    entries::Matrix{Float64}
end

Base.size(B::Wrapped) = size(B.entries)
Base.getindex(B::Wrapped, i::Int, j::Int) = B.entries[i, j]

@testset "other matrix types at such a point" begin
    nearly_diagonal(θ) = Diagonal([2.0, 3, 4]) + θ * A
    function solves(x)
        lower = ldiv!(LowerTriangular(nearly_diagonal(x[1])), copy(X))
        banded = Tridiagonal(nearly_diagonal(x[2])) \ X
        return dot(lower + banded + Wrapped(nearly_diagonal(x[3])) \ X, Y)
    end
    check_point(solves, zeros(3))
    check_point(x -> sum((Diagonal(X) .+ x[1]) .* A) + sum([1 2; 3 4] * [x[2] 1; 2 x[3]]), zeros(3))
    # A broadcast that keeps zeros for all values of its scalars keeps the structure.
    check_point(x -> sum((x[1] .* BANDED .+ Diagonal(X) ./ x[2]).d), [0.0, 1.0])
    # The program's own tests keep their answers.
    check_point(x -> isdiag(x[1] * Matrix(1.0I, 2, 2)) * x[1], [2.0])
end
