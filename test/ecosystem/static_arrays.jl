# Needs: StaticArrays

using EnzymeRS, LinearAlgebra, StaticArrays, Test, Main.Support

squares(x) = sum(abs2, x)
outputs(x) = SVector(x[1] * x[2], x[2], 3x[1])

@testset "results have the static type of the argument" begin
    for mode in (Forward, Reverse)
        @test gradient(mode, squares, SVector(1.0, 2.0))[1] === SVector(2.0, 4.0)
        @test gradient(mode, squares, @SMatrix Float32[1 2; 3 4])[1] === @SMatrix Float32[2 4; 6 8]
        @test gradient(mode, squares, MVector(1.0, 2.0))[1]::MVector{2, Float64} == [2.0, 4.0]
        (; derivs, val) = jacobian(WithPrimal(mode), outputs, SVector(1.0, 2.0))
        @test derivs[1] === @SMatrix [2.0 1.0; 0.0 1.0; 3.0 0.0]
        @test val === SVector(2.0, 2.0, 3.0)
        @test jacobian(mode, t -> SVector(t, t^2), 3.0)[1] === SVector(1.0, 6.0)
    end
    @test hessian(squares, SVector(1.0, 2.0)) === @SMatrix [2.0 0.0; 0.0 2.0]
    @test allocations(gradient, Reverse, squares, SVector(1.0, 2.0)) == 0
end

function algebra(A, b)
    S = Symmetric(A' * A + I)
    return A \ b, inv(A), det(A), cholesky(S).U * b, eigvals(S), exp(A), normalize(cross(b, A * b))
end

@testset "linear algebra" begin
    check_rules(algebra, SMatrix{3, 3}(sample(Float64, 1, 3, 3)), SVector{3}(wave(3)))
end

@testset "coefficients of zero and one" begin
    A, x = SA[1.0 2.0; 3.0 4.0], SA[1.0, 1.0]
    total(α, β) = sum(mul!(MVector(5.0, 6.0), A, x, α, β))
    @test gradient(Reverse, total, 1.0, 0.0) == (10.0, 11.0)
end
