# Enzyme.jl's questions about which rules exist. The front end does not use them, since it must also record what its
# answers depend on.

"Whether a method of `f` takes some arguments of the types in the tuple type `Types`."
function isapplicable(@nospecialize(f), @nospecialize(Types::Type); world::UInt = Base.get_world_counter())
    return !isempty(matches(
        Base.rewrap_unionall(Tuple{Core.Typeof(f), Base.unwrap_unionall(Types).parameters...}, Types),
        world,
    ))
end

function has_rule(rule::Function, @nospecialize(signature::DataType); options...)
    F, Arguments... = signature.parameters
    annotated = Any[Annotation{<:T} for T in Arguments]
    return isapplicable(rule, Tuple{Any, Annotation{F}, Type{<:Annotation}, annotated...}; options...)
end

"Whether a call of this signature, which starts with the function's type, may have a method of `forward`."
has_frule_from_sig(@nospecialize(signature::DataType); options...) = has_rule(forward, signature; options...)

"The same for `augmented_primal`."
has_rrule_from_sig(@nospecialize(signature::DataType); options...) = has_rule(augmented_primal, signature; options...)
