# Base's floating-point functions, on real and complex numbers.

using Test, Main.Support

# Integer, literal, real and variable exponents.
function powers(x)
    a, b, c = x
    n = length(x) + 2
    return a^2 + b^3 - c^-2 + a^n + a^0.37 + a^b + 2^c + cbrt(b * c) + inv(sqrt(a))
end
@testset "powers" check_gradient(powers, [1.3, -0.7, 0.9])

# Exponentials and logarithms in several bases.
function exp_log_family(x)
    a, b, c = x
    return exp(a * b) +
        exp2(b) * exp10(-c) +
        expm1(a - c) +
        log(a) * log2(c) +
        log10(a + c) +
        log1p(b^2) +
        log(a + 1, c + 2)
end
@testset "exp_log_family" check_gradient(exp_log_family, [0.8, -0.45, 1.6])

# Circular and hyperbolic functions and their inverses.
function trig_family(x)
    a, b, c = x
    direct = sin(a) * cos(b) + tan(c) + sinh(a) * tanh(b) - cosh(c) + sinpi(a) + cosd(40b)
    inverse = asin(a) + acos(b) * atan(c) + asinh(b) + acosh(1 + a) + atanh(c)
    return direct * inverse + sinc(a)
end
@testset "trig_family" check_gradient(trig_family, [0.35, -0.6, 0.25])

# Polar coordinates in all four quadrants.
function polar_quadrants(x)
    s = hypot(x[1], x[4], x[7])
    for i in 1:2:length(x)
        r, θ = hypot(x[i], x[i + 1]), atan(x[i + 1], x[i])
        sn, cs = sincos(3θ)
        s += r * sn + θ * cs
    end
    return s
end
@testset "polar_quadrants" check_gradient(polar_quadrants, [1.0, 0.5, -0.8, 1.2, -1.1, -0.4, 0.3, -0.9])

# Piecewise functions away from their corners.
function kinks(x)
    s = 0.0
    for (i, v) in enumerate(x)
        lo, hi = minmax(v, 0.2)
        s += i * abs(v) + max(v, 0)^2 - min(v, 0.5) + clamp(2v, -1, 1) * v
        s += copysign(v^2, -v) + sign(v) * lo * hi + ifelse(v > 1, v, -3v)
    end
    return s
end
@testset "kinks" check_gradient(kinks, [-1.4, -0.3, 0.1, 0.35, 0.8, 1.7])

# Remainders, with both operands variable.
function remainders(x)
    a, b, c = x
    return rem(a, b) * mod(c, b) + (a - floor(a))^2 + mod2pi(a) * round(c) + rem(c, 1.5) * b
end
@testset "remainders" check_gradient(remainders, [7.3, 2.1, -3.4])

# Rational function with tuple and vector coefficients.
pade(x) = evalpoly(x[1], (1.0, x[2], 0.5, x[3])) / (2 + evalpoly(x[4], x)^2)
@testset "rational_evalpoly" check_gradient(pade, [0.4, -1.2, 0.7, 0.9])

# Single-precision storage with a double-precision accumulator.
function mixed_precision(x)
    y = Float32.(x)
    gain = 1.5f0
    acc = 0.0
    for i in 2:length(y)
        acc += gain * sin(y[i]) * y[i - 1] + exp(-y[i]^2) * x[i]
    end
    return acc
end
@testset "mixed_precision" check_gradient(mixed_precision, wave(6); rtol = 2.0e-2)

# Impedance of an RLC circuit at several frequencies.
function rlc_response(x)
    R, L, C = x
    s = 0.0
    for ω in (0.5, 1.0, 2.5)
        Z = R + im * ω * L + 1 / (im * ω * C)
        H = R / Z
        s += abs(H) + angle(H)^2 + real(exp(-Z) * conj(sqrt(Z)))
    end
    return s
end
@testset "complex_impedance" check_gradient(rlc_response, [0.8, 1.3, 0.6])

# Discrete Fourier transform into a complex array.
function spectrum_energy(x)
    n = length(x)
    X = zeros(ComplexF64, n)
    for k in 1:n, j in 1:n
        X[k] += x[j] * cis(-2π * (j - 1) * (k - 1) / n)
    end
    return sum(abs2(X[k]) / k for k in 1:n) + imag(X[2] * X[3])
end
@testset "complex_dft" check_gradient(spectrum_energy, wave(8))

# Fused and fast-math arithmetic.
function fused_ops(x)
    s = 0.0
    @fastmath for i in 2:length(x)
        s += exp(-x[i]^2) / sqrt(1 + x[i - 1]^2) + max(x[i], 0.0)^3
    end
    return fma(s, x[1], muladd(x[2], x[3], s))
end
@testset "fastmath_fma" check_gradient(fused_ops, wave(12))

# An infinite intermediate value is discarded by min.
function time_step(x)
    speeds = x[2:end] .* (1.0, 0.0, 2.0)
    return sum(v -> min(0.9, x[1] / abs(v))^2, speeds)
end
@testset "discarded_infinity" check_gradient(time_step, [0.4, 1.3, 0.7, -0.5]; strong_zero = true)
