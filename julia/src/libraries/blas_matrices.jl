# BLAS levels 2 and 3. Products are `Product`s, and `α` and `β` are applied by loops.

blas_operation(op::AbstractChar) = check_option(uppercase(op), 'N', 'T', 'C')

"`ClearUndefined()(C)` sets `C` to zero unless it is finite, and likewise its tangent."
struct ClearUndefined <: Routine end

EnzymeRules.mutates(::ClearUndefined, _) = Val((1,))
needed_values(::ClearUndefined, ::Tuple) = (false,)

@noinline function (::ClearUndefined)(C::AbstractArray)
    all(isfinite, C) || fill!(C, zero(eltype(C)))
    return nothing
end

push_tangents!(clear::ClearUndefined, _, _, (dC,)) = dC === nothing || clear(dC)
pull_adjoints!(::ClearUndefined, _, _, _) = nothing

"""
Prepares `C` for a `β` of zero, for which BLAS allows it to be uninitialised. The derivative by an active `β` is `C`
itself, so then `C` is cleared only if it is not finite.
"""
function clear_undefined!(C::AbstractArray, β::Number)
    is_active_zero(β) ? ClearUndefined()(C) : fill!(C, zero(eltype(C)))
    return nothing
end

"`C = α * P + β * C`"
function scale_into!(C::AbstractVecOrMat{T}, α::Number, P::AbstractVecOrMat{T}, β::Number) where {T}
    check_size(C, size(P, 1), size(P, 2))
    iszero(β) && clear_undefined!(C, β)
    a, b = T(α), T(β)
    return update!((i, j) -> times(a, P[i, j]) + times(b, C[i, j]), C)
end

"`C = α * P + β * C` on one triangle. If `is_hermitian`, the diagonal stays real."
function scale_triangle_into!(
    C::AbstractMatrix{T},
    uplo::AbstractChar,
    α::Number,
    P::Matrix{T},
    β::Number,
    is_hermitian::Bool,
) where {T}
    check_size(C, size(P)...)
    if iszero(β)
        clear_undefined!(uplo == 'U' ? LinearAlgebra.UpperTriangular(C) : LinearAlgebra.LowerTriangular(C), β)
    end
    a, b = T(α), T(β)
    return update_triangle!(C, check_option(uplo, 'U', 'L')) do i, j
        entry = times(a, P[i, j]) + times(b, C[i, j])
        return is_hermitian && i == j ? T(real(entry)) : entry
    end
end

const Operand = AbstractVecOrMat{<:BlasFloat}

function overlay(
    ::typeof(BLAS.gemm!),
    left::AbstractChar,
    right::AbstractChar,
    α::Number,
    A::Operand,
    B::Operand,
    β::Number,
    C::Operand,
)
    return scale_into!(C, α, product(A, blas_operation(left), B, blas_operation(right)), β)
end

function overlay(::typeof(BLAS.gemv!), op::AbstractChar, α::Number, A::Operand, x::Operand, β::Number, y::Operand)
    return scale_into!(y, α, product(A, blas_operation(op), x, 'N'), β)
end

function overlay(
    ::typeof(BLAS.gemmt!),
    uplo::AbstractChar,
    left::AbstractChar,
    right::AbstractChar,
    α::Number,
    A::Operand,
    B::Operand,
    β::Number,
    C::Operand,
)
    return scale_triangle_into!(C, uplo, α, product(A, blas_operation(left), B, blas_operation(right)), β, false)
end

function overlay(f::Union{typeof(BLAS.ger!), typeof(BLAS.geru!)}, α::Number, x::Operand, y::Operand, A::Operand)
    return scale_into!(A, α, product(x, 'N', y, f === BLAS.ger! ? 'C' : 'T'), true)
end

"`op(A) * B` or `B * op(A)`."
function sided_product(side::AbstractChar, A::Matrix, op::Char, B::AbstractVecOrMat)
    return check_option(side, 'L', 'R') == 'L' ? product(A, op, B, 'N') : product(B, 'N', A, op)
end

"`A * flip(B)`, or `flip(A) * B` unless `op` is `'N'`."
function gram_product(op::AbstractChar, flip::Char, A::AbstractVecOrMat, B::AbstractVecOrMat)
    is_outer = blas_operation(op) == 'N'
    return product(A, is_outer ? 'N' : flip, B, is_outer ? flip : 'N')
end

