# Loops that LLVM vectorises with interleaved groups, and that touch an element twice in one iteration.

using EnzymeRS, Test, Main.Support

weighted(v) = sum(i -> cos(i) * v[i], eachindex(v))

@noinline function drift!(new, old, h)
    for i in 1:(length(old) ÷ 2)
        new[2i] = old[2i] - h * old[2i - 1]
        new[2i - 1] = old[2i - 1] + h * old[2i]
    end
    return new
end

function one_array_under_two_names(x)
    u = copy(x)
    return weighted(drift!(similar(u), drift!(u, u, 0.5), 0.25))
end

const DAMPED = [isodd(i) for i in 1:50]

function conditional_store(x)
    u = copy(x)
    @inbounds for i in eachindex(DAMPED)
        u[2i] *= 0.7
        DAMPED[i] && (u[2i - 1] *= 0.5)
        u[2i - 1] += 0.5 * u[2i]
        u[2i] -= 0.5 * u[2i - 1]
    end
    return weighted(u)
end

@testset "$f" for f in (one_array_under_two_names, conditional_store)
    check_gradient(f, wave(100); widths = (2,), split_forward = false, repeats = 1)
end
