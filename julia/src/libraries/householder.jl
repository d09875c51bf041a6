# QR factorisations as LAPACK stores them: `R`, the reflectors `Y` below it, and their coefficients `τ`.
#
# With `Q = I - Y * T * Y'`, the first columns of `I - Q` have the LU factors `Y` and `T * Y'`, and the
# diagonal of the second is `τ`. So the reflectors get their derivatives from those of `Q`.

const TRIVIAL_REFLECTOR = Undefined(
    "A column is already zero below the diagonal when `qr` reaches it. The signs of the factors jump here, so they have no derivative.",
    "Use `A \\ b` or `cholesky(A' * A)`, which are smooth, or move away from this point.",
)

function explicit_factors(packed::Matrix, τ::Vector)
    k = length(τ)
    return LAPACK.orgqr!(packed[:, 1:k], τ), triangle(packed[1:k, 1:k], 'U')
end

"The LU factors of the first `count` columns of `I - Q`."
function reflector_values(packed::Matrix{T}, Q::Matrix{T}, count::Int) where {T}
    U = divide_left!(I - Q[1:count, 1:count], packed[1:count, 1:count], 'L', 'N', 'U')
    return tabulate((i, j) -> i > j ? packed[i, j] : U[i, j], T, size(Q, 1), count)
end

"LAPACK's results `packed` and `τ` for `A`, with their derivatives."
function qr_factors(packed::Matrix{T}, τ::Vector{T}, A::Matrix{T}) where {T}
    (m, n), k = size(A), length(τ)
    Q, R = call_inactive(explicit_factors, packed, τ)
    ThinQR()(Q, R, tabulate((i, j) -> A[i, j], T, m, k))
    rest = product(Q, 'C', tabulate((i, j) -> A[i, k + j], T, m, n - k), 'N')
    # A real column with one entry needs no reflector.
    count = T <: Real && m == k ? max(k - 1, 0) : k
    complement = tabulate((i, j) -> (i == j) - Q[i, j], T, m, count)
    is_smooth = all(j -> !iszero(τ[j]), 1:count)
    Y = is_smooth ? lu_factors(call_inactive(reflector_values, packed, Q, count), complement) : complement
    result = tabulate(T, m, n) do i, j
        return graft_parts(packed[i, j], j > k ? rest[i, j - k] : i <= j ? R[i, j] : Y[i, j])
    end
    coefficients = update!((j, _) -> j <= count ? graft_parts(τ[j], Y[j, j]) : τ[j], similar(τ))
    is_smooth || (TRIVIAL_REFLECTOR(result, A), TRIVIAL_REFLECTOR(coefficients, A))
    return result, coefficients
end

"The reflectors in these columns of `packed`, with their zeros and ones."
function reflectors(packed::AbstractMatrix{T}, columns::UnitRange{Int}) where {T}
    return tabulate(T, size(packed, 1), length(columns)) do i, j
        return i > columns[j] ? packed[i, columns[j]] : T(i == columns[j])
    end
end

"The upper triangular `T` for which `I - Y * T * Y'` is the product of the reflectors `Y`."
function block_coefficients(Y::Matrix{T}, τ::AbstractVector{T}, columns::UnitRange{Int}) where {T}
    G = product(Y, 'C', Y, 'N')
    update!((i, j) -> τ[columns[i]] * G[i, j], G)
    return divide_left!(tabulate((i, j) -> i == j ? τ[columns[i]] : zero(T), T, size(G)...), G, 'U', 'N', 'U')
end

"Block number `block` of `count` columns, which are taken `width` at a time."
block_columns(block::Int, width::Int, count::Int) = ((block - 1) * width + 1):min(block * width, count)

"Multiplies `C` by `Q` or its adjoint. `coefficients(Y, columns)` gives the `T` of each block."
function reflect!(
    coefficients::F,
    C::Operand,
    side::AbstractChar,
    op::AbstractChar,
    packed::Operand,
    count::Int,
    width::Int,
) where {F}
    is_left, op = check_option(side, 'L', 'R') == 'L', blas_operation(op)
    blocks = cld(count, max(width, 1))
    for step in 1:blocks
        columns = block_columns(is_left == (op == 'N') ? blocks + 1 - step : step, width, count)
        Y = reflectors(packed, columns)
        T = coefficients(Y, columns)
        if is_left
            Product('N', 'N', -1, true)(C, Y, product(T, op, product(Y, 'C', C, 'N'), 'N'))
        else
            Product('N', 'C', -1, true)(C, product(product(C, Y), 'N', T, op), Y)
        end
    end
    return C
