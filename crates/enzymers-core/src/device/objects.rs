//! Heap-to-stack conversion of mutable objects, such as a `Ref`.
//!
//! A device has no collector, so its compiler does the same, but only after the derivative has been made. An allocation
//! of constant size becomes a stack slot, unless an escape analysis finds that the object may still be in use when a
//! loop allocates the next one. Any allocation that is left is an error.

use rustc_hash::FxHashSet;

use crate::{
    facts::abi::{Symbol, space},
    ir::{Meaning, reverse_postorder},
    llvm::{Block, Builder, Function, Instruction, Module, Opcode::*, Type, Value},
};

fn meaning(instruction: Instruction) -> Option<Meaning> {
    instruction.is_call().then(|| instruction.called_function())?.map(Meaning::of)
}

/// Whether an object may still be in use when its allocation runs again.
fn outlives_iteration(allocation: Instruction) -> bool {
    let successors = |block: Block| block.terminator().map(Instruction::successors).unwrap_or_default();
    let own = allocation.block();
    if !reverse_postorder(own, successors).into_iter().any(|block| successors(block).contains(&own)) {
        return false;
    }
    // Each value is a pointer to the object, or else to a stack slot that holds one.
    let (mut pending, mut seen) = (vec![(*allocation, false)], FxHashSet::default());
    while let Some((value, is_slot)) = pending.pop() {
        if !seen.insert((value, is_slot)) {
            continue;
        }
        for user in value.users().into_iter().filter_map(Value::as_instruction) {
            match user.opcode() {
                LLVMPHI => return true,
                LLVMStore if user.operand(0) == value => match user.operand(1).base_pointer() {
                    slot if !is_slot && slot.operation() == Some(LLVMAlloca) => pending.push((slot, true)),
                    _ => return true,
                },
                LLVMLoad if is_slot && (user.ty().is_pointer() || user.ty().is_aggregate()) => {
                    pending.push((*user, false))
                }
                LLVMCall if is_slot && matches!(meaning(user), Some(Meaning::Copy { .. })) => {
                    pending.push((user.operand(0).base_pointer(), true));
                }
                LLVMLoad | LLVMStore | LLVMICmp => {}
                _ if user.ty().is_void() => {}
                _ => pending.push((*user, is_slot)),
            }
        }
    }
    false
}

pub fn move_to_stack(module: &Module, root: Function) {
    let (context, builder) = (module.context(), Builder::new(module.context()));
    let calls = |wanted: Meaning| {
        root.instructions().filter(|&call| meaning(call).as_ref() == Some(&wanted)).collect::<Vec<_>>()
    };
    let movable: Vec<_> = calls(Meaning::Allocate).into_iter().filter(|&call| !outlives_iteration(call)).collect();
    for allocation in movable {
        let Some(size) = allocation.operand(1).as_int() else { continue };
        builder.move_before(root.first_instruction());
        let slot = builder.alloca(context.int(8).array(size as u64), context.int(32).const_int(1));
        slot.set_alignment(16);
        let generic = builder.cast(LLVMAddrSpaceCast, *slot, context.pointer(space::RAW));
        allocation.replace_uses_with(builder.cast(LLVMAddrSpaceCast, generic, allocation.ty()));
        allocation.erase();
    }
    for call in calls(Meaning::Address) {
        builder.move_before(call);
        call.replace_uses_with(builder.cast(LLVMAddrSpaceCast, call.operand(0), call.ty()));
        call.erase();
    }
    for hint in [Meaning::WriteBarrier, Meaning::EndPreserve, Meaning::Preserve] {
        for call in calls(hint).into_iter().filter(|call| call.users().is_empty()) {
            call.erase();
        }
    }
}

/// Gives Julia's own form back to the addresses that [`move_to_stack`] has made casts, where the object is not on the
/// stack after all, such as a constant. Julia's passes abort the process on such a cast.
pub fn restore_addresses(module: &Module) {
    let (builder, interior) = (Builder::new(module.context()), module.context().pointer(space::INTERIOR));
    let is_illegal = |cast: &Instruction| {
        cast.opcode() == LLVMAddrSpaceCast
            && cast.ty().address_space() == Some(space::RAW)
            && matches!(cast.operand(0).ty().address_space(), Some(space::OBJECT | space::INTERIOR))
    };
    for cast in module.functions().into_iter().flat_map(Function::instructions).filter(is_illegal).collect::<Vec<_>>() {
        if cast.base_pointer().operation() != Some(LLVMAlloca) {
            let address = module.declare(Symbol::AddressOfObject.name(), Type::function(cast.ty(), &[interior], false));
            builder.move_before(cast);
            let object = builder.cast(LLVMAddrSpaceCast, cast.operand(0), interior);
            cast.replace_uses_with(*builder.call(address.signature(), *address, &[object], &[]));
            cast.erase();
        }
    }
}
