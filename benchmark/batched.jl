# Times one forward sweep of width 8 against eight single sweeps.
#
#     scripts/julia benchmark/batched.jl [KERNEL...]
#
# Exits with 1 if the batch is not twice as fast on each kernel. The default is `nbody` and `ode`.

using EnzymeRS, Printf

include("kernels.jl")

const WIDTH = 8
const TARGET = 2.0
const ROUNDS = 200

function sweep(kernel, x::Annotation)
    return only(autodiff(
        Forward,
        kernel.f,
        x,
        Const(kernel.data),
        map(Const, kernel.sizes)...,
    ))
end

"The least times of the two ways. They take turns, so that both meet the same noise."
function measure(kernel)
    x = kernel.x
    tangents = ntuple(lane -> cos.(lane .* eachindex(x)), Val(WIDTH))
    singly() = map(dx -> sweep(kernel, Duplicated(x, dx)), tangents)
    batched() = sweep(kernel, BatchDuplicated(x, tangents))
    collect(batched()) ≈ collect(singly()) || error("the derivatives of $(kernel.f) differ")
    times = [(@elapsed(singly()), @elapsed(batched())) for _ in 1:ROUNDS]
    return minimum(first, times), minimum(last, times)
end

function main(names::Vector{String})
    @printf("%-12s %14s %14s %7s\n", "kernel", "8 sweeps (ms)", "batch (ms)", "ratio")
    ratios = map(names) do name
        position = findfirst(kernel -> string(kernel.f) == name, KERNELS)
        position === nothing && error("there is no kernel $name")
        singly, batched = measure(KERNELS[position])
        @printf(
            "%-12s %14.3f %14.3f %7.2f\n",
            name,
            1000singly,
            1000batched,
            singly / batched,
        )
        return singly / batched
    end
    return all(>=(TARGET), ratios) || exit(1)
end

main(isempty(ARGS) ? ["nbody", "ode"] : ARGS)
