# The one path by which a rule of `EnzymeRules` takes effect. The front end keeps the call, and the core hands it over
# with boxed operands, unless it can take the typed entry of `typed.jl`:
#
#     rule_call           finds the `RuleEntry` for the operands' types, which annotates them
#     run_rule            chooses a method, or a way to adapt one (`choice.jl`)
#     first_rule_sweep    runs it, checks and boxes what it returns (`results.jl`), and pushes a `RulePullback`
#
# A call has one *component* for its values, and in a nested derivative one more for each lane of the outer levels. Each
# component is a whole set of annotated arguments. So a first derivative has one component, and forward mode over a
# reverse rule has two: the arguments with their adjoints, and the tangents of both. Only `call_rule` treats the outer
# levels differently, by running the derivative of the rule (`nested/rules.jl`).

function rule_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)::Core.SimpleVector
    tape.in_task && (tape.shared.has_rules_in_tasks = true)
    complete_shadows!(tape, all)
    return isempty(site.watched) ? cached_rule_call(site, tape, all) : call_rarely(guarded_rule_call, site, tape, all)
end

"A rule that throws has no second half, and its first may not have brought the shadows up to date."
function guarded_rule_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)::Core.SimpleVector
    parts = float_parts(nothing, Any[all[i] for i in site.watched]).found
    before = Pair{Any, Any}[with_copy(part) for part in parts if ismutable(part) || part isa SubArray]
    try
        return cached_rule_call(site, tape, all)
    catch failure
        failure isa Abandonment ||
            !any(((part, saved),) -> !is_unchanged(part, saved), before) ||
            refuse(
                site,
                "Make the rule throw before it writes, or catch the exception inside the rule.",
                "A rule has changed an active argument and then thrown an exception, which the program catches.",
            )
        rethrow()
    end
end

@inline function cached_rule_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)::Core.SimpleVector
    return call_through_cache(site, tape, all) do signature
        note_function!(site, signature)
        return (RuleEntry{typeof(site.callee), signature}::DataType).instance
    end
end

function note_function!(site::BoxedSite, signature::DataType)
    F = signature.parameters[signature.parameters[1] === typeof(Core.kwcall) ? 3 : 1]
    site.function_type = Base.unwrap_unionall(Base.isType(F) ? F.parameters[1] : F)::DataType
    return nothing
end

rule_call(site::BoxedSite, tape::Tape, operands::Operands) = rule_call(site, tape, flattened(operands))

"Runs the rule of a `RuleCallee` on a site's operands, which have the types in `Signature`."
struct RuleEntry{Callee <: RuleCallee, Signature <: Tuple} end

@generated function (::RuleEntry{RuleCallee{Shape, Outer, IsActive}, Signature})(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
) where {Shape, Outer, IsActive, Signature}
    callee = RuleCallee{Shape, Outer, IsActive}.instance
    count, (_, C, inner_flags) = length(IsActive), Shape.parameters
    width, components = C.parameters[1], 1 + Outer.parameters[2].parameters[1]
    # Code that reads an operand or shadow of one component from `all`. `position` counts within that component.
    function value(component::Int, position::Int)
        lane, i = divrem(position - 1, count)
        T, k = Signature.parameters[1 + i], (component - 1 + components * lane) * count + i + 1
        Base.isType(T) && return QuoteNode(T.parameters[1])
        holds_floats(T) || (k = 1 + i)
        # A record sweep has no shadows. There the values stand in for them, to find the rule.
        return k > count && Shape.parameters[1] === :forward ?
            :(box_at(all, is_recording(tape) ? $(1 + i) : $k)::$T) :
            :(box_at(all, $k)::$T)
    end
    if components > 1 && !any(inner_flags)
        plain(component::Int) = Expr(:tuple, Any[:(wrap_type($(value(component, i)))) for i in 1:count]...)
        return :(
            call_at_outer_levels($callee, site, tape, all, $(Expr(:tuple, Any[plain(c) for c in 1:components]...)))
        )
    end
    call(component::Int) = Expr(
        :call,
        RuleCall,
        Shape.instance,
        Any[value(component, i) for i in 1:(count * (1 + width))]...
    )
    return :(run_rule($callee, site, tape, all, $(Expr(:tuple, Any[call(c) for c in 1:components]...))))
end

"`calls` has a `RuleCall` for each component. Gives the boxes of the result."
@inline function run_rule(callee::RuleCallee, site::BoxedSite, tape::Tape, all::Core.SimpleVector, calls::Tuple)
    call = calls[1]
    rule = rule_for(call)
    rule === nothing && return body_call(site, tape, Operands(site, all))
    # A forward rule computes the value along with its tangents.
    !is_reversed(call) && is_recording(tape) && return record_on_copies(rule_call, site, tape, Operands(site, all))
    has_active_keywords(call) && check_keywords(site, tape, all, call)
    is_reversed(call) && may_absorb(tape, call.annotated) && push!(tape.pullbacks, UnseenAbsorber(site))
    if !is_reversed(call) && may_lose_marks(tape, call)
        check_unmarked(tape, Any[box for operand in shadowed_operands(site, all, call) for box in operand.tangents])
    end
    rule isa Vector{Adaptation} || return first_rule_sweep(callee, site, tape, all, rule, calls)
    run(adapted) = first_rule_sweep(callee, site, tape, all, adapted, calls)
    return run_adapted(run, site, tape, all, length(call.annotated), rule)
end

@inline function first_rule_sweep(
    callee::RuleCallee,
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    rule::R,
    calls::Tuple,
) where {R}
    apply = is_reversed(calls[1]) ? apply_rule : apply_forward_rule
    middles = map(call -> (wrap_type(rule_return_activity(call)),), calls)
    returned = call_rule(callee, site, tape, all, apply, rule, calls, middles)
    result = rule_result(callee, site, tape, all, rule, calls, returned)
    searches_outputs(calls[1]) && watch_rule_poles(site, tape, calls[1], result[1], result[2:end])
    return result
