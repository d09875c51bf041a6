# Second derivatives through the standard libraries.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support
using LinearAlgebra

# One function, because each routine's rules are compiled again for second order.
function likelihood(x)
    A = reshape(x, 3, 3)
    factor = cholesky(Symmetric(mul!(Matrix(1.0I, 3, 3), A, A', x[1]^2, 1.0)))
    return logdet(factor) + dot(x[1:3], factor \ x[4:6])
end

@testset "products and factorisations" check_hessian(likelihood, wave(9); nested = false)
