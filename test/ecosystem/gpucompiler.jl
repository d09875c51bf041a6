# Needs: GPUCompiler, StaticArrays
# Kernels that call `autodiff_deferred` go through GPUCompiler's whole pipeline. What it makes for
# NVPTX is then run on the emulator.

using EnzymeRS, StaticArrays, Test
using GPUCompiler: GPUCompiler, CompilerJob, LLVM
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
isdefined(Main.Device, :check_on) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device/compiled.jl"))
using Main.Device: AIR, AMDGCN, DEVICE_METHODS, NVPTX, Case, DeviceVector, Emulator, Trap
using Main.Device: @external, annotations, cases, check_on, check_split, compiled
using Main.Device: derivative_kernel, emulate, kernel_ir, kernel_job, workloads

const CASES = cases()

check_compiled(case::Case, mode; options...) = check_on(Emulator(NVPTX()), case, mode; options...)

function job_of(case::Case, target, mode, T::Type = Float32)
    arrays = [DeviceVector(T[]) for _ in 0:length(case.inputs)]
    return kernel_job(target, derivative_kernel, (mode, case.kernel, annotations(case, target, arrays, arrays)...))
end

@testset "$name in $(nameof(typeof(mode)))" for (name, case) in pairs(CASES), mode in (Forward, Reverse)
    check_compiled(case, mode)
    assembly, _ = GPUCompiler.JuliaContext(_ -> GPUCompiler.compile(:asm, job_of(case, AMDGCN(), mode)))
    @test contains(assembly, ".amdhsa_kernel kernel") && !contains(assembly, r"^enzymers_derivative"m)
end

@testset "$name in reverse" for (name, case) in pairs(workloads())
    check_compiled(case, Reverse)
end

@testset "Metal's $name" for name in (:map, :reduction, :shuffle)
    ir = kernel_ir(job_of(CASES[name], AIR(), Reverse))
    @test contains(ir, "@air.atomic.global.add.f32") && !contains(ir, r"atomicrmw|@llvm\.(sin|cos|exp|log)")
    name === :map && @test contains(ir, "@air.cos.f32")
end

@testset "half precision" begin
    for target in (NVPTX(), AMDGCN())
        @test contains(kernel_ir(job_of(CASES.stencil, target, Reverse, Float16)), r"atomicrmw fadd [^\n]* half")
    end
    @test contains(refusal(() -> kernel_ir(job_of(CASES.stencil, AIR(), Reverse, Float16))), "Metal cannot update")
end

@testset "batches, marks and tapes" begin
    check_compiled(CASES.matmul, Reverse; width = 2)
    check_compiled(CASES.map, set_elementwise(Reverse))
    @test !contains(kernel_ir(job_of(CASES.map, NVPTX(), set_elementwise(Reverse))), r"atomic|alloca")
    @test_throws Trap check_compiled(CASES.loop, set_tape_bytes(Reverse, Val(48)))
end

"The slope of `f` at `x`, computed in a kernel."
function slope(f::F, x::Float64; options...) where {F}
    out = [NaN]
    GC.@preserve out emulate(compiled(slope_kernel!, DeviceVector(out), f, x; options...), NVPTX())
    return out[1]
end

function slope_kernel!(out, f::F, x::Float64) where {F}
    mode = set_elementwise(set_strong_zero(WithPrimal(Reverse)))
    out[1] = autodiff_deferred(mode, Const(f), Active, Active(x))[1][1]
    return nothing
end

overlaid(x::Float64) = error("only for a device")
Base.Experimental.@overlay DEVICE_METHODS overlaid(x::Float64) = @external("__nv_sin", Float64, x)

redefined(x::Float64) = 2x
const EARLIER_WORLD = Base.get_world_counter()

@testset "the kernel's method table" begin
    @test slope(overlaid, 1.0) ≈ cos(1.0)
    @test slope(redefined, 1.0) == 2
