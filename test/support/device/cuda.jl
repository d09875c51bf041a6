# Runs CUDA.jl on the mock of NVIDIA's driver. It compiles each kernel as it would for a GPU, down to `ptxas`. The
# emulator then runs a second compilation of the same job, in which the functions of libdevice have stayed calls.

using CUDACore: CUDACore, CUDACompilerParams, GPUCompiler, LLVM

const CUDAJob = GPUCompiler.CompilerJob{GPUCompiler.PTXCompilerTarget, CUDACompilerParams}
const LINKED_JOB = Ref{CUDAJob}()
const IS_EMULATING = Ref(false)

function CUDACore.link_kernel(job::CUDAJob, image::Vector{UInt8}, entry::String)
    LINKED_JOB[] = job
    return @invoke CUDACore.link_kernel(job::GPUCompiler.CompilerJob, image::Vector{UInt8}, entry::String)
end

function GPUCompiler.link_libraries!(job::CUDAJob, mod::LLVM.Module)
    return IS_EMULATING[] ? nothing : @invoke GPUCompiler.link_libraries!(job::CUDACore.AnyCUDAJob, mod::LLVM.Module)
end

function load_linked_job(::Ptr{UInt8})::Function
    config = GPUCompiler.CompilerConfig(LINKED_JOB[].config; name = "kernel", validate = false)
    IS_EMULATING[] = true
    try
        return GPUCompiler.JuliaContext() do _
            mod, _ = GPUCompiler.compile(:llvm, GPUCompiler.CompilerJob(LINKED_JOB[]; config))
            return MockDriver.emulated_kernel(mod, "kernel")
        end
    finally
        IS_EMULATING[] = false
    end
end

"Makes CUDA.jl use the mock. It must not have found a driver of its own."
function use_mock_driver!()
    wrappers = read(joinpath(pkgdir(CUDACore), "lib", "cudadrv", "libcuda.jl"), String)
    CUDACore.libcuda = MockDriver.build(String[found[1] for found in eachmatch(r"libcuda\.(cu\w+)\(", wrappers)])
    MockDriver.LOADER[] = load_linked_job
    @eval CUDACore.runtime_version() = v"12.9"
    CUDACore.set_driver_version()
    return CUDACore._initialized[] = true
end
