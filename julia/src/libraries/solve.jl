# Solves. Their derivatives are further solves with the same factorisation.

"""
`TriangularSolve(side, uplo, op, diag)(X, A)` divides `X` by `op` of a triangle of `A`, from the left
(`'L'`) or from the right.
"""
struct TriangularSolve <: Routine
    side::Char
    uplo::Char
    op::Char
    diag::Char
end

EnzymeRules.mutates(::TriangularSolve, _, _) = Val((1,))
needed_values(::TriangularSolve, (_, a)::Tuple) = (a, true)

@noinline function (solve::TriangularSolve)(X::AbstractVecOrMat, A::AbstractMatrix)
    return with_block!(block -> divide!(solve, block, Block(A)), X)
end

@noinline function divide!(solve::TriangularSolve, X::Block{T, 2}, triangular::Block{T, 2}) where {T}
    (; side, uplo, diag), (A, op) = solve, for_blas(triangular, solve.op)
    if side == 'L' && size(X, 2) == 1
        BLAS.trsv!(uplo, op, diag, A, first_column(X))
    else
        BLAS.trsm!(side, uplo, op, diag, one(T), A, X)
    end
    return nothing
end

"`op(A) \\ X` in place, where `A` is one triangle."
divide_left!(X, A, uplo::Char, op::Char, diag::Char = 'N') = (TriangularSolve('L', uplo, op, diag)(X, A); X)

"`X / op(A)` in the same way."
divide_right!(X, A, uplo::Char, op::Char, diag::Char = 'N') = (TriangularSolve('R', uplo, op, diag)(X, A); X)

"The entries of `A` that a triangular solve reads."
function read_part((; uplo, diag)::TriangularSolve, A::AbstractMatrix)
    part = triangle(A, uplo)
    for i in 1:(diag == 'U' ? size(A, 1) : 0)
        part[i, i] = 0
    end
    return part
end

function push_tangents!(solve::TriangularSolve, _, (X, A), (dX, dA))
    if dA !== nothing
        D = read_part(solve, dA)
        solve.side == 'L' ? Product(solve.op, 'N', -1, true)(dX, D, X) : Product('N', solve.op, -1, true)(dX, X, D)
    end
    return solve(dX, A)
end

function pull_adjoints!((; side, uplo, op, diag)::TriangularSolve, _, (X, A), (dX, dA))
    # A solution that is not finite may have been discarded by the program. Its zero adjoint must not become NaN.
    is_zero(dX) && !all(isfinite, X) && return nothing
    TriangularSolve(side, uplo, combined(op, 'C'), diag)(dX, A)
    dA === nothing && return nothing
    D = zeros(eltype(A), size(A))
    side == 'L' ? add_product!(D, op, -1, dX, 'N', X, 'C') : add_product!(D, op, -1, X, 'C', dX, 'N')
    update_triangle!((i, j) -> diag == 'U' && i == j ? dA[i, j] : dA[i, j] + D[i, j], dA, uplo)
    return nothing
end

"""
`Factorise(f)(args...)` returns `Sealed(f(args...))`, which has no derivative. `f` must neither write to its arguments
nor keep them.
"""
struct Factorise{F} <: Routine
    f::F
end

EnzymeRules.mutates(::Factorise, _...) = Val(())
needed_values(::Factorise, active::Tuple) = map(Returns(false), active)
@noinline (factorise::Factorise)(args::Vararg{Any, N}) where {N} = Sealed(factorise.f(args...))
push_tangents!(::Factorise, _, _, _) = nothing
pull_adjoints!(::Factorise, _, _, _) = nothing

"What `\\` would choose for a square matrix."
function square_factors(A::AbstractMatrix)
    LinearAlgebra.istril(A) && return LinearAlgebra.LowerTriangular(Matrix(A))
    LinearAlgebra.istriu(A) && return LinearAlgebra.UpperTriangular(Matrix(A))
    return LinearAlgebra.lu!(Matrix(A))
end

"""
`Solve(factors, op, layout)(X, A)` sets `X` to `op(A) \\ X`, where `op` is `'N'` or `'C'`. It reads only
the sealed `factors` of `A`. `layout` is `nothing` for a dense matrix, or else says which entries `A` has.
"""
struct Solve{Layout} <: Routine
    factors::Sealed
    op::Char
    layout::Layout
end

EnzymeRules.mutates(::Solve, _, _) = Val((1,))
needed_values(::Solve, (_, a)::Tuple) = (a, a)

@noinline function (solve::Solve)(X::Array, _)
    solve_in_place!(solve.factors.value, solve.op, X)
    return nothing
end

solve_in_place!(F, op::Char, X::Array) = op == 'N' ? LinearAlgebra.ldiv!(F, X) : LinearAlgebra.ldiv!(F', X)

"Subtracts `op(A) * X` from `Y`."
subtract_product!(::Nothing, Y, op::Char, A, X) = Product(op, 'N', -1, true)(Y, A, X)

"Subtracts the entries of `op(Y * X')` from those that `A` has."
subtract_outer!(::Nothing, A, op::Char, Y, X) = add_product!(A, op, -1, Y, 'N', X, 'C')

function push_tangents!(solve::Solve, _, (X, A), (dX, dA))
    dA === nothing || subtract_product!(solve.layout, dX, solve.op, dA, X)
    return solve(dX, A)
end

function pull_adjoints!((; factors, op, layout)::Solve, _, (X, A), (dX, dA))
    Solve(factors, combined(op, 'C'), layout)(dX, A)
    dA === nothing || subtract_outer!(layout, dA, op, dX, X)
    return nothing
end

"Sets `X` to `A \\ X` for a square `A`."
solve_square!(X::Array, A::AbstractMatrix) = (Solve(Factorise(square_factors)(A), 'N', nothing)(X, A); X)
