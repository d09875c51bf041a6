# SparseArrays stores an active zero, since its tests for zero fail on one (`rules/linalg/equalities.jl`).
# Only the assignment of one entry tests with `!==`, and stores a zero where there is an entry already.

function overlay(
    store!::typeof(SparseArrays._setindex_scalar!),
    A::SparseMatrixCSC{T},
    given,
    i::Integer,
    j::Integer,
) where {T <: FloatNumber}
    v = convert(T, given)
    is_active_zero(v) && original(store!, A, one(T), i, j)
    return original(store!, A, v, i, j)
end

function overlay(store!::typeof(setindex!), x::SparseVector{T, Index}, v::T, i::Index) where {T <: FloatNumber, Index <:
    Integer}
    is_active_zero(v) && original(store!, x, one(T), i)
    return original(store!, x, v, i)
end
