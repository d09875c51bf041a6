"""
Accepts EnzymeCore's modes and annotations, and runs the rules that packages have written for it.
Enzyme.jl can be loaded too.
"""
module EnzymeRSEnzymeCoreExt

import EnzymeCore as EC
import EnzymeCore.EnzymeRules as Rules
using EnzymeRS
using EnzymeRS: Overlays, Engine
import EnzymeRS.Annotations: own

"Converts an annotation, its type or a rule's configuration to EnzymeCore's. `own` converts the other way."
theirs(x) = x

for name in (:Const, :Active)
    @eval own(x::EC.$name{T}) where {T} = $name{T}(x.val)
end

theirs(x::Const{T}) where {T} = EC.Const{T}(x.val)
theirs(x::Active) = EC.Active(x.val)

const SINGLE = (:Duplicated, :DuplicatedNoNeed, :MixedDuplicated)
const BATCHED = (:BatchDuplicated, :BatchDuplicatedNoNeed, :BatchMixedDuplicated)

for name in (SINGLE..., BATCHED...)
    @eval own(x::EC.$name) = own(typeof(x))(x.val, x.dval)
    @eval theirs(x::$name) = theirs(typeof(x))(x.val, x.dval)
end

for name in (:Const, :Active, SINGLE..., BATCHED...)
    parameters = name in BATCHED ? (:T, :W) : (:T,)
    @eval own(::Type{EC.$name}) = $name
    @eval own(::Type{EC.$name{$(parameters...)}}) where {$(parameters...)} = $name{$(parameters...)}
    @eval theirs(::Type{$name{$(parameters...)}}) where {$(parameters...)} = EC.$name{$(parameters...)}
    name in BATCHED && @eval own(::Type{EC.$name{T}}) where {T} = $name{T}
end

own(x::EC.BatchDuplicatedFunc{T, W, Func}) where {T, W, Func} = own(BatchDuplicatedFunc{T, W, Func}(x.val))

theirs(seeds::Tuple{Active, Vararg{Active}}) = map(theirs, seeds)

own(mode::EC.ForwardMode) = ForwardMode{EC.needs_primal(mode), EC.strong_zero(mode), false}()

function own(
    mode::EC.ReverseMode{Primal, <:Any, StrongZero, <:Any, Holomorphic},
) where {Primal, StrongZero, Holomorphic}
    return ReverseMode{Primal, StrongZero, false, Holomorphic}()
end

function own(::EC.ReverseModeSplit{Primal, <:Any, <:Any, StrongZero, Width}) where {Primal, StrongZero, Width}
    return ReverseModeSplit{Primal, StrongZero, false, Width}()
end

for f in (
        :autodiff,
        :autodiff_deferred,
        :autodiff_thunk,
        :autodiff_deferred_thunk,
        :tape_type,
        :gradient,
        :gradient!,
        :jacobian,
    )
    @eval @inline function EnzymeRS.$f(mode::EC.Mode, first::F, rest::Vararg{Any, N}; options...) where {F, N}
        return EnzymeRS.$f(own(mode), first, rest...; options...)
    end
end

@inline function EnzymeRS.autodiff(f::F, mode::EC.Mode, args::Vararg{Any, N}) where {F <: Function, N}
    return autodiff(own(mode), f, args...)
end

@inline function EnzymeRS.autodiff(mode::EC.Mode, f::F, ::Type{RA}, args::Vararg{Any, N}) where {F, RA <:
    EC.Annotation, N}
    return autodiff(own(mode), f, own(RA), args...)
end

for f in (:autodiff, :autodiff_deferred)
    @eval @inline function EnzymeRS.$f(mode::Mode, f::F, ::Type{RA}, args::Vararg{Any, N}) where {F, RA <:
        EC.Annotation, N}
        return $f(mode, f, own(RA), args...)
    end
end

for f in (:autodiff_thunk, :tape_type)
    @eval function EnzymeRS.$f(mode::Mode, ::Type{FA}, ::Type{RA}, args::Vararg{Type, N}) where {FA, RA <:
        EC.Annotation, N}
        return $f(mode, FA, own(RA), args...)
    end
end

# EnzymeCore declares these functions, and leaves their methods to Enzyme.jl. Packages' rules call them, so each gets a
# method for any arguments. That replaces no method of Enzyme.jl's, and is less specific than all of them.
for f in (:autodiff, :autodiff_thunk, :make_zero!, :remake_zero!)
    @eval @inline EC.$f(args::Vararg{Any, N}) where {N} = EnzymeRS.$f(args...)
end

@inline EC.make_zero(_, _, x, _...) = make_zero(x)

theirs(::EnzymeRules.FwdConfig{P, S, W, A, Z}) where {P, S, W, A, Z} = Rules.FwdConfig{P, S, W, A, Z}()
theirs(::EnzymeRules.RevConfig{P, S, W, O, A, Z}) where {P, S, W, O, A, Z} = Rules.RevConfig{P, S, W, O, A, Z}()

"Wraps one of EnzymeCore's rule functions so that it can be called like the one in this package's `EnzymeRules`."
struct Translated{F}
    rule::F
end

# `third` is the return activity or the seed. It is kept out of `args`, where a type would be inferred as `DataType`.
@inline function Engine.applies(t::Translated, config, f, third::Third, args::Vararg{Any, N}) where {Third, N}
    return applicable(t.rule, theirs(config), theirs(f), theirs(third), rest(t, args)...)
end

