"""
    gradient(Reverse, f, args...)
    gradient(Forward, f, args...; chunk = nothing, shadows = nothing)

The derivative of `f` with respect to each argument, as a tuple. An argument that is wrapped
in `Const` or holds no floats gives `nothing`. A mode with primal gives `(; derivs, val)`.

In reverse mode `f` returns one real number, and each derivative has the type and structure
of its argument. In forward mode this is [`jacobian`](@ref).

```julia
gradient(Reverse, (x, p) -> sum(x)^p, [0.5, 0.5], Const(2))  # -> ([2.0, 2.0], nothing)
```
"""
@inline function gradient(mode::ReverseMode, f::F, x, rest::Vararg{Any, N}) where {F, N}
    args = gather(x, rest...)
    warn_without_floats(args)
    check_not_a_range(args)
    return gradient_into(mode, wrap_type(f), args, map(fresh_shadow, args))
end

gradient(mode::Mode, f, x, rest...) = refuse_mode(gradient, mode, "Use `Reverse` or `Forward`.")

"""
    gradient!(Reverse, dx, f, x)

Like [`gradient`](@ref), but overwrites `dx`, which has the type and structure of `x`, and
returns `(dx,)`. For an `x` of concrete types that keeps its structure, it allocates only if `f` does.
"""
@inline function gradient!(mode::ReverseMode, dx, f::F, x) where {F}
    return gradient_into(mode, f, (x,), ((cleared_output(gradient!, x, dx),),))
end

gradient!(mode::Mode, dx, f, x) = refuse_mode(gradient!, mode, "Use `Reverse`, or call `gradient`.")

"Checks that `dx` can receive a derivative with respect to `x`, and zeroes it. `caller` is named in errors."
@inline function cleared_output(caller::Function, x, dx)
    typeof(dx) === typeof(x) || refuse_shadow_type(caller, typeof(x), typeof(dx))
    holds_floats(typeof(x)) && !has_immutable_floats(x) ||
        refuse(
            "Use `gradient` or `hvp`, with an argument that holds floats.",
            "`",
            nameof(caller),
            "` needs floats in mutable memory to write to, which a ",
            typeof(x),
            " does not offer throughout.",
        )
    check_shadow(x, dx)
    return clear!(dx)
end

@inline function gradient_into(mode::ReverseMode, f::F, args::Tuple, shadows::Tuple) where {F}
    primals = (plain(f), map(plain, args)...)
    y, accumulated = pull_back(mode, Active, primals, (nothing, shadows...), Batch{1, false}())
    return with_value(mode, map(dxs -> dxs === nothing ? nothing : dxs[1], Base.tail(accumulated)), y)
end

with_value(mode::Mode, derivs::Tuple, val) = needs_primal(mode) ? (; derivs, val) : derivs

"The value inside `Const(x)`, or `x` itself if it has no annotation. Any other annotation is refused."
plain(x) = (y = own(wrap_type(x)); y isa Annotation ? plain(y) : y)
plain(x::Const) = primal(x)

"The arguments as a tuple, with each type wrapped in a `TypeArgument` and each annotation converted by `own`."
@inline gather() = ()
@inline gather(x, rest::Vararg{Any, N}) where {N} = (own(wrap_type(x)), gather(rest...)...)

function plain(a::Annotation)
    return refuse(
        "Pass the value itself, or call `autodiff`.",
        "`gradient` and `jacobian` take plain or `Const` values, not `",
        nameof(typeof(a)),
        "`.",
    )
end

is_differentiated(x) = !(x isa Annotation) && holds_floats(typeof(x)) && !is_inactive(typeof(x))

fresh_shadow(x) = is_differentiated(x) ? (checked_zero(x),) : nothing

"`make_zero(x)`, but throws if `x` holds a pointer to floats, for which `make_zero` cannot allocate a shadow."
function checked_zero(x)
    dx = make_zero(x)
    may_reach_pointers(typeof(x)) && check_shadow(x, dx)
    return dx
end
