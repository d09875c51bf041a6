# Spares a reverse rule the computing of a float that is only returned, to a caller who has asked only for the gradient.
# The rule is told that the value is not needed, and a zero stands for it.

"Either half of a reverse rule, which is called with `needs_primal(config) == false`."
struct WithoutValue{Rule}
    rule::Rule
end

"`rule`, which takes `call`, or its `WithoutValue` if that may be used."
@inline function sparing_value(rule::R, call::RuleCall) where {R}
    Y, sparing = inferred_result(call), WithoutValue(rule)
    is_spare = result_use(shape_of(call)) === :derivative && result_kind(call) === Active
    return is_spare && isconcretetype(Y) && Y <: Float && takes_call(sparing, call) ? sparing : rule
end

without_primal(::RevConfig{P, S, W, O, A, Z}) where {P, S, W, O, A, Z} = RevConfig{false, S, W, O, A, Z}()

reverse_of(sparing::WithoutValue) = WithoutValue(reverse_of(sparing.rule))
takes_constant_function(sparing::WithoutValue) = takes_constant_function(sparing.rule)

@inline function applies(sparing::WithoutValue, config, f, third::Third, args::Vararg{Any, N}) where {Third, N}
    return applies(sparing.rule, without_primal(config), f, third, args...)
end

@inline function (sparing::WithoutValue)(config, f, ::Type{Active{Y}}, args::Vararg{Any, N}; keywords...) where {Y, N}
    returned = sparing.rule(without_primal(config), f, Active{Y}, args...; keywords...)
    returned isa AugmentedReturn && returned.primal === nothing || return returned
    return AugmentedReturn(zero(Y), nothing, returned.tape)
end

@inline function (sparing::WithoutValue)(
    config,
    f,
    seed::Union{Active, Tuple},
    args::Vararg{Any, N};
    keywords...,
) where {N}
    return sparing.rule(without_primal(config), f, seed, args...; keywords...)
end
