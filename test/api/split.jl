# What may happen between the sweeps of the split modes.

using EnzymeRS, Test, Main.Support

thunks(mode, f, RA, args...) = autodiff_thunk(mode, Const{typeof(f)}, RA, map(typeof, args)...)

"A function from tangents of `x` to those of `f(x)`, which has run once."
function linearised(f, x, mode = ForwardSplit)
    argument = Duplicated(x, make_zero(x))
    record, push = thunks(mode, f, Duplicated, argument)
    tape, _ = record(Const(f), argument)
    return dx -> only(push(Const(f), Duplicated(x, dx), tape))
end

function chain(x)
    y = copy(x)
    for _ in 1:300
        y = sin.(y) .+ y[1] .* x
    end
    return sum(y)
end

@testset "other gradients and collections between the sweeps" begin
    x = Duplicated([0.1, 0.2], zeros(2))
    expected = finite_gradient(chain, x.val)
    forward, reverse = thunks(ReverseSplitNoPrimal, chain, Active, x)
    tape, push = forward(Const(chain), x)[1], linearised(chain, x.val)
    x.val .= (0.3, -0.1)
    gradient(Reverse, chain, x.val)
    GC.gc()
    reverse(Const(chain), x, 1.0, tape)
    @test x.dval ≈ expected rtol = 1.0e-6
    tasks = [Threads.@spawn(map(push, onehot(x.val))) for _ in 1:8]
    @test all(task -> collect(fetch(task)) ≈ x.dval, tasks)
end

const WATCHED = Ref(WeakRef())
watch(y) = (WATCHED[] = WeakRef(y); nothing)
EnzymeRules.inactive(::typeof(watch), _) = nothing

holding(v, _) = v
EnzymeRules.augmented_primal(_, ::Const{typeof(holding)}, _, v, kept) = EnzymeRules.AugmentedReturn(
    v.val,
    nothing,
    kept.val,
)
EnzymeRules.reverse(_, ::Const{typeof(holding)}, dy, _, _, _) = (dy.val, nothing)

@testset "a dropped tape is freed" for mode in (ReverseSplitNoPrimal, ForwardSplit)
    # Both tapes keep `kept`: one for the rule to reverse, the other as part of a shadow.
    function f(x)
        kept = Ref(1)
        watch(kept)
        return Base.inferencebarrier(first)(Any[holding(x[1]^2, kept), kept])::Float64
    end
    x, held = Duplicated([1.0], [0.0]), Ref{Any}()
    first_sweep, _ = thunks(mode, f, mode === ForwardSplit ? Duplicated : Active, x)
    invokelatest(() -> (held[] = first_sweep(Const(f), x)[1]; nothing))
    GC.gc()
    @test invokelatest(() -> WATCHED[].value !== nothing)
    held[] = nothing
    GC.gc()
    @test WATCHED[].value === nothing
end

changing(x) = x[1] * x[2]
const X = Duplicated([2.0, 3.0], zeros(2))
const FORWARD, REVERSE = thunks(ReverseSplitNoPrimal, changing, Active, X)
const TAPES = [FORWARD(Const(changing), X)[1] for _ in 1:2]
const PUSH = linearised(changing, X.val)
reversed(tape) = (make_zero!(X.dval); REVERSE(Const(changing), X, 1.0, tape); X.dval)

@eval changing(x) = sum(exp, x)
@testset "a tape outlives the definition that made it" begin
    @test reversed(TAPES[1]) == [3.0, 2.0]
    @test PUSH([1.0, 0.0]) == 3.0
    @test reversed(FORWARD(Const(changing), X)[1]) ≈ exp.(X.val)
    @test linearised(changing, X.val)([1.0, 0.0]) ≈ exp(2.0)
end

@eval changing(x) = Float32(x[1])
@testset "also with another result type" begin
    @test reversed(TAPES[2]) == [3.0, 2.0]
    @test occursin("redefined", refusal(() -> PUSH([1.0, 0.0])))
