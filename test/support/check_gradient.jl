"""
    check_gradient(f, x; rtol, strong_zero, widths, split, split_forward, repeats)

Tests the value and gradient of the scalar function `f`, which must leave `x` as it is, against
finite differences: in forward and reverse mode, with its loops checkpointed, batched at each of `widths`,
and split in both. By default the two test workers share the batched and split forms between them.
"""
Base.@nospecializeinfer function check_gradient(
    @nospecialize(f),
    x::Array{Float64};
    rtol::Float64 = 1.0e-6,
    strong_zero::Bool = false,
    widths::Tuple = FORCED_BOUNDS_CHECKS ? (2,) : (3,),
    split::Bool = !FORCED_BOUNDS_CHECKS,
    split_forward::Bool = split,
    repeats::Int = 5,
)
    # A loose tolerance is for functions that round to single precision, which need a long step.
    expected = finite_gradient(f, x; step = rtol > 1.0e-6 ? 4.0e-3 : 1.0e-4)
    case = GradientCase(f, x, f(copy(x)), expected, rtol, strong_zero)
    check_mode(case, "reverse", reverse_gradient, ReverseWithPrimal, repeats)
    check_checkpointed(case)
    check_mode(case, "forward", forward_gradient, ForwardWithPrimal, 2)
    for width in widths
        check_mode(case, "reverse, width $width", batched_reverse_gradient, ReverseSplitWithPrimal, 2, width)
        check_mode(case, "forward, width $width", batched_forward_gradient, ForwardWithPrimal, 1, width)
    end
    split && check_mode(case, "split", split_gradient, ReverseSplitWithPrimal, 2)
    split_forward && check_mode(case, "split forward", split_forward_gradient, ForwardSplit, 1)
    return nothing
end

"Its fields have no types, so that the checks are compiled once and not for each function and mode."
struct GradientCase
    f::Any
    x::Any
    value::Any
    expected::Any
    rtol::Float64
    strong_zero::Bool
end

Base.@nospecializeinfer function check_mode(
    (; f, x, value, expected, rtol, strong_zero)::GradientCase,
    name::String,
    @nospecialize(differentiate),
    @nospecialize(mode),
    times::Int,
    @nospecialize(options...),
)
    @testset "$name" begin
        for _ in 1:times
            input = copy(x)
            y, derivative = differentiate(set_strong_zero(mode, strong_zero), f, input, options...)
            @test derivative ≈ expected rtol = rtol
            @test y ≈ value rtol = rtol
            @test input == x
            # Stale tapes and lost roots show only after a collection.
            GC.gc(false)
        end
    end
    return nothing
end

function check_checkpointed(case::GradientCase)
    (; x, value, expected, rtol), mode = case, set_strong_zero(ReverseWithPrimal, case.strong_zero)
    @testset "reverse, with checkpoints" begin
        input = copy(x)
        result = with_least_budget(() -> invokelatest(reverse_gradient, mode, case.f, input))
        @test result === nothing ||
            isapprox(result[2], expected; rtol) && isapprox(result[1], value; rtol) && input == x
    end
    return nothing
end

"The same in plain forward and reverse mode, for programs that are slow to compile."
check_unbatched(f, x; options...) = check_gradient(f, x; widths = (), split = false, repeats = 2, options...)

function reverse_gradient(mode, f, x)
    (; derivs, val) = gradient(mode, f, x)
    return val, derivs[1]
end

function forward_gradient(mode, f, x)
    sweeps = [autodiff(mode, f, Duplicated, Duplicated(x, Float64.(LinearIndices(x) .== i))) for i in LinearIndices(x)]
    return last(sweeps[1]), first.(sweeps)
end

function batched_forward_gradient(mode, f, x, width::Int)
    (; derivs, val) = gradient(mode, f, x; chunk = Val(width))
    return val, derivs[1]
end

# Lane `k` is seeded with `k`, so that lanes which are mixed up give different answers.
function batched_reverse_gradient(mode, f, x, width::Int)
    argument = BatchDuplicated(x, ntuple(_ -> zero(x), width))
    forward, backward = autodiff_thunk(mode, Const{typeof(f)}, Active, typeof(argument))
    tape, y, _ = forward(Const(f), argument)
    backward(Const(f), argument, ntuple(Float64, width), tape)
    for k in 2:width
        @test argument.dval[k] ≈ k * argument.dval[1] rtol = 1.0e-5
    end
    return y, argument.dval[1]
end

# Between the sweeps the input is overwritten, another tape is made, and the collector runs.
function split_gradient(mode, f, x)
    argument, original = Duplicated(x, zero(x)), copy(x)
    forward, backward = autodiff_thunk(mode, Const{typeof(f)}, Active, typeof(argument))
    tape, y, _ = forward(Const(f), argument)
    fill!(x, NaN)
    forward(Const(f), Duplicated(original .* 1.01, zero(x)))
    GC.gc(false)
    backward(Const(f), argument, 1.0, tape)
    copyto!(x, original)
    return y, argument.dval
end

# The input is overwritten before the pushes, and the collector runs between them.
function split_forward_gradient(mode, f, x)
    original = copy(x)
    record, push = autodiff_thunk(mode, Const{typeof(f)}, Duplicated, Duplicated{typeof(x)})
    tape, y = record(Const(f), Duplicated(x, zero(x)))
    fill!(x, NaN)
    derivative = map(LinearIndices(x)) do i
        i <= 2 && GC.gc(false)
        return only(push(Const(f), Duplicated(x, Float64.(LinearIndices(x) .== i)), tape))
    end
    copyto!(x, original)
    return y, derivative
end
