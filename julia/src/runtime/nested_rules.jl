# Rules in nested derivatives. A call gets the rule of the innermost level, and the outer levels
# differentiate that rule's body like any other code.

"The callee of a `BoxedSite` that has a rule and several levels."
struct NestedRule <: RuleCallee
    # The call as the innermost level sees it, and as the others do.
    inner::BoxedSite
    outer::BoxedSite
    # Which operands have shadows at any level.
    active::Vector{Bool}
end

active_operands(rule::NestedRule) = rule.active

"`flags` has those of the operands for all levels, and then for the innermost."
function NestedRule(site::BoxedSite, flags::Vector{Bool}, overwritten::Vector{Bool})
    levels, count, strong = levels_of(site), length(overwritten), strong_zero(site.config)
    config = Config(Level[pop!(levels)], strong, false)
    mode, later = last(levels_of(site)).is_reverse ?
        (:split, Tuple(overwritten)) :
        (:forward, ())
    shape = (
        RuleShape{mode, typeof(config), Tuple(flags[(count + 1):end]), later}::DataType
    ).instance
    inner = BoxedSite(config, batch_size(config), mode, shape, site.is_guarded, site.frames)
    return NestedRule(
        inner,
        site_for(site, levels, strong, check_nan(site.config)),
        flags[1:count],
    )
end

"`middle` is the return activity, or the seed and the tape. A type in it is wrapped."
function apply_rule(
    rule::R,
    config,
    keywords,
    middle::Tuple,
    f,
    args::Vararg{Any, N},
) where {R, N}
    return rule(
        config,
        f,
        unwrap_type(middle[1]),
        Base.tail(middle)...,
        args...;
        keywords...,
    )
end

"The position of `keywords` in a call of `apply_rule`, counting the function. The annotations follow `middle`."
const KEYWORDS_POSITION = 4

"Gives what a forward rule returns, its value and its shadows. Each has a box for the outer level's adjoint."
apply_forward_rule(args::Vararg{Any, N}) where {N} = boxed_parts(apply_rule(args...))

boxed_parts(y) = (Box(y), Box(y))
boxed_parts(y::Duplicated) = (Box(y), Box(y.val), Box(y.dval))
boxed_parts(y::BatchDuplicated) = (Box(y), Box(y.val), map(Box, y.dval)...)

"For the values and for each outer lane, the operands as the innermost level sees them."
function inner_operands(rule::NestedRule, all::Core.SimpleVector)
    count, step = length(rule.active), 1 + rule.outer.width
    part(lane::Int) = Core.svec(
        Any[
            all[(lane + step * j) * count + i]
            for j in 0:(rule.inner.width)
            for i in 1:count
        ]...
    )
    return Core.SimpleVector[part(lane) for lane in 0:(step - 1)]
end

"The inverse, for results."
function interleaved(parts::Vector{Core.SimpleVector})
    return Core.svec(Any[part[j] for j in 1:length(parts[1]) for part in parts]...)
end

"Runs a call at the outer levels. `deliver` is as for `second_sweep`."
function outer_call(
    deliver::F,
    outer::BoxedSite,
    tape::Tape,
    values::Vector{Any},
    shadows::Vector{Any},
) where {F}
    is_reversed = outer.mode === :split
    return with_shared(tape, narrowed(tape.shared, outer.width), is_reversed) do
        sweep = first_sweep(outer, tape, values, shadows, :rule)
        is_reversed && push!(tape.pullbacks, SweepPullback(deliver, sweep))
        return sweep.result
    end
end

"The values and the shadows of a call of `apply`. `calls` and `middles` have the values and each outer lane."
function rule_arguments(
    nested::NestedRule,
    @nospecialize(apply),
    @nospecialize(rule),
    calls::Vector{Any},
    middles::Vector{Any},
)
    call, lanes = calls[1], 2:length(calls)
    skipped = length(nested.active) - length(call.annotated)
    values = Any[
        apply,
        rule,
        rule_config(call),
        call.keywords,
        middles[1],
        call.annotated...,
    ]
    keywords = skipped > 0 && nested.active[2] ?
        Any[calls[lane].keywords for lane in lanes] :
        nothing
    shadows = Any[nothing, nothing, nothing, keywords, middles[lanes]]
    for i in 1:length(call.annotated)
        push!(
            shadows,
            nested.active[skipped + i] ?
                Any[calls[lane].annotated[i] for lane in lanes] :
                nothing,
        )
    end
    foreach(
        i -> holds_floats(typeof(values[i])) || (shadows[i] = nothing),
        eachindex(values),
    )
    return values, shadows
end

