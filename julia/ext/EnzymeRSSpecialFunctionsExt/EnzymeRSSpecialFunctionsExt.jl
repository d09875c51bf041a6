"The derivatives of SpecialFunctions, much of which is C or has cases for special values."
module EnzymeRSSpecialFunctionsExt

using EnzymeRS: Overlays
using EnzymeRS.Errors: refuse
using EnzymeRS.EnzymeRules: @easy_rule
using SpecialFunctions

const Real64 = Union{Float32, Float64}
const Scalar = Union{Real64, ComplexF32, ComplexF64}
const Parameter = Union{Scalar, Integer}

for name in (:erf, :erfc, :erfcx, :erfinv, :erfcinv)
    @eval Overlays.math_name(::typeof($name), ::Real64) = $(Val(name))
end

"Stands for a partial derivative that has no closed form. It is evaluated only for an active argument."
@noinline function unknown(f::Function, name::String)
    return refuse(
        "Keep that argument constant, with `ignore_derivatives` if need be.",
        "The derivative of `",
        f,
        "` with respect to ",
        name,
        " is not implemented.",
    )
end

two_over_sqrtπ(x::Number) = 2 / sqrt(real(typeof(x))(π))

@easy_rule(erf(z::Union{ComplexF32, ComplexF64}), (two_over_sqrtπ(z) * exp(-z^2),))
@easy_rule(erfc(z::Union{ComplexF32, ComplexF64}), (-two_over_sqrtπ(z) * exp(-z^2),))
@easy_rule(erfcx(z::Union{ComplexF32, ComplexF64}), (2z * Ω - two_over_sqrtπ(z),))
@easy_rule(erf(x::Real64, y::Real64), (-two_over_sqrtπ(x) * exp(-x^2), two_over_sqrtπ(y) * exp(-y^2)))
@easy_rule(logerf(x::Real64, y::Real64), (-two_over_sqrtπ(x) * exp(-x^2 - Ω), two_over_sqrtπ(y) * exp(-y^2 - Ω)))
@easy_rule(erfi(x::Scalar), (two_over_sqrtπ(x) * exp(x^2),))
@easy_rule(dawson(x::Scalar), (1 - 2x * Ω,))
@easy_rule(faddeeva(x::Scalar), (im * two_over_sqrtπ(x) - 2x * Ω,))
@easy_rule(logerfc(x::Real64), (-two_over_sqrtπ(x) / erfcx(x),))
@easy_rule(logerfcx(x::Real64), (2x - two_over_sqrtπ(x) * exp(-Ω),))

@easy_rule(gamma(x::Scalar), (Ω * digamma(x),))
@easy_rule(loggamma(x::Scalar), (digamma(x),))
@easy_rule(logabsgamma(x::Real64), (digamma(x),), (@Constant,))
@easy_rule(digamma(x::Scalar), (trigamma(x),))
@easy_rule(trigamma(x::Scalar), (polygamma(2, x),))
@easy_rule(polygamma(m::Integer, x::Scalar), (@Constant, polygamma(m + 1, x)))
@easy_rule(invdigamma(x::Real64), (inv(trigamma(Ω)),))
@easy_rule(zeta(s::Parameter, z::Scalar), (unknown(zeta, "`s`"), -s * zeta(s + 1, z)))

@easy_rule(
    beta(a::Parameter, b::Parameter),
    @setup(both = digamma(a + b)),
    (Ω * (digamma(a) - both), Ω * (digamma(b) - both)),
)
@easy_rule(logbeta(a::Parameter, b::Parameter), @setup(both = digamma(a + b)), (digamma(a) - both, digamma(b) - both))
@easy_rule(
    logabsbeta(a::Parameter, b::Parameter),
    @setup(both = digamma(a + b)),
    (digamma(a) - both, digamma(b) - both),
    (@Constant, @Constant),
)

"`p * log(x)`, which is zero for the power zero."
log_power(x::Number, p::Number) = iszero(p) ? zero(p * x) : p * log(x)

include("incomplete.jl")

@easy_rule(expint(x::Scalar), (-exp(-x) / x,))
@easy_rule(expint(ν::Parameter, x::Scalar), (unknown(expint, "its order"), -expint(ν - 1, x)))
@easy_rule(expintx(x::Scalar), (Ω - inv(x),))
@easy_rule(expintx(ν::Parameter, x::Scalar), (unknown(expintx, "its order"), Ω - expintx(ν - 1, x)))
@easy_rule(expinti(x::Real64), (exp(x) / x,))
@easy_rule(sinint(x::Real64), (sinc(x / π),))
@easy_rule(cosint(x::Real64), (cos(x) / x,))

# Near zero the closed forms cancel, and their series take over.
@easy_rule(
    ellipk(m::Real64),
    (abs(m) < cbrt(eps(typeof(m))) ? π * evalpoly(m, (128, 144, 150)) / 1024 : (ellipe(m) / (1 - m) - Ω) / 2m,),
)
@easy_rule(
    ellipe(m::Real64),
    (abs(m) < cbrt(eps(typeof(m))) ? -π * evalpoly(m, (128, 48, 30)) / 1024 : (Ω - ellipk(m)) / 2m,),
)

@easy_rule(airyai(x::Scalar), (airyaiprime(x),))
@easy_rule(airybi(x::Scalar), (airybiprime(x),))
@easy_rule(airyaiprime(x::Scalar), (x * airyai(x),))
@easy_rule(airybiprime(x::Scalar), (x * airybi(x),))
@easy_rule(airyaix(x::Scalar), (airyaiprimex(x) + sqrt(x) * Ω,))
@easy_rule(airyaiprimex(x::Scalar), (x * airyaix(x) + sqrt(x) * Ω,))

@easy_rule(besselj0(x::Scalar), (-besselj1(x),))
@easy_rule(bessely0(x::Scalar), (-bessely1(x),))
@easy_rule(besselj1(x::Scalar), ((besselj0(x) - besselj(2, x)) / 2,))
@easy_rule(bessely1(x::Scalar), ((bessely0(x) - bessely(2, x)) / 2,))

# The derivative is half of `below * f(ν - 1, x) + above * f(ν + 1, x)`, plus that of any scaling.
for (f, X, below, above, scaling) in (
        (:besselj, Scalar, 1, -1, 0),
        (:bessely, Scalar, 1, -1, 0),
        (:besseli, Scalar, 1, 1, 0),
        (:besselk, Scalar, -1, -1, 0),
        (:hankelh1, Scalar, 1, -1, 0),
        (:hankelh2, Scalar, 1, -1, 0),
        (:besseljx, Real64, 1, -1, 0),
        (:besselyx, Real64, 1, -1, 0),
        (:besselix, Real64, 1, 1, :(-sign(x))),
        (:besselkx, Scalar, -1, -1, 1),
        (:hankelh1x, Scalar, 1, -1, -im),
        (:hankelh2x, Scalar, 1, -1, im),
    )
    @eval @easy_rule(
        $f(ν::Union{Real64, Integer}, x::$X),
        (unknown($f, "its order"), ($below * $f(ν - 1, x) + $above * $f(ν + 1, x)) / 2 + $scaling * Ω),
    )
end

end
