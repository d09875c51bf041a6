# A loss that holds a gradient. Its pullback runs the inner function again, from a snapshot.

using EnzymeRS, Random, Test, Main.Support

"The inner function keeps a buffer, and the loop overwrites both its point and the weights that it captures."
function descent(w)
    x, weights, buffer = [0.3, 0.6], copy(w), zeros(2)
    energy(x) = sum(abs2, buffer .= tanh.(weights .* x)) * buffer[1]
    total = 0.0
    for _ in 1:3
        (; derivs, val) = gradient(ReverseWithPrimal, energy, x)
        x .-= 0.1 .* derivs[1]
        weights .+= val
        total += sum(x) * buffer[2]
    end
    return total
end

@testset "steps of gradient descent" begin
    @test EnzymeRS.test_derivative(descent, [0.5, 1.5]; modes = (:batched_reverse,))
end

@testset "an inner function that works in place, with a seed in its shadow" begin
    function pulled(v)
        y, dy, dx = zeros(2), v[3:4], v[1:2].^2
        scale = autodiff(
            Reverse,
            (y, x, s) -> y .= s .* x.^3,
            Const,
            Duplicated(y, dy),
            Duplicated(v[1:2], dx),
            Active(v[1]),
        )
        return sum(abs2, dx) + scale[1][3] * y[2] + dy[1]
    end
    @test gradient(Reverse, pulled, wave(4))[1] ≈ finite_gradient(pulled, wave(4))
end

const HIDDEN = Ref(1.0)

@testset "a replay draws the same numbers, and must give the same result" begin
    noisy(w) = (Random.seed!(1); gradient(Reverse, x -> rand() * w * x^2, w)[1] + rand())
    @test gradient(Reverse, noisy, 3.0)[1] ≈ 12 * (Random.seed!(1); rand())
    drifting(w) = gradient(Reverse, x -> (HIDDEN[] += 1) * x^2, w)[1]
    @test occursin("ran again", refusal(() -> gradient(Reverse, drifting, 3.0)))
    assigning(w) = gradient(Reverse, x -> (global kept = x^2), w)[1]
    @test occursin("global variable", refusal(() -> gradient(Reverse, assigning, 3.0)))
    growing(w) = (list = [w]; gradient(Reverse, x -> last(push!(list, x^2)), w)[1] + last(list))
    @test occursin("resizes", refusal(() -> gradient(Reverse, growing, 3.0)))
end
