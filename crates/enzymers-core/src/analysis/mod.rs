//! Analyses of the IR. None of them changes what a function computes.
//!
//! | Question | Modules |
//! |---|---|
//! | What is the shape of the loops? | `loops`, `induction` |
//! | Which bytes of memory are floats? | `types`, `bytes`, `float_bits` |
//! | Which pointers may alias? | `memory`, `memory_graph` |
//! | What may be overwritten before the reverse sweep? | `effects`, `later_writes`, `ages`, `initializers` |
//! | What has a derivative? | `activity`, `flow` |
//! | Where does the chain rule need help? | `ties`, `differences`, `infinities` |
//!
//! Most of them look only at the blocks from which a function can return. The other blocks end in a throw, so nothing
//! that they compute needs a derivative.

mod activity;
mod ages;
mod bytes;
mod differences;
mod effects;
mod float_bits;
mod flow;
mod induction;
mod infinities;
mod initializers;
mod later_writes;
mod lookups;
mod loops;
mod memory;
mod memory_graph;
mod new_objects;
mod rules;
mod ties;
mod types;

pub use activity::{Activity, Instance, InstanceId, Seeds};
pub use bytes::{Byte, TypeTable};
pub use differences::Differences;
pub use effects::{Effects, Writes, has_outside_effects, writes_no_floats, writes_nothing};
pub use float_bits::{FloatBits, is_bit_cast, is_funnel_shift};
pub use induction::{Induction, constant_trip_count, inductions, last_iteration};
pub use infinities::{Guard, find_guards, is_positive};
pub use loops::{Loop, LoopData, Loops};
pub use memory::{BoxedCall, Memory, constant_table};
pub use rules::RuleCall;
pub use ties::{Tests, TieBreak, find_tie_breaks};
pub use types::{Storage, Types, declared_layout};
