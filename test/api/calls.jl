# What holds for every call: no overhead, safety across tasks, and no stale code.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

function rosenbrock(x)
    total = 0.0
    for i in 2:length(x)
        total += 100 * (x[i] - x[i - 1]^2)^2 + (1 - x[i - 1])^2
    end
    return total
end

# Its reverse sweep needs a tape.
function iterate_sine(x)
    y = x[1]
    for i in 1:1000
        y = sin(y) + x[2] / i
    end
    return y
end

@testset "warm calls allocate nothing" begin
    x, dx = wave(100), zeros(100)
    @test allocations(gradient!, Reverse, dx, rosenbrock, x) == 0
    @test allocations(gradient!, ReverseWithPrimal, dx, iterate_sine, x) == 0
    @test allocations(gradient!, Reverse, (; x = dx), p -> rosenbrock(p.x), (; x)) == 0
    @test allocations(gradient, Reverse, hypot, 3.0, 4.0) == 0
    @test allocations((x, dx) -> autodiff(Reverse, rosenbrock, Active, Duplicated(x, dx)), x, dx) == 0
    @test allocations(autodiff, Forward, rosenbrock, Duplicated(x, dx)) == 0
    @test allocations(autodiff, Forward, rosenbrock, BatchDuplicated(x, (dx, zero(x)))) == 0
end

function yielding(x)
    y = x[1]
    for _ in 1:20
        y = sin(y) * x[2]
        yield()
    end
    return y
end

@testset "several tasks at once, from the first call on" for f in (x -> iterate_sine(x)^2, yielding)
    points = [[0.1k, 1.0 + 0.02k] for k in 1:8]
    tasks = [Threads.@spawn([gradient(Reverse, f, x)[1] for _ in 1:50]) for x in points]
    for (x, gradients) in zip(points, fetch.(tasks))
        @test allequal(gradients)
        @test gradients[1] ≈ finite_gradient(f, x) rtol = 1.0e-6
    end
end

inlined(a) = 2a
@noinline called(a) = 3a
model(a) = inlined(a) + called(a)
slopes() = (gradient(Reverse, model, 1.0)[1], autodiff(Forward, model, Duplicated(1.0, 1.0))[1])

@test slopes() == (5.0, 5.0)
@eval inlined(a) = 20a
@test slopes() == (23.0, 23.0)
@eval @noinline called(a) = 30a
@test slopes() == (50.0, 50.0)
@eval called(a::Float64) = 300a
@test slopes() == (320.0, 320.0)

@testset "the function's own exceptions pass through" begin
    f(x) = x[1] * sqrt(x[2])
    @test_throws DomainError gradient(Reverse, f, [1.0, -4.0])
    @test_throws BoundsError gradient(Reverse, f, [1.0])
    @test_throws DomainError autodiff(Forward, f, Duplicated([1.0, -4.0], ones(2)))
    @test_throws "always" gradient(Reverse, _ -> error("always"), 1.0)
    @test gradient(Reverse, f, [1.0, 4.0]) == ([2.0, 0.25],)
end

mixed(value::Float64) = value^2
mixed(value::NTuple{N, Float64}) where {N} = N * sum(value)

function many_types(x, longest)
    values = Any[x; [ntuple(_ -> x, n) for n in 1:longest]]
    return sum(value -> mixed(value)::Float64, [values; values])
end

@testset "a call site that meets many types, and whose methods change" begin
    slope(longest) = @invokelatest gradient(Reverse, many_types, 3.0, Const(longest))[1]
    @test slope(10) == 2 * (6 + sum(abs2, 1:10))
    @eval mixed(value::Tuple{Float64}) = 5 * value[1]
    @test slope(2) == 2 * (6 + 5 + 4)
    foreach(Base.delete_method, methods(mixed, Tuple{Float64}))
    @test_throws MethodError slope(2)
end

@generated unfinished(x) = error("not written yet")

@testset "a generator that throws" for mode in (Forward, Reverse)
    @test_throws "not written yet" gradient(mode, x -> unfinished(x)::Float64, 1.0)
end
