//! Makes one test of a *flag*: a truth value that a chain of tests or a [scan](super::scans) sets, for a later branch.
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

/// The last edge of a path that begins with this one, and goes on through blocks that only jump.
fn skip_jumps(function: &Function, mut edge: (Block, Block)) -> (Block, Block) {
    while let [only] = function.blocks[edge.1][..]
        && let Op::Jump { target: [next], .. } = function[only].op
    {
        edge = (edge.1, next);
    }
    edge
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
            let value = function[phi].incoming_from(from).and_then(|value| function.as_int(value));
            let Some(general) = value.filter(|_| is_truth).map(|value| value != 0) else { continue };
            let found = condition.tests.iter().map(|test| (block, test.operands));
            match flags.iter_mut().find(|flag| flag.phi == phi) {
                Some(flag) => flag.tests.extend(found.filter(|_| flag.general == general)),
                None => flags.push(Flag { phi, general, tests: found.collect() }),
            }
        }
    }
    flags
}

/// The conditions that only restate a flag, each with whether it rises with it.
fn conditions(function: &Function, cfg: &Cfg, flag: Value) -> Vec<(Value, bool)> {
    let mut found = vec![(flag, true)];
    for data in cfg.returning_insts(function).map(|inst| &function[inst]) {
        let Some(&(_, rises)) = found.iter().find(|known| data.args.first() == Some(&known.0)) else { continue };
        match (&data.op, data.args.get(1).and_then(|&right| function.as_int(right))) {
            (Op::Cast(LLVMTrunc | LLVMZExt), _) | (Op::Binary(LLVMAnd, _), Some(1)) => {
                found.push((data.result(), rises))
            }
            (Op::CompareInts(LLVMIntNE), Some(0)) => found.push((data.result(), rises)),
            (Op::CompareInts(LLVMIntEQ), Some(0)) => found.push((data.result(), !rises)),
            _ => {}
        }
    }
    found.retain(|known| function.ty(known.0).int_width() == Some(1));
    found
}

pub fn add_tests(builder: &mut Builder, tests: &mut ExactTests) {
    let cfg = Cfg::new(builder);
    let Some(loops) = Loops::find(&cfg) else { return };
    for flag in find(builder, &cfg, &loops, tests) {
        let (merge, value) = (builder[flag.phi].block, builder[flag.phi].result());
        let conditions = conditions(builder, &cfg, value);
        // The sum starts before all loops that the flag is not in.
        let mut start = cfg.immediate_dominator(merge);
        while let Some(id) = loops.of_block[start].filter(|&id| !loops.contains(id, merge)) {
            start = loops.all[id].preheader;
        }
        if conditions.is_empty() {
            continue;
        }
        let tally = Tally::new(builder, start, &flag.tests);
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
