# Functions and powers of matrices. LinearAlgebra computes their values, and `matrix_slopes.jl` attaches the
# derivatives. LinearAlgebra's own code is not differentiated, because it goes through eigenvectors, which have no
# derivative where eigenvalues are repeated.

const BlasMatrix = Union{(Matrix{T} for T in Base.uniontypes(BlasFloat))...}

const SelfAdjoint = Union{
    DenseSymmetric{<:BlasReal},
    Hermitian{<:BlasComplex, <:Dense},
    LinearAlgebra.SymTridiagonal{<:BlasReal, <:Dense},
}

function hermitian_function(f::F, A::AbstractMatrix) where {F}
    value = call_inactive(f, A)
    # The two triangles of a plain matrix can vary separately, so the result must not be a wrapper of one triangle.
    Y = A isa Dense && value isa DenseSymmetric ? dense_copy(value) : value
    SpectralFunction(f)(parent(Y)::BlasMatrix, dense_copy(A))
    return Y
end

function matrix_function(f::F, A::AbstractMatrix) where {F}
    call_inactive(LinearAlgebra.ishermitian, A) && return hermitian_function(f, A)
    Y = call_inactive(f, A)
    BlockFunction(f)(parent(Y)::BlasMatrix, dense_copy(A))
    return Y
end

overlay(f::Spectral, A::SelfAdjoint) = hermitian_function(f, A)
overlay(::typeof(sincos), A::SelfAdjoint) = (sin(A), cos(A))

"Functions that LinearAlgebra computes from `exp`."
const Trigonometric = Union{map(typeof, (sin, cos, tan, sinh, cosh, tanh, cis))...}

function overlay(f::Spectral, A::Dense{<:BlasFloat, 2})
    f === exp && return LinearAlgebra.exp!(dense_copy(A))
    f isa Trigonometric || return matrix_function(f, A)
    return call_inactive(LinearAlgebra.ishermitian, A) ? hermitian_function(f, A) : original(f, A)
end

function overlay(
    f::Union{typeof(log), typeof(sqrt), typeof(cbrt)},
    A::LinearAlgebra.UpperOrLowerTriangular{<:BlasFloat, <:DenseMatrixOrFlipped},
)
    return matrix_function(f, A)
end

function overlay(
    f::Union{Spectral, typeof(LinearAlgebra.eigen), typeof(LinearAlgebra.eigvals)},
    A::Gathered{<:BlasFloat},
)
    return f(dense_copy(A))
end

const ACTIVE_EXPONENT = Undefined(
    "The exponent of a matrix power is active, and the matrix has no logarithm with the power's element type.",
    "Pass an `Int` if the exponent is a whole constant, or make the matrix complex.",
)

function has_logarithm(A::Matrix, ::Type{T}) where {T}
    λ = LinearAlgebra.eigvals(A)
    return all(x -> !iszero(x) && (T <: Complex || !isreal(x) || real(x) > 0), λ)
end

"Adds to `Y`, which is `A^p`, its derivatives with respect to `p`."
function vary_exponent!(Y::AbstractMatrix{T}, A::AbstractMatrix, p::Float) where {T}
    whole, entries = dense_copy(A), parent(Y)
    if !call_inactive(has_logarithm, whole, T)
        unknown = zero(entries)
        ACTIVE_EXPONENT(unknown, [p])
        return add_to!(entries, unknown)
    end
    L, change = dense_copy(complex(T), log(A isa SelfAdjoint ? A : whole))::Matrix{complex(T)}, p - cut(p)
    exponent = tabulate((i, j) -> projected(T, change * L[i, j]), T, size(L)...)
    varied = product(dense_copy(Y), exp(exponent))
    update!((i, j) -> graft_parts(entries[i, j], varied[i, j]), entries)
    return nothing
end

whole_power(A::AbstractMatrix, p::Real) = LinearAlgebra.integerpow(A, p)
whole_power(A::LinearAlgebra.SymTridiagonal, p::Real) = whole_power(Symmetric(dense_copy(A)), p)
fractional_power(A::AbstractMatrix, p::Real) = matrix_function(call_inactive(power_of, p), A)

function overlay(
    ::typeof(^),
    A::Union{Dense{<:BlasFloat, 2}, DenseSymmetric{<:BlasFloat}, SelfAdjoint},
    p::Union{Float, Rational, AbstractIrrational},
)
    # These two cases take long to compile. The inference barriers put that off until one is reached.
    Y = isinteger(p isa Float ? cut(p) : p) ? whole_power(A, p) : Base.inferencebarrier(fractional_power)(A, p)
    p isa Float && has_derivative(p) && Base.inferencebarrier(vary_exponent!)(Y, A, p)
    return Y
end
