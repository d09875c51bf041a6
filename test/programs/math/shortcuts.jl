# Smooth functions whose code has a shortcut for one exact value, at that value.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, Test, Main.Support

weighted_log(w, p) = (product = w * log(p); iszero(w) && !isnan(p) ? zero(product) : product)
zero_weight(x) = weighted_log(x[1] - 1, 0.3) + x[1]
shortcut_at_zero(x) = iszero(x[1]) ? 1.0 : exp(x[1])

function streaming_logsumexp(x)
    top, rest = -Inf, 0.0
    for v in x
        top, rest = v == top ? (top, rest + 1) : v > top ? (v, (rest + 1) * exp(top - v)) : (top, rest + exp(v - top))
        isinf(top) && (rest = 0.0)
    end
    return top + log1p(rest)
end

function skipped_terms(x)
    total = 0.0
    for i in 1:(length(x) - 1)
        iszero(x[i]) && continue
        total += x[i] * log(2 + x[i + 1])
    end
    return total
end

function skipped_updates(x)
    y = [1.0, 2.0]
    for i in eachindex(x)
        x[i] != 0 && (y[mod1(i, 2)] += x[i] * x[end])
    end
    return y[1] * y[2]
end

function early_product(x)
    product = 1.0
    for v in x
        v == 0 && return 0.0
        product *= v
    end
    return product
end

@noinline function series(v)
    total, term, k = 1.0, 1.0, 0
    while abs(term) > 1.0e-17
        total += (term *= v / (k += 1))
    end
    return total
end

@noinline polar(v) = (cos(v), sqrt(1 + v))
@noinline rotation(v) = iszero(v) ? (1.0, 1.0) : polar(v)

with_callee(x) = x[1] == 0 ? x[2] : x[2] * series(x[1])
with_tuples(x) = prod(rotation(x[1])) + sum(rotation(x[2]))
selected_call(x) = ifelse(isone(x[1]), 1.0, series(x[1] - 1)) + series(x[2])
both_zero(x) = x[1] == 0 && x[2] == 0 ? 1.0 : exp(x[1] + 2x[2] + x[1] * x[2])
either_zero(x) = ((a, b) = x; a == 0 || b == 0 ? 0.0 : sin(a) * b)
all_equal(x) = ((a, b, c) = x; (a == b) & (b == c) ? a : cbrt(a * b * c))
special_powers(x) = ((a, p) = x; p == 0 ? 1.0 : p == 1 ? a : p == 2 ? a * a : a^p)
whole_power(x) = isinteger(x[2]) ? x[1]^Int(x[2]) : exp(x[2] * log(x[1]))
difference(x) = abs(x[1] - x[2]) == 0 ? 1.0 : exp(x[1]) / exp(x[2])
three_ways(x) = x[1] > 0 ? sin(x[1]) : x[1] < 0 ? tanh(x[1]) : 0.0
zipped(x) = sum(((a, b),) -> iszero(a) ? zero(a) : a * log(b), zip(x, [0.3, 0.5, 2.0]))
other_tests(x) = (x[1]^2 <= 0 ? 1.0 : exp(x[1])) * (abs(x[2]) > 0 ? exp(x[2]) : 1.0)
odd_function(x) = x[2] * sign(x[1]) * tanh(abs(x[1]))
@noinline softmax_of_first(x) = exp(x[1]) / sum(exp, x)
read_again(x) = x[1] == x[2] ? 0.5 : softmax_of_first(x) + 0 * softmax_of_first(x)
@noinline ramp(v) = v > 0 ? v : zero(v)
ramps(x) = ramp(x[1]) - ramp(-x[1])
other_operand(x) = (top = max(x[1], x[2]); top + log1p(exp((top == x[1] ? x[2] : x[1]) - top)))
broadcast_selection(x) = sum(ifelse.(x .== 0, 0.0, x .* reverse(x) .+ x))
single_precision(x) = Float64(Float32(x[1]) == 1 ? 0.0f0 : log(Float32(x[1])))
in_try_block(x) = try
    shortcut_at_zero(x) + (x[2] == 1 ? 0.0 : log(x[2]))
catch
    0.0
end

allocating(x) = iszero(x[1]) ? x[2] : x[2] + sum(sin.(x[1] .* [x[2], x[3]^2]))

