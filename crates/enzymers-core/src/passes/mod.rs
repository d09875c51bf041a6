//! Passes that edit LLVM IR in place. `docs/passes.md` is their manual.
//!
//! Each of our own passes plans all of its edits before it makes one, so an error leaves the module untouched.

mod convention;
mod diagnostic;
mod pipeline;
mod preserve;

pub use convention::{Convention, fixup_batched, fixup_julia};
pub use pipeline::{Pipeline, run, run_with_types};
pub use preserve::{Phase, preserve};

use crate::Diagnostic;

/// What a pass that succeeded did.
#[derive(Clone, Default, Debug)]
pub struct Outcome {
    pub changed: bool,
    pub warnings: Vec<Diagnostic>,
}

type Result<T> = std::result::Result<T, Diagnostic>;

/// Reads a number that is written with digits only.
fn decimal<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}
