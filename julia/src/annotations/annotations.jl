"""
    Annotation{T}

A value `val` of type `T` together with its role in a derivative. Annotations that carry a
shadow keep it in `dval`.
"""
abstract type Annotation{T} end

Base.eltype(::Type{<:Annotation{T}}) where {T} = T

"""
    Const(x)

No derivative with respect to `x` is wanted. A value that passes through a buffer inside `x`
keeps its derivative. As a return activity: the result is not differentiated.
"""
struct Const{T} <: Annotation{T}
    val::T
end

Const(::Type{T}) where {T} = Const{Type{T}}(T)

"""
    Active(x)

In reverse mode, return the derivative with respect to the immutable `x`. An integer is
converted to a float. As a return activity: the result is seeded with one.
"""
struct Active{T} <: Annotation{T}
    val::T
end

Active(x::Union{Integer, Complex{<:Integer}}) = Active(float(x))

"""
    Duplicated(x, dx)

`dx` is the shadow of `x`, with the same type and structure. In forward mode it holds the
tangent of `x`. In reverse mode derivatives are added to it, and it holds the seed for what
the function writes to `x`. A third argument is accepted and ignored: shadows are always checked.
"""
struct Duplicated{T} <: Annotation{T}
    val::T
    dval::T
    Duplicated{T}(x, dx) where {T} = new{T}(x, dx)
end

"""
    DuplicatedNoNeed(x, dx)

Like [`Duplicated`](@ref), for an output whose value the caller will not read. It is computed all
the same.
"""
struct DuplicatedNoNeed{T} <: Annotation{T}
    val::T
    dval::T
    DuplicatedNoNeed{T}(x, dx) where {T} = new{T}(x, dx)
end

"""
    MixedDuplicated(x, Ref(dx))

For reverse mode and an immutable `x` that holds both floats and mutable data. The `Ref`
receives the derivatives of the floats.
"""
struct MixedDuplicated{T} <: Annotation{T}
    val::T
    dval::Base.RefValue{T}
    MixedDuplicated{T}(x, dx) where {T} = new{T}(x, dx)
end

"""
    BatchDuplicated(x, (dx1, dx2, ...))

Like [`Duplicated`](@ref) with several shadows, which one sweep carries together. Every
batched argument of a call has the same number of them, at most 64.
"""
struct BatchDuplicated{T, W} <: Annotation{T}
    val::T
    dval::NTuple{W, T}
    BatchDuplicated{T, W}(x, dxs) where {T, W} = new{T, W}(x, dxs)
end

"""
    BatchDuplicatedNoNeed(x, (dx1, dx2, ...))

Like [`DuplicatedNoNeed`](@ref) with several shadows, which one sweep carries together.
"""
struct BatchDuplicatedNoNeed{T, W} <: Annotation{T}
    val::T
    dval::NTuple{W, T}
    BatchDuplicatedNoNeed{T, W}(x, dxs) where {T, W} = new{T, W}(x, dxs)
end

"""
    BatchMixedDuplicated(x, (Ref(dx1), Ref(dx2), ...))

Like [`MixedDuplicated`](@ref) with several shadows, which one sweep carries together.
"""
struct BatchMixedDuplicated{T, W} <: Annotation{T}
    val::T
    dval::NTuple{W, Base.RefValue{T}}
    BatchMixedDuplicated{T, W}(x, dxs) where {T, W} = new{T, W}(x, dxs)
end

"""
    BatchDuplicatedFunc{T, W, Func}(x)

A [`BatchDuplicated`](@ref) argument of `autodiff`, whose `W` shadows a function without fields returns when it is called
without arguments. `Func` is the type of that function, and `get_func` gives it.
"""
struct BatchDuplicatedFunc{T, W, Func} <: Annotation{T}
    val::T
end

"""
    get_func(annotation)

The type `Func` of a [`BatchDuplicatedFunc`](@ref), or of its type.
"""
get_func(::Union{A, Type{A}}) where {Func, A <: BatchDuplicatedFunc{<:Any, <:Any, Func}} = Func

const Single = Union{Duplicated, DuplicatedNoNeed, MixedDuplicated}
const Batched = Union{BatchDuplicated, BatchDuplicatedNoNeed, BatchMixedDuplicated}
const Mixed = Union{MixedDuplicated, BatchMixedDuplicated}
const NoNeed = Union{DuplicatedNoNeed, BatchDuplicatedNoNeed}

for A in (:Duplicated, :DuplicatedNoNeed, :MixedDuplicated)
    Batch = Symbol(:Batch, A)
    Shadow = A === :MixedDuplicated ? :(Base.RefValue{T}) : :T
    @eval function $A(x::T, dx, ::Bool = true) where {T}
        dx isa $Shadow || refuse_shadow_type($A, $Shadow, typeof(dx))
        return $A{T}(x, dx)
    end
    @eval function $Batch(x::T, dxs, ::Bool = true) where {T}
        dxs isa Tuple{$Shadow, Vararg{$Shadow}} || refuse_batch_type($Batch, $Shadow, typeof(dxs))
        return $Batch{T, length(dxs)}(x, dxs)
    end
end

function refuse_shadow_type(A::Base.Callable, expected::Type, found::Type)
    hint = if A === MixedDuplicated
        "`Ref(make_zero(x))` is a shadow of the right type."
    elseif holds_floats(expected)
        "`make_zero(x)` builds a shadow of the right type."
    else
        "Only floats have derivatives, so convert the value, for example with `Float64.(x)`."
    end
    return refuse(hint, "`", nameof(A), "` needs a shadow of type ", expected, ", but got one of type ", found, ".")
end

function refuse_batch_type(A::Type, expected::Type, found::Type)
    return refuse(
        "`ntuple(_ -> make_zero(x), width)` builds a batch of shadows.",
        "`",
        nameof(A),
        "` needs a tuple of one or more shadows of type ",
        expected,
        ", but got ",
        found,
        ".",
    )
end

"""
    batch_size(annotation)

The number of shadows of an annotation or of an annotation type: 1 unless it is batched.
"""
batch_size(a::Annotation) = batch_size(typeof(a))
batch_size(A::Type{<:Annotation}) = max(declared_width(A), 1)

"The width that an annotation type fixes, or 0 when it suits any."
Base.@assume_effects :foldable function declared_width(@nospecialize(A::Type))::Int
    A <: Single && return 1
    A <: Union{Batched, BatchDuplicatedFunc} || return 0
    W = Base.unwrap_unionall(A).parameters[2]
    return W isa Int ? W : 0
end
