"""
    EnzymeRules

The functions that a package extends to tell EnzymeRS about its own functions and types. Start with
`EnzymeRules.@easy_rule` and `EnzymeRules.inactive`.
"""
module EnzymeRules

export FwdConfig, FwdConfigWidth, RevConfig, RevConfigWidth, AugmentedReturn
export needs_primal, needs_shadow, overwritten, runtime_activity, width
export primal_type, shadow_type, tape_type
export forward_rule_return_type, augmented_rule_return_type
eval(Expr(:public, :forward, :augmented_primal, :reverse, Symbol("@easy_rule"), :mutates))
eval(Expr(:public, :inactive, :inactive_noinl, :inactive_type, :inactive_kwarg, :noalias))

using LinearAlgebra: Adjoint, Transpose
using ..Errors: refuse
using ..Compat: matches
using ..Annotations: Active, Annotation, BatchDuplicated, Const, Duplicated, Mixed, MixedDuplicated, make_zero
import ..Annotations: needs_primal, runtime_activity, strong_zero, tape_type

"""
    FwdConfig

What a [`forward`](@ref) rule is asked for. Read it with [`needs_shadow`](@ref), [`width`](@ref) and
`strong_zero`.
"""
struct FwdConfig{NeedsPrimal, NeedsShadow, Width, RuntimeActivity, StrongZero} end

"""
    RevConfig

What an [`augmented_primal`](@ref) rule and its [`reverse`](@ref) are asked for. Read it with
[`needs_shadow`](@ref), [`width`](@ref), [`overwritten`](@ref) and `strong_zero`.
"""
struct RevConfig{NeedsPrimal, NeedsShadow, Width, Overwritten, RuntimeActivity, StrongZero} end

"""
    FwdConfigWidth{W}

Any [`FwdConfig`](@ref) of width `W`, for a rule that handles only that many shadows.
"""
const FwdConfigWidth{Width} = FwdConfig{<:Any, <:Any, Width}

"""
    RevConfigWidth{W}

Any [`RevConfig`](@ref) of width `W`, for a rule that handles only that many shadows.
"""
const RevConfigWidth{Width} = RevConfig{<:Any, <:Any, Width}

const RuleConfig = Union{FwdConfig, RevConfig}

needs_primal(::Union{FwdConfig{P}, RevConfig{P}}) where {P} = P
runtime_activity(::RuleConfig) = false
strong_zero(::FwdConfig{P, S, W, A, Z}) where {P, S, W, A, Z} = Z
strong_zero(::RevConfig{P, S, W, O, A, Z}) where {P, S, W, O, A, Z} = Z

"""
    needs_shadow(config)

Whether the rule must return a shadow of the result.
"""
needs_shadow(::Union{FwdConfig{P, S}, RevConfig{P, S}}) where {P, S} = S

"""
    width(config)

The number of shadows of each argument of a rule. Above 1, each `dval` is a tuple.
"""
width(::Union{FwdConfig{P, S, W}, RevConfig{P, S, W}}) where {P, S, W} = W

"""
    overwritten(config)

A `Bool` for the function and then for each argument: whether it may change before the reverse
sweep, so that [`augmented_primal`](@ref) must copy what [`reverse`](@ref) needs of it.
"""
overwritten(::RevConfig{P, S, W, O}) where {P, S, W, O} = O

"""
    AugmentedReturn(primal, shadow, tape)

The result of [`augmented_primal`](@ref): the function's value, its shadow or else `nothing`, and any
value that [`reverse`](@ref) is to get.
"""
struct AugmentedReturn{Primal, Shadow, Tape}
    primal::Primal
    shadow::Shadow
    tape::Tape
end

function AugmentedReturn{Primal, Shadow}(primal, shadow, tape) where {Primal, Shadow}
    return AugmentedReturn{Primal, Shadow, typeof(tape)}(primal, shadow, tape)
end

for query in (:needs_primal, :needs_shadow, :width, :overwritten)
    @eval $query(::Type{C}) where {C <: RuleConfig} = $query(C())
end

const AnyConfig = Union{RuleConfig, Type{<:RuleConfig}}

