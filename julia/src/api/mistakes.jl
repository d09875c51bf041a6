# Errors and warnings for common mistakes in calls of the API, in place of a `MethodError` or a misleading result.

function refuse_mode(caller::Function, mode::Mode, hint::String)
    return refuse(hint, "`", nameof(caller), "` does not take a ", nameof(typeof(mode)), ".")
end

function refuse_missing_mode(caller::Function, example::String)
    return refuse("Write `$example`.", "`", nameof(caller), "` needs a mode as its first argument.")
end

autodiff(::Function, _...) = refuse_missing_mode(autodiff, "autodiff(Reverse, f, args...)")
gradient(::Function, _...) = refuse_missing_mode(gradient, "gradient(Reverse, f, x)")
gradient!(::AbstractArray, ::Function, _) = refuse_missing_mode(gradient!, "gradient!(Reverse, dx, f, x)")
jacobian(::Function, _...) = refuse_missing_mode(jacobian, "jacobian(Forward, f, x)")

hessian(mode::Mode, _, _) = refuse_mode(hessian, mode, "Write `hessian(f, x)`, without a mode.")
hvp(mode::Mode, _, _, _) = refuse_mode(hvp, mode, "Write `hvp(f, x, v)`, without a mode.")

function autodiff_thunk(::Mode, _...)
    return refuse(
        "Write `autodiff_thunk(mode, Const{typeof(f)}, Active, Duplicated{Vector{Float64}})`, for example.",
        "`autodiff_thunk` takes the types of the annotations, with the return activity in second place.",
    )
end

for A in (Duplicated, DuplicatedNoNeed, MixedDuplicated)
    @eval function (::Type{$A})(_)
        return refuse("`make_zero(x)` builds one.", "`", nameof($A), "` needs a shadow beside the value.")
    end
end

"Warns if no differentiated argument holds floats and some are other numbers, as in `gradient(Reverse, f, [1, 2])`."
@inline function warn_without_floats(args::Tuple)
    any(map(x -> !(x isa Annotation) && holds_floats(typeof(x)), args)) && return nothing
    return foreach(x -> x isa Union{Number, AbstractArray{<:Number}} && warn_constant(typeof(x)), args)
end

@noinline function warn_constant(@nospecialize(T::Type))
    id = Symbol(T)
    message = "No argument has a derivative, because only BFloat16, Float16, Float32 and Float64 carry one. " *
        "Convert the $T, for example with `Float64.(x)`."
    @warn message maxlog = 1 _id = id
    return nothing
end

EnzymeRules.inactive(::typeof(warn_constant), _) = nothing

"""
Refuses a gradient whose differentiated arguments are all ranges. The shadow of a range holds the derivatives by its
fields, such as the step, but would print and index as if it held those by its entries.
"""
@inline function check_not_a_range(args::Tuple)
    is_range = map(x -> x isa AbstractRange && is_differentiated(x), args)
    any(is_range) &&
        is_range === map(is_differentiated, args) &&
        refuse(
            "Pass `collect(x)`, or build the range inside the function.",
            "The gradient with respect to the entries of a range does not fit in a range.",
        )
    return nothing
end
