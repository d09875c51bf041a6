# BLAS level 1, on real and complex vectors and strided views.

using EnzymeRS, LinearAlgebra, Test, Main.Support

complex_pairs(x) = complex.(x[1:2:end], x[2:2:end])

function real_routines(x)
    odd, even, y = view(x, 1:2:40), view(x, 40:-2:2), x[1:20]
    axpy!(dot(odd, even), even, y)
    axpby!(x[1], odd, x[2], y)
    BLAS.scal!(x[3], view(y, 2:3:20))
    BLAS.blascopy!(4, x, 3, y, -2)
    axpy!(x[4], y, y)
    return dot(y, y) / 50 + norm(x) * BLAS.nrm2(even) + norm(x, 1) * x[BLAS.iamax(x)]
end
@testset "real" check_gradient(real_routines, wave(40) .* range(1, 2, 40) .+ 0.05)

function complex_routines(x)
    z = complex_pairs(x)
    front, back, y = view(z, 1:4), view(z, 8:-2:2), z[5:8]
    axpy!(dot(front, back), back, y)
    axpby!(z[1], front, z[2], y)
    BLAS.scal!(z[3], y)
    BLAS.blascopy!(2, z, 2, y, 3)
    product = BLAS.dotu(y, back) * BLAS.dotc(y, front)
    return real(product) + 2imag(product) + BLAS.nrm2(y) * BLAS.asum(back)
end
@testset "complex" check_gradient(complex_routines, wave(16))

function through_ranges(x)
    y = copyto!(zeros(6), 1:2:5, x, 8:-3:2)
    BLAS.axpy!(x[1], x, 2:7, y, 6:-1:1)
    return dot(x, 1:2:7, y, 2:5) * norm(y, 2:2:6)
end
@testset "ranges" check_gradient(through_ranges, wave(8))

@testset "the value has the bits that BLAS gives" begin
    update(x, y) = dot(axpy!(x[1], x, copy(y)), x) + BLAS.nrm2(x)
    for T in (Float32, Float64)
        x, y = T.(wave(1001)), T.(wave(1001; shift = 0.3))
        (; derivs, val) = gradient(ReverseWithPrimal, update, x, Const(y))
        @test val === update(x, y)
        @test derivs[1] ≈ y + 2x[1] * x + x / norm(x) + dot(x, x) * ((1:1001) .== 1)
    end
end

@testset "norms at the ends of the range" begin
    direction = normalize(wave(40))
    for scale in (1.0e-200, 1.0e200)
        @test gradient(Reverse, BLAS.nrm2, scale * direction)[1] ≈ direction
    end
    @test gradient(Reverse, BLAS.nrm2, zeros(40))[1] == zeros(40)
end

@testset "a constant operand" begin
    weights = wave(50)
    @test gradient(Reverse, dot, wave(50; shift = 1.0), Const(weights))[1] == weights
    @test gradient(Reverse, (a, w) -> a * dot(w, w), 2.0, Const(weights))[1] == dot(weights, weights)
end

@testset "a target without a step" begin
    accumulate_first(x) = BLAS.axpy!(3, 2.0, x, 1, copy(x), 0)[1]
    message = refusal(() -> gradient(Reverse, accumulate_first, wave(3)))
    @test occursin("step is zero", message)
end
