# Branches, loops and recursion.

using Test, Main.Support

# A chain of branches with early returns.
function drag(v, c)
    v < 0 && return -drag(-v, c)
    if v < 0.5
        return c * v
    elseif v < 2
        return c * v^1.5 + 0.1
    end
    return c * v^2 / 2
end
@testset "branch_regimes" check_gradient(x -> sum(drag(x[i], x[1]) for i in 2:length(x)), [0.7, 0.2, 1.1, 3.0, -1.4])

# Kepler's equation by Newton iteration.
function kepler_radius(x)
    M, e, a = x
    E = M
    while true
        δ = (E - e * sin(E) - M) / (1 - e * cos(E))
        E -= δ
        abs(δ) < 1.0e-13 && break
    end
    return a * (1 - e * cos(E))
end
@testset "while_newton" check_gradient(kepler_radius, [1.1, 0.4, 2.0])

# A loop with continue and break.
function fill_budget(x)
    used, value = 0.0, 1.0
    for v in x
        v <= 0 && continue
        used += v
        used > 3 && break
        value *= 1 + v / (1 + used)
    end
    return value * used
end
@testset "break_continue" check_gradient(fill_budget, [0.6, -0.2, 1.1, -0.9, 0.8, 1.4, 0.5])

# Pair potential over a triangular index range.
function pair_energy(x)
    E = 0.0
    for i in eachindex(x), j in i + 1:length(x)
        r6 = (x[j] - x[i])^-6
        E += 4 * (r6^2 - r6)
    end
    return E
end
@testset "triangular_pairs" check_gradient(pair_energy, [1.2i + 0.1sin(i) for i in 1:7])

# Inner trip counts depend on the values.
function halving_steps(x)
    total = 0.0
    for v in x
        for k in 1:ceil(Int, v)
            w = v * k
            while w > 1
                w = 0.55w + 0.05sin(w)
                total += w^2 / k
            end
        end
    end
    return total
end
@testset "data_dependent_nest" check_gradient(halving_steps, [0.7, 2.3, 3.6, 1.4])

# Five-point Laplacian with CartesianIndices and @simd.
function laplacian_residual(x)
    u = reshape(x, 6, 5)
    r = zero(u)
    ex, ey = CartesianIndex(1, 0), CartesianIndex(0, 1)
    @inbounds @simd for I in CartesianIndices((2:5, 2:4))
        r[I] = u[I + ex] + u[I - ex] + u[I + ey] + u[I - ey] - 4u[I] + u[I]^3
    end
    s = 0.0
    @inbounds @simd for I in CartesianIndices(r)
        s += r[I]^2
    end
    return s
end
@testset "cartesian_simd" check_gradient(laplacian_residual, wave(30))

# Bezier curve by binary recursion.
casteljau(p, i, j, t) = i == j ? p[i] : (1 - t) * casteljau(p, i, j - 1, t) + t * casteljau(p, i + 1, j, t)
@testset "recursion_bezier" check_gradient(x -> casteljau(x, 2, length(x), x[1])^2, [0.3, 1.0, -0.5, 2.0, 0.7, 1.4])

# Recursion that allocates at every level.
function haar(v::Vector{Float64})
    length(v) == 1 && return v
    a, b = v[1:2:end], v[2:2:end]
    return vcat(haar((a + b) / sqrt(2)), (a - b) / sqrt(2))
end
@testset "recursion_arrays" check_gradient(x -> sum(c -> log1p(c^2), haar(x)), wave(16))

# Keyword arguments, defaults and forwarding.
oscillator(t; amp = 1.0, freq = 2amp, damping = 0.0) = amp * exp(-damping * t) * cos(freq * t)
trace_energy(n; dt = 0.1, kwargs...) = sum(i -> oscillator(i * dt; kwargs...)^2, 1:n)
@testset "keyword_arguments" check_gradient(
    x -> trace_energy(8; amp = x[1], damping = x[2]) + trace_energy(4; dt = x[3], freq = x[1]),
    [1.2, 0.4, 0.3],
)

# Small Union returns: Float64 or Nothing, Float64 or Int.
@noinline first_root(b, c) = b^2 < 4c ? nothing : (-b - sqrt(b^2 - 4c)) / 2
@noinline ramp(v) = v > 0 ? v^2 : 0
function small_unions(x)
    s = 0.0
    for i in 2:length(x)
        r = first_root(x[i - 1], x[i])
        s += r === nothing ? x[i] : r^2
        s += ramp(x[i]) * x[1]
    end
    return s
end
@testset "small_union_return" check_gradient(small_unions, [3.0, 1.0, 2.0, -0.5, 0.8])

# Argument checks with interpolated messages that never fire.
function checked_entropy(x)
    length(x) >= 2 || throw(ArgumentError("need two weights, got $(length(x))"))
    total = sum(x)
    @assert isfinite(total) "total is $total for weights $x"
    H = 0.0
    for (i, w) in pairs(x)
        w > 0 || error("weight $i is $(round(w; digits = 3))")
        H -= w / total * log(w / total)
    end
    return H
end
@testset "untaken_errors" check_gradient(checked_entropy, [0.2, 1.5, 0.7, 2.4])
