# Scalar functions whose derivatives are in the core's table.

"""
    math_name(f, args...) -> Val(name)

A method says that `f(args...)` computes the function `name` of the core's table from those of
its arguments that are not singletons. `shift` has slope one in its first argument, and `flat`
has slope zero.
"""
function math_name end

for name in (
        :exp,
        :exp2,
        :exp10,
        :expm1,
        :log,
        :log2,
        :log10,
        :log1p,
        :cbrt,
        :fourthroot,
        :sin,
        :cos,
        :tan,
        :asin,
        :acos,
        :atan,
        :sinh,
        :cosh,
        :tanh,
        :asinh,
        :acosh,
        :atanh,
        :sinpi,
        :cospi,
        :tanpi,
        :sind,
        :cosd,
        :tand,
        :significand,
    )
    @eval math_name(::typeof($name), ::Float) = $(Val(name))
end

# The other `@fastmath` forms call the plain function or an intrinsic.
math_name(::typeof(Compat.exp_fast), ::Float) = Val(:exp)
math_name(::typeof(Compat.exp2_fast), ::Float) = Val(:exp2)
math_name(::typeof(Compat.exp10_fast), ::Float) = Val(:exp10)
math_name(::typeof(Compat.rem_fast), ::T, ::T) where {T <: Float} = Val(:fmod)

math_name(::typeof(atan), ::T, ::T) where {T <: Float} = Val(:atan2)
math_name(::typeof(hypot), ::T, ::T) where {T <: Float} = Val(:hypot)
math_name(::typeof(^), ::T, ::T) where {T <: Float} = Val(:pow)
math_name(::typeof(^), ::Float, ::Int) = Val(:powi)
math_name(::typeof(ldexp), ::Float, ::Int) = Val(:ldexp)
math_name(::typeof(rem), ::T, ::T) where {T <: Float} = Val(:fmod)
math_name(::typeof(rem), ::T, ::T, ::RoundingMode{:Nearest}) where {T <: Float} = Val(:remainder)
math_name(::typeof(fma), ::T, ::T, ::T) where {T <: Float} = Val(:fma)
math_name(::typeof(Compat.fma_emulated), ::T, ::T, ::T) where {T <: Float} = Val(:fma)

math_name(::typeof(mod2pi), ::Float) = Val(:shift)
math_name(::typeof(rem2pi), ::Float, ::RoundingMode) = Val(:shift)
math_name(::typeof(nextfloat), ::Float) = Val(:shift)
math_name(::typeof(prevfloat), ::Float) = Val(:shift)
math_name(::typeof(nextfloat), ::Float, ::Base.BitInteger) = Val(:shift)
math_name(::typeof(prevfloat), ::Float, ::Base.BitInteger) = Val(:shift)
math_name(::typeof(Compat.truncbits), ::Float, ::Base.BitInteger) = Val(:shift)
math_name(::typeof(Compat.truncmask), ::Float, ::Base.BitInteger) = Val(:shift)

math_name(::typeof(eps), ::Float) = Val(:flat)

# Base's version for floats compares by sign bits, and so would break a tie unlike `min` and `max`.
function overlay(::typeof(Compat._extrema_rf), x::NTuple{2, T}, y::NTuple{2, T}) where {T <: Float}
    return (min(x[1], y[1]), max(x[2], y[2]))
end
