# Only the entries that a sparse array stores have derivatives, and its shadow stores the same ones.

const Compressed = Union{SparseMatrixCSC, SparseVector}

positions(A::SparseMatrixCSC) = (size(A), getcolptr(A), rowvals(A))
positions(x::SparseVector) = (size(x), rowvals(x))

function Shadows.check_part(x::Compressed, dx)
    return all(map((a, b) -> a === b || a == b, positions(x), positions(dx))) ||
        Errors.refuse(Shadows.SHADOW_HINT, "The shadow of a ", typeof(x), " has another size, or stores other entries.")
end

function Shadows.copy_entries!(dx::Compressed, entries)
    check_size(entries, size(dx, 1), size(dx, 2))
    for j in axes(dx, 2), k in nzrange(dx, j)
        nonzeros(dx)[k] = entries[rowvals(dx)[k], j]
    end
    return dx
end

# A broadcast would drop the entries that are zero.
Libraries.takes_broadcast(::AbstractSparseArray) = false
