# Every function of Base on floats, against finite differences. The points include
# those at which Base takes a shortcut although the function is smooth.

using EnzymeRS, Test, Main.Support
using Base.FastMath: fast_op

fast(f) = getglobal(Base.FastMath, fast_op[nameof(f)])
with_fast(fs...) = [fs..., (fast(f) for f in fs if haskey(fast_op, nameof(f)))...]
cases(fs, points...) = [f => collect(Any, points) for f in fs]

blend(y::Real) = y
blend(y::Complex) = real(y) + imag(y) / 4
blend(y::Tuple) = blend(y[1]) + blend(y[2]) / 2

"Calls `f` on the entries of a vector. `kinds` has `Real` or `Complex` for each argument."
struct Call{F, K}
    f::F
    kinds::K
end

arguments(x, i, ::Tuple{}) = ()
arguments(x, i, kinds::Tuple{Val{Real}, Vararg}) = (x[i], arguments(x, i + 1, Base.tail(kinds))...)
function arguments(x, i, kinds::Tuple{Val{Complex}, Vararg})
    return (complex(x[i], x[i + 1]), arguments(x, i + 2, Base.tail(kinds))...)
end
(call::Call)(x) = convert(eltype(x), blend(call.f(arguments(x, 1, call.kinds)...)))

# One function for a whole table, so that it is compiled once.
@generated function choose(calls::Tuple, k::Int, x)
    branches = [:(k == $i && return calls[$i](x)) for i in 1:fieldcount(calls)]
    return Expr(:block, branches..., :(return zero(eltype(x))))
end

function check_table(T::Type, table::Vector)
    kind(argument) = argument isa Complex ? Val(Complex) : Val(Real)
    calls = Tuple(Call(f, map(kind, Tuple(points[1]))) for (f, points) in table)
    return check_calls(T, calls, table)
end

function check_calls(::Type{T}, calls::Tuple, table::Vector) where {T}
    for (k, (f, points)) in enumerate(table), point in points
        x = T[part for a in point for part in (a isa Complex ? reim(a) : a)]
        expected = finite_gradient(x -> choose(calls, k, x), Float64.(x))
        agrees(found) = all(isapprox.(found, expected; rtol = max(64eps(T), 1.0e-6), atol = max(16eps(T), 1.0e-9)))
        @testset "$f at $point" begin
            dx = zero(x)
            _, y = autodiff(ReverseWithPrimal, choose, Active, Const(calls), Const(k), Duplicated(x, dx))
            @test y ≈ choose(calls, k, x) rtol = 4eps(T)
            @test agrees(dx)
            forward(i) = autodiff(Forward, choose, Const(calls), Const(k), Duplicated(x, T.(eachindex(x) .== i)))[1]
            @test agrees(forward.(eachindex(x)))
        end
    end
end

power(n) = Base.Fix2(^, n)
remainder(mode) = (x, y) -> rem(x, y, mode)