function stored(x)
    y = similar(x)
    for i in eachindex(x)
        if x[i] == 0
            y[i] = 1.0
        else
            y[i] = exp(x[i])
        end
    end
    return sum(y)
end

@testset "$f" for (f, x) in (
        streaming_logsumexp => zeros(3),
        skipped_terms => [0.0, 0.0, 1.5, 0.0],
        early_product => [2.0, 0.0, 3.0, 4.0],
    )
    check_gradient(f, x; repeats = 1)
    check_hessian(f, x; nested = false)
end

@testset "$f" for (f, x) in (
        zero_weight => [1.0],
        shortcut_at_zero => [0.0],
        skipped_updates => [0.0, 0.0, 1.5],
        with_callee => [0.0, 2.0],
        with_tuples => [0.0, 0.5],
        selected_call => [1.0, 0.5],
        both_zero => [0.0, 0.0],
        either_zero => [0.0, 2.0],
        either_zero => [2.0, 0.0],
        all_equal => [2.0, 2.0, 2.0],
        special_powers => [1.3, 0.0],
        special_powers => [1.3, 2.0],
        whole_power => [1.3, 3.0],
        difference => [0.5, 0.5],
        three_ways => [0.0],
        zipped => [0.0, 1.0, 0.0],
        other_tests => [0.0, 0.0],
        odd_function => [0.0, 2.0],
        read_again => [0.3, 0.3],
        ramps => [0.0],
        other_operand => [1.0, 1.0],
        broadcast_selection => [0.0, 1.0, 2.0, 0.0, 3.0],
        in_try_block => [0.0, 1.0],
        stored => [0.0, 1.0],
        allocating => [0.0, 1.0, 2.0],
    )
    check_unbatched(f, x)
end

@testset "single precision" check_unbatched(single_precision, [1.0]; rtol = 1.0e-3)
@testset "second derivatives" begin
    check_hessian(both_zero, [0.0, 0.0])
    on_axis(x) = (z = complex(x[1], x[2]); real((1 + 2im) * exp(z) + sin(im * z) / z))
    check_hessian(on_axis, [0.5, 0.0]; nested = false)
end

@noinline logarithm(v) = log(v)
EnzymeRules.@easy_rule(logarithm(v::Real), (1 / v,))
with_rule(x) = iszero(x[1]) ? logarithm(abs(x[2])) : x[1] * logarithm(x[2]) + logarithm(abs(x[2]))
with_copy(x) = iszero(x[1]) ? x[2] : (y = copy(x); y[2] += y[1]; y[2] + y[1] * dot(x, x))
filtered(x) = sum(3w for w in x if !iszero(w))
weighted(p, m) = sum(w * m[i] for (i, w) in enumerate(p) if !iszero(w))

# The shortcut reads the tested float again, through an address that its loop carries.
@noinline function own_slope(p, m)
    any(iszero, p) || return weighted(p, m)
    total = 0.0
    for (i, w) in enumerate(p)
        total += w * m[i]
    end
    return total
end

@noinline shifted(a, y) = iszero(a) ? y : y .+ a

@testset "general sides with calls and arrays in $mode" for mode in (Forward, Reverse)
    slope(f, x) = collect(gradient(mode, f, x)[1])
    @test slope(with_rule, [0.0, 2.0]) == [log(2), 0.5]
    # The rule would throw.
    @test slope(with_rule, [0.0, -2.0]) == [0, -0.5]
    @test isempty(current_exceptions())
    @test slope(with_copy, [0.0, 2.0]) == [5, 1]
    @test slope(x -> own_slope([x[1], 1 - x[1]], x[2:3]), [0.0, 1.0, 3.0]) == [-2, 0, 1]
    @test slope(filtered, [0.0, 2.0, 0.0]) == [3, 3, 3]
    @test occursin("a shortcut at one exact value", refusal(() -> slope(x -> shifted(x[1], x)[2], [0.0, 2.0])))
end

@noinline power(v, n) = n == 0 ? 1.0 : v * power(v, n - 1)
factorial_of(v) = v == 0 ? 1.0 : v * factorial_of(v - 1)

# Each term takes its shortcut where its own float is zero.
function untried(x)
    total = iszero(x[1]) ? 0.0 : x[1] * sum([1.0 2.0; 3.0 4.0] * [x[2], x[3]])
    total += iszero(x[2]) ? 1.0 : power(1 + x[2], 3)
    return total + (iszero(x[3]) ? 1.0 : Base.inferencebarrier(exp)(x[3])::Float64)
