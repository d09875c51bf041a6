# Needs: Polyester

# The workers run with two threads, so that `@batch` does not take its serial path.

using EnzymeRS, Polyester, Test, Main.Support

function batched(x)
    y, total = similar(x), 0.0
    @batch for i in eachindex(x)
        y[i] = x[i]^2
    end
    @batch reduction = (+, total) for i in eachindex(x)
        total += sin(y[i])
    end
    @batch threadlocal = 0.0::Float64 stride = true for i in eachindex(x)
        threadlocal += i * y[i]
    end
    return total * sum(threadlocal)
end

@testset "a loop, a reduction and thread-local sums over $n entries" for n in (1, 11)
    check_gradient(batched, wave(n))
end
