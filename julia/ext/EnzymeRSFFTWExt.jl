"""
The derivatives of FFTW's transforms. Every transform, such as `fft(x)` or `p \\ x`, makes a plan and applies it, and
AbstractFFTs' scaled and adjoint plans are plain Julia around that. So planning is inactive, and applying is a routine.

A transform `F` is linear, and so is its own derivative. Its transpose comes from the plan `G` of the unscaled inverse.
An entry that stands for two in the full, symmetric sequence has the *multiplicity* 2. If the diagonal matrices `M` and
`N` hold those of the inputs of `F` and of `G`, then `F' = M * G / N`.
"""
module EnzymeRSFFTWExt

using EnzymeRS: EnzymeRules, Shadows
using EnzymeRS.Layouts: Sealed
using EnzymeRS.Libraries: Routine
using EnzymeRS.Overlays: call_inactive
import EnzymeRS.Libraries: needed_values, pull_adjoints!, push_tangents!
import EnzymeRS.Overlays: overlay
using FFTW: FFTW, DCTPlan, FFTWPlan, fftwNumber, r2rFFTWPlan, rFFTWPlan
using LinearAlgebra: mul!

const Plan{T} = Union{FFTWPlan{T}, DCTPlan{T}}
const InPlace{T} = Union{FFTWPlan{T, <:Any, true}, DCTPlan{T, <:Any, true}}

for name in (:fft, :fft!, :bfft, :bfft!, :rfft, :brfft, :dct, :dct!, :idct, :idct!, :r2r, :r2r!)
    @eval EnzymeRules.inactive(::typeof(FFTW.$(Symbol(:plan_, name))), ::StridedArray{<:fftwNumber}, _...) = nothing
end

# A plan gains a field when it is first inverted, so a copy of it would not stay a valid shadow.
EnzymeRules.inactive_type(::Type{<:Plan}) = true
Shadows.type_outline(::Plan) = Shadows.HANDLE

EnzymeRules.inactive(::Union{typeof(inv), typeof(FFTW.plan_inv)}, ::Plan) = nothing
EnzymeRules.inactive(::typeof(FFTW.set_num_threads), ::Integer) = nothing

"The plan that FFTW executes."
executed(p::FFTWPlan) = p
executed(p::DCTPlan) = p.plan

# The plan caches its inverse. `DCTPlan`s are unitary, and so have no scale.
unscaled_inverse(p::FFTWPlan) = inv(p).p
unscaled_inverse(p::DCTPlan) = inv(p)

output_type(::Plan{T}) where {T} = T
output_type(::rFFTWPlan{T}) where {T} = T <: Real ? Complex{T} : real(T)
new_output(p::Plan) = Array{output_type(p)}(undef, executed(p).osz)

may_destroy_input(p::DCTPlan{<:Any, Kind}) where {Kind} = Kind == FFTW.REDFT01 || may_destroy_input(p.plan)

function may_destroy_input(p::FFTWPlan{T}) where {T}
    is_default = p isa rFFTWPlan && T <: Complex || p isa r2rFFTWPlan && FFTW.HC2R in p.kinds
    return p.flags & FFTW.PRESERVE_INPUT == 0 && (is_default || p.flags & FFTW.DESTROY_INPUT != 0)
end

"`mul!`, but an input that is not the output stays as it is, so that it still matches its shadow."
function preserving_mul!(y::AbstractArray, p::Plan, x::AbstractArray)
    saved = !(p isa InPlace) && may_destroy_input(p) ? copy(x) : nothing
    mul!(y, p, x)
    saved === nothing || copyto!(x, saved)
    return y
end

"Whether the plan takes these arrays. A shadow, or a plan's inverse, may differ from the original in strides or alignment."
function fits(y::AbstractArray, p::Plan, x::AbstractArray)
    (; istride, ostride, ialign, oalign) = executed(p)
    return (strides(x), strides(y), FFTW.alignment_of(x), FFTW.alignment_of(y)) == (istride, ostride, ialign, oalign)
end

"An array that is free for reuse until the collector takes it. Touching new memory can cost more than a transform."
mutable struct Spare
    @atomic array::Union{Nothing, WeakRef}
end

const REAL_SPARE = Spare(nothing)
const COMPLEX_SPARE = Spare(nothing)

"Calls `f` on an array for the output of the plan."
function with_output(f::F, p::Plan) where {F}
    T, dimensions = output_type(p), executed(p).osz
    spare = T <: Real ? REAL_SPARE : COMPLEX_SPARE
    taken = @atomicswap spare.array = nothing
    old = taken === nothing ? nothing : taken.value
    y = old isa Array{T, length(dimensions)} && size(old) == dimensions ? old : new_output(p)
    f(y)
    @atomic spare.array = y === old ? taken : WeakRef(y)
    return nothing
