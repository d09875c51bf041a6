# Runs derivative kernels on an NVIDIA GPU of compute capability 9.0 or later, checks them, and
# times them against their primal kernels. The arguments name kernels; without any, all are run.
# `docs/gpu.md` has the command.
#
# Without a GPU it still compiles and assembles each kernel, and reports what a thread needs.

using EnzymeRS, LinearAlgebra, Printf

include("../test/support/device/intrinsics.jl")
include("../test/support/device/kernels.jl")
include("../test/support/device/workloads.jl")
include("../test/support/device/backend.jl")
include("gpu/driver.jl")
include("gpu/measure.jl")

const CASES = large_cases(2^25)

# Without a GPU, an argument serves only for its type.
upload(::Nothing, host::Vector) = DeviceVector(host)

"Prints a kernel's rows, and gives whether its results are right."
function report(::Nothing, name::Symbol)::Bool
    arrays = [DeviceVector(Float32[]) for _ in 0:length(CASES[name].inputs)]
    for (label, mode) in modes(name)
        code = ptx(kernel_call(nothing, CASES[name], mode, arrays, arrays)...)
        @printf("%-10s %-12s %9d %13d\n", name, label, assemble(code)...)
    end
    return true
end

function report(device::CUDADevice, name::Symbol)::Bool
    problem, primal_seconds, is_right = Problem(CASES[name]), NaN, true
    for (label, mode) in modes(name)
        (; kernel, seconds, deviation) = measure(device, CASES[name], mode, problem)
        mode === nothing && (primal_seconds = seconds)
        is_right &= deviation < TOLERANCE
        ratio = seconds / primal_seconds
        @printf("%-10s %-12s %9d %13d", name, label, resources(kernel)...)
        @printf(" %10.1f %7.2f %8.0e\n", 1.0e6 * seconds, ratio, deviation)
    end
    return is_right
end

function main(names::Vector{Symbol})
    device = open_device()
    device === nothing && println("No NVIDIA GPU was found: the kernels are only assembled.")
    println("kernel     mode         registers local (bytes)  time (µs)   ratio    error")
    wrong = filter(name -> !report(device, name), names)
    isempty(wrong) || error("wrong results: ", join(wrong, ", "))
    return nothing
end

main(isempty(ARGS) ? collect(keys(CASES)) : Symbol.(ARGS))
