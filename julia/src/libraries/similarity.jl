# The Hessenberg and Schur forms `A = Q * T * Q'`.
#
# LAPACK computes the values. The unitary `Q` then gets its derivative as the root does in `implicit.jl`, by steps of
# Newton's method that keep its value. A step makes `Q` unitary again, and multiplies it by `I + Ω`. For a skew-Hermitian
# `Ω` that changes `R = Q' * A * Q` by `T * Ω - Ω * T`, and `Ω` is chosen to cancel the entries of `R` that must be zero.
# The equations for `Ω` have constant coefficients, so they are plain loops that tape no floats.

grafted(values::Matrix{T}, X::Matrix{T}) where {T} = tabulate(
    (i, j) -> graft_parts(values[i, j], X[i, j]),
    T,
    size(X)...,
)

transformed(A::Matrix, Q::Matrix) = product(Q, 'C', product(A, Q), 'N')

"`Q * (I + X)`, where the value of `X` is zero but for rounding."
function corrected(Q::Matrix{T}, X::Matrix{T}) where {T}
    changed = copy(Q)
    Product('N', 'N', 1, true)(changed, Q, grafted(zero(X), X))
    return grafted(Q, changed)
end

"`Q` with its derivative. Each of the `rotations` takes `Q' * A * Q` and gives an `Ω`."
function following_basis(Q::Matrix{T}, A::Matrix{T}, rotations::Vararg{Any, N}) where {T, N}
    for step in 1:derivative_order()
        if step > 1
            gram = product(Q, 'C', Q, 'N')
            Q = corrected(Q, update!((i, j) -> ((i == j) - gram[i, j]) / 2, gram))
        end
        Q = foldl((Q, rotation) -> corrected(Q, rotation(transformed(A, Q))), rotations; init = Q)
    end
    return Q
end

"The `Ω` that keeps the first column of `Q`, the zeros of the Hessenberg matrix `H`, and its subdiagonal real."
function hessenberg_rotation(H::Matrix{T}, R::Matrix{T}) where {T}
    n, Ω = size(H, 1), zero(H)
    for j in 1:(n - 1), i in (j + 1):n
        # Such a column has a trivial reflector, which `qr_factors` refuses.
        iszero(H[j + 1, j]) && continue
        change = R[i, j]
        for k in (i - 1):n
            change += H[i, k] * Ω[k, j]
        end
        for k in 1:j
            change -= Ω[i, k] * H[k, j]
        end
        entry = change / real(H[j + 1, j])
        Ω[i, j + 1] = i == j + 1 ? (entry - conj(entry)) / 2 : entry
        Ω[j + 1, i] = -conj(Ω[i, j + 1])
    end
    return Ω
end

function hessenberg_values(A::Matrix)
    packed, τ = LAPACK.gehrd!(copy(A))
    return packed, τ, LAPACK.orghr!(1, size(A, 1), copy(packed), τ), LinearAlgebra.triu(packed, -1)
end

"What `gehrd!` gives. Below the first row, that is the QR factorisation of `A * Q`."
function hessenberg_factors(A::Matrix{T}) where {T}
    n = size(A, 1)
    n <= 1 && return A, T[]
    packed, τ, values, H = call_inactive(hessenberg_values, A)
    Q = following_basis(values, A, R -> hessenberg_rotation(H, R))
    image = product(A, Q)
    R = product(Q, 'C', image, 'N')
    lower, coefficients = qr_factors(packed[2:n, 1:(n - 1)], τ, image[2:n, 1:(n - 1)])
    result = tabulate((i, j) -> i > 1 && j < n ? lower[i - 1, j] : graft_parts(packed[i, j], R[i, j]), T, n, n)
    any(j -> iszero(τ[j]), 1:(n - 1 - (T <: Real))) && TRIVIAL_REFLECTOR(result, A)
    return result, coefficients
end

function overlay(f::typeof(LAPACK.gehrd!), low::Integer, high::Integer, A::Operand)
    (low, high) == (1, LinearAlgebra.checksquare(A)) || return original(f, low, high, A)
    packed, τ = hessenberg_factors(dense_copy(A))
    return assign!(A, packed), τ
end

# For a Hermitian matrix the Hessenberg form is tridiagonal. The upper triangle is reduced from its last column.
function overlay(f::typeof(LAPACK.hetrd!), uplo::AbstractChar, A::Operand)
    whole, n = unfolded(A, uplo), size(A, 1)
    at(i::Int, count::Int) = uplo == 'U' ? count + 1 - i : i
    values, τ, diagonal, beside = call_inactive(f, uplo, dense_copy(A))
    packed, found = hessenberg_factors(tabulate((i, j) -> whole[at(i, n), at(j, n)], eltype(A), n, n))
    update_triangle!((i, j) -> graft_parts(values[i, j], packed[at(i, n), at(j, n)]), A, uplo)
    update!((i, _) -> graft_parts(τ[i], found[at(i, n - 1)]), τ)
    update!((i, _) -> graft(diagonal[i], real(A[i, i])), diagonal)
    update!((i, _) -> graft(beside[i], real(uplo == 'U' ? A[i, i + 1] : A[i + 1, i])), beside)
    return A, τ, diagonal, beside
end

function overlay(::typeof(LAPACK.orghr!), low::Integer, high::Integer, A::Operand, τ::Operand)
    return assign!(A, LAPACK.ormhr!('L', 'N', low, high, A, τ, identity_matrix(eltype(A), size(A, 1))))
end

function overlay(::typeof(LAPACK.orgtr!), uplo::AbstractChar, A::Operand, τ::Operand)
    return assign!(A, LAPACK.ormtr!('L', uplo, 'N', A, τ, identity_matrix(eltype(A), size(A, 1))))
