"""
Making, clearing, comparing and checking shadows, which are values with the structure of an object and with
derivatives in place of its floats. It knows nothing of IR or of sweeps.
"""
module Shadows

using ..Errors, ..Compat, ..Layouts, ..Annotations
import ..Annotations: make_zero

export CheckShadow, EachPart, FloatParts, Outline, SavedObjects, Scope, SHADOW_HINT, Visitor, Walk, Watched, add_inline
export borrow_tables!, check_part, check_shadow, check_unchanged, clear!, clear_part!, copy_contents!, copy_entries!
export copy_floats, each_float, each_float_address, each_hidden_alias, filled_slots, find_boxes, float_parts
export foreign_copy, foreign_outline, has_immutable_floats, has_only_boxes, in_host_memory, is_unchanged, make_zero!
export may_have_tables, may_reach_pointers, memory_keys, move_floats!, mutable_objects, outline, overlaps, own_header
export pinned, rebox, refuse_overlap, refuse_part_type, refuse_shared, remake_zero!, require_same, restore_links!
export restore_structure!, return_tables!, rewrite, same_offset, save_object!, save_objects, save_structure
export saved_contents, schedule_visit!, shares_memory, transfer_floats!, update_tables!, users_zero, visit, visit_box
export walk, walk_object, with_own_tables, with_tables_of, zero_inline, zero_shadow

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
include("reachable.jl")

end
