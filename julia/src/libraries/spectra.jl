# The derivatives of eigenvalues, singular values and their vectors, by first-order perturbation theory.
#
# For `A * V = V * Diagonal(λ)`, let `K = V \ dA * V`. Then `dλ[i] = K[i, i]`, and `dV = V * C` with
# `C[i, j] = K[i, j] / (λ[j] - λ[i])` off the diagonal. The diagonal of `C` is zero here, and the overlays then apply
# LAPACK's choice of norm and phase. Where two values are equal, the division is refused unless its numerator is zero
# too.

"Values closer than this differ only by rounding."
resolution(values::AbstractVector) = 8 * length(values) * eps(real(eltype(values))) * largest_entry(values)

"The size below which an entry of `A` is taken to be a zero that rounding has disturbed."
rounding_noise(A::AbstractArray) = 1000 * eps(real(eltype(A))) * largest_entry(A)

"`x / gap`. Where the gap is zero, `x` must be too."
function over_gap(x::T, gap::Number, noise::Real, smallest::Real, undefined::Undefined) where {T}
    abs(gap) > smallest && return T(x / gap)
    abs(x) > noise && refuse(undefined)
    return zero(T)
end

"Refuses a result that depends differently on two equal values, which shows as a difference between their adjoints."
function check_repeated(values::Vector, dvalues::Vector, wanted::UnitRange{Int}, undefined::Undefined)
    smallest, noise = resolution(values), rounding_noise(dvalues)
    for j in wanted, i in eachindex(values)
        i != j && abs(values[j] - values[i]) <= smallest || continue
        abs(dvalues[j] - dvalues[i]) > noise && refuse(undefined)
    end
    return nothing
end

"""
`JointUse(undefined, dims)(values, vectors, A)` refuses a reverse sweep in which the program has used both a repeated
value and one of its vectors, which are the slices along `dims`. The derivative of such a result, as of
`V * Diagonal(log.(λ)) * V'`, cannot be computed from their adjoints.

An adjoint can be zero although its value was used, as in that example at the identity. So the adjoints start as `-0.0`.
Adding even `0.0` to that changes its sign, which shows the use.
"""
struct JointUse <: Attachment
    undefined::Undefined
    dims::Int
end

EnzymeRules.mutates(::JointUse, _, _, _) = Val((1, 2))
needed_values(::JointUse, ::Tuple) = (true, false, false)
push_tangents!(::JointUse, _, _, _) = nothing

function prepare_adjoints!(::JointUse, (dvalues, dvectors, dA))
    dA === nothing && return nothing
    unused(x::Number) = iszero(x) ? graft_parts(-zero(x), x) : x
    update!((i, _) -> unused(dvalues[i]), dvalues)
    update!((i, j) -> unused(dvectors[i, j]), dvectors)
    return nothing
end

was_used(adjoint::Number) = !isequal(adjoint, -zero(adjoint))

function is_used_jointly(use::JointUse, values::AbstractVector, dvalues::AbstractVector, dvectors::AbstractMatrix)
    smallest = resolution(values)
    return any(eachindex(values)) do j
        group = findall(x -> abs(x - values[j]) <= smallest, values)
        return length(group) > 1 && any(was_used, dvalues[group]) && any(was_used, selectdim(dvectors, use.dims, j))
    end
end

function pull_adjoints!(use::JointUse, _, (values, _, _), (dvalues, dvectors, dA))
    dA === nothing && return nothing
    call_inactive(is_used_jointly, use, values, dvalues, dvectors) && refuse(use.undefined)
    return nothing
end

function has_repeats(values::AbstractVector)
    smallest = resolution(values)
    return any(j -> any(i -> abs(values[i] - values[j]) <= smallest, 1:(j - 1)), eachindex(values))
end

"""
Attaches `use` if any value is repeated, and returns the values and the vectors. It must come last in an overlay, since
any later read of them counts as a use by the program.
"""
function watch_repeats(use::JointUse, values::AbstractVector, vectors::AbstractMatrix, A::AbstractMatrix)
    !isempty(vectors) && call_inactive(has_repeats, values) && use(values, vectors, A)
    return values, vectors
end

"""
`Eigensystem(wanted, is_hermitian)(values, V, A)` attaches derivatives to all the eigenvalues of `A`, and to the columns
`wanted` of its eigenvectors `V`. `is_hermitian` says that `A` stays Hermitian when it varies.
"""
struct Eigensystem <: Attachment
    wanted::UnitRange{Int}
    is_hermitian::Bool
end

const ALL_VECTORS = 1:typemax(Int)

EnzymeRules.mutates(::Eigensystem, _, _, _) = Val((1, 2))
needed_values(::Eigensystem, ::Tuple) = (true, true, false)
within_rule(system::Eigensystem) = Eigensystem(ALL_VECTORS, system.is_hermitian)

const REPEATED_EIGENVALUE = Undefined(
    "The matrix has a repeated eigenvalue, whose eigenvectors have no derivative.",
    "Use `eigvals`, ask only for the vectors of simple eigenvalues as in `eigen(A, 1:1)`, or apply `exp`, `log` or `sqrt` to the matrix itself.",
)

function eigenpairs(values::AbstractVector, vectors::AbstractMatrix, A::AbstractMatrix)
    return watch_repeats(JointUse(REPEATED_EIGENVALUE, 2), values, vectors, A)
end

inverse(A::Matrix{T}) where {T} = solve_square!(identity_matrix(T, size(A, 1)), A)
left_vectors(system::Eigensystem, V::Matrix) = system.is_hermitian ? adjoint_copy(V) : inverse(V)

