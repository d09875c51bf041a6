# Needs: GPUCompiler
# Variables: ENZYMERS_CUDA
# NVIDIA's assembler takes the derivatives, with libdevice linked.

using EnzymeRS, Test

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
isdefined(Main.Device, :check_on) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device/compiled.jl"))
using Main.Device: NVPTX, Case, DeviceVector, annotations, assemble, cases, derivative_kernel, ptx

function ptx_of(case::Case, mode, T::Type)
    arrays = [DeviceVector(T[]) for _ in 0:length(case.inputs)]
    return ptx(derivative_kernel, mode, case.kernel, annotations(case, NVPTX(), arrays, arrays)...)
end

@testset "$name" for (name, case) in pairs(cases())
    for (mode, T) in ((Forward, Float32), (Reverse, Float32), (Reverse, Float64))
        code = ptx_of(case, mode, T)
        @test contains(code, ".target sm_90") && !contains(code, ".extern .func")
        @test assemble(code).registers > 0
    end
end

@testset "a marked elementwise map has no atomic operations" begin
    atomics = r"\b(atom|red)\."
    @test contains(ptx_of(cases().map, Reverse, Float32), atomics)
    @test !contains(ptx_of(cases().map, set_elementwise(Reverse), Float32), atomics)
end

@testset "a small bounded tape stays in registers" begin
    @test assemble(ptx_of(cases().reduction, Reverse, Float32)).local_bytes == 0
end