end

@eval redefined(x::Float64) = 3x

@testset "the kernel's world" begin
    @test slope(redefined, 1.0) == 3
    @test slope(redefined, 1.0; world = EARLIER_WORLD) == 2
end

frozen(x::Float64) = x * x
EnzymeRules.inactive(::typeof(frozen), _) = nothing

@noinline spread(v::SVector{3, Float64}, k::Int) = (v .* v[k], k)

function local_arrays(x::Float64)
    powers = MVector{4, Float64}(undef)
    powers[1] = x
    for k in 2:(3 + (x > 0))
        cell = Ref(powers[k - 1])
        powers[k] = cell[] * x
    end
    return powers[2 + (x > 0)] + sum(spread(SVector(x, 2x, 1.0), 1 + (x > 0))[1])
end

struct Setting
    value::Float64
end

EnzymeRules.inactive_type(::Type{Setting}) = true
@noinline value_of(setting::Setting) = setting.value

@testset "ordinary Julia: $name" for (name, f, x) in (
        (
            "Base's mathematics",
            x -> sin(x) * exp(x) + x^2.5 + x^(2 + (x > 0)) + rem(x, 0.3) + log1p(x) + sum(sincos(x)),
            0.7,
        ),
        ("calls and local arrays", local_arrays, 0.7),
        (
            "a closure",
            let scale = (2.0, 3)
                x -> scale[1] * x * (x + scale[2])
            end,
            0.7,
        ),
        ("inactive functions", x -> frozen(x) * x + ignore_derivatives(x) * x + within_autodiff() * x, 0.7),
        ("complex functions on an axis", x -> imag(exp(Complex(1.0, x)) + @inline sinpi(Complex(1.0, x))), 0.0),
        ("the fields of an inactive type", x -> x * value_of(Setting(x)), 0.7),
        ("a removable pole", x -> 3 / (1 + 2 / x), 0.0),
    )
    @test slope(f, x) ≈ only(gradient(Reverse, f, x))
end

@testset "code that builds strings is invalid, as without a derivative" begin
    @test_throws GPUCompiler.InvalidIRError slope(x -> (x:0.25:2.0)[2], 0.5)
end

function both_thunks!(out, ::Val{Tape}, f::F, x::Float64) where {Tape, F}
    forward, pullback = autodiff_deferred_thunk(ReverseSplitWithPrimal, Tape, Const{F}, Active, Active{Float64})
    tape, out[1], _ = forward(Const(f), Active(x))
    out[2] = pullback(Const(f), Active(x), 2, tape)[1][1]
    return nothing
end

@testset "split mode" begin
    job = kernel_job(NVPTX(), Returns(nothing), ())
    mode = set_tape_bytes(ReverseSplitNoPrimal, Val(256))
    @test isbitstype(check_split(Emulator(NVPTX()), CASES.reduction, mode))
    @test sizeof(check_split(Emulator(NVPTX()), CASES.loop, mode)) == 8 + 256
    Tape = tape_type(job, ReverseSplitWithPrimal, Const{typeof(overlaid)}, Active, Active{Float64})
    out = zeros(2)
    GC.@preserve out emulate(compiled(both_thunks!, DeviceVector(out), Val(Tape), overlaid, 1.0), NVPTX())
    @test out ≈ [sin(1.0), 2cos(1.0)]
    @test_throws "called on the host" both_thunks!(out, Val(Tape), sin, 1.0)
end

module Benchmark
    using EnzymeRS, LinearAlgebra
    using Main.Device: NVPTX, Case, annotations, derivative_kernel, with_constants_on
    using Main.Device: copy_within!, download, free_all!, launch, load_kernel, upload

    include("../../benchmark/gpu/measure.jl")
end

