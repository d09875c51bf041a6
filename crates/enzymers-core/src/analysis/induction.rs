//! Basic induction variables, and the trip counts of loops.
//!
//! Reverse mode computes an induction variable from the number of the iteration, so it need not be taped. If the trip
//! count is known before the loop starts, the loop's part of the tape can be reserved at once.
//!
//! ```text
//! header:  i = phi [start, next]          i = start + k in iteration k
//! latch:   next = add i, 1
//!          branch next < n, header, exit  the last k is n - (start + 1), or 0 if that is negative
//! ```
//!
//! This is pattern matching, not scalar evolution. A step may be any value from outside the loop, but a trip count is
//! found only for a step of 1 or -1 and a bound from outside the loop.

use super::{Loop, Loops};
use crate::{
    ir::{Builder, Function, Op, Value},
    llvm::{IntPredicate, IntPredicate::*, Opcode::*},
};

/// A phi that is `start + k * step` in iteration `k`, counted from zero.
#[derive(Clone, Copy)]
pub struct Induction {
    pub phi: Value,
    pub start: Value,
    /// Defined outside the loop.
    pub step: Value,
}

/// Looks through phis whose only defined input is one value, as left by merging a loop's exits.
fn through_merges(function: &Function, mut value: Value) -> Value {
    while let Some(data) = function.definition(value).filter(|data| matches!(data.op, Op::Phi(_))) {
        let mut defined = data.args.iter().filter(|&&arg| !function.as_constant(arg).is_some_and(|c| c.is_undefined()));
        match (defined.next(), defined.next()) {
            (Some(&only), None) if only != value && data.args.len() > 1 && function.block_of(only) != data.block => {
                value = only
            }
            _ => break,
        }
    }
    value
}

/// If `value` is `phi + other`, gives `other`.
fn increment(function: &Function, value: Value, phi: Value) -> Option<Value> {
    let data = function.definition(value).filter(|data| matches!(data.op, Op::Binary(LLVMAdd, _)))?;
    let position = data.args.iter().position(|&arg| arg == phi)?;
    Some(data.args[1 - position])
}

pub fn inductions(function: &Function, loops: &Loops, id: Loop) -> Vec<Induction> {
    let data = &loops.all[id];
    let induction = |inst| {
        let (phi, start) = (function[inst].result(), function[inst].incoming_from(data.preheader)?);
        function.ty(phi).int_width().filter(|&bits| bits <= 64)?;
        let step = increment(function, through_merges(function, function[inst].incoming_from(data.latch)?), phi)?;
        (!loops.contains(id, function.block_of(step))).then_some(Induction { phi, start, step })
    };
    let mut found: Vec<Induction> = function.phis(data.header).into_iter().filter_map(induction).collect();
    // Julia's iteration over an array leaves a phi that holds the counter's previous value. It is an induction variable
    // too.
    let follower = |inst| {
        let (start, next) = (function[inst].incoming_from(data.preheader)?, function[inst].incoming_from(data.latch)?);
        let leader = found.iter().find(|leader| leader.phi == through_merges(function, next))?;
        let second = function.as_int(start)?.checked_add(function.as_int(leader.step)?)?;
        (function.as_int(leader.start)? == second).then_some(Induction {
            phi: function[inst].result(),
            start,
            ..*leader
        })
    };
    let followers: Vec<Induction> = function.phis(data.header).into_iter().filter_map(follower).collect();
    found.extend(followers);
    found
}

fn negated(predicate: IntPredicate) -> IntPredicate {
    let pairs = [
        (LLVMIntEQ, LLVMIntNE),
        (LLVMIntSLT, LLVMIntSGE),
        (LLVMIntSGT, LLVMIntSLE),
        (LLVMIntULT, LLVMIntUGE),
        (LLVMIntUGT, LLVMIntULE),
    ];
    counterpart(&pairs, predicate)
}

fn swapped(predicate: IntPredicate) -> IntPredicate {
    let pairs =
        [(LLVMIntSLT, LLVMIntSGT), (LLVMIntSLE, LLVMIntSGE), (LLVMIntULT, LLVMIntUGT), (LLVMIntULE, LLVMIntUGE)];
    counterpart(&pairs, predicate)
}

