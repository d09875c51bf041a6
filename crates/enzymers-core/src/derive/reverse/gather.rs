//! Turns the scattered additions of a reversed stencil into one for each element.
//!
//! A loop that reads `u[i-1]`, `u[i]` and `u[i+1]` adds to three neighbours in reverse, so each
//! iteration waits for the last. Here the partial sums stay in registers until the loop has passed
//! their element, and the loop vectorises. That is only right if it does not also read those
//! elements' adjoints, which is tested once before it starts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    adjoints::sum,
    affine::{Addresses, Affine, Span},
    control::Step,
    lookup::Lookup,
};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Builder, Inst, Op, Value},
    llvm::Type,
};

/// The most iterations that a partial sum is carried through.
const WIDEST_STENCIL: i64 = 8;

/// Loads from one row of neighbours.
struct Stencil {
    /// The address of the neighbour that the reversed loop leaves first.
    leader: Affine,
    ty: Type,
    access: Access,
    /// Slots for the sums of the leader and of each neighbour behind it.
    sums: Vec<Value>,
    width: usize,
}

pub struct Gather {
    id: Loop,
    stencils: Vec<Stencil>,
    /// For each load: its stencil, and how many iterations it is behind the leader.
    members: FxHashMap<Inst, (usize, usize)>,
    stores: Vec<Span>,
}

impl Gather {
    /// Finds the stencils of a loop without branches or calls.
    pub fn find(addresses: Addresses, lookup: &Lookup, builder: &mut Builder) -> Option<Self> {
        let Addresses { subject, control, id, .. } = addresses;
        subject.accumulator.is_plain().then_some(())?;
        let function = subject.function();
        let mut rows: BTreeMap<(Affine, u64), Vec<(i64, Inst)>> = BTreeMap::new();
        let mut gather = Self { id, stencils: Vec::new(), members: FxHashMap::default(), stores: Vec::new() };
        for (block, step) in control.steps.iter().filter(|step| subject.loops.contains(id, step.0)) {
            if !matches!(step, Step::Edges { selector: None, .. } | Step::Skip(_) | Step::Repeat(_)) {
                return None;
            }
            for &inst in function.blocks[*block].iter().filter(|&&inst| subject.is_reversed(inst)) {
                let data = &function[inst];
                match data.op {
                    Op::Call(_) | Op::AtomicAdd(_) | Op::ReverseBoxed => return None,
                    Op::Store(_) => gather.stores.push(Span {
                        start: addresses.of(lookup, data.args[1])?,
                        size: builder.size_of(function.ty(data.args[0])) as i64,
                    }),
                    Op::Load(_) if function.ty(data.result()).vector_length().is_none() => {
                        if let Some(address) = addresses.of(lookup, data.args[0]).filter(|address| address.stride != 0)
                        {
                            let (steps, constant) = (
                                address.constant.div_euclid(address.stride),
                                address.constant.rem_euclid(address.stride),
                            );
                            let key = (address.with_constant(constant), builder.size_of(function.ty(data.result())));
                            rows.entry(key).or_default().push((steps, inst));
                        }
                    }
                    _ => {}
                }
            }
        }
        for ((row, _), loads) in rows {
            let (first, last) = (loads.iter().map(|load| load.0).min()?, loads.iter().map(|load| load.0).max()?);
            let is_updated = gather.stores.iter().any(|store| store.start.base == row.base);
            let sample = &function[loads[0].1];
            if let (Op::Load(access), 1..=WIDEST_STENCIL, false) = (&sample.op, last - first, is_updated) {
                gather.members.extend(
                    loads.iter().map(|&(steps, load)| (load, (gather.stencils.len(), (last - steps) as usize))),
                );
                let (ty, width) = (function.ty(sample.result()), (last - first) as usize);
                let leader = row.with_constant(row.constant + last * row.stride);
                let sums = (0..=width).map(|_| builder.alloca(ty, true)).collect();
                gather.stencils.push(Stencil { leader, ty, access: access.part(builder.size_of(ty)), sums, width });
            }
        }
        let space = |address: &Affine| address.base.and_then(|base| function.address_space(base));
        let comparable = gather
            .stencils
            .iter()
            .all(|stencil| gather.stores.iter().all(|store| space(&store.start) == space(&stencil.leader)));
        (comparable && !gather.stencils.is_empty()).then_some(gather)
    }

    /// The pairs that must be apart, so that no store of the loop is among the elements of a stencil.
    pub fn conflicts(&self, builder: &Builder) -> Vec<(Span, Span)> {
        let span = |stencil: &Stencil| {
            let (leader, reach) = (&stencil.leader, stencil.width as i64 * stencil.leader.stride);
            let start = leader.with_constant(leader.constant - reach.max(0));
            Span { start, size: reach.abs() + builder.size_of(stencil.ty) as i64 }
        };
        self.stencils
            .iter()
            .flat_map(|stencil| self.stores.iter().map(|store| (span(stencil), store.clone())))
            .collect()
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
    pub fn advance(&self, builder: &mut Builder, lookup: &mut Lookup, counter: Value) {
        self.stencils.iter().for_each(|stencil| self.retire(builder, lookup, stencil, counter));
    }

    /// Adds what is left after the last iteration.
    pub fn finish(&self, builder: &mut Builder, lookup: &mut Lookup) {
        for stencil in &self.stencils {
            for behind in 1..=stencil.width as i64 {
                let counter = builder.word(-behind);
                self.retire(builder, lookup, stencil, counter);
            }
        }
    }

    fn retire(&self, builder: &mut Builder, lookup: &mut Lookup, stencil: &Stencil, counter: Value) {
        let access = Access::new(AliasClass::Stack, 8);
        let mut sums: Vec<Value> = stencil.sums.iter().map(|&slot| builder.load(stencil.ty, slot, access)).collect();
        let address = stencil.leader.at(builder, lookup, self.id, counter, 0);
        let earlier = builder.load(stencil.ty, address, stencil.access);
        let total = sum(builder, earlier, sums[0]);
        builder.store(total, address, stencil.access);
        sums.push(builder.zero(stencil.ty));
        stencil.sums.iter().zip(&sums[1..]).for_each(|(&slot, &moved)| builder.store(moved, slot, access));
    }
}
