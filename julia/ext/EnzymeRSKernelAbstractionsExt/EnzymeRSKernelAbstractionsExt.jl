"""
The launch of a kernel on any GPU back end, in a host function that is differentiated. The `CPU`
back end is plain Julia with tasks, and needs no rule.
"""
module EnzymeRSKernelAbstractionsExt

using EnzymeRS
using EnzymeRS: BoxedSite, Config, Float, Job, Operands, Primitive, Tape, Visitor
using EnzymeRS: call_primitive, has_inline_floats, holds_floats, refuse, wrap_type, unwrap_type
using KernelAbstractions: KernelAbstractions, Backend, GPU, Kernel, @atomic

include("work_items.jl")
include("scalars.jl")
include("launch.jl")

EnzymeRules.inactive(::typeof(KernelAbstractions.synchronize), ::Backend) = nothing

function EnzymeRS.overlay(::typeof(KernelAbstractions.copyto!), ::GPU, target, source)
    return copyto!(target, source)
end

end
