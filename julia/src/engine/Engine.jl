"""
Compiles a derivative and runs its sweeps. Also holds the runtime that the generated code calls: the tape, run-time
dispatch, rules, tasks and exceptions. It works on values and shadows, and leaves the user's interface to `API`.
"""
module Engine

using Random: Xoshiro, default_rng
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Native, ..Overlays, ..Frontend
using ..EnzymeRules: EnzymeRules, AugmentedReturn, FwdConfig, RevConfig, by_lane, needs_shadow
import ..Errors: refuse
import ..Annotations: batch_size, levels_of
import ..Shadows: reach, scope, substitute, visit
import ..Frontend: note_bytes!, note_handed!, note_output!, note_signal!, note_store!, note_wait!

export BoxedSite, BoxList, Job, Nesting, Operands, Recording, ROUNDING_ERRORS, SPLIT_FORWARD, Suspended, Tally
export Tape, acquire_tape, adjoint_lanes, applies, augmented_sweep, call_first, constant_result, derivative_ir
export copy_arrays!
export derived, drop_idle_tapes, empty_in_place!, error_sweep, forward_sweep, generic_call, grow_bytes!, grow_objects!
export inside, is_inactive, is_recording, lanewise, other_rule, pick, primitive_call, propagates_nans, push_sweep
export record_sweep, release_tape, reset!, result_type, reverse_of, reverse_sweep, reverse_sweeps, rule_signature
export run_pullback, run_sweeps, seed!, selected, set_tape_limit!, shadow_table, unguarded_site, unmeasured
export LoopSite, Review, TaskOrder, budget, bytes_so_far, clear_stacks!, close!, complete_shadows!, exchange_stacks!
export free_stacks!, hand_over, note_loop!, obstacle_of, park_stacks!, own_size, reach_floor!, refill!, review!
export show_progress!, tape_size, trim_stack!, update_shadows, used_bytes, work_left
export StoreLog, Touch, changed_fields, changed_positions, exposed_slots, is_touched, note_slots!, touches_at
export with_generator, with_tally
export Shared, add_adjoint!, box_list, finish_components, prepare_nesting!, start_nested

# Functions with methods in several files.
function applies end
function is_reversed end
function propagates_nans end
function reverse_of end
function takes_constant_function end
function watched_call end

include("sweeps/root.jl")
include("rules/callee.jl")
include("calls/operands.jl")

include("tape/shared.jl")
include("tape/recorded_call.jl")
include("tape/account.jl")
include("tape/tape.jl")
include("tape/size.jl")
include("tape/stacks.jl")
include("tape/progress.jl")
include("tape/copies.jl")
include("tape/pages.jl")
include("tape/temporary.jl")
include("tape/deferred.jl")

include("sweeps/compile.jl")
include("sweeps/constant_search.jl")
include("sweeps/shared_memory.jl")
include("sweeps/call.jl")
include("sweeps/launch.jl")
include("sweeps/sweeps.jl")
include("sweeps/split_forward.jl")

include("calls/sites.jl")
include("calls/inline_cache.jl")
include("calls/propagation.jl")
include("calls/places.jl")
include("calls/apply.jl")
include("calls/long_tuples.jl")
include("calls/exceptions.jl")
include("calls/dispatch.jl")
include("calls/builtins.jl")
include("calls/primitives.jl")
include("calls/identity_tables.jl")
include("tape/tally.jl")

include("inactive/unknown_derivatives.jl")
include("inactive/poles.jl")
include("inactive/constancy.jl")
include("inactive/shortcuts.jl")
include("inactive/matches.jl")
include("inactive/stores.jl")
include("inactive/changes.jl")
include("inactive/unseen_stores.jl")
include("inactive/watched.jl")
include("inactive/solvers.jl")
include("inactive/recorded_changes.jl")
include("inactive/caches.jl")
include("inactive/aliases.jl")
include("inactive/stored_names.jl")
include("inactive/dispatched_writes.jl")
include("sweeps/shared_stores.jl")

include("rules/arguments.jl")
include("rules/without_value.jl")
include("rules/poles.jl")
include("rules/run.jl")
include("rules/boxes.jl")
include("rules/reverse.jl")
include("rules/results.jl")
include("rules/shared_constants.jl")
include("rules/exceptions.jl")
include("rules/adapted.jl")
include("rules/choice.jl")
include("rules/frame.jl")
include("rules/typed.jl")

include("tasks/tasks.jl")
include("tasks/turns.jl")
include("tasks/synchronisation.jl")
include("tasks/foreign.jl")
include("tasks/shared_constants.jl")

include("nested/sweeps.jl")
include("nested/calls.jl")
include("nested/rules.jl")

# Last, because the generator of a generated function can call only the methods that were defined before it.
include("sweeps/generate.jl")

end
