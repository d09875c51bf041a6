# Shortcuts whose test singles out several floats at once.

using EnzymeRS, LinearAlgebra, Test, Main.Support

linear(x) = x[1] + 2x[2] + 3x[3]

function waves(x)
    total = 0.0
    for i in eachindex(x)
        total += i * sin(x[i])
    end
    return total
end

@noinline total(x) = sum(x)
@noinline norm_or_zero(x) = norm(x)
@noinline function is_origin(x)
    for v in x
        v == 0 || return false
    end
    return true
end

function rotated(w, v)
    angle = norm(w)
    angle == 0 && return v + cross(w, v)
    axis = w / angle
    return v * cos(angle) + cross(axis, v) * sin(angle) + axis * dot(axis, v) * (1 - cos(angle))
end

@testset "floats that can be pinned, in $mode" for mode in (Forward, Reverse)
    slope(f, x) = collect(gradient(mode, f, x)[1])
    @test slope(x -> sqrt(x[1]^2 + x[2]^2 + x[3]^2) == 0 ? 0.0 : waves(x), zeros(3)) == [1, 2, 3]
    @test slope(x -> hypot(x[1], x[2] - x[3]) > 0 ? x[1] + sin(x[2]) - sin(x[3]) : 0.0, zeros(3)) == [1, 1, -1]
    product(x) = x[1] * x[2] == 0 ? 0.0 : sin(x[1]) * x[2]
    @test slope(product, [0.0, 2.0]) == [2, 0]
    @test slope(product, [1.0, 0.0]) == [0, sin(1)]
    @test slope(x -> sin(x[1]) == 0 ? 1.0 : exp(x[1]), [0.0]) == [1]
    @test slope(x -> isequal((x[1], x[2]), (0.0, 0.0)) ? 0.0 : x[1] + 2x[2], zeros(2)) == [1, 2]
    # The test holds for any `x[1]`, since the other factor is a mask.
    @test slope(x -> x[1] * max(x[2], 0) == 0 ? 0.0 : x[1], [0.0, -1.0]) == [0, 0]
end

@testset "tests of a whole array" begin
    for (mode, f) in (
            Reverse => x -> iszero(x) ? 0.0 : linear(x),
            Forward => x -> is_origin(x) ? 0.0 : waves(x),
            Reverse => x -> x == zero(x) ? 0.0 : waves(x),
            Forward => x -> isequal(x, zero(x)) ? 0.0 : linear(x),
            Forward => x -> norm_or_zero(x) > 0 ? waves(x) : 0.0,
            Reverse => x -> sum(abs2, x) == 0 ? 0.0 : linear(x),
            Forward => x -> sum(x.^2) == 0 ? 0.0 : waves(x),
        ), n in (3, 40)

        @test occursin("a shortcut at one exact", refusal(() -> gradient(mode, f, zeros(n))))
        @test gradient(mode, f, [0.0, 0.0, 1.0e-9, zeros(n - 3)...])[1][1:3] ≈ [1, 2, 3]
    end
    centred(x) = waves(total(x) == 0 ? x : x .- total(x) / 3)
    @test occursin("a shortcut at one exact", refusal(() -> gradient(Reverse, centred, [-1.0, 0, 1])))
    # These tangents add up to zero.
    @test occursin(
        "a shortcut at one exact",
        refusal(() -> autodiff(Forward, x -> iszero(x) ? 0.0 : linear(x), Duplicated(zeros(3), [0.0, 1.0, -1.0]))),
    )
end

@testset "tests of a whole array that lose nothing" begin
    slope(f, x) = gradient(Reverse, f, x)[1]
    # The zeros have no slope.
    @test slope(x -> iszero(max.(x, 0)) ? 0.0 : waves(max.(x, 0)), -ones(3)) == zeros(3)
    # The general side has another value, or none, or is a multiple of what is tested.
    @test slope(x -> iszero(x) ? x[1] : 1 + waves(x), zeros(3)) == [1, 0, 0]
    @test slope(x -> (n = norm_or_zero(x); n == 0 ? x : x / n)[1], zeros(3)) == [1, 0, 0]
    @test slope(x -> ((s, y) = (sum(abs2, x), x[1]); s == 0 ? y : y + s * x[2]), zeros(3)) == [1, 0, 0]
    @test slope(w -> sum(rotated(w, [1.0, 2, 4])), zeros(3)) == [-2, 3, -1]
    # The general side is a penalty.
    @test slope(x -> (A = [x[1] x[2]; x[2] x[3]]; issymmetric(A) ? tr(A * A) : Inf), [1.0, 2, 3]) ≈ [2, 8, 6]
    # The general side of the `==` in `isapprox` leads to the same code.
    @test slope(x -> total(x) ≈ 1 ? waves(x) : -Inf, [0.25, 0.25, 0.5]) ≈ [1, 2, 3] .* cos.([0.25, 0.25, 0.5])
    @test slope(x -> total(x) ≈ 1 ? sum(x * x') : sum(x * x') / total(x)^2, [0.25, 0.75]) ≈ [2, 2]
    @test slope(x -> waves(total(x) ≈ 1 ? x : x / total(x)), [0.25, 0.75]) ≈ [1, 2] .* cos.([0.25, 0.75])
    # `cholesky` tests for symmetry, which is about validity.
    @test slope(x -> logdet(cholesky([x[1] x[2]; x[2] x[3]]; check = false)), [1.0, 0, 1]) ≈ [1, 0, 1]
    @test slope(norm_or_zero, zeros(40)) == zeros(40)
end

@testset "a column that is compared with itself" begin
    function potential(points)
        total = 0.0
        for a in eachcol(points), b in eachcol(points)
            a == b || (total += 1 / norm(a - b))
        end
        return total
    end
    @test gradient(Reverse, potential, [0.0 2; 0 0])[1] ≈ [0.5 -0.5; 0 0]
end
