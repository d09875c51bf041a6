//! Takes the slope of a sine from the cosine that the function computes anyway, and the other way round.
//!
//! Rotations and `cis` compute both of one angle. Each is then the other's *complement*. LLVM cannot share those calls
//! with the ones in the slopes, which go to another library or are in the other sweep.
//!
//! ```text
//! s = sin x       =>      s  = sin x
//! ...                     c  = cos x
//! c = cos x               ds = scale dx, c
//!                         ...
//!                         dc = scale dx, -s
//! ```
//!
//! The later call moves up within its block. It cannot throw there, since the earlier one has accepted the same angle.

use rustc_hash::FxHashMap;

use super::Linearizer;
use crate::ir::{Function, Inst, Math, Value};

/// The complement of each sine and cosine that has one in its block.
pub(super) fn find(function: &Function) -> FxHashMap<Value, Inst> {
    let mut complements = FxHashMap::default();
    for insts in function.blocks.values() {
        let mut earlier: FxHashMap<&[Value], Vec<(Math, Inst)>> = FxHashMap::default();
        for &inst in insts {
            let (own, wanted) = match Math::of_op(&function[inst].op) {
                Some(own @ Math::Sin(angle)) => (own, Math::Cos(angle)),
                Some(own @ Math::Cos(angle)) => (own, Math::Sin(angle)),
                _ => continue,
            };
            let calls = earlier.entry(&function[inst].args[..]).or_default();
            if let Some(&(_, other)) = calls.iter().find(|call| call.0 == wanted) {
                complements.insert(function[inst].result(), other);
                complements.entry(function[other].result()).or_insert(inst);
            }
            calls.push((own, inst));
        }
    }
    complements
}

impl Linearizer<'_, '_, '_> {
    /// The complement of this result, which is computed now if the function has not come to it yet.
    pub(super) fn complement(&mut self, result: Value) -> Option<Value> {
        let other = *self.complements.get(&result)?;
        if !self.is_computed_early(other) {
            let origin = self.builder.origin;
            self.copy_primal(other);
            self.builder.origin = origin;
        }
        Some(self.primal(self.source[other].result()))
    }

    pub(super) fn is_computed_early(&self, inst: Inst) -> bool {
        let is_ready = |result: &Value| self.complements.contains_key(result) && self.primals[*result].is_some();
        self.source[inst].results.first().is_some_and(is_ready)
    }
}
