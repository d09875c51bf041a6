# Shortcuts whose test is made somewhere else: its outcome is stored, counted, or comes from run-time dispatch.

using EnzymeRS, Test, Main.Support

waves(x) = sum(i * sin(x[i]) for i in eachindex(x))
wave_slopes(x) = eachindex(x) .* cos.(x)
slope(mode, f, x) = collect(gradient(mode, f, x)[1])
is_refused(body) = occursin("a shortcut at one exact", refusal(body))

@testset "masks and counts" begin
    for (mode, f) in (
            Reverse => x -> all(x .== 0) ? 0.0 : waves(x),
            Forward => x -> any(x .!= 0) ? waves(x) : 0.0,
            Forward => x -> all(map(iszero, x)) ? 0.0 : waves(x),
            Reverse => x -> count(iszero, x) == length(x) ? 0.0 : waves(x),
            Forward => x -> sum(x .!= 0) > 0 ? waves(x) : 0.0,
        ), n in (3, 200)

        @test is_refused(() -> gradient(mode, f, zeros(n)))
        last_differs = [zeros(n - 1); 1.0]
        @test slope(mode, f, last_differs) ≈ wave_slopes(last_differs)
    end
    @test is_refused(() -> gradient(Reverse, x -> (kept = x .!= 0; sum(kept .* x)), [0.0, 1.0]))
end

struct Drag
    coefficient::Float64
    is_on::Bool
end

@noinline Drag(coefficient) = Drag(coefficient, coefficient != 0)
@noinline slowed(drag, v) = drag.is_on ? v - drag.coefficient * v^2 : v

mutable struct Untyped
    value::Any
end

@noinline boosted(gain, v) = !iszero(gain.value) ? v + sum(gain.value) * v : v
@noinline asserted(gain, v) = (gain.value == 0)::Bool ? v : v + gain.value * v

@testset "flags and run-time dispatch in $mode" for mode in (Forward, Reverse)
    for (f, general) in (
            (x -> slowed(Drag(x[1]), x[2])) => [-4, -3],
            (x -> boosted(Untyped(x[1]), x[2])::Float64) => [2, 2],
            (x -> boosted(Untyped(x[1:1]), x[2])::Float64) => [2, 2],
            (x -> asserted(Untyped(x[1]), x[2])::Float64) => [2, 2],
        )
        @test is_refused(() -> gradient(mode, f, [0.0, 2.0]))
        @test slope(mode, f, [1.0, 2.0]) == general
    end
    # The zero is a constant, and the match that has a derivative decides only a check.
    function constant_gain(x)
        Untyped(x[1]).value |> Base.inferencebarrier(iszero) || error("not at the origin")
        return boosted(Untyped(0.0), x[1] + x[2])::Float64
    end
    @test slope(mode, constant_gain, [0.0, 2.0]) == [1, 1]
end

mutable struct Switch{T}
    is_on::T
end

@noinline set!(switch, x) = (switch.is_on = x[1] != 0; nothing)
@noinline count_zeros(x) = count(iszero, x)
@noinline counted(holder, x) = count(iszero, holder.value) == length(holder.value) ? 0.0 : waves(x)
@noinline masked_all(holder, x) = all(holder.value .== 0) ? 0.0 : waves(x)
@noinline with_mask(holder, x) = (kept = holder.value .!= 0; any(kept) ? waves(x) + 0count(kept) : 0.0)
switched(switch, x) = (set!(switch, x); switch.is_on ? waves(x) : 0.0)

@testset "predicates, boxes, and masks of unknown type" begin
    for (mode, f) in (
            Forward => x -> count_zeros(x) == length(x) ? 0.0 : waves(x),
            Reverse => x -> switched(Switch(false), x),
            Forward => x -> switched(Switch{Any}(false), x),
            Reverse => x -> Dict{Symbol, Any}(:is_flat => iszero(x))[:is_flat] ? 0.0 : waves(x),
            Reverse => x -> all((x .== 0) .& (x .!= 1)) ? 0.0 : waves(x),
            Forward => x -> counted(Untyped(x), x),
            Reverse => x -> masked_all(Untyped(x), x),
            Reverse => x -> with_mask(Untyped(x), x),
        )
        @test is_refused(() -> gradient(mode, f, zeros(3)))
        @test slope(mode, f, [2.0, 0, 0]) ≈ wave_slopes([2.0, 0, 0])
    end
end

@testset "a sign or a mask of floats that is stored, in $mode" for mode in (Forward, Reverse)
    @test is_refused(() -> gradient(mode, x -> (s = sign.(x); sum(s .* log1p.(abs.(x)))), [0.0, 1.0]))
    @test is_refused(() -> gradient(mode, x -> (kept = Float64.(x .!= 0); sum(kept .* x)), [0.0, 1.0]))
    @test slope(mode, x -> (s = sign.(x); sum(s .* max.(abs.(x) .- 0.5, 0))), [0.0, 1.0]) == [0, 1]
end

@testset "tests that lead to opposite sides, in $mode" for mode in (Forward, Reverse)
    for f in (
            (a, b) -> a == 0 && b != 0 ? 0.0 : sin(a) * b,
            (a, b) -> b != 0 && a == 0 ? 0.0 : sin(a) * b,
            (a, b) -> a != 0 || b == 1 ? sin(a) * b : 0.0,
            (a, b) -> ifelse((a == 0) & (b != 0), 0.0, a * b),
            (a, b) -> (a == 0) != (b == 0) ? 0.0 : a * b,
        )
        @test gradient(mode, f, 0.0, 2.0) == (2, 0)
        @test gradient(mode, f, 0.0, 0.0) == (0, 0)
    end
