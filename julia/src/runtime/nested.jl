# Derivatives that differentiated code takes.
#
# The outer derivative never sees the inner one's code. The function is differentiated afresh for all
# levels at once, with a lane for each mixed derivative. The lanes of the outer levels come first, so
# lane `o` of the inner level's shadow `j` is lane `o + (1 + outer width) * j` of the whole.

"Compile time grows with the lanes, and eight by eight has eighty."
const MAX_NESTED_LANES = 255

"A site of the same call for other levels."
function site_for(site::BoxedSite, levels::Vector{Level}, strong::Bool, checked::Bool)
    mode = any(level -> level.is_reverse, levels) ? :split : :forward
    config = Config(levels, strong, checked)
    return BoxedSite(
        config,
        lane_count(levels),
        mode,
        nothing,
        site.is_guarded,
        site.frames,
    )
end

levels_of(site::BoxedSite) = site.width == 0 ?
    Level[] :
    levels_of(site.config, site.mode === :split)

"The site for the levels of `site` and, inside them, those of `config`."
function nested_site(site::BoxedSite, @nospecialize(config::Config), is_reverse::Bool)
    site.mode === :error && refuse(site, ROUNDING_ERRORS.hint, ROUNDING_ERRORS.message)
    is_reverse &&
        site.mode === :split &&
        refuse(
            site,
            "Use `Forward` for the inner or the outer derivative. For a Hessian, call `hvp` or `hessian`.",
            "A derivative in reverse mode is nested in another in reverse mode.",
        )
    levels = append!(levels_of(site), levels_of(config, is_reverse))
    lane_count(levels) <= MAX_NESTED_LANES ||
        refuse(
            site,
            "Use narrower batches, such as `chunk = Val(1)` in `jacobian`, or fewer levels.",
            "These nested derivatives need ",
            lane_count(levels),
            " shadows of each value, and the limit is ",
            MAX_NESTED_LANES,
            ".",
        )
    strong, checked = strong_zero(config) || strong_zero(site.config),
        check_nan(config) || check_nan(site.config)
    return site_for(site, levels, strong, checked)
end

const ROUNDING_ERRORS = Refusal(
    "`ForwardError` is nested with another derivative.",
    "Use `Forward`, or bound the errors of a derivative that is written out.",
)

"A pullback that has those before it run with another `Shared`."
struct UseShared
    shared::Shared
end

((; shared)::UseShared)(tape::Tape) = (tape.shared = shared; nothing)

"Runs `body` with `shared` in place of the tape's, and its pullbacks too if it `is_reversed`."
function with_shared(body::F, tape::Tape, shared::Shared, is_reversed::Bool) where {F}
    before, tape.shared = tape.shared, shared
    is_reversed && push!(tape.pullbacks, UseShared(before))
    try
        return body()
    finally
        is_reversed && push!(tape.pullbacks, UseShared(shared))
        tape.shared = before
    end
end

"A call with typed arguments whose first sweep has run."
struct Sweep
    levels::Vector{Level}
    job::Job
    primals::Tuple
    shadows::Tuple
    # The `Outcome`s of the result's shadows.
    seeds::Tuple
    world::UInt
    # The boxes of the result and of its shadows.
    result::Core.SimpleVector
end

"Calls a function, and returns what it throws as a `Thrown`."
struct CatchAll end

function (::CatchAll)(f::F, args::Vararg{Any, N}) where {F, N}
    try
        return call_first((f, args...))
    catch exception
        return Thrown(exception)
    end
end

"Keeps a type wrapped on its way through `CatchAll`."
guarded_argument(@nospecialize(x)) = x isa TypeArgument ? TypeArgument{x}() : x

"""
Runs the first sweep of `values[1](values[2:end]...)`. Each entry of `shadows` is `nothing`, or a vector
with a box for each lane of `site`. `caller` is as for a `Job`.
"""
function first_sweep(
    site::BoxedSite,
    tape::Tape,
    values::Vector{Any},
    shadows::Vector{Any},
    @nospecialize(caller),
)::Sweep
    levels = levels_of(site)
    start(lane::Int, @nospecialize(box)) = holds_adjoints(levels, lane) ?
        zero_inline(box) :
        box
    lanes(::Nothing) = nothing
    lanes(boxes::Vector{Any}) = Tuple(
        Any[start(lane, boxes[lane]) for lane in eachindex(boxes)]
    )
    primals, given = Tuple(values), Tuple(Any[lanes(boxes) for boxes in shadows])
    if site.is_guarded
        primals, given = (CatchAll(), Any[guarded_argument(x) for x in values]...),
            (nothing, given...)
        caller isa Tuple && (caller = (false, caller...))
    end
    job = (Job{site.mode, typeof(site.config), Any, true, caller}::DataType).instance
    y, dys = try
        run_sweeps(job, tape, primals, given, Box(nothing), false)::Tuple
    catch
        tape.is_broken = true
        rethrow()
    end
    result = Core.svec(
        (y::Outcome{Any}).value,
        Any[(dy::Outcome{Any}).value for dy in dys]...
    )
    return Sweep(levels, job, primals, given, dys, Base.tls_world_age(), result)
