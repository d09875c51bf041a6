//! Loop-invariance analysis for the tape: finds the outermost scope in whose record each value can be stored.
//!
//! A value that does not change in a loop is taped once, in the record of the scope around that loop, even if its
//! instruction is inside:
//!
//! ```text
//! for i
//!     for j
//!         c = load scale[i]        not written in the j loop, so taped once for each i
//!         x = load a[j]            taped in each iteration of j
//! ```
//!
//! A pure instruction is invariant in a loop if its operands are. A load is if its address is, and [the loop does not
//! write its memory](crate::ir::Access::invariant_loops). The instruction itself is not moved.

use cranelift_entity::SecondaryMap;

use super::{Subject, record::Scope};
use crate::ir::{InstData, Op, Value};

pub struct TapeScopes(SecondaryMap<Value, Scope>);

impl TapeScopes {
    pub fn find(subject: &Subject) -> Self {
        let (function, loops) = (subject.function(), &subject.loops);
        let mut tape_scopes = Self(SecondaryMap::new());
        for data in subject.cfg.returning_insts(function).map(|inst| &function[inst]) {
            let around: Vec<_> = loops.around(data.block).collect();
            let of_operands = data.args.iter().map(|&arg| loops.depth(tape_scopes.of(arg)) as usize).max().unwrap_or(0);
            let left = invariant_loops(subject, data).min(around.len().saturating_sub(of_operands));
            for &result in &data.results {
                tape_scopes.0[result] = around.get(left).copied();
            }
        }
        tape_scopes
    }

    pub fn of(&self, value: Value) -> Scope {
        self.0[value]
    }

    pub fn set(&mut self, value: Value, scope: Scope) {
        self.0[value] = scope;
    }
}

/// The number of enclosing loops, from the innermost, in which an instruction gives the same result for the same
/// operands.
fn invariant_loops(subject: &Subject, data: &InstData) -> usize {
    let Some(own) = subject.loops.of_block[data.block] else { return 0 };
    // A float that not every iteration computes stays in its loop. Keeping its last result would prevent vectorisation.
    // A loop that loads an array's size or address under a condition is not vectorised anyway.
    let is_structure = || subject.tape.can_grow && data.results.iter().all(|&it| !subject.function().ty(it).is_float());
    match data.op {
        _ if !subject.cfg.dominates(data.block, subject.loops.all[own].latch) && !is_structure() => 0,
        Op::Load(access) => access.invariant_loops.into(),
        ref op if op.is_pure() => usize::MAX,
        _ => 0,
    }
}
