# The operations of SparseArrays that would drop or skip a zero that has a derivative.

const Floats = AbstractVecOrMat{<:FloatNumber}
const FloatVector = SparseVector{<:FloatNumber}
const Banded{T} = Union{Diagonal{T}, Bidiagonal{T}, Tridiagonal{T}, SymTridiagonal{T}}
const BlockIndex = Union{Integer, AbstractVector{<:Integer}, Colon}

# Elementwise operations

function overlay(
    elementwise!::Union{
        typeof(HigherOrderFns._map_zeropres!),
        typeof(HigherOrderFns._broadcast_zeropres!),
    },
    f::F,
    C::Stores,
    operands::Vararg{AbstractSparseArray, N},
) where {F, N}
    inputs = map(A -> A === C ? copy(A) : A, operands)
    original(elementwise!, f, C, operands...)
    call_inactive(may_be_repeated, f, map(eltype, operands)) || return C
    return keep_entries!(
        C,
        broadcast_into,
        spzeros(eltype(C), size(C)...),
        f,
        inputs...,
    ) do i, j
        return f(map(A -> A[min(i, size(A, 1)), min(j, size(A, 2))], inputs)...)
    end
end

broadcast_into(C::Stores, f, operands...) = broadcast!(f, C, operands...)

function may_be_repeated(f, types::Tuple)::Bool
    return f === (+) ||
        f === (-) ||
        Core.Compiler.is_effect_free(Base.infer_effects(f, types))
end

function overlay(
    combine::typeof(SparseArrays._binarymap),
    f::F,
    x::FloatVector,
    y::FloatVector,
    mode::Int,
) where {F}
    return keeping((i, _) -> f(x[i], y[i]), combine, f, x, y, mode)
end

function overlay(f::Union{typeof(+), typeof(-)}, x::FloatVector, y::FloatVector)
    return keeping((i, _) -> f(x[i], y[i]), f, x, y)
end

function overlay(f::Union{typeof(real), typeof(imag)}, x::SparseVector{<:Complex{<:Float}})
    return keeping((i, _) -> f(x[i]), f, x)
end

# Conversions of operands

function overlay(
    convert::Union{
        typeof(HigherOrderFns._sparsifystructured),
        typeof(SparseArrays._makesparse),
    },
    M::Floats,
)
    return issparse(M) ? original(convert, M) : keeping((i, j) -> M[i, j], convert, M)
end

function overlay(
    convert::Type{SparseMatrixCSC{T, Index}},
    M::Banded{<:FloatNumber},
) where {T <: FloatNumber, Index}
    return keeping((i, j) -> M[i, j], convert, M)
end

function overlay(
    convert::Type{SparseMatrixCSC{T, Index}},
    M::UniformScaling{<:FloatNumber},
    size::Dims{2},
) where {T <: FloatNumber, Index}
    return keeping((i, j) -> M[i, j], convert, M, size)
end

# Assignments. A zero is stored only in an entry that is there already.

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

function overlay(
    store!::typeof(setindex!),
    x::SparseVector{T, Index},
    v::T,
    i::Index,
) where {T <: FloatNumber, Index <: Integer}
    is_active_zero(v) && original(store!, x, one(T), i)
    return original(store!, x, v, i)
end

function overlay(
    store!::typeof(setindex!),
    A::SparseMatrixCSC{<:FloatNumber},
    V::Floats,
    rows::BlockIndex,
    columns::BlockIndex,
)
    # `V` may be a view of `A`.
    values = copy(V)
    original(store!, A, V, rows, columns)
    any(is_active_zero, values isa Compressed ? nonzeros(values) : values) || return A
    I, J = map(vec ∘ collect, to_indices(A, (rows, columns)))
    block = reshape(values, length(I), length(J))
    keep_entries!(
        (_, _) -> zero(eltype(A)),
        A,
        assigned,
        call_inactive(spzeros, eltype(A), size(A)...),
        values,
        rows,
        columns,
    )
    row_in_block = zeros(Int, size(A, 1))
    row_in_block[I] = eachindex(I)
    for (j, column) in enumerate(J), k in nzrange(A, column)
        i, stored = row_in_block[rowvals(A)[k]], nonzeros(A)[k]
        i > 0 && (nonzeros(A)[k] = graft_parts(stored, oftype(stored, block[i, j])))
    end
    return A
end

assigned(A::SparseMatrixCSC, V::Floats, rows, columns) = setindex!(A, V, rows, columns)

function overlay(
    f::typeof(fill!),
    V::Union{Stores, SubArray{<:FloatNumber, <:Any, <:Stores}},
    v::FloatNumber,
)
    original(f, V, v)
    is_active_zero(v) && foreach(i -> V[i] = v, CartesianIndices(V))
    return V
end

# Products

function overlay(
    f::typeof(*),
    A::Union{SparseMatrixCSC{T}, AdjOrTrans{T, <:SparseMatrixCSC{T}}},
    x::FloatVector,
) where {T <: FloatNumber}
    return keeping(f, A, x) do i, _
        return sum(
            k -> A[i, rowvals(x)[k]] * nonzeros(x)[k],
            1:nnz(x);
            init = zero(T) * zero(eltype(x)),
        )
    end
end

function overlay(
    multiply!::typeof(SparseArrays._spmul!),
    y::AbstractVector{<:FloatNumber},
    A::AbstractMatrix,
    x::FloatVector,
    α::Number,
    β::Number,
)
    original(multiply!, y, A, x, α, β)
    for (j, v) in zip(rowvals(x), nonzeros(x))
        is_active_zero(v) || continue
        foreach(i -> y[i] += zero_with_slope(eltype(y), A[i, j] * v * α), eachindex(y))
    end
    return y
end

function overlay(
    f::typeof(dot),
    x::StridedVector{<:FloatNumber},
    A::HermOrSym{<:Number, <:SparseMatrixCSC},
    y::StridedVector{<:FloatNumber},
)
    return graft_parts(call_inactive(f, x, A, y), dot(x, A * y))
end
