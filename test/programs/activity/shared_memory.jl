# Memory that an active argument shares with a constant which the call comes to late, or which is large.

using EnzymeRS, Test, Main.Support

dispatched(f) = Base.inferencebarrier(f)

"For each mode, a function that gives the slopes of `f` in the two elements of `x`, and passes `x` itself."
const MODES = (
    forward = function (f, x)
        start = copy(x)
        return [only(autodiff(Forward, Const(f), Duplicated(copyto!(x, start), dx))) for dx in ([1.0, 0], [0, 1.0])]
    end,
    reverse = (f, x) -> (dx = zero(x); autodiff(Reverse, Const(f), Active, Duplicated(x, dx)); dx),
    batched = (f, x) -> collect(only(autodiff(Forward, Const(f), BatchDuplicated(x, ([1.0, 0.0], [0.0, 1.0]))))),
    split = function (f, x)
        argument = Duplicated(x, zero(x))
        forward, backward = autodiff_thunk(ReverseSplitWithPrimal, Const{typeof(f)}, Active, typeof(argument))
        backward(Const(f), argument, 1.0, first(forward(Const(f), argument)))
        return argument.dval
    end,
    split_forward = function (f, x)
        record, push = autodiff_thunk(ForwardSplit, Const{typeof(f)}, Duplicated, Duplicated{typeof(x)})
        tape, _ = record(Const(f), Duplicated(x, zero(x)))
        return [only(push(Const(f), Duplicated(x, dx), tape)) for dx in ([1.0, 0.0], [0.0, 1.0])]
    end,
)

const P = [2.0, 3.0]
const ROWS = [i == 9 ? P : [1.0, i] for i in 1:20_000]
const OPTIONS = Dict{Symbol, Any}(:p => P, :scale => 2.0)
const LIST = [[1.0, 1.0], P]
variable = P

is_refused(slopes, f) = occursin("shares memory", refusal(() -> slopes(f, copyto!(P, (2.0, 3.0)))))

read_global() = P[1]
read_variable() = (variable::Vector{Float64})[1]
@noinline read_row(rows, i) = rows[i][1]
"Calls `f()` by run-time dispatch, beside active data."
ask(f, x) = dispatched((_, g) -> g())(x[2], f)::Float64

"Gives `read()` while `x[1]` is squared."
@inline function while_squared(read::F, x) where {F}
    old = x[1]
    x[1] = old^2
    y = @noinline read()
    x[1] = old
    return y
end

squared_for_global(x) = while_squared(() -> ask(read_global, x), x)

@testset "a global that only a callee of run-time dispatch uses, $name" for (name, slopes) in pairs(MODES)
    @test is_refused(slopes, x -> (x[1] *= x[2]; ask(read_global, x)))
    @test is_refused(slopes, x -> (x[1] *= x[2]; ask(read_variable, x)))
    @test is_refused(slopes, x -> (dispatched(v -> P[1] = v)(x[2]^2); x[1]))
    @test is_refused(slopes, x -> ask(read_global, x) + squared_for_global(x))
    @test is_refused(slopes, x -> ask(read_global, x) + dispatched(squared_for_global)(x)::Float64)
    @test is_refused(slopes, x -> dispatched(y -> ask(read_global, y) + squared_for_global(y))(x)::Float64)
    @test slopes(x -> x[2] * ask(read_global, x) * ask(read_variable, x), copyto!(P, (2.0, 3.0))) == [0, 4]
    # Another array is written, or the write is undone before the global is used.
    @test slopes(x -> (x[1] *= x[2]; x[1] * ask(read_global, x)), [2.0, 3.0]) == [6, 4]
    undone = x -> dispatched(y -> while_squared(() -> y[1], y))(x)::Float64 * ask(read_global, x)
    @test slopes(undone, P) == [8, 0]
end

@testset "a global that is only read, and has a list or an untyped field, $name" for (name, slopes) in pairs(MODES)
    from_list, from_options = x -> (x[1] *= x[2]; LIST[2][1]), x -> (x[1] *= x[2]; (OPTIONS[:p]::Vector{Float64})[1])
    @test is_refused(slopes, from_list)
    @test is_refused(slopes, from_options)
    @test is_refused(slopes, x -> while_squared(() -> LIST[2][1], x))
end

