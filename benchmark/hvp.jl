# Times a Hessian-vector product of each kernel against its gradient, and a derivative that is taken
# inside another.
#
#     scripts/julia benchmark/hvp.jl

using EnzymeRS, Printf

include("timing.jl")
include("kernels.jl")

function measure((; f, x, data, sizes))
    g(z) = f(z, data, sizes...)
    v, dx, product = spread(length(x)), zero(x), zero(x)
    # Called directly, it would be compiled along with this function.
    first_call = @elapsed invokelatest(hvp_and_gradient!, product, dx, g, x, v)
    dx ≈ gradient(Reverse, g, x)[1] || error("the gradients of $f differ")
    return first_call, least_times(() -> gradient!(Reverse, dx, g, x), () -> hvp_and_gradient!(product, dx, g, x, v))...
end

@printf("%-12s %14s %14s %14s %7s\n", "kernel", "first hvp (s)", "gradient (µs)", "hvp (µs)", "ratio")
for kernel in KERNELS
    first_call, once, twice = measure(kernel)
    @printf("%-12s %14.1f %14.1f %14.1f %7.2f\n", kernel.f, first_call, 1.0e6 * once, 1.0e6 * twice, twice / once)
end

const CALLS = 1000
slopes(a) = sum(t -> autodiff(Forward, s -> sin(a * s), Duplicated(t, 1.0))[1], 1.0:CALLS)
written_out(a) = sum(t -> a * cos(a * t), 1.0:CALLS)
nested, plain = least_times(() -> gradient(Reverse, slopes, 0.5), () -> gradient(Reverse, written_out, 0.5))
@printf("\na nested call costs %.2f µs more than its derivative written out\n", 1.0e6 * (nested - plain) / CALLS)
