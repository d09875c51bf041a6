//! Dependence analysis of a reversed loop: finds whether its iterations can run in any order.
//!
//! They can if adjoints pass from one iteration to another only through sums. That takes three things:
//!
//! - Each tangent that is carried around the loop or used after it is a running sum, `s = s + t`. Its adjoint is then
//!   the same in all iterations.
//! - No iteration reads or clears shadow memory that another changes. Within a [group](ReferenceGroup) that is decided
//!   here, and between groups it takes a test at run time.
//! - The loop's tape is in columns, so that an iteration finds its record by its number.
//!
//! Such a loop can be reversed in the order in which it ran, and its vectors then need no shuffles.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Subject,
    affine::{Addresses, Extent},
    lookup::Lookup,
    record::Record,
    references::{Reference, ReferenceGroup},
};
use crate::{
    analysis::Loop,
    ir::{Inst, InstData, Op, Value},
    llvm::Opcode::*,
};

/// The pairs of spans that must be apart at run time for the iterations to be independent. `None` if they cannot be.
pub fn independence(
    addresses: Addresses,
    groups: &[ReferenceGroup],
    record: Option<&Record>,
) -> Option<Vec<(Extent, Extent)>> {
    (record.is_none_or(Record::is_indexed) && carries_only_sums(addresses.subject, addresses.id)).then_some(())?;
    let mut apart = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        (!group.any_pair(group, |one, other| one.conflicts_with(other) && one.meets_later(other))).then_some(())?;
        for earlier in groups[..position].iter().filter(|earlier| earlier.any_pair(group, Reference::conflicts_with)) {
            apart.push(earlier.spans_with(group)?);
        }
    }
    Some(apart)
}

/// Whether the loop's addresses change with the enclosing loop, as they do along the rows of an array. Such a loop
/// keeps its descending order: going up each row while going down the rows would defeat the processor's prefetcher.
pub fn walks_rows(addresses: Addresses, lookup: &Lookup, references: &[Reference]) -> bool {
    let Some(outer) = addresses.subject.loops.all[addresses.id].parent else { return false };
    let mut terms = references.iter().flat_map(|reference| &reference.span).flat_map(|span| span.start.offsets());
    terms.any(|term| !lookup.is_invariant(outer, term))
}

/// Whether each tangent that outlives an iteration is a running sum, which has the same adjoint in all.
pub fn carries_only_sums(subject: &Subject, id: Loop) -> bool {
    let (function, data) = (subject.function(), &subject.loops.all[id]);
    let mut users: FxHashMap<Value, Vec<Inst>> = FxHashMap::default();
    for &inst in data.blocks.iter().flat_map(|&block| &function.blocks[block]) {
        for &arg in &function[inst].args {
            users.entry(arg).or_default().push(inst);
        }
    }
    // Gives the value that a phi has after an iteration, if that is the phi plus other terms on every path, and nothing
    // else in the loop uses the partial sums.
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