end

"Calls `f` on the transform of `x` by a plan from `unscaled_inverse`, which is for an `Array`. It may overwrite `x`."
function with_transform(f::F, p::Plan, x::AbstractArray) where {F}
    into(y) = f(fits(y, p, x) ? mul!(y, p, x) : p * collect(x))
    return p isa InPlace ? into(x) : with_output(into, p)
end

"Multiplies the input `x` of a plan by `factor` at each entry whose multiplicity is 2, once for each dimension."
scale_doubled!(::AbstractArray, ::Plan, ::Real) = nothing

function scale_doubled!(x::AbstractArray, p::rFFTWPlan{<:Complex}, factor::Real)
    dimension = first(p.region)
    return scale_slices!(x, dimension, 2:cld(p.osz[dimension], 2), factor)
end

function scale_doubled!(x::AbstractArray, p::r2rFFTWPlan, factor::Real)
    for (dimension, kind) in zip(p.region, p.kinds)
        kind in (FFTW.R2HC, FFTW.DHT) && continue
        n = size(x, dimension)
        first = kind in (FFTW.HC2R, FFTW.REDFT00, FFTW.REDFT01) ? 2 : 1
        last = kind in (FFTW.REDFT00, FFTW.RODFT01) ? n - 1 : n
        scale_slices!(x, dimension, first:last, factor)
        kind == FFTW.HC2R && iseven(n) && scale_slices!(x, dimension, (n ÷ 2 + 1):(n ÷ 2 + 1), inv(factor))
    end
    return nothing
end

function scale_slices!(x::AbstractArray{T, N}, dimension::Integer, slices::UnitRange{Int}, factor::Real) where {T, N}
    view(x, ntuple(d -> d == dimension ? slices : 1:size(x, d), Val(N))...) .*= real(T)(factor)
    return nothing
end

"Adds `F' * y` to `x` and clears `y`. In place, it sets `y` to `F' * y`."
function transposed_mul!(y::AbstractArray, p::Plan, x::AbstractArray)
    inverse = unscaled_inverse(p)
    scale_doubled!(y, inverse, 0.5)
    return with_transform(inverse, y) do product
        scale_doubled!(product, p, 2.0)
        p isa InPlace && return product === y || copyto!(y, product)
        x .+= product
        return fill!(y, 0)
    end
end

"""
`Transform{Role}(plan)(y, x)` applies a sealed plan. For the roles `:values` and `:tangents` it sets `y` to the transform
of `x`, and only the first throws if the arrays do not suit the plan. The role `:adjoints` is the transpose of that.
"""
struct Transform{Role} <: Routine
    plan::Sealed
end

EnzymeRules.mutates(::Transform, _, _) = Val((1,))
EnzymeRules.mutates(::Transform{:adjoints}, _, _) = Val((1, 2))
needed_values(::Transform, ::Tuple) = (false, false)

@noinline (transform::Transform)(y::AbstractArray, x::AbstractArray) = (
    apply!(transform, y, transform.plan.value, x);
    nothing
)

apply!(::Transform{:values}, y::AbstractArray, p::Plan, x::AbstractArray) = preserving_mul!(y, p, x)
apply!(::Transform{:adjoints}, y::AbstractArray, p::Plan, x::AbstractArray) = transposed_mul!(y, p, x)

function apply!(::Transform{:tangents}, y::AbstractArray, p::Plan, x::AbstractArray)
    fits(y, p, x) && return preserving_mul!(y, p, p isa InPlace ? y : x)
    return copyto!(y, unscaled_inverse(unscaled_inverse(p)) * collect(x))
end

function on_shadows!(transform::Transform, (dy, dx)::Tuple)
    dy === nothing && return nothing
    return dx === nothing ? fill!(dy, 0) : transform(dy, dx)
end

push_tangents!(t::Transform, _, _, shadows) = on_shadows!(Transform{:tangents}(t.plan), shadows)
pull_adjoints!(t::Transform, _, _, shadows) = on_shadows!(Transform{:adjoints}(t.plan), shadows)
push_tangents!(t::Transform{:adjoints}, _, _, shadows) = on_shadows!(t, shadows)
pull_adjoints!(t::Transform{:adjoints}, _, _, shadows) = on_shadows!(Transform{:tangents}(t.plan), shadows)

function overlay(::typeof(mul!), y::StridedArray{<:fftwNumber}, p::Plan{T}, x::StridedArray{T}) where {T}
    Transform{:values}(call_inactive(Sealed, p))(y, x)
    return y
end

overlay(::typeof(*), p::Plan{T}, x::StridedArray{T}) where {T} = mul!(p isa InPlace ? x : new_output(p), p, x)

end
