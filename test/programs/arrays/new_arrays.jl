# Filling in a new array changes no older one, so the reverse sweep may read those again. Here the arrays only look new.

using EnzymeRS, LinearAlgebra, Test, Main.Support

const X = wave(4; shift = 0.2)

@noinline function step!(next, previous)
    for i in eachindex(next)
        next[i] = sin(previous[i] * previous[1])
    end
    return next
end

@noinline either(a, b, is_first::Bool) = is_first ? a : b
@noinline replace_held!(holder, array) = (holder[] = array; nothing)

@noinline function through_alias!(holder, alias, x)
    holder[] = y = 2x
    total = sum(abs2, alias[])
    y[1] = 0
    return total
end

function recycled(x)
    u, spare, total = copy(x), copy(x), 0.0
    for k in 1:5
        # Some iterations write to the array from two iterations before, or to the one that they read.
        u, spare = step!(isodd(k) ? similar(u) : spare, u), u
        v = step!(either(similar(u), u, k != 3), u)
        total += sum(abs2, step!(v, v))
        holder = Ref(similar(u))
        k == 2 && replace_held!(holder, spare)
        step!(holder[], v)
        step!(view(reshape(u, 2, 2), :, 1), x)
    end
    holder = Ref(x)
    return total + dot(u, spare) + through_alias!(holder, holder, x)
end

function products(x)
    A, M = reshape(x, 2, 2), [1.0 0.5; 0.2 1.0]
    for k in 1:4
        M, earlier = A * M, M
        k == 2 && (earlier[1] = M[2])
        k == 3 && mul!(earlier, M, A)
        N = M * earlier
        M[2] *= N[1]
    end
    return sum(M)
end

@testset "$f" for f in (recycled, products)
    check_unbatched(f, X)
end

@testset "a product copies no operand that no later call writes" begin
    data = reshape(wave(40_000), :, 4)
    function repeated(x, data)
        for _ in 1:2
            x = tanh.(x .+ (data * x)[1:4])
        end
        return dot(x, x)
    end
    @test allocations(gradient, Reverse, repeated, X, Const(data)) < 1.5 * sizeof(data)
end
