# Loops over matrices, which are quick to compile and to differentiate. A vector counts as a column.

const Ranges = Tuple{Vararg{Union{Base.RangeIndex, Compat.ReshapedUnitRange}}}
const ReshapedView{T, N} = Base.ReshapedArray{T, N, <:Compat.FastContiguousSubArray{T, <:Any, <:Array}}

"Base's strided arrays. `StridedArray` also has those of other packages, such as arrays on devices."
const Dense{T, N} = Union{Array{T, N}, ReshapedView{T, N}, SubArray{T, N, <:Union{Array{T}, ReshapedView{T}}, <:Ranges}}

const DenseVectorOrMatrix{T} = Union{Dense{T, 1}, Dense{T, 2}}
const Flipped{T, A} = Union{Adjoint{T, <:A}, Transpose{T, <:A}}
const DenseMatrixOrFlipped{T} = Union{Dense{T, 2}, Flipped{T, Dense{T, 2}}}
const DenseSymmetric{T} = Union{Symmetric{T, <:Dense{T, 2}}, Hermitian{T, <:Dense{T, 2}}}

"A view that is not one of the `Dense` arrays: it has a vector of indices, or permuted dimensions."
const Gathered{T} = Union{
    SubArray{T, 2, <:Array{T}, <:Tuple{Vector{Int}, Any}},
    SubArray{T, 2, <:Array{T}, <:Tuple{Any, Vector{Int}}},
    PermutedDimsArray{T, 2, <:Any, <:Any, <:Dense{T, 2}},
}

"The matrix whose entries are `entry(i, j)`."
@inline function tabulate(entry::F, ::Type{T}, rows::Int, columns::Int) where {F, T}
    A = Matrix{T}(undef, rows, columns)
    for j in 1:columns, i in 1:rows
        @inbounds A[i, j] = entry(i, j)
    end
    return A
end

"Sets each entry of `A` to `entry(i, j)`."
@inline function update!(entry::F, A::AbstractVecOrMat) where {F}
    for j in axes(A, 2), i in axes(A, 1)
        A[i, j] = entry(i, j)
    end
    return A
end

is_in_triangle(uplo::AbstractChar, i::Int, j::Int) = uplo == 'U' ? i <= j : i >= j

"Sets each entry of one triangle of `A`, including the diagonal, to `entry(i, j)`."
@inline function update_triangle!(entry::F, A::AbstractMatrix, uplo::AbstractChar) where {F}
    for j in axes(A, 2), i in (uplo == 'U' ? (1:min(j, size(A, 1))) : (j:size(A, 1)))
        A[i, j] = entry(i, j)
    end
    return A
end

dense_copy(::Type{T}, A::AbstractMatrix) where {T} = tabulate((i, j) -> A[i, j], T, size(A)...)
dense_copy(::Type{T}, x::AbstractVector) where {T} = update!((i, _) -> x[i], Vector{T}(undef, length(x)))
dense_copy(A::AbstractVecOrMat) = dense_copy(eltype(A), A)

"`A` itself if it is an array of `T` that the routines take, or else a copy."
as_dense(::Type{T}, A::AbstractVecOrMat) where {T} = A isa Dense{T} ? A : dense_copy(T, A)

identity_matrix(::Type{T}, rows::Int, columns::Int = rows) where {T} = tabulate(==, T, rows, columns)

adjoint_copy(A::AbstractVecOrMat{T}) where {T} = tabulate((i, j) -> conj(A[j, i]), T, size(A, 2), size(A, 1))

"One triangle of `A`, with zeros in the other. `diag` is `'U'` for a diagonal of ones."
function triangle(A::AbstractMatrix{T}, uplo::AbstractChar, diag::AbstractChar = 'N') where {T}
    B = update_triangle!((i, j) -> A[i, j], zeros(T, size(A)), uplo)
    for i in 1:(diag == 'U' ? minimum(size(A)) : 0)
        B[i, i] = 1
    end
    return B
end

"The symmetric or Hermitian matrix of which `A` has one triangle."
function unfolded(A::AbstractMatrix{T}, uplo::AbstractChar, is_hermitian::Bool = true) where {T}
    n = LinearAlgebra.checksquare(A)
    return tabulate(T, n, n) do i, j
        i == j && return is_hermitian ? T(real(A[i, i])) : A[i, i]
        is_in_triangle(uplo, i, j) && return A[i, j]
        return is_hermitian ? conj(A[j, i]) : A[j, i]
    end
end

unfolded(A::Union{Symmetric, Hermitian}) = unfolded(A.data, A.uplo, A isa Hermitian)

function is_zero(A::AbstractArray)
    for entry in A
        iszero(entry) || return false
    end
    return true
end

function largest_entry(A::AbstractArray)
    largest = zero(real(eltype(A)))
    for entry in A
        largest = max(largest, abs(entry))
    end
    return largest
end

"`x` as a `T`. If `T` is real, the imaginary part is dropped."
projected(::Type{T}, x::Number) where {T} = T <: Real ? T(real(x)) : T(x)

"Adds `B` to `A`. Does nothing if `A` is `nothing`, which is the shadow of a constant."
add_to!(::Nothing, ::AbstractVecOrMat) = nothing
add_to!(A::AbstractVecOrMat{T}, B::AbstractVecOrMat) where {T} = update!((i, j) -> A[i, j] + projected(T, B[i, j]), A)

"Sets `A` to `B`, or to its real part."
assign!(A::AbstractVecOrMat{T}, B::AbstractVecOrMat) where {T} = update!((i, j) -> projected(T, B[i, j]), A)

"`factor * x`, except that a factor of zero gives zero as in BLAS, even if `x` is not finite."
@inline function times(factor::T, x::T) where {T}
    return iszero(factor) ? graft_parts(zero(T), factor * x) : factor * x
end

function check_option(option::AbstractChar, allowed::Char...)
    option in allowed || throw(ArgumentError(lazy"expected one of $allowed, got '$option'"))
    return Char(option)
end

function check_size(A::AbstractVecOrMat, rows::Integer, columns::Integer)
    return (size(A, 1), size(A, 2)) == (rows, columns) ||
        throw(DimensionMismatch(lazy"an array has size $(size(A)), but needs size $((rows, columns))"))
end