const REAL = [
    cases(
        with_fast(
            exp,
            exp2,
            exp10,
            expm1,
            log1p,
            sin,
            cos,
            tan,
            asin,
            acos,
            atan,
            sinh,
            cosh,
            tanh,
            asinh,
            atanh,
            abs2,
            sincos,
            cis,
        ),
        0.375,
        0.0,
        -0.625,
        1.0e-5,
    )
    cases((sinpi, cospi, sincospi, cispi, sinc, cosc, sec, sech, deg2rad, rad2deg), 0.0, 1.0e-4, 0.125, 0.5, 1.0, -2.0)
    cases((sind, cosd, sincosd, tand, secd, atand), 0.0, 30.0, 180.0, -45.0)
    cases((sind, cosd, cotd, cscd), 90.0, -270.0, 20.0)
    cases((tanpi, asind, acosd, modf), 0.25, -0.125)
    cases((sech, csch, coth, tanh), 800.0, -800.0, 1.5)
    cases(with_fast(log, log2, log10, sqrt, cbrt, inv, fourthroot, abs, csc, cot, acot, acotd, acsch), 1.0, 0.375, 8.0)
    cases(with_fast(acosh, asec, acsc, asecd, acscd, acoth), 1.5, 4.0)
    cases((asech, x -> ldexp(frexp(x)...), x -> significand(x) * 2.0^exponent(x)), 0.375)
    cases(with_fast(floor, ceil, trunc, round, sign, mod2pi, angle, abs, cbrt), 7.25, -0.375)
    cases(
        (
            x -> round(x; digits = 1),
            x -> round(x; sigdigits = 2),
            x -> round(x, RoundNearestTiesAway),
            x -> round(x, RoundNearestTiesUp),
            x -> rem2pi(x, RoundNearest),
        ),
        7.125,
    )
    cases(map(power, (0, 1, 2, true, 0x03, Int8(4), UInt64(5), Int128(2), 2.0, 1.0, 0.0, 3 // 1)), 0.0, -1.5, 1.0)
    cases(map(power, (-1, -3, Int8(-127), 0xc8, 1 // 3, 0.5)), 1.0, 1.0078125)
    cases(
        (x -> @fastmath(x^5), x -> @fastmath(x^-2), x -> x^0, x -> x^-2, x -> ℯ^x, x -> 2^x, x -> 0^x, x -> 1^x),
        1.25,
    )
    cases(
        (
            x -> ldexp(x, 3),
            x -> ldexp(x, 0x03),
            x -> ldexp(x, Int8(-3)),
            x -> evalpoly(x, (1, 2, 3)),
            x -> evalpoly(x, [1, 2, 3]),
            x -> clamp(x, -1, 1),
        ),
        0.0,
        1.5,
    )
    cases(with_fast(+, -, *, /, hypot, atan, atand, min, max, minmax), (0.0, 1.5), (1.5, -2.0), (-0.0, 2.0))
    cases(with_fast(hypot, atan), (1.5, 0.0), (1.5, 1.5))
    cases(with_fast(^), (1.5, 2.0), (1.5, 0.0), (1.0, 0.75), (2.0, 1.0), (0.5, -1.0))
    cases((log,), (2.0, 1.0), (0.5, 3.0))
    cases(
        with_fast(rem, mod, mod1, div, fld, cld, divrem, fldmod, copysign, flipsign),
        (7.25, 2.0),
        (-7.25, 2.0),
        (0.75, -2.0),
    )
    cases(map(remainder, (RoundNearest, RoundUp, RoundDown, RoundFromZero)), (7.25, 2.0), (-7.25, 2.0))
    cases((rem, flipsign, remainder(RoundNearest)), (0.0, 2.0), (0.0, -2.0))
    cases((fma, muladd, hypot, clamp, max), (0.0, -1.5, 2.0), (3.0, 0.0, 2.0))
]

const OFF_THE_CUTS = (0.375 + 0.5im, 0.375 + 0.0im, 0.0 + 0.5im, complex(-0.0, -0.5), complex(0.5, -0.0), -1.5 - 2.0im)

const COMPLEX = [
    cases(
        with_fast(
            exp,
            exp2,
            exp10,
            expm1,
            log1p,
            sin,
            cos,
            tan,
            sinh,
            cosh,
            tanh,
            asin,
            acos,
            atan,
            asinh,
            atanh,
            cis,
            cispi,
            sinpi,
            cospi,
            sincos,
            sinc,
            cosc,
            abs2,
            sec,
            sech,
        ),
        OFF_THE_CUTS...,
        0.0im,
    )
    cases(
        with_fast(sinpi, cospi, sincospi, atanh, atan, log1p),
        1.0 + 0.5im,
        1.0e-9 + 1.0e-9im,
        0.5 + 1.0im,
        -1.0 + 0.5im,
    )
    cases((sinpi, cospi, sincospi), 1.0 + 0.0im, -2.0 + 0.0im)
    cases(with_fast(log, log2, log10, sqrt, inv, abs, angle, sign, cot, csch), OFF_THE_CUTS..., 1.0 + 0.0im)
    cases((acosh, asec, acoth), 1.5 + 0.0im, 0.0 + 1.5im, -1.5 - 2.0im)
    cases(
        (map(power, (0, 1, 3, 2.0, 1.0, 0.0, 2.0 + 0.0im))..., z -> evalpoly(z, (1, 2, 3, 4))),
        OFF_THE_CUTS...,
        0.0im,
        -2.0 + 0.0im,
    )
    cases(map(power, (-2, -1.0, 0.5)), OFF_THE_CUTS...)
    cases(with_fast(*, /), (0.0im, 2.0 + 0.0im), (1.5 + 0.0im, 2.0im), (1.0 + 2.0im, 0.5 - 0.5im))
    cases(
        with_fast(^),
        (1.5 + 0.0im, 2.0 + 0.0im),
        (1.5 + 0.5im, 0.0im),
        (1.5 + 0.0im, 0.5 + 1.0im),
        (0.5im, 0.5 + 0.0im),
        (1.0 + 0.0im, 1.0 + 0.0im),
    )
    cases((^, /), (1.5 + 0.0im, 2.0), (0.5 + 1.0im, 0.75))
    cases((^, /), (1.5, 2.0 + 0.0im), (1.0, 0.5 + 1.0im))
]

# The tables are slow to compile, so the two test workers share them.
@testset "real $T" for T in (Support.FORCED_BOUNDS_CHECKS ? (Float32, Float16) : (Float64,))
    check_table(T, REAL)
end
@testset "complex $T" for T in (Support.FORCED_BOUNDS_CHECKS ? () : (Float64, Float32))
    check_table(T, COMPLEX)
end

slope(f, x) = autodiff(Forward, f, Duplicated(x, one(x)))[1]

@testset "exponents at the ends of their range" begin
    @test slope(x -> ldexp(frexp(x)...), 1.5e308) == 1
    @test autodiff(Forward, ldexp, Duplicated(1.0e-300, 2.0^-1000), Const(1500))[1] == 2.0^500
    @test slope(x -> ldexp(x, typemin(Int)), 1.5) == 0
    @test slope(power(typemin(Int)), 1.5) == 0
    @test slope(power(typemax(UInt64)), 0.5) == 0
end

@testset "at a jump, the slope of either side" begin
    @test slope(sign, 0.0) == 0
    @test slope(x -> mod(x, 1.0), -2.0) == 1
    @test slope(x -> mod(x, -1.0), 2.0) == 1
    @test slope(x -> modf(x)[1], -2.0) == 1
    @test slope(nextfloat, 1.0) == slope(prevfloat, 0.0) == 1
    @test slope(eps, 1.5) == 0
end
