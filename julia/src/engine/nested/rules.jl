# Rules in nested derivatives. A call gets the rule of the innermost level, and the outer levels
# differentiate that rule's body like any other code.

"""
The callee of a `BoxedSite` that has a rule and several levels. `Shape` is the `RuleShape` of the innermost,
`Outer` the `Nesting` of the others, and `IsActive` flags the operands that have shadows at any level.
"""
mutable struct NestedRule{Shape <: RuleShape, Outer <: Nesting, IsActive} <: RuleCallee
    # The call as the innermost level sees it.
    const inner::BoxedSite
end

active_operands(::NestedRule{Shape, Outer, IsActive}) where {Shape, Outer, IsActive} = Bool[IsActive...]
outer_nesting(::NestedRule{Shape, Outer}) where {Shape, Outer} = Outer()

"`flags` has those of the operands for all levels, and then for the innermost."
function NestedRule(site::BoxedSite, flags::Vector{Bool}, overwritten::Vector{Bool})
    levels, count, strong = levels_of(site), length(overwritten), strong_zero(site.config)
    level = pop!(levels)
    config = Config(Level[level], strong, false)
    mode, later = level.is_reverse ? (:split, Tuple(overwritten)) : (:forward, ())
    Shape = RuleShape{mode, typeof(config), Tuple(flags[(count + 1):end]), later}::DataType
    Outer = typeof(Nesting(levels, strong, check_nan(site.config), site.is_guarded))
    inner = BoxedSite(config, level.width, mode, Shape.instance, site.is_guarded, site.frames)
    return NestedRule{Shape, Outer, Tuple(flags[1:count])}(inner)
end

"For the values and for each outer lane, the operands as the innermost level sees them."
function inner_operands(all::Core.SimpleVector, count::Int, inner_width::Int)
    step = length(all) ÷ (count * (1 + inner_width))
    part(lane::Int) = Core.svec(Any[all[(lane + step * j) * count + i] for j in 0:inner_width for i in 1:count]...)
    return Core.SimpleVector[part(lane) for lane in 0:(step - 1)]
end

"The inverse, for results."
function interleaved(parts::Vector{Core.SimpleVector})
    return Core.svec(Any[part[j] for j in 1:length(parts[1]) for part in parts]...)
end

# As for a `RuleShape`, the call is compiled for the types of its operands.
@generated function (nested::NestedRule{Shape, Outer, IsActive})(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    unboxed::Vararg{Any, N},
) where {Shape, Outer, IsActive, N}
    count, (_, C, inner_flags) = length(IsActive), Shape.parameters
    width, parts = C.parameters[1], 1 + Outer.parameters[2].parameters[1]
    function value(part::Int, position::Int)
        j, i = divrem(position - 1, count)
        k = (part - 1 + parts * j) * count + i + 1
        return Base.isType(unboxed[k]) ? QuoteNode(unboxed[k].parameters[1]) : :(unboxed[$k])
    end
    call(part::Int) = any(inner_flags) ?
        Expr(:call, RuleCall, Shape.instance, Any[value(part, i) for i in 1:(count * (1 + width))]...) :
        Expr(:tuple, Any[:(wrap_type($(value(part, i)))) for i in 1:count]...)
    calls = Expr(:tuple, Any[call(part) for part in 1:parts]...)
    return :(run_nested_rule(nested, site, tape, all, inner_operands(all, $count, $width), $calls))
end

"Runs a call at the outer levels, and gives the boxes of its result. `deliver` is as for a `SweepPullback`."
function outer_call(deliver::F, outer::Nesting, tape::Tape, components::Tuple, is_active::Val) where {F}
    return with_shared(tape, narrowed(tape.shared, batch_size(outer)), is_reversed(outer)) do
        sweep = first_sweep(outer, tape, components, is_active, Val(:rule))
        is_reversed(outer) && push!(tape.pullbacks, SweepPullback(outer, deliver, sweep))
        return sweep.result
    end
end

# A call that is constant for the innermost level is left to the rules of the others.
function run_nested_rule(
    nested::NestedRule{Shape, Outer, IsActive},
    site::BoxedSite,
    tape::Tape,
    ::Core.SimpleVector,
    parts::Vector{Core.SimpleVector},
    calls::Tuple{Vararg{Tuple}},
) where {Shape, Outer, IsActive}
    result = outer_call(Outer(), tape, calls, Val(IsActive)) do adjoints, lane
        return foreach(i -> IsActive[i] && add_adjoint!(parts[1 + lane], i, adjoints[lane][i]), eachindex(IsActive))
    end
    # The inner lanes have not followed any change to an operand's structure.
    for i in findall(active_operands(nested))
        check_rule_shadow(site, parts[1][1], parts[1][i], parts[1][length(IsActive) + i])
    end
    throw_if_thrown(site, tape, result)
    return widened(tape.shared, result, site.width)