end

"Calls `deliver(position, lane, adjoint)` with the adjoint of each argument that holds floats inline."
function second_sweep(deliver::F, tape::Tape, sweep::Sweep) where {F}
    (; job, primals, shadows) = sweep
    reversed = Base.invoke_in_world(
        sweep.world,
        run_sweeps,
        job,
        tape,
        primals,
        shadows,
        Box(sweep.seeds),
        true,
    )
    skipped = Int(primals[1] isa CatchAll)
    for (i, adjoints) in enumerate(collect(Any, (reversed::Reversed).shadows))
        (adjoints !== nothing && has_inline_floats(typeof(adjoints[1]))) || continue
        for lane in 1:nfields(adjoints)
            holds_adjoints(sweep.levels, lane) &&
                deliver(i - skipped, lane, getfield(adjoints, lane))
        end
    end
    return nothing
end

"Throws what the function has thrown, with its shadows for the lanes of `site`."
function throw_if_thrown(site::BoxedSite, tape::Tape, result::Core.SimpleVector)
    result[1] isa Thrown || return nothing
    count = min(length(result), 1 + site.width)
    boxes = Core.svec(Any[(result[i]::Thrown).exception for i in 1:count]...)
    remember_exception!(tape, widened(tape.shared, boxes, site.width))
    throw(boxes[1])
end

"""
The values and the shadows for `first_sweep`. From position `first` on, the operands are the values and
then the inner shadows of those that `is_active` flags.
"""
function nested_arguments(
    site::BoxedSite,
    inner::BoxedSite,
    tape::Tape,
    operands::Operands,
    first::Int,
    @nospecialize(is_active::Tuple),
)
    values, shadows, next = Any[], Any[], first + length(is_active)
    for i in 1:length(is_active)
        x, boxes = operands[first + i - 1],
            Any[lane[first + i - 1] for lane in operands.lanes]
        while length(boxes) < inner.width && holds_floats(typeof(x))
            is_active[i]::Bool ||
                (push!(boxes, temporary_shadow(tape, x, length(boxes) + 1)); continue)
            push!(boxes, operands[next])
            foreach(lane -> push!(boxes, lane[next]), operands.lanes)
            next += 1
        end
        push!(values, x)
        push!(shadows, holds_floats(typeof(x)) ? boxes : nothing)
    end
    return values, shadows
end

"Starts the call that the operands `primitive, config, flags, values..., shadows...` describe."
function start_nested(site::BoxedSite, inner::BoxedSite, tape::Tape, operands::Operands)
    is_active = operands[3]::Tuple
    values, shadows = nested_arguments(site, inner, tape, operands, 4, is_active)
    return first_sweep(inner, tape, values, shadows, map(!, is_active)), shadows
end

"A `BoxList` with `prefix` and then the components of `boxes` that the inner level sees, and its shadows."
function outer_lists(site::BoxedSite, boxes, @nospecialize(prefix...))::Core.SimpleVector
    step = 1 + site.width
    list(lane::Int) = box_list(Any[
        prefix...,
        Any[boxes[i] for i in (1 + lane):step:length(boxes)]...
    ])
    return Core.svec(Any[list(lane) for lane in 0:(site.width)]...)
end

function inner_shared(site::BoxedSite, inner::BoxedSite, tape::Tape)
    # What is a temporary shadow to the inner level may be a result of the outer function.
    tape.reuses_shadows = false
    # Adjoints are added to boxes one at a time, as they are for a rule.
    tape.in_task && (tape.shared.has_rules_in_tasks = true)
    return Shared(tape.shared, site.width, inner.width)
end

struct SweepPullback{Deliver}
    deliver::Deliver
    sweep::Sweep
end

((; deliver, sweep)::SweepPullback)(tape::Tape) = second_sweep(deliver, tape, sweep)

