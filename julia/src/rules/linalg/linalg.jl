# Dense linear algebra. A few `Routine`s have rules. Overlays express BLAS, LAPACK and the functions of
# LinearAlgebra that inspect their arguments' values in those routines and in plain loops.

using LinearAlgebra: LinearAlgebra, LAPACK, BlasInt, I, Adjoint, Transpose, Symmetric, Hermitian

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
include("equalities.jl")
include("patterns.jl")
