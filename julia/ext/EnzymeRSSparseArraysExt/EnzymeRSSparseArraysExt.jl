"""
Shadows of sparse arrays, and sparse direct solves. Products and assembly are plain Julia, in which zeros that have a
derivative stay stored.

SuiteSparse keeps its factors in C memory, which has no shadow. So each factorisation has a *carrier*: a Julia vector of
the matrix's stored entries, whose shadow holds their derivatives. A solve is a `Solve` with the carrier as its matrix.
"""
module EnzymeRSSparseArraysExt

using EnzymeRS: EnzymeRS, Checkpoints, EnzymeRules, Errors, Shadows, Libraries
using EnzymeRS.Layouts: Float, FloatNumber, Sealed
using EnzymeRS.Overlays: Refusal, call_inactive, check_constant, graft_parts, is_active_zero, may_see_patterns
using EnzymeRS.Overlays: original
using EnzymeRS.Libraries: Attachment, DenseMatrixOrFlipped, DenseSymmetric, DenseVectorOrMatrix, Factorise
using EnzymeRS.Libraries: RightHandSide, Solvable, Solve, Undefined, assign!, check_size, dense_copy, projected
import EnzymeRS.Overlays: overlay
import EnzymeRS.Libraries: pull_adjoints!, push_tangents!, solve_in_place!, subtract_outer!, subtract_product!
using LinearAlgebra
using LinearAlgebra: AdjOrTrans, AdjointFactorization, BlasFloat, HermOrSym, TransposeFactorization
using SparseArrays
using SparseArrays: CHOLMOD, UMFPACK, getcolptr
using .CHOLMOD: Factor, FactorComponent
using .UMFPACK: UmfpackLU

include("stored_entries.jl")
include("active_zeros.jl")
include("selection.jl")

"A sparsity pattern in CSC form, which says where a carrier's entries lie in the matrix. It is never changed."
struct Pattern
    starts::Vector{Int}
    rows::Vector{Int}
end

Pattern(A::SparseMatrixCSC) = Pattern(Vector{Int}(getcolptr(A)), Vector{Int}(rowvals(A)))

@inline function each_entry(f::F, (; starts, rows)::Pattern) where {F}
    for j in 1:(length(starts) - 1), k in starts[j]:(starts[j + 1] - 1)
        f(rows[k], j, k)
    end
    return nothing
end

function subtract_product!(pattern::Pattern, Y, op::Char, entries, X)
    for column in axes(X, 2)
        each_entry(pattern) do i, j, k
            op == 'N' ? (Y[i, column] -= entries[k] * X[j, column]) : (Y[j, column] -= conj(entries[k]) * X[i, column])
        end
    end
    return nothing
end

function subtract_outer!(pattern::Pattern, entries, op::Char, Y, X)
    left, right = op == 'N' ? (Y, X) : (X, Y)
    for column in axes(X, 2)
        each_entry(pattern) do i, j, k
            entries[k] -= projected(eltype(entries), left[i, column] * conj(right[j, column]))
        end
    end
    return nothing
end

"A factorisation for `Solve`. It is fetched by `factors()` at each use, since `lu!` or `cholesky!` may replace it."
struct Divisor{F}
    factors::F
end

