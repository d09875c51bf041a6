# Functions by which a package asks whether it is being differentiated. Julia folds them into their callers.

using EnzymeRS, Test

is_training() = false
is_training(x) = false
EnzymeRS.Overlays.early_overlay(::typeof(is_training), _...) = true

scaled(::Val{false}, x) = x
scaled(::Val{true}, x) = is_training() ? 2x : 100x
@noinline layer(x; shift = 0.0) = scaled(Val(is_training(x)), x + shift)
@generated twice(x) = :(layer(layer(x)))
repeated(x, n) = n == 0 ? layer(x) : repeated(x, n - 1) + x
spread(xs...) = sum(map(layer, xs))
@noinline weight() = is_training() ? 2 : 1
cleanups = Ref(0)

function guarded(x)
    try
        return layer(x)
    finally
        cleanups[] += 1
    end
end

@testset "$name" for (name, f, slope) in (
        ("dispatch on the answer", x -> layer(x; shift = 1.0), 2),
        ("generated functions and recursion", x -> twice(x) + repeated(x, 2), 8),
        ("splats, broadcasts and callbacks", x -> spread((x, x)...) + sum(layer.([x])) + sum(layer, [x, x]), 10),
        ("constant calls", x -> weight() * x + layer(1.0) * x, 4),
        ("unknown types", x -> layer(Base.inferencebarrier(x)) + Base.inferencebarrier(weight)() * x, 4),
        ("`finally` and locks", x -> guarded(x) + lock(() -> layer(x), ReentrantLock()), 4),
    )
    @test gradient(Reverse, f, 3.0) == (slope,)
end

@testset "the result's type, nesting, and plain calls" begin
    mode(x) = (x, Val(is_training()))
    @test autodiff(ForwardWithPrimal, mode, Duplicated(1.0, 1.0))[2] === (1.0, Val(true))
    @test autodiff(Forward, x -> gradient(Reverse, y -> layer(y)^2, x)[1], Duplicated(1.0, 1.0)) == (8.0,)
    @test layer(3.0) == 3.0
end

slope() = gradient(Reverse, layer, 3.0)[1]
@test slope() == 2
@eval scaled(::Val{true}, x) = 5x
@test slope() == 5

@noinline note_mode!(seen) = (seen[1] = within_autodiff(); nothing)
@noinline pass_on!(seen) = note_mode!(seen)

@testset "`within_autodiff` in a callee without active data" begin
    seen = [false]
    @test gradient(Reverse, x -> (pass_on!(seen); x), 1.0) == (1.0,)
    @test seen == [true]
end