fn counterpart(pairs: &[(IntPredicate, IntPredicate)], predicate: IntPredicate) -> IntPredicate {
    let found = pairs.iter().find(|pair| pair.0 == predicate || pair.1 == predicate);
    found.map_or(predicate, |&(left, right)| if left == predicate { right } else { left })
}

/// The test at a loop's latch: it goes on while `induction + ahead` is in the relation `continues` to `bound`.
struct ExitTest {
    induction: Induction,
    /// 1 or -1.
    step: i64,
    ahead: Option<Value>,
    continues: IntPredicate,
    bound: Value,
    /// The loop goes on at the bound itself.
    inclusive: bool,
}

fn exit_test(function: &Function, loops: &Loops, id: Loop, inductions: &[Induction]) -> Option<ExitTest> {
    let data = &loops.all[id];
    let branch = &function[function.terminator(data.latch)?];
    let Op::Branch { targets, .. } = branch.op else { return None };
    let test = function.definition(branch.args[0])?;
    let Op::CompareInts(predicate) = test.op else { return None };
    let continues = if targets[0] == data.header { predicate } else { negated(predicate) };
    let (moving, bound, continues) = match loops.contains(id, function.block_of(test.args[0])) {
        true => (test.args[0], test.args[1], continues),
        false => (test.args[1], test.args[0], swapped(continues)),
    };
    let invariant = |value| !loops.contains(id, function.block_of(value));
    let (induction, ahead) = inductions.iter().filter(|_| invariant(bound)).find_map(|induction| {
        let ahead = increment(function, moving, induction.phi).filter(|&ahead| invariant(ahead));
        (moving == induction.phi || ahead.is_some()).then_some((*induction, ahead))
    })?;
    let step = function.as_int(induction.step)?;
    let inclusive = match (step, continues) {
        (1 | -1, LLVMIntNE) | (1, LLVMIntSLT | LLVMIntULT) | (-1, LLVMIntSGT | LLVMIntUGT) => false,
        (1, LLVMIntSLE | LLVMIntULE) | (-1, LLVMIntSGE | LLVMIntUGE) => true,
        _ => return None,
    };
    Some(ExitTest { induction, step, ahead, continues, bound, inclusive })
}

/// The number of iterations after which the latch leaves the loop, if that is a constant of at most `most`.
pub fn constant_trip_count(function: &Function, loops: &Loops, id: Loop, most: usize) -> Option<usize> {
    let test = exit_test(function, loops, id, &inductions(function, loops, id))?;
    let small = |value| function.as_int(value).filter(|number| number.unsigned_abs() < 1 << 30);
    let first = small(test.induction.start)? + test.ahead.map_or(Some(0), small)?;
    let last = (small(test.bound)? - first) * test.step + i64::from(test.inclusive);
    usize::try_from(last).ok().map(|last| last + 1).filter(|&trips| trips <= most)
}

/// Computes the index of the last iteration in the preheader, for a loop that leaves only from its
/// latch and steps by one towards a fixed bound.
pub fn last_iteration(builder: &mut Builder, loops: &Loops, id: Loop, inductions: &[Induction]) -> Option<Value> {
    let ExitTest { induction, step, ahead, continues, bound, inclusive } = exit_test(builder, loops, id, inductions)?;
    Some(builder.within(loops.all[id].preheader, |builder| {
        let first = ahead.map_or(induction.start, |ahead| builder.binary(LLVMAdd, induction.start, ahead));
        let (high, low) = if step == 1 { (bound, first) } else { (first, bound) };
        let mut last = builder.binary(LLVMSub, high, low);
        if inclusive {
            last = builder.with_constant(LLVMAdd, last, 1);
        }
        if continues != LLVMIntNE {
            let (repeats, zero) = (builder.compare_ints(continues, first, bound), builder.zero(builder.ty(last)));
            last = builder.select(repeats, last, zero);
        }
        builder.resize(LLVMZExt, last, builder.word_type())
    }))
}
