# Base's functions on whole arrays.

using Test, Main.Support

# Broadcasting across dimensions, with a variable scalar.
function kernel_mass(x)
    ℓ, p = x[1], x[2:end]
    K = @. exp(-(p - p')^2 / (2ℓ^2))
    K ./= sum(K; dims = 2)
    return sum(K .* p .* (1:length(p))')
end
@testset "broadcast_outer" check_gradient(kernel_mass, [0.9; wave(6)])

# Boolean masks and logical indexing.
function masked(x)
    up = x .> 0
    y = up .* x .+ 0.1 .* .!up .* x
    y[up] .*= x[1]
    return sum(abs2, y) + prod(x[.!up]) + count(up) * x[2]
end
@testset "bit_masks" check_gradient(masked, [0.8, -0.5, 1.3, -1.1, 0.4, -0.7])

# Whole-array and per-dimension reductions.
function reductions(x)
    A = reshape(x, 4, 6)
    lo, hi = extrema(x)
    m, k = findmax(abs, x)
    return sum(x)^2 +
        prod(1 .+ x ./ 4) +
        hi * lo +
        m * k +
        sum(abs2, maximum(A; dims = 1)) +
        mapreduce(*, +, x, reverse(x)) +
        foldl((a, v) -> 0.5a + v^2, x; init = 0.0)
end
@testset "reductions" check_gradient(reductions, [sin(1.7i) + 0.03i for i in 1:24])

# Product with one zero factor.
@testset "product_with_zero" check_gradient(x -> prod(x) + sum(cumprod(x)) + x[2]^2, [1.5, 0.0, -2.0, 0.7])

# Filtered, two-dimensional and flattened comprehensions.
function comprehensions(x)
    n = length(x)
    V = [x[i]^(j - 1) for i in 1:n, j in 1:3]
    big = [v^2 for v in x if abs(v) > 0.5]
    gaps = [x[i] - x[j] for i in 1:n for j in 1:i - 1]
    return sum(sin, V) + sum(big) * sum(g^2 for g in gaps)
end
@testset "comprehensions" check_gradient(comprehensions, [0.9, -0.2, 1.4, 0.3, -0.8])

# Concatenation of constants, scalars and arrays.
function concatenations(x)
    padded = vcat(0.0, x, [1.0, 2.0])
    M = [x[1] 1.0; x[2] * x[3] x[4]]
    B = hcat(M, x[1:2], ones(2))
    return sum(abs2, diff(padded)) + sum(tanh, [B; x'])
end
@testset "concatenation" check_gradient(concatenations, wave(4))

# Order statistics.
function ranked(x)
    s = sort(x)
    p = sortperm(x; by = abs, rev = true)
    return sum(i * s[i]^2 for i in eachindex(s)) + x[p[1]] * x[p[2]]
end
@testset "sorting" check_gradient(ranked, [0.3, -1.7, 2.2, 0.9, -0.5, 1.3, -2.6, 0.05])

# Cumulative hazard, then linear interpolation on variable knots.
function survival(x)
    knots = cumsum(exp.(x))
    S = exp.(-accumulate((h, v) -> h + v^2, x; init = 0.1))
    t = 2.9
    i = searchsortedlast(knots, t)
    w = (t - knots[i]) / (knots[i + 1] - knots[i])
    return (1 - w) * S[i] + w * S[i + 1]
end
@testset "cumsum_interpolation" check_gradient(survival, [-0.2, 0.3, -0.5, 0.4, 0.1])

# Trapezoid rule on a range with variable end points.
function trapezoid(x)
    grid = range(x[1], x[2]; length = 21)
    y = map(t -> exp(-x[3] * t^2), grid)
    return step(grid) * (sum(y) - (y[1] + y[end]) / 2)
end
@testset "variable_range" check_gradient(trapezoid, [0.137, 1.913, 0.8])
