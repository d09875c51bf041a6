# Rules on arrays whose stored floats are not their elements, and on floats in boxes.

using EnzymeRS, EnzymeRS.EnzymeRules, LinearAlgebra, Test, Main.Support
using EnzymeRS.EnzymeRules: @easy_rule

squares(a) = sum(abs2, a)::Float64
@easy_rule(squares(a::AbstractArray), (2a,))

@testset "arguments" begin
    for make in (
            x -> range(x[1], x[2], 5),
            x -> UnitLowerTriangular(x * x'),
            x -> SymTridiagonal(x, x[1:2]),
            x -> view(x, [1, 1, 2]),
            x -> (boxed = Base.inferencebarrier(x[1]); Real[boxed, 2, boxed, x[2]]),
        ), mode in (Forward, Reverse)

        @test gradient(mode, squares ∘ make, wave(3))[1] ≈ vec(finite_jacobian(x -> [squares(make(x))], wave(3)))
    end
end

diagonal(a) = Diagonal([a, a^2])
@easy_rule(diagonal(a::Real), ([1 0; 0 2a],))
mirrored(a) = Symmetric([a a^2; a^2 1])
@easy_rule(mirrored(a::Real), ([1 2a; 2a 0],))
front(a) = view(a, 1:1)
@easy_rule(front(a::Vector), ([1.0 0],))

@testset "results in $mode" for mode in (Forward, Reverse)
    @test gradient(mode, sum ∘ diagonal, 2.0) == (5,)
    @test occursin("does not store each element once", refusal(() -> gradient(mode, sum ∘ mirrored, 2.0)))
    @test occursin("shares memory with an argument", refusal(() -> gradient(mode, sum ∘ front, ones(2))))
end

mutable struct Untyped
    value::Any
end

squared(holder) = (holder.value^2)::Float64

function EnzymeRules.augmented_primal(_, ::Const{typeof(squared)}, _, holder::Duplicated)
    return AugmentedReturn(squared(holder.val), nothing, holder.val.value)
end

function EnzymeRules.reverse(_, ::Const{typeof(squared)}, seed::Active, value, holder::Duplicated)
    holder.dval.value += 2 * value * seed.val
    return (nothing,)
end

@testset "a reverse rule assigns to an untyped field of a shadow" begin
    @test gradient(Reverse, v -> squared(Untyped(3v)), 2.0) == (36,)
    @test hvp(x -> squared(Untyped(3x[1])), [2.0], [1.0]) == [18]
end
