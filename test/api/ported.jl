# What programs that were written for Enzyme.jl name or pass.

using EnzymeRS, LinearAlgebra, Test, Main.Support
using EnzymeRS.Compiler: guaranteed_const, guaranteed_nonactive, recursive_add, splatnew

@testset "settings and error types" begin
    @test EnzymeRS.API.looseTypeAnalysis!(true) === EnzymeRS.API.maxtypeoffset!(1024) === nothing
    @test_throws EnzymeRS.Compiler.EnzymeNonScalarReturnException gradient(Reverse, copy, [1.0])
end

struct Positive
    value::Float64
    data::Vector{Float64}
    Positive(value::Float64) = new(abs(value), [value])
end

@testset "helpers for rules" begin
    types = (Int, Float64, Vector{Float64}, Positive)
    @test guaranteed_const.(types) == (true, false, false, false)
    @test guaranteed_nonactive.(types) == (true, false, true, false)
    x, y = splatnew(Positive, (-1.0, [2.0])), Positive(3.0)
    whole, inline = recursive_add((x, 7), (y, 7), -), recursive_add(x, y, identity, guaranteed_nonactive)
    @test (whole[1].value, whole[1].data, whole[2], x.data) == (-4.0, [-1.0], 7, [2.0])
    @test inline.value == 2.0 && inline.data === x.data
    @test_throws "different sizes" recursive_add([1.0], [1.0, 2.0])
end

@testset "an immutable shadow is refused only if it gets a derivative" begin
    settings, dx = Duplicated((floor = 0.5,), (floor = 0.0,)), [0.0]
    floored(x, settings) = x[1] > settings.floor ? x[1]^2 : settings.floor
    autodiff(Reverse, floored, Duplicated([2.0], dx), settings)
    @test dx == [4.0]
    @test_throws "Argument 2 is `Duplicated`" autodiff(Reverse, floored, Duplicated([0.1], dx), settings)
    inner(a) = (autodiff(Reverse, p -> p[1]^2, Duplicated((a,), (0.0,))); a)
    @test_throws "Argument 1 is `Duplicated`" autodiff(Forward, inner, Duplicated(0.0, 1.0))
end

@testset "an external function that nothing defines" begin
    undefined(x) = ccall("extern enzymers_undefined", llvmcall, Float64, (Float64,), x)
    defined(x) = x * ccall("extern abs", llvmcall, Cint, (Cint,), trunc(Cint, x))
    @test_throws "`enzymers_undefined` is not defined" gradient(Reverse, undefined, 0.5)
    @test gradient(Reverse, defined, -2.5) == (2.0,)
end

@testset "threaded loops" begin
    function fourth_powers!(x)
        EnzymeRS.pmap((i, x) -> x[i] *= x[i], length(x), x)
        EnzymeRS.@parallel x for i in eachindex(x)
            x[i] *= x[i]
        end
    end
    dx = ones(2)
    autodiff(Reverse, fourth_powers!, Duplicated([1.0, 2.0], dx))
    @test dx == [4.0, 32.0]
end
