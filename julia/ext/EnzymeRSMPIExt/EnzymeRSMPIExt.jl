"""
The derivatives of MPI.jl's communication. Every call is linear in its buffers, so tangents travel as the values do, and
adjoints travel the other way.

A rank cannot know whether another's data is active. So in differentiated code every buffer of floats is, by `activate!`,
and all ranks exchange the same messages. Calls on other data run as they are.
"""
module EnzymeRSMPIExt

using EnzymeRS: Annotation, Const, EnzymeRules, Shadows
using EnzymeRS.Engine: are_zero
using EnzymeRS.Errors: refuse
using EnzymeRS.Layouts: ComplexFloat, Float, Sealed, holds_floats
using EnzymeRS.Libraries: Routine, lane_shadow
using EnzymeRS.Overlays: Refusal, activate!, call_inactive, check_constant, note_effect, within_autodiff
using EnzymeRS.Shadows: add_inline, zero_inline
import EnzymeRS.Libraries: needed_values, pull_adjoints!, push_tangents!
import EnzymeRS.Overlays: overlay
using MPI: MPI, AbstractRequest, API, Buffer, Comm, Datatype, InPlace, Op, RBuffer, Request, Status, UBuffer, VBuffer

# These have fields of any type, and the library changes them without their shadows.
const Handle = Union{Datatype, Op, Request, MPI.MultiRequest}

EnzymeRules.inactive_type(::Type{<:Handle}) = true
Shadows.type_outline(::Union{Datatype, Op, Request}) = Shadows.HANDLE

"""
Comes before all communication. Each rank decides alone when to checkpoint a loop, so only `checkpointed`, whose schedule
is the same on all, may replay one that communicates.
"""
will_communicate() = note_effect(Val(:MPI))

communicate(f::F, args::Vararg{Any, N}) where {F, N} = (will_communicate(); call_inactive(f, args...))

include("regions.jl")
include("collectives.jl")
include("transfers.jl")
include("messages.jl")
include("refusals.jl")

end
