# Products, `dot`, `norm`, `axpy!` and scaling, for which a back end calls its vendor's library.
#
# The back end's own method computes the value, as inactive code. An attachment then gives it its derivatives by calling
# the same functions on the shadows, so that the library runs both sweeps. The coefficients are constants to that
# attachment. One that may vary gets a term of its own, `Scaled`, which needs a copy of what it multiplies.

const GPUMatrix{T} = Union{AbstractGPUArray{T, 1}, AbstractGPUArray{T, 2}}
const Factor{T} = Union{GPUMatrix{T}, Libraries.Flipped{T, GPUMatrix{T}}}

const NESTED = Refusal(
    "A nested derivative cannot follow linear algebra on GPU arrays.",
    "Take the second derivative with `Array`s.",
)

# The attachments take coefficients as constants, which would lose mixed derivatives.
@inline require_first_order() = Overlays.derivative_order() == 1 || Base.inferencebarrier(NESTED)()

"Scales a shadow. A factor of zero also clears what is not finite."
scale!(dx::AbstractGPUArray, factor::Number) = iszero(factor) ? fill!(dx, 0) : isone(factor) ? dx : rmul!(dx, factor)

"`Scaled()(y, [s], term)` adds the derivative of `s * term` with respect to `s` to that of `y`."
struct Scaled <: Libraries.Attachment end

EnzymeRules.mutates(::Scaled, _, _, _) = Val((1,))
Libraries.needed_values(::Scaled, ::Tuple) = (false, false, true)

Libraries.push_tangents!(::Scaled, _, (_, _, term), (dy, ds, _)) = ds === nothing || axpy!(ds[1], term, dy)
Libraries.pull_adjoints!(::Scaled, _, (_, _, term), (dy, ds, _)) = ds === nothing || (ds[1] += dot(term, dy))

"Calls `update!()`, which adds `coefficient` times the value of `term(args...)` to `y`, with the coefficient as a constant."
@inline function with_coefficient(
    update!::F,
    y::AbstractGPUArray{T},
    coefficient::Number,
    term::G,
    args...,
) where {F, T, G}
    s = convert(T, coefficient)
    can_vary(s) || return update!()
    value = call_inactive(term, args...)
    update!()
    return Scaled()(y, [s], value)
end

"`Combination(α, β)(y, x)` attaches the derivative of `y = α * x + β * y`."
struct Combination{T} <: Libraries.Attachment
    α::T
    β::T
end

EnzymeRules.mutates(::Combination, _, _) = Val((1,))
Libraries.needed_values(::Combination, ::Tuple) = (false, false)

function Libraries.push_tangents!((; α, β)::Combination, _, _, (dy, dx))
    dx === nothing && return scale!(dy, β)
    return isone(β) ? axpy!(α, dx, dy) : axpby!(α, dx, β, dy)
end

function Libraries.pull_adjoints!((; α, β)::Combination, _, _, (dy, dx))
    dx === nothing && return scale!(dy, conj(β))
    # The two may be one array.
    adjoints = isone(β) ? dy : copy(dy)
    scale!(dy, conj(β))
    return axpy!(conj(α), adjoints, dx)
end

"Calls `f(args...)`, which computes `y = α * x + β * y`. `x` may be `nothing`."
function combine!(y::AbstractGPUArray{T}, α::Number, x, β::Number, f::F, args...) where {T, F}
    require_first_order()
    with_coefficient(y, α, copy, something(x, y)) do
        return with_coefficient(y, β, copy, y) do
            call_inactive(f, args...)
            return Combination(ignore_derivatives(convert(T, α)), ignore_derivatives(convert(T, β)))(y, x)
        end
    end
    return y
end

function Overlays.overlay(f::typeof(axpy!), α::Number, x::AbstractGPUArray{T}, y::AbstractGPUArray{T}) where {T <:
    FloatNumber}
    return combine!(y, α, x, true, f, α, x, y)
end

function Overlays.overlay(
    f::typeof(axpby!),
    α::Number,
    x::AbstractGPUArray{T},
    β::Number,
    y::AbstractGPUArray{T},
) where {T <: FloatNumber}
    return combine!(y, α, x, β, f, α, x, β, y)
end

Overlays.overlay(f::typeof(rmul!), y::AbstractGPUArray{<:FloatNumber}, β::Number) = combine!(
    y,
    false,
    nothing,
    β,
    f,
    y,
    β,
)
Overlays.overlay(f::typeof(lmul!), β::Number, y::AbstractGPUArray{<:FloatNumber}) = combine!(
    y,
    false,
    nothing,
    β,
    f,
    β,
    y,
)

"`Product(α, β, left, right)(C, A, B)` attaches that of `C = α * A * B + β * C`. A flag says that a factor is an adjoint."
struct Product{T} <: Libraries.Attachment
    α::T
    β::T
    left::Bool
    right::Bool
end

EnzymeRules.mutates(::Product, _, _, _) = Val((1,))
Libraries.needed_values(::Product, (_, a, b)::Tuple) = (false, b, a)

Engine.keeps_infinities(::Union{Scaled, Combination, Product}) = true

as_matrix(A::GPUMatrix) = A isa AbstractVector ? reshape(A, :, 1) : A

