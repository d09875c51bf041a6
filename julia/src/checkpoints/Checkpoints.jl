"""
Code that reverse mode runs again from a snapshot, in place of taping it: the iterations of a loop, and a gradient inside
another.
"""
module Checkpoints

using Random: Random, MersenneTwister, default_rng
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Frontend, ..Engine
using ..Shadows: FOREIGN, part
import ..Shadows: scope, visit, visit_box
import ..Overlays: forbid_replay!, notice!, overlay, run_once, run_unseen
import ..Engine: close!, hand_over, obstacle_of, primitive_call, refill!, review!, work_left

export Fingerprint, add_contents!, checkpointed, has_links, skip_scratch!

# Functions with methods in several files.
function checked_words end
function is_checked end
function is_shadow end
function iterate! end
function restore! end

include("schedule.jl")
include("objects.jl")
include("fingerprint.jl")
include("snapshot.jl")
include("state.jl")
include("effects.jl")
include("journal.jl")
include("unseen_calls.jl")
include("loop.jl")
include("ledger.jl")
include("leftovers.jl")
include("first_run.jl")
include("replay.jl")
include("hand_over.jl")
include("checkpointed.jl")
include("inner_gradient.jl")

end
