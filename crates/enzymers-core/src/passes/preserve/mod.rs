//! `preserve-nvvm` and `preserve-nvvm-end`: keep the functions that have a special meaning recognisable from before
//! optimisation until after differentiation.
//!
//! A front end *registers* a rule, an inactive function or a mathematical name by an annotation or by a global with a
//! reserved name. The begin phase turns each registration into a *mark*, which is an attribute or metadata on the
//! function, and [pins](pinning) the function so that LLVM neither inlines nor deletes it:
//!
//! ```text
//! @__enzyme_inactivefn = global ptr @f
//! define internal double @f(double)        =>      define double @f(double) noinline "enzyme_inactive" "prev_linkage"=...
//! ```
//!
//! The end phase releases the pins. The names are Enzyme's, and the passes apply to every target, not only to NVVM.

mod annotations;
mod by_value;
mod constants;
mod device;
mod library;
mod marks;
mod pinning;
mod registrations;
mod used;

use super::{Outcome, Result};
use crate::llvm::Module;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Phase {
    /// `pin_rules` says whether functions with registered derivatives, and those rules, are pinned.
    Begin {
        pin_rules: bool,
    },
    End,
    /// The end phase before link-time optimisation, which restores linkage only.
    PreLink,
}

pub fn preserve(module: &Module, phase: Phase) -> Result<Outcome> {
    let mut edits = Vec::new();
    if let Phase::Begin { .. } = phase {
        annotations::plan(module, &mut edits)?;
        registrations::plan_fortran_calls(module, &mut edits)?;
        registrations::plan_globals(module, &mut edits)?;
        device::plan(module, &mut edits);
        library::plan(module, &mut edits);
    } else {
        registrations::plan_globals(module, &mut edits)?;
        pinning::plan_release(module, phase, &mut edits)?;
    }
    Ok(marks::apply(module, phase, edits))
}
