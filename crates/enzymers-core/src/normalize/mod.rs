//! Rewrites that keep what a function computes and give the later stages fewer cases.

mod bulk;
mod exceptions;
mod int_pointers;
mod loop_exits;
mod pointer_phis;
mod reductions;
mod retype;
mod typed_access;

pub use bulk::COPY_HELPER;
pub use exceptions::make_exceptions_explicit;
pub use int_pointers::trace_int_pointers;
pub use loop_exits::{merge_loop_exits, merge_returns};
pub use pointer_phis::split_pointer_phis;
pub use retype::retype;
