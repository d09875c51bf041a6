# LAPACK's triangular factorisations, and the solves and inverses that use their factors.

for f in (LAPACK.laic1!, LinearAlgebra.isposdef, LinearAlgebra.rank)
    @eval EnzymeRules.inactive(
        ::typeof($f),
        ::Union{Integer, DenseVectorOrMatrix{<:BlasFloat}, DenseSymmetric{<:BlasFloat}},
        _...,
    ) = nothing
end

function overlay(::typeof(LAPACK.lacpy!), B::Operand, A::Operand, uplo::AbstractChar)
    for j in axes(A, 2), i in axes(A, 1)
        (uplo != 'U' && uplo != 'L' || is_in_triangle(uplo, i, j)) && (B[i, j] = A[i, j])
    end
    return B
end

function check_pivots(A::AbstractMatrix, diag::AbstractChar)
    for i in 1:(diag == 'U' ? 0 : LinearAlgebra.checksquare(A))
        iszero(A[i, i]) && throw(LinearAlgebra.SingularException(i))
    end
    return nothing
end

function overlay(
    ::typeof(LAPACK.trtrs!),
    uplo::AbstractChar,
    op::AbstractChar,
    diag::AbstractChar,
    A::Operand,
    B::Operand,
)
    check_pivots(A, diag)
    return divide_left!(B, A, Char(uplo), blas_operation(op), Char(diag))
end

function overlay(f::typeof(LAPACK.trtri!), uplo::AbstractChar, diag::AbstractChar, A::Operand)
    diag != 'U' && has_zero_pivot(A) && return call_inactive(f, uplo, diag, A)
    X = divide_left!(identity_matrix(eltype(A), size(A, 1)), A, Char(uplo), 'N', Char(diag))
    return update_triangle!((i, j) -> diag == 'U' && i == j ? A[i, i] : X[i, j], A, uplo)
end

overlay(::typeof(LAPACK.potrf!), uplo::AbstractChar, A::Operand) = (A, CholeskyFactor(uplo)(A))

function cholesky_solve!(B::Operand, A::Operand, uplo::Char)
    divide_left!(B, A, uplo, uplo == 'U' ? 'C' : 'N')
    return divide_left!(B, A, uplo, uplo == 'U' ? 'N' : 'C')
end

overlay(::typeof(LAPACK.potrs!), uplo::AbstractChar, A::Operand, B::Operand) = cholesky_solve!(B, A, Char(uplo))

function overlay(f::typeof(LAPACK.potri!), uplo::AbstractChar, A::Operand)
    has_zero_pivot(A) && return call_inactive(f, uplo, A)
    T, X = eltype(A), cholesky_solve!(identity_matrix(eltype(A), size(A, 1)), A, Char(uplo))
    return update_triangle!((i, j) -> i == j ? T(real(X[i, i])) : X[i, j], A, uplo)
end

function overlay(::typeof(LAPACK.posv!), uplo::AbstractChar, A::Operand, B::Operand)
    LAPACK.chkposdef(CholeskyFactor(uplo)(A))
    return A, cholesky_solve!(B, A, Char(uplo))
end

const DEFICIENT_CHOLESKY = Undefined(
    "The matrix does not have full rank, so its pivoted Cholesky factor has no derivative.",
    "Add a multiple of `I` to it.",
)

function overlay(f::typeof(LAPACK.pstrf!), uplo::AbstractChar, A::Operand, tolerance::Real)
    whole = unfolded(A, uplo)
    values, order, rank, info = call_inactive(f, uplo, copy(whole), tolerance)
    U = tabulate((i, j) -> whole[order[i], order[j]], eltype(A), size(A)...)
    rank == size(A, 1) ? CholeskyFactor(uplo)(U) : DEFICIENT_CHOLESKY(U, whole)
    return update_triangle!((i, j) -> graft_parts(values[i, j], U[i, j]), A, uplo), order, rank, info
end

function swap_rows!(A::AbstractVecOrMat, pivots::AbstractVector{<:Integer}, is_undone::Bool)
    for j in axes(A, 2), step in eachindex(pivots)
        i = is_undone ? length(pivots) + 1 - step : step
        A[i, j], A[pivots[i], j] = A[pivots[i], j], A[i, j]
    end
    return A
end

lu_values(A::Matrix, check::Bool) = LAPACK.getrf!(copy(A); check)

function factor_lu!(A::Operand, pivots::AbstractVector{BlasInt}, check::Bool)
    whole = dense_copy(A)
    values, found, info = call_inactive(lu_values, whole, check)
    assign!(A, lu_factors(values, swap_rows!(whole, found, false)))
    return A, copyto!(pivots, found), info
end

overlay(::typeof(LAPACK.getrf!), A::Operand, pivots::AbstractVector{BlasInt}) = factor_lu!(A, pivots, true)

function overlay(
    ::typeof(Core.kwcall),
    options::NamedTuple{(:check,)},
    ::typeof(LAPACK.getrf!),
    A::Operand,
    pivots::AbstractVector{BlasInt},
)
    return factor_lu!(A, pivots, options.check)
end

function lu_solve!(B::Operand, A::Operand, pivots::AbstractVector{BlasInt}, op::Char)
    n, is_plain = LinearAlgebra.checksquare(A), op == 'N'
    check_size(B, n, size(B, 2)), check_size(pivots, n, 1)
    is_plain && swap_rows!(B, pivots, false)
    for is_lower in (is_plain, !is_plain)
        divide_left!(B, A, is_lower ? 'L' : 'U', op, is_lower ? 'U' : 'N')
    end
    return is_plain ? B : swap_rows!(B, pivots, true)
end

function overlay(::typeof(LAPACK.getrs!), op::AbstractChar, A::Operand, pivots::AbstractVector{BlasInt}, B::Operand)
    return lu_solve!(B, A, pivots, blas_operation(op))
end

function overlay(f::typeof(LAPACK.getri!), A::Operand, pivots::AbstractVector{BlasInt})
    has_zero_pivot(A) && return call_inactive(f, A, pivots)
    return assign!(A, lu_solve!(identity_matrix(eltype(A), size(A, 1)), A, pivots, 'N'))
end

function overlay(::typeof(LAPACK.gesv!), A::Operand, B::Operand)
    _, pivots, info = factor_lu!(A, Vector{BlasInt}(undef, LinearAlgebra.checksquare(A)), false)
    LAPACK.chklapackerror(info)
    return lu_solve!(B, A, pivots, 'N'), A, pivots
end
