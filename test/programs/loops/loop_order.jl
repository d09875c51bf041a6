# Loops at the edge of what may be reversed in any order, taped once, or taken not to alias.
# Bounds checks: forced

using Test, Main.Support

@noinline function map_into!(y, x)
    @inbounds for i in eachindex(y, x)
        y[i] = x[i]^2 / 2 + y[i] / 3
    end
    return y
end

function overlapping(x)
    total = 0.0
    for shift in -2:2
        u = copy(x)
        map_into!(view(u, 3:(length(x) - 2)), view(u, (3 + shift):(length(x) - 2 + shift)))
        total += sum(u .* (1:length(u))) * (3 + shift)
    end
    return total
end

function recurrences(x)
    u, prefix, strided = copy(x), similar(x), copy(x)
    running = latest = falling = 0.0
    @inbounds for i in 2:length(u)
        u[i] = u[i - 1] * u[i] + 0.5
    end
    @inbounds for i in eachindex(x)
        running += x[i]^2
        prefix[i] = running
    end
    @inbounds for i in eachindex(x)
        latest = x[i] * prefix[i]
        falling = x[i]^3 - falling
    end
    @inbounds for i in 1:(length(x) ÷ 3 - 1)
        strided[3i - 2] = strided[3i - 1] * strided[3i]
    end
    @inbounds for i in 1:(length(x) ÷ 3 - 1)
        strided[3i + 1] = strided[3i - 2] * strided[3i]
    end
    @inbounds for i in eachindex(x)
        u[1] = u[1] / 2 + x[i]^2
    end
    return sum(u .* prefix .* strided) + latest + falling
end

function invariants(x)
    a, b, factor = copy(x), zero(x), [x[1], x[2]]
    for step in 1:4
        @inbounds for i in eachindex(a)
            b[i] = a[i] * factor[1] + (a[i] > 0 ? factor[2] * a[i]^2 : 0.0)
        end
        # Here the load has the same address in each iteration, and not the same value.
        @inbounds for i in eachindex(a)
            b[i] = sin(b[i] * b[3])
        end
        @inbounds for _ in 1:2, i in 1:(step - 2)
            b[i] *= factor[2]
        end
        factor[1], factor[2] = b[2], factor[1] + 1
        a, b = b, a
    end
    return sum(abs2, a)
end

@testset "$f" for f in (overlapping, recurrences, invariants)
    check_gradient(f, wave(40); widths = (2,), split = true, split_forward = false, repeats = 1)
end
