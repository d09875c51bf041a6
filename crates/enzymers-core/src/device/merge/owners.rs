//! Guesses which addresses differ between all lanes of a warp, and so are not worth a test.
//!
//! An address is made of *coordinates*: a thread's indices, and what division, masking or a load
//! makes of them. Threads seldom store to one element, so an address that has all the coordinates
//! of a store's is likely to be a thread's own too.

use std::{collections::BTreeSet, hash::BuildHasher};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::llvm::{Function, Instruction, Opcode::*, Value};

/// Each is a hash of how it is computed, since the two sweeps have their own copies.
type Coordinates = BTreeSet<u64>;

pub struct Owners {
    /// Sets of coordinates that tell all threads apart.
    identities: Vec<Coordinates>,
    /// A function that reads no thread index is given one.
    has_index_parameters: bool,
    known: FxHashMap<Instruction, Option<u64>>,
}

fn thread_index(instruction: Instruction) -> Option<u64> {
    let name = instruction.called_function()?.name();
    name.starts_with("llvm.nvvm.read.ptx.sreg.tid.").then(|| FxBuildHasher.hash_one(name))
}

pub fn is_on_stack(address: Value) -> bool {
    address.base_pointer().operation() == Some(LLVMAlloca)
}

/// The operands of an instruction that keeps different values apart, or nearly.
fn passed_operands(instruction: Instruction) -> Option<Vec<Value>> {
    let is_clamp = |callee: Function| ["smin", "smax", "umin", "umax"].iter().any(|&op| callee.name().contains(op));
    match instruction.opcode() {
        LLVMAdd | LLVMSub | LLVMMul | LLVMShl | LLVMOr | LLVMXor | LLVMPHI | LLVMFreeze | LLVMGetElementPtr
        | LLVMZExt | LLVMSExt | LLVMTrunc | LLVMAddrSpaceCast => Some(instruction.operands()),
        LLVMSelect => Some(instruction.operands().split_off(1)),
        _ => instruction.called_function().is_some_and(is_clamp).then(|| instruction.arguments()),
    }
}

impl Owners {
    pub fn new(function: Function) -> Self {
        let indices: Coordinates = function.instructions().filter_map(thread_index).collect();
        let mut owners =
            Self { has_index_parameters: indices.is_empty(), identities: vec![indices], known: FxHashMap::default() };
        for instruction in function.instructions() {
            let address = match instruction.opcode() {
                LLVMStore => instruction.operand(1),
                // The reverse of a store.
                LLVMAtomicRMW if instruction.subtracts_float().is_none() => instruction.operand(0),
                _ => continue,
            };
            if !is_on_stack(address) {
                let coordinates = owners.coordinates(vec![address]);
                owners.identities.push(coordinates);
            }
        }
        owners.identities.retain(|identity| !identity.is_empty());
        owners
    }

    pub fn seems_own(&mut self, address: Value) -> bool {
        let coordinates = self.coordinates(vec![address]);
        self.identities.iter().any(|identity| identity.is_subset(&coordinates))
    }

    fn coordinates(&mut self, mut pending: Vec<Value>) -> Coordinates {
        let (mut found, mut seen) = (Coordinates::new(), FxHashSet::default());
        while let Some(value) = pending.pop() {
            match value.as_instruction() {
                _ if value.is_constant() || !seen.insert(value) => {}
                Some(instruction) => match passed_operands(instruction) {
                    Some(operands) => pending.extend(operands),
                    None => found.extend(self.coordinate(instruction)),
                },
                None if self.has_index_parameters && value.ty().int_width().is_some() => {
                    found.insert(FxBuildHasher.hash_one(value));
                }
                None => {}
            }
        }
        found
    }

    /// Gives `None` for a value that is the same in all threads.
    fn coordinate(&mut self, instruction: Instruction) -> Option<u64> {
        if let Some(&known) = self.known.get(&instruction) {
            return known;
        }
        // A loop may lead back here.
        self.known.insert(instruction, None);
        let (opcode, operands) = (instruction.opcode(), instruction.operands());
        let constants: Vec<i64> = operands.iter().filter_map(|operand| operand.as_int()).collect();
        let is_taped = opcode == LLVMLoad && is_on_stack(operands[0]);
        let inner = self.coordinates(operands);
        let coordinate = thread_index(instruction)
            .or((is_taped || !inner.is_empty()).then(|| FxBuildHasher.hash_one((opcode as u32, constants, inner))));
        self.known.insert(instruction, coordinate);
        coordinate
    }
}
