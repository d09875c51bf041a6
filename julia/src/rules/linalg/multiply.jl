# `mul!`, `axpy!` and `dot`. LinearAlgebra skips a multiplication by a number that is exactly zero or
# one, and would so lose the derivative of that number.

const Factor{T} = Union{
    DenseVectorOrMatrix{T},
    Flipped{T, DenseVectorOrMatrix{T}},
    DenseSymmetric{T},
}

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
    @eval function overlay(
        ::typeof(LinearAlgebra.mul!),
        C::AbstractArray,
        A,
        B,
        α::$Alpha,
        β::$Beta,
    )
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

is_skipped(coefficient::Number) = coefficient isa FloatNumber &&
    (iszero(coefficient) || isone(coefficient))

"`factor * x`, except that a factor of zero gives zero even if `x` is not finite."
scaled(factor::Number, x::Number) = factor *
    ifelse(iszero(factor) && !isfinite(x), zero(x), x)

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

const SKIPPED_COEFFICIENT = Undefined(
    "A coefficient of `mul!` is active and exactly 0 or 1, and LinearAlgebra ignores it for this kind of output.",
    "Multiply into a dense array.",
)

check_coefficient(coefficient::Number) = is_skipped(coefficient) &&
    Unknown(SKIPPED_COEFFICIENT)([coefficient])

function multiply_add!(C::AbstractArray{T}, A, B, α::Number, β::Number) where {T}
    if !(T <: Number && isbitstype(T) && takes_broadcast(C))
        check_coefficient(α)
        check_coefficient(β)
    elseif is_skipped(α) || is_skipped(β)
        P = original(LinearAlgebra.mul!, zero(C), A, B, one(α), zero(β))
        C .= scaled.(α, P) .+ scaled.(β, C)
        return C
    end
    return original(LinearAlgebra.mul!, C, A, B, α, β)
end

function overlay(
    ::typeof(LinearAlgebra.mul!),
    C::Dense{<:FloatNumber, 2},
    a::Number,
    J::LinearAlgebra.UniformScaling,
    α::MachineInteger,
    β::MachineInteger,
)
    return multiply_add!(C, a, J, α, β)
end

function multiply_add!(
    C::Dense{<:FloatNumber, 2},
    a::Number,
    J::LinearAlgebra.UniformScaling,
    α::Number,
    β::Number,
)
    LinearAlgebra.checksquare(C)
    shift = a * J.λ * α
    return update!((i, j) -> scaled(β, C[i, j]) + (i == j) * shift, C)
end

# The product of matrices that BLAS does not take skips each zero of `B`.
function overlay(
    multiply!::typeof(LinearAlgebra._generic_matmatmul_nonadjtrans!),
    C::AbstractVecOrMat{T},
    A,
    B::AbstractVecOrMat{<:FloatNumber},
    α::Number,
    β::Number,
) where {T <: FloatNumber}
    original(multiply!, C, A, B, α, β)
    for j in axes(B, 2), k in axes(B, 1)
        !iszero(α) && is_active_zero(B[k, j]) || continue
        for i in axes(A, 1)
            C[i, j] += zero_with_slope(T, A[i, k] * B[k, j] * α)
        end
    end
    return C
end

"Whether LinearAlgebra hands an update of `y` by `x` to BLAS, whose overlays skip nothing."
function goes_to_blas(x::AbstractArray{T}, y::AbstractArray) where {T}
    return T <: BlasFloat &&
        x isa LinearAlgebra.StridedVecLike{T} &&
        y isa LinearAlgebra.StridedVecLike{T}
end

"`y = α * x + β * y`, for arrays of one length."
function add_scaled!(α::Number, x::AbstractArray, β::Number, y::AbstractArray)
    length(x) == length(y) ||
        throw(DimensionMismatch(
            lazy"x has length $(length(x)), but y has length $(length(y))",
        ))
    for (i, j) in zip(eachindex(x), eachindex(y))
        y[j] = scaled(α, x[i]) + β * y[j]
    end
    return y
end

const Numbers = AbstractArray{<:Number}

function overlay(f::typeof(LinearAlgebra.axpy!), α::FloatNumber, x::Numbers, y::Numbers)
    return !goes_to_blas(x, y) && iszero(α) ?
        add_scaled!(α, x, true, y) :
        original(f, α, x, y)
end

function overlay(
    f::typeof(LinearAlgebra.axpy!),
    α::FloatNumber,
    x::Numbers,
    from::AbstractArray{<:Integer},
    y::Numbers,
    to::AbstractArray{<:Integer},
)
    iszero(α) || return original(f, α, x, from, y, to)
    add_scaled!(α, view(x, from), true, view(y, to))
    return y
end

function overlay(
    f::typeof(LinearAlgebra.axpby!),
    α::Number,
    x::Numbers,
    β::Number,
    y::Numbers,
)
    return !goes_to_blas(x, y) && iszero(α) ?
        add_scaled!(α, x, β, y) :
        original(f, α, x, β, y)
end

"The matrices whose columns `dot(x, A, y)` skips where `y` is zero."
const SkippedColumns{T} = Union{
    Dense{T, 2},
    Gathered{T},
    Symmetric{T, <:Dense{<:Complex, 2}},
    LinearAlgebra.UpperOrLowerTriangular{T, <:DenseMatrixOrFlipped{T}},
    LinearAlgebra.UpperHessenberg{T, <:Dense{T, 2}},
}

function overlay(
    f::typeof(LinearAlgebra.dot),
    x::AbstractVector{<:Union{FloatNumber, MachineInteger}},
    A::SkippedColumns{<:Union{FloatNumber, MachineInteger}},
    y::AbstractVector{<:FloatNumber},
)
    # This also checks the axes.
    value = call_inactive(f, x, A, y)
    T, surrogate = typeof(value), zero(value)
    for j in axes(A, 2)
        surrogate += sum_terms(i -> @inbounds(conj(x[i]) * A[i, j]), T, size(A, 1)) * y[j]
    end
    return graft_parts(value, surrogate)
end
