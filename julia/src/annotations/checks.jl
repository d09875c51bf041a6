# Which annotations and return activities suit a mode. The host and the devices check calls alike.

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
    elseif position > 0 && cannot_receive(A) && (T <: Number || !(mode isa ReverseMode))
        # A struct or a tuple may hold only settings, so `autodiff` waits to see whether it gets a derivative.
        refuse_immutable_shadow(A, position)
    end
    return nothing
end

"Whether an annotation has shadows with floats, none of which reverse mode can add to."
Base.@assume_effects :foldable function cannot_receive(@nospecialize(A::Type))::Bool
    return !(A <: Union{Const, Active, Mixed}) && holds_floats(eltype(A)) && !has_mutable_floats(eltype(A))
end

@noinline function refuse_immutable_shadow(@nospecialize(A::Type), position::Int)
    return refuse(
        "Use `Active(x)`, whose derivative is returned, or `Const(x)`.",
        "Argument $position is `",
        nameof(A),
        "`, but reverse mode cannot add to a shadow of the immutable type ",
        eltype(A),
        ".",
    )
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

wants_tangent(::Type{RA}, ::Type{R}) where {RA, R} = RA === Annotation ? holds_floats(R) : !(RA <: Const)

"Whether reverse mode accepts a result of type `R` without seeding it, such as an integer or, by default, `nothing`."
needs_no_seed(::Type{RA}, ::Type{R}) where {RA, R} = !holds_floats(R) && (R <: Real || RA === Annotation)

@noinline function refuse_result(@nospecialize(R::Type))
    hint = if R <: Complex
        "Use `ReverseHolomorphic` for a holomorphic function, or differentiate `real` and `imag` of it."
    elseif R <: Real
        "Use `Reverse` for a real result, and return a `BFloat16`, `Float16`, `Float32` or `Float64`."
    elseif holds_floats(R)
        "Return one real number. " * ARRAY_RESULT_HINT
    else
        "Return one real number, or call `autodiff` with the return activity `Const`."
    end
    return refuse(hint, "Reverse mode needs a scalar result to seed, but the function returns a ", R, ".")
end
