//! Rewrites that keep what a function computes, and give the later stages fewer cases.
//!
//! Some run before LLVM simplifies the module, because they need what Julia's code generator left there: `marks`,
//! `masked`, `preserves`, `exceptions`, `retype` and `opaque_values`. The others shape the simplified code for
//! differentiation: `nests`, `long_functions`, `vectorize`, `unswitch`, `loop_exits`, `pointer_phis` and `aliasing`.
//! `float_moves` and `int_pointers` run at both points. `pipeline` has the order.

mod aliasing;
mod bulk;
mod cleanup;
mod clone_loop;
mod exceptions;
mod float_moves;
mod int_pointers;
mod lcssa;
mod long_functions;
mod loop_exits;
mod marks;
mod masked;
mod nests;
mod opaque_values;
mod open_handlers;
mod pointer_phis;
mod preserves;
mod puns;
mod reductions;
mod retype;
mod root;
mod slots;
mod typed_access;
mod unswitch;
mod vectorize;

pub use aliasing::note_aliasing;
pub use cleanup::fill_spill_slots;
pub use clone_loop::{clone_loop, open_loops};
pub use exceptions::make_exceptions_explicit;
pub use float_moves::move_floats_as_floats;
pub use int_pointers::trace_int_pointers;
pub use long_functions::split_long_functions;
pub use loop_exits::{merge_loop_exits, merge_returns};
pub use marks::{must_stay_a_call, prepare_marks, release_rules};
pub use masked::expand_masked_accesses;
pub use nests::mark_nests;
pub use opaque_values::{make_comparisons_opaque, remove_opaque_markers};
pub use open_handlers::up_to_outer_handlers;
pub use pointer_phis::split_pointer_phis;
pub use preserves::use_preserved_objects;
pub use retype::retype;
pub use root::prepare_root;
pub use unswitch::unswitch_broadcasts;
pub use vectorize::vectorize_reductions;