end

# A base case, a zero without a slope, and a maximum that is one of its operands.
function nothing_lost(x)
    rectified, top = max(-x[1], 0), max(x[1], x[2])
    total = factorial_of(x[1]) + (rectified == 0 ? 0.0 : power(rectified, 1))
    return total + (top == x[1] ? 1.0 : power(1 + top - x[1], 2))
end

@testset "general sides that cannot be tried" begin
    for i in 1:3
        @test occursin("a shortcut at one exact", refusal(() -> gradient(Reverse, untried, Float64.(1:3 .!= i))))
    end
    @test gradient(Reverse, untried, ones(3))[1] ≈ [10, 16, 6 + ℯ]
    @test gradient(Reverse, nothing_lost, [2.0, 1.0]) == ([3, 0],)
end

dispatched(x) = sum(sin, Base.inferencebarrier(x))::Float64

@testset "a first test that holds, and a later one that leads to the general side, in $mode" for mode in (
        Forward,
        Reverse,
    )
    all_zero(x) = iszero(x) ? 0.0 : dispatched(x)
    both_zero(x) = x[1] == 0 && x[2] == 0 ? 0.0 : dispatched(x)
    for f in (all_zero, both_zero)
        @test gradient(mode, f, [0.0, 2.0])[1] ≈ [1, cos(2)]
        @test occursin("a shortcut at one exact", refusal(() -> gradient(mode, f, zeros(2))))
    end
end

const COUNT = Ref(0)

function interpolated(x)
    y, t = x[2:3], x[1]
    i = 2 + floor(Int, t)
    return @inbounds t == 0 ? y[i] : (1 - t) * y[i] + t * y[i + 1]
end

function doubled_until_large(v)
    v == 0 && return 0.0
    while abs(v) < 1
        v *= 2
    end
    return v
end

@testset "the shortcut keeps its own slope in $mode" for mode in (Forward, Reverse)
    slope(f, x) = collect(gradient(mode, f, x)[1])
    # The general side has no value, or another one.
    @test slope(x -> iszero(x[1]) ? 1 + x[1] / 2 : expm1(x[1]) / x[1], [0.0]) == [0.5]
    @test slope(x -> @fastmath(x[1] == 0 ? 0.0 : x[1] * log(x[1] * x[2])), [0.0, 1.0]) == [0, 0]
    @test slope(x -> x[1] == 0 ? x[2] : 2x[2] + x[1], [0.0, 1.0]) == [0, 1]
    scaled(x) = (top = maximum(abs, x); top == 0 ? 0.0 : top * sum(v -> sin(v / top) * v, x))
    @test slope(scaled, zeros(3)) == zeros(3)
    # The two sides are formulas for the same function.
    underflow(a, b) = a * b != 0 ? 1 + a * b : (a * 2) * (b / 2) + 1
    @test slope(x -> underflow(x[1], x[2]), [0.0, 3.0]) == [3, 0]
    @test slope(x -> real((1 + 2im) / complex(x[1], x[2])), [1.0, 0.0]) == [-1, 2]
    # The tested value is a mask.
    @test slope(x -> max(x[1], 0) == 0 ? 0.0 : x[2] + max(x[1], 0), [-1.0, 0.0]) == [0, 0]
    # It would throw, read beyond an array, never end, or have an effect.
    throwing(x) = x[1] == 0 ?
        0.0 :
        x[1] * (x[2] < -2 ? log(x[2]) : x[2] < -1 ? sqrt(x[2]) : x[2] < 0 ? x[2]^x[2] : x[3])
    @test all(v -> slope(throwing, [0.0, v]) == [0, 0], (-3.0, -1.5, -0.5, 1.0))
    @test slope(interpolated, [0.0, 2.0, 3.0]) == [0, 0, 1]
    @test slope(x -> doubled_until_large(x[1]), [0.0]) == [0]
    @test slope(x -> x[1] == 0 ? 1.0 : (COUNT[] += 1; print(devnull, x[1]); 1 + x[1]^2), [0.0]) == [0]
    @test COUNT[] == 0
    @test slope(x -> iszero(ignore_derivatives(x[1])) ? 1.0 : exp(x[1]), [0.0]) == [0]
end
