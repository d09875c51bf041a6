"""
    autodiff(mode, f, [ReturnActivity,] args...)
    autodiff(mode, [ReturnActivity,] args...) do ... end

Differentiates `f` at the annotated `args`. `f` is constant unless it is annotated too. The
return activity, `Const`, `Active` or `Duplicated`, follows the result type when left out.

| Mode | Result |
|:--|:--|
| `Reverse` | `((d1, ..., dn),)`, with `nothing` for each argument that is not `Active` |
| `ReverseWithPrimal` | `((d1, ..., dn), y)` |
| `Forward` | `(dy,)`, or `()` for a `Const` result |
| `ForwardWithPrimal` | `(dy, y)`, or `(y,)` for a `Const` result |

With batched arguments each derivative is a tuple with one entry per shadow.

```julia
autodiff(Reverse, *, Active, Active(2.0), Const(3.0))  # -> ((3.0, nothing),)
autodiff(Forward, sin, Duplicated(0.0, 1.0))           # -> (1.0,)
```
"""
@inline function autodiff(mode::Mode, f::F, ::Type{RA}, args::Vararg{Any, N}) where {F, RA <: Annotation, N}
    call = (annotate(f), map(own, args)...)
    warn_without_floats(map(a -> a isa Annotation && !(a isa Const) ? a.val : nothing, call))
    return differentiate(mode, RA, call, check_annotations(mode, RA, typeof(call)))
end

@inline function autodiff(mode::Mode, f::F, args::Vararg{Any, N}) where {F, N}
    return autodiff(mode, f, Annotation, args...)
end

@inline function autodiff(f::F, mode::Mode, ::Type{RA}, args::Vararg{Any, N}) where {F <: Function, RA <: Annotation, N}
    return autodiff(mode, f, RA, args...)
end

@inline function autodiff(f::F, mode::Mode, args::Vararg{Any, N}) where {F <: Function, N}
    return autodiff(mode, f, Annotation, args...)
end

function differentiate(::Union{ForwardModeSplit, ReverseModeSplit}, ::Type, ::Tuple, ::Batch)
    return refuse("Call `autodiff_thunk` with it.", "`autodiff` does not take a split mode.")
end

@inline function differentiate(mode::ForwardMode, ::Type{RA}, call::Tuple, batch::Batch) where {RA}
    primals = map(primal, call)
    shadows = map(a -> checked_lanes(a, batch), call)
    R = result_type(primals)
    check_result_type(RA, R)
    wanted = wants_tangent(RA, R)
    y, dys = forward_sweep(Config(mode, batch), Val(wanted && holds_floats(R)), primals, shadows)
    return forward_results(mode, wanted, y, dys, batch)
end

"What a forward mode returns: the tangents if they are `wanted`, and then the value if the mode has it."
@inline function forward_results(mode::Mode, wanted::Bool, y, dys::Union{Nothing, Tuple}, batch::Batch)
    value = needs_primal(mode) ? (y,) : ()
    return wanted ? (pack(batch, tangents(y, dys, batch)), value...) : value
end

function differentiate(mode::ForwardErrorMode, ::Type{RA}, call::Tuple, batch::Batch) where {RA}
    batch isa Batch{1, false} || refuse("Use `Duplicated`.", "`ForwardError` does not take batches.")
    primals = map(primal, call)
    check_result_type(RA, result_type(primals))
    y, bounds = error_sweep(Config(mode, batch), primals, map(a -> checked_lanes(a, batch), call))
    return forward_results(mode, !(RA <: Const), y, bounds, batch)
end

# The tangents of the result `y`, which are zeros if the sweep gave none. The shadow of an integer is the integer
# itself, and the user would mistake it for a derivative, so it is replaced by zero too.
function tangents(y, dys::Union{Nothing, Tuple}, batch::Batch)
    dys !== nothing && holds_floats(typeof(y)) && return dys
    return each_lane(_ -> y isa Union{Number, AbstractArray{<:Number}} ? zero(y) : make_zero(y), batch)
end

@inline function differentiate(mode::ReverseMode, ::Type{RA}, call::Tuple, batch::Batch) where {RA}
    primals = map(primal, call)
    y, shadows = pull_back(mode, RA, primals, map(a -> accumulators(a, batch), call), batch)
    check_received(call, shadows, batch)
    derivatives = deliver_all(call, shadows, batch)
    return needs_primal(mode) ? (derivatives, y) : (derivatives,)
end

"Runs both sweeps with the result seeded by one, and gives `(y, shadows)`. `y` is valid if the mode needs the primal."
@inline function pull_back(mode::ReverseMode, ::Type{RA}, primals::Tuple, shadows::Tuple, batch::Batch) where {RA}
    R = result_type(primals)
    check_result_type(RA, R)
    if is_holomorphic(mode) && (RA <: Const || !(R <: Real))
        return holomorphic_sweeps(mode, RA, primals, shadows, batch)
    end
    return seeded_sweeps(mode, RA, Float, primals, shadows, batch)
end

"Runs both sweeps with a seed of one. The result must be a `Scalar`, which is `Float` or `ComplexFloat`."
@inline function seeded_sweeps(
    mode::ReverseMode,
    ::Type{RA},
    ::Type{Scalar},
    primals::Tuple,
    shadows::Tuple,
    batch::Batch,
) where {RA, Scalar}
    R, config, kept = result_type(primals), Config(mode, batch), Val(needs_primal(mode))
    if RA <: Const || needs_no_seed(RA, R)
        return reverse_sweeps(config, nothing, primals, shadows, kept)
    elseif isconcretetype(R)
        R <: Scalar || refuse_result(R)
        seeds = each_lane(lane -> unit_seed(Scalar, result_type(primals), lane, batch_size(batch)), batch)
        return reverse_sweeps(config, seeds, primals, shadows, kept)
    end
    return boxed_sweeps(config, RA, Scalar, primals, shadows, 1:batch_size(batch))
end

"""
`seeded_sweeps` for a result whose type is known only at run time. The sweeps run as two calls, and in between the boxes
that shadow the result are seeded, in `seeded_lanes` only.
"""
@inline function boxed_sweeps(
    config::Config,
    ::Type{RA},
    ::Type{Scalar},
    primals::Tuple,
    shadows::Tuple,
    seeded_lanes::UnitRange{Int},
) where {RA, Scalar}
    want, structure = Val(holds_floats(result_type(primals))), save_structure(shadows)
    tape, y, boxes = augmented_sweep(config, want, primals, shadows, false)
    if y isa Scalar
        boxes === nothing ||
            foreach(lane -> seed!(boxes[lane], unit_seed(Scalar, typeof(y), lane, length(boxes))), seeded_lanes)
    elseif !needs_no_seed(RA, typeof(y))
        refuse_result(typeof(y))
    end
    updated = reverse_sweep(tape, boxes, primals, shadows)::typeof(shadows)
    restore_structure!(structure)
    return y, updated
end
