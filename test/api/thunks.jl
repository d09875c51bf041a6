# `autodiff_thunk` and its relatives.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

weighted(x, w) = w * x[1] * x[2]
squares(x) = [x[1] * x[1], x[2] * x[2]]
both(x) = (x[1] * x[2], squares(x))
ramp(a) = a > 0 ? a * a : 0

thunks(mode, f, RA, args...) = autodiff_thunk(mode, Const{typeof(f)}, RA, map(typeof, args)...)

@testset "an active result" begin
    f, x, w = Const(weighted), Duplicated([2.0, 3.0], zeros(2)), Active(4.0)
    forward, reverse = thunks(ReverseSplitWithPrimal, weighted, Active, x, w)
    tape, y, shadow = @inferred forward(f, x, w)
    @test (y, shadow) === (24.0, nothing)
    @test typeof(tape) === tape_type(ReverseSplitWithPrimal, typeof(f), Active, typeof(x), typeof(w))
    fill!(x.val, NaN)
    GC.gc()
    @test occursin("seed is a String", refusal(() -> reverse(f, x, w, "1", tape)))
    @test occursin("seed, tape", refusal(() -> reverse(f, x, w, tape)))
    @test occursin("another shadow", refusal(() -> reverse(f, Duplicated(x.val, zeros(2)), w, 1.0, tape)))
    @test @inferred(reverse(f, x, w, 10, tape)) === ((nothing, 60.0),)
    @test x.dval == [120.0, 80.0]
    @test occursin("used already", refusal(() -> reverse(f, x, w, 1.0, tape)))
    @test occursin("This thunk takes", refusal(() -> forward(f, x, Const(4.0))))

    other, _ = thunks(ReverseSplitNoPrimal, ramp, Active, w)
    other_tape, no_value, _ = other(Const(ramp), w)
    @test no_value === nothing
    @test occursin("did not make", refusal(() -> reverse(f, x, w, 1.0, other_tape)))
end

@testset "tapes are reversed in any order" begin
    forward, reverse = thunks(ReverseSplitNoPrimal, ramp, Active, Active(1.0))
    points = [Active(a) for a in (1.0, -2.0, 3.0)]
    tapes = [forward(Const(ramp), a)[1] for a in points]
    @test [reverse(Const(ramp), points[i], 1.0, tapes[i])[1][1] for i in (2, 1, 3)] == [0.0, 2.0, 6.0]
end

@testset "duplicated and mixed results" begin
    x = Duplicated([2.0, 3.0], zeros(2))
    forward, reverse = thunks(ReverseSplitWithPrimal, squares, Duplicated, x)
    tape, y, dy = forward(Const(squares), x)
    @test (y, dy) == ([4.0, 9.0], [0.0, 0.0])
    dy .= (1.0, 10.0)
    @test reverse(Const(squares), x, tape) === ((nothing,),)
    @test x.dval == [4.0, 60.0]

    make_zero!(x.dval)
    forward, reverse = thunks(ReverseSplitNoPrimal, both, MixedDuplicated, x)
    tape, _, shadow = forward(Const(both), x)
    shadow[][2][1] = 10.0
    shadow[] = (1.0, shadow[][2])
    reverse(Const(both), x, tape)
    @test x.dval == [43.0, 2.0]

    forward, _ = thunks(ReverseSplitNoPrimal, squares, Active, x)
    @test occursin("`Duplicated`", refusal(() -> forward(Const(squares), x)))
end

@testset "a box replaced between the sweeps is refused" begin
    boxed(a) = Any[a * a]
    forward, reverse = thunks(ReverseSplitNoPrimal, boxed, Duplicated, Active(3.0))
    tape, _, dy = forward(Const(boxed), Active(3.0))
    dy[1] = 1.0
    @test occursin("replaced", refusal(() -> reverse(Const(boxed), Active(3.0), tape)))
end

@testset "batches" begin
    args = (Const([2.0, 3.0]), Active(4.0))
    forward, reverse = thunks(ReverseSplitWidth(ReverseSplitNoPrimal, Val(2)), weighted, Active, args...)
    tape, _, _ = forward(Const(weighted), args...)
    @test occursin("2 seeds", refusal(() -> reverse(Const(weighted), args..., 1.0, tape)))
    @test reverse(Const(weighted), args..., (1.0, 10.0), tape) === ((nothing, (6.0, 60.0)),)
end

@testset "forward thunks" begin
    f, w = Const(weighted), Const(4.0)
    x = Duplicated([2.0, 3.0], [1.0, 0.0])
    @test @inferred(thunks(ForwardWithPrimal, weighted, Duplicated, x, w)(f, x, w)) === (12.0, 24.0)

    record, push = thunks(ForwardSplit, weighted, Duplicated, x, w)
    tape, y = @inferred record(f, x, w)
    @test y === 24.0
    @test @inferred(push(f, x, w, tape)) === (12.0,)
    @test push(f, Duplicated(x.val, [0.0, 1.0]), w, tape) === (8.0,)
    @test occursin("size (1,)", refusal(() -> push(f, Duplicated([2.0], [1.0]), w, tape)))
    @test occursin("did not make", refusal(() -> push(f, x, w, nothing)))
end

@testset "a seed for a mixed result" begin
    paired(x, y) = (x^2, y)
    args = (Active(3.0), Duplicated([1.0], [0.0]))
    forward, reverse = thunks(ReverseSplitNoPrimal, paired, MixedDuplicated, args...)
    tape, _, shadow = forward(Const(paired), args...)
    shadow[] = (1.0, shadow[][2])
    @test occursin("not the result's shadow", refusal(() -> reverse(Const(paired), args..., (10.0, [1.0]), tape)))
    @test reverse(Const(paired), args..., (10.0, shadow[][2]), tape) === ((66.0, nothing),)
end

@testset "a result that is a float or nothing" begin
    square(x) = x[1] > 0 ? x[1]^2 : nothing
    x = Duplicated([3.0], [0.0])
    forward, reverse = thunks(ReverseSplitWithPrimal, square, Duplicated, x)
    tape, y, shadow = forward(Const(square), x)
    shadow[] = 2.0
    reverse(Const(square), x, tape)
    @test y == 9 && x.dval == [12]
    @test forward(Const(square), Duplicated([-3.0], [0.0]))[2:3] === (nothing, nothing)
end
