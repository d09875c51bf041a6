//! Scalar replacement for reversed stencils: turns additions that scatter to neighbours into one addition for each
//! element.
//!
//! A loop that loads `u[i-1]`, `u[i]` and `u[i+1]` adds to three neighbours in reverse, so each iteration depends on
//! the one before through memory. Here the partial sums are kept in registers, which rotate, until the loop has passed
//! their element:
//!
//! ```text
//! for i = n down to 1               for i = n down to 1
//!     du[i+1] += a                      du[i+1] += s0 + a
//!     du[i]   += b          =>          s0 = s1 + b
//!     du[i-1] += c                      s1 = c
//!                                   du[1] += s0; du[0] += s1
//! ```
//!
//! LLVM vectorises such recurrences. An element that all iterations load is the case with stride zero, and its sum
//! stays in a register until the loop ends.
//!
//! This is right only if the loop does not read or clear an adjoint whose sum is still in a register. The caller makes
//! sure of that, by run-time tests if need be. Only loads that every iteration makes take part.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    adjoints::sum,
    affine::{Affine, Extent},
    lookup::Lookup,
    privatize::PrivateBuffers,
    references::{Effect, Reference, ReferenceGroup},
};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Builder, Inst, Value},
    llvm::Type,
};

/// The most iterations that a partial sum is carried through.
const WIDEST_STENCIL: i64 = 8;

/// Loads at constant distances from each other along one array, or of one fixed element.
struct Stencil {
    /// The address of the neighbour whose sum is complete in this iteration, because no later one adds to it.
    leader: Affine,
    ty: Type,
    access: Access,
    /// Slots for the sums of the leader and of each neighbour behind it.
    sums: Vec<Value>,
}

#[derive(Default)]
pub struct Gather {
    stencils: Vec<Stencil>,
    /// For each load: its stencil, and how many iterations it is behind the leader.
    members: FxHashMap<Inst, (usize, usize)>,
}

impl Gather {
    /// Finds the stencils among the loads that every iteration makes. `may_wait` says which spans may have their
    /// additions delayed.
    pub fn find(references: &[Reference], builder: &mut Builder, may_wait: impl Fn(&Extent) -> bool) -> Self {
        let mut groups: BTreeMap<(Affine, i64), Vec<(i64, &Reference)>> = BTreeMap::new();
        let loads = references.iter().filter(|reference| reference.effect == Effect::Adds && reference.is_certain);
        for load in loads.filter(|load| load.ty.vector_length().is_none()) {
            if let Some(Extent { start, size, .. }) = load.span.as_ref().filter(|span| may_wait(span)) {
                let steps = start.constant.checked_div_euclid(start.stride).unwrap_or(0);
                let group = start.with_constant(start.constant - steps * start.stride);
                groups.entry((group, *size)).or_default().push((steps, load));
            }
        }
        let mut gather = Self::default();
        for ((group, size), mut loads) in groups {
            loads.sort_by_key(|load| load.0);
            let ((first, sample), (last, _)) = (loads[0], loads[loads.len() - 1]);
            let is_stencil = group.stride == 0 || (1..=WIDEST_STENCIL).contains(&(last - first));
            if is_stencil && loads.iter().all(|load| load.1.ty == sample.ty) {
                let stencil = gather.stencils.len();
                gather
                    .members
                    .extend(loads.iter().map(|&(steps, load)| (load.inst, (stencil, (last - steps) as usize))));
                gather.stencils.push(Stencil {
                    leader: group.with_constant(group.constant + last * group.stride),
                    ty: sample.ty,
                    access: sample.access.part(size as u64),
                    sums: (first..=last).map(|_| builder.alloca(sample.ty, true)).collect(),
                });
            }
        }
        gather
    }

    pub fn is_empty(&self) -> bool {
        self.stencils.is_empty()
    }

    /// The pairs that must be apart, so that the loop reads no adjoint whose sum is still in a register.
    pub fn conflicts(&self, groups: &[ReferenceGroup]) -> Option<Vec<(Extent, Extent)>> {
        let waits =
            |one: &Reference, other: &Reference| self.members.contains_key(&one.inst) && one.conflicts_with(other);
        let pairs = groups.iter().flat_map(|one| groups.iter().map(move |other| (one, other)));
        let pairs = pairs.filter(|(one, other)| one.any_pair(other, waits));
        pairs.map(|(one, other)| one.spans_with(other)).collect()
    }

    /// Whether the loop still accesses memory for this reference. For a stencil's loads, that is so only for a leader
    /// that moves.
    pub fn keeps(&self, reference: &Reference) -> bool {
        self.members
            .get(&reference.inst)
            .is_none_or(|&(stencil, behind)| behind == 0 && self.stencils[stencil].leader.stride != 0)
    }

    /// Takes over the adjoint of a load, if that belongs to a stencil.
    pub fn defer(&self, builder: &mut Builder, load: Inst, adjoint: Value) -> bool {
        let Some(&(stencil, behind)) = self.members.get(&load) else { return false };
        let (slot, access) = (self.stencils[stencil].sums[behind], Access::new(AliasClass::Stack, 8));
        let earlier = builder.load(builder.ty(adjoint), slot, access);
        let total = sum(builder, earlier, adjoint);
        builder.store(total, slot, access);
        true
    }

    /// Ends an iteration: adds each leader's sum to memory, and moves the others up.
    pub fn advance(
        &self,
        builder: &mut Builder,
        lookup: &mut Lookup,
        id: Loop,
        privatized: &PrivateBuffers,
        counter: Value,
    ) {
        for stencil in self.stencils.iter().filter(|stencil| stencil.leader.stride != 0) {
            let address = privatized.address(builder, &stencil.leader, counter);
            let address = address.unwrap_or_else(|| stencil.leader.at(builder, lookup, id, counter, 0));
            stencil.retire(builder, address);
        }
    }

    /// Adds what is left after the last iteration.
    pub fn finish(&self, builder: &mut Builder, lookup: &mut Lookup, id: Loop) {
        for stencil in &self.stencils {
            for behind in usize::from(stencil.leader.stride != 0)..stencil.sums.len() {
                let counter = builder.word(-(behind as i64));
                let address = stencil.leader.at(builder, lookup, id, counter, 0);
                stencil.retire(builder, address);
            }
        }
    }
}

impl Stencil {
    fn retire(&self, builder: &mut Builder, address: Value) {
        let access = Access::new(AliasClass::Stack, 8);
        let mut sums: Vec<Value> = self.sums.iter().map(|&slot| builder.load(self.ty, slot, access)).collect();
        let earlier = builder.load(self.ty, address, self.access);
        let total = sum(builder, earlier, sums[0]);
        builder.store(total, address, self.access);
        sums.push(builder.zero(self.ty));
        for (&slot, &moved) in self.sums.iter().zip(&sums[1..]) {
            builder.store(moved, slot, access);
        }
    }
}
