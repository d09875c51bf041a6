//! Finds the values of an inner loop that are invariant in the loop around it, so that the tape keeps them only once.
//!
//! ```text
//! for i
//!     for j
//!         y[i] += A[i, j] * x[j]
//! ```
//!
//! `x[j]` changes with `j`, so it is taped as a column. But it does not depend on `i`, so every iteration of the outer
//! loop would write the same column. Only the last one is [kept](super::record).
//!
//! A value is invariant in this sense if it is computed only from the inner loop's induction variables, from values
//! outside the outer loop, and from memory that the outer loop does not write. The inner loop must run in all outer
//! iterations or in none, and always equally often. Both loops must have known trip counts, and no calls with a reverse
//! sweep.

use cranelift_entity::EntitySet;

use super::{Subject, control::Control};
use crate::{
    analysis::Loop,
    ir::{Op, Value},
};

pub fn find(subject: &Subject, control: &Control) -> EntitySet<Value> {
    let (function, loops, mut found) = (subject.function(), &subject.loops, EntitySet::new());
    let is_counted = |id: Loop| control.iterations.get(&id).is_some_and(|iterations| iterations.counted);
    // The kept column has been popped while it is still being read, so a call that pushes during its reversal could
    // overwrite it. A device's tape has a fixed size.
    let is_eligible = |id: Loop| is_counted(id) && subject.tape.can_grow && !subject.has_calls(&loops.all[id].blocks);
    for outer in loops.all.keys().filter(|&id| is_eligible(id)) {
        let children = loops.all.iter().filter(|&(id, data)| data.parent == Some(outer) && is_counted(id));
        let children: Vec<Loop> = children.map(|child| child.0).collect();
        if children.is_empty() {
            continue;
        }
        let invariant = invariant_values(subject, control, outer, &children);
        let is_invariant = |value: Value| {
            let block = function.block_of(value);
            invariant.contains(value) && loops.of_block[block] == Some(outer) || !loops.contains(outer, block)
        };
        for &id in children.iter().filter(|&&id| is_invariant(control.iterations[&id].last)) {
            if runs_always_or_never(subject, id, outer, is_invariant) {
                let own = loops.all[id].blocks.iter().filter(|&&block| loops.of_block[block] == Some(id));
                let results = own.flat_map(|&block| &function.blocks[block]).flat_map(|&inst| &function[inst].results);
                let floats = results.filter(|&&value| invariant.contains(value) && function.ty(value).is_float());
                for &value in floats {
                    found.insert(value);
                }
            }
        }
    }
    found
}

/// The values in `outer` that depend on nothing that changes in it, except for the induction variables of the loops
/// `children`.
fn invariant_values(subject: &Subject, control: &Control, outer: Loop, children: &[Loop]) -> EntitySet<Value> {
    let (function, loops, mut invariant) = (subject.function(), &subject.loops, EntitySet::new());
    for block in subject.cfg.returning_blocks().filter(|&block| loops.contains(outer, block)) {
        let (Some(own), inner) = (loops.of_block[block], loops.of_block[block] != Some(outer)) else { continue };
        if inner && !(children.contains(&own) && subject.cfg.dominates(block, loops.all[own].latch)) {
            continue;
        }
        for data in function.blocks[block].iter().map(|&inst| &function[inst]) {
            // A result of another inner loop does not count, since it depends on that loop's trip count.
            let is_near = |arg: Value| [Some(own), Some(outer)].contains(&loops.of_block[function.block_of(arg)]);
            let is_invariant = |&arg: &Value| {
                invariant.contains(arg) && is_near(arg) || !loops.contains(outer, function.block_of(arg))
            };
            let holds = match data.op {
                Op::Phi(_) => {
                    inner && control.start_and_step(data.result()).is_some_and(|terms| terms.iter().all(is_invariant))
                }
                Op::Load(access) => access.invariant_loops > u8::from(inner) && is_invariant(&data.args[0]),
                ref op => op.is_pure() && data.args.iter().all(is_invariant),
            };
            for &result in data.results.iter().filter(|_| holds) {
                invariant.insert(result);
            }
        }
    }
    invariant
}

/// Whether only invariant conditions decide if an iteration of `outer` enters the loop `id`.
fn runs_always_or_never(subject: &Subject, id: Loop, outer: Loop, is_invariant: impl Fn(Value) -> bool) -> bool {
    let (function, cfg, mut block) = (subject.function(), &subject.cfg, subject.loops.all[id].preheader);
    while !cfg.dominates(block, subject.loops.all[outer].latch) {
        let &[from] = &cfg.predecessors[block][..] else { return false };
        let ways = function.successors(from).into_iter().filter(|&next| cfg.can_return(next)).count();
        let is_decided = || function.terminator(from).is_some_and(|inst| is_invariant(function[inst].args[0]));
        if subject.loops.of_block[from] != Some(outer) || ways > 1 && !is_decided() {
            return false;
        }
        block = from;
    }
    true
}
