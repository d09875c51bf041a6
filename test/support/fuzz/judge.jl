# Compares the derivatives of a program in several modes with the oracle's.

"A point at which a program is compared. With `shared`, `x` and `y` are one array."
struct Trial
    n::Int
    shared::Bool
    seed::Int
end

# The long one reaches the vector body of a loop, and its remainder.
const SHAPES = ((5, false), (37, false), (3, false), (19, true))
# A loop over cells of four elements still fills two vectors, and leaves a remainder.
const LONG_SHAPES = ((84, false), (72, true))

"A point, a direction or a gradient, of which `c` is used only in a point."
function random_input(trial::Trial, number::Int)
    rng = Xoshiro(100 * trial.seed + number)
    x, y, c = (2 .* rand(rng, trial.n) .- 1 for _ in 1:3)
    return (; x, y = trial.shared ? x : y, c, s = number == 0 && trial.n == 5 ? EXACT : 2 * rand(rng) - 1)
end

point(trial::Trial) = random_input(trial, 0)
direction(trial::Trial, k::Int) = random_input(trial, k)
"The seeds of `x` and `y` as outputs, and in `s` that of the result."
weights(trial::Trial, k::Int) = random_input(trial, DIRECTIONS + k)

inner_product(a, b) = dot(a.x, b.x) + (a.x === a.y ? 0 : dot(a.y, b.y)) + a.s * b.s

function instantiate(program::Expr, prelude::Module)
    home = Module()
    Core.eval(home, Expr(:using, Expr(:., fullname(prelude)...)))
    # The oracle runs each program only a few times.
    prelude === Oracle && Core.eval(home, :(Base.Experimental.@compiler_options compile = min))
    return Core.eval(home, program)
end

"The oracle's outputs, with the result in `s`, or `nothing` if it has doubts."
function expectation(f, trial::Trial)
    at, along = point(trial), ntuple(k -> direction(trial, k), DIRECTIONS)
    dual(value, slopes...) = Dual(value, slopes, 1.0)
    x, y = dual.(at.x, (v.x for v in along)...), dual.(at.y, (v.y for v in along)...)
    trial.shared && (y = x)
    c, IS_DOUBTFUL[], IS_NARROWED[] = Dual.(at.c), false, false
    s = Dual(@invokelatest f(x, y, c, dual(at.s, (v.s for v in along)...), trial.n))
    is_sound = !IS_DOUBTFUL[] && length(x) == length(y) == length(c) == trial.n
    return is_sound ? (; x, y, c, s, tolerance = IS_NARROWED[] ? 1.0e-5 : 1.0e-10) : nothing
end

"The trials at which the oracle is sure, with its outputs."
function expectations(f, shapes::Tuple)
    found = []
    for (n, shared) in shapes, seed in 1:3
        expected = expectation(f, Trial(n, shared, seed))
        expected === nothing || (push!(found, Trial(n, shared, seed) => expected); seed > 1 && break)
    end
    return found
end

# What follows is not compiled again for each program.
@nospecialize

annotate(value, lanes::Tuple) = length(lanes) == 1 ? Duplicated(value, only(lanes)) : BatchDuplicated(value, lanes)
arrays(at, lanes) = (annotate(at.x, map(v -> v.x, lanes)), annotate(at.y, map(v -> v.y, lanes)), Const(at.c))
listed(results::Tuple) = Core.svec(results...)
lanes_of(result, width::Int) = width == 1 ? (result,) : result
with_results(lanes, results) = map((lane, s) -> (; lane.x, lane.y, s), lanes, lanes_of(results, length(lanes)))

# Each of these runs a derivative at `at`, and gives the result and the lanes afterwards.

function forward(f, at, lanes, n)
    args = (arrays(at, lanes)..., annotate(at.s, map(v -> v.s, lanes)), Const(n))
    slopes, value = autodiff(ForwardWithPrimal, Const(f), length(lanes) == 1 ? Duplicated : BatchDuplicated, args...)
    return value, with_results(lanes, slopes)
end

function split_forward(f, at, lanes, n)
    args = (arrays(at, lanes)..., annotate(at.s, map(v -> v.s, lanes)), Const(n))
    record, push = listed(autodiff_thunk(ForwardSplit, Const{typeof(f)}, Duplicated, map(typeof, args)...))
    tape, value = listed(record(Const(f), args...))
    return value, with_results(lanes, only(overwritten(at, push, Const(f), args..., tape)))
end

function combined_reverse(f, at, lanes, n)
    # The seed of the result is one, so the others are scaled to match.
    (; x, y, s) = only(lanes)
    scale!(factor) = (x .*= factor; x === y || (y .*= factor))
    scale!(1 / s)
    slopes, value = autodiff(ReverseWithPrimal, Const(f), Active, arrays(at, lanes)..., Active(at.s), Const(n))
    scale!(s)
    return value, with_results(lanes, s * slopes[4])
