# Smooth functions that are written with `abs`, `min` and `max`, at the points where those tie.
# Bounds checks: forced

using EnzymeRS, Statistics, Test, Main.Support

equal_variances(x) = cor(x, [2.0, 1, 4, 3])
add_logarithms(x) = ((lo, hi) = minmax(x[1], x[2]); hi + log1p(exp(lo - hi)))
log_sigmoid(x) = min(x[1], 0) - log1p(exp(-abs(x[1])))
softplus_negated(x) = max(-x[1], 0) + log1p(exp(-abs(-x[1])))
sigmoid(v) = (t = exp(-abs(v)); ifelse(v >= 0, inv(1 + t), t / (1 + t)))
sigmoid_negated(x) = sigmoid(-x[1])

@noinline relu(x, i) = max(x[i], 0)
@noinline decay(v, rate::Int = 1) = exp(-abs(v))^rate

# The pieces are in different functions or loops.
function apart(x)
    y = -x
    return relu(x, 1) - relu(y, 1) + sum(max.(0, y)) + sum(log1p.(decay.(x)))
end

function sigmoids_apart(x)
    t = decay.(x)
    return sum(ifelse.(x .> 0, 1 ./ (1 .+ t), t ./ (1 .+ t)))
end

steep_sigmoid(x) = (t = exp(-abs(x[2] * x[1])); x[1] < 0 ? 1 / (1 + t) : t / (1 + t))
signed_logarithm(x) = copysign(log1p(abs(x[1])^3) + tanh(abs(x[1])), x[1])
own_relu(x) = (x[1] > x[2] ? x[1] : x[2]) + log1p(exp(-abs(x[2] - x[1])))
clamped(x) = clamp(x[1], 0, Inf) + log1p(exp(-abs(x[1])))
fast(x) = @fastmath max(x[2], x[1]) + log1p(exp(-abs(x[1] - x[2])))
scaled_norm(x) = ((lo, hi) = extrema(abs, x); hi * sqrt(1 + (lo / hi)^2))
log_sum_exp(x) = (top = maximum(x); top + log(sum(v -> exp(v - top), x)))
all_but(x, i) = (x[j] for j in eachindex(x) if j != i)
beside_argmax(x) = (top = maximum(x); top + log1p(sum(v -> exp(v - top), all_but(x, argmax(x)))))
beside_argmin(x) = (low = minimum(x); low - log1p(sum(v -> exp(low - v), all_but(x, argmin(x)))))
of_logarithms(x) = beside_argmax(log.(x))
beside_sort(x) = sum(sort(x)[2:end]) + minimum(x) + 2(sort(x[1:2])[1] + max(x[1], x[2]))
beside_reverse_sort(x) = sum(sort(x; rev = true)[1:(end - 1)]) + minimum(x)
beside_ranks(x) = sum(x[sortperm(x)[1:(end - 1)]]) + maximum(x)

function beside_own_search(x)
    best = 1
    for i in 2:length(x)
        x[i] >= x[best] && (best = i)
    end
    return sum(abs2, x) - x[best] + maximum(x)
end

elu(x) = ifelse(x[1] > 0, x[1] + x[1]^2 / 2, 0.0) + min(0, exp(x[1]) - 1)
upwind(x) = (x[1] + abs(x[1])) / 2 * x[2] + min(x[1], 0) * x[2]

@testset "$f" for (f, x) in (add_logarithms => [1.0, 1.0], sigmoid_negated => [0.0])
    check_gradient(f, x; repeats = 1)
end

@testset "$f" for (f, x) in (
        equal_variances => [1.0, 2, 3, 4],
        log_sigmoid => [0.0],
        softplus_negated => [0.0],
        apart => [0.0, -0.0],
        sigmoids_apart => [0.0, -0.0],
        steep_sigmoid => [0.0, -2.0],
        signed_logarithm => [-0.0],
        own_relu => [1.0, 1.0],
        clamped => [-0.0],
        fast => [1.0, 1.0],
        scaled_norm => [2.0, -2.0],
        log_sum_exp => zeros(3),
        beside_argmax => [0.0, 1.0, 1.0, 1.0],
        beside_argmin => zeros(40),
        of_logarithms => fill(0.5, 3),
        beside_sort => ones(4),
        beside_reverse_sort => ones(3),
        beside_ranks => [1.0; ones(20); 0.5],
        beside_own_search => ones(3),
        elu => [0.0],
        upwind => [0.0, 2.0],
    )
    check_unbatched(f, x)
end

@testset "a comparison in another loop, or by run-time dispatch, in $mode" for mode in (Forward, Reverse)
    two_loops(x) = (t = exp.(-abs.(x)); sum(ifelse.(x .>= 0, 1 ./ (1 .+ t), t ./ (1 .+ t))))
    @test collect(gradient(mode, two_loops, zeros(3))[1]) == fill(0.25, 3)
    function untyped(x)
        v = Base.inferencebarrier(x)
        t = exp(-abs(v))
        return (v >= 0 ? 1 / (1 + t) : t / (1 + t))::Float64
    end
    @test gradient(mode, untyped, 0.0) == (0.25,)
end

@testset "second derivatives" begin
    check_hessian(add_logarithms, [1.0, 1.0])
    check_hessian(apart, [0.0, 0.0]; nested = false)
    slope(a) = autodiff(Forward, b -> softplus_negated((b,)), Duplicated(a, 1.0))[1]
    @test autodiff(ForwardWithPrimal, slope, Duplicated(0.0, 1.0)) == (0.25, -0.5)
    @test hessian(x -> abs(x[1] - x[2])^2, [1.0, 1.0]) == [2 -2; -2 2]
end

@testset "a kink has the mean slope of its sides" begin
    kinks(x) = abs(x[1]) + max(x[2], x[3]) + 4min(x[4], 1) + 8extrema(x[5:6])[2]
    x, expected = [0.0, 2, 2, 1, 3, 3], [0, 0.5, 0.5, 2, 4, 4]
    for mode in (Forward, Reverse)
        @test collect(gradient(mode, kinks, x)[1]) == expected
    end
    slope(y) = gradient(Reverse, kinks, y)[1]
    @test autodiff(ForwardWithPrimal, slope, Duplicated(x, wave(6)))[2] == expected
end

@testset "kinks whose comparison is in another loop or another dispatched call, in $mode" for mode in (Forward, Reverse)
    slope(f, x) = collect(gradient(mode, f, x)[1])
    logistic(t, is_upper) = sum(ifelse.(is_upper, 1 ./ (1 .+ t), t ./ (1 .+ t)))
    @test slope(x -> logistic(exp.(.-abs.(x .- 1)), x .>= 1), ones(2)) == [0.25, 0.25]
    function untyped(x)
        v = Base.inferencebarrier(x)
        return logistic(exp.(-abs.(v)), v .>= 0)::Float64
    end
    @test slope(untyped, zeros(2)) == [0.25, 0.25]
    @test slope(x -> max(x[1], x[2], x[3]) + min(x[1], x[2], x[3]) + sort(x)[2], zeros(3)) == ones(3)
end
