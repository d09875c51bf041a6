# Singular values. LAPACK computes every value, and `spectra.jl` has the derivatives.

const SURPLUS_VECTORS = Undefined(
    "The extra singular vectors of a full `svd` of a matrix that is not square have no derivative.",
    "Use `full = false`.",
)

"`vectors` with the derivatives of `thin` in its first columns."
function with_surplus(vectors::Matrix{T}, thin::Matrix{T}, A::Matrix{T}) where {T}
    size(vectors) == size(thin) && return thin
    k = size(thin, 2)
    rest = tabulate((i, j) -> vectors[i, k + j], T, size(vectors, 1), size(vectors, 2) - k)
    SURPLUS_VECTORS(rest, A)
    return tabulate((i, j) -> j <= k ? thin[i, j] : rest[i, j - k], T, size(vectors)...)
end

"The results of LAPACK for `A`, with their derivatives."
function singular_spectrum(A::Matrix{T}, (left, values, right)::Tuple, has_vectors::Bool) where {T}
    s, k = copy(values), length(values)
    U = tabulate((i, j) -> left[i, j], T, size(A, 1), k)
    V = tabulate((i, j) -> conj(right[j, i]), T, size(A, 2), k)
    SingularSystem(has_vectors)(s, U, V, A)
    has_vectors || return Matrix{T}(undef, size(A, 1), 0), s, Matrix{T}(undef, size(A, 2), 0)
    # Follow LAPACK's choice of phase. Its reduction to a real bidiagonal matrix leaves the first row of `V` real, or
    # that of `U` if the matrix is wide.
    for j in 1:(T <: Real ? 0 : k)
        phase = keeping_real(size(A, 1) >= size(A, 2) ? V[1, j] : U[1, j])
        update!((i, _) -> U[i, j] * phase, view(U, :, j))
        update!((i, _) -> V[i, j] * phase, view(V, :, j))
    end
    columns, rows = with_surplus(left, U, A), adjoint_copy(with_surplus(adjoint_copy(right), V, A))
    watch_repeats(JointUse(REPEATED_SINGULAR_VALUE, 2), s, columns, A)
    watch_repeats(JointUse(REPEATED_SINGULAR_VALUE, 1), s, rows, A)
    return columns, s, rows
end

const OVERWRITTEN_VECTORS = Undefined(
    "LAPACK is asked for singular vectors in place of the matrix, or for only one set of them.",
    "Use `svd`, or the jobs 'A', 'S' or 'N'.",
)

function singular_call(f::F, A::Operand, jobs::AbstractChar...) where {F}
    if !allequal(jobs) || jobs[1] == 'O'
        OVERWRITTEN_VECTORS(nothing, A)
        return call_inactive(f, jobs..., A)
    end
    whole, run = dense_copy(A), map(job -> job == 'N' ? 'S' : job, jobs)
    return singular_spectrum(whole, call_inactive(f, run..., copy(whole)), jobs[1] != 'N')
end

overlay(f::typeof(LAPACK.gesdd!), job::AbstractChar, A::Operand) = singular_call(f, A, job)

function overlay(f::typeof(LAPACK.gesvd!), left::AbstractChar, right::AbstractChar, A::Operand)
    return singular_call(f, A, left, right)
end

const DenseBidiagonal = LinearAlgebra.Bidiagonal{<:BlasReal, <:Dense}

function bidiagonal_svd(B::DenseBidiagonal, has_vectors::Bool)
    F = call_inactive(LinearAlgebra.svd, B)
    return singular_spectrum(dense_copy(B), (F.U, F.S, F.Vt), has_vectors)
end

overlay(::typeof(LinearAlgebra.svdvals!), B::DenseBidiagonal) = bidiagonal_svd(B, false)[2]

function overlay(::typeof(LinearAlgebra.svd!), B::DenseBidiagonal)
    return LinearAlgebra.SVD(bidiagonal_svd(B, true)...)
end

# A square matrix has no extra vectors.
function overlay(::typeof(Core.kwcall), ::NamedTuple{(:full,)}, f::typeof(LinearAlgebra.svd!), B::DenseBidiagonal)
    return f(B)
end
