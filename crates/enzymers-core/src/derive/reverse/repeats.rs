//! Values of an inner loop that take the same course each time the loop around it comes by, as `x[j]`
//! does in the product of a matrix and `x`. The tape keeps their column once.

use cranelift_entity::EntitySet;

use super::{Subject, control::Control};
use crate::{
    analysis::Loop,
    ir::{Op, Value},
};

pub fn find(subject: &Subject, control: &Control) -> EntitySet<Value> {
    let (function, loops, mut found) = (subject.function(), &subject.loops, EntitySet::new());
    let is_counted = |id: Loop| control.iterations.get(&id).is_some_and(|iterations| iterations.counted);
    // A call might push while it is reversed, and overwrite the column. A device has a tape of fixed size.
    let is_eligible = |id: Loop| is_counted(id) && subject.tape.can_grow && !subject.has_calls(&loops.all[id].blocks);
    for outer in loops.all.keys().filter(|&id| is_eligible(id)) {
        let children = loops.all.iter().filter(|&(id, data)| data.parent == Some(outer) && is_counted(id));
        let children: Vec<Loop> = children.map(|child| child.0).collect();
        if children.is_empty() {
            continue;
        }
        let steady = steady_values(subject, control, outer, &children);
        let is_steady = |value: Value| {
            let block = function.block_of(value);
            steady.contains(value) && loops.of_block[block] == Some(outer) || !loops.contains(outer, block)
        };
        for &id in children.iter().filter(|&&id| is_steady(control.iterations[&id].last)) {
            if runs_always_or_never(subject, id, outer, is_steady) {
                let own = loops.all[id].blocks.iter().filter(|&&block| loops.of_block[block] == Some(id));
                let results = own.flat_map(|&block| &function.blocks[block]).flat_map(|&inst| &function[inst].results);
                let floats = results.filter(|&&value| steady.contains(value) && function.ty(value).is_float());
                floats.for_each(|&value| _ = found.insert(value));
            }
        }
    }
    found
}

/// The values in `outer` that depend on nothing that it changes, but for the counters of `children`.
fn steady_values(subject: &Subject, control: &Control, outer: Loop, children: &[Loop]) -> EntitySet<Value> {
    let (function, loops, mut steady) = (subject.function(), &subject.loops, EntitySet::new());
    for block in subject.cfg.returning_blocks().filter(|&block| loops.contains(outer, block)) {
        let (Some(own), inner) = (loops.of_block[block], loops.of_block[block] != Some(outer)) else { continue };
        if inner && !(children.contains(&own) && subject.cfg.dominates(block, loops.all[own].latch)) {
            continue;
        }
        for data in function.blocks[block].iter().map(|&inst| &function[inst]) {
            // What another child leaves behind depends on how long that ran.
            let is_near = |arg: Value| [Some(own), Some(outer)].contains(&loops.of_block[function.block_of(arg)]);
            let is_steady =
                |&arg: &Value| steady.contains(arg) && is_near(arg) || !loops.contains(outer, function.block_of(arg));
            let holds = match data.op {
                Op::Phi(_) => {
                    inner && control.start_and_step(data.result()).is_some_and(|terms| terms.iter().all(is_steady))
                }
                Op::Load(access) => access.quiet_loops > u8::from(inner) && is_steady(&data.args[0]),
                ref op => op.is_pure() && data.args.iter().all(is_steady),
            };
            data.results.iter().filter(|_| holds).for_each(|&result| _ = steady.insert(result));
        }
    }
    steady
}

/// Whether only steady conditions decide if an iteration of `outer` enters the loop.
fn runs_always_or_never(subject: &Subject, id: Loop, outer: Loop, is_steady: impl Fn(Value) -> bool) -> bool {
    let (function, cfg, mut block) = (subject.function(), &subject.cfg, subject.loops.all[id].preheader);
    while !cfg.dominates(block, subject.loops.all[outer].latch) {
        let &[from] = &cfg.predecessors[block][..] else { return false };
        let ways = function.successors(from).into_iter().filter(|&next| cfg.can_return(next)).count();
        let is_decided = || function.terminator(from).is_some_and(|inst| is_steady(function[inst].args[0]));
        if subject.loops.of_block[from] != Some(outer) || ways > 1 && !is_decided() {
            return false;
        }
        block = from;
    }
    true
}
