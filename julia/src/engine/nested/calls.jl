# Nested derivatives: what happens when differentiated code calls `autodiff` or a thunk.
#
# The outer derivative never differentiates the inner one's code. `api/nested.jl` turns each sweep of the inner
# derivative into a primitive, whose operands are the inner `primals` and `shadows`. As for any boxed call, those have
# shadows for the outer lanes. Here they are regrouped as the lanes of one derivative for all levels, and the function
# is differentiated afresh:
#
#                       inner primals    inner shadow 1
#     value             x                x_b                   =>    components (x, x_a, x_b, x_ab)
#     outer lane 1      x_a              x_ab
#
# In general, outer lane `o` of the inner shadow `j` is lane `o + (1 + outer width) * j` of the whole, where zero stands
# for the value. The result is split up again in the same way. At most one level may be in reverse mode, and
# `checkpoints/inner_gradient.jl` turns a gradient inside another into that form.

"The most lanes, since compile time grows with their number. A batch of eight inside a batch of eight has eighty."
const MAX_NESTED_LANES = 255

const ROUNDING_ERRORS = Refusal(
    "`ForwardError` is nested with another derivative.",
    "Use `Forward`, or bound the errors of a derivative that is written out.",
)

const SPLIT_FORWARD = Refusal(
    "`ForwardSplit` is nested with another derivative.",
    "Use `Forward`, with `BatchDuplicated` for several tangents.",
)

const REVERSE_IN_REVERSE = Refusal(
    "A derivative in reverse mode is nested in another in reverse mode.",
    "Use `Forward` for one of them. With only two levels, the inner may also be `gradient`, or `autodiff` without a batch.",
)

const OTHER_LEVEL = Refusal(
    "The two sweeps of a split derivative do not run inside the same outer derivative.",
    "Call both thunks from the function that is differentiated, or neither.",
)

"The `Nesting` with the levels of `config` inside those of `outer`, or a `Refusal`."
Base.@assume_effects :foldable function inside(
    @nospecialize(outer::Nesting),
    @nospecialize(config::Config),
    is_reverse::Bool,
)
    mode, C, is_guarded = typeof(outer).parameters
    mode === :error && return ROUNDING_ERRORS
    mode === :split && is_reverse && return REVERSE_IN_REVERSE
    levels = append!(levels_of(C.instance, mode === :split), levels_of(config, is_reverse))
    filter!(level -> level.width > 0, levels)
    lane_count(levels) <= MAX_NESTED_LANES ||
        return Refusal(
            "These nested derivatives need $(lane_count(levels)) shadows of each value, and the limit is $MAX_NESTED_LANES.",
            "Use narrower batches, such as `chunk = Val(1)` in `jacobian`, or fewer levels.",
        )
    return Nesting(
        levels,
        strong_zero(config) || strong_zero(C.instance),
        check_nan(config) || check_nan(C.instance),
        is_guarded,
    )
end

"An operand, or for a `lane` above zero its shadow."
component(operands::Operands, i::Int, lane::Int) = lane == 0 ? operands[i] : operands.lanes[lane][i]

"Runs the first sweep for all levels. The operands are `primitive, config, primals, shadows`, of the inner derivative."
function start_nested(
    inner::Nesting,
    tape::Tape,
    operands::Operands,
    primals::Primals,
    ::Shadows,
) where {Primals, Shadows}
    components = ntuple(Val(1 + batch_size(inner))) do position
        @noinline
        j, lane = divrem(position - 1, 1 + length(operands.lanes))
        j == 0 && return component(operands, 3, lane)::Primals
        return map(primals, component(operands, 4, lane)::Shadows) do x, dxs
            return dxs === nothing ? constant_shadow(tape, x, position - 1) : dxs[j]
        end::Primals
    end
    is_constant = map(isnothing, operands[4]::Shadows)
    return start_components(inner, tape, components, Val(map(Returns(true), primals)), Val(is_constant))
end

"The adjoints of the inner `shadows` in one outer `lane`. The shadows of an inner batch are `step` lanes apart."
function inner_adjoints(shadows::Tuple, adjoints::Tuple, lane::Int, step::Int)
    by_shadow = by_argument(adjoints, adjoints[1], Val(map(!isnothing, shadows)))
    return map(shadows, by_shadow) do dxs, all
        dxs === nothing && return nothing
        return ntuple(j -> all[lane + step * j], Val(length(dxs)))
    end
end

"""
Regroups the components of a result as the primitive returns them. Its value is a `BoxList` of the inner derivative's
result and shadows, after `first` if that is given. Each outer lane has such a list as its shadow.
"""
function outer_lists(site::BoxedSite, result::Core.SimpleVector, first::Union{Nothing, Suspended})
    step, start = 1 + site.width, Int(first !== nothing)
    lists = Vector{Any}(undef, step)
    for lane in 1:step
        list = lists[lane] = BoxList(undef, start + length(result) ÷ step)
        first === nothing || (list[1] = first)
        for j in 1:(length(list) - start)
            list[start + j] = result[lane + step * (j - 1)]
        end
    end
    return Core.svec(lists...)
end

