# The user's functions and lines in backtraces, and so in profiles, which are made of them.

using EnzymeRS, Test, Main.Support

const SWEEPS = Symbol.(("forward", "reverse", "record", "push"), " sweep")

"The functions and lines of this file, and the sweeps, from where `call` throws up to `call` itself."
function thrown_from(call)
    trace = try
        call()
        return nothing
    catch
        stacktrace(catch_backtrace())
    end
    first_line, last_line = FIRST, LAST
    is_ours(frame) = String(frame.file) == @__FILE__() && first_line <= frame.line <= last_line
    return [
        is_ours(frame) ? (frame.func, frame.line - FIRST) : frame.func
        for frame in trace
        if is_ours(frame) || frame.func in SWEEPS
    ]
end

const FIRST = @__LINE__()
@inline element(x, i) = x[i]
@noinline function power(x, i)
    return i > 9 ? power(x, i - 1)^2 : element(x, i) * x[1]
end
function loss(x, i)
    y = sum(x)
    return y + power(x, i) * power(x, 1)
end
dispatched(x, i) = Base.inferencebarrier(loss)(x, i)::Float64
root(x, i) = x[1] + sqrt(-x[i])
function tidy(x, i)
    try
        return loss(x, i)
    finally
        x[2] = 1.0
    end
end
@noinline scaled(x, c) = x * c
function outer(x, c)
    y = scaled(x, c)
    return y + x
end
const LAST = @__LINE__()

function split_reverse(f, x, i)
    forward, _ = autodiff_thunk(ReverseSplitWithPrimal, Const{typeof(f)}, Active, Duplicated{typeof(x)}, Const{Int})
    return forward(Const(f), Duplicated(x, zero(x)), Const(i))
end

function split_forward(f, x, i)
    record, _ = autodiff_thunk(ForwardSplit, Const{typeof(f)}, Duplicated, Duplicated{typeof(x)}, Const{Int})
    return record(Const(f), Duplicated(x, zero(x)), Const(i))
end

const MODES = (
    forward = (f, x, i) -> autodiff(Forward, f, Duplicated(x, zero(x)), Const(i)),
    reverse = (f, x, i) -> gradient(Reverse, f, x, Const(i)),
    split_reverse,
    split_forward,
    second_order = (f, x, i) -> hvp(x -> f(x, i), x, copy(x)),
)

without_sweeps(frames) = filter(frame -> frame isa Tuple, frames)

@testset "an exception shows the lines that the function's own shows: $name" for (name, derivative) in pairs(MODES)
    frames = thrown_from(() -> derivative(loss, [1.0, 2.0], 10))
    sweep = Symbol(name === :split_forward ? "record sweep" : "forward sweep")
    @test frames == [(:element, 1), (:power, 3), (:power, 3), (:loss, 7), sweep]
    @test without_sweeps(frames) == thrown_from(() -> loss([1.0, 2.0], 10))
end

@testset "through $f" for (f, i) in ((dispatched, 3), (root, 2), (tidy, 3))
    expected = thrown_from(() -> f([1.0, 2.0], i))
    @test last(expected)[1] === nameof(f)
    @test without_sweeps(thrown_from(() -> MODES.reverse(f, [1.0, 2.0], i))) == expected
end

@testset "the reverse sweep has the lines too" begin
    frames = thrown_from(() -> autodiff(set_check_nan(Reverse), outer, Active(1.0), Const(NaN)))
    @test frames == [(:scaled, 18), (:outer, 20), Symbol("reverse sweep")]
end
