# Rules in nested derivatives. A call gets the rule of the innermost level, and the outer levels differentiate the body
# of that rule like any other code. So a second derivative needs no rule of its own.
#
# In forward over reverse mode, an argument has four components: its value `x`, its adjoint `dx`, and the tangents `ẋ`
# and `dẋ` of those two. The rule sees only the first two, and each of its halves runs under a forward derivative:
#
#     augmented_primal(config, f, RT, Duplicated(x, dx))      with the tangent Duplicated(ẋ, dẋ)
#     reverse(config, f, dret, tape, Duplicated(x, dx))       the same, and the tangents of `dret` and `tape`
#
# `rules/run.jl` builds the annotated arguments of each component, and checks the results. This file only makes the
# call. Where the rule's body calls the function itself, that call gets the rule of the next level out.

"""
Differentiates a call for the `outer` levels only, and gives the boxes of its result. If one of those levels is in
reverse mode, `deliver` gets the adjoints later, as in a `SweepPullback`.
"""
function outer_call(deliver::F, outer::Nesting, tape::Tape, components::Tuple, is_active::Val) where {F}
    return with_shared(tape, narrowed(tape.shared, batch_size(outer)), is_reversed(outer)) do
        started = start_components(outer, tape, components, is_active, Val(:rule))
        is_reversed(outer) && push!(tape.pullbacks, SweepPullback(outer, deliver, started))
        return started.result
    end
end

function call_rule(
    callee::RuleCallee{Shape, Outer, IsActive},
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    apply::A,
    rule::R,
    calls::Tuple,
    middles::Tuple,
) where {Shape, Outer, IsActive, A, R}
    components = map(calls, middles) do call, middle
        return (apply, rule, rule_config(call), middle, call.keywords, call.annotated...)
    end
    has_keywords = length(IsActive) > length(calls[1].annotated)
    own = has_keywords ? (IsActive[2], Base.tail(Base.tail(IsActive))...) : (false, IsActive...)
    returned = outer_call(Outer(), tape, components, Val((false, false, false, true, own...))) do adjoints, lane
        return deliver_annotations!(callee, component_operands(callee, all)[1 + lane], adjoints[lane]...)
    end
    return (throw_if_thrown(site, tape, returned)...,)
end

"""
For reverse over forward mode: adds the adjoints of a forward rule's annotated arguments to the boxes that their values
and tangents were taken from.
"""
function deliver_annotations!(
    ::RuleCallee{Shape, Outer, IsActive},
    boxes::Core.SimpleVector,
    _,
    _,
    _,
    _,
    keywords,
    annotated::Vararg{Any, N},
) where {Shape, Outer, IsActive, N}
    count = length(IsActive)
    count > N && IsActive[2] && add_adjoint!(boxes, 2, keywords)
    map(annotated, ntuple(i -> count - N + i, Val(N))) do adjoint, operand
        IsActive[operand] || return nothing
        shadows = adjoint isa Const ? () : adjoint isa Duplicated ? (adjoint.dval,) : adjoint.dval
        for (j, part) in enumerate((adjoint.val, shadows...))
            add_adjoint!(boxes, (j - 1) * count + operand, part)
        end
    end
    return nothing
end

"""
Differentiates a call whose operands are all constant for the innermost level. That level needs no rule, so the call
gets the rule of an outer one.
"""
function call_at_outer_levels(
    callee::RuleCallee{Shape, Outer, IsActive},
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    components::Tuple,
) where {Shape, Outer, IsActive}
    operands = component_operands(callee, all)
    result = outer_call(Outer(), tape, components, Val(IsActive)) do adjoints, lane
        return foreach(i -> IsActive[i] && add_adjoint!(operands[1 + lane], i, adjoints[lane][i]), eachindex(IsActive))
    end
    # The call has not updated the shadows of the innermost level, so check that they still match their operands.
    for i in findall(active_operands(callee))
        check_rule_shadow(site, operands[1][1], operands[1][i], operands[1][length(IsActive) + i])
    end
    return widened(tape.shared, throw_if_thrown(site, tape, result), site.width)
end
