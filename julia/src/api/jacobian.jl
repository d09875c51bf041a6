# What the Jacobians of both modes share. A Jacobian is built from several batched sweeps, each of which runs the
# function again on fresh copies of its arguments.

# The last batch is padded with zero seeds, so that one derivative serves every length.
const DEFAULT_WIDTH = 8

"""
    jacobian(Forward, f, args...; chunk = nothing, shadows = nothing)
    jacobian(Reverse, f, args...; chunk = nothing, n_outs = nothing)

The derivative of `f` with respect to each argument, as a tuple in the form of
[`gradient`](@ref). For an array result `y`, each is an `Array` of size `(size(y)..., size(x)...)`.
Arguments are floats, or tuples or arrays of floats. In reverse mode they may have any other structure, and the
derivative is then an `Array` of size `size(y)` that holds gradients.

`chunk = Val(k)` sets how many columns (forward) or rows (reverse) one sweep computes; the
default is at most $DEFAULT_WIDTH. `f` runs once per sweep, on copies of the arguments that are not `Const`.
`shadows` gives each argument's seeds in place of [`onehot`](@ref). `n_outs = Val(size(y))` is
checked, but not needed.

```julia
jacobian(Forward, x -> [x[1] * x[2], x[2]], [2.0, 3.0])  # -> ([3.0 2.0; 0.0 1.0],)
```
"""
jacobian(mode::Mode, f, x, rest...) = refuse_mode(jacobian, mode, "Use `Reverse` or `Forward`.")

"""
Converts the Jacobian `J` of a result of the given type by the given argument to the kind of array that suits them. The
extension for StaticArrays adds methods.
"""
restyled(J, ::Type, _) = J

"Converts a result that `Densified` has made an `Array` back to its own type, if an extension has a method for it."
restyled_value(y, ::Type) = y

@inline function styled_results(mode::Mode, derivatives::Tuple, y, ::Type{R}, args::Tuple) where {R}
    return with_value(mode, map((J, x) -> restyled(J, R, x), derivatives, args), restyled_value(y, R))
end

"""
Calls `f` and turns an array result into an `Array`. The entries of other arrays need not be
stored, as on the diagonal of a unit triangular matrix, so they cannot be read from a shadow.
"""
struct Densified{F}
    f::F
end

(d::Densified)(args::Vararg{Any, N}) where {N} = dense(unwrap_type(d.f)(args...))

dense(y) = y
dense(y::Array) = y
dense(y::AbstractArray) = copyto!(Array{eltype(y)}(undef, size(y)), y)

function densified(f::F, args::Tuple) where {F}
    R = result_type((f, args...))
    return R <: Array || typeintersect(R, AbstractArray) === Union{} ? f : Densified(f)
end

"""
The primals for one sweep, with copies of the arguments that are not `Const`, since `f` may overwrite them. Arguments
that share memory are not copied: the copies would hide the aliasing, and the sweep must refuse a write to them.
"""
function sweep_primals(f::F, args::NTuple{N, Any}) where {F, N}
    values = map(plain, args)
    copies = map(args, values, ntuple(identity, Val(N))) do arg, x, i
        arg isa Annotation && return x
        is_shared = map((y, j) -> j != i && overlaps(x, y), (f, values...), ntuple(j -> j - 1, Val(N + 1)))
        return any(is_shared) ? x : copy_floats(x)
    end
    return (f, copies...)
end

dimensions(x) = x isa Tuple ? (length(x),) : size(x)

function check_same_result(y, again)
    return typeof(y) === typeof(again) && (!(y isa Array) || size(y) == size(again)) ||
        refuse(
            "Make the function depend on its arguments alone.",
            "The result changed from a ",
            summary(y),
            " to a ",
            summary(again),
            " between two sweeps.",
        )
end