function primitive_call(::Primitive{:forward_sweep}, site, tape, operands)
    inner, is_reversed = nested_site(site, operands[2], false), site.mode === :split
    result = with_shared(tape, inner_shared(site, inner, tape), is_reversed) do
        sweep, shadows = start_nested(site, inner, tape, operands)
        deliver(i::Int, lane::Int, @nospecialize(adjoint)) = seed!(
            Box(shadows[i][lane]),
            adjoint,
        )
        is_reversed && push!(tape.pullbacks, SweepPullback(deliver, sweep))
        return sweep.result
    end
    throw_if_thrown(site, tape, result)
    return outer_lists(site, result)
end

"What a `Suspended` holds if its first sweep ran inside another derivative."
struct NestedSweep
    sweep::Sweep
    # Of the outer derivative, which must run the second sweep too.
    tasks::IdDict{Task, Any}
    width::Int
end

function primitive_call(::Primitive{:augmented_sweep}, site, tape, operands)
    inner, own = nested_site(site, operands[2], true), acquire_tape()
    own.shared = inner_shared(site, inner, tape)
    sweep, _ = try
        start_nested(site, inner, own, operands)
    catch
        tape.is_broken = true
        rethrow()
    end
    throw_if_thrown(site, tape, sweep.result)
    suspended = Suspended(
        own,
        sweep.world,
        NestedSweep(sweep, tape.shared.tasks, site.width),
    )
    return outer_lists(site, sweep.result, suspended)
end

const OTHER_LEVEL = Refusal(
    "The two sweeps of a split derivative do not run inside the same outer derivative.",
    "Call both thunks from the function that is differentiated, or neither.",
)

# The operands are `primitive, suspended, count, seeds..., shadows...`. The result has the shadows again,
# with the adjoints of their inline floats added.
function primitive_call(::Primitive{:reverse_sweep}, site, tape, operands)
    suspended, seed_count, step = operands[2]::Suspended, operands[3]::Int, 1 + site.width
    nested = suspended.nested
    (
        nested isa NestedSweep &&
            nested.width == site.width &&
            nested.tasks === tape.shared.tasks
    ) ||
        refuse(site, OTHER_LEVEL.hint, OTHER_LEVEL.message)
    sweep, components = nested.sweep, BoxList[operands.values, operands.lanes...]
    for j in 1:seed_count, (o, boxes) in enumerate(components)
        seed!(Box(sweep.result[o + step * j]), boxes[3 + j])
    end
    lists = BoxList[boxes[(4 + seed_count):end] for boxes in components]
    is_active = [
        !flag
        for flag in typeof(sweep.job).parameters[5]
    ][(1 + (sweep.primals[1] isa CatchAll)):end]
    inner_width = length(sweep.result) ÷ step - 1
    second_sweep(suspended.tape, sweep) do i::Int, lane::Int, @nospecialize(adjoint)
        is_active[i] || return nothing
        list, position = lists[1 + lane % step],
            inner_width * count(is_active[1:(i - 1)]) + lane ÷ step
        list[position] = add_inline(list[position], adjoint)
        return nothing
    end
    release_tape(suspended.tape)
    return Core.svec(lists...)
end

# The operands are `primitive, f, args...`, where `f` is linear and only moves or clears floats.
function primitive_call(::Primitive{:each_lane}, site, _, operands)
    f = operands[2]
    site.mode === :forward ||
        refuse(
            site,
            "Make a new shadow with `make_zero`, or give its fields and elements concrete types.",
            "Only forward mode can follow the clearing of a shadow that holds floats in boxes.",
        )
    return each_operand(boxes -> f(boxes[3:end]...), operands)
end

(::Primitive{:each_lane})(f, args...) = f(args...)

"On the way to a throw nothing is differentiated, so a sweep runs with no outer level."
function run_alone(@nospecialize(primitive::Primitive), @nospecialize(args::Tuple))
    site = BoxedSite(
        Config{0, false, false, (), false}(),
        0,
        :forward,
        nothing,
        false,
        String[],
    )
    tape, operands = Tape(), Operands(box_list(Any[primitive, args...]), BoxList[])
    args[1] isa Suspended && (tape.shared = args[1].tape.shared.outer::Shared)
    return primitive_call(primitive, site, tape, operands)[1]
end

for name in (:forward_sweep, :augmented_sweep, :reverse_sweep)
    @eval (primitive::$(Primitive{name}))(args...) = run_alone(primitive, args)
end