end

"The rows of each diagonal block of a Schur form. A real one has a block of two for each complex pair of eigenvalues."
function diagonal_blocks(S::Matrix)
    n = size(S, 1)
    return [i:(i + (i < n && !iszero(S[i + 1, i]))) for i in 1:n if i == 1 || iszero(S[i, i - 1])]
end

"The inverse of `X -> S[rows, rows] * X - X * S[columns, columns]`, as a matrix."
function block_inverse(S::Matrix{T}, rows::UnitRange{Int}, columns::UnitRange{Int}) where {T}
    left = kron(identity_matrix(T, length(columns)), S[rows, rows])
    return inv(left - kron(permutedims(S[columns, columns]), identity_matrix(T, length(rows))))
end

"The `Ω` that keeps the zeros below the blocks of the Schur form `S`. It has no part within a block."
function schur_rotation(S::Matrix{T}, blocks::Vector{UnitRange{Int}}, R::Matrix{T}) where {T}
    n, L, changes = size(S, 1), zero(S), zeros(T, 4)
    for b in eachindex(blocks), a in length(blocks):-1:(b + 1)
        rows, columns = blocks[a], blocks[b]
        entries = CartesianIndices((rows, columns))
        for (position, entry) in enumerate(entries)
            i, j = Tuple(entry)
            change = R[i, j]
            for k in (last(rows) + 1):n
                change += S[i, k] * L[k, j]
            end
            for k in 1:(first(columns) - 1)
                change -= L[i, k] * S[k, j]
            end
            changes[position] = change
        end
        M = call_inactive(block_inverse, S, rows, columns)
        for (position, entry) in enumerate(entries), k in 1:length(entries)
            L[entry] -= M[position, k] * changes[k]
        end
    end
    return tabulate((i, j) -> L[i, j] - conj(L[j, i]), T, n, n)
end

"The `Ω` that keeps the two diagonal entries of each block equal, as LAPACK has made them."
function block_rotation(S::Matrix, blocks::Vector{UnitRange{Int}}, R::Matrix)
    Ω = zero(S)
    for block in blocks
        i, j = first(block), last(block)
        i == j && continue
        Ω[i, j] = (R[i, i] - R[j, j]) / 2(S[i, j] + S[j, i])
        Ω[j, i] = -Ω[i, j]
    end
    return Ω
end

const AMBIGUOUS_SCHUR_FORM = Undefined(
    "The Schur form has a repeated eigenvalue, or a real block that is a multiple of a rotation, and so has no derivative.",
    "Use `eigvals` or a function of the matrix, or move away from this point. For a rotation, make the matrix complex.",
)

function is_ambiguous(S::Matrix, blocks::Vector{UnitRange{Int}}, values::Vector)
    is_rotation(block) = length(block) == 2 && abs(S[block[1], block[2]] + S[block[2], block[1]]) <= resolution(values)
    return has_repeats(values) || any(is_rotation, blocks)
end

"LAPACK's Schur form `S`, vectors `Z` and eigenvalues of `A`, with their derivatives."
function schur_factors(S::Matrix{T}, Z::Matrix{T}, values::Vector, A::Matrix{T}) where {T}
    blocks, form, λ = call_inactive(diagonal_blocks, S), copy(S), copy(values)
    if call_inactive(is_ambiguous, S, blocks, values)
        vectors = copy(Z)
        AMBIGUOUS_SCHUR_FORM(form, A), AMBIGUOUS_SCHUR_FORM(vectors, A), AMBIGUOUS_SCHUR_FORM(λ, A)
        return form, vectors, λ
    end
    within = T <: Real ? (R -> block_rotation(S, blocks, R),) : ()
    Q = following_basis(Z, A, R -> schur_rotation(S, blocks, R), within...)
    R = transformed(A, Q)
    for block in blocks, j in block, i in 1:last(block)
        form[i, j] = graft_parts(S[i, j], R[i, j])
    end
    for block in blocks, j in block
        other = first(block) + last(block) - j
        imaginary = other == j ? zero(real(T)) : sign(other - j) * sqrt(abs(form[j, other] * form[other, j]))
        λ[j] = graft_parts(values[j], projected(eltype(λ), form[j, j] + im * imaginary))
    end
    return form, Q, λ
end

function overlay(f::typeof(LAPACK.gees!), job::AbstractChar, A::Operand)
    whole, check = dense_copy(A), check_option(job, 'N', 'V')
    S, Z, values = call_inactive(f, 'V', copy(whole))
    form, vectors, λ = schur_factors(S, Z, values, whole)
    return assign!(A, form), check == 'V' ? vectors : similar(vectors, 0, size(A, 1)), λ
end

function overlay(f::typeof(LAPACK.hseqr!), H::Dense{T, 2}) where {T <: BlasFloat}
    whole = tabulate((i, j) -> i <= j + 1 ? H[i, j] : zero(T), T, size(H)...)
    form, vectors, λ = schur_factors(call_inactive(f, copy(whole))..., whole)
    return assign!(H, form), vectors, λ
end

# Reordering finds another Schur form of the same matrix.
function overlay(
    ::typeof(LinearAlgebra._ordschur!),
    S::Dense{T, 2},
    Z::Dense{T, 2},
    select::AbstractVector{Bool},
) where {T <: BlasFloat}
    whole = dense_copy(S)
    found = call_inactive(LinearAlgebra._ordschur!, copy(whole), identity_matrix(T, size(S, 1)), select)
    form, rotation, λ = schur_factors(found[1], found[2], found[3], whole)
    return assign!(S, form), assign!(Z, product(Z, rotation)), λ
end
