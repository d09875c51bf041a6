# Overlays for the API when differentiated code calls it, which makes a nested derivative. Most of the API is
# differentiated like any other code. But each sweep becomes a primitive, which `engine/nested/calls.jl` runs as one
# derivative for all levels. A primitive returns a list of boxes, which the overlay unpacks into the sweep's usual
# result.

"The `W` boxes after position `before`, as values of type `T`."
@inline function unboxed_lanes(::Type{T}, boxes::BoxList, before::Int, ::Val{W}) where {T, W}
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
    R, boxes = result_type(primals), call_primitive(Val(:forward_sweep), config, primals, shadows)::BoxList
    return (@inbounds boxes[1])::R, Want ? unboxed_lanes(R, boxes, 1, Val(W)) : nothing
end

@inline function overlay(
    ::typeof(augmented_sweep),
    config::Config{W},
    ::Val{Want},
    primals::Tuple,
    shadows::Tuple,
    ::Bool = true,
) where {W, Want}
    R, boxes = result_type(primals), call_primitive(Val(:augmented_sweep), config, primals, shadows)::BoxList
    results = isconcretetype(R) ? unboxed_lanes(R, boxes, 2, Val(W)) : ntuple(lane -> Box(boxes[2 + lane]), Val(W))
    return (@inbounds boxes[1])::Suspended, (@inbounds boxes[2])::R, Want ? results : nothing
end

@inline function overlay(
    ::typeof(reverse_sweep),
    suspended::Suspended,
    results::Union{Nothing, Tuple},
    primals::Tuple,
    shadows::Tuple,
)
    # If the result's type is not concrete, the caller has already put the seeds into the boxes of its shadows.
    seeds = results !== nothing && isconcretetype(result_type(primals)) ? results : ()
    return call_primitive(Val(:reverse_sweep), suspended, seeds, shadows)::typeof(shadows)
end

@inline function overlay(
    ::typeof(reverse_sweeps),
    config::Config,
    seeds::Union{Nothing, Tuple},
    primals::Tuple,
    shadows::Tuple,
    kept::Val,
)
    structure = save_structure(shadows)
    suspended, y, _ = overlay(augmented_sweep, config, Val(false), primals, shadows)
    updated = overlay(reverse_sweep, suspended, seeds, primals, shadows)
    restore_structure!(structure)
    return kept isa Val{true} ? y : nothing, updated
end

# Inside a derivative in reverse mode, a gradient is one primitive: see `checkpoints/inner_gradient.jl`.
@inline function overlay(
    f::typeof(seeded_sweeps),
    mode::ReverseMode,
    ::Type{RA},
    ::Type{Float},
    primals::Tuple,
    shadows::Tuple,
    batch::Batch{1},
) where {RA}
    run(primals, shadows) = seeded_sweeps(WithPrimal(mode), RA, Float, primals, shadows, batch)
    config, has_value = Config(mode, batch), needs_primal(mode)
    boxes = call_primitive(Val(:inner_gradient), run, config, primals, shadows, !(RA <: Const), has_value)
    boxes isa BoxList || return original(f, mode, RA, Float, primals, shadows, batch)
    return has_value ? boxes[1]::result_type(primals) : nothing, boxes[2]::typeof(shadows)
end

# Runs `f` on the values, and again on each outer lane of their shadows. This replaces differentiation for the helpers
# below, which work on the raw bytes of boxes.
in_each_lane(f::F, args::Vararg{Any, N}) where {F, N} = Base.inferencebarrier(Primitive{:each_lane}())(f, args...)

overlay(::typeof(rebox), dx::T) where {T} = is_tree(T) ? dx : in_each_lane(rebox, dx)::T
overlay(::typeof(clear!), dx::T) where {T} = is_tree(T) ? original(clear!, dx) : in_each_lane(clear!, dx)::T
function overlay(::typeof(clear!), _, ::IdSet)
    return refuse("Leave the set out.", "`make_zero!` takes no set of objects in code that is differentiated.")
end
overlay(::typeof(seed!), box::Box, seed) = in_each_lane(seed!, box, seed)::Nothing
overlay(::typeof(save_objects), dx) = in_each_lane(save_objects, dx)::SavedObjects
overlay(::typeof(restore_structure!), saved::SavedObjects) = in_each_lane(restore_structure!, saved)::Nothing

# An outermost sweep lends a dictionary's hash tables to its shadow (`shadows/tables.jl`). An inner sweep does not, so
# its shadows must share those tables from the start.
overlay(::typeof(users_zero), x, seen::IdDict{Any, Any}) = zero_shadow(x, seen)

function overlay(::typeof(copy_floats), x::T) where {T}
    has_mutable_floats(T) || return x
    return T <: Array && is_flat(eltype(T)) ? copy(x) : deepcopy(x)
end

for f in (
        zero_shadow,
        check_shadow,
        check_accumulates,
        basis,
        overlaps,
        find_boxes,
        has_only_boxes,
        take_state!,
        result_type,
    )
    @eval EnzymeRules.inactive(::typeof($f), args...) = nothing
end

overlay(::Union{RecordThunk, PushThunk}, _...) = Base.inferencebarrier(SPLIT_FORWARD)()
overlay(::typeof(error_sweep), _...) = Base.inferencebarrier(ROUNDING_ERRORS)()
