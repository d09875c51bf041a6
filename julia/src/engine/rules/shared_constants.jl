# Results of rules that share memory with a constant argument.
#
# The constant has no shadow, so a float that is later written through the result would lose its derivative when it is read
# through the constant. Sharing is therefore right for as long as that memory does not change, which is tested at the end.

"The values that a rule gets without shadows."
constant_values(call::RuleCall) = (call.keywords, map(x -> x isa Const ? x.val : nothing, call.annotated)...)

@inline function watch_shared_constants!(site::BoxedSite, tape::Tape, call::RuleCall, y)
    foreach(constant_values(call)) do x
        has_mutable_floats(typeof(x)) && each_hidden_alias(part -> call_rarely(watch_constant!, site, tape, part), x, y)
        return nothing
    end
    return nothing
end

function watch_constant!(site::BoxedSite, tape::Tape, @nospecialize(part))
    watched = tape.shared.returned_constants
    @lock tape.shared.lock haskey(watched, part) || (watched[part] = site => with_copy(part).second)
    return nothing
end

function check_returned_constants(tape::Tape)
    for (part, (site, before)) in tape.shared.returned_constants
        is_unchanged(part, before) ||
            refuse(
                site::BoxedSite,
                "Return a copy, or let the rule take that argument as `Duplicated`.",
                "The result of `",
                function_name(site),
                "` shares memory with a constant argument, and that memory has then been written to.",
            )
    end
    return nothing
end

"""
Replaces the parts of a shadow that are those of the value itself, if they are empty or belong to a constant. That is how
rules for Enzyme.jl say that a part has no derivative.
"""
struct Unshare <: Visitor
    constants::Any
    zeros::IdDict{Any, Any}
end

scope(::Unshare) = Scope(; storage = true, rewrites = true, lenient = true)

Base.@nospecializeinfer function reach(
    visitor::Unshare,
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    shape::Outline,
)
    x === dx || return @invoke reach(visitor::Visitor, state, x, dx, shape)
    is_constant = Ref(true)
    is_excused(part) = part isa AbstractArray && isempty(part) || overlaps(part, visitor.constants)
    walk(EachPart((part, _) -> is_constant[] &= is_excused(part)), x)
    return is_constant[] ? zero_shadow(x, visitor.zeros) : dx
end

"The shadow `dy` of a rule's result after `Unshare`. Throws if it is still no shadow for `y`."
function without_shared_parts(site::BoxedSite, call::RuleCall, y, dy)
    own = walk_object(Unshare(constant_values(call), IdDict{Any, Any}()), y, ismutable(dy) ? dy : shallow_copy(dy))
    check_rule_shadow(site, call.annotated[1].val, y, own)
    return own
end
