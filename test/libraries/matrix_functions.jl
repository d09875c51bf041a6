# Functions, powers and equations of matrices, at generic points and at those with a structure.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, Test, Main.Support

const GENERIC = sample(Float64, 1, 3, 3) / 4 + 2I
const IDENTITY = Matrix(1.0I, 3, 3)

roots(A) = real(sqrt(A))::Matrix{Float64}

@testset "a square root" begin
    negative = [-2.0 0.3 0.1; 0.2 1.0 0.4; 0.1 0.2 3.0]
    for A in (GENERIC, triu(GENERIC), IDENTITY, [2.0 1 0; 0 2 1; 0 0 2], negative)
        check_rules(roots, A)
    end
    check_rules(A -> imag(sqrt(A))::Matrix{Float64}, negative)
end

@testset "a cube root, which LinearAlgebra wraps if the matrix happens to be symmetric" begin
    corner(A) = cbrt(A)[2, 1]
    @test gradient(Reverse, corner, GENERIC + GENERIC')[1] ≈ finite_gradient(corner, GENERIC + GENERIC')
end

@testset "a power, whose exponent may be whole" begin
    power(A, p) = real(sum((Symmetric(A)^p) .* GENERIC))::Float64
    for A in (GENERIC, IDENTITY), p in (2.0, 0.0, -1.0, 0.3)
        check_rules(power, A, p)
    end
    @test occursin("no logarithm", refusal(() -> gradient(Reverse, power, -GENERIC, 2.0)))
    @test gradient(Reverse, power, -GENERIC, Const(2.0))[1] ≈ -gradient(Reverse, power, GENERIC, 2.0)[1]
    # An exponent may be active and not vary.
    slope(p) = autodiff(Forward, power, Duplicated(-GENERIC, IDENTITY), p)[1]
    @test slope(Duplicated(2.0, 0.0)) ≈ slope(Const(2.0)) != 0
end

@testset "Sylvester's and Lyapunov's equations" begin
    equations(A, B, C) = (sylvester(A, B, C), lyap(A, C * C'))
    check_rules(equations, GENERIC, [1.0 0.2; 0.4 3.0], sample(Float64, 2, 3, 2))
end

@testset "generalised eigenvalues" begin
    function pencil(A, B)
        F = eigen(Symmetric(A), Symmetric(B, :L))
        return F.values, F.vectors.^2
    end
    check_rules(pencil, sample(Float64, 2, 3, 3), GENERIC)
end
