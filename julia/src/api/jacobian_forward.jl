# Jacobians in forward mode. Each sweep seeds a batch of entries of one argument, and gives that many columns.

function jacobian(mode::ForwardMode, f::F, x, rest::Vararg{Any, N}; chunk = nothing, shadows = nothing) where {F, N}
    args = gather(x, rest...)
    warn_without_floats(args)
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
        return with_value(mode, map(Returns(nothing), args), call_first((g, map(plain, args)...)))
    results = map(args, ntuple(Val, Val(N + 1))) do arg, position
        is_differentiated(arg) || return nothing
        check_indexed(arg)
        batch = chunk_batch(chunk === nothing ? default_chunk(arg) : chunk)
        return forward_columns(mode, g, args, position, seed_source(arg, shadows, position), batch)
    end
    derivatives = map(r -> r === nothing ? nothing : r.derivative, results)
    R = result_type((plain(f), map(plain, args)...))
    return styled_results(mode, derivatives, something(results...).y, R, args)
end

function gradient(mode::ForwardMode, f::F, x, rest::Vararg{Any, N}; options...) where {F, N}
    return jacobian(mode, f, x, rest...; options...)
end

default_chunk(x::Union{Float, Tuple}) = Val(min(length(x), DEFAULT_WIDTH))
default_chunk(::AbstractArray) = Val(DEFAULT_WIDTH)

"A function from `i` to the tangent of `x` for column `i`: a basis vector, or a copy of the user's seed."
seed_source(x, ::Nothing, ::Val) = Base.Fix1(basis, x)

function seed_source(x::T, shadows, ::Val{K}) where {T, K}
    flatten(s) = s isa T ? T[s] : s isa Tuple ? mapreduce(flatten, vcat, s; init = T[]) : refuse_part_type(x, s)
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

"The Jacobian by argument `K`, as `(; derivative, y)`. `seed(i)` gives that argument's tangent for column `i`."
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
        value, dys = forward_sweep(Config(mode, batch), Val(holds_floats(result_type(primals))), primals, shadows)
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

"The type for derivatives of entries of type `T`."
entry_type(::Type{T}) where {T} = T <: Number && isconcretetype(T) ? float(T) : T <: Real ? Float64 : T

new_columns(y::Array, x) = Array{entry_type(eltype(y))}(undef, size(y)..., dimensions(x)...)
new_columns(y, x) = Array{entry_type(typeof(y))}(undef, dimensions(x))

set_column!(J::Array, column::Int, _, dy) = J[column] = dy

function set_column!(J::Array, column::Int, y::Array, dy::Array)
    for i in eachindex(y)
        J[(column - 1) * length(y) + i] = y[i] isa Number && !holds_floats(typeof(y[i])) ? zero(y[i]) : dy[i]
    end
    return J
end

shaped_like(::Float, J::Array) = J[]
shaped_like(::NTuple{N, Any}, J::Array) where {N} = ntuple(i -> J[i], Val(N))
shaped_like(::AbstractArray, J::Array) = J
