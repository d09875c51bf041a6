# The functions that a program calls to drop zeros, such as `sparse` and `dropzeros`. They keep the zeros that have a
# derivative, unless the program could see the difference (see `overlays/patterns.jl`).

const DROPPED_ZERO = Refusal(
    "`sparse` or `dropzeros` drops a zero that has a derivative. It cannot stay stored, because the program may read the pattern.",
    "Give the pattern with `sparse(I, J, V)` and leave out `dropzeros`, or make the code type-stable and free of `nnz`, `findnz` and `nonzeros`.",
)

"If the program may read sparsity patterns, drops the zeros that `A` has kept, and refuses any that is active."
function selected!(A::Compressed)
    may_see_patterns() || return A
    dropped = filter(iszero, nonzeros(A))
    isempty(dropped) && return A
    check_constant(DROPPED_ZERO, dropped)
    return fkeep!((entry...) -> !iszero(last(entry)), A)
end

const DenseFloats = Union{
    DenseVectorOrMatrix{<:FloatNumber},
    DenseMatrixOrFlipped{<:FloatNumber},
    DenseSymmetric{<:FloatNumber},
}
const CompressedFloats = Union{SparseMatrixCSC{<:FloatNumber}, SparseVector{<:FloatNumber}}

overlay(f::Union{typeof(sparse), typeof(sparsevec)}, A::DenseFloats) = selected!(original(f, A))
overlay(::Type{T}, A::DenseFloats) where {T <: Compressed} = selected!(original(T, A))
overlay(f::Union{typeof(dropzeros), typeof(dropzeros!)}, A::CompressedFloats) = selected!(original(f, A))

# With a tolerance of zero, `abs(x) > tolerance` is a test for zero.
function overlay(f::typeof(droptol!), A::CompressedFloats, tolerance::Real)
    return iszero(tolerance) ? dropzeros!(A) : original(f, A, tolerance)
end
