# The cost of gradients through BLAS and LAPACK, as multiples of the function's own.
#
#     scripts/julia benchmark/linear_algebra.jl

using EnzymeRS, LinearAlgebra, Printf, Random

const N = 500
const REPEATS = 30

"Processor time, which other load on the machine hardly changes."
processor_seconds() = ccall(:clock, Clong, ()) / 1.0e6

function seconds(f, args...)
    start = processor_seconds()
    f(args...)
    return processor_seconds() - start
end

"The function and its gradient take turns, and each counts with its best time."
function compare(name::String, target::Float64, f, args...)
    annotated = map(x -> Duplicated(x, make_zero(x)), args)
    function differentiate()
        foreach(x -> make_zero!(x.dval), annotated)
        return autodiff(Reverse, f, Active, annotated...)
    end
    first_call = seconds(differentiate)
    times = [(seconds(f, args...), seconds(differentiate)) for _ in 1:REPEATS]
    primal, derivative = minimum(first, times), minimum(last, times)
    @printf(
        "%-22s %8.2f ms %8.2f ms %6.2f %7.1f %8.1f s\n",
        name,
        1.0e3primal,
        1.0e3derivative,
        derivative / primal,
        target,
        first_call,
    )
    return derivative / primal <= target
end

BLAS.set_num_threads(1)
rng = Xoshiro(1)
A, B, b = randn(rng, N, N), randn(rng, N, N), randn(rng, N)
@printf(
    "%-22s %11s %11s %6s %7s %10s\n",
    "n = $N",
    "function",
    "gradient",
    "ratio",
    "target",
    "first call",
)
met = [
    compare("sum(A * B)", 3.5, (A, B) -> sum(A * B), A, B),
    compare("sum(A \\ b)", 2.0, (A, b) -> sum(A \ b), A, b),
    compare("logdet(cholesky(A))", 5.0, A -> logdet(cholesky(A)), A' * A + I),
]
all(met) || exit(1)
