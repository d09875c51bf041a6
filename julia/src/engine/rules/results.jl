# Checks what the first sweep of a rule returned, and boxes it if the call is boxed.

@noinline function refuse_returned(@nospecialize(f), expected::String, @nospecialize(result))
    return refuse("Return $expected from the rule.", "The rule for `", f, "` returned a ", typeof(result), ".")
end

EnzymeRules.inactive(::Union{typeof(refuse_returned), typeof(refuse_missing_reverse)}, _...) = nothing

@inline function check_rule_value(site::BoxedSite, tape::Tape, call::RuleCall, y)
    f, R = call.annotated[1].val, inferred_result(call)
    y isa R || refuse_returned(f, "a value of type $R", y)
    has_mutable_floats(typeof(y)) && watch_shared_constants!(site, tape, call, y)
    return nothing
end

"A rule that is told not to return the value may do so anyway. Anything else means that it is for another function."
@inline function check_unwanted(call::RuleCall, y)
    y isa Union{Nothing, inferred_result(call)} || refuse_returned(call.annotated[1].val, "`nothing` for the value", y)
    return nothing, nothing
end

"""
The result `y`, followed by a zero shadow for each lane. A float's shadow gets a new box, since adjoints are added to
it.
"""
@inline function zeroed_result(tape::Tape, call::RuleCall, y::Y) where {Y}
    W = batch_size(call)
    holds_floats(Y) || return Core.svec(y, ntuple(Returns(y), Val(W))...)
    is_flat(Y) && W == 1 || return constant_boxes(tape, y, W)
    return Core.svec(y, Compat.new_box(zero_inline(y)::Y))
end

"The value that a forward rule has `returned`, and a tuple of its shadows, or `nothing` if it is to give none."
@inline function forward_parts(site::BoxedSite, tape::Tape, call::RuleCall, returned)
    wants_result(call) || return check_unwanted(call, returned isa Annotation ? returned.val : returned)
    kind, f = result_kind(call), call.annotated[1].val
    if kind === Const
        check_rule_value(site, tape, call, returned)
        return returned, nothing
    end
    returned isa kind || refuse_returned(f, "a `$(nameof(kind))`", returned)
    shadows = rule_shadows(site, call, returned.val, returned.dval)
    check_rule_value(site, tape, call, returned.val)
    return returned.val, shadows
end

"The same for `augmented_primal`. Each shadow is in a `Box`, since adjoints may be added to it in place."
@inline function augmented_parts(site::BoxedSite, tape::Tape, call::RuleCall, returned)
    kind, f = result_kind(call), call.annotated[1].val
    returned isa AugmentedReturn || refuse_returned(f, "an `AugmentedReturn`", returned)
    y = returned.primal
    wants_result(call) || return check_unwanted(call, y)
    check_rule_value(site, tape, call, y)
    (kind === Const || kind === Active) && return y, nothing
    !(kind <: Mixed) &&
        has_inline_floats(typeof(y)) &&
        !(returned.shadow isa Union{Base.RefValue, Tuple{Vararg{Base.RefValue}}}) &&
        refuse(
            site,
            "Make its result type inferable, for example with a return type declaration, or return the shadow in a `Ref`.",
            "The rule for `",
            f,
            "` cannot be given the adjoint of its ",
            typeof(y),
            ", because that type was not inferred.",
        )
    shadows = rule_shadows(site, call, y, returned.shadow)
    return y, map(shadow -> Box(y isa Array && is_flat(eltype(y)) ? shadow : own_boxes(shadow)), shadows)
end

function forward_rule_result(site::BoxedSite, tape::Tape, call::RuleCall, returned, boxes::Tuple)
    y, shadows = forward_parts(site, tape, call, returned)
    shadows === nothing && return zeroed_result(tape, call, y)
    # A nested derivative adds adjoints to the very `boxes`, so they are kept unless a shadow had to be replaced.
    is_kept = all(map((shadow, box) -> shadow === box.value, shadows, Base.tail(boxes)))
    return contents_of(is_kept ? boxes : (boxes[1], map(Box, shadows)...))
end

function augmented_rule_result(site::BoxedSite, tape::Tape, call::RuleCall, returned)
    y, shadows = augmented_parts(site, tape, call, returned)
    return shadows === nothing ? zeroed_result(tape, call, y) : contents_of((Box(y), shadows...))
end

"Whether the adjoints of the inline floats of `y` go through a `Ref`. They do too where its type was not inferred."
@inline function is_mixed_result(call::RuleCall, y)
    kind = result_kind(call)
    return kind <: Mixed || is_reversed(call) && !(kind <: Union{Const, Active}) && has_inline_floats(typeof(y))
end

"The shadows that a rule returned for `y`, as a tuple."
@inline function rule_shadows(site::BoxedSite, call::RuleCall, y, returned)
    f, W = call.annotated[1].val, batch_size(call)
    shadows = W == 1 ? (returned,) : returned
    shadows isa NTuple{W, Any} || refuse_returned(f, "one shadow for each lane", returned)
    return map(shadows) do shadow
        # Enzyme.jl takes the shadow of a mixed result without a `Ref`. `rule_seed` tests that it loses nothing.
        dy = is_mixed_result(call, y) ? (shadow isa Base.RefValue ? shadow[] : zero_inline(shadow)) : shadow
        typeof(dy) === typeof(y) || refuse_returned(f, "a shadow of type $(typeof(y))", dy)
        is_flat(typeof(y)) && return dy
        own = is_own_shadow(y, dy) ? dy : call_rarely(without_shared_parts, site, call, y, dy)
        return own::typeof(y)
    end
end

function is_own_shadow(y, dy)::Bool
    try
        walk(CheckShadow(), y, dy)
        return true
    catch failure
        failure isa EnzymeRSError || rethrow()
        return false
    end
end

function check_rule_shadow(site::BoxedSite, @nospecialize(f), y, dy)
    try
        walk(CheckShadow(), y, dy)
    catch failure
        failure isa EnzymeRSError || rethrow()
        refuse(site, failure.hint, "The rule for `", f, "` returned a wrong shadow. ", failure.message)
    end
    return nothing
end

"Gives `shadow` boxes of its own. Adjoints are added to boxes in place, and a rule may return those of constants."
Base.@nospecializeinfer function own_boxes(@nospecialize(shadow))
    return rewrite(shadow, IdDict{Any, Any}(); copies = false, zeroes = false)
end
