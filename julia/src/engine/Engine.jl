"""
Compiles a derivative and runs its sweeps, and holds all that the generated code calls: the tape, calls by
run-time dispatch, rules, tasks and exceptions. It knows values and shadows, and nothing of how a user asks for them.
"""
module Engine

using Random: default_rng
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Native, ..Overlays, ..Frontend
using ..EnzymeRules: EnzymeRules, AugmentedReturn, FwdConfig, RevConfig, by_lane, needs_shadow
import ..Errors: refuse
import ..Annotations: batch_size, levels_of
import ..Shadows: scope, visit
import ..Overlays: require_constant

export Box, BoxedSite, BoxList, Job, Nesting, Operands, RecordedSite, Recording, ROUNDING_ERRORS, Suspended, TALLY
export Tally, Tape, acquire_tape, add_inline, adjoint_lanes, applies, augmented_sweep, call_first, constant_result
export derivative_ir, derived, drop_idle_tapes, each_operand, empty_in_place!, error_sweep, forward_sweep
export generic_call, grow_bytes!, grow_objects!, inside, is_inactive, other_rule, pick, primitive_call
export propagates_nans, push_sweep, rearranged, record_primitive, record_sweep, release_tape, reset!, result_type
export reverse_of, reverse_sweep, reverse_sweeps, rule_signature, run_sweeps, seed!, set_tape_limit!, shadow_table
export unmeasured

include("sweeps/root.jl")

include("tape/shared.jl")
include("tape/tape.jl")
include("tape/size.jl")
include("tape/temporary.jl")

include("calls/seen_calls.jl")
include("calls/dynamic.jl")
include("calls/exceptions.jl")
include("calls/dispatch.jl")
include("calls/builtins.jl")
include("calls/primitives.jl")
include("calls/recorded.jl")
include("tape/tally.jl")

include("inactive/unknown_derivatives.jl")
include("inactive/constancy.jl")
include("inactive/changes.jl")
include("inactive/watched.jl")
include("inactive/caches.jl")

include("rules/rules.jl")
include("rules/results.jl")
include("rules/adapted.jl")
include("rules/choice.jl")

include("tasks/tasks.jl")
include("tasks/turns.jl")
include("tasks/foreign.jl")

include("sweeps/compile.jl")
include("sweeps/shared_memory.jl")
include("sweeps/call.jl")
include("sweeps/generate.jl")
include("sweeps/sweeps.jl")
include("sweeps/split_forward.jl")

include("nested/sweeps.jl")
include("nested/calls.jl")
include("nested/rules.jl")

end
