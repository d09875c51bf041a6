//! `preserve-nvvm` and `preserve-nvvm-end`: turning registrations into marks, and keeping the marked
//! functions whole from before optimisation until after differentiation.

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
