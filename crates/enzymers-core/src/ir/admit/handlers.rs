//! Julia's exception handlers, which the later stages take to be balanced.

use rustc_hash::FxHashSet;

use crate::{
    facts::abi::Symbol,
    ir::Meaning,
    llvm::{Function, Instruction, Opcode},
};

/// How many more handlers are open after the instruction.
fn change(instruction: Instruction) -> i64 {
    match instruction.called_function() {
        Some(callee) if Symbol::of(&callee.name()).is_some_and(Symbol::pops_handlers) => {
            instruction.arguments().get(1).and_then(|levels| levels.as_int()).unwrap_or(1).saturating_neg()
        }
        Some(callee) => (Meaning::of(callee) == Meaning::EnterHandler).into(),
        None => 0,
    }
}

/// Whether each way through a definition leaves the handlers that it enters, and no others.
pub fn are_balanced(function: Function) -> bool {
    let most = function.instructions().filter(|&instruction| change(instruction) == 1).count() as i64;
    let (mut pending, mut seen) = (vec![(function.first_instruction().block(), 0_i64)], FxHashSet::default());
    while let Some((block, mut open)) = pending.pop() {
        for instruction in block.instructions() {
            open = open.saturating_add(change(instruction));
            if !(0..=most).contains(&open) || instruction.opcode() == Opcode::LLVMRet && open > 0 {
                return false;
            }
        }
        let targets = block.terminator().map(Instruction::successors).unwrap_or_default();
        pending.extend(targets.into_iter().map(|target| (target, open)).filter(|&state| seen.insert(state)));
    }
    true
}
