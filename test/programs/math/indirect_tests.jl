# Shortcuts whose test only implies `x == 0`, and those whose general side has been computed in advance.

using EnzymeRS, LinearAlgebra, Test, Main.Support

slope(mode, f, x) = collect(gradient(mode, f, x)[1])
is_refused(body) = occursin("a shortcut at one exact", refusal(body))

function mixture(is_skipped, weights)
    total = 0.0
    for i in eachindex(weights)
        term = log(weights[i]) + 0.1i
        is_skipped(term) && continue
        total += exp(term)
    end
    return total
end

@testset "a test of a sign or of an infinity in $mode" for mode in (Forward, Reverse)
    @test gradient(mode, x -> sign(x) == 0 ? 1.0 : exp(x), 0.0) == (1.0,)
    @test gradient(mode, x -> isinf(1 / x) ? 1.0f0 : exp(x), 0.0f0) == (1.0f0,)
    weights = [0.0; wave(70; shift = 2.0); 0.0]
    for is_skipped in (==(-Inf), !isfinite)
        @test slope(mode, w -> mixture(is_skipped, w), weights) ≈ exp.(0.1 .* eachindex(weights))
    end
    # The general side has no value.
    @test gradient(mode, x -> (ratio = sin(x) / x; isnan(ratio) ? 1.0 : ratio), 0.0) == (0.0,)
end

function log_sum(is_skipped, terms)
    top, total = maximum(terms), 0.0
    for term in terms
        is_skipped(term) || (total += exp(term - top))
    end
    return top + log(total)
end

log_add(a, b) = a == -Inf ? b : b == -Inf ? a : max(a, b) + log1p(exp(-abs(a - b)))

@testset "a stored logarithm that is skipped, in $mode" for mode in (Forward, Reverse)
    weights, mask = [0.0, 0.25, 0.25], [0, -Inf, 0]
    for is_skipped in (term -> term == -Inf, isinf)
        @test slope(mode, w -> log_sum(is_skipped, log.(w)), weights) ≈ [2, 2, 2]
    end
    @test slope(mode, w -> sum([isfinite(l) ? exp(l) : 0.0 for l in log.(w)]), weights) ≈ [1, 1, 1]
    @test_throws EnzymeRSError gradient(mode, w -> foldl(log_add, log.(w); init = -Inf), weights)
    @test slope(mode, x -> foldl(log_add, x .+ mask; init = -Inf), zeros(3)) ≈ [0.5, 0, 0.5]
end

function patched(x)
    y = exp.(x)
    for i in eachindex(x)
        x[i] == 0 && (y[i] = 1)
    end
    return sum(y)
end

@testset "a general side that is computed in advance, in $mode" for mode in (Forward, Reverse)
    for f in (patched, x -> (y = exp.(x); sum(ifelse.(x .== 0, 1.0, y))))
        @test is_refused(() -> gradient(mode, f, [0.0; wave(70)]))
        @test slope(mode, f, wave(70)) ≈ exp.(wave(70))
    end
    @test is_refused(() -> gradient(mode, x -> (y = exp.(x); x[1] == 0 ? 1.0 : cos(x[1]) * y[1]), zeros(2)))
    into_argument(y, x) = (y .= exp.(x); sum(ifelse.(x .== 0, 1.0, y)))
    @test is_refused(() -> gradient(mode, into_argument, zeros(2), zeros(2)))
end

@testset "inputs that hide nothing, in $mode" for mode in (Forward, Reverse)
    blend(x) = (a = sin.(x); b = cos.(x); sum(ifelse.(x .== 1, b, a .+ x .* (b .- a))))
    scaled(x) = (y = cos.(x); sum(ifelse.(x .== 0, 0.0, (exp.(x) .- 1) .* y)))
    unsigned_zeros(x) = (y = 2x; foreach(i -> y[i] == 0 && (y[i] = 0.0), eachindex(y)); sum(y))
    for f in (blend, scaled, unsigned_zeros)
        @test slope(mode, f, [0.0, 1.0, 0.5]) ≈ finite_gradient(f, [0.0, 1.0, 0.5]) atol = 1.0e-7
    end
    function clamped_at_origin(x)
        mesh = [x[1] * (i - 1) / 10 for i in 1:11]
        u = x[2] .+ mesh
        foreach(i -> mesh[i] == 0 && (u[i] = 0), 1:11)
        return sum(u)
    end
    @test slope(mode, clamped_at_origin, [1.0, 0.0]) ≈ [5.5, 10]
    @test slope(mode, x -> x[1] == 0 ? 0.0 : x[2], zeros(2)) == [0, 0]
    walls = [0.0, 1.0]
    @test slope(mode, x -> (y = 2x; sum(ifelse.(walls .== 0, 0.0, y))), zeros(2)) == [0, 2]
end

@testset "a scan in the shortcut of another, with a constant result" begin
    is_same(x) = Diagonal(x[1]) == Tridiagonal(x[2], x[3], x[4])
    point = [[1.0, 2, 3], [0.0, 0], [4.0, 5, 6], [1.0, 1]]
    @test gradient(Reverse, x -> x[1][1] + Float64(is_same(x)), point)[1] == [[1, 0, 0], [0, 0], [0, 0, 0], [0, 0]]
end

function total_rate(temperatures)
    last, rate, total = NaN, 0.0, 0.0
    for T in temperatures
        T == last || ((last, rate) = (T, exp(-1 / T)))
        total += rate
    end
    return total
end

@testset "a value that a loop keeps while its key stays the same, in $mode" for mode in (Forward, Reverse)
    @test slope(mode, total_rate, ones(4)) ≈ fill(exp(-1), 4)
end

@testset "a real dividend or divisor of a complex quotient" begin
    quotient(x) = sum(reim(complex(x[1], x[2]) / complex(x[3], x[4])))
    for x in ([0.7, 0, 0.9, 0.4], [0.7, 0, 0.4, 0.9], [0, 0.7, 0.9, 0.4], [0.7, 0.3, 0.9, 0], [0, 0, 0.9, 0]), mode in (
            Forward,
            Reverse,
        )

        @test slope(mode, quotient, x) ≈ finite_gradient(quotient, x) atol = 1.0e-7
    end
end

@testset "a complex exponential on a grid that starts at zero, in $mode" for mode in (Forward, Reverse)
    ringing(x) = sum(real(exp((im * x[2] - x[1]) * t)) for t in 0:0.1:1)
    @test slope(mode, ringing, [1.0, 2.0]) ≈ finite_gradient(ringing, [1.0, 2.0])
end