@testset "the comparison with such a global allocates nothing" begin
    with_list(y, x) = (y .= x .* LIST[1]; nothing)
    with_options(y, x) = (y .= x .* (OPTIONS[:p]::Vector{Float64}); nothing)
    y, x = Duplicated(zeros(2), ones(2)), Duplicated(ones(2), zeros(2))
    @test allocations(autodiff, Forward, with_list, y, x) == 0
    @test allocations(autodiff, Forward, with_options, y, x) == 0
end

@testset "a write that is undone, $name" for (name, slopes) in pairs(MODES)
    @test is_refused(slopes, x -> while_squared(() -> ask(() -> read_row(ROWS, 9), x), x))
    @test is_refused(slopes, x -> while_squared(() -> dispatched(read_row)(ROWS, 9)::Float64, x))
    @test is_refused(slopes, x -> dispatched(sum)(x)::Float64 + while_squared(() -> x[1], ROWS[9]))
    @test is_refused(slopes, x -> while_squared(() -> P[1], dispatched(identity)(x)::Vector{Float64}))
    @test is_refused(slopes, x -> while_squared(() -> x[1], dispatched(_ -> P)(x[2])::Vector{Float64}))
    copied = x -> while_squared(() -> P[1], dispatched(copy)(x)::Vector{Float64}) * x[2]
    @test slopes(copied, copyto!(P, (2.0, 3.0))) == [0, 2]
end

@testset "a call without a derivative writes to the argument" begin
    @test is_refused(MODES.forward, x -> (dispatched(() -> (P[1] = 5.0; nothing))(); x[1]))
    @test is_refused(MODES.reverse, x -> (dispatched(rows -> (rows[9][1] = 5.0; nothing))(ROWS); x[1]))
end

@testset "the argument of an inner derivative" begin
    outer(inner) = (f, x) -> autodiff(Forward, t -> t * inner(f, x)[2], Duplicated(1.0, 1.0))
    with_global = x -> (x[1] *= x[2]; P[1])
    @test is_refused(outer(MODES.forward), with_global)
    @test is_refused(outer(MODES.reverse), with_global)
    @test only(outer(MODES.reverse)(x -> x[2] * P[1], copyto!(P, (2.0, 3.0)))) == 2
    through_constant(t) = only(autodiff(Forward, (s, p) -> (p[1] = s * t; P[1]), Duplicated(t, 1.0), Const(P)))
    @test gradient(Forward, through_constant, 2.0) == (1.0,)
end

@testset "changes that go to no shared memory" begin
    scale() = dispatched(sum)(LIST[1])::Float64
    @test MODES.reverse(x -> (pop!(x); x[1] * scale()), [2.0, 3.0]) == [2, 0]
    @test gradient(Reverse, x -> (reverse!(x); x[1][1] * scale()), [[1.0], [2.0]])[1] == [[0], [2]]
    given = [2.0, 3.0]
    head = view(given, 1:1)
    @test MODES.reverse(x -> (x[2] *= head[1]; dispatched(sum)(x)::Float64), given) == [1, 2]
    @test_throws "shares memory" MODES.reverse(x -> (x[1] *= x[2]; dispatched(sum)(x)::Float64 * head[1]), given)
end

const LAST = Ref(zeros(2))

@testset "the call itself stores or renames the argument, $name" for (name, slopes) in pairs(MODES)
    function stored(x)
        LAST[] = x
        x[1] *= x[2]
        y = ask(() -> LAST[][1], x)
        LAST[] = zeros(2)
        return y
    end
    function renamed(x)
        scale = dispatched(sum)(ignore_derivatives(x))::Float64 * dispatched(read_row)(ROWS, 3)::Float64
        x[1] *= scale
        return x[1]
    end
    @test slopes(stored, [2.0, 3.0]) == [3, 2]
    @test slopes(renamed, [2.0, 3.0]) == [5, 0]
end

@testset "a data set is not searched" begin
    renamed(x) = dispatched(sum)(ignore_derivatives(x))::Float64 * dispatched(read_row)(ROWS, 3)::Float64 * x[1]
    own_row(x) = ask(() -> read_row(ROWS, 9), x) * x[1]
    for f in (renamed, own_row)
        @test allocations(MODES.reverse, f, copyto!(P, (2.0, 3.0))) < 30_000
    end
end

@testset "memory that is shared and only read adds nothing to each call by run-time dispatch" begin
    many(x) = sum(_ -> ask(read_global, x) * x[1], 1:1000)
    @test allocations(MODES.reverse, many, P) < 1.2 * allocations(MODES.reverse, many, copy(P))
end

