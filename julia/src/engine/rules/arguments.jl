# Turns the operands of a boxed call into the arguments of a rule: annotations, a configuration and a return activity.
# Also finds out whether a method takes them as they are.

"""
The counterpart in another package of this function of `EnzymeRules`, or `nothing`. An extension adds it, as a callable
with methods of `applies`, `reverse_of` and `rule_signature`.
"""
other_rule(_) = nothing

@inline applies(rule::R, args::Vararg{Any, N}) where {R, N} = applicable(rule, args...)
applies(::Nothing, _...) = false
reverse_of(::typeof(EnzymeRules.augmented_primal)) = EnzymeRules.reverse

function is_inactive(::Type{T}) where {T}
    other = other_rule(EnzymeRules.inactive_type)
    return EnzymeRules.inactive_type(T) === true || other !== nothing && other(T) === true
end

"The annotation, without its parameters, that a rule sees for an active value of type `T`."
@inline function annotation_kind(::RuleShape{Mode, <:Config{W}}, ::Type{T}) where {Mode, W, T}
    holds_floats(T) && !is_inactive(T) || return Const
    Mode === :split && has_inline_floats(T) || return W == 1 ? Duplicated : BatchDuplicated
    has_mutable_floats(T) || return Active
    return W == 1 ? MixedDuplicated : BatchMixedDuplicated
end

@inline function annotate_operand(shape::RuleShape, x::T, shadows::NTuple{W, Any}) where {T, W}
    kind = annotation_kind(shape, T)
    (kind === Const || kind === Active) && return kind{T}(x)
    current = map(dx -> with_tables_of(x, dx), shadows)
    lanes = kind <: Mixed ? map(dx -> Base.RefValue(zero_inline(dx)), current) : current
    return W == 1 ? kind{T}(x, lanes[1]) : kind{T, W}(x, lanes)
end

"The annotation, without its parameters, for a result whose inferred type is `R`."
@inline function result_kind(shape::RuleShape, ::Type{R}) where {R}
    # A result of unknown type that may be mutable is annotated as an array would be.
    is_open = !isconcretetype(R) && has_mutable_floats(R)
    return annotation_kind(shape, is_open ? Vector{Float64} : R)
end

"Stands for a result of type `R` that the rule is told not to return, since nothing uses it."
struct Unwanted{R} end

"The arguments of a rule. `R` is the inferred type of the result, or an `Unwanted`."
struct RuleCall{Shape <: RuleShape, R, Annotated <: Tuple, Keywords}
    # The function and its positional arguments.
    annotated::Annotated
    keywords::Keywords
end

"`all` has the operands, and then their shadows for each lane."
@inline @generated function RuleCall(
    shape::RuleShape{Mode, <:Config{W}, IsActive},
    all::Vararg{Any, N},
) where {Mode, W, IsActive, N}
    count, has_keywords = length(IsActive), all[1] === typeof(Core.kwcall)
    value(i::Int) = Base.isType(all[i]) ? QuoteNode(all[i].parameters[1]) : :(all[$i])
    primals, annotated = Expr(:tuple), Expr(:tuple)
    for i in 1:count
        push!(primals.args, :(wrap_type($(value(i)))))
        has_keywords && i <= 2 && continue
        shadows = Expr(:tuple, Any[value(lane * count + i) for lane in 1:W]...)
        is_active = IsActive[i] && holds_floats(all[i])
        push!(annotated.args, is_active ? :(annotate_operand(shape, $(value(i)), $shadows)) : :(Const($(value(i)))))
    end
    return quote
        annotated, keywords = $annotated, $(has_keywords ? value(2) : (;))
        R = result_type($primals)
        call = RuleCall{typeof(shape), R, typeof(annotated), typeof(keywords)}(annotated, keywords)
        return is_discarded(shape) ? without_result(call) : call
    end
end

