# BLAS level 1. BLAS computes every value, so results have the same bits as in a plain call. A plain loop computes the
# same again, and `graft` gives the value the derivative of that loop. On constant data the loop has no effect and is
# removed.
#
# A routine that works in place must run the loop first, while the old values are still there. The loop changes only the
# elements' derivatives, and BLAS then changes only their values.

const BlasVector{T} = Union{Ptr{T}, AbstractArray{T}}

"A vector as BLAS addresses it. Its owner must be preserved."
struct Strided{T}
    first::Ptr{T}
    step::Int
end

# With a negative step, BLAS starts from the far end.
@inline function Strided(count::Integer, x::BlasVector{T}, step::Integer) where {T}
    lowest = x isa Ptr ? x : pointer(x)
    return Strided{T}(lowest + sizeof(T) * (1 - Int(count)) * min(Int(step), 0), step)
end

Base.getindex(x::Strided, i::Int) = unsafe_load(x.first, 1 + (i - 1) * x.step)

"Gives element `i` the derivative of `surrogate`, and leaves its value."
@inline function graft!(x::Strided, i::Int, surrogate)
    return unsafe_store!(x.first, graft_parts(x[i], surrogate), 1 + (i - 1) * x.step)
end

"Calls `loop` on the vectors. It is compiled a second time for steps of one, where it vectorises."
@inline function with_steps(loop::F, vectors::Strided...) where {F}
    all(x -> x.step == 1, vectors) || return @inline loop(vectors...)
    return @inline loop(map(x -> Strided(x.first, 1), vectors)...)
end

"The sum of `term(i)`, in an order that vectorises."
@inline function sum_terms(term::F, ::Type{T}, count::Integer) where {F, T}
    total = zero(T)
    @simd for i in 1:Int(count)
        total += term(i)
    end
    return total
end

"The sum of `term` over the elements of the vectors."
@inline function sum_elements(term::F, ::Type{T}, count::Integer, vectors...) where {F, T}
    return with_steps(vectors...) do xs...
        return sum_terms(i -> term(map(x -> x[i], xs)...), T, count)
    end
end

for (name, Element, left) in ((:dot, BlasReal, identity), (:dotu, BlasComplex, identity), (:dotc, BlasComplex, conj))
    @eval function overlay(
        f::typeof(BLAS.$name),
        n::Integer,
        x::BlasVector{T},
        incx::Integer,
        y::BlasVector{T},
        incy::Integer,
    ) where {T <: $Element}
        value = call_reading(f, n, x, incx, y, incy)
        xs, ys = Strided(n, x, incx), Strided(n, y, incy)
        surrogate = GC.@preserve x y sum_elements((a, b) -> $left(a) * b, T, n, xs, ys)
        return graft_parts(value, surrogate)
    end
end

function overlay(f::typeof(BLAS.nrm2), n::Integer, x::BlasVector{T}, incx::Integer) where {T <: BlasFloat}
    value = call_reading(f, n, x, incx)
    # Scaling keeps the squares in range. The origin gets the subgradient zero, as it does from `sqrt`.
    xs, scale = Strided(n, x, incx), ifelse(iszero(value), one(value), value)
    squares = GC.@preserve x sum_elements(a -> abs2(a / scale), real(T), n, xs)
    return graft(value, value * sqrt(squares))
end

function overlay(f::typeof(BLAS.asum), n::Integer, x::BlasVector{T}, incx::Integer) where {T <: BlasFloat}
    value = call_reading(f, n, x, incx)
    incx > 0 || return value
    xs = Strided(n, x, incx)
    surrogate = GC.@preserve x sum_elements(a -> sum(abs, reim(a)), real(T), n, xs)
    return graft(value, surrogate)
end

EnzymeRules.inactive(::typeof(BLAS.iamax), args...) = nothing

function overlay(f::typeof(BLAS.scal!), n::Integer, a::T, x::BlasVector{T}, incx::Integer) where {T <: BlasFloat}
    # BLAS does nothing unless the step is positive.
    incx > 0 && graft_each!((_, xi) -> a * xi, n, x, incx, x, incx)
    call_inactive(f, n, a, x, incx)
    return x
end

"Gives each element of `y` the derivative of `combine(x[i], y[i])`."
@inline function graft_each!(combine::F, n::Integer, x, incx, y, incy) where {F}
    # Each step would need the value that the last one wrote.
    incy == 0 && n > 1 && refuse_repeated_target()
    GC.@preserve x y with_steps(Strided(n, x, incx), Strided(n, y, incy)) do xs, ys
        for i in 1:Int(n)
            graft!(ys, i, combine(xs[i], ys[i]))
        end
    end
    return nothing
end

@noinline function refuse_repeated_target()
    return refuse("Write the update as a loop.", "A BLAS routine writes to a vector whose step is zero.")
end

EnzymeRules.inactive(::typeof(refuse_repeated_target)) = nothing

function overlay(
    f::typeof(BLAS.blascopy!),
    n::Integer,
    x::BlasVector{T},
    incx::Integer,
    y::BlasVector{T},
    incy::Integer,
) where {T <: BlasFloat}
    graft_each!((xi, _) -> xi, n, x, incx, y, incy)
    call_inactive(f, n, x, incx, y, incy)
    return y
end

function overlay(
    f::typeof(BLAS.axpy!),
    n::Integer,
    a::T,
    x::BlasVector{T},
    incx::Integer,
    y::BlasVector{T},
    incy::Integer,
) where {T <: BlasFloat}
    graft_each!((xi, yi) -> a * xi + yi, n, x, incx, y, incy)
    call_inactive(f, n, a, x, incx, y, incy)
    return y
end

function overlay(
    f::typeof(BLAS.axpby!),
    n::Integer,
    a::T,
    x::BlasVector{T},
    incx::Integer,
    b::T,
    y::BlasVector{T},
    incy::Integer,
) where {T <: BlasFloat}
    graft_each!((xi, yi) -> a * xi + b * yi, n, x, incx, y, incy)
    call_inactive(f, n, a, x, incx, b, y, incy)
    return y
end

function overlay(
    f::typeof(BLAS.rot!),
    n::Integer,
    x::BlasVector{T},
    incx::Integer,
    y::BlasVector{T},
    incy::Integer,
    c::Number,
    s::Number,
) where {T <: BlasFloat}
    xs, ys = Strided(n, x, incx), Strided(n, y, incy)
    (incx == 0 || incy == 0) && n > 1 && refuse_repeated_target()
    GC.@preserve x y for i in 1:Int(n)
        a, b = xs[i], ys[i]
        graft!(xs, i, c * a + s * b)
        graft!(ys, i, c * b - conj(s) * a)
    end
    call_inactive(f, n, x, incx, y, incy, c, s)
    return x, y
end
