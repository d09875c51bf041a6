# Needs: GPUCompiler
# Variables: ENZYMERS_GPU
# Derivatives run on an NVIDIA GPU of compute capability 9.0 or later. The variable is `all`, or
# names kernels, between commas. ENZYMERS_CUDA must be set too.

using EnzymeRS, Test

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
isdefined(Main.Device, :check_on) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device/compiled.jl"))
using Main.Device: cases, check_on, check_split, open_device, workloads

const CASES = merge(cases(; n = 200, threads = 64, order = 32, tile = 16), workloads())
const DEVICE = something(open_device())

is_chosen(name::Symbol) = !isdisjoint(("all", String(name)), split(ENV["ENZYMERS_GPU"], ','))

@testset "$name" for name in filter(is_chosen, keys(CASES))
    case = CASES[name]
    check_on(DEVICE, case, Forward; width = 2)
    check_on(DEVICE, case, Reverse)
    check_on(DEVICE, case, Reverse, Float32; width = 2)
    case.rows == 1 && check_split(DEVICE, case, set_tape_bytes(ReverseSplitNoPrimal, Val(4096)))
end

# The GPU is of no use to the process after a trap.
is_chosen(:trap) &&
    @testset "a full tape traps" begin
        check_on(DEVICE, CASES.loop, set_tape_bytes(Reverse, Val(56)))
        @test_throws "cuEventSynchronize failed" check_on(DEVICE, CASES.loop, set_tape_bytes(Reverse, Val(48)))
    end
