# Needs: GPUCompiler, KernelAbstractions

# The rule for launches on a back end that compiles its kernels: through GPUCompiler for NVPTX, and
# then run on the emulator. Its device memory is the host's.

using EnzymeRS, KernelAbstractions, Test, Main.Support
using KernelAbstractions: Adapt, CompilerMetadata, Kernel, NDIteration
import KernelAbstractions as KA

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
isdefined(Main.Device, :check_on) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device/compiled.jl"))
using Main.Device: Device, DEVICE_METHODS, NVPTX, DeviceVector, Trap

struct Emulated <: KA.GPU end

KA.allocate(::Emulated, ::Type{T}, dims::Tuple) where {T} = Array{T}(undef, dims)
Adapt.adapt_storage(::Emulated, array::Array) = DeviceVector(array)

function (kernel::Kernel{Emulated})(args...; ndrange::Int)
    space, _ = KA.partition(kernel, (ndrange,), nothing)
    context = CompilerMetadata{KA.ndrange(kernel), NDIteration.DynamicCheck}((ndrange,), space)
    GC.@preserve args Device.emulate(
        Device.compiled(call_kernel, kernel.f, context, map(Adapt.adapt(Emulated()), args)...),
        NVPTX();
        threads = length(KA.workitems(space)),
        blocks = length(KA.blocks(space)),
    )
    return nothing
end

call_kernel(f::F, args::Vararg{Any, N}) where {F, N} = (f(args...); nothing)

global_index(context) = (Device.block(NVPTX()) - 1) * length(KA.workitems(KA.__iterspace(context))) +
    Device.thread(NVPTX())

Base.Experimental.@overlay DEVICE_METHODS KA.__index_Global_Linear(context) = global_index(context)
Base.Experimental.@overlay DEVICE_METHODS KA.__index_Group_Linear(context) = Device.block(NVPTX())
Base.Experimental.@overlay DEVICE_METHODS KA.__validindex(context) = global_index(context) <=
    length(KA.__ndrange(context))

@kernel function couple!(out, u, (; rate, offsets))
    i = @index(Global)
    out[i] = out[i] * u[i] + rate * u[mod1(i + 1, length(u))]^2 + offsets[1] * offsets[2]
end

@kernel function multiply!(out, a, b)
    i = @index(Global)
    out[i] = a[i] * b[i]
end

function simulate(backend, x)
    out = copy(x)
    couple!(backend, 4)(out, x, (rate = x[1], offsets = (x[2], 3.0)); ndrange = length(x))
    multiply!(backend, 4)(out, out, x; ndrange = length(x))
    return sum(abs2, out)
end

@testset "arrays, scalars and a launch in place" begin
    x = wave(7)
    @test simulate(Emulated(), x) ≈ simulate(CPU(), x)
    check_gradient(x -> simulate(Emulated(), x), wave(3); widths = (2,), split = false, repeats = 1)
    @test gradient(Reverse, simulate, Const(Emulated()), x)[2] ≈
        finite_gradient(x -> simulate(CPU(), x), x) rtol = 1.0e-6
end

@kernel function iterate!(u, steps)
    i = @index(Global)
    v = u[i]
    for _ in 1:steps
        v = v * v / 2 + 0.49
    end
    u[i] = v
end

@testset "the size of a work item's tape" begin
    iterated(backend, x) = (u = copy(x); iterate!(backend, 2)(u, 300; ndrange = 2); sum(u))
    slope(backend) = gradient(Reverse, iterated, Const(backend), [1.1, 1.14])[2]
    @test_throws Trap slope(Emulated())
    earlier = EnzymeRS.set_launch_tape_bytes!(4096)
    try
        @test slope(Emulated()) ≈ slope(CPU())
    finally
        EnzymeRS.set_launch_tape_bytes!(earlier)
    end
end