"The call with an `Unwanted` result, if a method takes that. A rule need not provide for it."
@inline function without_result(call::RuleCall{Shape, R, Annotated, Keywords}) where {Shape, R, Annotated, Keywords}
    # A method of `EnzymeRules.reverse` may rely on the seed of an `Active` result, which is then zero.
    result_kind(call) === Active && exact_rule(call) === EnzymeRules.augmented_primal && return call
    other = RuleCall{Shape, Unwanted{R}, Annotated, Keywords}(call.annotated, call.keywords)
    return exact_rule(other) === nothing ? call : other
end

shape_of(::RuleCall{Shape}) where {Shape} = Shape()
inferred_result(::RuleCall{Shape, R}) where {Shape, R} = R
inferred_result(::RuleCall{Shape, Unwanted{R}}) where {Shape <: RuleShape, R} = R
wants_result(::RuleCall{Shape, R}) where {Shape, R} = !(R !== Union{} && R <: Unwanted)
result_kind(call::RuleCall) = wants_result(call) ? result_kind(shape_of(call), inferred_result(call)) : Const
batch_size(::RuleCall{<:RuleShape{Mode, <:Config{W}}}) where {Mode, W} = W
is_reversed(::RuleCall{<:RuleShape{Mode}}) where {Mode} = Mode === :split

@inline function rule_return_activity(call::RuleCall)
    kind, R = result_kind(call), inferred_result(call)
    return kind <: Batched ? kind{R, batch_size(call)} : kind{R}
end

@inline function rule_config(
    call::RuleCall{<:RuleShape{Mode, C, IsActive, Overwritten}},
) where {Mode, C, IsActive, Overwritten}
    kind, W, strong = result_kind(call), batch_size(call), strong_zero(C())
    wants_shadow = kind !== Const && kind !== Active
    Mode === :split || return FwdConfig{wants_result(call), wants_shadow, W, false, strong}()
    flags = length(Overwritten) == length(call.annotated) ? Overwritten : Base.tail(Base.tail(Overwritten))
    return RevConfig{wants_result(call), wants_shadow, W, flags, false, strong}()
end

first_sweep_rule(call::RuleCall) = is_reversed(call) ? EnzymeRules.augmented_primal : EnzymeRules.forward

"The function that runs the rule's first sweep, if one of its methods takes the call as it is. Otherwise `nothing`."
@inline function exact_rule(call::RuleCall)
    own = first_sweep_rule(call)
    takes_call(own, call) && return sparing_value(own, call)
    other = other_rule(own)
    return takes_call(other, call) ? sparing_value(other, call) : nothing
end

@inline function takes_call(rule::R, call::RuleCall) where {R}
    config, RT, f, args = rule_config(call), rule_return_activity(call), call.annotated[1], Base.tail(call.annotated)
    return applies(rule, config, f, RT, args...) && may_reverse(rule, call)
end

"The `exact_rule`, or else a vector of `Adaptation`s, or `nothing` if the callee has no rules for this mode."
@inline function rule_for(call::RuleCall{<:RuleShape{Mode}}) where {Mode}
    Mode === :error && return nothing
    rule = exact_rule(call)
    return rule === nothing ? adaptations(call) : rule
end

"""
Whether a `reverse` method may apply after the first sweep `rule`. An `augmented_primal` often takes any width although
its `reverse` takes only a single seed. Neither the seed nor the rule's tape exists yet, so this asks inference.
"""
@inline function may_reverse(rule::R, call::RuleCall) where {R}
    is_reversed(call) || return true
    return inferred_return_type(reverse_applies, Tuple{R, typeof(call), Any, Any}) !== Val{false}
end

"Never run, only inferred by `may_reverse`. `y` stands for the result, and `saved` for the rule's tape."
function reverse_applies(rule, call::RuleCall, y, saved)
    f, args, W = call.annotated[1], Base.tail(call.annotated), batch_size(call)
    seed = if result_kind(call) === Active && isconcretetype(inferred_result(call))
        single = Active(y::inferred_result(call))
        W == 1 ? single : ntuple(Returns(single), Val(W))
    else
        result_kind(call) === Active ? y : rule_return_activity(call)
    end
    return applies(reverse_of(rule), rule_config(call), f, seed, saved, args...) ? Val(true) : Val(false)
end
