# BLAS's products and solves with triangular matrices.

function triangular_product!(
    B::Operand,
    side::AbstractChar,
    uplo::AbstractChar,
    op::AbstractChar,
    diag::AbstractChar,
    α::Number,
    A::Operand,
)
    LinearAlgebra.checksquare(A)
    whole = triangle(A, check_option(uplo, 'U', 'L'), diag)
    return scale_into!(B, α, sided_product(side, whole, blas_operation(op), B), false)
end

function overlay(
    ::typeof(BLAS.trmm!),
    side::AbstractChar,
    uplo::AbstractChar,
    op::AbstractChar,
    diag::AbstractChar,
    α::Number,
    A::Operand,
    B::Operand,
)
    return triangular_product!(B, side, uplo, op, diag, α, A)
end

function overlay(::typeof(BLAS.trmv!), uplo::AbstractChar, op::AbstractChar, diag::AbstractChar, A::Operand, x::Operand)
    return triangular_product!(x, 'L', uplo, op, diag, true, A)
end

function overlay(
    ::typeof(BLAS.trsm!),
    side::AbstractChar,
    uplo::AbstractChar,
    op::AbstractChar,
    diag::AbstractChar,
    α::Number,
    A::Operand,
    B::Operand,
)
    TriangularSolve(side, uplo, blas_operation(op), diag)(B, A)
    return update!((i, j) -> times(eltype(B)(α), B[i, j]), B)
end

function overlay(::typeof(BLAS.trsv!), uplo::AbstractChar, op::AbstractChar, diag::AbstractChar, A::Operand, x::Operand)
    return divide_left!(x, A, Char(uplo), blas_operation(op), Char(diag))
end
