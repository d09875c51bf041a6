"""
Implements the rules that `@import_frule` and `@import_rrule` define. Each converts shadows to ChainRules' tangents,
calls the `frule` or the `rrule`, and adds the tangents that come back to shadows.
"""
module EnzymeRSChainRulesCoreExt

using ChainRulesCore: AbstractThunk, AbstractZero, NoTangent, Tangent, ZeroTangent
using ChainRulesCore: backing, frule, rrule, unthunk
using EnzymeRS
using EnzymeRS: Compat, Shadows, API
using EnzymeRS.Errors: refuse
using EnzymeRS.Layouts: holds_floats, may_be_partial
using EnzymeRS.Annotations: Mixed
using EnzymeRS.EnzymeRules: by_lane, in_lane, result_adjoint
using EnzymeRS.Shadows: copy_floats
using EnzymeRS.Libraries: projected
using EnzymeRS.EnzymeRules
using LinearAlgebra

"Arrays in which each entry is stored once, or is always zero. Only for these is a shadow also a ChainRules tangent."
const Plain = Union{StridedArray, Diagonal, UpperTriangular, LowerTriangular, Bidiagonal, Tridiagonal}

is_plain(x::AbstractArray) = x isa Plain || isbits(x) && sizeof(x) == length(x) * sizeof(eltype(x))
is_plain(x::Union{Adjoint, Transpose}) = is_plain(parent(x))

function check_plain(x::AbstractArray)
    return is_plain(x) ||
        refuse(
            "Convert it with `Array`, or write the rule with `EnzymeRules`.",
            "An imported rule takes or returns a ",
            typeof(x),
            ", whose tangent in ChainRules is not its shadow.",
        )
end

"Converts the shadow `dx` to a ChainRules tangent that shares no memory with it."
function tangent(dx::T) where {T}
    holds_floats(T) || return NoTangent()
    dx isa Number && return dx
    dx isa AbstractArray && return (check_plain(dx); eltype(dx) <: Number ? copy(dx) : map(tangent, dx))
    dx isa Tuple && return Tangent{T}(map(tangent, dx)...)
    return Tangent{T}(; map(tangent, defined_fields(dx))...)
end

function defined_fields(x::T) where {T}
    names = may_be_partial(T) ? filter(Base.Fix1(isdefined, x), fieldnames(T)) : fieldnames(T)
    return NamedTuple{names}(map(Base.Fix1(getfield, x), names))
end

"Returns the shadow `dx` plus the ChainRules tangent `t`. The mutable parts of `dx` are updated in place."
function add_tangent!(dx::T, t) where {T}
    (t isa AbstractZero || !holds_floats(T)) && return dx
    t isa AbstractThunk && return add_tangent!(dx, unthunk(t))
    dx isa Number && t isa Number && return dx + projected(T, t)
    dx isa AbstractArray && t isa AbstractArray && size(dx) == size(t) && return add_entries!(dx, t)
    # A rule may give the tangent of a struct as a struct of the same type.
    parts = t isa Tangent ? backing(t) : t isa T && !(t isa Union{Tuple, AbstractArray}) ? defined_fields(t) : t
    dx isa Tuple && parts isa Tuple && return map(add_tangent!, dx, parts)
    parts isa NamedTuple ||
        refuse(
            "Return a tangent with the structure of the value.",
            "An imported rule returned a ",
            summary(t),
            " as the tangent of a ",
            summary(dx),
            ".",
        )
    result = ismutable(dx) ? dx : Compat.shallow_copy(dx)
    for name in keys(parts)
        parts[name] isa AbstractZero && continue
        Compat.raw_setfield!(result, Base.fieldindex(T, name), add_tangent!(getfield(dx, name), parts[name]))
    end
    return result::T
end

function add_entries!(dx::AbstractArray, t::AbstractArray)
    check_plain(dx)
    isbits(dx) && return oftype(dx, map(add_tangent!, dx, t))
    for i in CartesianIndices(dx)
        dx isa StridedArray || is_stored(dx, Tuple(i)...) || continue
        dx[i] = add_tangent!(dx[i], t[i])
    end
    return dx
end

is_stored(A::AbstractArray, at::Int...) = ndims(A) != 2 || Base.isstored(A, at...)
is_stored(A::Union{Adjoint, Transpose}, i::Int, j::Int) = is_stored(parent(A), j, i)

function found(result, kind::String, f::Annotation, args::Tuple)
    result === nothing &&
        refuse(
            "Load the package that defines it, or import it for other types.",
            "`",
            f.val,
            "` has no `$kind` for ",
            map(x -> typeof(x.val), args),
            ".",
        )
    return result
end

function lane_tangent(config::FwdConfig, x::Annotation, lane::Int)
    x isa Const || return tangent(in_lane(config, x.dval, lane))
    # Many rules treat an array's tangent as an array, and would fail on a `ZeroTangent`.
    x.val isa Union{Number, Array{<:Number}} && holds_floats(typeof(x.val)) && return zero(x.val)
    return holds_floats(typeof(x.val)) ? ZeroTangent() : NoTangent()
end

function API.imported_forward(
    config::FwdConfig,
    f::Annotation,
    ::Type,
    args::Vararg{Annotation, N};
    options...,
) where {N}
    values = map(x -> x.val, args)
    needs_shadow(config) || return f.val(values...; options...)
    results = ntuple(Val(width(config))) do lane
        tangents = map(x -> lane_tangent(config, x, lane), (f, args...))
        return found(frule(tangents, f.val, values...; options...), "frule", f, args)
    end
    y = results[1][1]
    dys = by_lane(lane -> add_tangent!(make_zero(y), results[lane][2]), config)
    return width(config) == 1 ? Duplicated(y, dys) : BatchDuplicated(y, dys)
end

function API.imported_augmented(
    config::RevConfig,
    f::Annotation,
    ::Type{RT},
    args::Vararg{Annotation, N};
    options...,
) where {RT, N}
    # The pullback may keep the arguments and the result, which the program may go on to change.
    values = map((x, changes) -> changes ? copy_floats(x.val) : x.val, (f, args...), overwritten(config))
    y, pullback = found(rrule(values...; options...), "rrule", f, args)
    dys = needs_shadow(config) ? by_lane(_ -> RT <: Mixed ? Ref(make_zero(y)) : make_zero(y), config) : nothing
    return AugmentedReturn(copy_floats(y), dys, (pullback, dys))
end

function API.imported_reverse(
    config::RevConfig,
    f::Annotation,
    seed,
    (pullback, dys),
    args::Vararg{Annotation, N};
    _...,
) where {N}
    lanes = ntuple(Val(width(config))) do lane
        dy = result_adjoint(config, seed, dys, lane)
        return dy === nothing ? ntuple(_ -> ZeroTangent(), Val(N + 1)) : pullback(tangent(dy))
    end
    derivatives = map((f, args...), ntuple(identity, Val(N + 1))) do x, i
        x isa Const && return nothing
        x isa Active && return by_lane(lane -> add_tangent!(make_zero(x.val), lanes[lane][i]), config)
        for lane in 1:width(config)
            dx = in_lane(config, x.dval, lane)
            x isa Mixed ? (dx[] = add_tangent!(dx[], lanes[lane][i])) : add_tangent!(dx, lanes[lane][i])
        end
        return nothing
    end
    return Base.tail(derivatives)
end

end
