# Functions and arguments at the edges of what a call can be.

using EnzymeRS, Test, Main.Support

@testset "a constant result" begin
    @test @inferred(gradient(ReverseWithPrimal, _ -> 2.0, 1.0)) === (derivs = (0.0,), val = 2.0)
    @test gradient(Reverse, _ -> 2, [1.0]) == ([0.0],)
    @test autodiff(ForwardWithPrimal, _ -> 2.0, Duplicated(1.0, 1.0)) === (0.0, 2.0)
    @test autodiff(ReverseWithPrimal, () -> 2.0) === ((), 2.0)
    @test autodiff(Reverse, _ -> nothing, Active(1.0)) === ((0.0,),)
    table = [1.0, 2.0]
    @test jacobian(Forward, _ -> table, [1.0]) == jacobian(Reverse, _ -> table, [1.0]) == (zeros(2, 1),)
    @test table == [1.0, 2.0]
end

@testset "a function that always throws" begin
    f(x) = throw(ArgumentError(string(x[1])))
    for mode in (Forward, Reverse, EnzymeRS.ForwardError)
        @test_throws ArgumentError("1.0") autodiff(mode, f, Duplicated([1.0], [0.0]))
    end
    forward, _ = autodiff_thunk(ReverseSplitNoPrimal, Const{typeof(f)}, Active, Active{Float64})
    @test_throws ArgumentError("1.0") forward(Const(f), Active(1.0))
    @test_throws ArgumentError("1.0") jacobian(Reverse, f, [1.0])
    @test_throws MethodError gradient(Reverse, uppercase, 1.0)
end

@testset "types as arguments and as functions" begin
    f(::Type{T}, a) where {T} = T(a)^2
    g(a, ::Type{T}) where {T} = f(T, a)
    @test @inferred(autodiff(ForwardWithPrimal, f, Const(Float32), Duplicated(3.0, 1.0))) === (6.0f0, 9.0f0)
    @test @inferred(autodiff(Reverse, f, Const(Float32), Active(3.0))) === ((nothing, 6.0),)
    @test @inferred(gradient(Reverse, f, Float32, 3.0)) === (nothing, 6.0)
    @test @inferred((a -> gradient(Reverse, g, a, Float32))(3.0)) === (6.0, nothing)
    @test allocations(a -> gradient(Reverse, g, a, Const(Float32)), 3.0) == 0
    @test gradient(Forward, g, 3.0, Float32) === (6.0f0, nothing)
    @test @inferred(gradient(Reverse, Float32, 3.0)) === (1.0,)
    @test @inferred(autodiff(Forward, Complex, Duplicated(3.0, 2.0))) === (2.0 + 0.0im,)
    @test jacobian(Reverse, Vector{Float32}, [3.0]) == (ones(1, 1),)
end

@testset "the width is limited" begin
    batch(width) = BatchDuplicated(0.0, ntuple(Float64, width))
    @test autodiff(Forward, sin, batch(64)) == (ntuple(Float64, 64),)
    @test occursin("limit of 64", refusal(() -> autodiff(Forward, sin, batch(65))))
    @test occursin("limit of 64", refusal(() -> jacobian(Forward, sum, ones(3); chunk = 10^6)))
end

@testset "arguments that share memory" begin
    write_read(x, y) = (x[1] *= x[2]; y[1])
    is_refused(f, args...) = occursin("shares memory", refusal(() -> gradient(Reverse, f, args...)))
    x = [2.0, 3.0, 4.0]
    @test is_refused(write_read, x, x)
    @test is_refused(write_read, x, Const(x))
    @test is_refused(write_read, Const(x), x)
    @test is_refused(write_read, view(x, 1:2), reshape(x, 1, 3))
    @test is_refused((p, q) -> write_read(p.x, q[2]), (; x), [[1.0], x])
    @test is_refused(y -> write_read(y, x), x)
    cell = Ref(2.0)
    @test is_refused((a, b) -> (a[] *= a[]; b[]), cell, cell)
    @test occursin("shares memory", refusal(() -> gradient(Forward, write_read, x, x)))
    @test x == [2.0, 3.0, 4.0]
    @test is_refused((p, q) -> write_read(p[1], q[1]), Any[x], [x])
    x .= (2.0, 3.0, 4.0)
    @test gradient(Reverse, (p, y) -> p[1][1] * y[2], Any[x], x)[2] == [0.0, 2.0, 0.0]

    @test gradient(Reverse, (x, y) -> x[1] * y[2], x, x) == ([3.0, 0.0, 0.0], [0.0, 2.0, 0.0])
    @test gradient(Reverse, write_read, view(x, 1:2), view(x, 3:3)) == ([0.0, 0.0], [1.0])
    x .= (2.0, 3.0, 4.0)
    @test gradient(Reverse, splat(write_read), (x, x))[1][1] == [3.0, 2.0, 0.0]
    shared = Duplicated([2.0, 3.0], zeros(2))
    autodiff(Reverse, write_read, shared, shared)
    @test shared.dval == [3.0, 2.0]
    @test allocations(autodiff, Reverse, write_read, shared, Duplicated(x, zero(x))) == 0
    @test allocations(autodiff, Reverse, write_read, shared, Const(x)) == 0
end

@testset "one array as two arguments that broadcasts only read" begin
    x, da, db = [1.0, 2.0], zeros(2), zeros(2)
    combined(a, b) = sum(a .* b .+ 2 .* a)
    autodiff(Reverse, combined, Active, Duplicated(x, da), Duplicated(x, db))
    @test (da, db) == ([3.0, 4.0], [1.0, 2.0])
end
