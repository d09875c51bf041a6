# Each back end reduces with kernels of its own. Here the derivative comes from a tree of portable
# kernels, for any operator, and the value from the back end, so that it keeps its bits.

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

"Folds each chunk of the dimensions of `source` that `dims` has as singletons."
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
