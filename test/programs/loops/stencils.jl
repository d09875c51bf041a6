# Loops that read neighbouring elements, whose reversal gathers its additions.
# Bounds checks: forced

using Test, Main.Support

@noinline function smooth!(v, u, range)
    for i in range
        v[i] = u[i - 2] * u[i + 1] + sin(u[i]) - 0.3u[i + 2]
    end
    return v
end

weighted(v) = sum(i * v[i]^2 for i in eachindex(v))

# One iteration, fewer than the stencil is wide, and enough for a vector loop with a remainder.
@testset "length $n" for n in (5, 6, 43)
    check_gradient(x -> weighted(smooth!(zero(x), x, 3:(length(x) - 2))), wave(n))
end

@testset "downwards, two at a time" check_gradient(x -> weighted(smooth!(zero(x), x, (length(x) - 2):-2:3)), wave(21))

# Only the test before the loop can tell that it reads what it writes.
@testset "in place" check_gradient(x -> (u = copy(x); weighted(smooth!(u, u, 3:18))), wave(20))
@testset "overlapping views" check_gradient(
    x -> (u = copy(x); weighted(smooth!(view(u, 2:20), view(u, 1:19), 3:17))),
    wave(20),
)

function complex_differences(x)
    z, s = complex.(x[1:2:end], x[2:2:end]), 0.0
    @inbounds for i in length(z):-1:2
        s += abs2(z[i] - 2z[i - 1]) * real(z[i])
    end
    return s
end
@testset "interleaved fields" check_gradient(complex_differences, wave(24))