function nested_rule_call(
    site::BoxedSite,
    tape::Tape,
    nested::NestedRule,
    all::Core.SimpleVector,
)
    (; inner, outer) = nested
    parts = inner_operands(nested, all)
    any(active_operands(inner.callee)) || return outer_only_call(site, tape, nested, parts)
    calls = Any[
        Core._apply_iterate(iterate, RuleCall, Core.svec(inner.callee), part)
        for part in parts
    ]
    call, rule = calls[1], rule_for(calls[1])
    rule === nothing && return body_call(site, tape, Operands(site, all))
    isempty(call.keywords) || check_keywords(inner, parts[1], call)
    apply = inner.mode === :split ? apply_rule : apply_forward_rule
    middles = fill!(similar(calls), (wrap_type(return_activity(call)),))
    returned = outer_call(
        outer,
        tape,
        rule_arguments(nested, apply, rule, calls, middles)...,
    ) do position, lane, adjoint
        return deliver_annotation!(nested, parts[1 + lane], call, position, adjoint)
    end
    throw_if_thrown(site, tape, returned)
    results = inner.mode === :split ?
        augmented_results(nested, tape, rule, calls, parts, returned) :
        forward_results(nested, tape, call, returned)
    result_kind(call) === Const || return interleaved(results)
    return widened(
        tape.shared,
        Core.svec(Any[result[1] for result in results]...),
        site.width,
    )
end

"Adds the outer adjoint of an argument of a forward rule to the boxes that the argument was made of."
function deliver_annotation!(
    nested::NestedRule,
    boxes::Core.SimpleVector,
    @nospecialize(call),
    position::Int,
    @nospecialize(adjoint),
)
    position == KEYWORDS_POSITION && return seed!(Box(boxes[2]), adjoint)
    count = length(nested.active)
    operand = count - length(call.annotated) + position - KEYWORDS_POSITION - 1
    shadows = adjoint isa Const ?
        () :
        adjoint isa Duplicated ? (adjoint.dval,) : adjoint.dval
    for (j, part) in enumerate(Any[adjoint.val, shadows...])
        seed!(Box(boxes[(j - 1) * count + operand]), part)
    end
    return nothing
end

function forward_results(
    nested::NestedRule,
    tape::Tape,
    @nospecialize(call),
    returned::Core.SimpleVector,
)
    forward_rule_result(nested.inner, tape, call, returned[1][1].value)
    contents(@nospecialize(boxes)) = Core.svec(
        Any[(getfield(boxes, j)::Box).value for j in 2:nfields(boxes)]...
    )
    return Core.SimpleVector[contents(boxes) for boxes in returned]
end

function augmented_results(
    nested::NestedRule,
    tape::Tape,
    @nospecialize(rule),
    calls::Vector{Any},
    parts::Vector{Core.SimpleVector},
    returned::Core.SimpleVector,
)
    results, pullbacks = Core.SimpleVector[], Any[]
    for (i, call) in enumerate(calls)
        push!(results, augmented_rule_result(nested.inner, tape, call, returned[i]))
        push!(
            pullbacks,
            RulePullback(
                nested.inner,
                reverse_of(rule),
                call,
                returned[i],
                parts[i],
                results[i],
            ),
        )
    end
    push!(tape.pullbacks, NestedRulePullback(nested, calls, pullbacks))
    return results
end

"Has a `RulePullback` for the values and for each outer lane, all of which are in forward mode."
struct NestedRulePullback
    nested::NestedRule
    calls::Vector{Any}
    pullbacks::Vector{Any}
end

function ((; nested, calls, pullbacks)::NestedRulePullback)(tape::Tape)
    middles = Any[
        (wrap_type(checked_seed(pullback)), pullback.returned.tape)
        for pullback in pullbacks
    ]
    (; config, width, frames) = nested.outer
    unguarded = BoxedSite(config, width, :forward, nothing, false, frames)
    values, shadows = rule_arguments(nested, apply_rule, pullbacks[1].rule, calls, middles)
    derivatives = outer_call(Returns(nothing), unguarded, tape, values, shadows)
    foreach(i -> deliver_derivatives!(pullbacks[i], derivatives[i]), eachindex(pullbacks))
    return nothing
end

"A call that is constant for the innermost level, which therefore leaves it to the rules of the others."
function outer_only_call(
    site::BoxedSite,
    tape::Tape,
    nested::NestedRule,
    parts::Vector{Core.SimpleVector},
)
    count = length(nested.active)
    values = Any[wrap_type(parts[1][i]) for i in 1:count]
    is_active(i::Int) = nested.active[i] && holds_floats(typeof(values[i]))
    shadows = Any[
        is_active(i) ? Any[part[i] for part in parts[2:end]] : nothing
        for i in 1:count
    ]
    result = outer_call(nested.outer, tape, values, shadows) do i, lane, adjoint
        return seed!(Box(shadows[i][lane]), adjoint)
    end
    # The inner lanes have not followed any change to an operand's structure.
    foreach(
        i -> is_active(i) &&
            check_rule_shadow(site, values[1], values[i], parts[1][count + i]),
        1:count,
    )
    throw_if_thrown(site, tape, result)
    return widened(tape.shared, result, site.width)
end