end

const REFLECTORS_PER_BLOCK = 32

function reflect!(C::Operand, side::AbstractChar, op::AbstractChar, packed::Operand, τ::Operand, count::Int)
    return reflect!((Y, columns) -> block_coefficients(Y, τ, columns), C, side, op, packed, count, REFLECTORS_PER_BLOCK)
end

function overlay(::typeof(LAPACK.ormqr!), side::AbstractChar, op::AbstractChar, A::Operand, τ::Operand, C::Operand)
    return reflect!(C, side, op, A, τ, length(τ))
end

function overlay(::typeof(LAPACK.gemqrt!), side::AbstractChar, op::AbstractChar, A::Operand, T::Operand, C::Operand)
    return reflect!(C, side, op, A, size(T, 2), size(T, 1)) do _, columns
        k = length(columns)
        return tabulate((i, j) -> i <= j ? T[i, columns[j]] : zero(eltype(T)), eltype(T), k, k)
    end
end

function overlay(::typeof(LAPACK.orgqr!), A::Operand, τ::Operand, count::Integer = length(τ))
    Q = reflect!(identity_matrix(eltype(A), size(A, 1), minimum(size(A))), 'L', 'N', A, τ, Int(count))
    assign!(view(A, :, 1:size(Q, 2)), Q)
    return size(Q) == size(A) ? A : A[:, 1:size(Q, 2)]
end

function overlay(f::typeof(LAPACK.geqrf!), A::Operand, τ::Operand)
    whole = dense_copy(A)
    packed, coefficients = qr_factors(call_inactive(f, copy(whole), Vector{eltype(A)}(undef, length(τ)))..., whole)
    return assign!(A, packed), assign!(τ, coefficients)
end

function overlay(f::typeof(LAPACK.geqp3!), A::Operand, order::AbstractVector{BlasInt}, τ::Operand)
    values, found, _ = call_inactive(f, dense_copy(A), order, Vector{eltype(A)}(undef, length(τ)))
    packed, coefficients = qr_factors(values, found, tabulate((i, j) -> A[i, order[j]], eltype(A), size(A)...))
    return assign!(A, packed), assign!(τ, coefficients), order
end

function overlay(f::typeof(LAPACK.geqrt!), A::Operand, T::Operand)
    whole, (width, count) = dense_copy(A), (size(T, 1), minimum(size(A)))
    values, blocks = call_inactive(f, copy(whole), zeros(eltype(T), size(T)))
    diagonal = update!((j, _) -> blocks[mod1(j, width), j], Vector{eltype(T)}(undef, count))
    packed, τ = qr_factors(values, diagonal, whole)
    for block in 1:cld(count, max(width, 1))
        columns = block_columns(block, width, count)
        found = block_coefficients(reflectors(packed, columns), τ, columns)
        for j in eachindex(columns), i in 1:j
            T[i, columns[j]] = graft_parts(blocks[i, columns[j]], found[i, j])
        end
    end
    return assign!(A, packed), T
end

function pivoted_factors(A::Matrix)
    packed, τ, order = LAPACK.geqp3!(copy(A))
    Q, R = explicit_factors(packed, τ)
    k = length(τ)
    return Q, R, order, k == 0 || abs(R[k, k]) > k * eps(real(eltype(A))) * abs(R[1, 1])
end

"The shortest `X` that minimises the norm of `A * X - B`."
function least_squares(A::Matrix{T}, B::Array{T}) where {T}
    m, n = size(A)
    check_size(B, m, size(B, 2))
    tall, X = m >= n ? A : adjoint_copy(A), similar(B, n, Base.tail(size(B))...)
    Q, R, order, has_full_rank = call_inactive(pivoted_factors, tall)
    if !has_full_rank
        pseudoinverse = call_inactive(call_rarely, LinearAlgebra.pinv, A)::Matrix{T}
        DEPENDENT_COLUMNS(pseudoinverse, A)
        return assign!(X, product(pseudoinverse, B))
    end
    ThinQR()(Q, R, tabulate((i, j) -> tall[i, order[j]], T, size(tall)...))
    if m < n
        permuted = tabulate((i, j) -> B[order[i], j], T, m, size(B, 2))
        return assign!(X, product(Q, divide_left!(permuted, R, 'U', 'C')))
    end
    Y = divide_left!(product(Q, 'C', B, 'N'), R, 'U', 'N')
    for j in axes(Y, 2), i in 1:n
        X[order[i], j] = Y[i, j]
    end
    return X
end
