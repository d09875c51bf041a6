# Eigenvalues. LAPACK computes every value, and `spectra.jl` has the derivatives.

"""
A phase factor whose value is one, and whose derivative keeps the product with `x` real as `x` varies. LAPACK fixes the
phase of a complex vector by making one entry real, and the derivative must follow that choice.
"""
keeping_real(x::T) where {T} = T <: Real || iszero(x) ? one(T) : graft_parts(one(T), conj(x) * sign(real(x)) / abs(x))

"Gives each column the derivative that keeps its entry in the row `pivot(column)` real."
function keep_real!(pivot::F, V::Matrix{T}) where {F, T}
    for j in 1:(T <: Real || isempty(V) ? 0 : size(V, 2))
        phase = keeping_real(V[pivot(j), j])
        for i in axes(V, 1)
            V[i, j] *= phase
        end
    end
    return V
end

"All the eigenvalues and vectors of `A`, with those in `values` and `vectors` from position `offset + 1`."
function completed_eigen(A::Matrix, values::Vector, vectors::Matrix, offset::Int)
    size(vectors) == size(A) && return copy(values), copy(vectors)
    λ, V = hermitian_eigen(A)
    λ[offset .+ eachindex(values)] = values
    isempty(vectors) || (V[:, offset .+ axes(vectors, 2)] = vectors)
    return λ, V
end

"Some eigenvalues of the Hermitian `A`, and their vectors if there are any, with their derivatives."
function hermitian_spectrum(A::Matrix{T}, uplo::AbstractChar, values::Vector, vectors::Matrix{T}, offset::Int) where {T}
    λ, V = call_inactive(completed_eigen, A, values, vectors, offset)::Tuple{Vector{real(T)}, Matrix{T}}
    Eigensystem(offset .+ (1:(isempty(vectors) ? 0 : size(vectors, 2))), true)(λ, V, A)
    chosen = tabulate((i, j) -> V[i, offset + j], T, size(vectors)...)
    # The reduction to a real tridiagonal matrix leaves this row real.
    return λ[offset .+ (1:length(values))], keep_real!(Returns(uplo == 'U' ? size(A, 1) : 1), chosen)
end

"The number of eigenvalues below those that LAPACK's arguments select."
function spectrum_offset(A::Matrix, range::AbstractChar, first::Integer, values::Vector)
    range == 'I' && return Int(first) - 1
    (range == 'A' || isempty(values)) && return 0
    λ = LinearAlgebra.eigvals(Hermitian(A))
    return argmin(offset -> sum(abs, λ[offset .+ eachindex(values)] - values), 0:(length(λ) - length(values)))
end

function overlay(
    f::typeof(LAPACK.syevr!),
    job::AbstractChar,
    range::AbstractChar,
    uplo::AbstractChar,
    A::Operand,
    low::AbstractFloat,
    high::AbstractFloat,
    first::Integer,
    last::Integer,
    tolerance::AbstractFloat,
)
    whole = unfolded(A, uplo)
    values, vectors = call_inactive(f, job, range, uplo, copy(whole), low, high, first, last, tolerance)
    offset = call_inactive(spectrum_offset, whole, range, first, values)
    return eigenpairs(hermitian_spectrum(whole, uplo, values, vectors, offset)..., whole)
end

function overlay(
    f::Union{typeof(LAPACK.syev!), typeof(LAPACK.syevd!)},
    job::AbstractChar,
    uplo::AbstractChar,
    A::Operand,
)
    T, whole = eltype(A), unfolded(A, uplo)
    found = call_inactive(f, 'V', uplo, copy(whole))::Tuple{Vector{real(T)}, Matrix{T}}
    values, vectors = hermitian_spectrum(whole, uplo, found[1], job == 'V' ? found[2] : Matrix{T}(undef, 0, 0), 0)
    return job == 'V' ? eigenpairs(values, assign!(A, vectors), whole) : values
end

const OTHER_PENCIL = Undefined(
    "`sygvd!` is asked for the eigenvalues of a product of two matrices.",
    "Use `eigen` of that product.",
)

