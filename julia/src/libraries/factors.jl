# The derivatives of triangular and orthogonal factors. A factorisation that failed has none: its tangents are NaN, so
# that a program may still test for success and discard it. Cholesky's keeps those of the block that it has finished.

const FAILED_FACTORISATION = Undefined(
    "The result depends on a factorisation that failed, which has no derivative.",
    "Test `issuccess` before using the factors. `det` has a derivative at singular matrices.",
)

"`CholeskyFactor(uplo)(A)` is `LAPACK.potrf!`, and returns its status."
struct CholeskyFactor <: Routine
    uplo::Char
end

EnzymeRules.mutates(::CholeskyFactor, _) = Val((1,))
@noinline (cholesky::CholeskyFactor)(A::AbstractMatrix) = LAPACK.potrf!(cholesky.uplo, A)[2]

"A triangle of `A` as the upper one of a new matrix."
upper_triangle(A::AbstractMatrix, uplo::Char) = uplo == 'U' ? triangle(A, 'U') : adjoint_copy(triangle(A, 'L'))

"The upper triangle of `A`, with half the real part of its diagonal."
function half_triangle!(A::AbstractMatrix{T}) where {T}
    return update!((i, j) -> i < j ? A[i, j] : i == j ? T(real(A[i, i]) / 2) : zero(T), A)
end

"Calls `sweep!` on the leading blocks that `potrf!` has finished before it failed with the status `info`."
function on_finished_block!(sweep!::F, dA::AbstractMatrix, A::AbstractMatrix, uplo::Char, info::BlasInt) where {F}
    # Views would compile `sweep!` a second time.
    leading(M::AbstractMatrix) = tabulate((i, j) -> M[i, j], eltype(M), Int(info) - 1, Int(info) - 1)
    block = leading(dA)
    info > 1 && sweep!(block, leading(A), uplo)
    return update_triangle!((i, j) -> max(i, j) < info ? block[i, j] : dA[i, j], dA, uplo)
end

function push_tangents!((; uplo)::CholeskyFactor, info::BlasInt, (A,), (dA,))
    info == 0 && return push_factor!(dA, A, uplo)
    update_triangle!((i, j) -> max(i, j) < info ? dA[i, j] : eltype(A)(NaN), dA, uplo)
    return on_finished_block!(push_factor!, dA, A, uplo, info)
end

function pull_adjoints!((; uplo)::CholeskyFactor, info::BlasInt, (A,), (dA,))
    info == 0 && return pull_factor!(dA, A, uplo)
    H = upper_triangle(dA, uplo)
    is_zero(update!((i, j) -> j < info ? zero(eltype(H)) : H[i, j], H)) || refuse(FAILED_FACTORISATION)
    return on_finished_block!(pull_factor!, dA, A, uplo, info)
end

function push_factor!(dA::AbstractMatrix, A::AbstractMatrix, uplo::Char)
    U = upper_triangle(A, uplo)
    dU = product(half_triangle!(divide_right!(divide_left!(unfolded(dA, uplo), U, 'U', 'C'), U, 'U', 'N')), U)
    return update_triangle!((i, j) -> uplo == 'U' ? dU[i, j] : conj(dU[j, i]), dA, uplo)
end

function pull_factor!(dA::AbstractMatrix, A::AbstractMatrix, uplo::Char)
    H = upper_triangle(dA, uplo)
    U = uplo == 'U' && A isa Matrix ? A : upper_triangle(A, uplo)
    pull_cholesky!(H, U, 1:size(U, 1))
    return update_triangle!((i, j) -> i == j ? H[i, i] / 2 : H[i, j], dA, uplo)
end

"""
The smallest block that `pull_cholesky!` splits in two. The direct formula is faster below it, despite more arithmetic.
"""
const SMALLEST_HALVED = 24

"""
The reverse of a recursive blocked Cholesky factorisation, on the diagonal block `span`. `H` comes in as the adjoint of
the upper factor `U`. It leaves as the adjoint of the matrix plus the conjugate transpose of that.
"""
function pull_cholesky!(H::Matrix, U::Matrix, span::UnitRange{Int})
    if length(span) < SMALLEST_HALVED
        block, factor = view(H, span, span), triangle(view(U, span, span), 'U')
        P = half_triangle!(product(triangle(block, 'U'), 'N', factor, 'C'))
        G = divide_right!(divide_left!(P, factor, 'U', 'N'), factor, 'U', 'C')
        update!((i, j) -> G[i, j] + conj(G[j, i]), block)
        return nothing
    end
    middle = first(span) + length(span) ÷ 2
    a, b = first(span):(middle - 1), middle:last(span)
    pull_cholesky!(H, U, b)
    corner, coupling = view(H, a, b), view(U, a, b)
    Product('N', 'N', -1, true)(corner, coupling, view(H, b, b))
    divide_left!(corner, view(U, a, a), 'U', 'N')
    Product('N', 'C', -1, true)(view(H, a, a), coupling, corner)
    update!((i, j) -> conj(corner[j, i]), view(H, b, a))
    return pull_cholesky!(H, U, a)