"""
    primal_type(config, RT)
    primal_type(augmented_return)

The type of the value that a rule returns, or `Nothing`.
"""
primal_type(config::AnyConfig, RT::Type{<:Annotation}) = needs_primal(config) ? eltype(RT) : Nothing
primal_type(::Type{<:AugmentedReturn{Primal}}) where {Primal} = Primal

"""
    shadow_type(config, RT)
    shadow_type(augmented_return)

The type of the shadow that a rule returns: that of the value, a tuple of them, or `Nothing`.
"""
function shadow_type(config::AnyConfig, RT::Type{<:Annotation})
    needs_shadow(config) || return Nothing
    return width(config) == 1 ? eltype(RT) : NTuple{width(config), eltype(RT)}
end

shadow_type(::Type{<:AugmentedReturn{<:Any, Shadow}}) where {Shadow} = Shadow
tape_type(::Type{<:AugmentedReturn{<:Any, <:Any, Tape}}) where {Tape} = Tape

for query in (:primal_type, :shadow_type, :tape_type)
    @eval $query(returned::AugmentedReturn) = $query(typeof(returned))
end

"""
    forward_rule_return_type(config, RT)

The type that a [`forward`](@ref) rule returns, for this configuration and return activity.
"""
function forward_rule_return_type(config::AnyConfig, RT::Type{<:Annotation})
    needs_shadow(config) || return primal_type(config, RT)
    needs_primal(config) || return shadow_type(config, RT)
    W = width(config)
    return W == 1 ? Duplicated{eltype(RT)} : BatchDuplicated{eltype(RT), W}
end

"""
    augmented_rule_return_type(config, RT[, tape])

The type that an [`augmented_primal`](@ref) rule returns. `tape` is the tape or its type.
"""
function augmented_rule_return_type(config::AnyConfig, RT::Type{<:Annotation})
    return AugmentedReturn{primal_type(config, RT), shadow_type(config, RT)}
end

function augmented_rule_return_type(config::AnyConfig, RT::Type{<:Annotation}, tape)
    return augmented_rule_return_type(config, RT){tape isa Type ? tape : typeof(tape)}
end

"""
    forward(config, f::Annotation, RT, args::Annotation...)

A method replaces the calls that it applies to in forward mode. It has the effects of `f`, updates
the shadows of what that writes, and returns `Duplicated(y, dy)`, `BatchDuplicated(y, dys)`, or `y` if
`RT <: Const`. Julia may first remove a call that has no effects and whose result is constant or unused.
"""
function forward end

"""
    augmented_primal(config, f::Annotation, RT, args::Annotation...)

A method replaces the calls that it applies to in the first sweep of reverse mode. It has the
effects of `f`, and returns an [`AugmentedReturn`](@ref). It needs a method of [`reverse`](@ref) too.
"""
function augmented_primal end

"""
    reverse(config, f::Annotation, dret, tape, args::Annotation...)

The second sweep for a method of [`augmented_primal`](@ref). `dret` is an `Active` that holds the seed, a
tuple of them in a batch, or else the return activity. The method adds to the shadows of what `f` read,
clears those of what it overwrote, and returns a tuple: a derivative for each `Active` argument, and
`nothing` for each other.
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

A method that returns `true` says that values of type `T` have no derivative: what is read from
their fields is a constant, and rules get them as `Const`.
"""
inactive_type(::Type) = false

"""
    inactive_kwarg(f, args...; keywords...)

A method says that the keyword arguments of `f`, which has a rule, need no derivative. Without one,
an active keyword argument is an error.
"""
function inactive_kwarg end

"""
    mutates(f, args...) -> Val(positions)

A method says that `f(args...)`, which has a rule, writes only to the arguments at these positions,
and stores no reference to any of them. Constant arguments then reach the rule as `Const`, and
[`overwritten`](@ref) is more exact. The result must be a literal, such as `Val((1,))`.
"""
function mutates end

"""
    noalias(f, args...)

A method says that the result of `f` is freshly allocated. It changes no derivative.
"""
function noalias end

include("easy_rule.jl")
include("easy_sweeps.jl")
include("queries.jl")

end
