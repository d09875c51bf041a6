# Times the value and gradient of each kernel against the plain function.
#
#     scripts/julia benchmark/reverse.jl

using EnzymeRS, Printf

include("kernels.jl")

const ROUNDS = 75

"The least times of the function and of its gradient. They take turns, so that both meet the same noise."
function measure((; f, x, data, sizes))
    dx, value = zero(x), Ref(0.0)
    plain() = value[] = f(x, data, sizes...)
    both() = autodiff(
        ReverseWithPrimal,
        f,
        Active,
        Duplicated(x, fill!(dx, 0)),
        Const(data),
        map(Const, sizes)...,
    )
    both()[2] ≈ plain() || error("the values of $f differ")
    times = [(@elapsed(plain()), @elapsed(both())) for _ in 1:ROUNDS]
    return minimum(first, times), minimum(last, times)
end

@printf("%-12s %14s %14s %7s\n", "kernel", "plain (µs)", "gradient (µs)", "ratio")
for kernel in KERNELS
    plain, both = measure(kernel)
    @printf(
        "%-12s %14.1f %14.1f %7.2f\n",
        kernel.f,
        1.0e6 * plain,
        1.0e6 * both,
        both / plain,
    )
end