end

@testset "a push repeats no side effect" begin
    calls = Ref(0)
    function f(x)
        calls[] += 1
        x[1] *= x[2]
        push!(x, sin(x[1]))
        return x .* calls[]
    end
    x = [2.0, 3.0]
    push = linearised(f, x)
    @test push([1.0, 0.0]) ≈ [3.0, 0.0, 3cos(6.0)]
    dx = [0.0, 1.0]
    @test push(dx) ≈ [2.0, 1.0, 2cos(6.0)] ≈ dx
    @test (calls[], x) == (1, [6.0, 3.0, sin(6.0)])
end

const STACK = [1.0]

@testset "temporary shadows are fresh, and have the recorded structure" begin
    captured = [1.0]
    for (f, buffer) in (
            (a -> (STACK[1] *= a; push!(STACK, a); sum(STACK)), STACK),
            (a -> (captured[1] *= a; push!(captured, a); sum(captured)), captured),
        )
        push = linearised(f, 3.0)
        @test buffer == [3.0, 3.0]
        empty!(buffer)
        @test push.([1.0, 1.0, 10.0]) == [2.0, 2.0, 20.0]
        @test isempty(buffer)
    end
end

@testset "batches, values and outputs in arguments" begin
    f!(y, x) = (y .= x .* x[1]; x[2]^2)
    args(dxs...) = (BatchDuplicated(zeros(2), (zeros(2), zeros(2))), BatchDuplicated([2.0, 3.0], dxs))
    y, x = args([1.0, 0.0], [0.0, 1.0])
    record, push = thunks(WithPrimal(ForwardSplit), f!, Duplicated, y, x)
    tape, _ = record(Const(f!), y, x)
    @test (y.val, y.dval) == ([4.0, 6.0], (zeros(2), zeros(2)))
    @test @inferred(push(Const(f!), y, x, tape)) === ((0.0, 6.0), 9.0)
    @test y.dval == ([4.0, 3.0], [0.0, 2.0])
end

mutable struct Loose
    value::Any
end

global untyped = 0.0

@noinline pair(x) = (x[1] * x[2], [x[1]], "label")
@noinline arrays(x) = (2x, x.^2)
power(a, n) = n == 0 ? one(a) : a * power(a, n - 1)

@testset "calls, dynamic or not: $name" for (name, f) in (
        "objects in results" => x -> ((a, v, _) = pair(x); GC.gc(false); a * v[1] + sum(sum, arrays(x))),
        "recursion" => x -> power(x[1] * x[2], 3),
        "dispatch" => x -> sum(Any[x[1], 2, x[2]^2, 1.5f0]),
        "fields" => x -> (box = Loose(Loose(x[1])); box.value.value *= x[2]; box.value.value),
        "splats" => x -> *(Any[x[1], 3]..., Base.inferencebarrier((x[2], 0.5))...),
        "globals" => x -> (global untyped = x[1]^2; untyped * x[2]),
        "dictionaries" => x -> (d = Dict(i => x[mod1(i, 2)]^i for i in 1:20); d[3] * d[4]),
    )
    x = [0.7, 1.3]
    expected, push = finite_gradient(f, x), linearised(f, x)
    fill!(x, NaN)
    GC.gc(false)
    for _ in 1:2
        @test collect(map(push, onehot(x))) ≈ expected rtol = 1.0e-6
    end
end

@testset "switches of split forward mode" begin
    @test isnan(linearised(a -> a * Inf, 1.0)(0.0))
    @test linearised(a -> a * Inf, 1.0, set_strong_zero(ForwardSplit))(0.0) == 0.0
    push = linearised(a -> a * Inf, 1.0, set_check_nan(ForwardSplit))
    @test occursin(r"NaN.*split\.jl:\d+"s, refusal(() -> push(0.0)))
    @test push(1.0) == Inf
    @test_throws DomainError linearised(sqrt, -1.0)
    @test_throws "always" linearised(_ -> error("always"), 1.0)
end
