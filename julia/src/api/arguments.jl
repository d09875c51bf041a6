# Converts between annotated arguments and what the sweeps take: `primals`, the tuple `(f, args...)`, and `shadows`,
# which has for each primal either `nothing` or a tuple with one shadow for each lane. In the API, `call` is always the
# tuple of the annotated function and arguments, and `RA` is the return activity.

"""
    EnzymeRS.guess_activity(T, mode)

The annotation type that suits a value of type `T` in `mode`.

```julia
EnzymeRS.guess_activity(Vector{Float64}, Reverse)  # -> Duplicated{Vector{Float64}}
```
"""
function guess_activity(::Type{T}, mode::Mode) where {T}
    holds_floats(T) && !is_inactive(T) || return Const{T}
    mode isa AnyForward && return Duplicated{T}
    (T <: Real || !has_mutable_floats(T)) && return Active{T}
    return has_inline_floats(T) && isconcretetype(T) ? MixedDuplicated{T} : Duplicated{T}
end

"The shadows of an annotation as the caller gave them, or `nothing` for a constant."
lanes(::Const, ::Batch) = nothing
lanes(a::Annotation, batch::Batch) = holds_floats(typeof(a.val)) ? given_lanes(a, batch) : nothing

given_lanes(a::Active, batch::Batch) = each_lane(Returns(zero_inline(a.val)), batch)
given_lanes(a::Union{Duplicated, DuplicatedNoNeed}, ::Batch) = (a.dval,)
given_lanes(a::Union{BatchDuplicated, BatchDuplicatedNoNeed}, ::Batch) = a.dval
given_lanes(a::Mixed, ::Batch) = map(getindex, references(a))

references(a::MixedDuplicated) = (a.dval,)
references(a::BatchMixedDuplicated) = a.dval

"Like `lanes`, but throws unless each shadow has the type and the structure of `x`."
@inline function checked_lanes(a::Annotation, batch::Batch, x = a.val)
    shadows = lanes(a, batch)
    shadows === nothing ||
        foreach(shadows) do dx
            typeof(dx) === typeof(x) || refuse_part_type(x, dx)
            check_shadow(x, dx)
        end
    return shadows
end

"The checked shadows of `a` for reverse mode. Each boxed float gets a fresh box, since adjoints are added in place."
@inline function accumulators(a::Annotation, batch::Batch)
    shadows = checked_lanes(a, batch)
    shadows === nothing && return nothing
    a isa Union{Active, Mixed} || check_accumulates(a.val)
    fresh = map(rebox, shadows)
    a isa Mixed && foreach(setindex!, references(a), fresh)
    return fresh
end

"""
Refuses an `x` whose floats are all in boxes that no mutable object holds. The caller could not see the adjoints,
because the fresh boxes cannot be stored in an immutable shadow.
"""
@inline function check_accumulates(x::T) where {T}
    (is_tree(T) || !has_immutable_floats(x)) && return nothing
    isempty(mutable_objects(holds_floats, Any[x], IdSet{Any}())) &&
        refuse(
            "Use `MixedDuplicated(x, Ref(make_zero(x)))`, or call `gradient`.",
            "Reverse mode cannot add to a shadow of the immutable type ",
            T,
            ".",
        )
    return nothing
end

"Returns the adjoints of an `Active` argument, or else `nothing`. Those of a mixed one are stored in its `Ref`s."
@inline function deliver(a::Annotation, shadows::Union{Nothing, Tuple}, batch::Batch)
    shadows === nothing && return nothing
    a isa Mixed && foreach(setindex!, references(a), shadows)
    return a isa Active ? pack(batch, shadows) : nothing
end

"Throws if an argument has got an adjoint that its immutable shadow cannot pass on to the caller."
@inline function check_received(call::Tuple, shadows::Tuple, batch::Batch)
    # An outer derivative may have a slope where the adjoint itself is zero.
    is_lost = map(call, shadows) do a, updated
        return cannot_receive(typeof(a)) && (within_autodiff() || updated !== lanes(a, batch))
    end
    any(Base.tail(is_lost)) && refuse_lost(map(typeof, Base.tail(call)), Base.tail(is_lost))
    return nothing
end

@noinline function refuse_lost(@nospecialize(annotations::Tuple), @nospecialize(is_lost::Tuple))
    position = findfirst(is_lost)::Int
    return refuse_immutable_shadow(annotations[position], position)
end

"Delivers the adjoints of a whole call, and returns `(d1, ..., dn)`, which has no entry for the function."
@inline function deliver_all(call::Tuple, shadows::Tuple, batch::Batch)
    return Base.tail(map((a, dxs) -> deliver(a, dxs, batch), call, shadows))
end