"Readies the outer `tape` for an inner derivative."
function prepare_nesting!(tape::Tape)
    # A temporary shadow of the inner level may become a result of the outer function, so it must not be reused.
    tape.reuses_shadows = false
    # The additions to boxes here are not atomic, so tasks must be reversed one at a time, as they are for a rule.
    tape.in_task && (tape.shared.has_rules_in_tasks = true)
    return nothing
end

function inner_shared(site::BoxedSite, tape::Tape, width::Int, order::TaskOrder)
    prepare_nesting!(tape)
    return Shared(tape.shared, site.width, width, order)
end

const NestedCall = Union{Primitive{:forward_sweep}, Primitive{:augmented_sweep}, Primitive{:reverse_sweep}}

# This is the only run-time dispatch. `nested_call` is compiled for the types of the inner call.
function primitive_call(primitive::NestedCall, site, tape, operands)
    is_recording(tape) && refuse(site, SPLIT_FORWARD)
    return nested_call(primitive, Nesting(site), site, tape, operands, operands[2], operands[3], operands[4])
end

function nested_call(
    ::Primitive{:forward_sweep},
    outer::Nesting,
    site,
    tape,
    operands,
    config::Config,
    primals::Tuple,
    shadows::Tuple,
)
    inner = inside(outer, config, false)
    inner isa Refusal && refuse(site, inner)
    function deliver(adjoints::Tuple, lane::Int)
        boxes = Core.svec(component(operands, 3, lane), component(operands, 4, lane))
        add_adjoint!(boxes, 1, adjoints[lane])
        return add_adjoint!(boxes, 2, inner_adjoints(shadows, adjoints, lane, 1 + site.width))
    end
    result = with_shared(tape, inner_shared(site, tape, batch_size(inner), tape.shared.order), is_reversed(outer)) do
        started = start_nested(inside(outer, config, false), tape, operands, primals, shadows)
        is_reversed(outer) && push!(tape.pullbacks, SweepPullback(outer, deliver, started))
        return started.result
    end
    return outer_lists(site, throw_if_thrown(site, tape, result), nothing)
end

"What a `Suspended` holds if its first sweep ran inside another derivative."
struct NestedSweep{S <: StartedComponents}
    started::S
    # These two identify the outer derivative, inside which the second sweep must run too.
    tasks::IdDict{Task, Any}
    width::Int
end

function nested_call(
    ::Primitive{:augmented_sweep},
    outer::Nesting,
    site,
    tape,
    operands,
    config::Config,
    primals::Tuple,
    shadows::Tuple,
)
    inner = inside(outer, config, true)
    inner isa Refusal && refuse(site, inner)
    own = acquire_tape()
    own.shared = inner_shared(site, tape, batch_size(inner), own.own_shared.order)
    started = try
        start_nested(inner, own, operands, primals, shadows)
    finally
        tape.is_broken |= own.is_broken
    end
    suspended = Suspended(own, started.sweep, NestedSweep(started, tape.shared.tasks, site.width))
    return outer_lists(site, throw_if_thrown(site, tape, started.result), suspended)
end

# The result is `shadows`, with the adjoints of their inline floats added.
function nested_call(
    ::Primitive{:reverse_sweep},
    ::Nesting,
    site,
    tape,
    operands,
    suspended::Suspended,
    seeds::Tuple,
    shadows::Tuple,
)
    nested = suspended.nested
    (nested isa NestedSweep && nested.width == site.width && nested.tasks === tape.shared.tasks) ||
        refuse(site, OTHER_LEVEL)
    return finish_nested(nested, suspended.tape, operands, seeds, shadows)::Core.SimpleVector
end

function finish_nested(
    (; started, width)::NestedSweep,
    tape::Tape,
    operands::Operands,
    ::Seeds,
    shadows::Shadows,
) where {Seeds, Shadows}
    for lane in 0:width, (j, seed) in enumerate(component(operands, 3, lane)::Seeds)
        add_adjoint!(started.result, 1 + lane + (1 + width) * j, seed)
    end
    adjoints = finish_components(tape, started)
    release_tape(tape)
    updated(lane::Int) = add_inline(
        component(operands, 4, lane)::Shadows,
        inner_adjoints(shadows, adjoints, lane, 1 + width),
    )
    return Core.svec(Any[updated(lane) for lane in 0:width]...)
end

# The operands are `primitive, f, args...`, where `f` is linear and only moves or clears floats.
function primitive_call(::Primitive{:each_lane}, site, tape, operands)
    f = operands[2]
    site.mode === :forward ||
        refuse(
            site,
            "Make a new shadow with `make_zero`, or give its fields and elements concrete types.",
            "Only forward mode can follow the clearing of a shadow that holds floats in boxes.",
        )
    return selected(boxes -> f(boxes[3:end]...), tape, operands)
end

(::Primitive{:each_lane})(f, args...) = f(args...)

# Code on the way to a throw is not differentiated, and calls the primitive itself. The sweep then has no outer level.
(primitive::NestedCall)(args...) = run_alone(box_list(Any[primitive, args...]))

function run_alone(values::BoxList)
    config, tape = Config{0, false, false, (), false}(), Tape()
    site = BoxedSite(config, 0, :forward, nothing, false, String[])
    values[2] isa Suspended && (tape.shared = values[2].tape.shared.outer::Shared)
    return primitive_call(values[1], site, tape, Operands(values, BoxList[]))[1]
end
