"""
Loops that reverse mode runs again in pieces, in place of taping them.
"""
module Checkpoints

using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Engine
import ..Shadows: scope, visit
import ..Overlays: overlay
import ..Engine: primitive_call

export Fingerprint, add_contents!, checkpointed, has_links

include("checkpointed.jl")
include("schedule.jl")
include("fingerprint.jl")
include("snapshot.jl")
include("step_tape.jl")
include("loop.jl")

end
