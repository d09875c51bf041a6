# Functions that are smooth and finite, although a zero derivative meets an infinite slope in them.

using EnzymeRS, LinearAlgebra, Test, Main.Support

own_distance(x) = sum(sqrt((a - b)^2) for a in x, b in x)
masked_root(x) = sum(sqrt.(x .* [0.0, 1.0]))
saturated_logistic(x) = 1 / (1 + exp(-x[1])) + x[2]
infinite_bound(x) = tanh((Inf - x[1]) / x[2]) * x[2]

const BOUNDS, MASK = [-Inf, 0.5, Inf], [0.0, 1.0]

function masked_powers(x)
    y = x .* MASK
    return sum(y.^0.3 .+ cbrt.(y) .+ acos.(1 .- y ./ 8) .+ exp.(x[1] .* log.(y)))
end

function open_intervals(x)
    total = 0.0
    for bound in BOUNDS
        z = (bound - x[1]) * x[2]
        total += atan(z) + exp(-z^2) + 1 / (1 + z^2) + atan(x[1], z^2)
    end
    return total
end

growth(x) = x[2] / (1 + x[3] * exp(-x[1] * x[2])) + x[3] / cosh(x[1])^2 + x[2] * x[3]
dose_response(x) = sum(dose -> x[1] / (1 + (x[2] / dose)^x[3]), MASK)
removable_poles(x) = 2 / (1 / x[1] + 1 / x[2]) + x[2] / (3 - x[2] * (1 + x[3] / x[1]))
tempered(x) = (logits = x[1] .* (x .+ log.(MASK)); sum(exp, logits))
bump(x) = exp(-1 / x[1]^2) + x[1] * x[2]
capped_rates(x) = (rates = x[1] ./ (x .* MASK); sum(min.(rates, 5.0)))

@testset "$f" for (f, x) in (
        own_distance => [1.0, 2.0, 4.0],
        masked_root => [1.0, 4.0],
        saturated_logistic => [-800.0, 1.0],
        infinite_bound => [0.1, 1.2],
    )
    check_gradient(f, x; repeats = 1)
    check_hessian(y -> f(y) * y[2], x; nested = false)
end

@testset "$f" for (f, x) in (
        masked_powers => [1.5, 4.0],
        open_intervals => [0.1, 1.2],
        growth => [-900.0, 1.5, 0.5],
        dose_response => [1.5, 0.7, 2.5],
        removable_poles => [0.0, 2.0, 0.7],
        tempered => [1.5, 0.5],
        bump => [0.0, 2.0],
        capped_rates => [1.5, 2.0],
    )
    check_unbatched(f, x)
end

@testset "curvature at a pole" check_hessian(removable_poles, [0.0, 2.0, 0.7]; nested = false)

log_sum_exp(v) = (top = maximum(v); top + log(sum(u -> exp(u - top), v)))
add_logarithms(a, b) = max(a, b) + log1p(exp(-abs(a - b)))

# Each goes through a pole, and is paired with the same function without one. `log_sum_exp` also reads the argument.
mixture(w) = log_sum_exp(log.(w) .+ w.^2) + log_sum_exp(w) + add_logarithms(log(w[1]) + w[2], log1p(-w[1]))
plain_mixture(w) = log(sum(w .* exp.(w.^2))) + log_sum_exp(w) + log(w[1] * exp(w[2]) + 1 - w[1])
harmonic_means(x) = length(x) / sum(inv, x) + x[2] / sum(x[2] ./ x) + atan(x[2] / x[1])
plain_harmonic_means(x) = (length(x) + 1) * x[1] / (1 + x[1] * sum(inv, x[2:end])) + pi / 2 - atan(x[1] / x[2])

@testset "$f at a pole" for (f, plain) in (mixture => plain_mixture, harmonic_means => plain_harmonic_means)
    for x in ([0.0, 0.4, 0.6], [0.0; 2 .+ wave(40)])
        slope(y) = finite_gradient(plain, y)
        direction = wave(length(x))
        @test gradient(Reverse, f, x)[1] ≈ slope(x) rtol = 1.0e-6
        @test only(autodiff(Forward, f, Duplicated(x, direction))) ≈ dot(slope(x), direction) rtol = 1.0e-6
        @test hvp(f, x, direction) ≈ (slope(x + 1.0e-4direction) - slope(x - 1.0e-4direction)) / 2.0e-4 rtol = 1.0e-3
    end
