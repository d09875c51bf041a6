//! Finds loops whose iterations can be reversed in any order.
//!
//! They are reversed in the order in which they ran, because vectors then need no shuffles. That is
//! right if adjoints pass from one iteration to another only through sums. For memory, this may
//! take a test before the loop.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    Subject,
    affine::{Addresses, Affine, Span},
    control::Step,
    lookup::Lookup,
    record::Record,
};
use crate::{
    analysis::Loop,
    ir::{Access, Builder, Inst, Op, Value},
    llvm::Opcode::*,
};

const MOST_TESTS: usize = 16;

/// What a loop's iterations are independent on: that the two spans of each pair are apart.
pub struct Independence {
    pub apart: Vec<(Span, Span)>,
}

/// Accesses to a shadow that differ only by a constant offset.
struct Group {
    span: Option<Span>,
    access: Access,
    is_stored: bool,
}

impl Independence {
    pub fn find(addresses: Addresses, lookup: &Lookup, builder: &Builder, record: Option<&Record>) -> Option<Self> {
        let Addresses { subject, control, id, .. } = addresses;
        let function = subject.function();
        let steps = || control.steps.iter().filter(|step| subject.loops.contains(id, step.0));
        let is_innermost = !steps().any(|step| matches!(step.1, Step::Enter(_)));
        (is_innermost && subject.accumulator.is_plain() && record.is_none_or(Record::is_indexed)).then_some(())?;
        carries_only_sums(subject, id).then_some(())?;

        let mut groups: Vec<Group> = Vec::new();
        let mut by_row: BTreeMap<Affine, usize> = BTreeMap::new();
        for &inst in steps().flat_map(|step| &function.blocks[step.0]).filter(|&&inst| subject.is_reversed(inst)) {
            let data = &function[inst];
            let (access, value, address, is_stored) = match data.op {
                Op::Load(access) => (access, data.result(), data.args[0], false),
                Op::Store(access) => (access, data.args[0], data.args[1], true),
                Op::Phi(_) | Op::KeepAlive => continue,
                Op::Call(_) => return None,
                ref op if op.is_pure() => continue,
                _ => return None,
            };
            let size = builder.size_of(function.ty(value)) as i64;
            let span = addresses.of(lookup, address).map(|start| Span { start, size });
            let row = span.as_ref().map(|span| *by_row.entry(span.start.with_constant(0)).or_insert(groups.len()));
            match row.and_then(|row| groups.get_mut(row)).zip(span.as_ref()) {
                Some((group, span)) => group.include(span, is_stored),
                None => groups.push(Group { span, access, is_stored }),
            }
        }
        // Going up each row of an array while going down the rows would defeat the processor's prefetcher.
        let walks_rows = |outer: Loop| {
            let mut starts = groups.iter().filter_map(|group| Some(&group.span.as_ref()?.start));
            starts.any(|start| {
                start.offsets().any(|term| term != control.iterations[&id].last && !lookup.is_invariant(outer, term))
            })
        };
        subject.loops.all[id].parent.is_none_or(|outer| !walks_rows(outer)).then_some(())?;
        let mut apart = Vec::new();
        for (position, stored) in groups.iter().enumerate().filter(|entry| entry.1.is_stored) {
            let span = stored.span.as_ref().filter(|span| span.size <= span.start.stride.abs())?;
            let others = groups.iter().enumerate().filter(|&(at, other)| at > position || !other.is_stored);
            for (_, other) in others.filter(|entry| entry.1.access.may_overlap(stored.access)) {
                let space = |span: &Span| span.start.base.and_then(|base| function.address_space(base));
                apart.push((span.clone(), other.span.clone().filter(|other| space(other) == space(span))?));
            }
        }
        (apart.len() <= MOST_TESTS).then_some(Self { apart })
    }
}

impl Group {
    fn include(&mut self, other: &Span, is_stored: bool) {
        let span = self.span.as_mut().expect("a group of affine addresses");
        let end = (span.start.constant + span.size).max(other.start.constant + other.size);
        span.start.constant = span.start.constant.min(other.start.constant);
        span.size = end - span.start.constant;
        self.is_stored |= is_stored;
    }
}

/// Whether each tangent that outlives an iteration is a running sum, which has the same adjoint in all.
fn carries_only_sums(subject: &Subject, id: Loop) -> bool {
    let (function, data) = (subject.function(), &subject.loops.all[id]);
    let mut users: FxHashMap<Value, Vec<Inst>> = FxHashMap::default();
    for &inst in data.blocks.iter().flat_map(|&block| &function.blocks[block]) {
        function[inst].args.iter().for_each(|&arg| users.entry(arg).or_default().push(inst));
    }
    let total = |phi: Inst| {
        let mut sum = function[phi].result();
        loop {
            let &[user] = &users.get(&sum)?[..] else { return None };
            let adds = matches!(function[user].op, Op::Binary(LLVMFAdd, _))
                || matches!(function[user].op, Op::Binary(LLVMFSub, _)) && function[user].args[0] == sum;
            if user == phi {
                return Some(sum);
            }
            sum = adds.then(|| function[user].result())?;
        }
    };
    let phis = function.phis(data.header).into_iter().filter(|&phi| subject.is_linear(phi));
    let Some(totals) = phis.map(total).collect::<Option<Vec<Value>>>() else { return false };
    subject.leaving_tangents(id).iter().all(|tangent| totals.contains(tangent))
}