function push_tangents!(system::Eigensystem, _, (λ, V, _), (dλ, dV, dA))
    fill!(dλ, 0), fill!(dV, 0)
    dA === nothing && return nothing
    K = product(left_vectors(system, V), product(dA, V))
    update!((i, _) -> projected(eltype(λ), K[i, i]), dλ)
    isempty(system.wanted) && return nothing
    noise, smallest = rounding_noise(K), resolution(λ)
    update!(K) do i, j
        i != j && j in system.wanted || return zero(eltype(K))
        return over_gap(K[i, j], λ[j] - λ[i], noise, smallest, REPEATED_EIGENVALUE)
    end
    return Product('N', 'N', 1, false)(dV, V, K)
end

function pull_adjoints!(system::Eigensystem, _, (λ, V, _), (dλ, dV, dA))
    if dA !== nothing
        T, n = eltype(V), length(λ)
        check_repeated(λ, dλ, intersect(system.wanted, 1:n), REPEATED_EIGENVALUE)
        J = isempty(system.wanted) ? zeros(T, n, n) : product(V, 'C', dV, 'N')
        noise, smallest = rounding_noise(J), resolution(λ)
        M = tabulate(T, n, n) do i, j
            i == j && return T(dλ[i])
            x = system.is_hermitian ? (J[i, j] - conj(J[j, i])) / 2 : J[i, j]
            return over_gap(x, conj(λ[j] - λ[i]), noise, smallest, REPEATED_EIGENVALUE)
        end
        Product('C', 'N', 1, true)(dA, left_vectors(system, V), product(M, 'N', V, 'C'))
    end
    return fill!(dλ, 0), fill!(dV, 0)
end

"`SingularSystem(has_vectors)(s, U, V, A)`: the thin decomposition `A = U * Diagonal(s) * V'`."
struct SingularSystem <: Attachment
    has_vectors::Bool
end

EnzymeRules.mutates(::SingularSystem, _, _, _, _) = Val((1, 2, 3))
needed_values(::SingularSystem, ::Tuple) = (true, true, true, false)
within_rule(::SingularSystem) = SingularSystem(true)

const REPEATED_SINGULAR_VALUE = Undefined(
    "The matrix has a singular value that is repeated or zero, whose vectors have no derivative.",
    "Use `svdvals`, or move away from this point.",
)

"The part of `X` outside the span of the columns of `U`, with column `j` divided by `s[j]`."
function outside_span(U::Matrix, X::Matrix, s::Vector)
    size(U, 1) == size(U, 2) && return zero(X)
    noise, smallest, rest = rounding_noise(X), resolution(s), copy(X)
    Product('N', 'N', -1, true)(rest, U, product(U, 'C', X, 'N'))
    return update!((i, j) -> over_gap(rest[i, j], s[j], noise, smallest, REPEATED_SINGULAR_VALUE), rest)
end

"`X[i, j] / 2(s[j] + sign * s[i])`, with zeros on the diagonal if `sign` is negative."
function over_pairs(X::Matrix{T}, s::Vector, sign::Int, noise::Real) where {T}
    smallest = resolution(s)
    return tabulate(T, size(X)...) do i, j
        sign < 0 && i == j && return zero(T)
        return over_gap(X[i, j], s[j] + sign * s[i], noise, smallest, REPEATED_SINGULAR_VALUE) / 2
    end
end

"`X + sign * Y`"
signed_sum(X::Matrix{T}, sign::Int, Y::Matrix{T}) where {T} = tabulate(
    (i, j) -> X[i, j] + sign * Y[i, j],
    T,
    size(X)...,
)

function push_tangents!(system::SingularSystem, _, (s, U, V, _), (ds, dU, dV, dA))
    fill!(ds, 0), fill!(dU, 0), fill!(dV, 0)
    dA === nothing && return nothing
    right = product(dA, V)
    P = product(U, 'C', right, 'N')
    update!((i, _) -> real(P[i, i]), ds)
    system.has_vectors || return nothing
    # The rotations that `U` and `V` have in common, and those by which they differ.
    common = over_pairs(signed_sum(P, 1, adjoint_copy(P)), s, -1, rounding_noise(P))
    opposed = over_pairs(signed_sum(P, -1, adjoint_copy(P)), s, 1, rounding_noise(P))
    Product('N', 'N', 1, true)(assign!(dU, outside_span(U, right, s)), U, signed_sum(common, 1, opposed))
    left = product(dA, 'C', U, 'N')
    return Product('N', 'N', 1, true)(assign!(dV, outside_span(V, left, s)), V, signed_sum(common, -1, opposed))
end

function pull_adjoints!(system::SingularSystem, _, (s, U, V, _), (ds, dU, dV, dA))
    if dA !== nothing
        T, k = eltype(U), length(s)
        M = tabulate((i, j) -> i == j ? T(ds[i]) : zero(T), T, k, k)
        if system.has_vectors
            check_repeated(s, ds, 1:k, REPEATED_SINGULAR_VALUE)
            J, K = product(U, 'C', dU, 'N'), product(V, 'C', dV, 'N')
            noise = max(rounding_noise(J), rounding_noise(K))
            for sign in (-1, 1)
                X = signed_sum(J, -sign, K)
                add_to!(M, over_pairs(signed_sum(X, -1, adjoint_copy(X)), s, sign, noise))
            end
            Product('N', 'C', 1, true)(dA, outside_span(U, dU, s), V)
            Product('N', 'C', 1, true)(dA, U, outside_span(V, dV, s))
        end
        Product('N', 'C', 1, true)(dA, product(U, M), V)
    end
    return fill!(ds, 0), fill!(dU, 0), fill!(dV, 0)
end

function hermitian_eigen(A::AbstractMatrix)
    values, vectors = LinearAlgebra.eigen!(Hermitian(Matrix(A)))
    return values, vectors
end
