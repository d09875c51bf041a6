# Tests against a constant, after which a compiler may use the constant in the place of the value.

using EnzymeRS, Test, Main.Support

identical(x) = x === 2.5 ? x^2 : x * x
identical_pair(x) = (p = (x, 1); p === (2.5, 1) ? p[1]^2 : p[1] * x)
identical_box(x) = (v = Any[x, 1][1]; v !== 2.5 ? v * x : v * v)::Float64

@testset "$f" for f in (identical, identical_pair, identical_box), mode in (Forward, Reverse)

    @test gradient(mode, f, 3.0) == (6.0,)
    @test occursin("`===` to a constant", refusal(() -> gradient(mode, f, 2.5)))
end

@testset "tests that lose nothing" begin
    equal(x) = x == 2.5 && isequal(x, 2.5) ? x^2 : 0.0
    @test gradient(Reverse, equal, 2.5) == (5.0,)
    @test gradient(Reverse, (x, c) -> x * identical(c), 1.0, Const(2.5))[1] == 6.25
    function least(x)
        best = Inf
        for v in x
            best = best === Inf ? v : min(best, v)
        end
        return best
    end
    @test gradient(Reverse, least, [2.0, 1.0, 3.0]) == ([0.0, 1.0, 0.0],)
end
