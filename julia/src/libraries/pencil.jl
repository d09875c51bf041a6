# The generalised eigenproblem `A * v = λ * B * v` for plain matrices, as the ordinary one of `B \ A`. Pairs of `Symmetric`
# or `Hermitian` matrices reach `sygvd!` in `eigen.jl`.

const SINGULAR_PENCIL = Undefined(
    "The second matrix of a generalised eigenproblem is singular.",
    "Swap the two matrices, which inverts the eigenvalues, or remove the constraints that make it singular.",
)

const COMPLEX_PENCIL_VECTORS = Undefined(
    "LAPACK scales the complex eigenvectors of a pair of matrices by a rule that has no derivative.",
    "Use `eigvals`, or `eigen(B \\ A)`, whose vectors have unit length.",
)

"LAPACK's values and vectors, whether it found the pair Hermitian and definite, and whether `B` is singular."
function pencil_values(A::Matrix, B::Matrix, options::NamedTuple)
    values, vectors = LinearAlgebra.eigen!(copy(A), copy(B); options...)
    is_singular = !all(isfinite, values) || !LinearAlgebra.issuccess(LinearAlgebra.lu(B; check = false))
    return values, vectors, LinearAlgebra.ishermitian(A) && LinearAlgebra.isposdef(B), is_singular
end

"Gives the vectors the derivative of LAPACK's scaling: by `B` if the pair is definite, and else by their largest entry."
function keep_scaled!(V::Matrix{T}, B::Matrix{T}, is_definite::Bool) where {T}
    images = is_definite ? product(B, V) : V
    for j in axes(V, 2)
        norm = is_definite ?
            sqrt(sum_terms(i -> real(conj(V[i, j]) * images[i, j]), real(T), size(V, 1))) :
            abs(V[call_inactive(real_row, V, j, false), j])
        update!((i, _) -> graft_parts(V[i, j], V[i, j] / norm), view(V, :, j))
    end
    return keep_real!(Returns(size(V, 1)), V)
end

function pencil_spectrum(
    values::Vector,
    V::Matrix{T},
    A::Matrix,
    B::Matrix,
    has_vectors::Bool,
    is_definite::Bool,
    is_singular::Bool,
) where {T}
    λ, vectors = copy(values), copy(V)
    if is_singular
        SINGULAR_PENCIL(nothing, A), SINGULAR_PENCIL(nothing, B)
        return λ, vectors
    end
    quotient = dense_copy(T, solve_square!(copy(A), B))
    is_scaled_smoothly = has_vectors && (is_definite || T <: Real)
    Eigensystem(is_scaled_smoothly ? ALL_VECTORS : 1:0, false)(λ, vectors, quotient)
    is_scaled_smoothly && return eigenpairs(λ, keep_scaled!(vectors, dense_copy(T, B), is_definite), quotient)
    has_vectors && COMPLEX_PENCIL_VECTORS(vectors, quotient)
    return λ, vectors
end

const FindsInPlace = Union{typeof(LinearAlgebra.eigen!), typeof(LinearAlgebra.eigvals!)}

function overlay(
    ::typeof(Core.kwcall),
    options::NamedTuple,
    f::FindsInPlace,
    A::Dense{T, 2},
    B::Dense{T, 2},
) where {T <: BlasFloat}
    first, second, has_vectors, R = dense_copy(A), dense_copy(B), f isa FindsVectors, real(T)
    values, vectors, is_definite, is_singular = call_inactive(pencil_values, first, second, options)
    flags = (has_vectors, is_definite::Bool, is_singular::Bool)
    result = if values isa Vector{R}
        pencil_spectrum(values, vectors::Matrix{T}, first, second, flags...)
    else
        pencil_spectrum(values::Vector{Complex{R}}, vectors::Matrix{Complex{R}}, first, second, flags...)
    end
    return has_vectors ? LinearAlgebra.GeneralizedEigen(result[1], result[2]) : result[1]
end

overlay(f::FindsInPlace, A::Dense{T, 2}, B::Dense{T, 2}) where {T <: BlasFloat} = overlay(Core.kwcall, (;), f, A, B)
