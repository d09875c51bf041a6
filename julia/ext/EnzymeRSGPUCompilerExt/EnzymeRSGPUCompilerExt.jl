"Compiles `autodiff_deferred` and its relatives together with the kernel that calls them."
module EnzymeRSGPUCompilerExt

using Core: CodeInstance, MethodInstance
using EnzymeRS
using EnzymeRS: Compat, Layouts, Annotations, Native, Engine, Device, Frontend
using EnzymeRS.Errors: refuse
using EnzymeRS.Device: DeviceCall, DevicePlan, KernelMode
using GPUCompiler: GPUCompiler, CompilerConfig, CompilerJob, LLVM

include("objects.jl")
include("deferral.jl")
include("emit.jl")
include("rules.jl")
include("setup.jl")
include("metal.jl")
include("compile.jl")
include("worlds.jl")

__init__() = advance_frozen_worlds!()

function EnzymeRS.tape_type(
    job::CompilerJob,
    mode::Union{ReverseModeSplit, KernelMode{<:ReverseModeSplit}},
    ::Type{FA},
    ::Type{RA},
    args::Type...,
) where {FA, RA <: Annotation}
    Call, full_mode = Tuple{FA, args...}, Device.kernel_mode(mode)
    Annotations.check_annotations(Device.host_mode(mode), RA, Call)
    primals = Tuple{map(Device.kernel_operand_type, fieldtypes(Call))...}
    interp = GPUCompiler.get_interpreter(job)
    R = Base.infer_return_type(Engine.call_first, Tuple{primals}; job.world, interp)
    request = DeviceCall{:augmented, typeof(full_mode), RA, Call, R}
    bound = GPUCompiler.JuliaContext() do _
        return compile_derivative(request, job.config, job.world).bound
    end
    return Device.device_tape_type(full_mode, bound)
end

function EnzymeRS.run_passes!(
    job::CompilerJob,
    mod::LLVM.Module,
    entry::LLVM.Function,
    pipeline::AbstractString,
)::LLVM.Function
    name = LLVM.name(entry)
    try
        EnzymeRS.run_passes!(mod, pipeline)
    catch error
        error isa EnzymeRSError || rethrow()
        throw(with_frames(error, [error.frames; frame(job.source)]))
    end
    haskey(LLVM.functions(mod), name) ||
        refuse("Leave out the passes that remove it.", "The passes have removed the entry ", name, ".")
    return LLVM.functions(mod)[name]
end

end
