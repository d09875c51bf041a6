"""
Making, clearing, comparing and checking shadows, which are values with the structure of an object and with
derivatives in place of its floats. It knows nothing of IR or of sweeps.
"""
module Shadows

using ..Errors, ..Compat, ..Layouts, ..Annotations
import ..Annotations: make_zero

export CheckShadow, EachPart, FloatParts, Outline, SavedObjects, Scope, SHADOW_HINT, Visitor, Walk, Watched, add_inline
export borrow_tables!, check_part, check_shadow, check_unchanged, clear!, clear_inline!, clear_part!, copy_contents!
export copy_entries!, copy_floats, each_float, each_float_address, each_hidden_alias, filled_slots, find_boxes
export float_parts, foreign_copy, foreign_outline, has_immutable_floats, has_many_parts, has_only_boxes, in_host_memory
export is_unchanged, make_zero!, may_have_tables, may_reach, may_reach_pointers, move_floats!
export mutable_objects, outline, overlaps, own_header, pinned, rebox, refuse_overlap, refuse_part_type, refuse_shared
export remake_zero!, require_same, restore_links!, restore_structure!, return_tables!, rewrite, same_offset
export save_object!, save_objects, save_structure, saved_contents, schedule_visit!, shares_memory, substitute
export transfer_floats!, type_outline, update_tables!, users_zero, visit, visit_box, walk, walk_object, with_copy
export PartIndex, check_shared, find_part!, has_changed, has_other_floats, hash_parts!, index_parts!
export is_quick_to_compare, is_unrolled, run_walk, with_store_checks
export is_foreign, may_hold, may_reach_lists, with_own_tables, with_tables_of, zero_inline, zero_shadow

# Functions with methods in several files.
function reach end
function scope end
function substitute end
function visit end
function visit_box end

include("parts.jl")
include("walk.jl")
include("inline.jl")
include("pinned.jl")
include("foreign.jl")
include("rewrite.jl")
include("floats.jl")
include("check.jl")
include("zero.jl")
include("tables.jl")
include("structure.jl")
include("overlap.jl")
include("part_index.jl")
include("shared_stores.jl")
include("reachable.jl")

end
