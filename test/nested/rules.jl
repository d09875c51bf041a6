# Derivatives of derivatives that pass through custom rules.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support
using EnzymeRS.EnzymeRules: EnzymeRules, AugmentedReturn, @easy_rule

const X = wave(4; shift = 1.5)

tangent(f, x) = autodiff(Forward, f, Duplicated(x, one(x)))[1]
adjoint_of(f, x) = autodiff(Reverse, f, Active, Active(x))[1][1]

# The bodies have no derivative, so every level must use the rules.
hidden_sinh(x) = ignore_derivatives(sinh(x))
hidden_cosh(x) = ignore_derivatives(cosh(x))
@easy_rule(hidden_sinh(x::Float64), (hidden_cosh(x),))
@easy_rule(hidden_cosh(x::Float64), (hidden_sinh(x),))

@testset "scalar rules" begin
    f(x) = hidden_sinh(x[1] * x[2]) * hidden_cosh(x[3]) + x[4]
    expected = hessian(x -> sinh(x[1] * x[2]) * cosh(x[3]), X)
    @test hessian(f, X) ≈ expected
    @test jacobian(Reverse, x -> gradient(Forward, f, x; chunk = Val(2))[1], X; chunk = Val(2))[1] ≈ expected
    @test tangent(x -> adjoint_of(y -> tangent(hidden_sinh, y), x), 0.5) ≈ cosh(0.5)
    @test tangent(x -> tangent(y -> adjoint_of(hidden_sinh, y), x), 0.5) ≈ cosh(0.5)
end

"Overwrites `x` with `scale * weights .* x .^ 2`."
square!(x, weights; scale = 1.0) = (x .= ignore_derivatives(scale .* weights .* x.^2); nothing)
EnzymeRules.mutates(::typeof(square!), _, _) = Val((1,))

function EnzymeRules.forward(config, f::Const{typeof(square!)}, RT::Type, x::Duplicated, weights::Const; scale = 1.0)
    x.dval .*= 2scale .* weights.val .* x.val
    x.val .= scale .* weights.val .* x.val.^2
    return nothing
end

function EnzymeRules.augmented_primal(
    config,
    f::Const{typeof(square!)},
    RT::Type,
    x::Duplicated,
    weights::Const;
    scale = 1.0,
)
    before = copy(x.val)
    x.val .= scale .* weights.val .* x.val.^2
    return AugmentedReturn(nothing, nothing, before)
end

function EnzymeRules.reverse(
    config,
    f::Const{typeof(square!)},
    RT::Type,
    before,
    x::Duplicated,
    weights::Const;
    scale = 1.0,
)
    x.dval .*= 2scale .* weights.val .* before
    return (nothing, nothing)
end

const WEIGHTS = wave(4)

function squared(x, weights, scale)
    y = sin.(x)
    square!(y, weights; scale)
    return sum(y .* x)
end

@testset "a rule that overwrites an array" begin
    check_hessian(x -> squared(x, WEIGHTS, 1.5), X)
    # These are constants to the rule, and active for the outer level.
    by_weights(p) = sum(gradient(Reverse, x -> squared(x, p[1:4], p[5]), X)[1])
    along(p) = autodiff(Forward, x -> squared(x, p[1:4], p[5]), Duplicated(X, ones(4)))[1]
    p = [WEIGHTS; 1.5]
    @test gradient(Forward, by_weights, p; chunk = Val(1))[1] ≈ finite_gradient(by_weights, p)
    @test gradient(Reverse, along, p)[1] ≈ finite_gradient(by_weights, p)
end

doubled_slope(x) = x < 0 ? throw(DomainError(x^3)) : x^2

function EnzymeRules.augmented_primal(_, ::Const{typeof(doubled_slope)}, ::Type, x::Active)
    x.val < 0 && throw(DomainError(x.val^3))
    return AugmentedReturn(x.val^2, nothing, nothing)
end

EnzymeRules.reverse(_, ::Const{typeof(doubled_slope)}, dy::Active, _, x::Active) = (4x.val * dy.val,)

@testset "each level has the rules of its own mode" begin
    @test hessian(doubled_slope, 3.0) == 4
    @test tangent(x -> tangent(doubled_slope, x), 3.0) == 2
    @test adjoint_of(x -> tangent(y -> doubled_slope(x) * y, 1.0), 3.0) == 12
    function caught(x)
        return try
            doubled_slope(x)
        catch
            x^3
        end
    end
    @test hessian(caught, -1.0) == -6
end

cube(x) = ignore_derivatives(x^3)
cube_body(x) = x^3
@easy_rule(cube(x::Float64), (tangent(cube_body, x),))

@testset "a rule that takes a derivative" check_hessian(x -> cube(x[1] * x[2]), X; nested = false)

misshapen(x) = x
EnzymeRules.forward(_, ::Const{typeof(misshapen)}, ::Type, x::Duplicated) = x.dval

@testset "a wrong result is reported" begin
    @test occursin("misshapen", refusal(() -> adjoint_of(x -> tangent(misshapen, x), 1.0)))
end
