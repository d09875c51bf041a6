# Needs: Polyester

using EnzymeRS, Polyester, Test
using Main.Support

function batched_squares(x)
    y = similar(x)
    @batch for i in eachindex(x)
        y[i] = x[i]^2
    end
    return sum(y)
end

# The workers run with two threads. Polyester does not take back its threads after an exception, so
# later loops run on one.
@testset "`@batch` hands addresses to its standing tasks" begin
    x = wave(100)
    @test occursin("Threads.@threads", refusal(() -> gradient(Reverse, batched_squares, x)))
    @test batched_squares(x) ≈ sum(abs2, x)
    @test gradient(Reverse, batched_squares, x)[1] ≈ 2x
end
