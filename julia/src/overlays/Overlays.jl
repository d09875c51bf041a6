"""
The tables that say which of Base's calls are not differentiated through their own code, and the markers that
such code is written with. Each table is a generic function, so that a package can add to it. The front end
never calls these functions: it looks their methods up.
"""
module Overlays

using Random: Random, MersenneTwister
using ..Errors, ..Compat, ..Layouts, ..Annotations
using ..EnzymeRules: EnzymeRules

export CHECKS_STRUCTURE, Detached, Formatting, Guess, Threshold, INSPECTING_BUILTINS, LibraryFunction, Lookup
export MOST_GUESSED_ARGUMENTS, OPAQUE_FIELD, Output, PatternFlag, Query, Refusal, RuleFamily, RuleMarker, TYPE_PARAMETER
export ValueError, Watch, c_function, call_inactive, call_observed, call_primitive, call_reading, call_watched
export call_with_slopes, can_vary, check_constant, check_elements, check_field_test, check_lookup, constant_field
export copy_elements!, cut, evaluate, field_at, give_up_lock, graft, graft_parts, has_acquired
export has_derivative, has_waited, held_locks, ignore_derivatives, is_active_zero, is_constant, is_first_use
export is_matrix_library, is_predicate, map_floats, math_name, may_see_patterns, note_new_entry, original, overlay
export overlay_within, pause, perform_output, read_element, read_global, read_member, release_locks, require_constant
export rule_family, shows_its_floats, skips_by_value, source_name, splat_new, step_part, take_lock, try_lock
export update_global!, will_release, within_autodiff, wraps_iszero, write_element!, write_global!, write_member!
export CFunction, call_declared_inactive, call_rarely, call_rooted, derivative_order, early_overlay, will_write
export Reach, WRITES_ARGUMENTS, WRITES_GLOBALS, WRITES_NOTHING
export AbstractJournal, Once, UnseenCall, current_journal, forbid_replay!, note_effect, notice, notice!, run_once
export run_unseen, with_journal
export Box, Fused, Known, read_again
export Solving, absorb, activate!, call_solver, cut_bits, pole, ranks_first_higher

# Functions with methods in several files.
function overlay_within end

include("markers.jl")
include("operands.jl")
include("effects.jl")
include("sources.jl")
include("device_marks.jl")
include("exact_values.jl")
include("math.jl")
include("inactive.jl")
include("base.jl")
include("order.jl")
include("primitives.jl")
include("tasks.jl")
include("caches.jl")
include("unions.jl")
include("streams.jl")
include("complex.jl")
include("ranges.jl")
include("guesses.jl")
include("fusion.jl")
include("scalar_rules.jl")
include("equalities.jl")
include("patterns.jl")

end
