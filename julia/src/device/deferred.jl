# The calls that are compiled together with their caller.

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

"""
    autodiff_deferred(mode, f, ReturnActivity, args...)

[`autodiff`](@ref) for use inside a GPU kernel, where it is compiled with the kernel: see
`docs/gpu.md`. On the host it is the same as `autodiff`.

```julia
function gradient_kernel(y, dy, x, dx)
    autodiff_deferred(Reverse, Const(kernel), Const, Duplicated(y, dy), Duplicated(x, dx))
    return nothing
end
```
"""
@inline function autodiff_deferred(
    mode::Union{Mode, KernelMode},
    f::F,
    ::Type{RA},
    args::Vararg{Any, N},
) where {F, RA <: Annotation, N}
    call = (annotate(f), args...)
    if !(has_device_compiler(nothing) && is_for_device(call))
        return autodiff(host_mode(mode), f, RA, args...)
    end
    request = device_call(Val(:whole), mode, RA, call)
    address = device_address(request)
    address == C_NULL || return call_on_device(address, request, call, nothing, nothing)
    signature = Tuple{Ptr{Cvoid}, typeof(request), typeof(call), Nothing, Nothing}
    # The barrier keeps a GPU's compiler from making the host's derivative too.
    returned = Base.inferencebarrier(autodiff)(host_mode(mode), f, RA, args...)
    return returned::Core.Compiler.return_type(call_on_device, signature)
end

"One thread's tape in split mode. It is plain data, so a kernel may keep it in an array."
struct DeviceTape{Words}
    header::UInt64
    words::NTuple{Words, UInt64}
end

struct DeviceThunk{Sweep, K <: KernelMode, RA, Call <: Tuple, Words} end

"""
    autodiff_deferred_thunk(mode, TapeType, FunctionAnnotation, ReturnActivity, ArgumentAnnotations...)

[`autodiff_thunk`](@ref) with a split reverse mode, for use inside GPU kernels. `TapeType` is what
[`tape_type`](@ref) gives for the kernel's job. With any other type, this is the same as
`autodiff_thunk`.
"""
@inline function autodiff_deferred_thunk(
    mode::Union{ReverseModeSplit, KernelMode{<:ReverseModeSplit}},
    ::Type{Tape},
    ::Type{FA},
    ::Type{RA},
    args::Vararg{Type, N},
) where {Tape, FA, RA <: Annotation, N}
    Tape <: DeviceTape || return autodiff_thunk(host_mode(mode), FA, RA, args...)
    return device_thunks(kernel_mode(mode), Tape, RA, Tuple{FA, args...})
end

@inline function device_thunks(
    mode::KernelMode,
    ::Type{DeviceTape{Words}},
    ::Type{RA},
    ::Type{Call},
) where {Words, RA, Call}
    K = typeof(set_tape_bytes(mode, Val(8 * Words)))
    return DeviceThunk{:augmented, K, RA, Call, Words}(), DeviceThunk{:pullback, K, RA, Call, Words}()
end

@inline function tape_type(mode::KernelMode, ::Type{FA}, ::Type{RA}, args::Vararg{Type, N}) where {FA, RA <:
    Annotation, N}
    return tape_type(host_mode(mode), FA, RA, args...)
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