end

@testset "poles that are not absorbed, or that meet" begin
    harmonic(x, i) = 1 / sum(inv, x) + 1 / (1 / x[1] + 1 / x[i])
    @test gradient(Reverse, harmonic, [0.0, 0.0, 1.0], Const(2))[1] == zeros(3)
    @test gradient(Reverse, harmonic, [0.0; ones(40); 0.0], Const(42))[1] == zeros(42)
    @test occursin("the infinity of a pole", refusal(() -> gradient(Reverse, harmonic, [0.0, 0.0, 1.0], Const(1))))
    both(w) = (logs = log.(w); sum(exp, logs) + sum(logs))
    @test gradient(Reverse, both, [0.0, 1.0]) == ([Inf, 2],)
end

const BUFFER = zeros(2)
through_buffer(x, mask) = (BUFFER .= log.(x .* mask); sum(exp, BUFFER))
through_product(x) = sum(exp, [1.0 1.0; 1.0 2.0] * log.(x))
round_trip(p) = 1 / (1 + exp(-log(p / (1 - p))))
far_below(x) = log_sum_exp(log.(x) .- 1000)

@testset "a slope that is lost at a pole in $mode" for mode in (Forward, Reverse)
    is_refused(args...) = occursin("the infinity of a pole", refusal(() -> gradient(mode, args...)))
    @test is_refused(through_buffer, [0.0, 2.0], Const([1.0, 1.0]))
    # This zero is a constant, and has no slope to lose.
    @test gradient(mode, through_buffer, [1.0, 2.0], Const(MASK))[1] ≈ [0, 1]
    @test is_refused(round_trip, 0.0)
    @test gradient(mode, round_trip, 0.25)[1] ≈ 1
    @test is_refused(p -> exp(Base.inferencebarrier(log(p)))::Float64, 0.0)
    @test is_refused(mode === Reverse ? through_product : far_below, [0.0, 2.0])
end

sum_exp(y::Vector{Float64}) = sum(exp, y)

function EnzymeRules.augmented_primal(_, ::Const{typeof(sum_exp)}, ::Type, y::Duplicated)
    return EnzymeRules.AugmentedReturn(sum_exp(y.val), nothing, nothing)
end

function EnzymeRules.reverse(_, ::Const{typeof(sum_exp)}, seed::Active, _, y::Duplicated)
    y.dval .+= seed.val .* exp.(y.val)
    return (nothing,)
end

@testset "a reverse rule that is reached by run-time dispatch absorbs a pole" begin
    dispatched(x, mask) = sum_exp(Base.inferencebarrier(log.(x) .+ mask))::Float64
    @test occursin("the infinity of a pole", refusal(() -> gradient(Reverse, dispatched, [0.0, 2.0], Const(zeros(2)))))
    @test gradient(Reverse, dispatched, [1.0, 2.0], Const([-Inf, 0.0]))[1] ≈ [0, 1]
end

@testset "vertical graphs and poles in $mode" for mode in (Forward, Reverse)
    vertical(a) = sqrt(a) + cbrt(a) + a^0.25 + asin(1 - a) + acosh(1 + a)
    @test gradient(mode, vertical, 0.0) == (0.0,)
    @test collect(gradient(mode, x -> log(x[1]) + x[2], [0.0, 1.0])[1]) == [Inf, 1]
    @test gradient(mode, inv, 0.0) == (-Inf,)
    @test gradient(mode, exp, 800.0) == (Inf,)
end

@testset "a grid that passes the point of overflow, in $mode" for mode in (Forward, Reverse)
    for (f, x) in (
            (x -> sum(1 / (1 + exp(-x[1] * (t - x[2]))) for t in 0:1000)) => [1.0, 800.0],
            (x -> sum(v^3 / expm1(v / x[1]) for v in 1.0:1000)) => [1.1],
            (x -> sum(1 / cosh((t - x[1]) / x[2])^2 for t in -50:0.1:50)) => [0.03, 0.1],
        )
        @test collect(gradient(mode, f, x)[1]) ≈ finite_gradient(f, x; step = 1.0e-5) rtol = 1.0e-6
    end
    @test gradient(mode, x -> x + 1 / (1 + 1 / (Inf * x)), 2.0) == (1.0,)
    # The quotient is tiny, and its derivative is not negligible.
    @test gradient(mode, x -> log(1 / (1 + exp(708x))), 1.0)[1] ≈ -708
end
