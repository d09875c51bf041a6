# BLAS levels 2 and 3. Options are looped over at run time, so that each routine compiles once.

using EnzymeRS, LinearAlgebra, Test, Main.Support

function level_three(A, B, C, α, β)
    out = typeof(A)[BLAS.ger!(α, A[:, 1], B[:, 2], copy(C))]
    for left in "NTC", right in "NTC"
        push!(out, BLAS.gemm!(left, right, α, A, B, β, copy(C)))
    end
    for uplo in "UL", side in "LR"
        push!(out, BLAS.symm!(side, uplo, α, A, B, β, copy(C)))
        push!(out, BLAS.hemm!(side, uplo, α, A, B, β, copy(C)))
        for op in "NTC", diag in "NU"
            push!(out, BLAS.trmm!(side, uplo, op, diag, α, A, copy(B)))
            push!(out, BLAS.trsm!(side, uplo, op, diag, α, A, copy(B)))
        end
    end
    for uplo in "UL", (flip, conjugate) in ("NN", "TC")
        push!(out, BLAS.syrk!(uplo, flip, α, A, β, copy(C)))
        push!(out, BLAS.herk!(uplo, conjugate, real(α), A, real(β), copy(C)))
        push!(out, BLAS.her2k!(uplo, conjugate, α, A, B, real(β), copy(C)))
    end
    return out
end

@testset "level 3, complex" begin
    A, B, C = (sample(ComplexF64, seed, 3, 3) for seed in 1:3)
    check_rules(level_three, A + 3I, B, C, 0.3 + 0.8im, -0.6 + 0.2im)
end

function level_two(A, x, y, α, β)
    out = typeof(x)[]
    for op in "NT", uplo in "UL"
        push!(out, BLAS.gemv!(op, α, A, x, β, copy(y)))
        push!(out, BLAS.gbmv!(op, 4, 1, 2, α, A, x, β, copy(y)))
        push!(out, BLAS.trsv!(uplo, op, 'N', A, copy(x)))
        push!(out, BLAS.symv!(uplo, α, A, x, β, copy(y)))
        push!(out, BLAS.sbmv!(uplo, 2, α, A, x, β, copy(y)))
        push!(out, BLAS.spmv!(uplo, α, A[1:10], x, β, copy(y)))
    end
    return out
end

@testset "level 2, also with coefficients of zero" begin
    A, x, y = sample(Float64, 1, 4, 4) + 3I, wave(4), wave(4; shift = 0.5)
    check_rules(level_two, A, x, y, 0.7, -1.3)
    check_rules(level_two, A, x, y, 0.0, 0.0)
end

function shared_memory(A, x)
    C = copy(A)
    mul!(view(C, 1:2, 1:2), view(C, 3:4, 1:3), view(A, 1:2:3, 4:-1:2)')
    y = A * x
    for i in 1:20
        push!(y, y[i])
    end
    return C, y, A * A
end

@testset "views, aliases, and a result that grows" begin
    check_rules(shared_memory, sample(Float64, 1, 4, 4), wave(4))
end

@testset "coefficients that are `Bool`s" begin
    A, B = sample(Float64, 1, 3, 2), sample(Float64, 2, 2, 4)
    for α in (false, true), β in (false, true)
        check_rules(mul!, sample(Float64, 3, 3, 4), A, B, α, β)
    end
    @test_throws DimensionMismatch gradient(Reverse, A -> sum(mul!(zeros(3, 3), A, B, false, true)), A)
end

function stepped(A, x)
    y = similar(x)
    for _ in 1:2
        mul!(y, A, x)
        x .= sin.(y)
    end
    return sum(x)
end

@testset "every mode in Float32, with inputs that are overwritten" begin
    @test EnzymeRS.test_derivative(stepped, sample(Float32, 1, 3, 3), sample(Float32, 2, 3))
end

@testset "operands that do not change are not copied" begin
    A, x, dx = sample(Float64, 1, 200, 200), wave(200), zeros(200)
    f(x, A) = sum(A * x)
    @test allocations(autodiff, Reverse, f, Duplicated(x, dx), Const(A)) < sizeof(A) ÷ 10
    @test dx ≈ 2 * vec(sum(A; dims = 1))
    @test_throws DimensionMismatch autodiff(Reverse, f, Duplicated(x, dx), Const(ones(2, 2)))
end
