//! Turns the scattered additions of a reversed stencil into one for each element.
//!
//! A loop that reads `u[i-1]`, `u[i]` and `u[i+1]` adds to three neighbours in reverse, so each
//! iteration waits for the last. Here the partial sums stay in registers until the loop has passed
//! their element, and the loop vectorises. The sum for an element that all iterations read stays there to
//! the end. That is only right if the loop does not also read those elements' adjoints.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    adjoints::sum,
    affine::{Affine, Extent},
    detour::Detours,
    lookup::Lookup,
    touches::{Effect, Row, Touch},
};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Builder, Inst, Value},
    llvm::Type,
};

/// The most iterations that a partial sum is carried through.
const WIDEST_STENCIL: i64 = 8;

/// Loads from one row of neighbours, or from one element.
struct Stencil {
    /// The address of the neighbour that the reversed loop leaves first.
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
    /// Finds the stencils among the loads that every iteration makes and that `may_wait`.
    pub fn find(touches: &[Touch], builder: &mut Builder, may_wait: impl Fn(&Extent) -> bool) -> Self {
        let mut rows: BTreeMap<(Affine, i64), Vec<(i64, &Touch)>> = BTreeMap::new();
        let loads = touches.iter().filter(|touch| touch.effect == Effect::Adds && touch.is_certain);
        for load in loads.filter(|load| load.ty.vector_length().is_none()) {
            if let Some(Extent { start, size, .. }) = load.span.as_ref().filter(|span| may_wait(span)) {
                let steps = start.constant.checked_div_euclid(start.stride).unwrap_or(0);
                let row = start.with_constant(start.constant - steps * start.stride);
                rows.entry((row, *size)).or_default().push((steps, load));
            }
        }
        let mut gather = Self::default();
        for ((row, size), mut loads) in rows {
            loads.sort_by_key(|load| load.0);
            let ((first, sample), (last, _)) = (loads[0], loads[loads.len() - 1]);
            let is_stencil = row.stride == 0 || (1..=WIDEST_STENCIL).contains(&(last - first));
            if is_stencil && loads.iter().all(|load| load.1.ty == sample.ty) {
                let stencil = gather.stencils.len();
                gather
                    .members
                    .extend(loads.iter().map(|&(steps, load)| (load.inst, (stencil, (last - steps) as usize))));
                gather.stencils.push(Stencil {
                    leader: row.with_constant(row.constant + last * row.stride),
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
    pub fn conflicts(&self, rows: &[Row]) -> Option<Vec<(Extent, Extent)>> {
        let waits = |one: &Touch, other: &Touch| self.members.contains_key(&one.inst) && one.conflicts_with(other);
        let pairs = rows.iter().flat_map(|one| rows.iter().map(move |other| (one, other)));
        let pairs = pairs.filter(|(one, other)| one.any_pair(other, waits));
        pairs.map(|(one, other)| one.spans_with(other)).collect()
    }

    /// Whether the loop still adds to memory at this touch's address.
    pub fn keeps(&self, touch: &Touch) -> bool {
        self.members
            .get(&touch.inst)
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
    pub fn advance(&self, builder: &mut Builder, lookup: &mut Lookup, id: Loop, detours: &Detours, counter: Value) {
        for stencil in self.stencils.iter().filter(|stencil| stencil.leader.stride != 0) {
            let address = detours.address(builder, &stencil.leader, counter);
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
        self.sums.iter().zip(&sums[1..]).for_each(|(&slot, &moved)| builder.store(moved, slot, access));
    }
}
