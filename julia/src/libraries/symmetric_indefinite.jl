# The Bunch-Kaufman factorisation. LinearAlgebra also has it in plain Julia, with LAPACK's storage.

function indefinite_solve!(
    B::Operand,
    uplo::AbstractChar,
    A::Operand,
    pivots::AbstractVector{BlasInt},
    is_symmetric::Bool,
    is_rook::Bool,
)
    check_size(B, LinearAlgebra.checksquare(A), size(B, 2))
    F = LinearAlgebra.BunchKaufman(A, pivots, uplo, is_symmetric, is_rook, zero(BlasInt))
    LinearAlgebra.generic_bksolve!(F, B)
    return B
end

for (kind, is_symmetric) in (:sy => true, :he => false), is_rook in (false, true)
    routine(stem::Symbol) = getglobal(LAPACK, Symbol(kind, stem, is_rook ? :_rook! : :!))
    @eval begin
        function overlay(::typeof($(routine(:trf))), uplo::AbstractChar, A::Operand)
            LinearAlgebra.checksquare(A)
            symmetry, triangle = $(is_symmetric ? 'S' : 'H'), check_option(uplo, 'U', 'L')
            return LinearAlgebra.generic_bunchkaufman!(triangle, A, symmetry, $is_rook)
        end

        function overlay(
            ::typeof($(routine(:trs))),
            uplo::AbstractChar,
            A::Operand,
            pivots::AbstractVector{BlasInt},
            B::Operand,
        )
            return indefinite_solve!(B, uplo, A, pivots, $is_symmetric, $is_rook)
        end

        function overlay(f::typeof($(routine(:tri))), uplo::AbstractChar, A::Operand, pivots::AbstractVector{BlasInt})
            values = call_inactive(f, uplo, dense_copy(A), pivots)
            X = identity_matrix(eltype(A), size(A, 1))
            indefinite_solve!(X, uplo, A, pivots, $is_symmetric, $is_rook)
            return update_triangle!((i, j) -> graft_parts(values[i, j], X[i, j]), A, uplo)
        end
    end
end

# The fields `U` and `L` come from these.
function unpacked_factor!(A::Operand, uplo::AbstractChar, pivots::AbstractVector{BlasInt}, is_rook::Bool)
    F = LinearAlgebra.BunchKaufman(A, pivots, uplo, true, is_rook, zero(BlasInt))
    factor, beside, _ = LinearAlgebra.generic_syconv(F)
    return assign!(A, factor), beside
end

function overlay(::typeof(LAPACK.syconv!), uplo::AbstractChar, A::Operand, pivots::AbstractVector{BlasInt})
    return unpacked_factor!(A, uplo, pivots, false)
end

function overlay(
    f::typeof(LAPACK.syconvf_rook!),
    uplo::AbstractChar,
    way::AbstractChar,
    A::Operand,
    pivots::AbstractVector{BlasInt},
)
    return way == 'C' ? unpacked_factor!(A, uplo, pivots, true) : original(f, uplo, way, A, pivots)
end
