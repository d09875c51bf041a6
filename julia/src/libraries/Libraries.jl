"""
Dense linear algebra. A few `Routine`s have rules of `EnzymeRules`. Overlays express BLAS, LAPACK and the functions
of LinearAlgebra that inspect their arguments' values in those routines and in plain loops.
"""
module Libraries

using LinearAlgebra: LinearAlgebra, BLAS, LAPACK, I, Adjoint, Hermitian, Symmetric, Transpose
using LinearAlgebra: BlasComplex, BlasFloat, BlasInt, BlasReal
using ..Errors, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Engine
using ..EnzymeRules: EnzymeRules
import ..Errors: refuse
import ..Overlays: overlay, overlay_within
import ..Engine: propagates_nans

export Attachment, DenseMatrixOrFlipped, DenseSymmetric, DenseVectorOrMatrix, Factorise, RightHandSide, Solvable
export Solve, Undefined, assign!, check_size, dense_copy, projected, pull_adjoints!, push_tangents!, solve_in_place!
export subtract_outer!, subtract_product!, tabulate, takes_broadcast

include("blas_vectors.jl")
include("routine.jl")
include("matrices.jl")
include("product.jl")
include("solve.jl")
include("determinant.jl")
include("factors.jl")
include("spectra.jl")
include("matrix_slopes.jl")
include("blas_matrices.jl")
include("blas_triangular.jl")
include("lapack.jl")
include("symmetric_indefinite.jl")
include("householder.jl")
include("orthogonal.jl")
include("eigen.jl")
include("svd.jl")
include("multiply.jl")
include("division.jl")
include("sylvester.jl")
include("exponential.jl")
include("functions.jl")
include("structure_tests.jl")

end
