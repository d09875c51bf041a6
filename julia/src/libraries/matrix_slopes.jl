# The Fréchet derivatives of functions of matrices: by the Daleckii-Krein formula for a Hermitian matrix, and by the
# function of a block triangular matrix for any other.

"""
`SpectralFunction(f)(Y, A)`: `Y = f(A)` for a matrix that is Hermitian at this point. Unlike the
eigenvectors from which it is computed, it has a derivative where eigenvalues are repeated.
"""
struct SpectralFunction{F} <: Attachment
    f::F
end

EnzymeRules.mutates(::SpectralFunction, _, _) = Val((1,))
needed_values(::SpectralFunction, ::Tuple) = (false, true)

for (f, derivative) in (
        exp => :(exp(x)),
        log => :(inv(x)),
        sqrt => :(inv(2sqrt(x))),
        cbrt => :(inv(3cbrt(x)^2)),
        cis => :(im * cis(x)),
        sin => :(cos(x)),
        cos => :(-sin(x)),
        tan => :(1 + tan(x)^2),
        sinh => :(cosh(x)),
        cosh => :(sinh(x)),
        tanh => :(1 - tanh(x)^2),
        asin => :(inv(cos(asin(x)))),
        acos => :(-inv(sin(acos(x)))),
        atan => :(inv(1 + x^2)),
        asinh => :(inv(sqrt(1 + x^2))),
        acosh => :(inv(sinh(acosh(x)))),
        atanh => :(inv(1 - x^2)),
    )
    @eval slope(::typeof($f), x::Number) = $derivative
end

const Spectral = Union{(method.sig.parameters[2] for method in methods(slope))...}

"The function `x -> x^p` for a constant `p` of type `P`. It is `Sealed`, since a routine's fields must hold no floats."
struct Power{P}
    exponent::Sealed
end

power_of(p::Real) = Power{typeof(p)}(Sealed(p))
exponent_of(f::Power{P}) where {P} = f.exponent.value::P
(f::Power)(x) = x^call_inactive(exponent_of, f)

function slope(f::Power, x::Number)
    p = call_inactive(exponent_of, f)
    return p * x^(p - 1)
end

"Functions that are singular at zero, for which two eigenvalues count as close only relative to their own size."
const ScaleFree = Union{typeof(log), typeof(sqrt), typeof(cbrt), Power}

"`V * (G .* (V \\ X * V)) / V`, where `G` has the divided differences of `f`, or the adjoint of that map."
function spectral_product(f::F, A::Matrix{T}, X::Matrix{S}, is_adjoint::Bool) where {F, T, S}
    λ, V = call_inactive(hermitian_eigen, A)::Tuple{Vector{real(T)}, Matrix{T}}
    Eigensystem(ALL_VECTORS, false)(λ, V, A)
    right, left = dense_copy(S, V), dense_copy(S, inverse(V))
    is_adjoint && ((right, left) = (adjoint_copy(left), adjoint_copy(right)))
    x = dense_copy(S, λ)
    y, K = update!((i, _) -> f(x[i]), similar(x)), product(left, product(X, right))
    update!(K) do i, j
        is_close = abs(λ[i] - λ[j]) <= cbrt(eps(real(T))) * max(abs(λ[i]), abs(λ[j]), f isa ScaleFree ? 0 : 1)
        G = is_close ? slope(f, (x[i] + x[j]) / 2) : (y[i] - y[j]) / (x[i] - x[j])
        return K[i, j] * (is_adjoint ? conj(G) : G)
    end
    return product(right, product(K, left))
end

function push_tangents!((; f)::SpectralFunction, _, (_, A), (dY, dA))
    dA === nothing && return fill!(dY, 0)
    return assign!(dY, spectral_product(f, A, dense_copy(promote_type(eltype(dY), eltype(A)), dA), false))
end

function pull_adjoints!((; f)::SpectralFunction, _, (_, A), (dY, dA))
    dA === nothing || add_to!(dA, spectral_product(f, A, dense_copy(promote_type(eltype(dY), eltype(A)), dY), true))
    return fill!(dY, 0)
end

"""
`BlockFunction(f)(Y, A)`: `Y = f(A)` for any matrix. Its derivative along `E` is the upper right block of
`f([A E; 0 A])`, and the adjoint of that map takes `G` to the adjoint of the derivative along `G'`.
"""
struct BlockFunction{F} <: Attachment
    f::F
end

EnzymeRules.mutates(::BlockFunction, _, _) = Val((1,))
needed_values(::BlockFunction, ::Tuple) = (false, true)

const SINGULAR_FUNCTION = Undefined(
    "This function of a matrix has no finite derivative at one of the matrix's eigenvalues.",
    "Move away from this point, as by adding a multiple of `I`.",
)

"A factor that makes `E` small beside `A`, so that the blocks are computed as accurately as `f(A)` is."
function block_scale(A::Matrix, E::Matrix)
    ratio = largest_entry(A) / 8largest_entry(E)
    return isfinite(ratio) && ratio > 0 ? ratio : one(ratio)
end

"Adds `factor` times the derivative of `f` at `A` along `E` to `D`."
function add_block!(D::Matrix{S}, factor::Number, f::F, A::Matrix{T}, E::Matrix{T}) where {S, F, T}
    n, scale = size(A, 1), call_inactive(block_scale, A, E)
    blocks = tabulate(T, 2n, 2n) do i, j
        j <= n && return i <= n ? A[i, j] : zero(T)
        return i <= n ? scale * E[i, j - n] : A[i - n, j - n]
    end
    Y = dense_copy(complex(S), f(blocks))::Matrix{complex(S)}
    all(isfinite, Y) || refuse(SINGULAR_FUNCTION)
    return update!((i, j) -> D[i, j] + projected(S, factor * Y[i, n + j] / scale), D)
end

# A complex direction at a real matrix is taken in two real parts. In complex arithmetic, an eigenvalue on a branch cut
# could end up on the other side of it.
function block_derivative(f::F, A::Matrix{T}, E::Matrix{S}) where {F, T, S}
    D = zeros(promote_type(S, T), size(A))
    all(isfinite, E) || return fill!(D, NaN)
    T <: Complex && return add_block!(D, 1, f, A, dense_copy(T, E))
    add_block!(D, 1, f, A, tabulate((i, j) -> real(E[i, j]), T, size(E)...))
    S <: Complex && add_block!(D, im, f, A, tabulate((i, j) -> imag(E[i, j]), T, size(E)...))
    return D
end

function push_tangents!((; f)::BlockFunction, _, (_, A), (dY, dA))
    dA === nothing && return fill!(dY, 0)
    return assign!(dY, block_derivative(f, A, dense_copy(promote_type(eltype(dY), eltype(A)), dA)))
end

function pull_adjoints!((; f)::BlockFunction, _, (_, A), (dY, dA))
    dA === nothing || add_to!(dA, adjoint_copy(block_derivative(f, A, adjoint_copy(dY))))
    return fill!(dY, 0)
end
