# Times one forward sweep of width 8 against eight single sweeps.
#
#     scripts/julia benchmark/batched.jl [KERNEL...]
#
# Exits with 1 if the batch is not twice as fast on each kernel. The default is `nbody` and `ode`.

using EnzymeRS

include("timing.jl")
include("kernels.jl")

const WIDTH = 8
const TARGET = 2.0

function sweep(kernel, x::Annotation)
    return only(autodiff(Forward, kernel.f, x, Const(kernel.data), map(Const, kernel.sizes)...))
end

function measure(kernel)
    x = kernel.x
    tangents = ntuple(lane -> cos.(lane .* eachindex(x)), Val(WIDTH))
    singly() = map(dx -> sweep(kernel, Duplicated(x, dx)), tangents)
    batched() = sweep(kernel, BatchDuplicated(x, tangents))
    collect(batched()) ≈ collect(singly()) || error("the derivatives of $(kernel.f) differ")
    return least_times(singly, batched)
end

function main(names::Vector{String})
    print_header("Kernel", "Eight sweeps (ms)", "One batch (ms)", "Ratio")
    ratios = map(selected(KERNELS, names)) do kernel
        singly, batched = measure(kernel)
        print_row("`$(kernel.f)`", 1000singly, 1000batched, singly / batched)
        return singly / batched
    end
    return all(>=(TARGET), ratios) || exit(1)
end

main(isempty(ARGS) ? ["nbody", "ode"] : ARGS)
