//! Makes one test of a *flag*: a truth value that a [scan](super::scans) or a chain of tests sets, for a later branch.
//!
//! Its [witness](super::witnesses) sums the differences that those have tested:
//!
//! ```text
//! loop:  branch a == b, next, merge             w = α w + β select(a == b, a - b, 0)
//! next:  branch more, loop, merge        =>
//! merge: flag = phi [loop: 0, next: 1]          flag is a test of w, which is false on the general side
//! ```

use super::{
    conditions::{Condition, ExactTests},
    outcome_graph::deciding_branch,
    witnesses::Tally,
};
use crate::{
    analysis::Loops,
    ir::{Block, Builder, Cfg, Function, Inst, Op, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

struct Flag {
    phi: Inst,
    /// Its value when a test fails.
    general: bool,
    /// The block of each test, and the floats that it compares.
    tests: Vec<(Block, [Value; 2])>,
}

/// The last edge of a path that begins with this one, and goes on through blocks that only pass values on.
fn skip_jumps(function: &Function, mut edge: (Block, Block)) -> (Block, Block) {
    while let [passed @ .., last] = &function.blocks[edge.1][..]
        && passed.iter().all(|&inst| function[inst].incoming().count() == 1)
        && let Op::Jump { target: [next], .. } = function[*last].op
    {
        edge = (edge.1, next);
    }
    edge
}

/// What a truth value is when all tests fail, if it is a constant or is made of tests.
fn on_general_side(function: &Function, tests: &ExactTests, value: Value) -> Option<bool> {
    let value = function.restated(value);
    function.as_int(value).map(|value| value != 0).or_else(|| Some(tests.condition(function, value)?.general))
}

/// The flags that a block sets: by the general side of its branch, or by handing on the outcome of its tests.
fn set_by(function: &Function, cfg: &Cfg, tests: &ExactTests, block: Block) -> Vec<Flag> {
    let flag = |phi: Inst, general: bool, condition: &Condition| {
        let is_truth = matches!(function.ty(function[phi].result()).int_width(), Some(1 | 8));
        let tests = condition.tests.iter().map(|test| (block, test.operands)).collect();
        (is_truth && condition.is_of_equalities()).then_some(Flag { phi, general, tests })
    };
    let mut found = Vec::new();
    if let Some((condition, [_, general])) = tests.branch(function, block).filter(|it| cfg.can_return(it.1[1])) {
        let (from, merge) = skip_jumps(function, (block, general));
        let set =
            |phi: Inst| flag(phi, on_general_side(function, tests, function[phi].incoming_from(from)?)?, &condition);
        found.extend(function.phis(merge).into_iter().filter_map(set));
    }
    for phi in function.successors(block).into_iter().flat_map(|merge| function.phis(merge)) {
        let value = function[phi].incoming_from(block).filter(|_| function[phi].args.len() > 1);
        let condition = value.and_then(|value| tests.condition(function, function.restated(value)));
        // The tally could not tell whether another part of the condition has decided it.
        let condition = condition.filter(|condition| condition.has_only_tests(function));
        found.extend(condition.and_then(|condition| flag(phi, condition.general, &condition)));
    }
    found
}

/// The tests that set a flag by holding, as the first of `a == 0 || b == 0` does.
fn alternatives(function: &Function, cfg: &Cfg, tests: &ExactTests, flag: &Flag) -> Vec<(Block, [Value; 2])> {
    let phi = &function[flag.phi];
    let is_set = |edge: &(Block, Value)| function.as_int(edge.1).is_some_and(|it| (it != 0) != flag.general);
    let of_edge = |(from, _)| {
        let (block, truth) = deciding_branch(function, cfg, (from, phi.block))?;
        let (condition, _) = tests.branch(function, block).filter(|found| found.0.general != truth)?;
        Some(condition.tests.into_iter().map(move |test| (block, test.operands)))
    };
    phi.incoming().filter(is_set).filter_map(of_edge).flatten().filter(|test| !flag.tests.contains(test)).collect()
}

fn find(function: &Function, cfg: &Cfg, loops: &Loops, tests: &ExactTests) -> Vec<Flag> {
    let mut flags: Vec<Flag> = Vec::new();
    let all = cfg.returning_blocks().flat_map(|block| set_by(function, cfg, tests, block));
    // A value that a loop carries is more than the outcome of these tests.
    for mut found in all.filter(|flag| loops.with_header(function[flag.phi].block).is_none()) {
        found.tests.extend(alternatives(function, cfg, tests, &found));
        follow_merges(function, cfg, loops, &mut found);
        match flags.iter_mut().find(|flag| flag.phi == found.phi) {
            Some(flag) if flag.general == found.general => {
                found.tests.retain(|test| !flag.tests.contains(test));
                flag.tests.extend(found.tests);
            }
            Some(_) => {}
            None => flags.push(found),
        }
    }
    flags
}

/// A flag and the values that only restate it, each with whether it rises with the flag.
fn restatements(function: &Function, cfg: &Cfg, flag: Value) -> Vec<(Value, bool)> {
    let mut found = vec![(flag, true)];
    for data in cfg.returning_insts(function).map(|inst| &function[inst]) {
        let Some(&(_, rises)) = found.iter().find(|known| data.args.first() == Some(&known.0)) else { continue };
        match (&data.op, data.args.get(1).and_then(|&right| function.as_int(right))) {
            (Op::Cast(LLVMTrunc | LLVMZExt), _) | (Op::Binary(LLVMAnd, _), Some(1)) => {
                found.push((data.result(), rises))
            }
            (Op::CompareInts(LLVMIntNE), Some(0)) => found.push((data.result(), rises)),
            (Op::CompareInts(LLVMIntEQ), Some(0)) | (Op::Binary(LLVMXor, _), Some(1 | -1)) => {
                found.push((data.result(), !rises))
            }
            _ => {}
        }
    }
    found
}

/// Moves a flag on to the last phi that it is merged in, such as that with the outcome for arrays of different sizes.
fn follow_merges(function: &Function, cfg: &Cfg, loops: &Loops, flag: &mut Flag) {
    let mut known = restatements(function, cfg, function[flag.phi].result());
    let merges = cfg.returning_blocks().filter(|&block| loops.with_header(block).is_none());
    for phi in merges.flat_map(|block| function.phis(block)) {
        if let Some(&(_, rises)) = known.iter().find(|known| function[phi].args.contains(&known.0)) {
            (flag.phi, flag.general) = (phi, flag.general == rises);
            known = restatements(function, cfg, function[phi].result());
        }
    }
}

pub fn add_tests(builder: &mut Builder, tests: &mut ExactTests) {
    let cfg = Cfg::new(builder);
    let Some(loops) = Loops::find(&cfg) else { return };
    for flag in find(builder, &cfg, &loops, tests) {
        let (merge, value) = (builder[flag.phi].block, builder[flag.phi].result());
        let mut conditions = restatements(builder, &cfg, value);
        conditions.retain(|known| builder.ty(known.0).int_width() == Some(1));
        // The sum starts before all loops that the flag is not in.
        let mut start = cfg.immediate_dominator(merge);
        while let Some(id) = loops.of_block[start].filter(|&id| !loops.contains(id, merge)) {
            start = loops.all[id].preheader;
        }
        if conditions.is_empty() {
            continue;
        }
        let tally = Tally::of_tests(builder, start, &flag.tests);
        let phis = builder.phis(merge).len();
        let rest = builder.function.blocks[merge].split_off(phis);
        builder.block = merge;
        let (operands, witness) = tally.read(builder);
        builder.function.blocks[merge].extend(rest);
        for (result, rises) in conditions {
            tests.add_witnessed(result, flag.general == rises, operands, witness);
        }
    }
}
