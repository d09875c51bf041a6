"""
A stand-in for NVIDIA's driver library, whose memory is the host's and whose kernels run on the emulator. It has the
functions that CUDA.jl and `benchmark/gpu/check.c` call, and any other fails. Building it needs a C compiler.
"""
module MockDriver

using GPUCompiler: LLVM
using Libdl: Libdl
using ..Device: Device, NVPTX

"Gives the kernel for a module's image, as a function of the address of its parameters."
const LOADER = Ref{Function}()
const KERNELS = Function[]
"What the last call that failed has thrown."
const FAILURE = Ref("")
const CONTEXT = Ref{UInt64}(0)

const LAUNCH_FAILED, NOT_SUPPORTED = Cint(719), Cint(801)

"A function that runs the kernel `name` of an optimised module for NVPTX, given the address of its parameters."
function emulated_kernel(mod::LLVM.Module, name::String)::Function
    LLVM.strip_debuginfo!(mod)
    kernel, pointer = LLVM.functions(mod)[name], LLVM.PointerType()
    start = LLVM.Function(mod, "start", LLVM.FunctionType(LLVM.VoidType(), [pointer]))
    LLVM.callconv!(kernel, LLVM.API.LLVMCCallConv)
    LLVM.IRBuilder() do builder
        LLVM.position!(builder, LLVM.BasicBlock(start, "start"))
        args = map(enumerate(LLVM.parameters(kernel))) do (i, parameter)
            place = LLVM.gep!(builder, pointer, LLVM.parameters(start)[1], [LLVM.ConstantInt(i - 1)])
            value = LLVM.load!(builder, LLVM.value_type(parameter), LLVM.load!(builder, pointer, place))
            LLVM.alignment!(value, 1)
            return value
        end
        LLVM.call!(builder, LLVM.function_type(kernel), kernel, args)
        return LLVM.ret!(builder)
    end
    LLVM.linkage!(kernel, LLVM.API.LLVMInternalLinkage)
    return Device.host_function(string(mod), "start", Nothing, [Ptr{Cvoid}])
end

put!(address::UInt64, value) = unsafe_store!(Ptr{typeof(value)}(address), value)
int(word::UInt64) = Int(word % Int32)

function launch(handle::UInt64, grid::Vector{Int}, parameters::UInt64)
    blocks, _, _, threads, rows, _, shared_bytes = grid
    grid[[2, 3, 6]] == [1, 1, 1] || error("the emulator has no such grid")
    kernel = KERNELS[handle]
    return Device.emulate(() -> kernel(Ptr{Cvoid}(parameters)), NVPTX(); threads, rows, blocks, shared_bytes)
end

"A device of compute capability 9.0 without memory pools, by the numbers of `CUdevice_attribute`."
const ATTRIBUTES = Dict(1 => 1024, 8 => 49152, 10 => 32, 16 => 1, 39 => 2048, 75 => 9, 97 => 49152)

succeed(_...) = nothing
new_handle(result, _...) = put!(result, UInt64(1))
allocate(result, bytes, _...) = put!(result, UInt64(Libc.malloc(bytes)))
move(to, from, bytes, _...) = Libc.memmove(Ptr{Cvoid}(to), Ptr{Cvoid}(from), bytes)
load(result, image, _...) = put!(result, UInt64(length(push!(KERNELS, LOADER[](Ptr{UInt8}(image))))))
filler(T::Type) = (to, value, count, _...) -> fill!(unsafe_wrap(Array, Ptr{T}(to), count), value % T)

