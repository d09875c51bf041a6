# Matrix products. An operation is `'N'`, `'T'` or `'C'` as in BLAS, or `'J'` for the conjugate alone.

transposes(op::Char) = op == 'T' || op == 'C'
conjugates(op::Char) = op == 'C' || op == 'J'
operation(transposed::Bool, conjugated::Bool) = transposed ? (conjugated ? 'C' : 'T') : (conjugated ? 'J' : 'N')

"The operation that applies both."
combined(a::Char, b::Char) = operation(transposes(a) ⊻ transposes(b), conjugates(a) ⊻ conjugates(b))

extent(A::AbstractVecOrMat, op::Char, dimension::Int) = size(A, transposes(op) ? 3 - dimension : dimension)

"""
A strided array as BLAS takes it, with contiguous columns. All arrays are converted to this one type, so that the calls
of BLAS compile once.
"""
struct Block{T, N} <: AbstractArray{T, N}
    owner::Any
    first::Ptr{T}
    size::NTuple{N, Int}
    strides::NTuple{N, Int}
end

Base.size(block::Block) = block.size
Base.strides(block::Block) = block.strides
Base.elsize(::Type{<:Block{T}}) where {T} = sizeof(T)
Base.unsafe_convert(::Type{Ptr{T}}, block::Block{T}) where {T} = block.first

address_of(block::Block{T}, at::Tuple) where {T} = block.first + sizeof(T) * sum((at .- 1) .* block.strides)

function Base.getindex(block::Block{T, N}, at::Vararg{Int, N}) where {T, N}
    return GC.@preserve block unsafe_load(address_of(block, at))
end

function Base.setindex!(block::Block{T, N}, x, at::Vararg{Int, N}) where {T, N}
    return GC.@preserve block unsafe_store!(address_of(block, at), x)
end

is_block(::AbstractArray) = false
is_block(::Array) = true
is_block(A::StridedArray) = stride(A, 1) == 1 && (size(A, 2) == 1 || stride(A, 2) >= size(A, 1))

"`A` in place if BLAS can address it, or else a copy."
@inline Block(A::AbstractVecOrMat) = is_block(A) ? block_of(A) : block_of(matrix_copy(A))

@noinline matrix_copy(A::AbstractVecOrMat{T}) where {T} = tabulate((i, j) -> A[i, j], T, size(A, 1), size(A, 2))

@inline function block_of(A::AbstractVecOrMat{T}) where {T}
    rows, columns = size(A, 1), size(A, 2)
    step = max(1, columns == 1 ? rows : stride(A, 2))
    return Block{T, 2}(owner_of(A), pointer(A), (rows, columns), (1, step))
end

# Holding a view itself would box it.
owner_of(A::AbstractArray) = A
owner_of(A::Union{SubArray, Base.ReshapedArray}) = owner_of(parent(A))

first_column(A::Block{T, 2}) where {T} = Block{T, 1}(A.owner, A.first, (size(A, 1),), (1,))

"The only column or the only row of `A`."
as_vector(A::Block{T, 2}) where {T} = size(A, 2) == 1 ?
    first_column(A) :
    Block{T, 1}(A.owner, A.first, (size(A, 2),), (A.strides[2],))

"Calls `f(block)`, and leaves in `A` what that writes."
@inline function with_block!(f::F, A::AbstractVecOrMat) where {F}
    block = Block(A)
    result = f(block)
    is_block(A) || assign!(A, block)
    return result
end

"""
`Product(left, right, sign, adds)(C, A, B)` computes `sign * left(A) * right(B)`, for a `sign` of 1 or -1. It adds that
to `C` if `adds`, and otherwise overwrites `C` with it.
"""
struct Product <: Routine
    left::Char
    right::Char
    sign::Int
    adds::Bool
end

EnzymeRules.mutates(::Product, _, _, _) = Val((1,))
needed_values(::Product, (_, a, b)::Tuple) = (false, b, a)

@noinline function (product::Product)(C::AbstractVecOrMat, A::AbstractVecOrMat, B::AbstractVecOrMat)
    return with_block!(block -> multiply!(product, block, Block(A), Block(B)), C)