end

"""
Calls one method of a rule. `middle` has the arguments between `f` and `args`: the return activity, or for `reverse` the
seed and the rule's tape. A type in first place comes wrapped by `wrap_type`.
"""
@inline function apply_rule(rule::R, config, middle::Tuple, keywords, f, args::Vararg{Any, N}) where {R, N}
    return rule(config, f, unwrap_type(middle[1]), Base.tail(middle)..., args...; keywords...)
end

"Returns a forward rule's result, and also its value and shadows as `Box`es, to which an outer level may add adjoints."
@inline function apply_forward_rule(args::Vararg{Any, N}) where {N}
    returned = apply_rule(args...)
    return returned, boxed_parts(returned)
end

boxed_parts(_) = ()
boxed_parts(y::Duplicated) = (Box(y.val), Box(y.dval))
boxed_parts(y::BatchDuplicated) = (Box(y.val), map(Box, y.dval)...)

"""
    call_rule(callee, site, tape, all, apply, rule, calls, middles)

Calls `apply(rule, ...)` on the annotated arguments. Gives a tuple of what it returns, for each component.
"""
function call_rule end

@inline function call_rule(
    ::RuleCallee{<:RuleShape, NoLevels},
    ::BoxedSite,
    ::Tape,
    ::Core.SimpleVector,
    apply::A,
    rule::R,
    (call,)::Tuple,
    (middle,)::Tuple,
) where {A, R}
    return (apply(rule, rule_config(call), middle, call.keywords, call.annotated...),)
end

"The boxes of the result for all lanes, from what the rule's first sweep returned for each component."
function rule_result(
    callee::RuleCallee,
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    rule::R,
    calls::Tuple,
    returned::Tuple,
) where {R}
    is_reversed(calls[1]) ||
        return joined_results(
            site,
            tape,
            calls,
            map((call, each) -> forward_rule_result(site, tape, call, each...), calls, returned),
        )
    results = map((call, each) -> augmented_rule_result(site, tape, call, each), calls, returned)
    result = joined_results(site, tape, calls, results)
    components = map(AugmentedCall, calls, returned, component_operands(callee, all), results)
    push!(tape.pullbacks, RulePullback(callee, site, reverse_of(rule), components, all, result))
    return result
end

"For each component, the boxes of the operands and of their shadows at the innermost level."
@inline function component_operands(
    ::RuleCallee{Shape, Outer, IsActive},
    all::Core.SimpleVector,
) where {Shape, Outer, IsActive}
    Outer === NoLevels && return (all,)
    count, step = length(IsActive), 1 + batch_size(Outer())
    return ntuple(Val(step)) do component
        starts = ((component - 1) * count):(step * count):(length(all) - 1)
        return Core.svec(Any[all[start + i] for start in starts for i in 1:count]...)
    end
end

"Interleaves the results of the components into one list for all lanes. It is the inverse of `component_operands`."
@inline function joined_results(
    site::BoxedSite,
    tape::Tape,
    calls::Tuple,
    results::NTuple{N, Core.SimpleVector},
) where {N}
    N == 1 && return results[1]
    result_kind(calls[1]) === Const &&
        return widened(tape.shared, Core.svec(Any[result[1] for result in results]...), site.width)
    return Core.svec(Any[result[lane] for lane in 1:length(results[1]) for result in results]...)
end

"Whether the rules of this function are known to pass a NaN in a derivative on, with its payload."
propagates_nans(_) = false

"Whether any mark of `inactive/unknown_derivatives.jl` exists, and this call's rule might not pass it on."
@inline function may_lose_marks(tape::Tape, call::RuleCall)
    f = call.annotated[1].val
    # A kernel may have made marks that the host has yet to hear of.
    is_reversed(call) || keeps_infinities(f) || fetch_launch_events!(tape)
    return !propagates_nans(f) && !isempty(tape.shared.unknown)
end

function shadowed_operands(site::BoxedSite, all::Core.SimpleVector, @nospecialize(call::RuleCall))
    skipped = length(all) ÷ (1 + site.width) - length(call.annotated)
    return Shadowed[Shadowed(site, all, skipped + i) for (i, x) in enumerate(call.annotated) if !(x isa Const)]
end

function has_active_keywords(call::RuleCall{<:RuleShape{Mode, C, IsActive}}) where {Mode, C, IsActive}
    return !isempty(call.keywords) && IsActive[2] && holds_floats(typeof(call.keywords))
end

"A rule gives its keyword arguments no derivative, so they must be constant or be declared inactive."
function check_keywords(site::BoxedSite, tape::Tape, all::Core.SimpleVector, call::RuleCall)
    values = map(annotated -> annotated.val, call.annotated)
    applies(EnzymeRules.inactive_kwarg, values...) && return nothing
    applies(other_rule(EnzymeRules.inactive_kwarg), values...) && return nothing
    refusal = Refusal(
        "A keyword argument of `$(values[1])`, which has a rule, is active.",
        "Pass it as a positional argument, or add a method of `EnzymeRules.inactive_kwarg`.",
    )
    return assume_constant!(site, tape, refusal, Shadowed(site, all, 2))
end

"Differentiates the function's own code, because it has no rules for this mode."
function body_call(site::BoxedSite, tape::Tape, operands::Operands)
    for i in findall(!, active_operands(site.callee))
        boxes = constant_result(site, tape, operands[i])
        foreach(lane -> operands.lanes[lane][i] = boxes[1 + lane], 1:(site.width))
    end
    return generic_call(site, tape, tail_call(operands, 1, original))
end
