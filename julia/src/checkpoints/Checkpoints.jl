"""
Code that reverse mode runs again from a snapshot, in place of taping it: the steps of a loop, and a gradient inside another.
"""
module Checkpoints

using Random: Random, default_rng
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Engine
using ..Shadows: FOREIGN, part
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
include("inner_gradient.jl")

end
