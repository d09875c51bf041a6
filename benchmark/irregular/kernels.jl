# Kernels with indexed accesses, branches and recurrences. `kernels.c` has the same loops in C. The arguments are those of
# `../kernels.jl`, so indices are stored as floats, and count from zero.

index_at(data, position) = unsafe_trunc(Int, @inbounds data[position])

# The Lennard-Jones energy of `n` atoms, each with a list of `m` neighbours, of which about half are within the cutoff.
function pair_potential(x, neighbours, n, m, _)
    depth, range = x[3n + 1], x[3n + 2]
    energy = zero(depth)
    @inbounds for i in 0:n - 1, k in 1:m
        j = index_at(neighbours, i * m + k)
        dx, dy, dz = x[3i + 1] - x[3j + 1], x[3i + 2] - x[3j + 2], x[3i + 3] - x[3j + 3]
        square = dx * dx + dy * dy + dz * dz
        if square < 2.2
            ratio = range * range / square
            sixth = ratio * ratio * ratio
            energy += 4 * depth * (sixth * sixth - sixth)
        end
    end
    return energy
end

# Conjugate gradients on a sparse matrix with `m` entries in each row. `x` holds the entries, and then the right side.
function conjugate_gradients(x, columns, n, m, steps)
    u, r, p, q = similar(x, n), similar(x, n), similar(x, n), similar(x, n)
    residual = zero(eltype(x))
    @inbounds for i in 1:n
        u[i] = 0
        r[i] = p[i] = x[n * m + i]
        residual += r[i] * r[i]
    end
    @inbounds for _ in 1:steps
        curvature = zero(residual)
        for i in 1:n
            row = zero(residual)
            for k in (i - 1) * m + 1:i * m
                row += x[k] * p[index_at(columns, k) + 1]
            end
            q[i] = row
            curvature += p[i] * row
        end
        step, next = residual / curvature, zero(residual)
        for i in 1:n
            u[i] += step * p[i]
            r[i] -= step * q[i]
            next += r[i] * r[i]
        end
        weight, residual = next / residual, next
        for i in 1:n
            p[i] = r[i] + weight * p[i]
        end
    end
    total = zero(residual)
    @inbounds for i in 1:n
        total += u[i] * u[i]
    end
    return total
end

# The price of an Asian option, whose asset has a volatility that depends on its price.
function monte_carlo(x, noise, paths, steps, _)
    start, strike, rate, volatility, skew = x[1], x[2], x[3], x[4], x[5]
    dt, total = 1 / steps, zero(start)
    @inbounds for path in 0:paths - 1
        price, mean = start, zero(start)
        for t in 1:steps
            local_volatility = volatility + skew * (price - start)
            price += price * (rate * dt + local_volatility * sqrt(dt) * noise[path * steps + t])
            mean += price * dt
        end
        total += mean > strike ? mean - strike : zero(mean)
    end
    return exp(-rate) * total / paths
end

# Burgers' equation by finite volumes, with the minmod limiter.
function flux_limiter(x, data, n, steps, _)
    u, flux = similar(x, n), zeros(eltype(x), n)
    @inbounds for i in 1:n
        u[i] = x[i]
    end
    @inbounds for _ in 1:steps
        for i in 2:n - 1
            left, right = u[i] - u[i - 1], u[i + 1] - u[i]
            slope = left * right <= 0 ? zero(left) : abs(left) < abs(right) ? left : right
            face = u[i] + 0.5 * slope
            flux[i] = 0.5 * face * face
        end
        for i in 3:n - 1
            u[i] -= 0.2 * (flux[i] - flux[i - 1])
        end
    end
    total = zero(eltype(x))
    @inbounds for i in 1:n
        total += u[i] * u[i]
    end
    return total
end

const KERNELS = let
    irregular(n, scale = 1.0) = [scale * sin(0.7i^2 + 0.3) for i in 1:n]
    sites = CartesianIndices((0:11, 0:11, 0:11))
    around = filter(!iszero, CartesianIndices((-1:1, -1:1, -1:1)))
    number(site) = sum(mod.(Tuple(site), 12) .* (1, 12, 144))
    atoms = [collect(Iterators.flatten(Tuple.(sites))) + irregular(3 * 12^3, 0.1); 1.0; 0.9]
    neighbours = Float64[number(site + shift) for site in sites for shift in around]
    columns = Float64[mod(i + shift, 2500) for i in 0:2499 for shift in (-50, -1, 0, 1, 50)]
    entries = [repeat([-1, -1, 4.1, -1, -1], 2500) + irregular(12_500, 0.001); irregular(2500)]
    [
        (f = pair_potential, x = atoms, data = neighbours, sizes = (12^3, 26, 0)),
        (f = conjugate_gradients, x = entries, data = columns, sizes = (2500, 5, 20)),
        (f = monte_carlo, x = [1, 1, 0.03, 0.2, -0.1], data = irregular(100_000, 1.4), sizes = (1000, 100, 0)),
        (
            f = flux_limiter,
            x = 1 .+ sin.((1:2000) ./ 40) ./ 4 + irregular(2000, 0.02),
            data = [0.0],
            sizes = (2000, 50, 0),
        ),
    ]
end