end

"An operand and an operation that BLAS knows."
function for_blas(A::Block{T, 2}, op::Char) where {T}
    T <: Real && return A, transposes(op) ? 'T' : 'N'
    return op == 'J' ? (Block(tabulate((i, j) -> conj(A[i, j]), T, size(A)...)), 'N') : (A, op)
end

@inline function check_product(C::AbstractVecOrMat, A::AbstractVecOrMat, left::Char, B::AbstractVecOrMat, right::Char)
    a, b, c = (extent(A, left, 1), extent(A, left, 2)),
        (extent(B, right, 1), extent(B, right, 2)),
        (size(C, 1), size(C, 2))
    (a..., b[2]) == (c[1], b[1], c[2]) || LinearAlgebra.matmul_size_check(c, a, b)
    return nothing
end

@noinline function multiply!(product::Product, C::Block{T, 2}, A::Block{T, 2}, B::Block{T, 2}) where {T}
    check_product(C, A, product.left, B, product.right)
    inner = extent(A, product.left, 2)
    if inner == 0 || isempty(C)
        product.adds || update!((_, _) -> zero(T), C)
    elseif is_small(product, size(C)..., inner)
        multiply_small!(product, C, A, B, inner)
    else
        multiply_by_blas!(product, C, A, B)
    end
    return nothing
end

@noinline function multiply_by_blas!(
    product::Product,
    C::Block{T, 2},
    first::Block{T, 2},
    second::Block{T, 2},
) where {T}
    (A, left), (B, right) = for_blas(first, product.left), for_blas(second, product.right)
    α, β = T(product.sign), T(product.adds)
    is_square = (A.first, A.size, A.strides) == (B.first, B.size, B.strides) && (left == 'N') != (right == 'N')
    if is_square && !product.adds
        # Callers such as `cholesky` rely on exact symmetry.
        is_hermitian = T <: Complex && 'C' in (left, right)
        is_hermitian ? BLAS.herk!('U', left, real(α), A, false, C) : BLAS.syrk!('U', left, α, A, false, C)
        for j in axes(C, 2), i in 1:(j - 1)
            C[j, i] = is_hermitian ? conj(C[i, j]) : C[i, j]
        end
    elseif size(C, 2) == 1 && right == 'N'
        BLAS.gemv!(left, α, A, first_column(B), β, first_column(C))
    elseif T <: Real && product.adds && extent(A, left, 2) == 1
        BLAS.ger!(α, as_vector(A), as_vector(B), C)
    else
        BLAS.gemm!(left, right, α, A, B, β, C)
    end
    return nothing
end

"`left(A) * right(B)`, as a new matrix."
function product(A::AbstractVecOrMat{T}, left::Char, B::AbstractVecOrMat{T}, right::Char) where {T}
    C = Matrix{T}(undef, extent(A, left, 1), extent(B, right, 2))
    Product(left, right, 1, false)(C, A, B)
    return C
end

product(A::AbstractVecOrMat, B::AbstractVecOrMat) = product(A, 'N', B, 'N')

"Adds `op(sign * left(A) * right(B))` to `C`."
function add_product!(C, op::Char, sign::Int, A, left::Char, B, right::Char)
    left, right = combined(left, op), combined(right, op)
    transposes(op) ? Product(right, left, sign, true)(C, B, A) : Product(left, right, sign, true)(C, A, B)
    return nothing
end

function push_tangents!((; left, right, sign, adds)::Product, _, (_, A, B), (dC, dA, dB))
    adds || fill!(dC, 0)
    dA === nothing || Product(left, right, sign, true)(dC, dA, B)
    dB === nothing || Product(left, right, sign, true)(dC, A, dB)
    return nothing
end

function pull_adjoints!((; left, right, sign, adds)::Product, _, (_, A, B), (dC, dA, dB))
    dA === nothing || add_product!(dA, left, sign, dC, 'N', B, combined(right, 'C'))
    dB === nothing || add_product!(dB, right, sign, A, combined(left, 'C'), dC, 'N')
    adds || fill!(dC, 0)
    return nothing
end
