# A `ccall` of BLAS's Fortran interface, as packages make to avoid the checks of `LinearAlgebra.BLAS`. Every argument is a
# pointer, and the lengths of the characters may follow. Each overlay reads them, and calls the function of that module.

const Count = Ptr{<:Union{Int32, Int64}}
const Letter = Ptr{<:Union{UInt8, Int8}}

number_at(p::Count) = Int(unsafe_load(p))
letter_at(p::Letter) = blas_operation(Char(unsafe_load(p)))

"A copy of the matrix at `first`, of which the operation `op` has this many `rows` and `columns`."
function matrix_at(first::Ptr{T}, step::Count, op::Char, rows::Int, columns::Int) where {T}
    stride = number_at(step)
    return tabulate(
        (i, j) -> unsafe_load(first, i + (j - 1) * stride),
        T,
        (op == 'N' ? (rows, columns) : (columns, rows))...,
    )
end

function vector_at(first::Ptr{T}, step::Count, count::Int) where {T}
    x = Strided(count, first, number_at(step))
    return tabulate((i, _) -> x[i], T, count, 1)
end

function store_matrix!(first::Ptr{T}, row_step::Int, column_step::Int, A::Matrix{T}) where {T}
    for j in axes(A, 2), i in axes(A, 1)
        unsafe_store!(first, A[i, j], 1 + (i - 1) * row_step + (j - 1) * column_step)
    end
    return nothing
end

"The type of a routine's `CFunction`s, for 32-bit and for 64-bit integers."
blas_symbol(parts::Symbol...) = Union{CFunction{Symbol(parts..., :_)}, CFunction{Symbol(parts..., :_64_)}}

for (prefix, T) in (:s => Float32, :d => Float64, :c => ComplexF32, :z => ComplexF64)
    P = Ptr{T}
    @eval begin
        function overlay(
            ::$(blas_symbol(prefix, :gemm)),
            transa::Letter,
            transb::Letter,
            m::Count,
            n::Count,
            k::Count,
            α::$P,
            a::$P,
            lda::Count,
            b::$P,
            ldb::Count,
            β::$P,
            c::$P,
            ldc::Count,
            ::Integer...,
        )
            left, right, rows, columns, inner = letter_at(transa),
                letter_at(transb),
                number_at(m),
                number_at(n),
                number_at(k)
            A, B = matrix_at(a, lda, left, rows, inner), matrix_at(b, ldb, right, inner, columns)
            C = BLAS.gemm!(left, right, unsafe_load(α), A, B, unsafe_load(β), matrix_at(c, ldc, 'N', rows, columns))
            return store_matrix!(c, 1, number_at(ldc), C)
        end

        function overlay(
            ::$(blas_symbol(prefix, :gemv)),
            trans::Letter,
            m::Count,
            n::Count,
            α::$P,
            a::$P,
            lda::Count,
            x::$P,
            incx::Count,
            β::$P,
            y::$P,
            incy::Count,
            ::Integer...,
        )
            op, A = letter_at(trans), matrix_at(a, lda, 'N', number_at(m), number_at(n))
            # BLAS does not scale `y` in this case.
            isempty(A) && return nothing
            X, Y = vector_at(x, incx, extent(A, op, 2)), vector_at(y, incy, extent(A, op, 1))
            BLAS.gemm!(op, 'N', unsafe_load(α), A, X, unsafe_load(β), Y)
            return store_matrix!(Strided(length(Y), y, number_at(incy)).first, number_at(incy), 0, Y)
        end

        function overlay(::$(blas_symbol(prefix, :axpy)), n::Count, α::$P, x::$P, incx::Count, y::$P, incy::Count)
            BLAS.axpy!(number_at(n), unsafe_load(α), x, number_at(incx), y, number_at(incy))
            return nothing
        end

        function overlay(::$(blas_symbol(prefix, :scal)), n::Count, α::$P, x::$P, incx::Count)
            BLAS.scal!(number_at(n), unsafe_load(α), x, number_at(incx))
            return nothing
        end
    end
end
