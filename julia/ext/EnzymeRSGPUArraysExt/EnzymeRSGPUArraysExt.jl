"""
Differentiates host code that uses GPU arrays. GPUArrays does nearly everything by launching kernels, which the
extension for KernelAbstractions differentiates. This one adds the arrays' shadows, and the operations that each back
end implements in its own way.
"""
module EnzymeRSGPUArraysExt

using EnzymeRS
using EnzymeRS: Compat, Layouts, Annotations, Shadows, Overlays, Engine, Checkpoints, Libraries
using EnzymeRS.Errors: refuse
using EnzymeRS.Layouts: FloatNumber, holds_floats
using EnzymeRS.Compat: Primitive
using EnzymeRS.Overlays: Refusal, call_inactive, call_primitive, can_vary
using EnzymeRS.Libraries: ExactNumber
using EnzymeRS.Engine: BoxedSite, Operands, Tape
using GPUArrays: GPUArrays, AbstractDeviceArray, AbstractGPUArray, AnyGPUArray, DataRef
using GPUArrays.Adapt: Adapt
using GPUArrays.KernelAbstractions: get_backend, @index, @kernel
using LinearAlgebra: LinearAlgebra, Adjoint, Transpose, axpby!, axpy!, dot, lmul!, mul!, norm, rmul!
using Random: Random

include("shadows.jl")
include("memory.jl")
include("reductions.jl")
include("linear_algebra.jl")

end
