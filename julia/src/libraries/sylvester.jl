# Sylvester's and Lyapunov's equations. Their derivatives solve equations of the same kind.

"`Sylvester()(X, A, B)` replaces `C`, which `X` holds, by the solution of `A * X + X * B + C = 0`."
struct Sylvester <: Routine end

EnzymeRules.mutates(::Sylvester, _, _, _) = Val((1,))

@noinline function (::Sylvester)(X::Matrix, A::Matrix, B::Matrix)
    copyto!(X, LinearAlgebra.sylvester(A, B, X))
    return nothing
end

function push_tangents!(solve::Sylvester, _, (X, A, B), (dX, dA, dB))
    dA === nothing || Product('N', 'N', 1, true)(dX, dA, X)
    dB === nothing || Product('N', 'N', 1, true)(dX, X, dB)
    return solve(dX, A, B)
end

function pull_adjoints!(solve::Sylvester, _, (X, A, B), (dX, dA, dB))
    solve(dX, adjoint_copy(A), adjoint_copy(B))
    dA === nothing || Product('N', 'C', 1, true)(dA, dX, X)
    dB === nothing || Product('C', 'N', 1, true)(dB, X, dX)
    return nothing
end

const DenseMatrixOrWrapped{T} = Union{DenseMatrixOrFlipped{T}, DenseSymmetric{T}, LinearAlgebra.Diagonal{T, Vector{T}}}

function overlay(
    ::typeof(LinearAlgebra.sylvester),
    A::DenseMatrixOrWrapped{T},
    B::DenseMatrixOrWrapped{T},
    C::DenseMatrixOrWrapped{T},
) where {T <: BlasFloat}
    X = dense_copy(C)
    Sylvester()(X, dense_copy(A), dense_copy(B))
    return X
end

function overlay(::typeof(LinearAlgebra.lyap), A::DenseMatrixOrWrapped{T}, C::DenseMatrixOrWrapped{T}) where {T <:
    BlasFloat}
    return LinearAlgebra.sylvester(A, adjoint_copy(A), C)
end
