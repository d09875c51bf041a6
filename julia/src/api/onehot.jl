# One-hot shadows, which seed the columns of Jacobians and Hessians, and the sizes of their batches.

"Values whose floats can be numbered from 1 to `length`."
const Indexed = Union{Float, AbstractArray{<:Float}, Tuple{Float, Vararg{Float}}}

function check_indexed(x)
    x isa Indexed && isconcretetype(x isa Tuple ? typeof(x) : eltype(x)) && !(x isa AbstractRange) && return nothing
    return refuse_basis(typeof(x))
end

@noinline function refuse_basis(@nospecialize(T::Type))
    return refuse(
        "Pass a float, a tuple of floats or a dense array of floats. `gradient(Reverse, ...)` and `autodiff` take any structure.",
        "The entries of a ",
        T,
        " cannot be varied one at a time.",
    )
end

"The shadow of `x` with a one in entry `i`. It is all zero when `i` is past the end."
basis(x::Float, i::Int) = converted(typeof(x), i == 1)
basis(x::NTuple{N, Any}, i::Int) where {N} = ntuple(k -> converted(typeof(x[k]), k == i), Val(N))

function basis(x::T, i::Int) where {T <: AbstractArray}
    if isbitstype(T)
        sizeof(T) == length(x) * sizeof(eltype(T)) || refuse_basis(T)
        return reinterpret(T, ntuple(k -> converted(eltype(T), k == i), Val(sizeof(T) ÷ sizeof(eltype(T)))))
    end
    dx = checked_zero(x)
    i <= length(x) || return dx
    # A new entry of a sparse array would go into the indices that the shadow shares with `x`.
    Base.isstored(x, Tuple(CartesianIndices(x)[firstindex(x) + i - 1])...) || refuse_basis(T)
    try
        dx[firstindex(dx) + i - 1] = converted(eltype(dx), 1)
    catch e
        e isa Union{ArgumentError, Base.CanonicalIndexError} ? refuse_basis(T) : rethrow()
    end
    return dx
end

"""
    onehot(x)
    onehot(x, first, last)

A tuple of shadows of `x`, each with a one in a single entry: all of them, or those of the
entries `first` to `last`.
"""
onehot(x) = (check_indexed(x); onehot(x, 1, length(x)))

function onehot(x, first::Integer, last::Integer)
    check_indexed(x)
    1 <= first && last <= length(x) ||
        refuse(
            "Stay within `1:length(x)`.",
            "Entries ",
            first,
            " to ",
            last,
            " were asked of a value that has ",
            length(x),
            ".",
        )
    return ntuple(k -> basis(x, Int(first) + k - 1), max(last - first + 1, 0))
end

"""
    chunkedonehot(x, Val(k))

The shadows of [`onehot`](@ref), in tuples of at most `k`, each of which suits a `BatchDuplicated`.
"""
function chunkedonehot(x, chunk::Val)
    check_indexed(x)
    k = batch_size(chunk_batch(chunk))
    return ntuple(c -> onehot(x, (c - 1) * k + 1, min(c * k, length(x))), cld(length(x), k))
end

function chunk_batch(::Val{W}) where {W}
    W isa Int && W >= 1 || refuse_chunk(W)
    check_width(W)
    return Batch{W, true}()
end
chunk_batch(W::Integer) = chunk_batch(Val(Int(W)))
chunk_batch(chunk) = refuse_chunk(chunk)

refuse_chunk(chunk) = refuse(
    "Pass `Val(k)` with a positive integer.",
    "A chunk size of ",
    repr(chunk),
    " is not valid.",
)
