//! Makes one test of a *flag*: a truth value that a [scan](super::scans) sets, for a later branch.
//!
//! Its [witness](super::witnesses) sums the differences that those have tested:
//!
//! ```text
//! loop:  branch a == b, next, merge             w = α w + β select(a == b, a - b, 0)
//! next:  branch more, loop, merge        =>
//! merge: flag = phi [loop: 0, next: 1]          flag is a test of w, which is false on the general side
//! ```

use super::{conditions::ExactTests, witnesses::Tally};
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

fn find(function: &Function, cfg: &Cfg, loops: &Loops, tests: &ExactTests) -> Vec<Flag> {
    let mut flags: Vec<Flag> = Vec::new();
    for block in cfg.returning_blocks() {
        let Some((condition, [_, general])) = tests.branch(function, block).filter(|it| cfg.can_return(it.1[1])) else {
            continue;
        };
        let (from, merge) = skip_jumps(function, (block, general));
        // A value that a loop carries is more than the outcome of these tests.
        if loops.with_header(merge).is_some() {
            continue;
        }
        for phi in function.phis(merge) {
            let is_truth = matches!(function.ty(function[phi].result()).int_width(), Some(1 | 8));
            let value = function[phi].incoming_from(from).filter(|_| is_truth);
            let Some(general) = value.and_then(|value| on_general_side(function, tests, value)) else { continue };
            let mut found =
                Flag { phi, general, tests: condition.tests.iter().map(|test| (block, test.operands)).collect() };
            follow_merges(function, cfg, loops, &mut found);
            match flags.iter_mut().find(|flag| flag.phi == found.phi) {
                Some(flag) if flag.general == found.general => flag.tests.extend(found.tests),
                Some(_) => {}
                None => flags.push(found),
            }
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
        let is_in_scan = |test: &(Block, _)| loops.of_block[test.0].is_some_and(|id| !loops.contains(id, merge));
        if conditions.is_empty() || !flag.tests.iter().any(is_in_scan) {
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