end

"A program whose loops cannot be checkpointed runs again without that."
function checkpointed_reverse(f, at, lanes, n)
    arrays = [at.x, at.y, at.c, only(lanes).x, only(lanes).y]
    saved = map(copy, arrays)
    result = with_least_budget(() -> combined_reverse(f, at, lanes, n))
    result === nothing || return result
    foreach(copyto!, arrays, saved)
    return combined_reverse(f, at, lanes, n)
end

function split_reverse(f, at, lanes, n)
    args = (arrays(at, lanes)..., Active(at.s), Const(n))
    augmented, backward = listed(autodiff_thunk(ReverseSplitWithPrimal, Const{typeof(f)}, Active, map(typeof, args)...))
    tape, value, _ = listed(augmented(Const(f), args...))
    seeds = length(lanes) == 1 ? only(lanes).s : map(v -> v.s, lanes)
    slopes = overwritten(at, backward, Const(f), args..., seeds, tape)
    return value, with_results(lanes, slopes[1][4])
end

"Calls `sweep` while the arrays hold NaNs."
function overwritten(at, sweep, args...)
    saved = map(copy, (at.x, at.y, at.c))
    foreach(a -> fill!(a, NaN), (at.x, at.y, at.c))
    result = sweep(args...)
    foreach(copyto!, (at.x, at.y, at.c), saved)
    return result
end

"The name, the function and the width of each derivative that is taken of the program with this seed."
modes_for(seed::Integer) = [
    isodd(seed) ? ("batched forward", forward, 3) : ("forward", forward, 1),
    ("reverse", combined_reverse, 1),
    ("checkpointed reverse", checkpointed_reverse, 1),
    seed % 8 == 1 ?
        ("split forward", split_forward, 1) :
        isodd(seed) ? ("split reverse", split_reverse, 1) : ("batched split reverse", split_reverse, 2),
]

"What [`judge`](@ref) takes for a seed of either family of programs."
general_case(seed::Integer) = (random_program(seed), modes_for(seed), SHAPES)
updates_case(seed::Integer) = (
    random_updates(seed),
    [("forward", forward, 1), ("reverse", combined_reverse, 1)],
    LONG_SHAPES,
)

"""
Runs one derivative, and gives its entries of the matrix `weights' * Jacobian * directions`, with
NaN for the others. Throws if the program's own results are wrong.
"""
function products(derivative, width::Int, f, trial::Trial, expected)
    is_forward, at = derivative in (forward, split_forward), point(trial)
    given, other = is_forward ? (direction, weights) : (weights, direction)
    value, lanes = @invokelatest derivative(f, at, ntuple(k -> given(trial, k), width), trial.n)
    for (found, wanted) in zip([at.x; at.y; at.c; value], [expected.x; expected.y; expected.c; expected.s])
        abs(found - wanted.value) <= expected.tolerance * (1 + abs(found) + wanted.size) ||
            error("an output is $found, not $(wanted.value)")
    end
    matrix = [k <= width ? inner_product(lanes[k], other(trial, j)) : NaN for j in 1:DIRECTIONS, k in 1:DIRECTIONS]
    all(isfinite, matrix[:, 1:width]) || error("a derivative is not finite")
    return is_forward ? matrix : permutedims(matrix)
end

"""
    judge(program, modes, shapes = SHAPES)

`:agreed`, `:unfit` if the oracle cannot judge the program, or else `mode name => what went wrong`.
Each mode is compared with the oracle and with the modes before it.
"""
function judge(program::Expr, modes::Vector, shapes::Tuple = SHAPES)
    trials = try
        expectations(instantiate(program, Oracle), shapes)
    catch failure
        failure isa InterruptException && rethrow()
        []
    end
    isempty(trials) && return :unfit
    f = instantiate(program, Plain)
    for (trial, expected) in trials
        sums = [inner_product(weights(trial, j), expected) for j in 1:DIRECTIONS]
        tolerance = expected.tolerance * (1 + sum(output -> output.size, [expected.x; expected.y; expected.s]))
        results = ["the oracle" => [sums[j].slopes[k] for j in 1:DIRECTIONS, k in 1:DIRECTIONS]]
        for (name, derivative, width) in modes
            found = try
                products(derivative, width, f, trial, expected)
            catch failure
                failure isa InterruptException && rethrow()
                return name => "$(nameof(typeof(failure))): $(sprint(showerror, failure)) at $trial"
            end
            for (other, wanted) in results
                any(>(tolerance), abs.(found - wanted)) &&
                    return name => "wrong: $found, but $other has $wanted at $trial"
            end
            push!(results, name => found)
        end
    end
    return :agreed
end

@specialize
