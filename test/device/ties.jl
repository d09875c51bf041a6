# A kernel has the slopes of the host at ties, shortcuts and infinities.
# Bounds checks: forced

using EnzymeRS, Test
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
using Main.Device: NVPTX, Case, Launch, check_standalone, math, thread

# The first input that `check_standalone` gives a kernel.
const SPECIAL = wave(4)[4]

@inline function special(exponential::F, v) where {F}
    z = v - SPECIAL
    kinks = max(z, 0) - max(-z, 0) + abs(z) - 2max(z, 0)
    shortcuts = (z == 0 ? 1.0 : exponential(z)) + ifelse(z == 0, 0.0, z * v)
    return 3kinks + shortcuts + z + 1 / (1 + exponential(800 + v))
end

@inline function special_kernel!(gpu::Launch, y, x)
    y[thread(gpu)] = special(v -> math(gpu, Val(:exp), v), x[thread(gpu)])
    return nothing
end

@testset "$mode" for mode in (Forward, Reverse)
    reference(x) = special.(exp, x)
    case = Case(; kernel = special_kernel!, reference, threads = 4, blocks = 1, outputs = 4, inputs = [4])
    check_standalone(case, NVPTX(), mode)
end