"Adds a product to `C`, where the flags are as in `Product`."
function add_product!(C::GPUMatrix{T}, α::T, A::GPUMatrix{T}, left::Bool, B::GPUMatrix{T}, right::Bool) where {T}
    factor(X::GPUMatrix, is_adjoint::Bool) = is_adjoint ? as_matrix(X)' : as_matrix(X)
    C isa AbstractVector && B isa AbstractVector && !right && return mul!(C, factor(A, left), B, α, true)
    return mul!(as_matrix(C), factor(A, left), factor(B, right), α, true)
end

function Libraries.push_tangents!((; α, β, left, right)::Product, _, (_, A, B), (dC, dA, dB))
    scale!(dC, β)
    dA === nothing || add_product!(dC, α, dA, left, B, right)
    return dB === nothing || add_product!(dC, α, A, left, dB, right)
end

function Libraries.pull_adjoints!((; α, β, left, right)::Product, _, (_, A, B), (dC, dA, dB))
    if dA !== nothing
        left ? add_product!(dA, α, B, right, dC, true) : add_product!(dA, conj(α), dC, false, B, !right)
    end
    if dB !== nothing
        right ? add_product!(dB, α, dC, true, A, left) : add_product!(dB, conj(α), A, !left, dC, false)
    end
    return scale!(dC, conj(β))
end

"An array, and whether the factor is its adjoint."
stored(A::GPUMatrix) = (A, false)
stored(A::Union{Adjoint, Transpose{<:Real}}) = (parent(A), true)
stored(A::Transpose) = (conj.(parent(A)), true)

plain_product(C::GPUMatrix, A::Factor, B::Factor) = mul!(similar(C), A, B)

function multiply!(C::GPUMatrix{T}, first::Factor{T}, second::Factor{T}, α::Number, β::Number) where {T}
    require_first_order()
    (A, left), (B, right) = stored(first), stored(second)
    with_coefficient(C, α, plain_product, C, first, second) do
        return with_coefficient(C, β, copy, C) do
            call_inactive(mul!, C, first, second, α, β)
            return Product(ignore_derivatives(convert(T, α)), ignore_derivatives(convert(T, β)), left, right)(C, A, B)
        end
    end
    return C
end

# The coefficients are divided as in the overlay for any array, so that these are more specific.
for (Alpha, Beta) in ((FloatNumber, Number), (ExactNumber, FloatNumber), (ExactNumber, ExactNumber))
    @eval function Overlays.overlay(
        ::typeof(mul!),
        C::GPUMatrix{T},
        A::Factor{T},
        B::Factor{T},
        α::$Alpha,
        β::$Beta,
    ) where {T <: FloatNumber}
        return multiply!(C, A, B, α, β)
    end
end

"`Inner()([value], x, y)` attaches the derivative of `dot(x, y)`."
struct Inner <: Libraries.Attachment end

EnzymeRules.mutates(::Inner, _, _, _) = Val((1,))
Libraries.needed_values(::Inner, (_, x, y)::Tuple) = (false, y, x)

function Libraries.push_tangents!(::Inner, _, (_, x, y), (dvalue, dx, dy))
    return dvalue[1] = (dx === nothing ? false : dot(dx, y)) + (dy === nothing ? false : dot(x, dy))
end

function Libraries.pull_adjoints!(::Inner, _, (_, x, y), (dvalue, dx, dy))
    dx === nothing || axpy!(conj(dvalue[1]), vec(y), vec(dx))
    dy === nothing || axpy!(dvalue[1], vec(x), vec(dy))
    return dvalue[1] = 0
end

function Overlays.overlay(f::typeof(dot), x::AbstractGPUArray{T}, y::AbstractGPUArray{T}) where {T <: FloatNumber}
    require_first_order()
    value = [call_inactive(f, x, y)]
    Inner()(value, x, y)
    return value[1]
end

"`Length()([value], x)` attaches the derivative of `norm(x)`, which is taken to be zero at zero."
struct Length <: Libraries.Attachment end

EnzymeRules.mutates(::Length, _, _) = Val((1,))

# Dividing first keeps the products from overflowing.
function Libraries.push_tangents!(::Length, _, (value, x), (dvalue, dx))
    return dvalue[1] = dx === nothing || iszero(value[1]) ? 0 : real(dot(x ./ value[1], dx))
end

function Libraries.pull_adjoints!(::Length, _, (value, x), (dvalue, dx))
    dx === nothing || iszero(value[1]) || iszero(dvalue[1]) || axpy!(dvalue[1], x ./ value[1], dx)
    return dvalue[1] = 0
end

function euclidean_norm(x::AbstractGPUArray)
    require_first_order()
    value = [call_inactive(norm, x)]
    Length()(value, x)
    return value[1]
end

Overlays.overlay(::typeof(LinearAlgebra.norm2), x::AbstractGPUArray{<:FloatNumber}) = euclidean_norm(x)

for Order in (Integer, Layouts.Float)
    @eval function Overlays.overlay(f::typeof(norm), x::AbstractGPUArray{<:FloatNumber}, p::$Order)
        order = ignore_derivatives(p)
        order == 2 && !can_vary(float(p)) && return euclidean_norm(x)
        iszero(order) && return call_inactive(f, x, 0)
        return Overlays.original(f, x, p)
    end
end
