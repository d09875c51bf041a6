# Makes, clears and checks the shadows of GPU arrays. The traversal of shadows does not look at the fields of such an
# array, and calls these methods instead. Views, reshapes and reinterpretations share a buffer, and their shadows share
# one in the same way.

buffer_of(x::AbstractGPUArray) = GPUArrays.storage(x).rc

"An array with the size and the offset of `x`, in the buffer of `owner`."
function in_buffer(x::T, owner::AbstractGPUArray)::T where {T <: AbstractGPUArray}
    y = Compat.shallow_copy(x)::T
    setfield!(y, findfirst(F -> F <: DataRef, fieldtypes(T)), copy(GPUArrays.storage(owner)))
    return finalizer(GPUArrays.unsafe_free!, y)
end

new_buffer(x::AbstractGPUArray) = similar(x, UInt8, sizeof(GPUArrays.storage(x)))

function copied_buffer(x::AbstractGPUArray)
    buffer = new_buffer(x)
    return copyto!(buffer, in_buffer(buffer, x))
end

Shadows.type_outline(x::AbstractGPUArray) = Shadows.foreign_outline(eltype(x))

function Shadows.foreign_copy(x::AbstractGPUArray, seen::IdDict{Any, Any}, zeroes::Bool)
    owner = get!(() -> zeroes ? fill!(new_buffer(x), 0) : copied_buffer(x), seen, buffer_of(x))
    return in_buffer(x, owner)
end

Shadows.may_hold(test::F, x::AbstractGPUArray) where {F} = !(eltype(x) <: FloatNumber) || any(test, x)

function Shadows.check_part(x::AbstractGPUArray, dx)
    Shadows.require_same("size", x, size(x), size(dx))
    return Shadows.shares_memory(x, dx) && Shadows.refuse_shared(typeof(x))
end

function Shadows.clear_part!(dx::Union{AbstractGPUArray, SubArray{<:Any, <:Any, <:AbstractGPUArray}})
    dx .= Shadows.zero_inline.(dx)
    return false
end

# `Base.mightalias` may ask for addresses, which a freed or an empty array does not have.
function Shadows.shares_memory(a::AbstractGPUArray, b::AbstractGPUArray)
    return a === b || buffer_of(a) === buffer_of(b) && !isempty(a) && !isempty(b) && overlaps(a, b)
end

function overlaps(a::AbstractGPUArray, b::AbstractGPUArray)
    distance = (UInt(pointer(b)) - UInt(pointer(a))) % Int
    return -sizeof(b) < distance < sizeof(a)
end

Shadows.memory_keys(x::AbstractGPUArray) = (objectid(buffer_of(x)),)
Shadows.save_object!(::Shadows.SavedObjects, ::AbstractGPUArray) = nothing
Shadows.saved_contents(x::AbstractGPUArray) = copy(x)
Shadows.is_unchanged(x::AbstractGPUArray, before) = isequal(x, before)

# These let `checkpointed` save, restore and fingerprint a state that holds GPU arrays.
Checkpoints.has_links(::AbstractGPUArray) = false
Shadows.copy_contents!(x::AbstractGPUArray, saved::AbstractGPUArray) = copyto!(x, saved)
Checkpoints.add_contents!(result::Checkpoints.Fingerprint, x::AbstractGPUArray) = Checkpoints.add_contents!(
    result,
    Array(x),
)

function Shadows.move_floats!(target::AbstractGPUArray, source::AbstractGPUArray)
    target .= Shadows.add_inline.(target, source)
    return Shadows.clear_part!(source)
end

# An adaptor from device arrays to `Array`s on the same memory. A back end that emulates a device on the host keeps
# elements as untyped bytes, which would have no derivative.
struct ToArrays end

Adapt.adapt_storage(::ToArrays, x::AbstractDeviceArray) = unsafe_wrap(Array, pointer(x), size(x))
Shadows.in_host_memory(call::Tuple) = Adapt.adapt(ToArrays(), call)

const HIDDEN_ARRAY = Refusal(
    "A kernel uses a device array that `Adapt.adapt` does not find in its arguments.",
    "Pass the array as an argument, or define `Adapt.adapt_structure` for what holds it.",
)

function Overlays.overlay(::typeof(Base.unsafe_convert), ::Type{<:Ptr}, ::AbstractDeviceArray)
    return Base.inferencebarrier(HIDDEN_ARRAY)()
end
