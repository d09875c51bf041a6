# Needs: EnzymeCore

using EnzymeRS, Test, Main.Support
import EnzymeCore as EC
import EnzymeCore.EnzymeRules as Rules

scaled_sum(x, a) = a * sum(abs2, x)

@testset "modes and annotations" begin
    x, dx = [1.0, 2.0], zeros(2)
    @test autodiff(EC.ReverseWithPrimal, scaled_sum, EC.Active, EC.Duplicated(x, dx), EC.Active(3.0)) ==
        ((nothing, 5.0), 15.0)
    @test dx == [6.0, 12.0]
    @test autodiff(
        EC.set_runtime_activity(EC.Forward),
        EC.Const(scaled_sum),
        EC.Const(x),
        EC.BatchDuplicated(3.0, (1.0, 2.0)),
    ) ==
        ((5.0, 10.0),)
    @test autodiff(Reverse, scaled_sum, EC.Active{Float64}, Const(x), EC.Active(3.0)) == ((nothing, 5.0),)
    @test autodiff(a -> a^2, EC.Reverse, EC.Active(3.0)) == ((6.0,),)
    @test gradient(EC.Reverse, scaled_sum, x, EC.Const(3.0)) == ([6.0, 12.0], nothing)
    @test jacobian(EC.Forward, x -> x.^2, x; chunk = Val(1)) == ([2.0 0.0; 0.0 4.0],)
    @test autodiff(EC.ReverseHolomorphic, z -> z^2, EC.Active(1.0 + 1.0im)) == ((2.0 + 2.0im,),)
    @test autodiff(EC.set_strong_zero(EC.Forward), sqrt, EC.Duplicated(0.0, 0.0)) == (0.0,)
    forward, backward = autodiff_thunk(EC.ReverseSplitWithPrimal, EC.Const{typeof(sin)}, EC.Active, EC.Active{Float64})
    tape, y, _ = forward(EC.Const(sin), EC.Active(0.0))
    @test (y, backward(EC.Const(sin), EC.Active(0.0), 2.0, tape)) == (0.0, ((2.0,),))
end

# These rules are right, but the functions cannot be differentiated without them.
opaque_cube(x) = reinterpret(Float64, reinterpret(Int, x^3) + 1)
opaque_cubes!(y, x) = (map!(opaque_cube, y, x); nothing)

Rules.@easy_rule(opaque_cube(x::Float64), (3x^2,))

lanes(config, x) = Rules.width(config) == 1 ? (x.dval,) : x.dval

function Rules.forward(config::Rules.FwdConfig, ::EC.Const{typeof(opaque_cubes!)}, ::Type{<:EC.Const}, y, x)
    foreach((dy, dx) -> dy .= 3 .* x.val.^2 .* dx, lanes(config, y), lanes(config, x))
    return opaque_cubes!(y.val, x.val)
end

function Rules.augmented_primal(config::Rules.RevConfig, ::EC.Const{typeof(opaque_cubes!)}, ::Type{<:EC.Const}, y, x)
    opaque_cubes!(y.val, x.val)
    return Rules.AugmentedReturn(nothing, nothing, Rules.overwritten(config)[3] ? copy(x.val) : x.val)
end

function Rules.reverse(config::Rules.RevConfig, ::EC.Const{typeof(opaque_cubes!)}, ::Type{<:EC.Const}, saved, y, x)
    for (dy, dx) in zip(lanes(config, y), lanes(config, x))
        dx .+= 3 .* saved.^2 .* dy
        dy .= 0
    end
    return nothing, nothing
end

function cubed_twice(x)
    y = similar(x)
    opaque_cubes!(y, x)
    x[1] = opaque_cube(y[2])
    return sum(y)
end

@testset "rules in every mode" begin
    @test EnzymeRS.test_derivative(cubed_twice, [0.7, 1.1])
end

late(x) = x^2
hidden(x) = x^2

struct Fixed
    value::Float64
end

slopes() = gradient(Reverse, (x, p) -> late(x) + hidden(x) + p[1].value * x, 3.0, [Fixed(1.0)])

@test slopes() == (13.0, [Fixed(3.0)])
Rules.@easy_rule(late(x::Real), (100.0,))
Rules.inactive(::typeof(hidden), _) = nothing
Rules.inactive_type(::Type{Fixed}) = true
@test slopes() == (101.0, [Fixed(0.0)])
EnzymeRules.@easy_rule(late(x), (1000.0,))
@test slopes()[1] == 1001.0

@testset "`ignore_derivatives`" begin
    @test gradient(Reverse, x -> x * EC.ignore_derivatives(x), 3.0) == (3.0,)
end

branch(::Val{false}, x) = x
branch(::Val{true}, x) = 2x

@testset "`within_autodiff`" begin
    @test gradient(Reverse, x -> branch(Val(EC.within_autodiff()), x), 3.0) == (2.0,)
    @test !EC.within_autodiff()
end

# The rules of one function differentiate another in its place.
fast_cubes!(y, x) = (map!(opaque_cube, y, x); nothing)
plain_cubes!(y, x) = (y .= x.^3; nothing)

function Rules.forward(::Rules.FwdConfig, ::EC.Const{typeof(fast_cubes!)}, RT, args...)
    EC.autodiff(EC.Forward, EC.Const(plain_cubes!), RT, args...)
    return nothing
end

function Rules.augmented_primal(::Rules.RevConfig, ::EC.Const{typeof(fast_cubes!)}, RT, args...)
    f = EC.Const(plain_cubes!)
    first_sweep, second_sweep = EC.autodiff_thunk(EC.ReverseSplitWithPrimal, typeof(f), EC.Const, typeof.(args)...)
    return Rules.AugmentedReturn(nothing, nothing, (first_sweep(f, args...)[1], second_sweep))
end

function Rules.reverse(::Rules.RevConfig, ::EC.Const{typeof(fast_cubes!)}, RT, (tape, second_sweep), args...)
    return only(second_sweep(EC.Const(plain_cubes!), args..., tape))
end

@testset "rules that call EnzymeCore's own functions" begin
    @test EnzymeRS.test_derivative(fast_cubes!, zeros(2), [0.7, 1.1]; modes = (:forward, :reverse, :batched_reverse))
    @test EC.make_zero((1.0, [2.0])) == (0.0, [0.0])
end

struct Reversal end

flipped(x) = reverse(x)
Rules.multiply_fwd_into(before, ::Reversal, dx::AbstractArray) = before .+ reverse(dx)
Rules.multiply_rev_into(before, ::Reversal, dy::AbstractArray) = before .+ reverse(dy)
Rules.@easy_rule(flipped(x::Vector), (Reversal(),))

@testset "a partial derivative with products of its own" begin
    @test EnzymeRS.test_derivative(x -> flipped(x) .* x[1], [0.7, 1.1, 0.2]; modes = (:forward, :reverse))
end

@testset "no method that Enzyme.jl could have, and no ambiguities" begin
    extension = Base.get_extension(EnzymeRS, :EnzymeRSEnzymeCoreExt)
    @test isempty(detect_ambiguities(EnzymeRS, extension))
    for scope in (EC, Rules), name in names(scope; all = true)
        f = isdefined(scope, name) ? getglobal(scope, name) : nothing
        # The one method of this is for a type of the extension.
        name !== :multiply_fwd_into && f isa Function && parentmodule(f) in (EC, Rules) || continue
        for method in methods(f, [EnzymeRS, extension])
            @test all(T -> Base.unwrapva(T) === Any, Base.unwrap_unionall(method.sig).parameters[2:end])
        end
    end
end
