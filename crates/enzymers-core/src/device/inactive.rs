//! Finds the inactive functions that may overwrite floats. The host clears the shadows of what such a call has changed,
//! by comparing with a copy. A device has no room for that, so it refuses the call if it can reach active memory.

use rustc_hash::FxHashSet;

use crate::{
    ir::Meaning,
    llvm::{Function, Instruction, Opcode::*, Position, Type, Value},
};

fn has_floats(ty: Type) -> bool {
    match ty.repetition() {
        Some((element, _)) => has_floats(element),
        None if ty.is_aggregate() => ty.members().into_iter().any(has_floats),
        None => ty.is_float(),
    }
}

/// Where an instruction may put a float.
fn destination(instruction: Instruction) -> Option<Value> {
    match instruction.opcode() {
        LLVMStore => has_floats(instruction.operand(0).ty()).then(|| instruction.operand(1)),
        LLVMAtomicRMW => instruction.ty().is_float().then(|| instruction.operand(0)),
        LLVMCall => {
            let meaning = Meaning::of(instruction.called_function()?);
            matches!(meaning, Meaning::Copy { .. } | Meaning::Fill).then(|| instruction.operand(0))
        }
        _ => None,
    }
}

/// Whether a function, or one that it calls, puts floats anywhere but on its stack and in its result.
pub fn stores_floats(function: Function) -> bool {
    let (mut pending, mut seen) = (vec![function], FxHashSet::from_iter([function]));
    while let Some(function) = pending.pop() {
        let result = function.has_attribute(Position::Parameter(0), "sret").then(|| function.parameters()[0]);
        let is_own = |base: Value| base.operation() == Some(LLVMAlloca) || Some(base) == result;
        if function.instructions().filter_map(destination).any(|address| !is_own(address.base_pointer())) {
            return true;
        }
        let callees = function.instructions().filter(|call| call.is_call()).filter_map(Instruction::called_function);
        pending.extend(callees.filter(|&callee| seen.insert(callee)));
    }
    false
}