end

"""
`SquareLU()(A)` attaches derivatives to LU factors without pivoting. The values in `A` are the packed factors of a
square matrix. Its derivatives are those of that matrix before the call, and those of the factors after it.
"""
struct SquareLU <: Attachment end

EnzymeRules.mutates(::SquareLU, _) = Val((1,))

has_zero_pivot(A::AbstractMatrix) = any(i -> iszero(A[i, i]), 1:minimum(size(A)))

"The entries of `lower` below the diagonal, and the others from `upper`."
function packed(lower::Matrix{T}, upper::Matrix{T}) where {T}
    return tabulate((i, j) -> i > j ? lower[i, j] : upper[i, j], T, size(lower)...)
end

function push_tangents!(::SquareLU, _, (A,), (dA,))
    has_zero_pivot(A) && return fill!(dA, NaN)
    F = divide_right!(divide_left!(copy(dA), A, 'L', 'N', 'U'), A, 'U', 'N')
    below = packed(F, zero(F))
    return assign!(dA, packed(product(triangle(A, 'L', 'U'), below), product(triangle(F, 'U'), triangle(A, 'U'))))
end

function pull_adjoints!(::SquareLU, _, (A,), (dA,))
    has_zero_pivot(A) && return is_zero(dA) || refuse(FAILED_FACTORISATION)
    lower = product(triangle(A, 'L', 'U'), 'C', packed(dA, zero(dA)), 'N')
    F = packed(lower, product(triangle(dA, 'U'), 'N', triangle(A, 'U'), 'C'))
    return assign!(dA, divide_right!(divide_left!(F, A, 'L', 'C', 'U'), A, 'U', 'C'))
end

"The packed factors `values` of `A`, which is pivoted already, with their derivatives."
function lu_factors(values::Matrix{T}, A::Matrix{T}) where {T}
    (m, n), k = size(A), minimum(size(A))
    square = tabulate((i, j) -> graft_parts(values[i, j], A[i, j]), T, k, k)
    SquareLU()(square)
    m == n && return square
    rest = tabulate((i, j) -> m > n ? A[k + i, j] : A[i, k + j], T, m > n ? m - k : k, m > n ? k : n - k)
    TriangularSolve(m > n ? 'R' : 'L', m > n ? 'U' : 'L', 'N', m > n ? 'N' : 'U')(rest, square)
    return tabulate(T, m, n) do i, j
        return graft_parts(values[i, j], i > k ? rest[i - k, j] : j > k ? rest[i, j - k] : square[i, j])
    end
end

"`ThinQR()(Q, R, A)`: the factors of a matrix with at least as many rows as columns. `R` has a real diagonal."
struct ThinQR <: Attachment end

EnzymeRules.mutates(::ThinQR, _, _, _) = Val((1, 2))
needed_values(::ThinQR, ::Tuple) = (true, true, false)

const DEPENDENT_COLUMNS = Undefined(
    "The matrix does not have full rank, so its QR factors and least-squares solutions have no derivative.",
    "Remove the dependent columns, or regularise the problem.",
)

"Whether the triangular `R` is singular, up to rounding in each column."
function has_dependent_columns(R::AbstractMatrix{T}) where {T}
    n = minimum(size(R))
    return any(j -> abs(R[j, j]) <= n * eps(real(T)) * largest_entry(view(R, 1:j, j)), 1:n)
end

function push_tangents!(::ThinQR, _, (Q, R, _), (dQ, dR, dA))
    fill!(dQ, 0), fill!(dR, 0)
    dA === nothing && return nothing
    has_dependent_columns(R) && return is_zero(dA) || refuse(DEPENDENT_COLUMNS)
    K = product(Q, 'C', divide_right!(assign!(dQ, dA), R, 'U', 'N'), 'N')
    X = half_triangle!(add_to!(adjoint_copy(K), K))
    Product('N', 'N', -1, true)(dQ, Q, X)
    return Product('N', 'N', 1, false)(dR, X, R)
end

function pull_adjoints!(::ThinQR, _, (Q, R, _), (dQ, dR, dA))
    if dA !== nothing && has_dependent_columns(R)
        is_zero(dQ) && is_zero(dR) || refuse(DEPENDENT_COLUMNS)
    elseif dA !== nothing
        X = product(triangle(dR, 'U'), 'N', R, 'C')
        Product('C', 'N', -1, true)(X, Q, dQ)
        Product('N', 'N', 1, true)(dQ, Q, unfolded(X, 'U'))
        add_to!(dA, divide_right!(dQ, R, 'U', 'C'))
    end
    return fill!(dQ, 0), fill!(dR, 0)
end
