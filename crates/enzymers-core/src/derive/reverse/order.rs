//! Finds loops whose iterations can be reversed in any order.
//!
//! That is so if adjoints pass from one iteration to another only through sums. For memory, this may
//! take a test before the loop.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Subject,
    affine::{Addresses, Extent},
    lookup::Lookup,
    record::Record,
    touches::{Row, Touch},
};
use crate::{
    analysis::Loop,
    ir::{Inst, InstData, Op, Value},
    llvm::Opcode::*,
};

/// The pairs of spans that must not meet for the iterations to be independent, if they can be.
pub fn independence(addresses: Addresses, rows: &[Row], record: Option<&Record>) -> Option<Vec<(Extent, Extent)>> {
    (record.is_none_or(Record::is_indexed) && carries_only_sums(addresses.subject, addresses.id)).then_some(())?;
    let mut apart = Vec::new();
    for (position, row) in rows.iter().enumerate() {
        (!row.any_pair(row, |one, other| one.conflicts_with(other) && one.meets_later(other))).then_some(())?;
        for earlier in rows[..position].iter().filter(|earlier| earlier.any_pair(row, Touch::conflicts_with)) {
            apart.push(earlier.spans_with(row)?);
        }
    }
    Some(apart)
}

/// Whether the loop around this one moves its addresses. Going up each row of an array while going
/// down the rows would defeat the processor's prefetcher.
pub fn walks_rows(addresses: Addresses, lookup: &Lookup, touches: &[Touch]) -> bool {
    let Some(outer) = addresses.subject.loops.all[addresses.id].parent else { return false };
    let mut terms = touches.iter().flat_map(|touch| &touch.span).flat_map(|span| span.start.offsets());
    terms.any(|term| !lookup.is_invariant(outer, term))
}

/// Whether each tangent that outlives an iteration is a running sum, which has the same adjoint in all.
fn carries_only_sums(subject: &Subject, id: Loop) -> bool {
    let (function, data) = (subject.function(), &subject.loops.all[id]);
    let mut users: FxHashMap<Value, Vec<Inst>> = FxHashMap::default();
    for &inst in data.blocks.iter().flat_map(|&block| &function.blocks[block]) {
        function[inst].args.iter().for_each(|&arg| users.entry(arg).or_default().push(inst));
    }
    // The values that are the phi plus something else, which may depend on the path.
    let total = |phi: Inst| {
        let (mut sums, mut pending) = (FxHashSet::default(), vec![function[phi].result()]);
        while let Some(sum) = pending.pop() {
            if sums.insert(sum) {
                let later = users.get(&sum).into_iter().flatten().filter(|&&user| user != phi);
                pending.extend(later.map(|&user| function[user].results.first().copied()).collect::<Option<Vec<_>>>()?);
            }
        }
        let is_sum = |value: &Value| sums.contains(value);
        let continues = |step: &InstData| match (&step.op, &step.args[..]) {
            (Op::Binary(LLVMFAdd, _), [left, right]) => is_sum(left) != is_sum(right),
            (Op::Binary(LLVMFSub, _), [_, right]) => !is_sum(right),
            (Op::Select(_), [_, then, otherwise]) => is_sum(then) && is_sum(otherwise),
            (Op::Phi(_), all) => step.block != data.header && all.iter().all(is_sum),
            _ => false,
        };
        let mut steps = sums.iter().filter_map(|&sum| function.defining_inst(sum)).filter(|&step| step != phi);
        let last = function[phi].incoming_from(data.latch).filter(is_sum);
        last.filter(|_| steps.all(|step| continues(&function[step])))
    };
    let phis = function.phis(data.header).into_iter().filter(|&phi| subject.is_linear(phi));
    let Some(totals) = phis.map(total).collect::<Option<Vec<Value>>>() else { return false };
    subject.leaving_tangents(id).iter().all(|tangent| totals.contains(tangent))
}
