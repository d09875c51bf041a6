# Needs: JLArrays

# Products, `dot`, `norm`, `axpy!` and scaling of GPU arrays.

using EnzymeRS, JLArrays, LinearAlgebra, Test, Main.Support

include("../support/gpu_arrays.jl")

@testset "linear algebra, of $T" for T in (Float64, ComplexF64)
    check_on_device(wave(16)) do x
        z = T <: Real ? x : complex.(x, x .* x .- 1)
        A, B, u, v = reshape(z[1:6], 2, 3), reshape(z[7:12], 2, 3), z[13:14], z[15:16]
        α, β = dot(u, v), norm(v)
        C = A * B'
        mul!(C, B, transpose(A), α, β)
        D = A' * C
        mul!(u, C, v, 2, 1)
        axpy!(α, u, v)
        axpby!(β, u, α, u)
        rmul!(A, α)
        lmul!(0.5, v)
        return real(dot(D, A' * B * A') + dot(u, v)) + norm(D * v)
    end
end

@testset "coefficients of zero and one, and the norm of zero" begin
    function scaled(s, x)
        A = reshape(copy(x), 2, 2)
        return dot(rmul!(mul!(copy(A), A, A, s[1], s[2]), s[3]), A) + norm(axpy!(s[4], x, copy(x)))
    end
    s = [1.0, 0.0, 1.0, 0.0]
    @test gradient(Reverse, scaled, s, Const(JLArray(wave(4))))[1] ≈
        finite_gradient(s -> scaled(s, wave(4)), s) rtol = 1.0e-6
    @test Array(gradient(Reverse, norm, JLArray(zeros(2)))[1]) == zeros(2)
    @test contains(refusal(() -> hvp(s -> scaled(s, JLArray(wave(4))), s, s)), "nested derivative")
end
