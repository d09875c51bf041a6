# BLAS through `ccall`, with pointers into the middle of arrays.

using EnzymeRS, LinearAlgebra, Test, Main.Support
using LinearAlgebra.BLAS: @blasfunc, BlasInt, libblastrampoline

const Count, Scalar, Floats = Ref{BlasInt}, Ref{Float64}, Ptr{Float64}

"Updates the last two rows of `C`, and then its first."
function direct!(C, A, B, α, β)
    GC.@preserve A C begin
        ccall(
            (@blasfunc(dgemm_), libblastrampoline),
            Cvoid,
            (Ref{UInt8}, Ref{UInt8}, Count, Count, Count, Scalar, Floats, Count, Floats, Count, Scalar, Floats, Count),
            'T',
            'N',
            2,
            2,
            3,
            α,
            pointer(A, 2),
            4,
            B,
            3,
            β,
            pointer(C, 2),
            3,
        )
    end
    ccall(
        (@blasfunc(dgemv_), libblastrampoline),
        Cvoid,
        (Ref{UInt8}, Count, Count, Scalar, Floats, Count, Floats, Count, Scalar, Floats, Count, Clong),
        't',
        3,
        2,
        1.0,
        B,
        3,
        A,
        2,
        α,
        C,
        -3,
        1,
    )
    ccall(
        (@blasfunc(daxpy_), libblastrampoline),
        Cvoid,
        (Count, Scalar, Floats, Count, Floats, Count),
        3,
        α,
        A,
        2,
        C,
        1,
    )
    ccall((@blasfunc(dscal_), libblastrampoline), Cvoid, (Count, Scalar, Floats, Count), 3, α, C, 2)
    return nothing
end

@testset "with the coefficient $β" for β in (0.0, 0.7)
    check_rules(direct!, sample(Float64, 1, 3, 2), sample(Float64, 2, 4, 2), sample(Float64, 3, 3, 2), 1.3, β)
end
