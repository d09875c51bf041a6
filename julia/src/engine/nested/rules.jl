# Rules in nested derivatives. A call gets the rule of the innermost level, and the outer levels differentiate the body
# of that rule like any other code. So a second derivative needs no rule of its own.
#
# With forward over reverse, `augmented_primal` and `reverse` each run under a forward derivative. Their arguments have
# tangents, which are the other components of the call: the tangent of `Duplicated(x, dx)` is `Duplicated(ẋ, dẋ)`.

"Runs a call at the outer levels, and gives the boxes of its result. `deliver` is as for a `SweepPullback`."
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

"Adds the outer adjoints of a forward rule's arguments to the boxes that the arguments were made of."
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

"A call whose operands are constant for the innermost level, which is left to the rules of the others."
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
    # The inner lanes have not followed any change to an operand's structure.
    for i in findall(active_operands(callee))
        check_rule_shadow(site, operands[1][1], operands[1][i], operands[1][length(IsActive) + i])
    end
    return widened(tape.shared, throw_if_thrown(site, tape, result), site.width)
end
