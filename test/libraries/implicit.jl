# `implicit_solve` gives a solver's result the derivative of the exact root.

using EnzymeRS, LinearAlgebra, Test, Main.Support
using EnzymeRS: implicit_solve

function bisect(f, low, high)
    for _ in 1:80
        middle = (low + high) / 2
        f(middle) > 0 ? (high = middle) : (low = middle)
    end
    return low
end

cubic(x, p) = x^3 - p
cube_root(p) = implicit_solve(p -> bisect(x -> cubic(x, p), 0.0, 5.0), cubic, p)
slope(f) = x -> autodiff(Forward, f, Duplicated(x, 1.0))[1]

@testset "a scalar root, to the third order" begin
    @test cube_root(8.0) ≈ 2
    @test gradient(Reverse, cube_root, 8.0)[1] ≈ 1 / 12
    @test hessian(cube_root, 8.0) ≈ -1 / 144
    @test slope(slope(slope(cube_root)))(8.0) ≈ 10 / 27 / 2^8
end

"Two fixed points. The solver works in a buffer that holds active data before it runs, and grows a list."
function fixed_points(p)
    x, history = p.^2, [p[1]]
    g(x) = 0.3 .* cos.(reverse(x)) .* p .+ p[1]
    first = implicit_solve(x -> g(x) - x) do
        foreach(_ -> push!(history, sum(x .= g(x))), 1:60)
        return x
    end
    return sum(first .* p) + history[1] * length(history)
end

@testset "a fixed point with captured parameters" begin
    check_unbatched(fixed_points, [0.4, 0.7, 1.1])
end

@testset "a complex residual that is not holomorphic, and a given Jacobian" begin
    twisted(p) = implicit_solve(p -> complex(real(p) / 3, imag(p)), (z, p) -> 2z + conj(z) - p, p)
    @test gradient(Reverse, p -> real(twisted(p)) + 2imag(twisted(p)), 1.0 + 2im)[1] ≈ 1 / 3 + 2im
    A = Tridiagonal([1.0, 2], [4.0, 5, 6], [0.5, -1])
    solved(b) = implicit_solve(b -> A \ b, (x, b) -> A * x - b, b; jacobian = (_, _) -> A)[1]
    @test gradient(Reverse, solved, [1.0, 2, 3])[1] ≈ A' \ [1.0, 0, 0]
end

@testset "no root, or none with a derivative" begin
    claimed(p, x) = implicit_solve(_ -> x, cubic, p)
    @test occursin("not a root", refusal(() -> gradient(Reverse, claimed, 8.0, Const(1.0))))
    @test occursin("singular", refusal(() -> gradient(Reverse, claimed, 0.0, Const(0.0))))
    @test gradient(Reverse, p -> p * (1 + claimed(0.0, 0.0)), 2.0) == (1.0,)
end

"A step of the implicit Euler method for `u' = -rate * u^3`, which leaves `u` alone if it is the root already."
function step!(u, before, rate, largest)
    function iterate!()
        for _ in 1:20
            (largest[] = maximum(abs, @. before - rate * u^3 - u)) < 1.0e-14 && break
            @. u += (before - rate * u^3 - u) / (1 + 3rate * u^2)
        end
        return u
    end
    return implicit_solve(iterate!, x -> @. before - rate * x^3 - x)
end

@testset "a solver that works in place" begin
    function stepped(p, variant)
        u, largest = p[1:2], Ref(0.0)
        variant == 1 && fill!(u, 1.0)
        step!(u, variant == 2 ? u : p[1:2], p[3], largest)
        return sum(abs2, u) + (variant == 3 ? largest[] : 0.0)
    end
    of(variant) = p -> stepped(p, variant)
    check_unbatched(of(1), [0.4, 0.7, 0.1])
    check_unbatched(of(1), [1.0, 1.0, 0.0])
    for variant in 2:3
        p = [0.4, 0.7, 0.001]
        @test occursin("overwritten", refusal(() -> gradient(ReverseWithPrimal, of(variant), p)))
        @test occursin(
            "overwritten",
            refusal(() -> autodiff(ForwardWithPrimal, of(variant), Duplicated, Duplicated(p, ones(3)))),
        )
    end
end
