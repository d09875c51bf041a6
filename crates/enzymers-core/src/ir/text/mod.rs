//! The text form of the IR, for logs and tests.
//!
//! ```text
//! f0 = function square_root(v0: ptr) -> [double]
//! b0:
//!   v1: double = load.elements v0 !align=4
//!   v2: double = call @llvm.sqrt.f64 v1
//!   v3: i1 = fcmp.olt v2, double 1.000000e+00
//!   branch v3 -> [b1, b2]
//! b1:
//!   jump -> [b2]
//! b2:
//!   v4: double = phi [b0, b1] v2, double 0.000000e+00
//!   return v4
//!
//! declare double @llvm.sqrt.f64(double)
//! ```
//!
//! An instruction has its results, its operation, its arguments, its targets and its `!flags`, in that order. A `*`
//! before it and a `; comment` after it are ignored. Types and constants are LLVM's. So is every line outside a
//! function: those lines declare what the functions refer to. A declaration with the name of a function is its origin.
//!
//! The text has all that analyses and passes decide by. It lacks what only lowering copies from the original
//! LLVM instructions: source positions, the attributes of calls, and facts about loaded values.

mod names;
mod parse;
mod print;

pub use parse::parse;
pub use print::{Listing, Place};
