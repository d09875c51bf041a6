# `mul!`. Dense products go to `Product`, and the others keep the derivatives of their coefficients.

const Factor{T} = Union{DenseVectorOrMatrix{T}, Flipped{T, DenseVectorOrMatrix{T}}, DenseSymmetric{T}}

const MachineInteger = Union{Base.BitInteger, Bool}
const Coefficient{T} = Union{MachineInteger, Float, T}
const ExactNumber = Union{Integer, Rational, AbstractIrrational, Complex{<:Integer}}

operand(A::DenseVectorOrMatrix) = (A, 'N')
operand(A::Adjoint) = (parent(A), 'C')
operand(A::Transpose) = (parent(A), 'T')
operand(A::DenseSymmetric) = (unfolded(A), 'N')

function check_distinct(C::AbstractVecOrMat, A::AbstractVecOrMat, B::AbstractVecOrMat)
    C isa AbstractMatrix &&
        (C === A || C === B) &&
        throw(ArgumentError("output matrix must not be aliased with input matrix"))
    return nothing
end

function overlay(
    ::typeof(LinearAlgebra.mul!),
    C::DenseVectorOrMatrix{T},
    first::Factor{T},
    second::Factor{T},
) where {T <: BlasFloat}
    (A, left), (B, right) = operand(first), operand(second)
    check_distinct(C, A, B)
    Product(left, right, 1, false)(C, A, B)
    return C
end

function overlay(
    ::typeof(LinearAlgebra.mul!),
    C::DenseVectorOrMatrix{T},
    A::Factor{T},
    B::Factor{T},
    α::MachineInteger,
    β::MachineInteger,
) where {T <: BlasFloat}
    return multiply_add!(C, A, B, α, β)
end

# Other arrays need an overlay only if a coefficient can have a derivative.
for (Alpha, Beta) in ((FloatNumber, Number), (ExactNumber, FloatNumber))
    @eval function overlay(::typeof(LinearAlgebra.mul!), C::AbstractArray, A, B, α::$Alpha, β::$Beta)
        return multiply_add!(C, A, B, α, β)
    end
end

function multiply_add!(
    C::DenseVectorOrMatrix{T},
    first::Factor{T},
    second::Factor{T},
    α::Coefficient{T},
    β::Coefficient{T},
) where {T <: BlasFloat}
    (A, left), (B, right) = operand(first), operand(second)
    check_distinct(C, A, B)
    return scale_into!(C, α, product(A, left, B, right), β)
end

# These coefficients need no scaling, and so no matrix for the product.
function multiply_add!(C::DenseVectorOrMatrix{T}, first::Factor{T}, second::Factor{T}, α::Bool, β::Bool) where {T <:
    BlasFloat}
    (A, left), (B, right) = operand(first), operand(second)
    check_distinct(C, A, B)
    if α
        Product(left, right, 1, β)(C, A, B)
    else
        check_product(C, A, left, B, right)
        β || fill!(C, zero(T))
    end
    return C
end

function is_skipped(coefficient::Number)
    return coefficient isa FloatNumber &&
        (iszero(cut_bits(coefficient)) || isone(cut_bits(coefficient))) &&
        can_vary(coefficient)
end

"`factor * x`, except that a factor of zero gives zero even if `x` is not finite."
scaled(factor::Number, x::Number) = factor * ifelse(iszero(factor) && !isfinite(x), zero(x), x)

"Whether a broadcast into `C` keeps each entry that may vary, zero or not."
takes_broadcast(C::AbstractArray) = parent(C) === C || takes_broadcast(parent(C))
takes_broadcast(
    ::Union{
        Symmetric,
        Hermitian,
        LinearAlgebra.SymTridiagonal,
        LinearAlgebra.UnitUpperTriangular,
        LinearAlgebra.UnitLowerTriangular,
    },
) = false

# Another package's `mul!` may skip the multiplication by a coefficient of zero or one, and lose its derivative. So if
# an active coefficient has such a value, the product is computed without it, and it is applied here.
function multiply_add!(C::AbstractArray{T}, A, B, α::Number, β::Number) where {T}
    T <: FloatNumber && is_active_zero(β) && clear_undefined!(C, β)
    if T <: Number && isbitstype(T) && takes_broadcast(C) && (is_skipped(α) || is_skipped(β))
        P = original(LinearAlgebra.mul!, zero(C), A, B, true, false)
        iszero(β) && !is_active_zero(β) && fill!(C, zero(T))
        C .= scaled.(α, P) .+ β .* C
        return C
    end
    return original(LinearAlgebra.mul!, C, A, B, α, β)
end