@testset "a closure, a constant argument and a global hold the parameters" begin
    p = copyto!(P, (2.0, 3.0))
    function loss(x, other)
        work = dispatched(similar)(x)::Vector{Float64}
        work .= dispatched(identity)(x)::Vector{Float64} .* p .* other.p
        work .*= ask(read_global, x)
        return sum(work)
    end
    @test gradient(Reverse, loss, p, Const((; p)))[1] == [8, 18]
    @test hvp(x -> x[1]^2 * ask(read_global, x), p, [1.0, 0.0]) == [4, 0]
end

@testset "a task comes to the global" begin
    in_task(x) = fetch(Threads.@spawn read_global() * x[2])::Float64
    @test MODES.reverse(in_task, copyto!(P, (2.0, 3.0))) == [0, 2]
    @test is_refused(MODES.reverse, x -> while_squared(() -> dispatched(in_task)(x)::Float64, x))
end

mutable struct Holder
    values::Vector{Float64}
end

const CURRENT = Ref(Holder(zeros(2)))
const HISTORY = Vector{Float64}[]

keep!(list) = (CURRENT[].values = ignore_derivatives(list); nothing)
keep_as_given!(list) = (CURRENT[].values = list; nothing)
@noinline keep_in!(holder, list) = (holder.values = ignore_derivatives(list); nothing)
@noinline clip_both!(a, b, list) = (a.values = ignore_derivatives(list); b.values[1] = 0; nothing)
@noinline clip_after!(a, b, list) = (keep_in!(a, list); b.values[1] = 0; nothing)
@noinline clip_element!(a, b, list) = (a[1] = ignore_derivatives(list); b[1][1] = 0; nothing)

"The sum of `2x`, after `change!(holder, 2x)` with a holder that `CURRENT` has too."
function with_holder(change!::F, x) where {F}
    list, holder = 2x, Holder(zeros(2))
    CURRENT[] = holder
    change!(holder, list)
    return sum(list)
end

@testset "a second name in a holder that has two variables, $name" for (name, slopes) in pairs(MODES)
    changes = (
        (holder, list) -> (dispatched(keep!)(list); holder.values[1] = 0),
        (holder, list) -> (dispatched(keep_as_given!)(ignore_derivatives(list)); holder.values[1] = 0),
        (holder, list) -> clip_both!(holder, holder, list),
        (holder, list) -> clip_after!(holder, holder, list),
        (_, list) -> (lists = [zeros(2)]; clip_element!(lists, lists, list)),
    )
    for change! in changes
        @test occursin("under their first name", refusal(() -> slopes(x -> with_holder(change!, x), [2.0, 3.0])))
    end
    only_read = (holder, list) -> (dispatched(keep!)(list); list[1] *= holder.values[2])
    @test slopes(x -> with_holder(only_read, x), [2.0, 3.0]) == [12, 2]
end

log_copy!(u) = (push!(HISTORY, copy(ignore_derivatives(u))); nothing)
log_itself!(u) = (push!(HISTORY, ignore_derivatives(u)); nothing)

function logged_steps(x, steps::Int)
    empty!(HISTORY)
    u, stages = copy(x), [zero(x), zero(x)]
    for i in 1:steps
        dispatched(log_copy!)(u)
        stages[mod1(i, 2)] .= u ./ steps
        u .+= stages[mod1(i, 2)]
    end
    return sum(u)
end

function kept_steps(x, steps::Int)
    empty!(HISTORY)
    u = copy(x)
    for _ in 1:steps
        dispatched(log_itself!)(u)
        u = u .+ u ./ steps
    end
    return sum(u)
end

@testset "$f has a logger, and a cost that is linear in the steps" for f in (logged_steps, kept_steps)
    for slopes in MODES
        @test slopes(x -> f(x, 4), [2.0, 3.0]) ≈ fill(1.25^4, 2)
    end
    cost(steps) = allocations(MODES.reverse, x -> f(x, steps), [2.0, 3.0])
    @test cost(4000) < 6 * cost(1000)
end

@testset "a second name that comes out of a fused call" begin
    function overwritten(x)
        y = 2x
        second = Base.inferencebarrier(ignore_derivatives)(y)
        count_positive = count(>(0), second)
        (second::Vector{Float64})[1] = 0.0
        return sum(y) * count_positive::Int
    end
    @test occursin("under their first name", refusal(() -> gradient(Reverse, overwritten, [1.0, 2.0])))
end
