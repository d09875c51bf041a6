# The rules of `EnzymeRules` for operations on arrays, written once for every mode and width.

"""
A kernel of linear algebra with a rule: a callable that overwrites some of its array arguments, and returns no float.
Its fields are options, and have no derivatives. It needs methods of `EnzymeRules.mutates` and of two functions, which
each handle one lane:

- `push_tangents!(routine, status, values, shadows)` computes the outputs' tangents from those of the inputs.
- `pull_adjoints!(routine, status, values, shadows)` is its transpose, and adds to the inputs' adjoints.

`status` is what the call returned, and `values` are the arrays as it left them. A constant array has the shadow
`nothing`. Both functions are differentiated for second derivatives, so they may use only loops and other routines.
"""
abstract type Routine end

function push_tangents! end
function pull_adjoints! end

propagates_nans(::Routine) = true

"For each argument, whether `pull_adjoints!` reads its value, given which are `active`. Only those may be copied."
needed_values(::Routine, active::Tuple) = map(Returns(true), active)

"""
The routine that a rule calls to compute the values. An outer derivative differentiates that call, so it must give
derivatives to all that the rule reads, even those that the program does not ask for.
"""
within_rule(routine::Routine) = routine

"Called in the forward sweep, with the shadows in which the adjoints will gather."
prepare_adjoints!(::Routine, _) = nothing

"""
A routine that does nothing when it is called, because its outputs have their values already. Its rules attach the
derivatives to them.
"""
abstract type Attachment <: Routine end

# Julia would remove a call without effects.
@noinline (::Attachment)(arrays::Vararg{Any, N}) where {N} = Base.donotdelete(arrays...)

lane_shadow(::Const, ::Int) = nothing
lane_shadow(x::Duplicated, ::Int) = x.dval
lane_shadow(x::BatchDuplicated, lane::Int) = x.dval[lane]

function EnzymeRules.forward(config, f::Const{<:Routine}, ::Type, args::Vararg{Annotation, N}) where {N}
    values = map(x -> x.val, args)
    status = within_rule(f.val)(values...)
    for lane in 1:EnzymeRules.width(config)
        push_tangents!(f.val, status, values, map(x -> lane_shadow(x, lane), args))
    end
    return status
end

"""
What the tape must hold in place of an argument's value and of its shadows, or `nothing` where the argument itself will
do. Once it is overwritten, a value that is needed takes a copy, and a shadow may have been resized.
"""
@inline function kept(x::Annotation, ::Val{IsOverwritten}, ::Val{IsNeeded}) where {IsOverwritten, IsNeeded}
    value = IsOverwritten && IsNeeded && x.val isa AbstractArray ? copy(x.val) : nothing
    IsOverwritten && !(x isa Const) || return value, nothing
    return value, map(pinned, x isa Duplicated ? (x.dval,) : x.dval)
end

# This is generated so that each flag is a constant, and the type of each value is inferred whether or not it is copied.
@generated function kept(args::NTuple{N, Annotation}, ::Val{Overwritten}, ::Val{Needed}) where {N, Overwritten, Needed}
    return Expr(:tuple, (:(kept(args[$i], $(Val(Overwritten[1 + i])), $(Val(Needed[i])))) for i in 1:N)...)
end

kept_value(x::Annotation, (value, _)::Tuple) = value === nothing ? x.val : value
kept_shadow(x::Annotation, (_, lanes)::Tuple, lane::Int) = lanes === nothing ? lane_shadow(x, lane) : lanes[lane]

function EnzymeRules.augmented_primal(config, f::Const{<:Routine}, ::Type, args::Vararg{Annotation, N}) where {N}
    status = within_rule(f.val)(map(x -> x.val, args)...)
    needed = needed_values(f.val, map(x -> !(x isa Const), args))
    saved = kept(args, Val(EnzymeRules.overwritten(config)), Val(needed))
    for lane in 1:EnzymeRules.width(config)
        prepare_adjoints!(f.val, map((x, own) -> kept_shadow(x, own, lane), args, saved))
    end
    return EnzymeRules.AugmentedReturn(status, nothing, (status, saved))
end

function EnzymeRules.reverse(
    config,
    f::Const{<:Routine},
    ::Type,
    (status, saved),
    args::Vararg{Annotation, N},
) where {N}
    values = map(kept_value, args, saved)
    for lane in 1:EnzymeRules.width(config)
        pull_adjoints!(f.val, status, values, map((x, own) -> kept_shadow(x, own, lane), args, saved))
    end
    return ntuple(Returns(nothing), Val(N))
end

"""
`Undefined(message, hint)(output, input)` says that the derivative of `output` with respect to `input`
does not exist or is not known. It throws only if that would be used, and always if `output` is `nothing`.
"""
struct Undefined <: Attachment
    message::String
    hint::String
end

EnzymeRules.mutates(::Undefined, _, _) = Val((1,))
needed_values(::Undefined, ::Tuple) = (false, false)

@noinline refuse(undefined::Undefined) = refuse(undefined.hint, undefined.message)

EnzymeRules.inactive(::typeof(refuse), ::Undefined) = nothing

function push_tangents!(undefined::Undefined, _, _, (doutput, dinput))
    dinput === nothing || is_zero(dinput) || refuse(undefined)
    return doutput === nothing || fill!(doutput, 0)
end

function pull_adjoints!(undefined::Undefined, _, _, (doutput, dinput))
    dinput === nothing || doutput !== nothing && is_zero(doutput) || refuse(undefined)
    return doutput === nothing || fill!(doutput, 0)
end
