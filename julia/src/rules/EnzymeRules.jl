"The functions that a package extends to tell EnzymeRS about its own functions and types."
module EnzymeRules

export FwdConfig, FwdConfigWidth, RevConfig, RevConfigWidth, AugmentedReturn
export needs_shadow, overwritten

import ..EnzymeRS: needs_primal, runtime_activity, strong_zero

"What a [`forward`](@ref) rule is asked for."
struct FwdConfig{NeedsPrimal, NeedsShadow, Width, RuntimeActivity, StrongZero} end

"What an [`augmented_primal`](@ref) rule and its [`reverse`](@ref) are asked for."
struct RevConfig{
    NeedsPrimal,
    NeedsShadow,
    Width,
    Overwritten,
    RuntimeActivity,
    StrongZero,
} end

const FwdConfigWidth{Width} = FwdConfig{<:Any, <:Any, Width}
const RevConfigWidth{Width} = RevConfig{<:Any, <:Any, Width}
const RuleConfig = Union{FwdConfig, RevConfig}

needs_primal(::Union{FwdConfig{P}, RevConfig{P}}) where {P} = P
runtime_activity(::RuleConfig) = false
strong_zero(::FwdConfig{P, S, W, A, Z}) where {P, S, W, A, Z} = Z
strong_zero(::RevConfig{P, S, W, O, A, Z}) where {P, S, W, O, A, Z} = Z

"Whether the rule must return a shadow of the result."
needs_shadow(::Union{FwdConfig{P, S}, RevConfig{P, S}}) where {P, S} = S

"The number of shadows of each argument."
width(::Union{FwdConfig{P, S, W}, RevConfig{P, S, W}}) where {P, S, W} = W

"For the function and each argument, whether it may change before the reverse sweep."
overwritten(::RevConfig{P, S, W, O}) where {P, S, W, O} = O

"The result of [`augmented_primal`](@ref). What was not asked for is `nothing`."
struct AugmentedReturn{Primal, Shadow, Tape}
    primal::Primal
    shadow::Shadow
    tape::Tape
end

"""
    forward(config, f::Annotation, RT, args::Annotation...)

A method replaces the calls that it applies to in forward mode. Julia may first remove a call
that has no effects and whose result is constant or unused.
"""
function forward end

"""
    augmented_primal(config, f::Annotation, RT, args::Annotation...)

A method replaces the calls that it applies to in the first sweep of reverse mode.
"""
function augmented_primal end

"""
    reverse(config, f::Annotation, dret, tape, args::Annotation...)

The second sweep for a method of [`augmented_primal`](@ref).
"""
function reverse end

"""
    inactive(f, args...)

A method, whatever it returns, says that `f(args...)` has no derivative and moves no float that
has one.
"""
function inactive end

"""
    inactive_noinl(f, args...)

Like [`inactive`](@ref), but the call may be inlined, and is then differentiated like other code.
"""
function inactive_noinl end

"""
    inactive_type(::Type{T})

A method that returns `true` says that values of type `T` have no derivative.
"""
inactive_type(::Type) = false

end
