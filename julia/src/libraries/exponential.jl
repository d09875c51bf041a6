# The matrix exponential.

"The numerator of the diagonal Padé approximant of degree 13 to the exponential."
const PADE = Tuple(Float64(binomial(13, k) // prod(big(26 - k + 1):26; init = big(1))) for k in 0:13)

"The 1-norm up to which that approximant is exact in `Float64`, from Higham's analysis of 2005."
const PADE_RADIUS = 5.4

"The powers of two that balance `A`, and how often the balanced matrix must be halved to lie within `PADE_RADIUS`."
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
        high = tabulate((i, j) -> c[k + 8] * X2[i, j] + c[k + 10] * X4[i, j] + c[k + 12] * X6[i, j], T, n, n)
        low = tabulate(
            (i, j) -> c[k] * (i == j) + c[k + 2] * X2[i, j] + c[k + 4] * X4[i, j] + c[k + 6] * X6[i, j],
            T,
            n,
            n,
        )
        return add_to!(low, product(X6, high))
    end
    even, odd = series(1), product(X, series(2))
    E = squared(solve_square!(signed_sum(even, 1, odd), signed_sum(even, -1, odd)), halvings)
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
