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

"This package's counterpart of another's mode, annotation or annotation type."
own(x) = x

annotate(f::Annotation) = f
annotate(f::F) where {F} = (x = own(f); x isa Annotation ? x : Const(x))
annotate(::Type{F}) where {F} = Const(F)

primal(a::Annotation) = a.val
primal(a::Const{<:Type}) = wrap_type(a.val)

"The number of shadows, and whether derivatives are returned as tuples of that length."
struct Batch{W, Tupled} end

batch_size(::Batch{W}) where {W} = W
Config(mode::Mode, ::Batch{W}) where {W} = Config(mode, Val(W))

pack(::Batch{W, Tupled}, lanes::Tuple) where {W, Tupled} = Tupled ? lanes : lanes[1]
each_lane(f::F, ::Batch{W}) where {F, W} = ntuple(f, Val(W))

"""
Checks the annotation types of a call, given as `Tuple{typeof(f), typeof.(args)...}`, and
finds its [`Batch`](@ref). `RA` is the return activity, `Annotation` when it is left out.
"""
Base.@assume_effects :foldable function check_annotations(
    mode::Mode,
    @nospecialize(RA::Type),
    @nospecialize(Call::DataType),
)
    @nospecialize mode
    width, tupled = mode_width(mode), mode_width(mode) > 1
    for (position, A) in enumerate((Call.parameters..., RA))
        is_result = position > length(Call.parameters)
        is_result ? check_return_activity(mode, A) : check_argument(mode, A, position - 1)
        # A `Duplicated` result takes the width of the arguments.
        W = is_result && A <: Single ? 0 : declared_width(A)
        W == 0 ||
            width == 0 ||
            W == width ||
            refuse(
                "Give every argument that has shadows the same number of them, with `BatchDuplicated`.",
                "The batch widths ",
                width,
                " and ",
                W,
                " do not agree.",
            )
        width, tupled = max(width, W), tupled || A <: Batched
    end
    check_width(width)
    return Batch{max(width, 1), tupled}()
end

"The code of a derivative grows with its width, and so does the time to compile it."
const MAX_WIDTH = 64

function check_width(width::Int)
    return width <= MAX_WIDTH ||
        refuse(
            "Take several sweeps of a smaller width; 8 is usually fastest.",
            "A batch of width ",
            width,
            " is wider than the limit of ",
            MAX_WIDTH,
            ".",
        )
end

function check_argument(@nospecialize(mode::Mode), @nospecialize(A), position::Int)
    name = position == 0 ? "The function" : "Argument $position"
    A isa Type && A <: Annotation ||
        refuse(
            "Wrap it in `Const`, `Active` or `Duplicated`, or call `gradient`.",
            name,
            ", of type ",
            A,
            ", has no annotation.",
        )
    isconcretetype(A) ||
        refuse(
            "Give the whole type, such as `Duplicated{Vector{Float64}}` or `Const{typeof(f)}`.",
            name,
            " has the incomplete annotation type ",
            A,
            ".",
        )
    T = eltype(A)
    !(A <: Const) &&
        T <: Union{BigFloat, Complex{BigFloat}, AbstractArray{<:Union{BigFloat, Complex{BigFloat}}}} &&
        refuse(
            "Convert it to `Float64`, or pass it as `Const`.",
            name,
            " is not `Const`, but a `BigFloat` carries no derivative.",
        )
    if mode isa AnyForward
        A <: Union{Active, Mixed} &&
            refuse(
                "Use `Duplicated(x, dx)`, where `dx` is the tangent.",
                name,
                " is `",
                nameof(A),
                "`, which is for reverse mode only.",
            )
    elseif A <: Active && has_mutable_floats(T)
        refuse(
            has_inline_floats(T) ?
                "Use `MixedDuplicated(x, Ref(make_zero(x)))`." :
                "Use `Duplicated(x, make_zero(x))`.",
            name,
            " is `Active`, but a ",
            T,
            " holds floats in mutable memory or in boxes.",
        )
    elseif position > 0 && !(A <: Union{Const, Active, Mixed}) && holds_floats(T) && !has_mutable_floats(T)
        refuse(
            "Use `Active(x)`, whose derivative is returned.",
            name,
            " is `",
            nameof(A),
            "`, but reverse mode cannot add to a shadow of the immutable type ",
            T,
            ".",
        )
    end
    return nothing
end

function check_return_activity(@nospecialize(mode::Mode), @nospecialize(RA))
    RA === Annotation && return nothing
    if mode isa AnyForward
        RA <: Union{Const, Duplicated, BatchDuplicated} ||
            refuse(
                "Use `Duplicated` or `Const`. The mode decides whether the value is returned.",
                "Forward mode does not take the return activity ",
                RA,
                ".",
            )
    elseif mode isa ReverseMode
        RA <: Union{Const, Active} ||
            refuse(
                "Use `Active` or `Const`. " * ARRAY_RESULT_HINT,
                "Reverse mode does not take the return activity ",
                RA,
                ".",
            )
    end
    return nothing
end

const ARRAY_RESULT_HINT = "For an array result, use `jacobian` or `autodiff_thunk`, or write it to a `Duplicated` " *
    "argument whose shadow holds the seed and pass the return activity `Const`."

"Throws when a complete return activity, such as `Active{Float32}`, contradicts the result type `R`."
@inline function check_result_type(::Type{RA}, ::Type{R}) where {RA, R}
    isconcretetype(RA) &&
        R !== Union{} &&
        typeintersect(eltype(RA), R) === Union{} &&
        refuse("Leave out the type parameter.", "The return activity is ", RA, ", but the function returns a ", R, ".")
    return nothing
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
