# A factorisation that was made beforehand divides an active vector.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, SparseArrays, Test, Main.Support

const SQUARE, WIDE = sample(Float64, 1, 4, 4), sample(Float64, 2, 4, 6)
const DEFINITE = sparse(SQUARE * SQUARE' + I)

const FACTORS = [
    "Bunch-Kaufman" => factorize(Symmetric(SQUARE)),
    "with blocks and rook pivots" => bunchkaufman(Symmetric(SQUARE - Diagonal(SQUARE), :L), true),
    "LQ" => lq(WIDE),
    "Hessenberg" => hessenberg(SQUARE),
    "tridiagonal, upper" => hessenberg(Symmetric(SQUARE)),
    "tridiagonal, lower" => hessenberg(Symmetric(SQUARE, :L)),
    "pivoted QR, wide" => qr(WIDE, ColumnNorm()),
    "pivoted QR without full rank" => qr(SQUARE[:, [1, 2, 3, 1]], ColumnNorm()),
    "sparse QR" => qr(DEFINITE),
    "a sparse Cholesky factor" => cholesky(DEFINITE).UP,
]

squares(x, F) = sum(abs2, F \ x)

@testset "$name" for (name, F) in FACTORS
    x = wave(4)
    (; derivs, val) = gradient(ReverseWithPrimal, squares, x, Const(F))
    @test val ≈ squares(x, F)
    @test derivs[1] ≈ finite_gradient(x -> squares(x, F), x) rtol = 1.0e-6
end

@testset "a Bunch-Kaufman factorisation of an active matrix" begin
    function indefinite(A)
        F = bunchkaufman(Symmetric(A))
        return sum(F \ wave(4)) + logabsdet(F)[1] + sum(inv(F))
    end
    for A in (SQUARE, SQUARE - Diagonal(SQUARE), diagm(wave(4)))
        @test gradient(Reverse, indefinite, A)[1] ≈ finite_gradient(indefinite, A) rtol = 1.0e-6
    end
end
