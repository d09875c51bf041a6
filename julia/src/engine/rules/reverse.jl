# The reverse sweep of a call with a rule. It reads the seed from the boxes of the result's shadows, calls
# `EnzymeRules.reverse`, and adds the derivatives that this returns to the boxes of the operands' shadows.

"One component of a call whose `augmented_primal` has run."
struct AugmentedCall{Call <: RuleCall, Returned <: AugmentedReturn}
    call::Call
    returned::Returned
    # The boxes of the operands and of the result, each followed by those of their shadows.
    operands::Core.SimpleVector
    result::Core.SimpleVector
end

"The pullback of a call with a rule. `components` has an `AugmentedCall` for each component."
mutable struct RulePullback{Callee <: RuleCallee, Rule, Components <: Tuple}
    const callee::Callee
    const site::BoxedSite
    const rule::Rule
    const components::Components
    # The boxes of the operands and of the result, with their shadows for the lanes of all levels.
    const operands::Core.SimpleVector
    const result::Core.SimpleVector
end

function (pullback::RulePullback)(tape::Tape)
    (; site, operands, result), call = pullback, pullback.components[1].call
    try
        may_lose_marks(tape, call) || return run_reverse_rule(pullback, tape)
        shadowed = shadowed_operands(site, operands, call)
        return keeping_marks(() -> run_reverse_rule(pullback, tape), tape, Shadowed(site, result, 1), shadowed)
    catch failure
        rethrow(with_caller(site, failure))
    end
end

function run_reverse_rule((; callee, site, rule, components, operands)::RulePullback, tape::Tape)
    calls = map(component -> component.call, components)
    middles = map(components) do (; call, returned, result)
        seed = checked_seed(lane -> box_contents(typeof(returned.primal), result, 1 + lane), rule, call, returned)
        return (wrap_type(seed), returned.tape)
    end
    run() = call_rule(unguarded(callee), site, tape, operands, apply_rule, rule, calls, middles)
    derivatives = keeping_boxes(run, calls)
    return foreach((component, each) -> deliver_to_boxes!(site, rule, component, each), components, derivatives)
end

@inline function deliver_to_boxes!(site::BoxedSite, rule::R, (; call, operands)::AugmentedCall, derivatives) where {R}
    count = length(operands) ÷ (1 + batch_size(call))
    return deliver_derivatives!(site, rule, call, derivatives) do position, lane, derivative
        return add_to_box!(operands, (lane + 1) * count - length(call.annotated) + position, derivative)
    end
end

"""
The seed that `reverse` gets: the result's `adjoint(lane)` if that is `Active`, and otherwise the return activity. For a
mixed result, this also stores the adjoints in the `Ref`s that `augmented_primal` returned.
"""
@inline function rule_seed(adjoint::F, call::RuleCall, returned::AugmentedReturn) where {F}
    kind, Y, W = result_kind(call), typeof(returned.primal), batch_size(call)
    kind === Active || is_mixed_result(call, returned.primal) || return rule_return_activity(call)
    # The result's type is a union, and this member has no derivative.
    kind === Active && !holds_floats(Y) && return Const{inferred_result(call)}
    adjoints = ntuple(adjoint, Val(W))
    kind === Active && return W == 1 ? Active(adjoints[1]) : map(Active, adjoints)
    foreach(W == 1 ? (returned.shadow,) : returned.shadow, adjoints) do shadow, given
        shadow isa Base.RefValue && return shadow[] = given
        are_zero(FloatParts(Any[given], false)) && return nothing
        return refuse_returned(call.annotated[1].val, "the shadow in a `Ref`, for the floats within it,", shadow)
    end
    return rule_return_activity(call)
end

"The `rule_seed`. Throws if no method of `reverse` takes it."
@inline function checked_seed(adjoint::F, rule::R, call::RuleCall, returned::AugmentedReturn) where {F, R}
    config, seed, saved = rule_config(call), rule_seed(adjoint, call, returned), returned.tape
    f, args = call.annotated[1], Base.tail(call.annotated)
    applies(rule, config, f, seed, saved, args...) || refuse_missing_reverse(config, f, seed, saved, args...)
    return seed
end

@noinline function refuse_missing_reverse(@nospecialize(arguments...))
    return refuse(
        "Define a method for $(Tuple(map(Core.Typeof, Any[arguments...]))).",
        "`",
        arguments[2].val,
        "` has an `augmented_primal` rule, but no `reverse` rule that applies.",
    )
end

"Whether a reverse rule gets its function as `Const`, whatever the call's annotation is."
takes_constant_function(_) = false

"""
Calls `add!(position, lane, derivative)` on what `reverse` gave for each `Active` or mixed argument. Positions count the
function as 1.
"""
@inline function deliver_derivatives!(add!::F, site::BoxedSite, rule::R, call::RuleCall, derivatives) where {F, R}
    own, args = call.annotated[1], Base.tail(call.annotated)
    f = takes_constant_function(rule) ? Const(own.val) : own
    derivatives isa NTuple{length(args), Any} ||
        refuse_returned(f.val, "a tuple with one entry for each argument", derivatives)
    f isa Active &&
        refuse(
            site,
            "Pass what it holds as arguments.",
            "The function `",
            f.val,
            "` has a rule, and holds active floats itself.",
        )
    positions = ntuple(i -> i - 1, Val(length(call.annotated)))
    map((f, args...), (nothing, derivatives...), positions) do annotated, derivative, position
        return deliver_derivative!(add!, call, annotated, derivative, position)
    end
    return nothing
end

deliver_derivative!(_, ::RuleCall, ::Annotation, _, ::Int) = nothing

@inline function deliver_derivative!(
    add!::F,
    call::RuleCall,
    annotated::Union{Active, Mixed},
    returned,
    position::Int,
) where {F}
    W, f, T = batch_size(call), call.annotated[1].val, typeof(annotated.val)
    given = annotated isa Active ? returned : annotated.dval
    lanes = W == 1 ? (given,) : given
    lanes isa NTuple{W, Any} || refuse_returned(f, "one derivative for each lane", lanes)
    for lane in 1:W
        derivative = annotated isa Active ? lanes[lane] : lanes[lane][]
        typeof(derivative) === T || refuse_returned(f, "a $T for argument $position", derivative)
        add!(1 + position, lane, derivative)
    end
    return nothing
end
