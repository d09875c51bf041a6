"""
Tells LuxLib when it is being differentiated, which it finds out by itself only if Enzyme.jl is loaded. On the CPU, its
own code is differentiated in place of those rules for EnzymeCore that can be wrong.
"""
module EnzymeRSLuxLibExt

using EnzymeRS: EnzymeRules
using EnzymeRS.Overlays: original
import EnzymeRS.Overlays: early_overlay, overlay
using LuxLib: LuxLib, Impl, LoopedArrayOp, NNlib, Utils

early_overlay(::typeof(Utils.is_extension_loaded), ::Val{:Enzyme}) = Utils.True()

EnzymeRules.mutates(::typeof(Impl.matmuladd!), _, _, _, _, _) = Val((1,))

# The rule reads `y` in the reverse sweep even if that has been overwritten, and takes the activation as a constant.
overlay(f::typeof(Impl.fused_dense!), y, mode::LoopedArrayOp, σ::F, W, x, b) where {F} = original(
    f,
    y,
    mode,
    σ,
    W,
    x,
    b,
)

# So does this one with both factors.
overlay(f::typeof(NNlib.batched_mul!), C::Array, A, B) = original(f, C, A, B)

# The rule gives the result a shadow of its own, though it shares its memory with `x`.
overlay(::typeof(Utils.safe_reshape_internal), x::AbstractArray, dims) = reshape(x, dims)

end
