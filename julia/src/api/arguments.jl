# From annotated arguments to what the sweeps take: `primals`, the tuple `(f, args...)`, and
# `shadows`, which has for each of them `nothing` or a tuple of `W` shadows.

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

@inline function checked_lanes(a::Annotation, batch::Batch, x = a.val)
    shadows = lanes(a, batch)
    shadows === nothing ||
        foreach(shadows) do dx
            typeof(dx) === typeof(x) || refuse_part_type(x, dx)
            check_shadow(x, dx)
        end
    return shadows
end

"The checked shadows of `a`, ready to be accumulated into."
@inline function accumulators(a::Annotation, batch::Batch)
    shadows = checked_lanes(a, batch)
    shadows === nothing && return nothing
    a isa Union{Active, Mixed} || check_accumulates(a.val)
    fresh = map(rebox, shadows)
    a isa Mixed && foreach(setindex!, references(a), fresh)
    return fresh
end

"Refuses a value whose floats are all in boxes that no mutable object holds, as no shadow could take their adjoints."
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

"Hands the accumulated shadows of `a` to the caller, and gives its slot of the result."
@inline function deliver(a::Annotation, shadows::Union{Nothing, Tuple}, batch::Batch)
    shadows === nothing && return nothing
    a isa Mixed && foreach(setindex!, references(a), shadows)
    return a isa Active ? pack(batch, shadows) : nothing
end

"`(d1, ..., dn)`, with no slot for the function."
@inline function deliver_all(call::Tuple, shadows::Tuple, batch::Batch)
    return Base.tail(map((a, dxs) -> deliver(a, dxs, batch), call, shadows))
end