@testset "the benchmark tells right from wrong" begin
    deviation(case::Case, mode, expected::Case = case) = Benchmark.measure(
        Emulator(NVPTX()),
        case,
        mode,
        Benchmark.Problem(expected),
    ).deviation
    for mode in (nothing, Forward, Reverse)
        @test deviation(CASES.layer, mode) < Benchmark.TOLERANCE
    end
    @test deviation(CASES.map, Reverse, CASES.stencil) > Benchmark.TOLERANCE
end

include("../support/device/elements.jl")

@testset "arrays of structs, in $(nameof(typeof(mode)))" for mode in (Forward, Reverse)
    grid = (threads = 4, blocks = 1, outputs = 4)
    check_compiled(
        Case(; kernel = Arrays.complex_kernel!, reference = Arrays.complex_reference, inputs = [8], grid...),
        mode,
    )
    swapping = Case(;
        kernel = Arrays.swapping_kernel!,
        reference = Arrays.swapping_reference,
        inputs = [4],
        constants = (3,),
        grid...,
    )
    check_compiled(swapping, mode)
    @test contains(kernel_ir(job_of(swapping, AMDGCN(), mode, Float64)), "@old_shadow0")
end

const FIRST_LINE = @__LINE__() + 1
dynamic(x::Float64) = Base.inferencebarrier(abs)(x)::Float64
unstable(x::Float64) = Base.inferencebarrier(x)
boxing(x::Float64) = ruled(Ref(x))
@noinline recursive(x::Float64) = x > 1 ? x * recursive(x / 2) + recursive(x / 3) : x
nested(x::Float64) = autodiff_deferred(Reverse, Const(abs2), Active, Active(x))[1][1]
copy_first!(y, x) = (y[1] = x[1]; nothing)
ruled(x::Ref) = 2x[]

EnzymeRules.augmented_primal(_, ::Const{typeof(ruled)}, _, x) = x

@testset "errors name the line" begin
    x = DeviceVector(Float64[])
    for (offset, (message, attempt)) in enumerate((
            "dispatched at run time" => () -> slope(dynamic, 1.0),
            "cannot return a value of type Any" => () -> slope(unstable, 1.0),
            "cannot run on these types" => () -> slope(boxing, 1.0),
            "recursive" => () -> slope(recursive, 1.0),
            "inside a derivative" => () -> slope(nested, 1.0),
            "stored into `Const` memory" =>
                () -> compiled(derivative_kernel, Reverse, copy_first!, Const(x), Duplicated(x, x)),
        ))
        text = refusal(attempt)
        @test contains(text, message)
        @test contains(text, "gpucompiler.jl:$(FIRST_LINE + offset - 1)")
    end
end

@testset "the host, with GPUCompiler loaded" begin
    @test @inferred(autodiff_deferred(ReverseWithPrimal, Const(sin), Active, Active(1.0))) == ((cos(1.0),), sin(1.0))
    @test only(gradient(Forward, x -> autodiff_deferred(Reverse, Const(sin), Active, Active(x))[1][1], 1.0)) ≈ -sin(1.0)
    @test autodiff_deferred(Forward, Const(sum), Duplicated, Duplicated([1.0, 2.0], [3.0, 4.0])) == (7.0,)
end

@testset "a package image that calls `autodiff_deferred` on the host" begin
    mktempdir() do directory
        write(
            joinpath(directory, "Deferring.jl"),
            """
        module Deferring
        using EnzymeRS, GPUCompiler
        slope(x::Float64) = autodiff_deferred(Reverse, Const(abs2), Active, Active(x))[1][1]
        slope(1.0)
        end""",
        )
        script = "pushfirst!(LOAD_PATH, ARGS[1]); pushfirst!(DEPOT_PATH, ARGS[1]); using Deferring; print(Deferring.slope(3.0))"
        command = `$(Base.julia_cmd()) --project=$(Base.active_project()) -e $script $directory`
        @test read(pipeline(command; stderr = devnull), String) == "6.0"
    end
end

struct Zeroing <: GPUCompiler.AbstractCompilerParams end

