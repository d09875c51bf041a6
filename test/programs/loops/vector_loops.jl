# Loops whose reversal is vectorised: overlapping additions, updates, and columns that the tape keeps once.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

weighted(v) = sum(i -> cos(i) * real(v[i]), eachindex(v))

@noinline function combine!(y, a, b, c)
    @inbounds for i in eachindex(y, a, b, c)
        y[i] += a[i] * b[i] - c[i] * a[1]
    end
    return y
end

# Views that are apart, shifted, or the same, of which the last is also written.
function shifted(x)
    u, n = [x; x.^2], length(x) - 3
    part(start) = view(u, start:(start + n - 1))
    y = combine!(ones(n), part(1), part(2), part(4))
    combine!(y, part(3), part(3), part(n + 3))
    combine!(y, part(n + 1), part(1), part(n))
    z = [y; y]
    combine!(view(z, 1:n), view(z, (n + 1):2n), view(z, 1:n), view(z, 1:n))
    combine!(view(z, 1:n), view(z, (n + 1):2n), view(z, 2:(n + 1)), view(z, 1:n))
    return weighted(z)
end

function complex_views(x)
    z = complex.(x, x.^2)
    return @views weighted(z[1:(end - 2)] .* z[2:(end - 1)] .* z[3:end])
end

# The lengths are too short for the faster version, within one chunk of the buffer, and beyond it.
@testset "$f of length $n" for f in (shifted, complex_views), n in (6, 45, 600)
    check_gradient(f, wave(n); widths = (2,), split_forward = false, repeats = 1)
end

function dimensions_of_one(x)
    a, total = reshape(x, 9, :), 0.0
    for b in (a, a[:, 1:1], a[1:1, :], a[2:2, 2:2]), c in (a, a[3:3, :])
        total += weighted(a .* b .+ c .* b)
    end
    return total
end

function updates(x)
    u, v = copy(x), x.^2
    w = length(x) > 1 ? u : v
    @inbounds for i in eachindex(x)
        old = u[i]
        w[i] += x[i]^2
        u[i] = old + x[i] * v[i]
    end
    @inbounds for i in eachindex(x)
        u[i] = x[i] - u[i]
        v[i] = v[i] + v[i] - x[i]
    end
    @inbounds for i in eachindex(x)
        sum = u[i] + x[i]
        u[i], v[i] = sum, v[i] * sum
    end
    return weighted(u .* v)
end

@noinline function product!(y, a, v, rows)
    @inbounds for i in 1:rows
        total = 0.0
        for j in eachindex(v)
            total += a[i, j] * sin(v[j])
        end
        y[i] = total
    end
    return y
end

# In the last product the vector changes from row to row.
function products(x)
    a, u, v = reshape(x, 6, 6), x[1:6], x[7:12]
    product!(v, a, u, 6)
    product!(u, a, v, 1)
    product!(u, a, u, 6)
    return weighted(u)
end

function changing_rows(x)
    u, v, total = copy(x), x.^2, 0.0
    @inbounds for i in 1:5
        if i < 4
            for j in eachindex(u)
                total += u[j] * v[i]
            end
        end
        for j in 1:(8 - i)
            total += u[j] * v[i]^2
        end
        for j in 1:8
            total += u[j + i] * v[j] * total / 50
        end
        # The tape grows between two rows.
        for j in 1:(200i)
            total += sin(total) / 2000
        end
    end
    fill!(u, 0)
    fill!(v, 0)
    return total * x[1] + sum(u + v)
end

@testset "$f" for f in (dimensions_of_one, updates, products, changing_rows)
    check_gradient(f, wave(36); widths = (2,), split_forward = false, repeats = 1)
end

function iterate_product(a, steps)
    u, v = a[:, 1], a[:, 2]
    for _ in 1:steps
        for i in axes(a, 1)
            total = 0.0
            for j in axes(a, 2)
                total += a[i, j] * u[j]
            end
            v[i] = total
        end
        for i in eachindex(u)
            u[i] = v[i] / 50
        end
    end
    return sum(u)
end

@testset "a product tapes its vector once" begin
    a = reshape(wave(50^2), 50, 50)
    report = sprint(EnzymeRS.tape_report, Reverse, iterate_product, a, Const(10))
    @test parse(Int, match(r"\d+", report).match) < 3 * 10 * sizeof(a[:, 1])
    check_unbatched(a -> iterate_product(a, 3), a[1:7, 1:7])
end