end

"`middle` is the return activity, or the seed and the tape. A type in it is wrapped."
function apply_rule(rule::R, config, middle::Tuple, keywords, f, args::Vararg{Any, N}) where {R, N}
    return rule(config, f, unwrap_type(middle[1]), Base.tail(middle)..., args...; keywords...)
end

"Gives what a forward rule returns, its value and its shadows. Each has a box for the outer level's adjoint."
apply_forward_rule(args::Vararg{Any, N}) where {N} = boxed_parts(apply_rule(args...))

boxed_parts(y) = (Box(y), Box(y))
boxed_parts(y::Duplicated) = (Box(y), Box(y.val), Box(y.dval))
boxed_parts(y::BatchDuplicated) = (Box(y), Box(y.val), map(Box, y.dval)...)

"The components of a call of `apply`, and which of their members are active."
function rule_components(
    ::NestedRule{Shape, Outer, IsActive},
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
    return components, Val((false, false, false, true, own...))
end

function run_nested_rule(
    nested::NestedRule,
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    parts::Vector{Core.SimpleVector},
    calls::Tuple{RuleCall, Vararg{RuleCall}},
)
    return with_rule(site, tape, all, calls[1]) do rule
        return run_outer_levels(nested, site, tape, all, rule, parts, calls)
    end
end

function run_outer_levels(
    nested::NestedRule,
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    rule::R,
    parts::Vector{Core.SimpleVector},
    calls::Tuple,
) where {R}
    call = calls[1]
    apply = is_reversed(call) ? apply_rule : apply_forward_rule
    middles = map(each -> (wrap_type(rule_return_activity(each)),), calls)
    components, is_active = rule_components(nested, apply, rule, calls, middles)
    returned = outer_call(outer_nesting(nested), tape, components, is_active) do adjoints, lane
        return deliver_annotations!(nested, parts[1 + lane], adjoints[lane]...)
    end
    throw_if_thrown(site, tape, returned)
    if is_reversed(call)
        pullbacks = inner_pullbacks(nested, tape, rule, calls, parts, returned[1], returned)
        results = Core.SimpleVector[pullback.result for pullback in pullbacks]
        push!(tape.pullbacks, NestedRulePullback(site, nested, pullbacks, all, interleaved(results)))
    else
        results = nested_forward_results(nested, tape, call, returned[1], returned)
    end
    result_kind(call) === Const || return interleaved(results)
    return widened(tape.shared, Core.svec(Any[result[1] for result in results]...), site.width)
end

"Adds the outer adjoints of a forward rule's arguments to the boxes that the arguments were made of."
function deliver_annotations!(
    ::NestedRule{Shape, Outer, IsActive},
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

function nested_forward_results(
    nested::NestedRule,
    tape::Tape,
    call::RuleCall,
    boxes::Parts,
    returned::Core.SimpleVector,
) where {Parts}
    forward_rule_result(nested.inner, tape, call, boxes[1].value)
    return Core.SimpleVector[contents_of(Base.tail(each::Parts)) for each in returned]
end

function inner_pullbacks(
    nested::NestedRule,
    tape::Tape,
    rule::R,
    calls::NTuple{N, RuleCall},
    parts::Vector{Core.SimpleVector},
    ::Returned,
    returned::Core.SimpleVector,
) where {R, N, Returned}
    return ntuple(Val(N)) do i
        @noinline
        result = augmented_rule_result(nested.inner, tape, calls[i], returned[i]::Returned)
        return RulePullback(nested.inner, reverse_of(rule), calls[i], returned[i]::Returned, parts[i], result)
    end
end

"Has a `RulePullback` for the values and for each outer lane, all of which are in forward mode."
struct NestedRulePullback{Nested <: NestedRule, Pullbacks <: Tuple}
    site::BoxedSite
    nested::Nested
    pullbacks::Pullbacks
    # The boxes for all lanes.
    operands::Core.SimpleVector
    result::Core.SimpleVector
end

function ((; site, nested, pullbacks, operands, result)::NestedRulePullback)(tape::Tape)
    return reversing(site, tape, pullbacks[1].call, operands, result) do
        return reverse_outer_levels(nested, tape, pullbacks)
    end
end

function reverse_outer_levels(nested::NestedRule, tape::Tape, pullbacks::Tuple)
    calls = map(pullback -> pullback.call, pullbacks)
    middles = map(pullback -> (wrap_type(checked_seed(pullback)), pullback.returned.tape), pullbacks)
    components, is_active = rule_components(nested, apply_rule, pullbacks[1].rule, calls, middles)
    derivatives = outer_call(Returns(nothing), unguarded(outer_nesting(nested)), tape, components, is_active)
    foreach(i -> deliver_derivatives!(pullbacks[i], derivatives[i]), eachindex(pullbacks))
    return nothing
end
