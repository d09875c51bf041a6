# The last batch is padded with zero seeds, so that one derivative serves every length.
const DEFAULT_WIDTH = 8

"""
    jacobian(Forward, f, args...; chunk = nothing, shadows = nothing)
    jacobian(Reverse, f, args...; chunk = nothing, n_outs = nothing)

The derivative of `f` with respect to each argument, as a tuple in the form of
[`gradient`](@ref). For an array result `y`, each is an `Array` of size `(size(y)..., size(x)...)`.
Arguments are floats, or tuples or arrays of floats.

`chunk = Val(k)` sets how many columns (forward) or rows (reverse) one sweep computes; the
default is at most 8. `f` runs once per sweep, on copies of the arguments that are not `Const`.
`shadows` gives each argument's seeds in place of [`onehot`](@ref). `n_outs = Val(size(y))` is
checked, but not needed.
"""
function jacobian(
    mode::ForwardMode,
    f::F,
    x,
    rest::Vararg{Any, N};
    chunk = nothing,
    shadows = nothing,
) where {F, N}
    args = gather(x, rest...)
    shadows === nothing ||
        length(shadows) == length(args) ||
        refuse(
            "Pass one entry per argument, such as `shadows = (onehot(x),)`.",
            "`shadows` has ",
            length(shadows),
            " entries for ",
            length(args),
            " arguments.",
        )
    g = densified(plain(f), map(plain, args))
    any(is_differentiated, args) ||
        return with_value(
            mode,
            map(Returns(nothing), args),
            call_first((g, map(plain, args)...)),
        )
    results = map(args, ntuple(Val, Val(N + 1))) do arg, position
        is_differentiated(arg) || return nothing
        check_indexed(arg)
        batch = chunk_batch(chunk === nothing ? default_chunk(arg) : chunk)
        return forward_columns(
            mode,
            g,
            args,
            position,
            seed_source(arg, shadows, position),
            batch,
        )
    end
    derivatives = map(r -> r === nothing ? nothing : r.derivative, results)
    R = result_type((plain(f), map(plain, args)...))
    return styled_results(mode, derivatives, something(results...).y, R, args)
end

"The derivative `J` of a result of type `R` with respect to `x`, as the kind of array that suits them."
restyled(J, ::Type, _) = J

"A result of type `R` that has been turned into an `Array`, in the form in which it is returned."
restyled_value(y, ::Type) = y

@inline function styled_results(
    mode::Mode,
    derivatives::Tuple,
    y,
    ::Type{R},
    args::Tuple,
) where {R}
    return with_value(
        mode,
        map((J, x) -> restyled(J, R, x), derivatives, args),
        restyled_value(y, R),
    )
end

function gradient(mode::ForwardMode, f::F, x, rest::Vararg{Any, N}; options...) where {F, N}
    return jacobian(mode, f, x, rest...; options...)
end

function jacobian(mode::Mode, f, x, rest...)
    return refuse(
        "Use `Reverse` or `Forward`.",
        "`jacobian` does not take a ",
        nameof(typeof(mode)),
        ".",
    )
end

