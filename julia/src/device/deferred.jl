# The kernel's side of `autodiff_deferred` and `autodiff_deferred_thunk`. A *deferred* derivative is not compiled by the
# engine, but later by GPUCompiler, together with the kernel that calls it.

"Whether GPUCompiler is loaded. Its extension adds a method for `nothing`."
has_device_compiler(_) = false

"""
    device_address(request::DeviceCall)::Ptr{Cvoid}

The address of the derivative in code that GPUCompiler compiles, and null in other code.
"""
function device_address end

@inline function device_call(::Val{Sweep}, mode, ::Type{RA}, call::Tuple) where {Sweep, RA}
    R = result_type(map(primal, call))
    return DeviceCall{Sweep, typeof(kernel_mode(mode)), RA, typeof(call), R}()
end

"One thread's tape in split mode. It is plain data, so a kernel may keep it in an array."
struct DeviceTape{Words}
    # The number of bytes in use, and a fingerprint of the sweep that wrote them.
    header::UInt64
    words::NTuple{Words, UInt64}
end

struct DeviceThunk{Sweep, K <: KernelMode, RA, Call <: Tuple, Words} end

@inline function device_thunks(
    mode::KernelMode,
    ::Type{DeviceTape{Words}},
    ::Type{RA},
    ::Type{Call},
) where {Words, RA, Call}
    K = typeof(set_tape_bytes(mode, Val(8 * Words)))
    return DeviceThunk{:augmented, K, RA, Call, Words}(), DeviceThunk{:pullback, K, RA, Call, Words}()
end

const NOT_A_KERNEL = EnzymeRSError(
    "A thunk for a device's tape was called on the host.";
    hint = "Call it in a kernel, or use `autodiff_thunk`.",
)

@inline function run_sweep(::DeviceThunk{Sweep, K, RA, Call}, call::Call, seeds, tape::Ref) where {Sweep, K, RA, Call}
    request = device_call(Val(Sweep), K(), RA, call)
    address = device_address(request)
    address == C_NULL && throw(NOT_A_KERNEL)
    return GC.@preserve tape call_on_device(address, request, call, seeds, Base.unsafe_convert(Ptr{Cvoid}, tape))
end

@inline function (thunk::DeviceThunk{:augmented, K, RA, Call, Words})(
    call::Vararg{Any, N},
) where {K, RA, Call, Words, N}
    tape = Ref{DeviceTape{Words}}()
    y = run_sweep(thunk, call, nothing, tape)
    return tape[], y, nothing
end

@inline function (thunk::DeviceThunk{:pullback, K, RA, Call, Words})(args::Vararg{Any, N}) where {K, RA, Call, Words, N}
    extra = RA <: Active ? 2 : 1
    call = ntuple(i -> args[i], Val(N - extra))
    return run_sweep(thunk, call, RA <: Active ? args[N - 1] : nothing, Ref(last(args)::DeviceTape{Words}))
end

"""
    launch_generator(backend)

The host's generator that decides the random numbers of a kernel on this back end of KernelAbstractions.
"""
function launch_generator end
