# Products of small matrices in plain loops. A call of BLAS takes a lock and packs its operands, which costs more than
# such a product itself.

"The most multiplications for which loops are faster than BLAS."
const SMALL_PRODUCT = 216

"""
Whether `product` is computed by loops. One that overwrites its output is usually the program's own, so it goes to BLAS
wherever LinearAlgebra's does, and rounds in the same way.
"""
function is_small(product::Product, rows::Int, columns::Int, inner::Int)
    return product.adds ? rows * columns * inner <= SMALL_PRODUCT : rows == columns == inner <= 3
end

"The entries of `op(A)`, for a `Block` that the caller keeps alive. The steps are in bytes."
struct Entries{T}
    first::Ptr{T}
    down::Int
    across::Int
    is_conjugated::Bool
end

@inline function Entries(A::Block{T, 2}, op::Char) where {T}
    rows, columns = sizeof(T), sizeof(T) * A.strides[2]
    return transposes(op) ?
        Entries(A.first, columns, rows, conjugates(op)) :
        Entries(A.first, rows, columns, conjugates(op))
end

@inline function Base.getindex(A::Entries, i::Int, j::Int)
    entry = unsafe_load(A.first + (i - 1) * A.down + (j - 1) * A.across)
    return ifelse(A.is_conjugated, conj(entry), entry)
end

"Computes `rows` entries of column `j`, from row `i` on. Their sums are independent, so they overlap in the processor."
@inline function multiply_rows!(
    product::Product,
    C::Block,
    A::Entries,
    B::Entries,
    inner::Int,
    i::Int,
    j::Int,
    rows::Val,
)
    @inline terms(k::Int) = ntuple(@inline(r -> A[i + r - 1, k] * B[k, j]), rows)
    sums, first = terms(1), address_of(C, (i, j))
    for k in 2:inner
        sums = map(+, sums, terms(k))
    end
    sums = product.sign < 0 ? map(-, sums) : sums
    sums = product.adds ? map(+, ntuple(r -> unsafe_load(first, r), rows), sums) : sums
    return unsafe_store!(Ptr{typeof(sums)}(first), sums)
end

@inline function multiply_columns!(product::Product, C::Block, A::Entries, B::Entries, inner::Int)
    rows = size(C, 1)
    for j in axes(C, 2)
        i = 1
        while i + 3 <= rows
            multiply_rows!(product, C, A, B, inner, i, j, Val(4))
            i += 4
        end
        i < rows && multiply_rows!(product, C, A, B, inner, i, j, Val(2))
        isodd(rows) && multiply_rows!(product, C, A, B, inner, rows, j, Val(1))
    end
    return nothing
end

function multiply_small!(product::Product, C::Block{T, 2}, A::Block{T, 2}, B::Block{T, 2}, inner::Int) where {T}
    right = Entries(B, product.right)
    # In the first branch LLVM knows that the rows are adjacent, and loads them as vectors.
    GC.@preserve A B C if product.left == 'N'
        multiply_columns!(product, C, Entries(A, 'N'), right, inner)
    else
        multiply_columns!(product, C, Entries(A, product.left), right, inner)
    end
    return nothing
end