function Engine.rule_signature(t::Translated, config, RT::Type, annotations::Vector{Any})
    return Engine.rule_signature(t.rule, theirs(config), theirs(RT), Any[theirs(A) for A in annotations])
end

@inline function (t::Translated)(config, f, third::Third, args::Vararg{Any, N}; options...) where {Third, N}
    is_easy(t, f, args) && return easy_rule(t, config, f, third, args...)
    return result(t, t.rule(theirs(config), theirs(f), theirs(third), rest(t, args)...; options...))
end

rest(::Translated, args::Tuple) = map(theirs, args)

# The tape was made by the rule itself, so it is passed on unconverted.
rest(::Translated{typeof(Rules.reverse)}, (tape, args...)::Tuple) = (tape, map(theirs, args)...)

result(::Translated, returned) = returned
result(::Translated{typeof(Rules.forward)}, returned::EC.Annotation) = own(returned)

function result(::Translated, returned::Union{Rules.AugmentedReturn, Rules.AugmentedReturnFlexShadow})
    return EnzymeRules.AugmentedReturn(returned.primal, returned.shadow, returned.tape)
end

# The methods that EnzymeCore's `@easy_rule` defines call helpers whose methods are in Enzyme.jl, so they cannot run as
# they are. Instead the forward rule is run on symbolic tangents, which collect its partial derivatives. This package's
# own code for easy rules then applies those, in either mode.

"A symbolic tangent, which stands for that of the argument at `Position`."
struct Direction{Position} end

"An annotation whose tangent is a `Direction`."
struct Probe{T, Position} <: EC.Annotation{T}
    val::T
    dval::Direction{Position}
end

"A symbolic sum of products, as pairs of a `Direction` and the partial derivative that multiplies it."
struct Terms{T <: Tuple}
    pairs::T
end

function Rules.multiply_fwd_into(before, partial, direction::Direction)
    return Terms(((before isa Terms ? before.pairs : ())..., direction => partial))
end

partial_along(_, ::Direction) = nothing

function partial_along((; pairs)::Terms, direction::Direction)
    isempty(pairs) && return nothing
    return pairs[1].first === direction ? pairs[1].second : partial_along(Terms(Base.tail(pairs)), direction)
end

"A partial derivative that is multiplied by its package's own methods of `multiply_fwd_into` and `multiply_rev_into`."
struct Operator{P}
    partial::P
end

function as_operator(partial, x)
    is_plain = partial isa Union{Nothing, Number, Array} || !applicable(Rules.multiply_fwd_into, x, partial, x)
    return is_plain ? partial : Operator(partial)
end

EnzymeRules.push_term(
    total::Union{AbstractArray, AbstractFloat, Complex},
    (; partial)::Operator,
    dx,
) = Rules.multiply_fwd_into(total, partial, dx)

function EnzymeRules.pull_term(total, (; partial)::Operator, dy)
    updated = Rules.multiply_rev_into(total, partial, dy)
    return total isa AbstractArray && !isbits(total) && updated !== total ? copyto!(total, updated) : updated
end

function is_easy(t::Translated, f::Annotation, args::Tuple)
    annotated = t.rule === Rules.reverse ? Base.tail(args) : args
    return applicable(Rules.has_easy_rule, f.val, map(x -> x.val, annotated)...)
end

function easy_rule(t::Translated, config, f::Annotation, ::Type{RT}, args::Vararg{Annotation, N}) where {RT, N}
    y = f.val(map(x -> x.val, args)...)
    directions = ntuple(i -> Direction{i}(), Val(N))
    probes = map((x, direction) -> x isa Const ? theirs(x) : Probe(x.val, direction), args, directions)
    only_tangent = Rules.FwdConfig{false, true, 1, false, false}()
    sums = Rules.forward(only_tangent, theirs(f), EC.Duplicated{typeof(y)}, probes...)
    partials = map(EnzymeRules.outputs(sums)) do terms
        return map((x, direction) -> as_operator(partial_along(terms, direction), x.val), args, directions)
    end
    t.rule === Rules.forward && return EnzymeRules.easy_forward(config, f, y, partials, args)
    return EnzymeRules.easy_augmented(config, f, RT, y, partials, args)
end

function easy_rule(
    ::Translated{typeof(Rules.reverse)},
    config,
    ::Annotation,
    seed,
    tape::Tuple,
    args::Vararg{Annotation, N},
) where {N}
    return EnzymeRules.easy_reverse(config, seed, tape, args)
end

Engine.other_rule(::typeof(EnzymeRules.forward)) = Translated(Rules.forward)
Engine.other_rule(::typeof(EnzymeRules.augmented_primal)) = Translated(Rules.augmented_primal)
Engine.other_rule(::typeof(EnzymeRules.inactive_type)) = Rules.inactive_type
Engine.other_rule(::typeof(EnzymeRules.inactive_kwarg)) = Rules.inactive_kwarg
Engine.reverse_of(::Translated{typeof(Rules.augmented_primal)}) = Translated(Rules.reverse)

const TABLES = (Rules.forward, Rules.augmented_primal, Rules.inactive, Rules.inactive_noinl, Rules.inactive_type)

Overlays.rule_family(::Overlays.RuleFamily{Tuple{EC.Annotation, EC.Const, map(typeof, TABLES)...}}) = nothing

Overlays.overlay(::typeof(EC.ignore_derivatives), x) = ignore_derivatives(x)
Overlays.early_overlay(::typeof(EC.within_autodiff)) = true

end
