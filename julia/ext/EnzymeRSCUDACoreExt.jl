"""
What CUDA.jl needs beyond the extensions for GPUCompiler, GPUArrays and KernelAbstractions. A launch by `@cuda` becomes
one of a KernelAbstractions kernel, for a back end that only passes its options on.
"""
module EnzymeRSCUDACoreExt

using EnzymeRS
using EnzymeRS: Overlays, Device
using EnzymeRS.Layouts: Float, holds_floats
using EnzymeRS.Overlays: Refusal, call_inactive
using CUDACore: CUDACore, CUDABackend, HostKernel, KernelAbstractions, LLVMBackend, compile_and_launch
using CUDACore.KernelAbstractions: Kernel
using CUDACore.KernelAbstractions.NDIteration: StaticSize
using Core: LLVMPtr

struct Grid <: KernelAbstractions.GPU end

KernelAbstractions.allocate(::Grid, ::Type{T}, dims::Tuple) where {T} = KernelAbstractions.allocate(
    CUDABackend(),
    T,
    dims,
)

KernelAbstractions.device(::Grid) = KernelAbstractions.device(CUDABackend())

Device.launch_generator(::Union{Grid, CUDABackend}) = CUDACore.launch_rng()

function (kernel::Kernel{Grid})(args...; grid::NamedTuple, compiler::NamedTuple)
    # A derivative needs more registers than its kernel, and must still fit a block.
    is_bounded = haskey(compiler, :maxthreads) || haskey(compiler, :minthreads)
    bound = is_bounded ? (;) : (; maxthreads = Int(prod(get(grid, :threads, 1))))
    compile_and_launch(
        LLVMBackend(),
        kernel.f,
        (nothing, args...),
        Val(true);
        launch_kwargs = grid,
        bound...,
        compiler...,
    )
    return nothing
end

without_context(::Nothing, f::F, args::Vararg{Any, N}) where {F, N} = (f(args...); nothing)

compiler_options(; launch_kwargs::NamedTuple, compiler...) = values(compiler)

const GRID_KERNEL = Kernel{Grid, StaticSize{(1,)}, StaticSize{(1,)}, typeof(without_context)}(Grid(), without_context)

function Overlays.overlay(
    ::typeof(Core.kwcall),
    options::NamedTuple,
    ::typeof(compile_and_launch),
    backend::LLVMBackend,
    f,
    args::Tuple,
    ::Val{Launches},
) where {Launches}
    compiler = compiler_options(; options...)
    Launches && GRID_KERNEL(f, args...; grid = options.launch_kwargs, compiler)
    return call_inactive(
        Core.kwcall,
        (; launch_kwargs = (;), compiler...),
        compile_and_launch,
        backend,
        f,
        args,
        Val(false),
    )
end

const CAPTURES = Refusal(
    "A kernel from `@cuda launch=false` is a closure with floats or arrays, whose derivatives it has not kept.",
    "Pass those as arguments, or launch it with `@cuda` itself.",
)

Overlays.overlay(kernel::HostKernel, args...) = Overlays.overlay(Core.kwcall, (;), kernel, args...)

function Overlays.overlay(::typeof(Core.kwcall), grid::NamedTuple, kernel::HostKernel{F}, args...) where {F}
    holds_floats(F) && Base.inferencebarrier(CAPTURES)()
    return GRID_KERNEL(kernel.f, args...; grid, compiler = (;))
end

for f in (CUDACore.synchronize, CUDACore.device_synchronize)
    @eval EnzymeRules.inactive(::typeof($f), ::Union{CUDACore.CuStream, CUDACore.CuEvent}...) = nothing
end

EnzymeRules.inactive(::typeof(CUDACore.launch_configuration), ::CUDACore.CuFunction) = nothing

# CUDA.jl makes this a loop that compares and exchanges bits, although the device has an instruction for it.
function Overlays.overlay(::typeof(CUDACore.atomic_op!), place::LLVMPtr{T}, ::typeof(-), value::T) where {T <: Float}
    return CUDACore.atomic_sub!(place, value) - value
end

end