default_chunk(x::Union{Float, Tuple}) = Val(min(length(x), DEFAULT_WIDTH))
default_chunk(::AbstractArray) = Val(DEFAULT_WIDTH)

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
The primals for one sweep. `f` may overwrite its arguments, and every sweep needs them as passed.
Those that share memory are not copied apart, so that the sweep refuses a write to them.
"""
function sweep_primals(f::F, args::NTuple{N, Any}) where {F, N}
    values = map(plain, args)
    copies = map(args, values, ntuple(identity, Val(N))) do arg, x, i
        arg isa Annotation && return x
        is_shared = map(
            (y, j) -> j != i && overlaps(x, y),
            (f, values...),
            ntuple(j -> j - 1, Val(N + 1)),
        )
        return any(is_shared) ? x : copy_floats(x)
    end
    return (f, copies...)
end

seed_source(x, ::Nothing, ::Val) = Base.Fix1(basis, x)

function seed_source(x::T, shadows, ::Val{K}) where {T, K}
    flatten(s) = s isa T ?
        T[s] :
        s isa Tuple ? mapreduce(flatten, vcat, s; init = T[]) : refuse_part_type(x, s)
    seeds::Vector{T} = flatten(shadows[K])
    length(seeds) == length(x) ||
        refuse(
            "Pass `onehot(x)` or `chunkedonehot(x, chunk)`.",
            "`shadows` has ",
            length(seeds),
            " seeds for an argument of length ",
            length(x),
            ".",
        )
    foreach(Base.Fix1(check_shadow, x), seeds)
    return i -> i <= length(seeds) ? copy_floats(seeds[i]) : make_zero(x)
end

function forward_columns(
    mode::ForwardMode,
    f::F,
    args::Tuple,
    ::Val{K},
    seed::Seed,
    batch::Batch{W},
) where {F, K, Seed, W}
    x = args[K]
    function sweep(done::Int)
        primals = sweep_primals(f, args)
        seeds = each_lane(lane -> seed(done + lane), batch)
        shadows = Base.setindex(map(Returns(nothing), primals), seeds, K + 1)
        value, dys = forward_sweep(
            Config(mode, batch),
            Val(holds_floats(result_type(primals))),
            primals,
            shadows,
        )
        return value, tangents(value, dys, batch)
    end
    y, columns = sweep(0)
    J = new_columns(y, x)
    for done in 0:W:(length(x) - 1)
        if done > 0
            again, columns = sweep(done)
            check_same_result(y, again)
        end
        for lane in 1:min(W, length(x) - done)
            set_column!(J, done + lane, y, columns[lane])
        end
    end
    return (; derivative = y isa Array ? J : shaped_like(x, J), y)
end

dimensions(x) = x isa Tuple ? (length(x),) : size(x)

"The type for derivatives of entries of type `T`."
entry_type(::Type{T}) where {T} = T <: Number && isconcretetype(T) ?
    float(T) :
    T <: Real ? Float64 : T

new_columns(y::Array, x) = Array{entry_type(eltype(y))}(undef, size(y)..., dimensions(x)...)
new_columns(y, x) = Array{entry_type(typeof(y))}(undef, dimensions(x))

set_column!(J::Array, column::Int, _, dy) = J[column] = dy

function set_column!(J::Array, column::Int, y::Array, dy::Array)
    for i in eachindex(y)
        J[(column - 1) * length(y) + i] = y[i] isa Number && !holds_floats(typeof(y[i])) ?
            zero(y[i]) :
            dy[i]
    end
    return J
end

shaped_like(::Float, J::Array) = J[]
shaped_like(::NTuple{N, Any}, J::Array) where {N} = ntuple(i -> J[i], Val(N))
shaped_like(::AbstractArray, J::Array) = J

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

function jacobian(
    mode::ReverseMode,
    f::F,
    x,
    rest::Vararg{Any, N};
    chunk = nothing,
    n_outs = nothing,
) where {F, N}
    args = gather(x, rest...)
    batch = chunk_batch(chunk === nothing ? Val(DEFAULT_WIDTH) : chunk)
    R = result_type((plain(f), map(plain, args)...))
    typeintersect(R, AbstractArray) === Union{} && return gradient(mode, f, args...)
    is_holomorphic(mode) &&
        refuse(
            "Use `autodiff` with this mode.",
            "`jacobian` has no holomorphic form for array results.",
        )
    g = densified(plain(f), map(plain, args))
    first_sweep = reverse_rows(mode, g, args, 0, batch)
    first_sweep === nothing && return gradient(mode, f, args...)
    y, rows = first_sweep
    n_outs === nothing ||
        n_outs === Val(size(y)) ||
        n_outs === Val(length(y)) ||
        refuse(
            "Leave `n_outs` out.",
            "`n_outs` is ",
            n_outs,
            ", but the result has size ",
            size(y),
            ".",
        )
    Js = map(arg -> is_differentiated(arg) ? new_rows(y, arg) : nothing, args)
    for done in 0:batch_size(batch):(length(y) - 1)
        if done > 0
            again, rows = something(
                reverse_rows(mode, g, args, done, batch),
                (nothing, rows),
            )
            check_same_result(y, again)
        end
        foreach((J, dxs) -> J === nothing || set_rows!(J, length(y), done, dxs), Js, rows)
    end
    return styled_results(mode, Js, y, R, args)
end

"`y` and each argument's shadows for the entries of `y` after `done`, or `nothing` if `y` is no array."
function reverse_rows(
    mode::ReverseMode,
    f::F,
    args::Tuple,
    done::Int,
    batch::Batch,
) where {F}
    config, primals = Config(mode, batch), sweep_primals(f, args)
    shadows = (
        nothing,
        map(
            x -> is_differentiated(x) ? each_lane(_ -> checked_zero(x), batch) : nothing,
            args,
        )...,
    )
    structure, R = save_structure(shadows), result_type(primals)
    want = Val(holds_floats(R))
    tape, y, results = augmented_sweep(config, want, primals, shadows)
    y isa Array || return nothing
    if results !== nothing && holds_floats(typeof(y))
        eltype(y) <: Float && isconcretetype(eltype(y)) ||
            refuse(
                "Return an array of one float type, or use `jacobian(Forward, ...)`.",
                "Reverse mode cannot seed the entries of a ",
                typeof(y),
                ".",
            )
        for (lane, dy) in enumerate(result_values(R, results))
            done + lane <= length(y) && (dy[done + lane] = 1)
        end
    end
    accumulated = reverse_sweep(config, want, tape, results, primals, shadows)
    restore_structure!(structure)
    return y, Base.tail(accumulated)
end

function new_rows(y::Array, x)
    check_indexed(x)
    # Refuses arrays, such as symmetric ones, whose entries are not independent.
    x isa Union{Array, Float, Tuple} || foreach(Base.Fix1(basis, x), 1:length(x))
    return Array{x isa Tuple ? typeof(sum(x)) : eltype(x)}(
        undef,
        size(y)...,
        dimensions(x)...,
    )
end

function set_rows!(J::Array, n_rows::Int, done::Int, dxs::Tuple)
    for lane in 1:min(length(dxs), n_rows - done), (column, entry) in enumerate(dxs[lane])
        J[(column - 1) * n_rows + done + lane] = entry
    end
    return J
end
