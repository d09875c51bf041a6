# `autodiff`: its annotations, and what it returns.

using EnzymeRS, Test, Main.Support

product(a, b) = a * a * b
weighted(x, w) = w * x[1] * x[2]

function square!(y, x)
    for i in eachindex(y, x)
        y[i] = x[i] * x[i]
    end
    return nothing
end

@testset "reverse" begin
    @test @inferred(autodiff(Reverse, product, Active, Active(3.0), Active(2.0))) === ((12.0, 9.0),)
    @test @inferred(autodiff(ReverseWithPrimal, product, Active(3), Const(2))) === ((12.0, nothing), 18.0)
    @test autodiff(Reverse, product, Active{Float32}, Const(3.0f0), Active(2.0f0)) === ((nothing, 9.0f0),)
    @test autodiff(ReverseWithPrimal, product, Const, Active(3.0), Const(2)) === ((0.0, nothing), 18.0)
    @test autodiff_deferred(Reverse, Const(product), Active, Active(3.0), Const(2)) === ((12.0, nothing),)
    @test autodiff(Reverse, p -> p.a * p.n, Active((a = 3.0, n = 2))) === (((a = 2.0, n = 2),),)
    @test autodiff(Reverse, abs2, Active(3.0 + 4.0im)) === ((6.0 + 8.0im,),)
    result = autodiff(Reverse, Active, Active(3.0)) do a
        return a * a
    end
    @test result === ((6.0,),)
end

@testset "reverse adds to shadows and takes seeds from them" begin
    dx = [10.0, 20.0]
    @test @inferred(autodiff(Reverse, weighted, Duplicated([2.0, 3.0], dx), Active(4.0))) === ((nothing, 6.0),)
    @test dx == [22.0, 28.0]
    for Output in (Duplicated, DuplicatedNoNeed)
        dx, dy = zeros(2), [1.0, 10.0]
        @test autodiff(Reverse, square!, Output(zeros(2), dy), Duplicated([2.0, 3.0], dx)) === ((nothing, nothing),)
        @test (dx, dy) == ([4.0, 60.0], [0.0, 0.0])
    end
end

@testset "mixed arguments and captured data" begin
    x = (scale = 4.0, values = [2.0, 3.0])
    f(p) = weighted(p.values, p.scale)
    dx = Ref(make_zero(x))
    @test autodiff(Reverse, f, Active, MixedDuplicated(x, dx)) === ((nothing,),)
    @test dx[] == (scale = 6.0, values = [12.0, 8.0])
    dxs = (Ref(make_zero(x)), Ref((scale = 1.0, values = ones(2))))
    autodiff(Reverse, f, Active, BatchMixedDuplicated(x, dxs))
    @test map(getindex, dxs) == (dx[], (scale = 7.0, values = [13.0, 9.0]))

    closure = Base.Fix1(weighted, [2.0, 3.0])
    shadow = make_zero(closure)
    @test autodiff(Reverse, Duplicated(closure, shadow), Active, Active(4.0)) === ((6.0,),)
    @test shadow.x == [12.0, 8.0]
end

@testset "shadows that share a box accumulate apart" begin
    dx = Vector{Any}(undef, 2)
    dx[1] = 0.0
    dx[2] = dx[1]
    before = copy(dx)
    autodiff(Reverse, x -> x[1]::Float64 * x[2]::Float64, Active, Duplicated(Any[2.0, 3.0], dx))
    @test (dx, before) == ([3.0, 2.0], [0.0, 0.0])
end

@testset "results that are not one float type" begin
    ramp(a) = a > 0 ? a * a : 0
    @test autodiff(ReverseWithPrimal, ramp, Active, Active(3.0)) === ((6.0,), 9.0)
    @test autodiff(ReverseWithPrimal, ramp, Active, Active(-3.0)) === ((0.0,), 0)
    @test autodiff(ForwardWithPrimal, ramp, Duplicated(3.0, 1.0)) === (6.0, 9.0)
    @test autodiff(Forward, a -> a > 0 ? a : 7, Duplicated(-3.0, 1.0)) === (0,)
    @test autodiff(ReverseWithPrimal, a -> round(Int, a), Active, Active(3.2)) === ((0.0,), 3)
    @test autodiff(Reverse, a -> Base.inferencebarrier(a * a), Active(3.0)) === ((6.0,),)
end

@testset "forward" begin
    a, b = Duplicated(3.0, 1.0), Const(2.0)
    @test @inferred(autodiff(Forward, product, a, b)) === (12.0,)
    @test @inferred(autodiff(ForwardWithPrimal, product, Duplicated, a, b)) === (12.0, 18.0)
    @test @inferred(autodiff(Forward, product, Const, a, b)) === ()
    @test autodiff(ForwardWithPrimal, product, Const, a, b) === (18.0,)
    @test autodiff(Forward, product, Duplicated, b, b) === (0.0,)
    @test autodiff(Forward, v -> [v, v * v], a) == ([1.0, 6.0],)
    y, dy = zeros(2), zeros(2)
    @test autodiff(Forward, square!, Duplicated(y, dy), Duplicated([2.0, 3.0], [1.0, 10.0])) === ()
    @test (y, dy) == ([4.0, 9.0], [4.0, 60.0])
end

@testset "batches" begin
    a, b = BatchDuplicated(3.0, (1.0, 0.0)), BatchDuplicated(2.0, (0.0, 1.0))
    @test @inferred(autodiff(ForwardWithPrimal, product, a, b)) === ((12.0, 9.0), 18.0)
    @test autodiff(Forward, product, BatchDuplicated, a, Const(2.0)) === ((12.0, 0.0),)
    @test autodiff(Forward, product, Duplicated, BatchDuplicated(3.0, (1.0,)), Const(2.0)) === ((12.0,),)
    dxs = (zeros(2), ones(2))
    @test @inferred(autodiff(Reverse, weighted, BatchDuplicated([2.0, 3.0], dxs), Active(4.0))) ===
        ((nothing, (6.0, 6.0)),)
    @test dxs == ([12.0, 8.0], [13.0, 9.0])
end

@testset "holomorphic" begin
    z, w = 1.0 + 2.0im, 3.0 - 1.0im
    @test @inferred(autodiff(ReverseHolomorphicWithPrimal, product, Active, Active(z), Active(w))) ==
        ((2z * w, z^2), z^2 * w)
    dx = [1.0im, 0.0im]
    autodiff(ReverseHolomorphic, weighted, Active, Duplicated([z, w], dx), Const(2.0))
    @test dx == [2w + im, 2z]
    dx = [0.0im]
    autodiff(ReverseHolomorphic, square!, Const, Duplicated([0.0im], [w]), Duplicated([z], dx))
    @test dx == [2z * w]
    @test autodiff(ReverseHolomorphic, z -> z^2 * conj(z), Active, Active(z)) == ((2z * conj(z),),)
end

@testset "code_derivative" begin
    for (mode, argument) in ((Forward, Duplicated(3.0, 1.0)), (Reverse, Active(3.0)))
        @test occursin("fmul", sprint(EnzymeRS.code_derivative, mode, product, argument, Const(2.0)))
    end
end

directions() = (1.0, 10.0)

@testset "shadows from a function" begin
    x = BatchDuplicatedFunc{Float64, 2, typeof(directions)}(3.0)
    @test autodiff(Forward, abs2, x) === ((6.0, 60.0),)
    @test batch_size(x) == 2 && get_func(x) === get_func(typeof(x)) === typeof(directions)
end
