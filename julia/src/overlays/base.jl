# Functions of Base that work on the bits of floats, written again with arithmetic.

overlay(::typeof(sincos), x::Float) = (sin(x), cos(x))
overlay(::typeof(sincospi), x::Float) = (sinpi(x), cospi(x))

function overlay(::typeof(frexp), x::Float)
    power = call_inactive(frexp, x)[2]
    return (ldexp(x, -power), power)
end

# The core's table takes exponents to be signed, and computes with them.
const OtherInteger = Union{Bool, filter(!=(Int), Base.uniontypes(Base.BitInteger))...}

"The `Int` that is nearest to `n` and has the same parity, which decides the sign of a negative number's power."
saturated(n::Integer) = clamp(n, typemin(Int), typemax(Int)) % Int & ~1 | isodd(n)

function overlay(f::Union{typeof(^), typeof(ldexp)}, x::Float, n::OtherInteger)
    return graft(call_inactive(f, x, n), f(x, saturated(n)))
end

# At the jumps of these functions, Base's code has a derivative that is right for neither side. `sign(0.0)` returns its
# argument, for example, and so would have derivative one.
overlay(::typeof(sign), x::Float) = cut(ifelse(iszero(x) | isnan(x), x, copysign(one(x), x)))
overlay(::typeof(Compat.sign_fast), x::Float) = cut(original(Compat.sign_fast, x))

function overlay(::typeof(modf), x::Float)
    fraction, whole = call_inactive(modf, x)
    return (graft(fraction, x), whole)
end

function overlay(::typeof(mod), x::T, y::T) where {T <: Float}
    remainder = rem(x, y)
    iszero(remainder) && return graft(copysign(remainder, y), remainder)
    return (remainder > 0) ⊻ (y > 0) ? remainder + y : remainder
end

# Base inverts `tand`, which is infinite at points where this is smooth.
overlay(::typeof(cotd), x::Float) = graft(call_inactive(cotd, x), cosd(x) / sind(x))

overlay(::typeof(flipsign), x::T, y::T) where {T <: Float} = ifelse(signbit(y), -x, x)

function overlay(::typeof(isless), a::T, b::T) where {T <: Float}
    return (a < b) | (isnan(b) & !isnan(a)) | ((a == b) & signbit(a) & !signbit(b))
end

function overlay(::typeof(Compat._hypot), x::Tuple{T, Vararg{T}}) where {T <: Float}
    return graft(call_inactive(Compat._hypot, x), foldl(hypot, x))
end

const Generator = Union{Random.TaskLocalRNG, Random.Xoshiro, MersenneTwister}

# The generators write bytes, which leaves the shadow as it was. So the array is first filled with a constant, which
# clears the derivatives of its old values.
function fill_randomly!(f::F, rng::Generator, array::StridedArray, sampler...) where {F}
    call_inactive(f, rng, fill!(array, 0), sampler...)
    return array
end

function overlay(
    f::typeof(Random.rand!),
    rng::Generator,
    array::StridedArray{<:Float},
    sampler::Random.SamplerTrivial{<:Random.FloatInterval},
)
    return fill_randomly!(f, rng, array, sampler)
end

function overlay(f::Union{typeof(Random.randn!), typeof(Random.randexp!)}, rng::Generator, array::Array{<:Float})
    return fill_randomly!(f, rng, array)
end

"The index of the element that the first field of a `MemoryRef` refers to."
function element_index(memory::Memory{T}, position::Ptr{Cvoid}) where {T}
    size = Base.elsize(memory)
    (Base.isbitsunion(T) || size == 0) && return Int(position) + 1
    return Int(position - memory.ptr) ÷ size + 1
end

"Stands for the C function `jl_genericmemory_copyto`, which copies elements that are not bits."
function copy_elements!(
    target::Memory{T},
    target_position::Ptr{Cvoid},
    source::Memory{T},
    source_position::Ptr{Cvoid},
    count::Int,
) where {T}
    to, from = element_index(target, target_position), element_index(source, source_position)
    backwards = target === source && to > from
    @inbounds for step in 0:(count - 1)
        i = backwards ? count - 1 - step : step
        if isassigned(source, from + i)
            target[to + i] = source[from + i]
        else
            Compat._unsetindex!(target, to + i)
        end
    end
    return nothing
end

# A filter such as `if !iszero(w)` is a shortcut, which the core corrects by adding to the total. Base has no total until
# a term has passed.
function overlay(::typeof(sum), terms::Base.Generator{<:Iterators.Filter})
    T = Base.promote_op(first, typeof(terms))
    isconcretetype(T) && T <: Float || return original(sum, terms)
    total, has_terms = foldl((state, term) -> (state[1] + term, true), terms; init = (-zero(T), false))
    return has_terms ? total : call_inactive(sum, Base.Generator(terms.f, Iterators.take(terms.iter, 0)))
end
