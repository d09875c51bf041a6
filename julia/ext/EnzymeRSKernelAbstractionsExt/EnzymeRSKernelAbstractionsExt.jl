"""
Differentiates host code that launches a KernelAbstractions kernel on a GPU back end. The `CPU` back end is plain Julia
with tasks, and needs nothing from this extension.
"""
module EnzymeRSKernelAbstractionsExt

using EnzymeRS
using EnzymeRS: Compat, Annotations, Shadows, Overlays, Engine, Device, API
using EnzymeRS.Errors: refuse
using EnzymeRS.Layouts: Float, has_inline_floats, holds_floats
using EnzymeRS.Annotations: Config, wrap_type, unwrap_type
using EnzymeRS.Shadows: Visitor
using EnzymeRS.Compat: Primitive
using EnzymeRS.Overlays: call_primitive
using EnzymeRS.Engine: BoxedSite, Job, Operands, Tape
using KernelAbstractions: KernelAbstractions, Adapt, Backend, GPU, Kernel, @atomic
using KernelAbstractions.NDIteration: DynamicSize
using Random: Random

include("poles.jl")
include("work_items.jl")
include("scalars.jl")
include("replay.jl")
include("launch.jl")

EnzymeRules.inactive(::typeof(KernelAbstractions.synchronize), ::Backend) = nothing

function Overlays.overlay(::typeof(KernelAbstractions.copyto!), ::GPU, target, source)
    return copyto!(target, source)
end

end
