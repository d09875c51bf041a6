# Solves, factorisations and decompositions.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, Test, Main.Support
using EnzymeRS: test_derivative

solves(A, B, b) = (A \ B, inv(A), det(A), logabsdet(A), B \ b, exp(A))

@testset "solves, also where the matrix happens to have a structure" begin
    A, B, b = sample(Float64, 1, 3, 3) + 2I, sample(Float64, 2, 3, 2), wave(3)
    for M in (A, triu(A), Matrix(2.0I, 3, 3), A + A', 3A)
        check_rules(solves, M, B, b)
    end
    check_rules(solves, A, sample(Float64, 2, 3, 5), b)
    @test_throws SingularException test_derivative(solves, zeros(3, 3), B, b)
end

@testset "the determinant of a singular matrix" begin
    @test gradient(Reverse, det, [1.0 2.0; 2.0 4.0])[1] ≈ [4 -2; -2 1]
end

function triangular_factors(A, B)
    F, G = lu(A), cholesky!(Hermitian(A * A' + I, size(B, 1) > size(B, 2) ? :U : :L))
    return F.factors, F' \ B, lu(B).factors, G, G \ B
end

@testset "LU and Cholesky factors, complex" begin
    # The larger matrix is reversed by halves.
    for (n, k) in ((3, 5), (30, 2))
        check_rules(triangular_factors, sample(ComplexF64, 1, n, n), sample(ComplexF64, 2, n, k); step = 1.0e-5)
    end
end

function orthogonal_factors(A, b)
    F = qr!(copy(A), NoPivot(); blocksize = 2)
    return F.factors, F.T[1, :], lmul!(F.Q', copy(b))
end

@testset "QR factors" begin
    for (m, n) in ((5, 3), (4, 4), (3, 5))
        check_rules(orthogonal_factors, sample(Float64, 1, m, n), wave(m))
    end
    at_identity() = autodiff(
        Forward,
        orthogonal_factors,
        Duplicated(Matrix(1.0I, 2, 2), ones(2, 2)),
        Duplicated(ones(2), ones(2)),
    )
    @test occursin("jump", refusal(at_identity))
end

# LAPACK's signs jump.
signed(V) = V .* sign.(real.(V[end:end, :]))

function spectra(A)
    n = minimum(size(A))
    E, F = eigen(Hermitian(A[1:n, 1:n])), svd(A)
    return E.values, signed(E.vectors), F.U, F.S, F.Vt
end

@testset "eigenvectors and singular vectors, complex" begin
    for dimensions in ((4, 3), (3, 3), (3, 5))
        check_rules(spectra, sample(ComplexF64, 1, dimensions...))
    end
end

@testset "repeated eigenvalues" begin
    component(A, j) = eigen(Symmetric(A)).vectors[1, j]^2
    A = [1.0 0.5 0.5; 0.5 1.0 0.5; 0.5 0.5 1.0]
    @test occursin("repeated eigenvalue", refusal(() -> gradient(Reverse, component, A, 1)))
    @test gradient(Reverse, component, A, 3)[1] ≈ reshape(finite_gradient(A -> component(A, 3), A), 3, 3)
    @test occursin(
        "repeated eigenvalue",
        refusal(() -> autodiff(Forward, component, Duplicated(A, sample(Float64, 1, 3, 3)), Const(1))),
    )
    @test test_derivative(A -> sqrt(Symmetric(A))[1, 2]::Float64, A; modes = (:reverse,))
end

@testset "a result that uses both a repeated value and its vectors" begin
    identity = Matrix(1.0I, 2, 2)
    function by_eigen(A, f)
        λ, V = eigen(Symmetric(A))
        return (V * Diagonal(f.(λ)) * V')[1, 2]
    end
    # All adjoints are zero for the logarithm.
    for f in (log, exp)
        @test occursin("repeated eigenvalue", refusal(() -> gradient(Reverse, by_eigen, identity, Const(f))))
    end
    @test gradient(Reverse, A -> sum(eigen(Symmetric(A)).values), identity)[1] ≈ identity
    by_svd(A, is_scaled) = (F = svd(A); (is_scaled ? F.U .* log.(F.S') * F.Vt : F.U * F.Vt)[1, 2])
    @test occursin("repeated or zero", refusal(() -> gradient(Reverse, by_svd, identity, Const(true))))
    @test gradient(Reverse, by_svd, identity, Const(false))[1] ≈ [0 0.5; -0.5 0]
end

@testset "a Cholesky factorisation that fails keeps the block that it has finished" begin
    A = [4.0 1.0 9.0; 1.0 3.0 2.0; 9.0 2.0 1.0]
    entry(A, uplo, i, j) = LAPACK.potrf!(uplo, copy(A))[1][i, j]
    slopes(mode, rest...) = gradient(mode, entry, A, Const.(rest)...)[1]
    for mode in (Forward, Reverse), (uplo, i, j) in (('U', 1, 2), ('L', 2, 2))
        @test slopes(mode, uplo, i, j) ≈ finite_gradient(A -> entry(A, uplo, i, j), A) rtol = 1.0e-6
    end
    @test all(isnan, slopes(Forward, 'L', 3, 2))
    @test_throws "factorisation that failed" slopes(Reverse, 'L', 3, 2)
end
