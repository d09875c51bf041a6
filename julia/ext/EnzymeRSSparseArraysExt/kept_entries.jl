# SparseArrays stores no zero that it computes, and the derivative would go with it. So an operation
# also runs on nudged operands, and its result keeps the entries that appear there.

const Stores = Union{SparseMatrixCSC{<:FloatNumber}, SparseVector{<:FloatNumber}}

"A row, a column, and a place among the stored values or zero."
const Entry = NTuple{3, Int}

"The entries that `A` or `other` stores, with their places in `A`."
function merged_entries(A::Compressed, other::Compressed)::Vector{Entry}
    entries = Entry[]
    for j in axes(A, 2)
        own, start = view(rowvals(A), nzrange(A, j)), length(entries)
        append!(entries, (rowvals(A)[k], j, k) for k in nzrange(A, j))
        for i in view(rowvals(other), nzrange(other, j))
            insorted(i, own) || push!(entries, (i, j, 0))
        end
        length(entries) > start + length(own) &&
            sort!(view(entries, (start + 1):length(entries)))
    end
    return entries
end

"The entries that `A` needs so as to store what `compute(args...)` does, or none if it has them."
function needed_entries(A::Compressed, compute, args::Tuple)::Vector{Entry}
    other = try
        compute(args...)
    catch failure
        # A nudge may leave the domain, at whose edge there is no derivative to keep.
        failure isa Union{DomainError, InexactError} || rethrow()
        A
    end
    entries = positions(other) == positions(A) ? Entry[] : merged_entries(A, other)
    return length(entries) > nnz(A) ? entries : empty!(entries)
end

"""
Adds to `A` what `compute(args...)` would store if the active floats in `args` were nudged. A new
entry is a zero with the derivative of `entry(i, j)`.
"""
function keep_entries!(entry::F, A::Stores, compute::C, args...) where {F, C}
    entries, T = call_inactive(needed_entries, A, compute, nudged(args)), eltype(A)
    isempty(entries) && return A
    values = T[
        k > 0 ? nonzeros(A)[k] : zero_with_slope(T, entry(i, j))
        for (i, j, k) in entries
    ]
    copy!(nonzeros(A), values)
    copy!(rowvals(A), first.(entries))
    if A isa SparseMatrixCSC
        starts = fill!(getcolptr(A), 0)
        starts[1] = 1
        foreach(((_, j, _),) -> starts[j + 1] += 1, entries)
        cumsum!(starts, starts)
    end
    return A
end

"`f(args...)`, whose entries are `entry(i, j)`, with its zeros that have a derivative."
function keeping(entry::E, f::F, args...) where {E, F}
    return keep_entries!(entry, original(f, args...), f, args...)
end
