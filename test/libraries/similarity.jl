# The Hessenberg and Schur forms, and the eigenvalues of a pair of plain matrices.

using EnzymeRS, LinearAlgebra, Test, Main.Support

# The derivatives are loops and products, so one mode tests their formulas.
check_forward(f, args...) = @test EnzymeRS.test_derivative(f, args...; modes = (:forward,))

@testset "hessenberg, by way of the upper triangle of a complex matrix" begin
    check_forward(A -> (F = hessenberg(Hermitian(A)); (F.H.dv, F.H.ev, Matrix(F.Q))), sample(ComplexF64, 1, 4, 4))
end

# LAPACK's choice of signs may jump, and the squares do not depend on it.
squares(A) = (F = schur(A); (F.T.^2, F.Z.^2, complex(F.values)))

@testset "schur, with real and complex eigenvalues" begin
    A = sample(Float64, 3, 5, 5)
    @test 0 < count(isreal, eigvals(A)) < 5
    check_forward(squares, A)
    @test occursin("repeated", refusal(() -> autodiff(Forward, squares, Duplicated(Matrix(1.0I, 5, 5), A))))
end

@testset "a pair of plain matrices" begin
    modes(A, B) = (F = eigen(A + A', B * B' + I); (real(F.values), real(F.vectors).^2))
    check_forward(modes, sample(Float64, 1, 3, 3), sample(Float64, 2, 3, 3))
end
