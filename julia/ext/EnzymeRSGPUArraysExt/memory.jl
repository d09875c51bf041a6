# Allocation, views, copies and fills of GPU arrays. A back end implements these with calls that have no derivative. So
# each has an overlay, which calls either a primitive that repeats the operation on the shadows, or a portable kernel.

# Every back end reaches an array's memory by `getindex` or `copy` on its `DataRef`. Refusing those two therefore
# catches every operation that has no overlay.
const RAW_MEMORY = Refusal(
    "An operation without a derivative uses the memory of a GPU array, as a vendor library, `resize!` or a launch by `@roc` or `@metal` does.",
    "Write it with broadcasting or KernelAbstractions, or give it a rule.",
)

function Overlays.overlay(::Union{typeof(getindex), typeof(copy)}, ::DataRef)
    return Base.inferencebarrier(RAW_MEMORY)()
end

# Freeing is skipped, since the reverse sweep may still need the memory. The garbage collector frees it later.
Overlays.overlay(::typeof(GPUArrays.unsafe_free!), ::AbstractGPUArray) = nothing

EnzymeRules.inactive(::typeof(get_backend), ::AbstractGPUArray) = nothing
EnzymeRules.inactive(::typeof(Base.dataids), ::AbstractGPUArray) = nothing
EnzymeRules.inactive(::typeof(Base.mightalias), ::AbstractGPUArray, ::AbstractGPUArray) = nothing
EnzymeRules.inactive(::typeof(GPUArrays.assertscalar), _) = nothing

function Overlays.overlay(::Type{A}, ::UndefInitializer, dims::Dims{N}) where {N, T, A <: AbstractGPUArray{T, N}}
    return call_primitive(Val(:allocate), A, dims)::Base.promote_op(A, UndefInitializer, Dims{N})
end

(::Primitive{:allocate})(A::Type, dims::Dims) = A(undef, dims)

function Engine.primitive_call(allocate::Primitive{:allocate}, site, tape, operands)
    unset = allocate(operands[2], operands[3])
    # Elements that are never set must be the same in each replay of a checkpointed loop.
    y = Overlays.current_journal() === nothing ? unset : Shadows.foreign_copy(unset, IdDict{Any, Any}(), true)
    return Engine.lanewise(_ -> make_zero(y), tape, operands, y)
end

function Overlays.overlay(
    derive::typeof(GPUArrays.derive),
    ::Type{T},
    x::AbstractGPUArray,
    dims::Dims,
    offset::Int,
) where {T}
    R = Base.promote_op(derive, Type{T}, typeof(x), typeof(dims), Int)
    return call_primitive(Val(:derive), T, x, dims, offset)::R
end

(::Primitive{:derive})(T::Type, x, dims::Dims, offset::Int) = GPUArrays.derive(T, x, dims, offset)

"The set of float types in a `T`. It also has `nothing` if `T` holds any other primitive type."
function float_types(T::Type)
    return isprimitivetype(T) ?
        Any[T <: Layouts.Float ? T : nothing] :
        mapreduce(float_types, union, fieldtypes(T); init = Any[])
end

function Engine.primitive_call(derive::Primitive{:derive}, site, tape, operands)
    T, E = operands[2], eltype(operands[3])
    T === E ||
        length(union(float_types(T), float_types(E))) == 1 ||
        refuse(
            site,
            "Convert the elements by broadcasting.",
            "A GPU array of ",
            E,
            " is reinterpreted as one of ",
            T,
            ".",
        )
    return Engine.selected(boxes -> derive(T, boxes[3], operands[4], operands[5]), tape, operands)
end

const Dense{T} = Union{AbstractGPUArray{T}, Array{T}}

for (Target, Source) in ((:AbstractGPUArray, :Dense), (:Array, :AbstractGPUArray))
    @eval function Overlays.overlay(
        ::typeof(copyto!),
        target::$Target{T},
        to::Integer,
        source::$Source{T},
        from::Integer,
        count::Integer,
    ) where {T}
        call_primitive(Val(:copy_range), target, Int(to), source, Int(from), Int(count))
        return target
    end
end

(::Primitive{:copy_range})(args...) = (copyto!(args...); nothing)

function Engine.primitive_call(copy_range::Primitive{:copy_range}, site, tape, operands)
    to, from, count = operands[3], operands[5], operands[6]
    copy_range(operands[2], to, operands[4], from, count)
    operands[2] isa Array && Engine.fetch_launch_events!(tape)
    holds_floats(eltype(operands[2])) &&
        count > 0 &&
        Engine.update_shadows(tape, operands) do tape, (; lanes)
            for (number, lane) in enumerate(lanes)
                if Annotations.holds_adjoints(Annotations.levels_of(site), number)
                    push!(tape.pullbacks, CopyPullback(elements(lane[2], to, count), elements(lane[4], from, count)))
                else
                    copy_range(lane[2], to, lane[4], from, count)
                end
            end
        end
    return Engine.constant_result(site, tape, nothing)
end

"A view of `count` elements from `start`, which keeps referring to the same memory if `x` is resized."
elements(x::Array, start::Int, count::Int) = Compat.wrap(Array, memoryref(x.ref, start), count)
elements(x::AbstractGPUArray{T}, start::Int, count::Int) where {T} = GPUArrays.derive(T, x, (count,), start - 1)

"The pullback of a copy, which moves the adjoints in the shadow `target` to the shadow `source`."
struct CopyPullback
    target::AbstractVector
    source::AbstractVector
end

# The ranges may overlap, so the target is saved and cleared before anything is added to the source.
function ((; target, source)::CopyPullback)(::Tape)
    adjoints = copyto!(similar(source), target)
    Shadows.clear_part!(target)
    source .= Shadows.add_inline.(source, adjoints)
    return nothing
end

@kernel function fill_elements!(x, value)
    i = @index(Global, Linear)
    @inbounds x[i] = value
end

# A back end may fill by `memset`, which would lose the derivative of `value`.
function Overlays.overlay(::typeof(fill!), x::AbstractGPUArray{T}, value) where {T}
    isempty(x) || fill_elements!(get_backend(x))(x, convert(T, value); ndrange = length(x))
    return x
end

# Filling the array with a constant first clears the derivatives of its old values.
const Sampler = Union{typeof(Random.rand!), typeof(Random.randn!)}

Overlays.overlay(f::Sampler, x::AbstractGPUArray) = (call_inactive(f, fill!(x, zero(eltype(x)))); x)

function Overlays.overlay(f::Sampler, rng::Random.AbstractRNG, x::AbstractGPUArray)
    call_inactive(f, rng, fill!(x, zero(eltype(x))))
    return x
end