end

@testset "one float that is tested against two values, in $mode" for mode in (Forward, Reverse)
    for f in (
            p -> p == 0 || p == 1 ? 0.0 : p * (1 - p),
            p -> p in (0, 1) ? 0.0 : p * (1 - p),
            p -> ifelse((p == 0) | (p == 1), 0.0, p * (1 - p)),
        )
        @test [gradient(mode, f, p)[1] for p in (0.0, 0.25, 1.0)] == [1, 0.5, -1]
    end
    between_walls(y, l) = y == 0 || y == l ? 0.0 : y * (l - y)
    @test gradient(mode, between_walls, 0.0, 2.0) == (2, 0)
    @test gradient(mode, between_walls, 2.0, 2.0) == (-2, 2)
end

@testset "a test against a value that is no literal, in $mode" for mode in (Forward, Reverse)
    @test gradient(mode, (k, x) -> x == k ? 1.0 : exp(x), Const(0.0), 0.0)[2] == 1
    @test slope(mode, x -> sum((x .!= Base.inferencebarrier(0.0)) .* sin.(x))::Float64, [0.0, 1.0]) ≈ cos.([0, 1])
    @test gradient(mode, x -> x ≈ 0 ? 1.0 : exp(x), 0.0) == (1,)
end

@testset "an outcome that is kept as a label, and a test of two extrema" begin
    for f in (
            x -> (regime = x[1] == 0 ? :undamped : :damped; regime == :undamped ? 1.0 : exp(-x[1])),
            x -> (top = maximum(x); top == minimum(x) ? top + log(length(x)) : top + log(sum(exp.(x .- top)))),
            x -> ((low, high) = extrema(x); low == high ? 1 / length(x) : exp(x[1] - high) / sum(exp.(x .- high))),
        ), mode in (Forward, Reverse)
        @test is_refused(() -> gradient(mode, f, zeros(4)))
    end
end

@noinline element(x, i) = x[i]

@testset "a chain of tests that sets a flag" begin
    function either(x)
        is_flat = x[1] == 0 || element(x, 2) == 0
        return ifelse(is_flat, 0.0, sin(x[3]) * element(x, 1) * element(x, 2))
    end
    @test all(x -> is_refused(() -> gradient(Reverse, either, x)), ([0.0, 1, 1], [1.0, 0, 1]))
    # Both zeros are products with a zero that has no derivative.
    function masked(x)
        y = [0.0, 0.0, x[1]] .* x[2]
        is_flat = y[1] == 0 && element(y, 2) == 0
        return ifelse(is_flat, 0.0, element(y, 1) + element(y, 2)) + y[3]
    end
    @test slope(Reverse, masked, [2.0, 3.0]) == [3, 2]
end

@testset "other modes" begin
    f(x) = boosted(Untyped(x[1]), x[2])::Float64
    x = [0.0, 2.0]
    @test is_refused(() -> hvp(f, x, [1.0, 0.0]))
    @test autodiff(Forward, f, BatchDuplicated(x, ([0.0, 1.0], [0.0, 2.0])))[1] == (1, 2)
    record, push = autodiff_thunk(ForwardSplit, Const{typeof(f)}, Duplicated, Duplicated{Vector{Float64}})
    tape = record(Const(f), Duplicated(x, zero(x)))[1]
    @test is_refused(() -> push(Const(f), Duplicated(x, [1.0, 0.0]), tape))
    @test push(Const(f), Duplicated(x, [0.0, 1.0]), tape) == (1.0,)
end

@testset "outcomes that lose nothing" begin
    x = [0.0, 1.0, 2.0]
    @test slope(Reverse, x -> 2count(iszero, x) + waves(x), x) ≈ wave_slopes(x)
    @test slope(Reverse, x -> any(x .== 0) ? 5.0 : waves(x), x) == zeros(3)
    @test slope(Reverse, x -> (h = max.(x .- 1.5, 0); kept = h .!= 0; sum(kept .* h)), x) == [0, 0, 1]
    @test slope(Reverse, x -> (top = x .== maximum(x); sum(top .* x)), x) == [0, 0, 1]
    # The count is a length.
    @test slope(Reverse, x -> sum(abs2, x[x .!= 0]), x) == 2x
    @test slope(Reverse, x -> sum(abs2, filter(!iszero, x)), x) == 2x
end

struct Memo
    point::Float64
    value::Float64
end

@noinline recalled(memo, v) = v == memo.point ? memo.value : sin(v)

@testset "a side that depends on the tested float unseen, in $mode" for mode in (Forward, Reverse)
    for f in (
            x -> x[1] + x[2] == 0 ? 0.0 : sin(x[1]) + sin(x[2]),
            x -> (t = x[1] + x[2]; t == 0 ? 0.0 : t + sin(x[1]) + sin(x[2])),
            x -> recalled(Memo(x[2], sin(x[2])), x[1]),
        )
        @test is_refused(() -> gradient(mode, f, zeros(2)))
    end
    @test slope(mode, x -> (t = x[1] + x[2] - 2; t == 0 ? 1.0 : exp(t * x[2])), [0.0, 2.0]) == [2, 2]
end
