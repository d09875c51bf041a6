"""
Loops that reverse mode runs again in pieces, in place of taping them.
"""
module Checkpoints

using ..Errors, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Engine
import ..Shadows: visit, visit_box
import ..Overlays: overlay
import ..Engine: primitive_call, record_primitive

export checkpointed, has_links, hash_contents!

include("checkpointed.jl")
include("schedule.jl")
include("fingerprint.jl")
include("snapshot.jl")
include("step_tape.jl")
include("loop.jl")

end
