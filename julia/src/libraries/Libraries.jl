"""
Derivatives of dense linear algebra, which calls BLAS and LAPACK and so has no code to differentiate.

A few `Routine`s, such as `Product` and `TriangularSolve`, have rules of `EnzymeRules`. Overlays then express each
function in those routines and in plain loops, in one of two ways:

- Compute the result with routines, which gives it its derivative too. `gemm!` is a `Product` and a loop for `α` and
  `β`.
- Let the library compute the value, by `call_inactive`, and add the derivative afterwards. `graft(value, surrogate)`
  gives a number the derivative of a formula, and an `Attachment` does the same for arrays, as for eigenvalues.

Functions of LinearAlgebra that choose an algorithm by looking at the entries have overlays too, since a special
algorithm would lose the derivatives of the entries that it does not read.

`implicit_solve`, which differentiates the root of a nonlinear system, is built from the same parts.
"""
module Libraries

using LinearAlgebra: LinearAlgebra, BLAS, LAPACK, I, Adjoint, Hermitian, Symmetric, Transpose
using LinearAlgebra: BlasComplex, BlasFloat, BlasInt, BlasReal
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Engine
using ..API: API
using ..EnzymeRules: EnzymeRules
import ..Errors: refuse
import ..Overlays: overlay, overlay_within
import ..Engine: propagates_nans

export Attachment, DenseMatrixOrFlipped, DenseSymmetric, DenseVectorOrMatrix, Factorise, RightHandSide, Solvable
export Solve, Undefined, assign!, check_size, dense_copy, projected, pull_adjoints!, push_tangents!, solve_in_place!
export subtract_outer!, subtract_product!, tabulate, takes_broadcast

# Functions with methods in several files.
function needed_values end
function prepare_adjoints! end
function within_rule end

include("blas_vectors.jl")
include("routine.jl")
include("matrices.jl")
include("product.jl")
include("small_products.jl")
include("solve.jl")
include("determinant.jl")
include("factors.jl")
include("spectra.jl")
include("matrix_slopes.jl")
include("blas_matrices.jl")
include("blas_triangular.jl")
include("blas_symbols.jl")
include("lapack.jl")
include("symmetric_indefinite.jl")
include("householder.jl")
include("orthogonal.jl")
include("eigen.jl")
include("pencil.jl")
include("similarity.jl")
include("svd.jl")
include("multiply.jl")
include("division.jl")
include("sylvester.jl")
include("exponential.jl")
include("functions.jl")
include("structure_tests.jl")
include("implicit.jl")

end