function solve_in_place!(divisor::Divisor, op::Char, X::Array)
    F = divisor.factors()
    return copyto!(X, op == 'N' ? F \ X : F' \ X)
end

"The matrix that `A` stands for, as a `SparseMatrixCSC` without a wrapper. Stored zeros are kept."
whole(A::SparseMatrixCSC) = A
whole(A::AdjOrTrans{<:Any, <:SparseMatrixCSC}) = copy(A)

function whole(A::HermOrSym{T, <:SparseMatrixCSC}) where {T}
    rows, columns, entries, stored = Int[], Int[], T[], parent(A)
    add!(row::Int, column::Int, entry) = (push!(rows, row); push!(columns, column); push!(entries, entry))
    for j in axes(stored, 2), k in nzrange(stored, j)
        i, x = rowvals(stored)[k], nonzeros(stored)[k]
        (A.uplo == 'U' ? i <= j : i >= j) || continue
        if i == j
            add!(i, i, A isa Hermitian ? real(x) : x)
        else
            add!(i, j, x)
            add!(j, i, A isa Hermitian ? conj(x) : x)
        end
    end
    return sparse(rows, columns, entries, size(A)...)
end

const Stored{T} = SparseMatrixCSC{T, <:Union{Int32, Int64}}
const SparseMatrix{T} = Union{Stored{T}, AdjOrTrans{T, <:Stored{T}}, HermOrSym{T, <:Stored{T}}}

pattern_of(A::SparseMatrixCSC) = Factorise(Pattern)(A).value::Pattern

function factorised(A::SparseMatrixCSC)
    F = istril(A) ? LowerTriangular(copy(A)) : istriu(A) ? UpperTriangular(copy(A)) : factorize(A)
    return Divisor(Returns(F))
end

# SparseArrays would read only one triangle of a matrix that happens to be Hermitian, and the other triangle would get
# no derivative.
function overlay(::typeof(\), given::SparseMatrix{<:Union{BlasFloat, Int}}, B::RightHandSide{<:Solvable})
    A = whole(given)
    T = promote_type(float(eltype(A)), eltype(B))
    check_size(B, size(A, 1), size(B, 2))
    size(A, 1) == size(A, 2) || return qr(A) \ B
    X = dense_copy(T, B)
    Solve(Factorise(factorised)(A), 'N', pattern_of(A))(X, nonzeros(A))
    return in_library_precision(given, B, X)
end

"Widens the solution `X` if SparseArrays would return a wider type, as UMFPACK works only in double precision."
function in_library_precision(A, B, X::Array{T}) where {T}
    return typeof(X) <: Base.promote_op(\, typeof(A), typeof(B)) ? X : dense_copy(widen(T), X)
end

include("factorisations.jl")

const Factors{T} = Union{UmfpackLU{T}, Factor{T}}
const AnyFactors{T} = Union{Factors{T}, AdjointFactorization{T, <:Factors{T}}, TransposeFactorization{T, <:Factors{T}}}

function solution(F::AnyFactors{S}, B::AbstractVecOrMat) where {S}
    check_size(B, size(F, 1), size(B, 2))
    factors, pattern, entries = parts(F isa Factors ? F : parent(F))
    X = dense_copy(eltype(B) <: Complex ? complex(S) : S, B)
    F isa TransposeFactorization && conj!(X)
    Solve(factors, F isa Factors ? 'N' : 'C', pattern)(X, entries)
    return F isa TransposeFactorization ? conj!(X) : X
end

overlay(::typeof(\), F::AnyFactors, B::RightHandSide{<:Solvable}) = solution(F, B)
overlay(::typeof(ldiv!), F::AnyFactors, B::RightHandSide{<:BlasFloat}) = assign!(B, solution(F, B))

function overlay(::typeof(ldiv!), X::RightHandSide{<:BlasFloat}, F::AnyFactors, B::RightHandSide{<:BlasFloat})
    check_size(X, size(B, 1), size(B, 2))
    return assign!(X, solution(F, B))
end

"`LogDeterminant(factors, pattern)(y, entries)` gives `y[1]` the derivative of the logarithm of the determinant."
struct LogDeterminant <: Attachment
    factors::Sealed
    pattern::Pattern
end

EnzymeRules.mutates(::LogDeterminant, _, _) = Val((1,))

"The gradient of `logdet`: the entries of `inv(A)'` at the pattern's positions, solved for a few columns at a time."
function inverse_entries((; factors, pattern)::LogDeterminant, entries::Vector{T}) where {T}
    G, n = similar(entries), length(pattern.starts) - 1
    for columns in Iterators.partition(1:n, 32)
        X = Libraries.tabulate((i, j) -> i == columns[j], T, n, length(columns))
        Solve(factors, 'C', pattern)(X, entries)
        for j in columns, k in pattern.starts[j]:(pattern.starts[j + 1] - 1)
            G[k] = X[pattern.rows[k], j - first(columns) + 1]
        end
    end
    return G
end

function push_tangents!(routine::LogDeterminant, _, (_, entries), (dy, dentries))
    return dy[1] = dentries === nothing ? 0 : dot(inverse_entries(routine, entries), dentries)
end

function pull_adjoints!(routine::LogDeterminant, _, (_, entries), (dy, dentries))
    dentries === nothing || (dentries .+= dy[1] .* inverse_entries(routine, entries))
    return dy[1] = 0
end

"Zero, with the derivative of the logarithm of the determinant."
function determinant_change(F::Factors{T}) where {T}
    (factors, pattern, entries), y = parts(F), zeros(T, 1)
    LogDeterminant(factors, pattern)(y, entries)
    return y[1]
end

overlay(f::typeof(logdet), F::Factor) = call_inactive(f, F) + real(determinant_change(F))

function overlay(f::typeof(det), F::Factors)
    y = call_inactive(f, F)
    return y * projected(typeof(y), exp(determinant_change(F)))
end

function overlay(f::typeof(logabsdet), F::UmfpackLU{T}) where {T}
    (magnitude, sign), change = call_inactive(f, F), determinant_change(F)
    return magnitude + real(change), T <: Real ? sign : sign * cis(imag(change))
end

overlay(f::typeof(logabsdet), A::Stored{<:Double}) = f(lu(A; check = false))

# A singular matrix has no solve, but its determinant has a derivative.
function overlay(f::typeof(det), A::Stored{<:Double})
    F = lu(A; check = false)
    return issuccess(F) ? f(F) : graft_parts(call_inactive(f, F), f(Matrix(A)))
end

# Whatever else reaches SuiteSparse would come back as a constant.

const SUITESPARSE = Undefined(
    "Active data reaches SuiteSparse in a way that has no derivative.",
    "Use `\\`, `ldiv!`, `det` or `logdet` with `lu`, `cholesky` or `ldlt`, or convert the matrix with `Matrix`.",
)

for f in (size, issuccess, isposdef, nnz)
    @eval EnzymeRules.inactive(::typeof($f), ::Factors, _...) = nothing
end

"Refuses `F` if its matrix is active. A factor that was made outside differentiated code has an empty carrier."
function check_unvaried(F::Factor)
    entries = carrier_of(F)
    return isempty(entries) || SUITESPARSE(nothing, entries)
end

function current_component(part::FactorComponent{T, Name}) where {T, Name}
    (; factors) = current_factors(part.F)
    return Divisor(() -> FactorComponent(factors(), Name))
end

# A factor such as `F.UP` may divide an active vector, as in a sample of a Gaussian field.
function overlay(::typeof(\), part::FactorComponent{T}, B::Union{Vector{T}, Matrix{T}}) where {T <: BlasFloat}
    check_unvaried(part.F)
    check_size(B, size(part.F, 1), size(B, 2))
    X = dense_copy(B)
    Solve(Factorise(current_component)(part), 'N', Pattern([1], Int[]))(X, T[])
    return X
end

function overlay(f::typeof(Base.unsafe_convert), P::Type{<:Ptr}, F::Factor)
    check_unvaried(F)
    return original(f, P, F)
end

function overlay(f::typeof(UMFPACK.umfpack_numeric!), F::UmfpackLU)
    SUITESPARSE(nothing, F.nzval)
    call_inactive(f, F)
    return F
end

entries_of(A::AbstractArray) = A
entries_of(A::Compressed) = nonzeros(A)
entries_of(A::Union{AdjOrTrans, HermOrSym}) = entries_of(parent(A))

function overlay(
    T::Type{<:Union{CHOLMOD.Sparse, CHOLMOD.Dense}},
    A::Union{SparseMatrix, SparseVector, RightHandSide},
    options...,
)
    SUITESPARSE(nothing, entries_of(A))
    return call_inactive(T, A, options...)
end

function overlay(f::typeof(qr), A::Stored)
    SUITESPARSE(nothing, nonzeros(A))
    return call_inactive(f, A)
end

end