const FUNCTIONS = Dict{String, Function}(
    "cuDriverGetVersion" => (result, _...) -> put!(result, Cint(12090)),
    ("cuGetError$part" => (_, result, _...) -> put!(result, pointer(FAILURE[])) for part in ("Name", "String"))...,
    "cuDeviceGetCount" => (result, _...) -> put!(result, Cint(1)),
    "cuDeviceGet" => (result, _...) -> put!(result, Cint(0)),
    "cuDeviceGetName" => (result, _...) -> put!(result, Tuple(b"emulator\0")),
    "cuDeviceGetAttribute" => (result, number, _...) -> put!(result, Cint(get(ATTRIBUTES, int(number), 0))),
    "cuDeviceTotalMem_v2" => (result, _...) -> put!(result, UInt64(2^32)),
    "cuMemGetInfo_v2" => (free, total, _...) -> foreach(result -> put!(result, UInt64(2^32)), (free, total)),
    "cuCtxSetCurrent" => (context, _...) -> CONTEXT[] = context,
    "cuCtxGetCurrent" => (result, _...) -> put!(result, CONTEXT[]),
    "cuCtxGetDevice" => (result, _...) -> put!(result, Cint(0)),
    "cuCtxGetId" => (_, result, _...) -> put!(result, UInt64(1)),
    "cuCtxGetApiVersion" => (_, result, _...) -> put!(result, Cint(3020)),
    "cuStreamGetCtx" => (_, result, _...) -> put!(result, UInt64(1)),
    "cuStreamIsCapturing" => (_, result, _...) -> put!(result, Cint(0)),
    # CUDA.jl asks only for the number of the device.
    "cuPointerGetAttribute" => (result, _...) -> put!(result, Cint(0)),
    "cuMemFree_v2" => (address, _...) -> Libc.free(Ptr{Cvoid}(address)),
    "cuModuleGetFunction" => (result, handle, _...) -> put!(result, handle),
    "cuEventElapsedTime" => (result, _...) -> put!(result, 1.0f0),
    "cuFuncGetAttribute" => (result, number, _...) -> put!(result, Cint(int(number) == 0 ? 1024 : 0)),
    # As on a device, the size differs from kernel to kernel.
    "cuOccupancyMaxPotentialBlockSize" =>
        function (blocks, threads, handle, _, _, most, _...)
            put!(blocks, Cint(1))
            return put!(threads, Cint(min(32 << (handle % 2), int(most) > 0 ? int(most) : 1024)))
        end,
    "cuLaunchKernel" => (handle, rest...) -> launch(handle, [map(int, rest[1:7])...], rest[9]),
    "cuLaunchKernelEx" =>
        (config, handle, parameters, _...) -> launch(
            handle,
            Int[unsafe_load(Ptr{Cuint}(config), i) for i in 1:7],
            parameters,
        ),
    ("cuMemsetD$(8 * sizeof(T))Async" => filler(T) for T in (UInt8, UInt16, UInt32))...,
    ("cuMemcpy$(way)$(kind)_v2" => move for way in ("HtoD", "DtoH", "DtoD") for kind in ("", "Async"))...,
    (name => allocate for name in ("cuMemAlloc_v2", "cuMemHostAlloc"))...,
    (name => load for name in ("cuModuleLoadData", "cuModuleLoadDataEx"))...,
    (name => new_handle for name in ("cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuEventCreate"))...,
    (
        name => succeed
        for name in (
            "cuInit",
            "cuCtxPushCurrent_v2",
            "cuCtxPopCurrent_v2",
            "cuCtxSynchronize",
            "cuStreamQuery",
            "cuStreamSynchronize",
            "cuStreamDestroy_v2",
            "cuEventRecord",
            "cuEventSynchronize",
            "cuModuleUnload",
        )
    )...
)

function answer(name::Cstring, args::Ptr{NTuple{11, UInt64}})::Cint
    try
        Base.invokelatest(FUNCTIONS[unsafe_string(name)], unsafe_load(args)...)
        return 0
    catch failure
        FAILURE[] = sprint(showerror, failure)
        return failure isa KeyError ? NOT_SUPPORTED : LAUNCH_FAILED
    end
end

"Builds the library with these `others` beside its own functions, and gives its path."
function build(others::Vector{String} = String[])::String
    # Every argument is an integer or a pointer, so one signature can stand for all.
    words = ["a$i" for i in 1:11]
    parameters, list = join("unsigned long " .* words, ", "), join(words, ", ")
    source = "int (*answer)(const char *, unsigned long *);\n"
    for name in union(keys(FUNCTIONS), others)
        source *= "int $name($parameters) { return answer(\"$name\", (unsigned long[]){$list}); }\n"
    end
    path = joinpath(mktempdir(), "libmock.so")
    run(pipeline(`cc -shared -fPIC -x c - -o $path`; stdin = IOBuffer(source)))
    callback = @cfunction(answer, Cint, (Cstring, Ptr{NTuple{11, UInt64}}))
    unsafe_store!(Ptr{Ptr{Cvoid}}(Libdl.dlsym(Libdl.dlopen(path), :answer)), callback)
    return path
end

end
