# `autodiff` inside `autodiff`, in each combination of modes.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

forward(f, x) = autodiff(Forward, f, Duplicated(x, one(x)))[1]
backward(f, x) = autodiff(Reverse, f, Active, Active(x))[1][1]

const PAIRS = ((forward, forward), (forward, backward), (backward, forward))

@testset "$outer over $inner" for (outer, inner) in PAIRS
    @test outer(x -> inner(sin, x), 1.0) ≈ -sin(1.0)
    @testset "levels are not confused" begin
        @test outer(x -> x * inner(y -> x + y, 1.0), 1.0) == 1
        @test outer(x -> x * inner(y -> x * y^2, x), 3.0) == 54
        # The same array is constant inside and active outside.
        @test outer(x -> (a = [x]; inner(y -> a[1]^2 * y, a[1])), 3.0) == 6
    end
    @testset "markers hold at every level" begin
        @test outer(x -> inner(y -> y^2 * ignore_derivatives(y * x), x), 3.0) == 18
        @test outer(x -> inner(y -> within_autodiff() ? y^2 : y, x), 3.0) == 2
    end
    @testset "global variables" begin
        function through_globals(x)
            global before = x^2
            slope = inner(y -> (global after = before * y^2), x)
            return slope + after
        end
        @test outer(through_globals, 2.0) == 6 * 2.0^2 + 4 * 2.0^3
    end
    @testset "exceptions" begin
        function caught(x)
            return try
                inner(y -> y > 0 ? throw(DomainError(y^3)) : y^3, x)
            catch e
                e.val::Float64
            end
        end
        @test outer(caught, 2.0) == 12
        @test outer(caught, -2.0) == -12
        @test_throws DomainError outer(x -> inner(log, x), -1.0)
        @test_throws ErrorException("2.0") outer(x -> error(inner(abs2, x)), 1.0)
    end
end

@testset "third and higher order" begin
    for (a, b, c) in ((forward, forward, backward), (forward, backward, forward), (backward, forward, forward))
        @test a(x -> b(y -> c(z -> exp(2z) * x * y, y), x), 0.5) ≈ 10ℯ
    end
    nth(f, n, x) = n == 0 ? f(x) : forward(y -> nth(f, n - 1, y), x)::Float64
    @test nth(sin, 4, 0.5) ≈ sin(0.5)
    @test forward(t -> hvp(x -> x[1]^3 * x[2], [t, t], [1.0, 0.0])[1], 2.0) == 24
end

const X = wave(3; shift = 1.5)
energy(x) = x[1]^2 * exp(x[2]) + x[3] / x[1]
const H = finite_jacobian(x -> gradient(Reverse, energy, x)[1], X)

@testset "batches" begin
    @test jacobian(Forward, x -> gradient(Reverse, energy, x)[1], X)[1] ≈ H
    by_columns(x) = gradient(Forward, energy, x; chunk = Val(2))[1]
    @test jacobian(Forward, by_columns, X; chunk = Val(3))[1] ≈ H
    @test jacobian(Reverse, by_columns, X; chunk = Val(3))[1] ≈ H
    by_rows(x) = jacobian(Reverse, z -> [energy(z), z[1] * z[2], 1.0], x; chunk = Val(2))[1]
    @test jacobian(Forward, by_rows, X; chunk = Val(2))[1] ≈ finite_jacobian(by_rows, X)
end

@testset "shadows that the caller holds" begin
    v = wave(3)
    function accumulate!(dx, x)
        autodiff_deferred(Reverse, Const(energy), Active, Duplicated(x, dx))
        return nothing
    end
    dx, product = ones(3), fill(2.0, 3)
    autodiff(Forward, accumulate!, Duplicated(dx, product), Duplicated(X, v))
    @test dx ≈ 1 .+ finite_gradient(energy, X)
    @test product ≈ 2 .+ H * v
    autodiff(Forward, (dx, x) -> gradient!(Reverse, dx, energy, x), Const, Duplicated(dx, product), Duplicated(X, v))
    @test product ≈ H * v
    # One array is both a tangent and an argument.
    both(x, v) = autodiff(Forward, (a, b) -> sum(a .* a .* b), Duplicated(x, v), Const(v))[1]
    @test gradient(Reverse, both, X, v)[2] ≈ 4 .* X .* v
end

@testset "arguments with inline and boxed floats" begin
    model(p) = p.scale^2 * sum(abs2, p.weights) * p.rest[1]
    function slopes(x)
        dp = gradient(Reverse, model, (scale = x[1], weights = [x[2]], rest = Any[x[3]]))[1]
        return [dp.scale, dp.weights[1], dp.rest[1]::Float64]
    end
    @test jacobian(Forward, slopes, X; chunk = Val(1))[1] ≈ hessian(x -> x[1]^2 * x[2]^2 * x[3], X)
end

@testset "thunks" begin
    function weighted(x)
        argument = Duplicated(x, zero(x))
        first_half, second_half = autodiff_thunk(
            ReverseSplitWithPrimal,
            Const{typeof(energy)},
            Active,
            typeof(argument),
        )
        tape, y, _ = first_half(Const(energy), argument)
        second_half(Const(energy), argument, y, tape)
        return argument.dval
    end
    @test jacobian(Forward, weighted, X; chunk = Val(1))[1] ≈ hessian(x -> energy(x)^2 / 2, X)
    thunk = autodiff_thunk(Forward, Const{typeof(sin)}, Duplicated, Duplicated{Float64})
    @test backward(x -> thunk(Const(sin), Duplicated(x, x))[1], 1.0) ≈ cos(1.0) - sin(1.0)

    first_half, second_half = autodiff_thunk(ReverseSplitNoPrimal, Const{typeof(sin)}, Active, Active{Float64})
    start(x) = first_half(Const(sin), Active(x))[1]
    finish(seed, tape) = second_half(Const(sin), Active(1.0), seed, tape)[1][1]
    tape = start(1.0)
    @test occursin("same outer", refusal(() -> forward(seed -> finish(seed, tape), 1.0)))
    _, inner_tape = autodiff(ForwardWithPrimal, start, Duplicated(1.0, 1.0))
    @test occursin("same outer", refusal(() -> finish(1.0, inner_tape)))
end

@testset "what is refused" begin
    text = refusal(() -> backward(x -> forward(y -> backward(sin, y), x), 1.0))
    @test occursin(r"reverse mode is nested in another in reverse mode.*levels\.jl:\d+"s, text)
    bound(f, x) = autodiff(EnzymeRS.ForwardError, f, Duplicated(x, 0.0))[1]
    @test occursin("ForwardError", refusal(() -> bound(x -> forward(sin, x), 1.0)))
    @test occursin("ForwardError", refusal(() -> forward(x -> bound(sin, x), 1.0)))
    record(f, x) = autodiff_thunk(ForwardSplit, Const{typeof(f)}, Duplicated, Duplicated{Float64})[1](
        Const(f),
        Duplicated(x, 1.0),
    )[2]
    @test occursin("ForwardSplit", refusal(() -> record(x -> forward(sin, x), 1.0)))
    @test occursin("ForwardSplit", refusal(() -> forward(x -> record(sin, x), 1.0)))
    wide(f, x) = autodiff(Forward, f, BatchDuplicated(x, ntuple(Float64, Val(16))))[1][1]
    @test occursin("288 shadows", refusal(() -> wide(x -> wide(sin, x), 1.0)))
end
