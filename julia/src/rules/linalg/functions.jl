# Functions that LinearAlgebra computes in another way if the matrix happens to be diagonal, triangular
# or symmetric. That code does not read the other entries, and so would lose their derivatives.

const Solvable = Union{BlasFloat, Int}
const RightHandSide{T} = Union{DenseVectorOrMatrix{T}, Flipped{T, Dense{T, 2}}}

function overlay(
    ::typeof(\),
    A::DenseMatrixOrFlipped{<:Solvable},
    B::RightHandSide{<:Solvable},
)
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

function determinant(A::AbstractMatrix{T}, is_logarithm::Bool) where {T}
    LinearAlgebra.checksquare(A)
    y = zeros(T, 2)
    Determinant(is_logarithm)(y, as_dense(T, A))
    return y[1], y[2]
end

overlay(::typeof(LinearAlgebra.det), A::DenseMatrixOrFlipped{<:BlasFloat}) = determinant(
    A,
    false,
)[1]

function overlay(::typeof(LinearAlgebra.logabsdet), A::DenseMatrixOrFlipped{T}) where {T <:
    BlasFloat}
    logarithm, sign = determinant(A, true)
    return real(logarithm), T <: Real ? sign : sign * cis(imag(logarithm))
end

function overlay(
    f::Union{typeof(LinearAlgebra.det), typeof(LinearAlgebra.logdet)},
    A::DenseSymmetric{<:BlasFloat},
)
    y = f(unfolded(A))
    return A isa Hermitian ? real(y) : y
end

overlay(f::typeof(LinearAlgebra.logabsdet), A::DenseSymmetric{<:BlasReal}) = f(unfolded(A))

"The numerator of the diagonal Padé approximant of degree 13 to the exponential."
const PADE = Tuple(
    Float64(binomial(13, k) // prod(big(26 - k + 1):26; init = big(1)))
    for k in 0:13
)

"The 1-norm up to which that approximant is exact in `Float64`, from Higham's analysis of 2005."
const PADE_RADIUS = 5.4

"Powers of two that balance `A`, and how often the result must then be halved."
function exponential_scaling(A::Matrix)
    balanced = copy(A)
    scales = LAPACK.gebal!('S', balanced)[3]
    size = LinearAlgebra.opnorm(balanced, 1)
    return scales, size > PADE_RADIUS ? ceil(Int, log2(size / PADE_RADIUS)) : 0
end

# Scaling and squaring, in products and a solve that have rules.
function overlay(::typeof(LinearAlgebra.exp!), A::Dense{T, 2}) where {T <: BlasFloat}
    n, whole = LinearAlgebra.checksquare(A), dense_copy(A)
    scales, halvings = call_inactive(exponential_scaling, whole)
    factor, c = ldexp(one(real(T)), -halvings), map(real(T), PADE)
    X = tabulate((i, j) -> whole[i, j] * (factor * scales[j] / scales[i]), T, n, n)
    X2 = product(X, X)
    X4 = product(X2, X2)
    X6 = product(X2, X4)
    # The sum of every second term, from the coefficient `k` on.
    function series(k::Int)
        high = tabulate(
            (i, j) -> c[k + 8] * X2[i, j] + c[k + 10] * X4[i, j] + c[k + 12] * X6[i, j],
            T,
            n,
            n,
        )
        low = tabulate(
            (i, j) -> c[k] * (i == j) +
                c[k + 2] * X2[i, j] +
                c[k + 4] * X4[i, j] +
                c[k + 6] * X6[i, j],
            T,
            n,
            n,
        )
        return add_to!(low, product(X6, high))
    end
    even, odd = series(1), product(X, series(2))
    E = squared(
        solve_square!(signed_sum(even, 1, odd), signed_sum(even, -1, odd)),
        halvings,
    )
    Y = tabulate((i, j) -> E[i, j] * (scales[i] / scales[j]), T, n, n)
    # Callers rely on exact symmetry.
    call_inactive(LinearAlgebra.ishermitian, whole) || return Y
    return tabulate((i, j) -> graft_parts((Y[i, j] + conj(Y[j, i])) / 2, Y[i, j]), T, n, n)
end

function squared(A::Matrix, times::Int)
    for _ in 1:times
        A = product(A, A)
    end
    return A
end

const Spectral = Union{(method.sig.parameters[2] for method in methods(slope))...}

function spectral_value(f::F, A::AbstractMatrix, whole::Matrix) where {F}
    Y = call_inactive(f, A)
    SpectralFunction(f)(
        parent(Y)::Union{Matrix{real(eltype(A))}, Matrix{complex(eltype(A))}},
        whole,
    )
    return Y
end

function overlay(
    f::Spectral,
    A::Union{DenseSymmetric{<:BlasReal}, Hermitian{<:BlasComplex, <:Dense}},
)
    return spectral_value(f, A, unfolded(A))
end

"Functions that LinearAlgebra computes from `exp`."
const Trigonometric = Union{map(typeof, (sin, cos, tan, sinh, cosh, tanh))...}

const NOT_HERMITIAN = Undefined(
    "The derivative of this matrix function is known only where the matrix is symmetric or Hermitian.",
    "Write it with `exp` or `eigen`, or give it a rule.",
)

function overlay(f::Spectral, A::Dense{<:BlasFloat, 2})
    f === exp && return LinearAlgebra.exp!(dense_copy(A))
    call_inactive(LinearAlgebra.ishermitian, A) &&
        return spectral_value(f, A, dense_copy(A))
    f isa Trigonometric && !LinearAlgebra.isdiag(A) && return original(f, A)
    Y = call_inactive(f, A)
    NOT_HERMITIAN(parent(Y), A)
    return Y
end

const ACCIDENTAL_STRUCTURE = Undefined(
    "LinearAlgebra treats this matrix as symmetric, triangular or banded because of its values, and would ignore how its other entries vary.",
    "Wrap it in the type that says so, such as `Symmetric`, or call `lu` or `cholesky` in place of `factorize`.",
)

function has_structure(A::AbstractMatrix)
    size(A, 1) == size(A, 2) > 1 || return LinearAlgebra.isdiag(A) && length(A) > 1
    return LinearAlgebra.istriu(A) ||
        LinearAlgebra.istril(A) ||
        LinearAlgebra.ishermitian(A) ||
        LinearAlgebra.issymmetric(A)
end

check_general(A::AbstractMatrix) = call_inactive(has_structure, A) &&
    ACCIDENTAL_STRUCTURE(nothing, A)

function overlay(
    f::Union{typeof(cis), typeof(sincos), typeof(cbrt)},
    A::Dense{<:BlasFloat, 2},
)
    check_general(A)
    return original(f, A)
end

function overlay(f::typeof(^), A::Dense{<:BlasFloat, 2}, p::Float)
    isinteger(p) || check_general(A)
    return original(f, A, p)
end

function overlay(f::typeof(LinearAlgebra.factorize), A::Dense{<:BlasFloat, 2})
    is_tridiagonal = size(A, 1) == size(A, 2) > 2 && LinearAlgebra.isbanded(A, -1, 1)
    is_tridiagonal ? ACCIDENTAL_STRUCTURE(nothing, A) : check_general(A)
    return original(f, A)
end

function overlay(
    f::typeof(Core.kwcall),
    options::NamedTuple,
    ::typeof(LinearAlgebra.pinv),
    A::Dense{<:BlasFloat, 2},
)
    LinearAlgebra.isdiag(A) && check_general(A)
    return original(f, options, LinearAlgebra.pinv, A)
end
