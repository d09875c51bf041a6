# Determinants, by Jacobi's formula: `d det(A) = det(A) * tr(A \ dA)`. The solve uses the LU factors that gave the
# value. At a singular matrix the gradient is the matrix of cofactors, which comes from an SVD.

"""
`Determinant(false)(y, A)` sets `y[1]` to the determinant. `Determinant(true)(y, A)` sets `y[1]` to the logarithm of its
magnitude and `y[2]` to its sign. The sign is then a constant, and `y[1]` has the derivative of the complex logarithm.
"""
struct Determinant <: Routine
    is_logarithm::Bool
end

EnzymeRules.mutates(::Determinant, _, _) = Val((1,))

@noinline function (determinant::Determinant)(y::Vector, A::AbstractMatrix)
    F = LinearAlgebra.lu!(Matrix(A); check = false)
    y[1], y[2] = determinant.is_logarithm ? LinearAlgebra.logabsdet(F) : (LinearAlgebra.det(F), 0)
    return Sealed(F), LinearAlgebra.issuccess(F)
end

"The conjugate transpose of the adjugate of `A`, which is the gradient of `det` even if `A` is singular."
function cofactors(A::AbstractMatrix)
    U, s, V = LinearAlgebra.svd(A)
    others = [prod(s[j] for j in eachindex(s) if j != i; init = one(eltype(s))) for i in eachindex(s)]
    return conj(LinearAlgebra.det(U * V')) * U * (others .* V')
end

const SINGULAR_DETERMINANT = Undefined(
    "The second derivative of `det` is taken at a singular matrix.",
    "Write out the determinant, or move away from this point.",
)

function determinant_gradient(determinant::Determinant, (factors, is_regular), y::Vector{T}, A) where {T}
    n = size(A, 1)
    if !is_regular
        G = determinant.is_logarithm ? fill(T(NaN), n, n) : call_inactive(call_rarely, cofactors, A)::Matrix{T}
        SINGULAR_DETERMINANT(G, A)
        return G
    end
    scale = determinant.is_logarithm ? one(T) : conj(y[1])
    G = tabulate((i, j) -> i == j ? scale : zero(T), T, n, n)
    Solve(factors, 'C', nothing)(G, A)
    return G
end

function push_tangents!(determinant::Determinant, status, (y, A), (dy, dA))
    fill!(dy, 0)
    dA === nothing && return nothing
    G = determinant_gradient(determinant, status, y, A)
    for j in axes(G, 2), i in axes(G, 1)
        dy[1] += conj(G[i, j]) * dA[i, j]
    end
    return nothing
end

function pull_adjoints!(determinant::Determinant, status, (y, A), (dy, dA))
    seed = dy[1]
    fill!(dy, 0)
    (dA === nothing || iszero(seed) && !status[2]) && return nothing
    G = determinant_gradient(determinant, status, y, A)
    update!((i, j) -> dA[i, j] + seed * G[i, j], dA)
    return nothing
end
