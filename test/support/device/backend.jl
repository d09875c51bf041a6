# A back end for GPUCompiler, with a method table, a kernel state and a run-time library.
# ENZYMERS_CUDA names a directory with NVIDIA's `bin/ptxas` and `nvvm/libdevice/libdevice.10.bc`.

using GPUCompiler: GPUCompiler, CompilerConfig, CompilerJob, LLVM

struct KernelState
    number::Int
end

module Runtime
    signal_exception() = nothing
    malloc(size) = C_NULL
    report_oom(size) = nothing
    report_exception(name) = nothing
    report_exception_name(name) = nothing
    report_exception_frame(index, name, file, line) = nothing
end

struct Params <: GPUCompiler.AbstractCompilerParams
    # Without libdevice, its functions stay calls that the emulator can answer.
    libdevice::Bool
end

const BackendJob = CompilerJob{<:Any, Params}

Base.Experimental.@MethodTable(DEVICE_METHODS)
Base.Experimental.@overlay DEVICE_METHODS out_of_bounds(a::DeviceVector, i::Int) = Base.throw_boundserror(a, (i,))

# Real back ends override what throws, which keeps Julia from folding most calls.
Base.Experimental.@overlay DEVICE_METHODS @noinline Base.throw_boundserror(array, index) = throw(nothing)
Base.Experimental.@overlay DEVICE_METHODS @noinline Core.throw_inexacterror(name::Symbol, T::Type, value) = throw(
    nothing,
)

GPUCompiler.runtime_module(::BackendJob) = Runtime
GPUCompiler.method_table(::BackendJob) = DEVICE_METHODS
GPUCompiler.kernel_state_type(::BackendJob) = KernelState

for Target in (GPUCompiler.PTXCompilerTarget, GPUCompiler.GCNCompilerTarget, GPUCompiler.MetalCompilerTarget)
    @eval function GPUCompiler.isintrinsic(job::CompilerJob{$Target, Params}, name::String)
        return !job.config.params.libdevice && startswith(name, r"__nv_|__ocml_") ||
            invoke(GPUCompiler.isintrinsic, Tuple{CompilerJob{$Target}, String}, job, name)
    end
end

function GPUCompiler.link_libraries!(job::BackendJob, mod::LLVM.Module)
    job.config.params.libdevice || return nothing
    path = joinpath(ENV["ENZYMERS_CUDA"], "nvvm", "libdevice", "libdevice.10.bc")
    library = parse(LLVM.Module, read(path); lazy = true)
    LLVM.triple!(library, LLVM.triple(mod))
    LLVM.datalayout!(library, LLVM.datalayout(mod))
    return LLVM.link!(mod, library; only_needed = true)
end

compiler_target(::NVPTX) = GPUCompiler.PTXCompilerTarget(; cap = v"9.0", ptx = v"8.0")
compiler_target(::AMDGCN) = GPUCompiler.GCNCompilerTarget(; dev_isa = "gfx90a", backend = :inprocess)
compiler_target(::AIR) = GPUCompiler.MetalCompilerTarget(; macos = v"14.0", air = v"2.6", metal = v"3.1")

function kernel_job(target, kernel, args::Tuple; params = Params(false), world::UInt = Base.get_world_counter())
    source = GPUCompiler.methodinstance(typeof(kernel), Tuple{map(Core.Typeof, args)...}, world)
    return CompilerJob(source, CompilerConfig(compiler_target(target), params; name = "kernel"), world)
end

"The optimised and validated module of a job."
function kernel_ir(job::CompilerJob)::String
    return GPUCompiler.JuliaContext() do _
        mod, _ = GPUCompiler.compile(:llvm, job)
        LLVM.strip_debuginfo!(mod)
        return string(mod)
    end
end

"The arguments that a compiled kernel takes."
kernel_arguments(args::Tuple) = (KernelState(STATE), filter(arg -> sizeof(arg) > 0, args)...)

"PTX for sm_90 from Julia's own LLVM, with libdevice."
function ptx(kernel, args...)::String
    job = kernel_job(NVPTX(), kernel, args; params = Params(true))
    return GPUCompiler.JuliaContext() do _
        mod, _ = GPUCompiler.compile(:llvm, job)
        GPUCompiler.prepare_execution!(job, mod)
        machine = LLVM.TargetMachine(LLVM.Target(; triple = triple(NVPTX())), triple(NVPTX()), "sm_90", "+ptx80")
        LLVM.datalayout!(mod, LLVM.DataLayout(machine))
        return String(LLVM.emit(machine, mod, LLVM.API.LLVMAssemblyFile))
    end
end

"Runs `ptxas` for sm_90, and gives a thread's registers and its bytes of local memory."
function assemble(code::String)
    report = mktempdir() do directory
        source, log = joinpath(directory, "kernel.ptx"), IOBuffer()
        write(source, code)
        command = `$(joinpath(ENV["ENZYMERS_CUDA"], "bin", "ptxas")) -arch=sm_90 -v $source -o $source.cubin`
        success(pipeline(command; stderr = log)) || error("ptxas failed: ", String(take!(log)))
        return String(take!(log))
    end
    number(pattern) = maximum(found -> parse(Int, found[1]), eachmatch(pattern, report))
    return (registers = number(r"Used (\d+) registers"), local_bytes = number(r"(\d+) bytes stack frame"))
end
