# The other places where LinearAlgebra picks an algorithm by the values in a matrix. These overlays
# take the general algorithm where it has a derivative, and otherwise refuse such a matrix.

const ACCIDENTAL_STRUCTURE = Undefined(
    "LinearAlgebra treats this matrix as symmetric, triangular or banded because of its values, and would ignore how its other entries vary.",
    "Wrap it in the type that says so, such as `Symmetric`, or call `lu` or `cholesky` in place of `factorize`.",
)

function has_structure(A::AbstractMatrix)
    size(A, 1) == size(A, 2) > 1 || return LinearAlgebra.isdiag(A) && length(A) > 1
    return LinearAlgebra.istriu(A) ||
        LinearAlgebra.istril(A) ||
        LinearAlgebra.ishermitian(A) ||
        LinearAlgebra.issymmetric(A)
end

check_general(A::AbstractMatrix) = call_inactive(has_structure, A) &&
    ACCIDENTAL_STRUCTURE(nothing, A)

function overlay(
    f::Union{typeof(cis), typeof(sincos), typeof(cbrt)},
    A::Dense{<:BlasFloat, 2},
)
    check_general(A)
    return original(f, A)
end

const WHOLE_POWER = Undefined(
    "The exponent of a matrix power is active and a whole number, where LinearAlgebra multiplies the matrix by itself.",
    "Pass an `Int`, or write `exp(p * log(A))`.",
)

function overlay(
    f::typeof(^),
    A::Union{Dense{<:BlasFloat, 2}, DenseSymmetric{<:BlasFloat}},
    p::Union{Float, Rational, AbstractIrrational},
)
    if isinteger(p)
        p isa Float && Unknown(WHOLE_POWER)([p])
        return LinearAlgebra.integerpow(A, p)
    end
    A isa Dense && check_general(A)
    # This takes long to compile, so that is put off until it is reached.
    return Base.inferencebarrier(original)(f, A, p)
end

function overlay(f::typeof(LinearAlgebra.factorize), A::Dense{<:BlasFloat, 2})
    is_tridiagonal = size(A, 1) == size(A, 2) > 2 && LinearAlgebra.isbanded(A, -1, 1)
    is_tridiagonal ? ACCIDENTAL_STRUCTURE(nothing, A) : check_general(A)
    return original(f, A)
end

function overlay(
    f::typeof(Core.kwcall),
    options::NamedTuple,
    ::typeof(LinearAlgebra.pinv),
    A::Dense{<:BlasFloat, 2},
)
    LinearAlgebra.isdiag(A) && check_general(A)
    return original(f, options, LinearAlgebra.pinv, A)
end

function overlay(f::typeof(LinearAlgebra.factorize), A::DenseSymmetric{<:BlasFloat})
    length(A) > 1 && LinearAlgebra.isdiag(A) && ACCIDENTAL_STRUCTURE(nothing, parent(A))
    return original(f, A)
end

function is_triangular(A::AbstractMatrix)
    return size(A, 1) == size(A, 2) > 1 &&
        (LinearAlgebra.istriu(A) || LinearAlgebra.istril(A))
end

# For the element types and the right-hand sides that `division.jl` does not take.
function overlay(
    f::typeof(\),
    A::Union{
        DenseMatrixOrFlipped{<:Union{Solvable, Float16}},
        DenseSymmetric{<:Union{BlasFloat, Float16}},
        Gathered{<:FloatNumber},
    },
    B::AbstractVecOrMat,
)
    return call_inactive(is_triangular, A) ? LinearAlgebra.lu(A) \ B : original(f, A, B)
end

const Inverts = Union{
    typeof(inv),
    typeof(LinearAlgebra.det),
    typeof(LinearAlgebra.logabsdet),
}

function overlay(f::Inverts, A::Dense{Float16, 2})
    call_inactive(is_triangular, A) && ACCIDENTAL_STRUCTURE(nothing, A)
    return original(f, A)
end

function overlay(
    f::Union{Inverts, Spectral, typeof(LinearAlgebra.eigen), typeof(LinearAlgebra.eigvals)},
    A::Gathered{<:BlasFloat},
)
    return f(dense_copy(A))
end

"Gives the upper triangular square root `R` of `A` its derivatives, by the recurrence that defines it."
function graft_root!(R::AbstractMatrix, A::AbstractMatrix)
    for j in axes(R, 2)
        R[j, j] = graft_parts(R[j, j], sqrt(oftype(R[j, j], A[j, j])))
        for i in (j - 1):-1:1
            rest = A[i, j] - sum_terms(k -> R[i, i + k] * R[i + k, j], eltype(R), j - i - 1)
            R[i, j] = graft_parts(R[i, j], rest / (R[i, i] + R[j, j]))
        end
    end
    return nothing
end

function overlay(
    f::typeof(sqrt),
    A::LinearAlgebra.UpperTriangular{<:BlasFloat, <:DenseMatrixOrFlipped},
)
    R = call_inactive(f, A)
    graft_root!(parent(R), A)
    return R
end

function overlay(f::typeof(LinearAlgebra.givensAlgorithm), a::T, b::T) where {T <:
    FloatNumber}
    # The rotation jumps here.
    iszero(a) && (T <: Complex || iszero(b)) && return original(f, a, b)
    cosine, sine, r = call_inactive(f, a, b)
    radius = hypot(a, b) * (T <: Real ? sign(r) : sign(a))
    return graft_parts(cosine, oftype(cosine, real(a / radius))),
        graft_parts(sine, conj(b / radius)),
        graft_parts(r, radius)
end

# `D .+ θ` stays diagonal if `θ` happens to be zero.
function overlay(f::typeof(LinearAlgebra.fzeropreserving), call::Broadcast.Broadcasted)
    return original(f, call) && call_inactive(f, nudged(call))
end
