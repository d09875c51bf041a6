//! Tests, as a derivative starts, that its arguments do not share memory in a way that makes it wrong.
//!
//! The analyses take different pointer parameters to be different arrays. The reverse sweep therefore reads an unwritten
//! array again, and adds to its shadow when it likes. So in reverse mode no array that is written may overlap another.
//! Forward mode repeats each access on the shadows in the same order, and only needs those to overlap as the arrays do.

use rustc_hash::FxHashSet;

use super::{ROOT, trap::trap};
use crate::{
    Mode,
    analysis::{Memory, RuleCall},
    ir::{Builder, Meaning, Op, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

/// A pointer parameter of the root, as the entry receives it.
pub struct PointerSpan {
    pub node: usize,
    pub start: Value,
    pub shadows: Vec<Value>,
    pub bytes: Value,
}

/// The nodes that the root reads, and those that it writes.
fn accessed_nodes(memory: &Memory) -> [FxHashSet<usize>; 2] {
    let (root, mut read, mut written) = (&memory.program[ROOT], Vec::new(), Vec::new());
    for data in root.all_insts().map(|inst| &root[inst]) {
        match (&data.op, data.op.meaning()) {
            (Op::Store(_) | Op::AtomicAdd(_), _) => written.push(data.args[1]),
            (_, Some(Meaning::Copy { .. } | Meaning::Fill)) => {
                written.push(data.args[0]);
                read.push(data.args[1]);
            }
            (Op::Load(_) | Op::Call(_), _) => {
                read.extend(&data.args);
                written.extend(RuleCall::of(root, data).iter().flat_map(RuleCall::written));
            }
            _ => {}
        }
    }
    [read, written].map(|pointers| pointers.into_iter().filter_map(|pointer| memory.node(ROOT, pointer)).collect())
}

pub fn check(builder: &mut Builder, memory: &Memory, extents: &[PointerSpan], mode: Mode) {
    let ([read, written], mut is_wrong) = (accessed_nodes(memory), None);
    let is_used = |extent: &PointerSpan| read.contains(&extent.node) || written.contains(&extent.node);
    for (index, left) in extents.iter().enumerate() {
        for right in &extents[..index] {
            let conflicts = is_used(left) && is_used(right) && [left, right].iter().any(|a| written.contains(&a.node));
            let is_constant = left.shadows.is_empty() && right.shadows.is_empty();
            let is_harmless = !conflicts || left.node == right.node || is_constant && !mode.is_reverse();
            if is_harmless || builder.ty(left.start) != builder.ty(right.start) {
                continue;
            }
            let apart = distance(builder, left.start, right.start);
            let mut fails = overlaps(builder, apart, left.bytes, right.bytes);
            if !mode.is_reverse() && left.shadows.len() == right.shadows.len() {
                let differs = shadows_differ(builder, apart, left, right);
                fails = builder.binary(LLVMAnd, fails, differs);
            }
            is_wrong = Some(is_wrong.map_or(fails, |earlier| builder.binary(LLVMOr, earlier, fails)));
        }
    }
    let reason = match mode.is_reverse() {
        true => "an array that is written overlaps another argument: use `set_overlapping`",
        false => "an array that is written overlaps another argument, but their shadows do not overlap so",
    };
    if let Some(is_wrong) = is_wrong {
        builder.when(is_wrong, |builder| trap(builder, reason));
    }
}

fn distance(builder: &mut Builder, from: Value, to: Value) -> Value {
    let [from, to] = [from, to].map(|pointer| builder.cast(LLVMPtrToInt, pointer, builder.word_type()));
    builder.binary(LLVMSub, to, from)
}

/// Whether two ranges of these sizes, of which the second starts `apart` after the first, have a byte in common.
fn overlaps(builder: &mut Builder, apart: Value, first: Value, second: Value) -> Value {
    let zero = builder.word(0);
    let back = builder.binary(LLVMSub, zero, apart);
    let [inside_first, inside_second] = [(apart, first, second), (back, second, first)].map(|(offset, size, other)| {
        let (is_inside, exists) =
            (builder.compare_ints(LLVMIntULT, offset, size), builder.compare_ints(LLVMIntNE, other, zero));
        builder.binary(LLVMAnd, is_inside, exists)
    });
    builder.binary(LLVMOr, inside_first, inside_second)
}

fn shadows_differ(builder: &mut Builder, apart: Value, left: &PointerSpan, right: &PointerSpan) -> Value {
    let never = builder.zero(builder.context().int(1));
    left.shadows.iter().zip(&right.shadows).fold(never, |earlier, (&left, &right)| {
        let own = distance(builder, left, right);
        let differs = builder.compare_ints(LLVMIntNE, own, apart);
        builder.binary(LLVMOr, earlier, differs)
    })
}
