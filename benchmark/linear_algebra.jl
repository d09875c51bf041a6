# The cost of gradients through BLAS and LAPACK at n = 500, as multiples of the function's own.
#
#     scripts/julia benchmark/linear_algebra.jl

using EnzymeRS, LinearAlgebra, Random

include("timing.jl")

function compare(name::String, target::Float64, f, args...)
    annotated = map(x -> Duplicated(x, make_zero(x)), args)
    function differentiate()
        foreach(x -> make_zero!(x.dval), annotated)
        return autodiff(Reverse, f, Active, annotated...)
    end
    plain, derivative = least_processor_times(() -> f(args...), differentiate)
    return print_row("`$name`", 1.0e3 * plain, 1.0e3 * derivative, derivative / plain, target)
end

BLAS.set_num_threads(1)
rng, n = Xoshiro(1), 500
A, B, b = randn(rng, n, n), randn(rng, n, n), randn(rng, n)
print_header("Function", "Plain (ms)", "Gradient (ms)", "Ratio", "Target")
compare("sum(A * B)", 3.5, (A, B) -> sum(A * B), A, B)
compare("sum(A \\ b)", 2.0, (A, b) -> sum(A \ b), A, b)
compare("logdet(cholesky(A))", 5.0, A -> logdet(cholesky(A)), A' * A + I)