GPUCompiler.runtime_module(::CompilerJob{<:Any, Zeroing}) = Main.Device.Runtime

# AMDGPU.jl does this for the shared arrays that it finds in the module of a kernel.
function GPUCompiler.finish_module!(
    job::CompilerJob{GPUCompiler.GCNCompilerTarget, Zeroing},
    mod::LLVM.Module,
    entry::LLVM.Function,
)
    entry = @invoke GPUCompiler.finish_module!(
        job::CompilerJob{GPUCompiler.GCNCompilerTarget},
        mod::LLVM.Module,
        entry::LLVM.Function,
    )
    LLVM.callconv(entry) == LLVM.API.LLVMAMDGPUKERNELCallConv || return entry
    LLVM.IRBuilder() do builder
        LLVM.position!(builder, first(LLVM.instructions(first(LLVM.blocks(entry)))))
        for array in Iterators.filter(array -> startswith(LLVM.name(array), "__zeroinit"), LLVM.globals(mod))
            LLVM.memset!(builder, array, LLVM.ConstantInt(0x00), LLVM.ConstantInt(256), 8)
        end
    end
    return entry
end

function zeroed_kernel!(y, x, i::Int)
    sums = Main.Device.shared(Float64, Val(32), Val(:__zeroinit_sums))
    sums[i] += x[1]
    y[1] = sums[2i]^2
    return nothing
end

@testset "a back end starts the kernel with code for the derivative's variables" begin
    x = Duplicated(DeviceVector(Float64[]), DeviceVector(Float64[]))
    ir = kernel_ir(kernel_job(
        AMDGCN(),
        derivative_kernel,
        (Forward, zeroed_kernel!, x, x, Const(1));
        params = Zeroing(),
    ))
    @test all(name -> contains(ir, Regex("llvm.memset.*@$name,")), ("__zeroinit_sums", "__zeroinit_sums_shadow0"))
end

@testset "the atomic operations of Metal.jl before 1.10.1" begin
    GPUCompiler.JuliaContext() do _
        mod, _ = GPUCompiler.compile(:llvm, job_of(CASES.stencil, AIR(), Reverse))
        Base.get_extension(EnzymeRS, :EnzymeRSGPUCompilerExt).use_legacy_atomics!(mod)
        LLVM.verify(mod)
        LLVM.strip_debuginfo!(mod)
        calls = collect(eachmatch(r"call .*@air\.atomic.*", string(mod)))
        @test !isempty(calls) && all(call -> count(',', call.match) == 4 && contains(call.match, "i1 true"), calls)
    end
end

struct Hooked <: GPUCompiler.AbstractCompilerParams
    pipeline::String
end

function GPUCompiler.finish_module!(
    job::CompilerJob{GPUCompiler.PTXCompilerTarget, Hooked},
    mod::LLVM.Module,
    entry::LLVM.Function,
)
    entry = @invoke GPUCompiler.finish_module!(
        job::CompilerJob{GPUCompiler.PTXCompilerTarget},
        mod::LLVM.Module,
        entry::LLVM.Function,
    )
    return EnzymeRS.run_passes!(job, mod, entry, job.config.params.pipeline)
end

hooked_kernel!(y) = (@inbounds y[1] = @external("__nv_sin", Float64, y[1]); nothing)

@testset "the job hook" begin
    function module_with(pipeline::String)
        job = kernel_job(NVPTX(), hooked_kernel!, (DeviceVector(Float64[]),); params = Hooked(pipeline))
        return kernel_ir(CompilerJob(job; config = GPUCompiler.CompilerConfig(job.config; toplevel = false)))
    end
    @test contains(module_with("preserve-nvvm"), "\"enzyme_math\"=\"sin\"")
    @test !contains(module_with("globaldce"), "enzyme_math")
    @test contains(refusal(() -> module_with("no-such-pass")), "hooked_kernel! at")
end
