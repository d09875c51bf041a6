# The calls that work both inside a GPU kernel and on the host. `autodiff_deferred` contains both paths, and chooses by
# `device_address`, which LLVM folds to the derivative's address in a kernel and to null on the host.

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
    mode::Union{Mode, KernelMode, LaunchMode},
    f::F,
    ::Type{RA},
    args::Vararg{Any, N},
) where {F, RA <: Annotation, N}
    call = (annotate(f), args...)
    if !(has_device_compiler(nothing) && is_for_device(call))
        return autodiff(host_mode(mode), f, RA, args...)
    end
    sweep, flag = whole_sweep(mode)
    request = device_call(sweep, mode, RA, call)
    address = device_address(request)
    address == C_NULL || return call_on_device(address, request, call, nothing, flag)
    signature = Tuple{Ptr{Cvoid}, typeof(request), typeof(call), Nothing, typeof(flag)}
    # The barrier keeps a GPU's compiler from generating the host's derivative too. The type assertion gives both paths
    # the same return type.
    returned = Base.inferencebarrier(autodiff)(host_mode(mode), f, RA, args...)
    return returned::inferred_return_type(call_on_device, signature)
end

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

@inline function tape_type(mode::KernelMode, ::Type{FA}, ::Type{RA}, args::Vararg{Type, N}) where {FA, RA <:
    Annotation, N}
    return tape_type(host_mode(mode), FA, RA, args...)
end
