# SparseArrays stores a zero that has a derivative, because in its code an active float never equals zero (see
# `overlays/equalities.jl`). The assignment of one entry is the exception, since it tests with `!==`. But it does store
# a zero where there is an entry already, so these overlays store a one first.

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
