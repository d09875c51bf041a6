# The few calls of NVIDIA's driver that the benchmark makes.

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

"The events between which a launch is timed."
struct CUDADevice
    start::Handle
    stop::Handle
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
    return CUDADevice(new_event(), new_event())
end

function load_kernel(::CUDADevice, code::String)::Handle
    mod, kernel = Ref{Handle}(), Ref{Handle}()
    @cuda cuModuleLoadData(mod::Ref{Handle}, code::Cstring)
    @cuda cuModuleGetFunction(kernel::Ref{Handle}, mod[]::Handle, "kernel"::Cstring)
    return kernel[]
end

address(a::DeviceVector) = reinterpret(UInt64, a.pointer)

function upload(::CUDADevice, host::Vector{T})::DeviceVector{T, 1} where {T}
    memory = Ref{UInt64}()
    @cuda cuMemAlloc_v2(memory::Ref{UInt64}, sizeof(host)::Csize_t)
    @cuda cuMemcpyHtoD_v2(memory[]::UInt64, host::Ptr{T}, sizeof(host)::Csize_t)
    return DeviceVector(reinterpret(LLVMPtr{T, 1}, memory[]), length(host))
end

function download(::CUDADevice, a::DeviceVector{T})::Vector{T} where {T}
    host = Vector{T}(undef, length(a))
    @cuda cuMemcpyDtoH_v2(host::Ptr{T}, address(a)::UInt64, sizeof(host)::Csize_t)
    return host
end

free(::CUDADevice, a::DeviceVector) = @cuda cuMemFree_v2(address(a)::UInt64)

"Runs a kernel to its end, and gives its time in seconds."
function launch(
    device::CUDADevice,
    kernel::Handle,
    args::Tuple;
    threads::Int,
    blocks::Int,
)::Float64
    cells, milliseconds = map(Ref, args), Ref{Cfloat}()
    GC.@preserve cells begin
        pointers = Handle[pointer_from_objref(cell) for cell in cells]
        @cuda cuEventRecord(device.start::Handle, C_NULL::Handle)
        @cuda cuLaunchKernel(
            kernel::Handle,
            blocks::Cuint,
            1::Cuint,
            1::Cuint,
            threads::Cuint,
            1::Cuint,
            1::Cuint,
            0::Cuint,
            C_NULL::Handle,
            pointers::Ptr{Handle},
            C_NULL::Ptr{Handle},
        )
    end
    @cuda cuEventRecord(device.stop::Handle, C_NULL::Handle)
    @cuda cuEventSynchronize(device.stop::Handle)
    @cuda cuEventElapsedTime(
        milliseconds::Ref{Cfloat},
        device.start::Handle,
        device.stop::Handle,
    )
    return milliseconds[] / 1000
end
