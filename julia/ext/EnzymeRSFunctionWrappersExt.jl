"Differentiates a `FunctionWrapper` as the function that it wraps, in place of its call through a C pointer."
module EnzymeRSFunctionWrappersExt

using EnzymeRS.Overlays: call_reading
import EnzymeRS.Overlays: overlay
using FunctionWrappers: FunctionWrappers, FunctionWrapper

call_wrapped(::Val{R}, f::Ref, args::Vararg{Any, N}) where {R, N} = FunctionWrappers.convert_ret(R, f[](args...))

@generated function overlay(wrapper::FunctionWrapper{R, Arguments}, args::Vararg{Any, N}) where {R, Arguments, N}
    converted = Any[:(convert($T, args[$i])) for (i, T) in enumerate(Arguments.parameters)]
    return :(Base.inferencebarrier(call_wrapped)(Val{R}(), wrapper.obj, $(converted...))::R)
end

end
