# Solves, inverses and determinants of dense matrices. LinearAlgebra computes them in another way if
# the matrix happens to be triangular, and would lose the derivatives of the entries that are zero.

const Solvable = Union{BlasFloat, Int}
const RightHandSide{T} = Union{DenseVectorOrMatrix{T}, Flipped{T, Dense{T, 2}}}

function overlay(::typeof(\), A::DenseMatrixOrFlipped{<:Solvable}, B::RightHandSide{<:Solvable})
    T = promote_type(float(eltype(A)), eltype(B))
    size(A, 1) == size(A, 2) || return least_squares(dense_copy(T, A), dense_copy(T, B))
    check_size(B, size(A, 1), size(B, 2))
    return solve_square!(dense_copy(T, B), as_dense(T, A))
end

function overlay(::typeof(\), A::DenseSymmetric{<:BlasFloat}, B::RightHandSide{<:Solvable})
    T = promote_type(eltype(A), eltype(B))
    check_size(B, size(A, 1), size(B, 2))
    return solve_square!(dense_copy(T, B), as_dense(T, unfolded(A)))
end

function overlay(::typeof(inv), A::Dense{T, 2}) where {T <: BlasFloat}
    return solve_square!(identity_matrix(T, LinearAlgebra.checksquare(A)), A)
end

function overlay(::typeof(inv), A::DenseSymmetric{<:BlasFloat})
    X, uplo = inverse(unfolded(A)), A.uplo == 'U' ? :U : :L
    return A isa Hermitian ? Hermitian(unfolded(X, A.uplo), uplo) : Symmetric(X, uplo)
end

function overlay(::typeof(LinearAlgebra.pinv), A::Dense{T, 2}) where {T <: BlasFloat}
    m, n = size(A)
    m <= n && return least_squares(dense_copy(A), identity_matrix(T, m))
    return adjoint_copy(least_squares(adjoint_copy(A), identity_matrix(T, n)))
end

function overlay(f::typeof(Core.kwcall), options::NamedTuple, ::typeof(LinearAlgebra.pinv), A::Dense{<:BlasFloat, 2})
    # Avoid LinearAlgebra's SVD if possible: the pseudoinverse has a derivative even where singular vectors have none.
    has_full_rank = call_inactive(f, options, LinearAlgebra.rank, A) == minimum(size(A))
    return has_full_rank ? LinearAlgebra.pinv(A) : original(f, options, LinearAlgebra.pinv, A)
end

function determinant(A::AbstractMatrix{T}, is_logarithm::Bool) where {T}
    LinearAlgebra.checksquare(A)
    y = zeros(T, 2)
    Determinant(is_logarithm)(y, as_dense(T, A))
    return y[1], y[2]
end

overlay(::typeof(LinearAlgebra.det), A::DenseMatrixOrFlipped{<:BlasFloat}) = determinant(A, false)[1]

function overlay(::typeof(LinearAlgebra.logabsdet), A::DenseMatrixOrFlipped{T}) where {T <: BlasFloat}
    logarithm, sign = determinant(A, true)
    return real(logarithm), T <: Real ? sign : sign * cis(imag(logarithm))
end

function overlay(f::Union{typeof(LinearAlgebra.det), typeof(LinearAlgebra.logdet)}, A::DenseSymmetric{<:BlasFloat})
    y = f(unfolded(A))
    return A isa Hermitian ? real(y) : y
end

overlay(f::typeof(LinearAlgebra.logabsdet), A::DenseSymmetric{<:BlasReal}) = f(unfolded(A))
