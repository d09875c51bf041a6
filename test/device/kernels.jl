# Derivatives of kernels, run on the emulator. This needs neither a GPU nor GPUCompiler.

using EnzymeRS, Test
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
using Main.Device: AIR, AMDGCN, NVPTX, Case, DeviceVector, Launch, Trap, @external
using Main.Device: case_module, cases, check_case, check_standalone, deferred, emulate, math, thread

using EnzymeRS.Device: DeviceTape

const CASES = cases()

@testset "$name on NVPTX" for (name, case) in pairs(CASES)
    check_standalone(case, NVPTX(), Forward)
    check_standalone(case, NVPTX(), Reverse)
end

@testset "$name on the other targets" for name in (:matmul, :reduction, :shuffle)
    check_standalone(CASES[name], AMDGCN(), Reverse)
    check_standalone(CASES[name], AIR(), Reverse, Float32)
end

@testset "batches" begin
    check_standalone(CASES.matmul, NVPTX(), Reverse; width = 2)
    check_standalone(CASES.shuffle, NVPTX(), Forward, Float32; width = 2)
end

@testset "atomic operations" begin
    @test contains(case_module(CASES.map, NVPTX(), Reverse)[1], "atomicrmw fadd")
    @test !contains(case_module(CASES.map, NVPTX(), set_elementwise(Reverse))[1], "atomic")
    check_standalone(CASES.map, NVPTX(), set_elementwise(Reverse))
    metal = case_module(CASES.matmul, AIR(), Reverse, Float32)[1]
    @test contains(metal, "air.atomic.global.add.f32") && !contains(metal, "atomicrmw")
end

@testset "AMDGCN's barriers keep their fences" begin
    ir = case_module(CASES.reduction, AMDGCN(), Reverse)[1]
    fenced = r"release\n *call void @llvm.amdgcn.s.barrier\(\).*\n *fence syncscope\(\"workgroup\"\) acquire"
    @test count(fenced, ir) == count("call void @llvm.amdgcn.s.barrier", ir) == 2
end

@inline function library_kernel!(gpu::Launch, y, x)
    a, b = x[1], x[2]
    y[1] = math(gpu, Val(:sinh), a) + math(gpu, Val(:cospi), b) + math(gpu, Val(:asinh), a)
    y[2] = math(gpu, Val(:pow), b * b, a) + math(gpu, Val(:atan2), a, b) + math(gpu, Val(:rsqrt), a * a + 1)
    return nothing
end

library_reference((a, b)) = [sinh(a) + cospi(b) + asinh(a), (b * b)^a + atan(a, b) + 1 / sqrt(a * a + 1)]

@testset "slopes stay in the library of $target" for (target, cosh) in (
        NVPTX() => "@__nv_coshf(",
        AMDGCN() => "@__ocml_cosh_f32(",
        AIR() => "@air.cosh.f32(",
    )
    case = Case(;
        kernel = library_kernel!,
        reference = library_reference,
        threads = 1,
        blocks = 1,
        outputs = 2,
        inputs = [2],
    )
    check_standalone(case, target, Reverse, Float32)
    ir = case_module(case, target, Reverse, Float32)[1]
    @test contains(ir, cosh) && !contains(ir, r"@llvm\.(sin|cos|exp|log|pow)|@(cosh|hypot)f")
end

@inline function approximate_kernel!(::Launch, y, x)
    a, b, sine, cosine = x[1], x[2], Ref(0.0f0), Ref(0.0f0)
    y[1] = @external("__nv_fast_fdividef", Float32, a, b) + @external("llvm.nvvm.ex2.approx.f", Float32, a)
    GC.@preserve sine cosine begin
        @external(
            "__nv_sincosf",
            Nothing,
            b,
            Base.unsafe_convert(Ptr{Float32}, sine),
            Base.unsafe_convert(Ptr{Float32}, cosine),
        )
    end
    y[2] = @external("llvm.nvvm.rcp.rn.f", Float32, a) + sine[] * cosine[]^2
    return nothing
end

@testset "NVIDIA's approximate functions and sincos" begin
    reference((a, b)) = [a / b + exp2(a), 1 / a + sin(b) * cos(b)^2]
    case = Case(; kernel = approximate_kernel!, reference, threads = 1, blocks = 1, outputs = 2, inputs = [2])
    check_standalone(case, NVPTX(), Reverse, Float32)
end

@testset "tapes" begin
    @test case_module(CASES.map, NVPTX(), Reverse)[2] == 0
    @test case_module(CASES.reduction, NVPTX(), Reverse)[2] isa Int
    @test case_module(CASES.loop, NVPTX(), Reverse)[2] === nothing
    # Seven steps tape one float each.
    check_standalone(CASES.loop, NVPTX(), set_tape_bytes(Reverse, Val(56)))
    @test_throws Trap check_standalone(CASES.loop, NVPTX(), set_tape_bytes(Reverse, Val(48)))
end

"Every thread stores the same sum."
@inline function same_store_kernel!(gpu::Launch, y, x, fallback)
    y[1] = x[1] * x[2] + (thread(gpu) > 100 ? x[3] : fallback[1])
    return nothing
end

@inline function in_place_kernel!(gpu::Launch, y, x, n::Int)
    total = 0.0
    for k in 1:n
        total += x[k] * x[k]
    end
    y[1] = total
    return nothing
end

@testset "one element and many threads, or two names" begin
    gpu, (y, dy, x, dx, c) = Launch(NVPTX(), 4), ([0.0], [1.0], [2.0, 3.0, 4.0], zeros(3), [5.0])
    GC.@preserve y dy x dx c begin
        Y, X = Duplicated(DeviceVector(y), DeviceVector(dy)), Duplicated(DeviceVector(x), DeviceVector(dx))
        emulate(
            deferred(NVPTX(), Reverse, same_store_kernel!, Const, (Const(gpu), Y, X, Const(DeviceVector(c)))),
            NVPTX();
            threads = 4,
        )
        @test (y, dy, dx) == ([11.0], [0.0], [3.0, 2.0, 0.0])

        args = (Const(gpu), X, X, Const(3))
        @test_throws Trap emulate(deferred(NVPTX(), Reverse, in_place_kernel!, Const, args), NVPTX())
        dx .= [1, 0, 0]
        emulate(deferred(NVPTX(), set_overlapping(Reverse), in_place_kernel!, Const, args), NVPTX())
        @test (x, dx) == ([29.0, 3.0, 4.0], [4.0, 6.0, 8.0])
    end
end

@testset "split mode, with the $name sweeps in separate launches" for name in (:matmul, :loop)
    case, mode = CASES[name], set_tape_bytes(ReverseSplitNoPrimal, Val(512))
    check_case(case, NVPTX(), mode) do mode, kernel, args
        forward, reverse = (deferred(NVPTX(), mode, kernel, Const, args, sweep) for sweep in (:augmented, :pullback))
        tapes = Vector{DeviceTape{64}}(undef, case.threads * case.blocks)
        own() = Ptr{Cvoid}(pointer(tapes, Main.Device.RUNNING[].index + 1 + case.threads * Main.Device.RUNNING[].block))
        emulate(() -> forward(nothing, own()), NVPTX(); case.threads, case.blocks)
        blank = zeros(UInt64, 65)
        @test_throws Trap emulate(() -> GC.@preserve(blank, reverse(nothing, Ptr{Cvoid}(pointer(blank)))), NVPTX())
        return () -> reverse(nothing, own())
    end
end
