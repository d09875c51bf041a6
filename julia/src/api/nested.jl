# What the API becomes inside differentiated code. Most of it is differentiated like any other code.
# The sweeps are handed to `runtime/nested.jl`, with each argument and each shadow in a box of its own.

"Calls a `Primitive` on `head` and then on the members of all tuples in `groups`."
@inline @generated function call_flattened(
    ::Val{name},
    head::Tuple,
    groups::Tuple,
) where {name}
    call = :(Base.inferencebarrier($(Primitive{name}()))())
    append!(call.args, Any[:(getfield(head, $i)) for i in 1:fieldcount(head)])
    for (i, T) in enumerate(groups.parameters), j in 1:fieldcount(T)
        push!(call.args, :(getfield(getfield(groups, $i), $j)))
    end
    return :($call::BoxList)
end

@inline function call_sweep(name::Val, config::Config, primals::Tuple, shadows::Tuple)
    return call_flattened(name, (config, map(!isnothing, shadows)), (primals, shadows...))
end

"The `W` boxes after position `before`, as values of type `T`."
@inline function unboxed(::Type{T}, boxes::BoxList, before::Int, ::Val{W}) where {T, W}
    return ntuple(lane -> (@inbounds boxes[before + lane])::T, Val(W))
end

@inline function overlay(
    ::typeof(forward_sweep),
    config::Config{W},
    ::Val{Want},
    primals::Tuple,
    shadows::Tuple,
    ::Val{:forward},
) where {W, Want}
    R, boxes = result_type(primals),
        call_sweep(Val(:forward_sweep), config, primals, shadows)
    return (@inbounds boxes[1])::R, Want ? unboxed(R, boxes, 1, Val(W)) : nothing
end

@inline function overlay(
    ::typeof(augmented_sweep),
    config::Config{W},
    ::Val{Want},
    primals::Tuple,
    shadows::Tuple,
) where {W, Want}
    R, boxes = result_type(primals),
        call_sweep(Val(:augmented_sweep), config, primals, shadows)
    results = isconcretetype(R) ?
        unboxed(R, boxes, 2, Val(W)) :
        ntuple(lane -> Box(boxes[2 + lane]), Val(W))
    return (@inbounds boxes[1])::Suspended,
        (@inbounds boxes[2])::R,
        Want ? results : nothing
end

@inline function overlay(
    ::typeof(reverse_sweep),
    ::Config,
    ::Val,
    suspended::Suspended,
    results::Union{Nothing, Tuple},
    primals::Tuple,
    shadows::Tuple,
)
    # A boxed result has been seeded in place.
    seeds = results !== nothing && isconcretetype(result_type(primals)) ? results : ()
    boxes = call_flattened(
        Val(:reverse_sweep),
        (suspended, length(seeds)),
        (seeds, shadows...),
    )
    return regrouped(typeof(shadows), boxes)
end

@inline @generated function regrouped(::Type{Shadows}, boxes::BoxList) where {Shadows}
    groups, before = Expr(:tuple), 0
    for T in Shadows.parameters
        push!(
            groups.args,
            T === Nothing ?
                nothing :
                :(unboxed($(fieldtype(T, 1)), boxes, $before, $(Val(fieldcount(T))))),
        )
        before += fieldcount(T)
    end
    return groups
end

@inline function overlay(
    ::typeof(reverse_sweeps),
    config::Config,
    seeds::Union{Nothing, Tuple},
    primals::Tuple,
    shadows::Tuple,
)
    structure = save_structure(shadows)
    suspended, y, _ = overlay(augmented_sweep, config, Val(false), primals, shadows)
    updated = overlay(reverse_sweep, config, Val(false), suspended, seeds, primals, shadows)
    restore_structure!(structure)
    return y, updated
end

# These work on the bytes of boxes, so they run once for the values and once for each lane.
in_each_lane(f::F, args::Vararg{Any, N}) where {F, N} = Base.inferencebarrier(Primitive{
    :each_lane,
}())(f, args...)

overlay(::typeof(rebox), dx::T) where {T} = is_tree(T) ? dx : in_each_lane(rebox, dx)::T
overlay(::typeof(clear!), dx::T) where {T} = is_tree(T) ?
    original(clear!, dx) :
    in_each_lane(clear!, dx)::T
overlay(::typeof(seed!), box::Box, seed) = in_each_lane(seed!, box, seed)::Nothing
overlay(::typeof(save_objects), dx) = in_each_lane(save_objects, dx)::SavedObjects
overlay(::typeof(restore_structure!), saved::SavedObjects) = in_each_lane(
    restore_structure!,
    saved,
)::Nothing

function overlay(::typeof(copy_floats), x::T) where {T}
    has_mutable_floats(T) || return x
    return T <: Array && is_flat(eltype(T)) ? copy(x) : deepcopy(x)
end

for f in (
        zero_shadow,
        check_shadow,
        basis,
        overlaps,
        find_boxes,
        has_only_boxes,
        take_state!,
        result_type,
    )
    @eval EnzymeRules.inactive(::typeof($f), args...) = nothing
end

const SPLIT_FORWARD = Refusal(
    "`ForwardSplit` is nested with another derivative.",
    "Use `Forward`, with `BatchDuplicated` for several tangents.",
)

overlay(::Union{RecordThunk, PushThunk}, _...) = Base.inferencebarrier(SPLIT_FORWARD)()
overlay(::typeof(error_sweep), _...) = Base.inferencebarrier(ROUNDING_ERRORS)()

function record_primitive(
    ::Union{Primitive{:forward_sweep}, Primitive{:augmented_sweep}},
    site,
    _,
    _,
)
    return refuse(site, SPLIT_FORWARD.hint, SPLIT_FORWARD.message)
end
