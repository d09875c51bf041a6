# LAPACK's other products of reflectors, rearranged as those of a QR factorisation.

opposite(op::AbstractChar) = blas_operation(op) == 'N' ? 'C' : 'N'

# An LQ factorisation is the adjoint of the QR factorisation of the adjoint.
function overlay(::typeof(LAPACK.gelqf!), A::Operand, τ::Operand)
    packed, _ = LAPACK.geqrf!(adjoint_copy(A), τ)
    return assign!(A, adjoint_copy(packed)), τ
end

function overlay(::typeof(LAPACK.ormlq!), side::AbstractChar, op::AbstractChar, A::Operand, τ::Operand, C::Operand)
    return reflect!(C, side, opposite(op), adjoint_copy(A), τ, length(τ))
end

function overlay(::typeof(LAPACK.orglq!), A::Operand, τ::Operand, count::Integer = length(τ))
    Q = adjoint_copy(LAPACK.orgqr!(adjoint_copy(A), τ, count))
    assign!(view(A, 1:size(Q, 1), :), Q)
    return size(Q) == size(A) ? A : Q
end

"Applies the reflectors to these rows of `C`, or from the right to these columns."
function reflect_part!(
    C::Operand,
    side::AbstractChar,
    op::AbstractChar,
    packed::Matrix{T},
    τ::Vector{T},
    part::AbstractRange{Int},
) where {T}
    rows = side == 'L' ? part : 1:1:size(C, 1)
    columns = side == 'L' ? (1:1:size(C, 2)) : part
    block = tabulate((i, j) -> C[rows[i], columns[j]], T, length(rows), length(columns))
    reflect!(block, side, op, packed, τ, length(τ))
    for j in eachindex(columns), i in eachindex(rows)
        C[rows[i], columns[j]] = block[i, j]
    end
    return C
end

function check_side(C::Operand, side::AbstractChar, n::Int)
    return side == 'L' ? check_size(C, n, size(C, 2)) : check_size(C, size(C, 1), n)
end

function overlay(
    ::typeof(LAPACK.ormhr!),
    side::AbstractChar,
    op::AbstractChar,
    low::Integer,
    high::Integer,
    A::Operand,
    τ::Operand,
    C::Operand,
)
    check_side(C, side, LinearAlgebra.checksquare(A))
    rows, columns = (Int(low) + 1):1:Int(high), Int(low):(Int(high) - 1)
    return reflect_part!(C, side, op, A[rows, columns], τ[columns], rows)
end

function overlay(
    ::typeof(LAPACK.ormtr!),
    side::AbstractChar,
    uplo::AbstractChar,
    op::AbstractChar,
    A::Operand,
    τ::Operand,
    C::Operand,
)
    n = LinearAlgebra.checksquare(A)
    check_side(C, side, n)
    # In the upper triangle, the reflectors and their entries are in the opposite order.
    rows, columns = uplo == 'U' ? ((n - 1):-1:1, n:-1:2) : (2:1:n, 1:1:(n - 1))
    return reflect_part!(C, side, op, A[rows, columns], τ[uplo == 'U' ? rows : columns], rows)
end

# Reflector `j` has a one in row `j`, and the end of row `j` of `A` in its last rows.
function overlay(::typeof(LAPACK.ormrz!), side::AbstractChar, op::AbstractChar, A::Operand, τ::Operand, C::Operand)
    T, (k, n) = eltype(A), size(A)
    rows = size(C, side == 'L' ? 1 : 2)
    packed = tabulate((i, j) -> i > rows - (n - k) ? A[j, i + n - rows] : zero(T), T, rows, length(τ))
    return reflect!(C, side, op, packed, τ, length(τ))
end

# Each reflector clears the end of one row of a trapezoid, from the last row up.
function overlay(f::typeof(LAPACK.tzrzf!), A::Operand)
    T, (m, n) = eltype(A), size(A)
    m < n || return A, call_inactive(f, dense_copy(A))[2]
    τ = zeros(T, m)
    for i in m:-1:1
        column(k::Int) = k == 1 ? i : m + k - 1
        v = update!((k, _) -> conj(A[i, column(k)]), Vector{T}(undef, n - m + 1))
        coefficient = LinearAlgebra.reflector!(v)
        τ[i], A[i, i], v[1] = conj(coefficient), conj(v[1]), 1
        for k in 2:length(v)
            A[i, column(k)] = v[k]
        end
        for row in 1:(i - 1)
            weight = coefficient * sum_terms(k -> A[row, column(k)] * v[k], T, length(v))
            for k in eachindex(v)
                A[row, column(k)] -= weight * conj(v[k])
            end
        end
    end
    return A, τ
end