# With `B = U' * U`, the problem `A * x = λ * B * x` is an ordinary one for `U * x`.
function overlay(f::typeof(LAPACK.sygvd!), kind::Integer, job::AbstractChar, uplo::AbstractChar, A::Operand, B::Operand)
    if kind != 1
        OTHER_PENCIL(nothing, [A B])
        return call_inactive(f, kind, job, uplo, A, B)
    end
    check_size(B, LinearAlgebra.checksquare(A), size(A, 1))
    info = CholeskyFactor(uplo)(B)
    LAPACK.chkposdef(iszero(info) ? info : info + size(A, 1))
    U = upper_triangle(B, Char(uplo))
    C = divide_right!(divide_left!(unfolded(A, uplo), U, 'U', 'C'), U, 'U', 'N')
    job == 'V' || return LAPACK.syevd!('N', uplo, C)::Vector{real(eltype(A))}, A, B
    values, vectors = LAPACK.syevd!('V', uplo, C)::Tuple
    return values, assign!(A, divide_left!(vectors, U, 'U', 'N')), B
end

function tridiagonal_matrix(diagonal::AbstractVector{T}, beside::AbstractVector{T}) where {T}
    n = length(diagonal)
    return tabulate((i, j) -> i == j ? diagonal[i] : abs(i - j) == 1 ? beside[min(i, j)] : zero(T), T, n, n)
end

function overlay(
    f::typeof(LAPACK.stegr!),
    job::AbstractChar,
    range::AbstractChar,
    diagonal::Operand,
    beside::Operand,
    low::Real,
    high::Real,
    first::Integer,
    last::Integer,
)
    whole = tridiagonal_matrix(diagonal, beside)
    values, found = call_inactive(f, job, range, dense_copy(diagonal), dense_copy(beside), low, high, first, last)
    vectors = job == 'V' ? found : similar(found, 0, 0)
    offset = call_inactive(spectrum_offset, whole, range, first, values)
    return eigenpairs(hermitian_spectrum(whole, 'U', values, vectors, offset)..., whole)
end

function overlay(f::typeof(LAPACK.stev!), job::AbstractChar, diagonal::Operand, beside::Operand)
    whole = tridiagonal_matrix(diagonal, beside)
    found = call_inactive(f, job, dense_copy(diagonal), dense_copy(beside))
    values, vectors = hermitian_spectrum(whole, 'U', found..., 0)
    return eigenpairs(assign!(diagonal, values), vectors, whole)
end

"The row of the entry that LAPACK has made real in column `j`: the last for a Hermitian matrix, or else the largest."
function real_row(V::Matrix, j::Int, is_hermitian::Bool)
    return is_hermitian ? size(V, 1) : argmax(i -> abs(V[i, j]), axes(V, 1))
end

# The eigenvalues of a plain matrix get the general formula even if it happens to be Hermitian, since its two triangles
# can vary separately. `eigen` would read only one of them.
function general_spectrum(values::Vector, V::Matrix{T}, A::AbstractMatrix, has_vectors::Bool) where {T}
    λ, vectors = copy(values), copy(V)
    whole = dense_copy(T, A)
    Eigensystem(has_vectors ? ALL_VECTORS : 1:0, false)(λ, vectors, whole)
    for j in 1:(has_vectors ? size(V, 2) : 0)
        norm = sqrt(sum_terms(i -> abs2(vectors[i, j]), real(T), size(V, 1)))
        update!((i, _) -> graft_parts(V[i, j], vectors[i, j] / norm), view(vectors, :, j))
    end
    is_hermitian = call_inactive(LinearAlgebra.ishermitian, A)
    keep_real!(j -> call_inactive(real_row, V, j, is_hermitian), vectors)
    return has_vectors ? eigenpairs(λ, vectors, whole) : (λ, vectors)
end

const FindsVectors = Union{typeof(LinearAlgebra.eigen), typeof(LinearAlgebra.eigen!)}
const FindsValues = Union{typeof(LinearAlgebra.eigvals), typeof(LinearAlgebra.eigvals!)}

general_eigen(A::AbstractMatrix, options::NamedTuple) = LinearAlgebra.eigen(A; options...)

function overlay(
    ::typeof(Core.kwcall),
    options::NamedTuple,
    f::Union{FindsVectors, FindsValues},
    A::DenseMatrixOrFlipped{<:BlasFloat},
)
    F = call_inactive(general_eigen, A, options)
    has_vectors, R = f isa FindsVectors, real(eltype(A))
    values, vectors = F.values, F.vectors
    result = if values isa Vector{R}
        general_spectrum(values, vectors::Matrix{eltype(A)}, A, has_vectors)
    else
        general_spectrum(values::Vector{Complex{R}}, vectors::Matrix{Complex{R}}, A, has_vectors)
    end
    return has_vectors ? LinearAlgebra.Eigen(result[1], result[2]) : result[1]
end

function overlay(f::Union{FindsVectors, FindsValues}, A::DenseMatrixOrFlipped{<:BlasFloat})
    return overlay(Core.kwcall, (;), f, A)
end
