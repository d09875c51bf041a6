# Poles in functions with rules, whose infinity later code makes finite again.

using EnzymeRS, Test, Main.Support
using EnzymeRS: EnzymeRules
using .EnzymeRules: AugmentedReturn

"A quotient that keeps a zero seed zero."
over(seed, x) = iszero(seed) ? seed : seed / x

logs(x) = log.(x)
logs!(y, x) = (y .= log.(x); nothing)
logarithm(x) = log(x)
masked(x) = [x[1], -Inf]

EnzymeRules.forward(_, f::Const{typeof(logs)}, _, x::Duplicated) = Duplicated(f.val(x.val), x.dval ./ x.val)
EnzymeRules.forward(_, f::Const{typeof(logarithm)}, _, x::Duplicated) = Duplicated(f.val(x.val), x.dval / x.val)
EnzymeRules.forward(_, f::Const{typeof(masked)}, _, x::Duplicated) = Duplicated(f.val(x.val), [x.dval[1], 0])

function EnzymeRules.forward(_, f::Const{typeof(logs!)}, _, y::Duplicated, x::Duplicated)
    y.dval .= x.dval ./ x.val
    return f.val(y.val, x.val)
end

function EnzymeRules.augmented_primal(_, f::Const{typeof(logs)}, _, x::Duplicated)
    dy = zero(x.val)
    return AugmentedReturn(f.val(x.val), dy, dy)
end

function EnzymeRules.augmented_primal(_, f::Const{<:Union{typeof(logs!), typeof(logarithm)}}, _, args...)
    return AugmentedReturn(f.val(map(x -> x.val, args)...), nothing, nothing)
end

EnzymeRules.reverse(_, ::Const{typeof(logs)}, _, dy, x::Duplicated) = (x.dval .+= over.(dy, x.val); (nothing,))
EnzymeRules.reverse(_, ::Const{typeof(logarithm)}, seed::Active, _, x::Active) = (over(seed.val, x.val),)

function EnzymeRules.reverse(_, ::Const{typeof(logs!)}, _, _, y::Duplicated, x::Duplicated)
    x.dval .+= over.(y.dval, x.val)
    y.dval .= 0
    return nothing, nothing
end

slope(mode, f, x) = collect(gradient(mode, f, x)[1])

@testset "in $mode" for mode in (Forward, Reverse)
    for f in (
            x -> sum(exp, logs(x)),
            x -> (y = similar(x); logs!(y, x); sum(exp, y)),
            x -> exp(Base.inferencebarrier(logarithm)(x[1])::Float64) + x[2],
            x -> sum(exp, Base.inferencebarrier(logs)(x))::Float64,
        )
        @test occursin("the infinity of a pole", refusal(() -> gradient(mode, f, [0.0, 1.0])))
        @test slope(mode, f, [0.5, 1.0]) ≈ [1, 1]
    end
    @test slope(mode, x -> x[1] + exp(logs(x)[2]), [0.0, 1.0]) ≈ [1, 1]
end

@testset "a long array that is written too often to be searched, in $mode" for mode in (Forward, Reverse)
    function refilled(x)
        padded, y = [x; ones(300)], zeros(302)
        foreach(_ -> logs!(y, padded .+ 1), 1:64)
        logs!(y, padded)
        return sum(exp, y)
    end
    @test occursin("too often for it to be searched", refusal(() -> gradient(mode, refilled, [0.0, 1.0])))
    @test slope(mode, refilled, [0.5, 1.0]) ≈ [1, 1]
end

@testset "an infinity with a finite tangent is a mask" begin
    @test slope(Forward, x -> sum(exp, masked(x)), [0.0]) == [1]
end
