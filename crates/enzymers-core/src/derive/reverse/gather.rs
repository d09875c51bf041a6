//! Turns the scattered additions of a reversed stencil into one for each element.
//!
//! A loop that reads `u[i-1]`, `u[i]` and `u[i+1]` adds to three neighbours in reverse, so each
//! iteration waits for the last. Here the partial sums stay in registers until the loop has passed
//! their element, and the loop vectorises. That is only right if it does not also read those
//! elements' adjoints, which is tested once before it starts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    Subject,
    adjoints::sum,
    control::{Control, Step},
    lookup::Lookup,
};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Builder, Inst, Op, Value},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

/// The most iterations that a partial sum is carried through.
const WIDEST_STENCIL: i64 = 8;
const DEEPEST_ADDRESS: u32 = 16;

/// `base + terms + stride * counter + constant`, where the base and the terms are the same in every iteration.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Affine {
    base: Option<Value>,
    terms: BTreeMap<Value, i64>,
    stride: i64,
    constant: i64,
}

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
    /// Each with its size.
    stores: Vec<(Affine, i64)>,
}

struct Analysis<'a> {
    subject: &'a Subject<'a>,
    control: &'a Control,
    lookup: &'a Lookup<'a>,
    id: Loop,
}

impl Analysis<'_> {
    /// Adds `factor * value` to `sum`.
    fn add(&self, sum: &mut Affine, value: Value, factor: i64, depth: u32) -> Option<()> {
        let (function, value) = (self.subject.function(), self.control.resolve(value));
        if let Some(number) = function.as_int(value) {
            sum.constant = sum.constant.checked_add(number.checked_mul(factor)?)?;
            return Some(());
        }
        if value == self.control.iterations[&self.id].counter {
            sum.stride = sum.stride.checked_add(factor)?;
            return Some(());
        }
        let data = function.definition(value).filter(|_| depth < DEEPEST_ADDRESS);
        let data = data.filter(|_| !self.lookup.is_taped(value));
        let right = data.and_then(|data| function.as_int(*data.args.get(1)?));
        let operands = match (data.map(|data| (&data.op, &data.args[..])), right) {
            (Some((Op::Offset { .. } | Op::Binary(LLVMAdd, _), &[left, right])), _) => {
                vec![(left, factor), (right, factor)]
            }
            (Some((Op::Binary(LLVMSub, _), &[left, right])), _) => vec![(left, factor), (right, factor.checked_neg()?)],
            (Some((Op::Binary(LLVMMul, _), &[left, _])), Some(by)) => vec![(left, factor.checked_mul(by)?)],
            (Some((Op::Binary(LLVMShl, _), &[left, _])), Some(by @ 0..32)) => {
                vec![(left, factor.checked_mul(1 << by)?)]
            }
            _ if !self.lookup.is_invariant(self.id, value) => return None,
            _ if function.ty(value).is_pointer() => return sum.base.replace(value).is_none().then_some(()),
            _ => {
                *sum.terms.entry(value).or_default() += factor;
                return (function.ty(value).int_width() == Some(64)).then_some(());
            }
        };
        operands.into_iter().try_for_each(|(operand, factor)| self.add(sum, operand, factor, depth + 1))
    }

    fn address(&self, address: Value) -> Option<Affine> {
        let mut sum = Affine::default();
        self.add(&mut sum, address, 1, 0)?;
        sum.base.map(|_| sum)
    }
}

