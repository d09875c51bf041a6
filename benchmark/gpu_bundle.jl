# Writes into the folder that the argument names the PTX, the inputs and the expected results of all kernels, with a C
# program that checks and times them on a machine that has a GPU and no Julia. `docs/testing.md` has the commands.

using EnzymeRS, LinearAlgebra

include("../test/support/device/intrinsics.jl")
include("../test/support/device/kernels.jl")
include("../test/support/device/workloads.jl")
include("../test/support/device/backend.jl")
include("gpu/measure.jl")
include("gpu/bundle.jl")

function main(directory::String)
    # The small cases have the tests' partial blocks and warps, and every element of their results is listed.
    small = merge(cases(; n = 200, threads = 64, order = 32, tile = 16), workloads())
    bundle = Bundle(directory)
    for (suffix, all, rounds) in (("/small", small, 1), ("", large_cases(2^23), ROUNDS)), (name, case) in pairs(all)
        problem = Problem(case)
        foreach(mode -> add_run!(ptx, bundle, "$name$suffix", case, mode, problem, rounds), modes(name))
    end
    finish!(bundle)
    return println("In $directory on the machine with the GPU, run: cc -O2 check.c -o check -ldl -lm && ./check")
end

length(ARGS) == 1 ? main(ARGS[1]) : error("Name one folder to write.")
