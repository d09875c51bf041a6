# Runs derivative kernels on an NVIDIA GPU of compute capability 9.0 or later, checks them, and
# times them against their primal kernels. `docs/gpu.md` has the command.
#
# Without a GPU it still compiles and assembles each kernel, and reports what a thread needs.

using EnzymeRS, LinearAlgebra, Printf, Random

include("../test/support/device/intrinsics.jl")
include("../test/support/device/kernels.jl")
include("../test/support/device/backend.jl")
include("gpu/driver.jl")
include("gpu/measure.jl")

const CASES = cases(; n = 2^22, threads = 256, order = 512, tile = 16)

# No two threads of these use the same element.
const ELEMENTWISE = (:map, :loop)

function main()
    device = open_device()
    device === nothing &&
        println("No NVIDIA GPU was found: the kernels are only assembled.")
    @printf(
        "%-10s %-12s %9s %13s %10s %6s\n",
        "kernel",
        "mode",
        "registers",
        "local (bytes)",
        "time (µs)",
        "ratio",
    )
    for (name, case) in pairs(CASES)
        # The product tapes a row and a column, since its tiles are overwritten.
        reverse = name === :matmul ? set_tape_bytes(Reverse, Val(8 * 512 + 512)) : Reverse
        modes = Pair{
            String,
            Any,
        }["primal" => nothing, "forward" => Forward, "reverse" => reverse]
        name in ELEMENTWISE && push!(modes, "elementwise" => set_elementwise(Reverse))
        primal_time = NaN
        for (label, mode) in modes
            empty = [DeviceVector(Float32[]) for _ in 0:length(case.inputs)]
            code = ptx(kernel_call(case, mode, empty, empty)...)
            (; registers, local_bytes) = assemble(code)
            @printf("%-10s %-12s %9d %13d", name, label, registers, local_bytes)
            if device !== nothing
                seconds = check_and_time(device, load_kernel(device, code), case, mode)
                mode === nothing && (primal_time = seconds)
                @printf(" %10.1f %6.2f", 1.0e6 * seconds, seconds / primal_time)
            end
            println()
        end
    end
    return nothing
end

main()
