# The few calls of NVIDIA's driver that run a kernel, check it and time it.

import Libdl

const LIBCUDA = Sys.iswindows() ? "nvcuda" : "libcuda.so.1"
const Handle = Ptr{Cvoid}

"Calls a function of the driver, with arguments written as for `@ccall`, and throws if it fails."
macro cuda(call::Expr)
    name, arguments = call.args[1], call.args[2:end]
    return esc(
        quote
            let status = @ccall LIBCUDA.$name($(arguments...))::Cint
                status == 0 || error($("$name failed with status "), status)
            end
        end,
    )
end

struct CUDADevice
    # The events between which a launch is timed.
    start::Handle
    stop::Handle
    allocations::Vector{UInt64}
end

function new_event()::Handle
    event = Ref{Handle}()
    @cuda cuEventCreate(event::Ref{Handle}, 0::Cuint)
    return event[]
end

"Makes the first GPU current on this thread. Gives `nothing` if there is none."
function open_device()
    Libdl.dlopen(LIBCUDA; throw_error = false) === nothing && return nothing
    @ccall(LIBCUDA.cuInit(0::Cuint)::Cint) == 0 || return nothing
    device, context = Ref{Cint}(), Ref{Handle}()
    @cuda cuDeviceGet(device::Ref{Cint}, 0::Cint)
    @cuda cuDevicePrimaryCtxRetain(context::Ref{Handle}, device[]::Cint)
    @cuda cuCtxSetCurrent(context[]::Handle)
    return CUDADevice(new_event(), new_event(), UInt64[])
end

struct CUDAKernel
    handle::Handle
    args::Tuple
end

"Compiles `kernel(args...)`, and has the driver assemble it."
function load_kernel(::CUDADevice, kernel, args...)::CUDAKernel
    mod, handle = Ref{Handle}(), Ref{Handle}()
    @cuda cuModuleLoadData(mod::Ref{Handle}, ptx(kernel, args...)::Cstring)
    @cuda cuModuleGetFunction(handle::Ref{Handle}, mod[]::Handle, "kernel"::Cstring)
    return CUDAKernel(handle[], kernel_arguments(args))
end

"A thread's registers and its bytes of local memory."
function resources(kernel::CUDAKernel)
    function attribute(number::Int)
        value = Ref{Cint}()
        @cuda cuFuncGetAttribute(value::Ref{Cint}, number::Cint, kernel.handle::Handle)
        return Int(value[])
    end
    return (registers = attribute(4), local_bytes = attribute(3))
end

address(a::DeviceVector) = reinterpret(UInt64, a.pointer)

function upload(device::CUDADevice, host::Vector{T})::DeviceVector{T, 1} where {T}
    memory = Ref{UInt64}()
    @cuda cuMemAlloc_v2(memory::Ref{UInt64}, sizeof(host)::Csize_t)
    push!(device.allocations, memory[])
    @cuda cuMemcpyHtoD_v2(memory[]::UInt64, host::Ptr{T}, sizeof(host)::Csize_t)
    return DeviceVector(reinterpret(LLVMPtr{T, 1}, memory[]), length(host))
end

function download(::CUDADevice, a::DeviceVector{T})::Vector{T} where {T}
    host = Vector{T}(undef, length(a))
    @cuda cuMemcpyDtoH_v2(host::Ptr{T}, address(a)::UInt64, sizeof(host)::Csize_t)
    return host
end

function copy_within!(::CUDADevice, to::DeviceVector{T}, from::DeviceVector{T}) where {T}
    bytes = length(from) * sizeof(T)
    return @cuda cuMemcpyDtoD_v2(address(to)::UInt64, address(from)::UInt64, bytes::Csize_t)
end

function free_all!(device::CUDADevice)
    foreach(memory -> @cuda(cuMemFree_v2(memory::UInt64)), device.allocations)
    return empty!(device.allocations)
end

"Runs a kernel to its end on the grid of a case, and gives its time in seconds."
function launch(device::CUDADevice, kernel::CUDAKernel, (; threads, rows, blocks)::Case)::Float64
    cells, milliseconds = map(Ref, kernel.args), Ref{Cfloat}()
    GC.@preserve cells begin
        pointers = Handle[pointer_from_objref(cell) for cell in cells]
        @cuda cuEventRecord(device.start::Handle, C_NULL::Handle)
        @cuda cuLaunchKernel(
            kernel.handle::Handle,
            blocks::Cuint,
            1::Cuint,
            1::Cuint,
            threads::Cuint,
            rows::Cuint,
            1::Cuint,
            0::Cuint,
            C_NULL::Handle,
            pointers::Ptr{Handle},
            C_NULL::Ptr{Handle},
        )
    end
    @cuda cuEventRecord(device.stop::Handle, C_NULL::Handle)
    @cuda cuEventSynchronize(device.stop::Handle)
    @cuda cuEventElapsedTime(milliseconds::Ref{Cfloat}, device.start::Handle, device.stop::Handle)
    return milliseconds[] / 1000
end