for (is_hermitian, mm, mv, r, rk, r2k, bmv, pmv) in (
        (false, :symm!, :symv!, :syr!, :syrk!, :syr2k!, :sbmv!, :spmv!),
        (true, :hemm!, :hemv!, :her!, :herk!, :her2k!, :hbmv!, :hpmv!),
    )
    flip, mirror = is_hermitian ? ('C', conj) : ('T', identity)
    @eval begin
        function overlay(
            ::typeof(BLAS.$mm),
            side::AbstractChar,
            uplo::AbstractChar,
            α::Number,
            A::Operand,
            B::Operand,
            β::Number,
            C::Operand,
        )
            whole = unfolded(A, check_option(uplo, 'U', 'L'), $is_hermitian)
            return scale_into!(C, α, sided_product(side, whole, 'N', B), β)
        end

        function overlay(
            ::typeof(BLAS.$mv),
            uplo::AbstractChar,
            α::Number,
            A::Operand,
            x::Operand,
            β::Number,
            y::Operand,
        )
            return scale_into!(y, α, product(unfolded(A, check_option(uplo, 'U', 'L'), $is_hermitian), x), β)
        end

        function overlay(::typeof(BLAS.$r), uplo::AbstractChar, α::Number, x::Operand, A::Operand)
            return scale_triangle_into!(A, uplo, α, product(x, 'N', x, $flip), true, $is_hermitian)
        end

        function overlay(
            ::typeof(BLAS.$rk),
            uplo::AbstractChar,
            op::AbstractChar,
            α::Number,
            A::Operand,
            β::Number,
            C::Operand,
        )
            return scale_triangle_into!(C, uplo, α, gram_product(op, $flip, A, A), β, $is_hermitian)
        end

        function overlay(
            ::typeof(BLAS.$r2k),
            uplo::AbstractChar,
            op::AbstractChar,
            α::Number,
            A::Operand,
            B::Operand,
            β::Number,
            C::Operand,
        )
            P = gram_product(op, $flip, A, B)
            both = tabulate((i, j) -> α * P[i, j] + $mirror(α * P[j, i]), eltype(P), size(P)...)
            return scale_triangle_into!(C, uplo, true, both, β, $is_hermitian)
        end

        function overlay(
            ::typeof(BLAS.$bmv),
            uplo::AbstractChar,
            k::Integer,
            α::Number,
            A::Operand,
            x::Operand,
            β::Number,
            y::Operand,
        )
            stored(i, j) = A[(uplo == 'U' ? k + 1 : 1) + i - j, j]
            return scale_into!(y, α, band_product(stored, uplo, Int(k), x, $is_hermitian), β)
        end

        function overlay(
            ::typeof(BLAS.$pmv),
            uplo::AbstractChar,
            α::Number,
            A::AbstractArray{T},
            x::AbstractArray{T},
            β::Number,
            y::AbstractArray{T},
        ) where {T <: BlasFloat}
            stored(i, j) = A[packed_index(uplo, length(x), i, j)]
            scale_into!(vec(y), α, band_product(stored, uplo, length(x), vec(x), $is_hermitian), β)
            return y
        end
    end
end

packed_index(uplo::AbstractChar, n::Int, i::Int, j::Int) = i + (uplo == 'U' ? j : 2n - j) * (j - 1) ÷ 2

"`A * x` for a symmetric or Hermitian `A` with `width` diagonals beside the main one in the triangle that is `stored`."
function band_product(stored::F, uplo::AbstractChar, width::Int, x::AbstractVector{T}, is_hermitian::Bool) where {F, T}
    n, is_upper = length(x), check_option(uplo, 'U', 'L') == 'U'
    y = zeros(T, n)
    for j in 1:n
        y[j] += (is_hermitian ? T(real(stored(j, j))) : stored(j, j)) * x[j]
        for i in (is_upper ? (max(1, j - width):(j - 1)) : ((j + 1):min(n, j + width)))
            y[i] += stored(i, j) * x[j]
            y[j] += (is_hermitian ? conj(stored(i, j)) : stored(i, j)) * x[i]
        end
    end
    return y
end

function overlay(
    ::typeof(BLAS.gbmv!),
    op::AbstractChar,
    m::Integer,
    below::Integer,
    above::Integer,
    α::Number,
    A::Operand,
    x::Operand,
    β::Number,
    y::Operand,
)
    op, P = blas_operation(op), zeros(eltype(y), length(y))
    for j in axes(A, 2), i in max(1, j - above):min(m, j + below)
        entry = A[above + 1 + i - j, j]
        op == 'N' ? (P[i] += entry * x[j]) : (P[j] += (op == 'C' ? conj(entry) : entry) * x[i])
    end
    return scale_into!(y, α, P, β)
end

function overlay(::typeof(BLAS.spr!), uplo::AbstractChar, α::Real, x::AbstractArray{T}, A::AbstractArray{T}) where {T <:
    BlasReal}
    n, is_upper = length(x), check_option(uplo, 'U', 'L') == 'U'
    for j in 1:n, i in (is_upper ? (1:j) : (j:n))
        A[packed_index(uplo, n, i, j)] += T(α) * x[i] * x[j]
    end
    return A
end
