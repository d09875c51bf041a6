# Benchmark kernels. Each takes the active vector, a constant data vector and three sizes known
# only at run time.

scratch(x, n) = Vector{eltype(x)}(undef, n)

function rosenbrock(x, data, n, _, _)
    s = zero(eltype(x))
    @inbounds for i in 1:n - 1
        a, b = 1 - x[i], x[i + 1] - x[i] * x[i]
        s += a * a + 100 * b * b
    end
    return s
end

@inline function log_sum_exp(x, n)
    @inbounds largest = x[1]
    s = zero(largest)
    @inbounds for i in 2:n
        largest = x[i] > largest ? x[i] : largest
    end
    @inbounds for i in 1:n
        s += exp(x[i] - largest)
    end
    return largest + log(s)
end
logsumexp(x, data, n, _, _) = log_sum_exp(x, n)

# Gaussian mixture likelihood; x holds k weights, k means and k triangular precision factors.
function gmm(x, data, d, k, n)
    q, factors = d * (d + 1) ÷ 2, k + k * d
    diagonals, logdets, terms = scratch(x, k * d), scratch(x, k), scratch(x, k)
    centred, scaled = scratch(x, d), scratch(x, d)
    s = zero(eltype(x))
    @inbounds for j in 0:k - 1
        a = zero(s)
        for i in 1:d
            a += x[factors + j * q + i]
            diagonals[j * d + i] = exp(x[factors + j * q + i])
        end
        logdets[j + 1] = a
    end
    @inbounds for r in 0:n - 1
        for j in 0:k - 1
            for i in 1:d
                centred[i] = data[r * d + i] - x[k + j * d + i]
            end
            for i in 1:d
                scaled[i] = diagonals[j * d + i] * centred[i]
            end
            l = factors + j * q + d + 1
            for i in 1:d, h in i + 1:d
                scaled[h] += x[l] * centred[i]
                l += 1
            end
            a = zero(s)
            for i in 1:d
                a += scaled[i] * scaled[i]
            end
            terms[j + 1] = x[j + 1] + logdets[j + 1] - 0.5 * a
        end
        s += log_sum_exp(terms, k)
    end
    s -= n * log_sum_exp(x, k)
    @inbounds for j in 0:k - 1
        a = zero(s)
        for i in 1:d
            a += diagonals[j * d + i] * diagonals[j * d + i]
        end
        for i in d + 1:q
            a += x[factors + j * q + i] * x[factors + j * q + i]
        end
        s += 0.5 * a
    end
    return s
end

@inline function diffuse(x, diffusivity, n, steps)
    u, v = scratch(x, n * n), scratch(x, n * n)
    s = zero(eltype(x))
    @inbounds for i in 1:n * n
        u[i] = x[i]
    end
    @inbounds for _ in 1:steps
        for j in 1:n - 2, i in 2:n - 1
            o = j * n + i
            v[o] = u[o] + diffusivity * (u[o - 1] + u[o + 1] + u[o - n] + u[o + n] - 4 * u[o])
        end
        for j in 1:n - 2, i in 2:n - 1
            u[j * n + i] = v[j * n + i]
        end
    end
    @inbounds for i in 1:n * n
        s += u[i] * u[i]
    end
    return s
end
heat(x, data, n, steps, _) = diffuse(x, 0.1, n, steps)
heat_taped(x, data, n, steps, _) = diffuse(x, x[n * n + 1], n, steps)

# Lotka-Volterra by Euler steps.
function ode(x, data, steps, _, _)
    u, v, a, b, g, d = x[1], x[2], x[3], x[4], x[5], x[6]
    for _ in 1:steps
        du, dv = a * u - b * u * v, d * u * v - g * v
        u += 1.0e-4 * du
        v += 1.0e-4 * dv
    end
    return u * u + v * v
end

function nbody(x, masses, n, steps, _)
    q, v = scratch(x, 3n), scratch(x, 3n)
    s = zero(eltype(x))
    @inbounds for i in 1:3n
        q[i], v[i] = x[i], x[3n + i]
    end
    @inbounds for _ in 1:steps
        for i in 1:n
            ax = ay = az = zero(s)
            for j in 1:n
                dx, dy, dz = q[3j - 2] - q[3i - 2], q[3j - 1] - q[3i - 1], q[3j] - q[3i]
                r = dx * dx + dy * dy + dz * dz + 0.01
                w = masses[j] / (r * sqrt(r))
                ax += w * dx
                ay += w * dy
                az += w * dz
            end
            v[3i - 2] += 0.01 * ax
            v[3i - 1] += 0.01 * ay
            v[3i] += 0.01 * az
        end
        for i in 1:3n
            q[i] += 0.01 * v[i]
        end
    end
    @inbounds for i in 1:3n
        s += q[i] * q[i]
    end
    return s
end

function mlp(x, data, n, layers, batch)
    a, b = scratch(x, n), scratch(x, n)
    s = zero(eltype(x))
    @inbounds for r in 0:batch - 1
        for i in 1:n
            a[i] = data[r * n + i]
        end
        for l in 0:layers - 1
            o = l * (n * n + n)
            for i in 1:n
                z = x[o + n * n + i]
                for j in 1:n
                    z += x[o + (i - 1) * n + j] * a[j]
                end
                b[i] = tanh(z)
            end
            for i in 1:n
                a[i] = b[i]
            end
        end
        for i in 1:n
            s += (a[i] - 0.5) * (a[i] - 0.5)
        end
    end
    return s
end

const KERNELS = [
    (f = rosenbrock, x = spread(10_000), data = [0.0], sizes = (10_000, 0, 0)),
    (f = logsumexp, x = spread(10_000), data = [0.0], sizes = (10_000, 0, 0)),
    (f = gmm, x = spread(1650, 0.5), data = reverse(spread(10_000)), sizes = (10, 25, 1000)),
    (f = heat, x = spread(128^2), data = [0.0], sizes = (128, 100, 0)),
    (f = heat_taped, x = [spread(128^2); 0.1], data = [0.0], sizes = (128, 100, 0)),
    (f = ode, x = [1, 1, 1.5, 1, 3, 1], data = [0.0], sizes = (100_000, 0, 0)),
    (f = nbody, x = spread(384), data = (1.5 .+ spread(64)) ./ 64, sizes = (64, 20, 0)),
    (f = mlp, x = spread(3 * (64^2 + 64), 0.2), data = spread(64 * 32), sizes = (64, 3, 32)),
]
