# A function that is long enough to be split into several.

using EnzymeRS, Test
using Main.Support

# The result is returned through a stack slot, which must belong to the part that makes the call.
@noinline labels(k::Int) = (string(k), string(k, '.'))

function step_code(k::Int)
    i, j = mod1(k, 3), mod1(2k, 5)
    return (
        :(s = sin(s * y[$i] + t) + $(1 / k)),
        :(s > 0.5 ? (y[$j] = cos(s * y[$i])) : (t = t / 2 + y[$j]^2 / 4)),
        :(
            for m in eachindex(y)
                s += y[m] * x[m] / 50
            end
        ),
        :(y = k == $k ? [t * length(labels(k)[2]); y[2:end]] : y),
        :(t = sin(t + y[$(mod1(k, 4))] * s)),
    )[k % 40 == 4 ? 4 : (1, 2, 3, 5)[mod1(k, 4)]]
end

@eval function long(x)
    y, s, t = copy(x), x[1], x[2]
    for k in (4, 44)
        $(map(step_code, 1:400)...)
    end
    return s + t + sum(y)
end

@testset "a long function" begin
    x = wave(5)
    @test gradient(Reverse, long, x)[1] ≈ finite_gradient(long, x) rtol = 1.0e-6
    @test occursin("_part", sprint(io -> EnzymeRS.code_derivative(io, Forward, long, Duplicated(x, x))))
    @test_throws BoundsError gradient(Reverse, long, wave(4))
end
