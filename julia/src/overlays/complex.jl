# Some of Base's complex functions have cases on the axes that are more than a shortcut: they go by sign bits, or
# by the parity of an integer. These overlays keep Base's values and give them the derivatives of formulas
# without branches.

branchless(::typeof(acos), z::Complex) = -branchless(asin, z)

function branchless(::typeof(asin), z::Complex)
    below, above = sqrt(1 - z), sqrt(1 + z)
    return Complex(atan(z.re, real(below * above)), asinh(imag(conj(below) * above)))
end

sine(s::T, c::T, y::T) where {T <: Float} = Complex(s * cosh(y), c * sinh(y))
branchless(::typeof(sinpi), z::Complex) = sine(sinpi(z.re), cospi(z.re), π * z.im)
branchless(::typeof(cospi), z::Complex) = sine(cospi(z.re), -sinpi(z.re), π * z.im)
branchless(::typeof(log1p), z::Complex) = log(1 + z)

for f in (asin, acos, sinpi, cospi, log1p)
    @eval function overlay(f::typeof($f), z::ComplexFloat)
        # The real functions throw for an infinite angle.
        isfinite(z) || return original(f, z)
        return graft_parts(call_inactive(f, z), branchless(f, z))
    end
end

overlay(::typeof(sincospi), z::ComplexFloat) = (sinpi(z), cospi(z))

function overlay(f::typeof(Compat._cpow), z::Union{T, Complex{T}}, p::Union{T, Complex{T}}) where {T <: Float}
    value = call_inactive(f, z, p)
    # Each case supplies its own slope, so none is a shortcut.
    base, power = cut_bits(z), cut_bits(p)
    if !iszero(base)
        exponent = p * log(complex(z))
        isfinite(exponent) && return graft_parts(value, exp(exponent))
    elseif isreal(power) && real(power) in (0, 1, 2)
        return graft_parts(value, complex(z)^Int(real(p)))
    elseif real(p) > 1
        return value
    end
    return original(f, z, p)
end