impl Gather {
    /// Finds the stencils of a loop without branches or calls.
    pub fn find(
        subject: &Subject,
        control: &Control,
        lookup: &Lookup,
        builder: &mut Builder,
        id: Loop,
    ) -> Option<Self> {
        subject.accumulator.is_plain().then_some(())?;
        let (function, analysis) = (subject.function(), Analysis { subject, control, lookup, id });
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
                    Op::Store(_) => gather
                        .stores
                        .push((analysis.address(data.args[1])?, builder.size_of(function.ty(data.args[0])) as i64)),
                    Op::Load(_) if function.ty(data.result()).vector_length().is_none() => {
                        if let Some(address) = analysis.address(data.args[0]).filter(|address| address.stride != 0) {
                            let (steps, constant) = (
                                address.constant.div_euclid(address.stride),
                                address.constant.rem_euclid(address.stride),
                            );
                            let key = (Affine { constant, ..address }, builder.size_of(function.ty(data.result())));
                            rows.entry(key).or_default().push((steps, inst));
                        }
                    }
                    _ => {}
                }
            }
        }
        for ((row, _), loads) in rows {
            let (first, last) = (loads.iter().map(|load| load.0).min()?, loads.iter().map(|load| load.0).max()?);
            let is_updated = gather.stores.iter().any(|store| store.0.base == row.base);
            let sample = &function[loads[0].1];
            if let (Op::Load(access), 1..=WIDEST_STENCIL, false) = (&sample.op, last - first, is_updated) {
                gather.members.extend(
                    loads.iter().map(|&(steps, load)| (load, (gather.stencils.len(), (last - steps) as usize))),
                );
                let (ty, width) = (function.ty(sample.result()), (last - first) as usize);
                let leader = Affine { constant: row.constant + last * row.stride, ..row };
                let sums = (0..=width).map(|_| builder.alloca(ty, true)).collect();
                gather.stencils.push(Stencil { leader, ty, access: access.part(builder.size_of(ty)), sums, width });
            }
        }
        let space = |address: &Affine| address.base.and_then(|base| function.address_space(base));
        let comparable = gather
            .stencils
            .iter()
            .all(|stencil| gather.stores.iter().all(|store| space(&store.0) == space(&stencil.leader)));
        (comparable && !gather.stencils.is_empty()).then_some(gather)
    }

    fn address(
        &self,
        builder: &mut Builder,
        lookup: &mut Lookup,
        affine: &Affine,
        counter: Value,
        bytes: i64,
    ) -> Value {
        let mut offset = builder.with_constant(LLVMMul, counter, affine.stride);
        for (&term, &factor) in &affine.terms {
            let term = lookup.get(builder, Some(self.id), term);
            let term = builder.with_constant(LLVMMul, term, factor);
            offset = builder.binary(LLVMAdd, offset, term);
        }
        let offset = builder.with_constant(LLVMAdd, offset, affine.constant + bytes);
        let base = lookup.get(builder, Some(self.id), affine.base.expect("an address"));
        builder.offset(base, offset)
    }

    /// Whether no store of the loop is among the elements of a stencil, given its last iteration.
    pub fn is_applicable(&self, builder: &mut Builder, lookup: &mut Lookup, last: Value) -> Value {
        let first = builder.word(0);
        let mut range = |builder: &mut Builder, affine: &Affine, behind: i64, size: i64| {
            let ends = [(first, -behind * affine.stride), (last, 0)];
            let [low, high] = if affine.stride < 0 { [ends[1], ends[0]] } else { ends };
            (
                self.address(builder, lookup, affine, low.0, low.1),
                self.address(builder, lookup, affine, high.0, high.1 + size),
            )
        };
        let mut all_apart = builder.int(builder.context().int(1), 1);
        for stencil in &self.stencils {
            let (start, end) =
                range(builder, &stencil.leader, stencil.width as i64, builder.size_of(stencil.ty) as i64);
            for (store, size) in &self.stores {
                let (other_start, other_end) = range(builder, store, 0, *size);
                let (before, after) = (
                    builder.compare_ints(LLVMIntULE, end, other_start),
                    builder.compare_ints(LLVMIntULE, other_end, start),
                );
                let apart = builder.binary(LLVMOr, before, after);
                all_apart = builder.binary(LLVMAnd, all_apart, apart);
            }
        }
        all_apart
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
        let address = self.address(builder, lookup, &stencil.leader, counter, 0);
        let earlier = builder.load(stencil.ty, address, stencil.access);
        let total = sum(builder, earlier, sums[0]);
        builder.store(total, address, stencil.access);
        sums.push(builder.zero(stencil.ty));
        stencil.sums.iter().zip(&sums[1..]).for_each(|(&slot, &moved)| builder.store(moved, slot, access));
    }
}
