"""
Tells NNlib when it is being differentiated, and avoids those of its rules for EnzymeCore that are inexact. The rules
stay in force for the arrays of a GPU, whose code is in cuDNN.
"""
module EnzymeRSNNlibExt

using EnzymeRS: EnzymeRules
using EnzymeRS.Layouts: Float
using EnzymeRS.Overlays: call_reading, original
import EnzymeRS.Overlays: early_overlay, overlay
using NNlib: NNlib, PoolDims

const HostArray = Union{Array, SubArray{<:Any, <:Any, <:Array}}
const Convolution = Union{map(typeof, (NNlib.conv!, NNlib.∇conv_data!, NNlib.∇conv_filter!))...}
const Pooling = Union{map(typeof, (NNlib.maxpool!, NNlib.meanpool!, NNlib.lpnormpool!))...}

early_overlay(::typeof(NNlib.within_gradient), _) = true

# Otherwise a network's input would get a shadow, and the rules would compute its gradient.
EnzymeRules.mutates(::Convolution, _, _, _, _) = Val((1,))
EnzymeRules.mutates(::Union{Pooling, typeof(NNlib.gather!)}, _, _, _) = Val((1,))

# NNlib's own derivatives have a slope of zero at zero, where its code takes the other side.
overlay(::typeof(NNlib.relu), x::Float) = ifelse(x <= 0, zero(x), x)

# The rules mishandle the keywords `alpha` and `beta`.
function overlay(
    call::typeof(Core.kwcall),
    options::NamedTuple,
    f::Union{Convolution, Pooling},
    y::HostArray,
    rest::Vararg{Any, N},
) where {N}
    return original(call, options, f, y, rest...)
end

# The rule covers only `+` and `-`.
overlay(f::typeof(NNlib.scatter!), op::F, y::HostArray, x, indices) where {F} = original(f, op, y, x, indices)

# The rule has no derivative by the probability.
overlay(f::typeof(NNlib._dropout!), rng, y::HostArray, x, p, dims) = original(f, rng, y, x, p, dims)

"What NNlib's maximum over a window starts from."
least(T::Type{<:Float}) = nextfloat(typemin(T))

"The linear index in a channel of each entry of each window, or zero for padding. A window is a column."
function window_entries(dims::PoolDims{N}) where {N}
    channel, before = LinearIndices(NNlib.input_size(dims)), ntuple(d -> NNlib.padding(dims)[2d - 1], Val(N))
    kernel, windows = CartesianIndices(NNlib.kernel_size(dims)), CartesianIndices(NNlib.output_size(dims))
    return map(Iterators.product(vec(kernel), vec(windows))) do (k, window)
        at = (Tuple(window) .- 1) .* NNlib.stride(dims) .- before .+ (Tuple(k) .- 1) .* NNlib.dilation(dims) .+ 1
        return checkbounds(Bool, channel, at...) ? channel[at...] : 0
    end
end

"For each window, the index in `x` of its first maximum, or zero if no entry exceeds `least`."
function first_maxima(x::AbstractArray{T}, dims::PoolDims{N}) where {T, N}
    entries, area = window_entries(dims), prod(NNlib.input_size(dims))
    indices = Matrix{Int}(undef, size(entries, 2), size(x, N + 1) * size(x, N + 2))
    @inbounds for channel in axes(indices, 2), window in axes(indices, 1)
        offset, largest, found = (channel - 1) * area, least(T), 0
        for k in axes(entries, 1)
            entries[k, window] == 0 && continue
            index = offset + entries[k, window]
            # The comparison is unpredictable, and a product keeps LLVM from making it a branch.
            found += (x[index] > largest) * (index - found)
            largest = ifelse(x[index] > largest, x[index], largest)
        end
        indices[window, channel] = found
    end
    return indices
end

# The rule gives the derivative to the first entry that is merely close to the maximum.
function overlay(::typeof(NNlib.maxpool!), y::Array{T, N}, x::AbstractArray{T, N}, dims::PoolDims) where {T <: Float, N}
    NNlib.check_dims(size(x), size(y), dims)
    for (i, index) in enumerate(call_reading(first_maxima, x, dims))
        y[i] = index == 0 ? least(T) : x[index]
    end
    return y
end

end
