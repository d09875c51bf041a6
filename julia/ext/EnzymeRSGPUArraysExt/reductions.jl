# Reductions of GPU arrays. Each back end reduces with kernels of its own, which cannot be differentiated. So the
# reduction runs twice. A tree of portable kernels gives the derivative, for any operator. The back end's reduction, as
# inactive code, then supplies the value, which is thus rounded exactly as without differentiation.

"How many values one work item folds."
const FAN_IN = 16

"The items that the work item at `chunk` folds, of `count` in all."
chunk_items(chunk::Int, count::Int) = ((chunk - 1) * FAN_IN + 1):min(chunk * FAN_IN, count)

@kernel function map_chunks!(f, op, partial, source, kept, reduced)
    r, chunk = @index(Global, NTuple)
    items = chunk_items(chunk, length(reduced))
    @inbounds begin
        total = convert(eltype(partial), Base.mapreduce_first(f, op, source[max(kept[r], reduced[first(items)])]))
        for k in (first(items) + 1):last(items)
            total = convert(eltype(partial), op(total, f(source[max(kept[r], reduced[k])])))
        end
        partial[r, chunk] = total
    end
end

@kernel function finish!(op, result, partial, init)
    r = @index(Global, Linear)
    @inbounds result[r] = op(init === nothing ? result[r] : init, partial[r])
end

"""
One level of the tree. It reduces `source` over the dimensions in which `dims` is 1, `FAN_IN` values at a time. The
result has a row for each entry of the output, and a column for each chunk.
"""
function fold_chunks(f::F, op::Op, result::AnyGPUArray, source, dims::Dims{N}) where {F, Op, N}
    sizes = ntuple(d -> d <= ndims(source) ? length(axes(source)[d]) : 1, Val(N))
    reduced = CartesianIndices(map((kept, all) -> kept == 1 ? all : 1, dims, sizes))
    partial = similar(result, (prod(dims), cld(length(reduced), FAN_IN)))
    map_chunks!(get_backend(result))(f, op, partial, source, CartesianIndices(dims), reduced; ndrange = size(partial))
    return partial
end

function reduce_on_back_end(f, op, result::AnyGPUArray, source, init)
    return GPUArrays.mapreducedim!(f, op, copy(result), source; init)
end

function reduce_by_tree!(f::F, op::Op, result::AnyGPUArray, source, init) where {F, Op}
    if !holds_floats(eltype(result))
        call_inactive(Core.kwcall, (; init), GPUArrays.mapreducedim!, f, op, result, source)
        return result
    end
    value = call_inactive(reduce_on_back_end, f, op, result, source, init)
    if any(isempty, axes(source))
        init === nothing || fill!(result, init)
    else
        partial = fold_chunks(f, op, result, source, ntuple(d -> size(result, d), Val(ndims(source))))
        while size(partial, 2) > 1
            partial = fold_chunks(identity, op, result, partial, (size(partial, 1), 1))
        end
        finish!(get_backend(result))(op, result, partial, init; ndrange = length(result))
    end
    call_inactive(copyto!, result, value)
    return result
end

function Overlays.overlay(::typeof(GPUArrays.mapreducedim!), f, op, result::AnyGPUArray, source)
    return reduce_by_tree!(f, op, result, source, nothing)
end

function Overlays.overlay(
    ::typeof(Core.kwcall),
    options::NamedTuple{(:init,)},
    ::typeof(GPUArrays.mapreducedim!),
    f,
    op,
    result::AnyGPUArray,
    source,
)
    return reduce_by_tree!(f, op, result, source, options.init)
end
