//! Lifting stack slots, addresses, loads and stores.

use super::Lifter;
use crate::{
    Error,
    ir::{Access, Flags, Op, Value, Values},
    llvm::{self, Opcode::*},
};

impl Lifter<'_> {
    pub(super) fn alloca(&mut self, instruction: llvm::Instruction) -> Result<Values, Error> {
        let count = instruction.operand(0).as_int().and_then(|count| u64::try_from(count).ok());
        let count = count.ok_or_else(|| self.unsupported(instruction, "a stack allocation of variable size"))?;
        let op =
            Op::Alloca { ty: instruction.allocated_type(), count, alignment: instruction.alignment(), zeroed: false };
        Ok(self.emit(op, &[], instruction.ty()))
    }

    /// Turns a `getelementptr` into byte offsets: one for each variable index, one for the constants between.
    pub(super) fn address(&mut self, instruction: llvm::Instruction) -> Value {
        let operands = instruction.operands();
        let in_bounds = instruction.is_in_bounds();
        let mut pointer = self.leaves(operands[0])[0];
        let mut ty = instruction.indexed_type();
        let (mut steps, mut constant) = (Vec::new(), 0i64);
        for (depth, &index) in operands[1..].iter().enumerate() {
            if depth > 0 && ty.kind() == llvm::TypeKind::LLVMStructTypeKind {
                let member = index.as_int().unwrap_or_default();
                constant = constant.wrapping_add(self.layout.member_offset(ty, member as u32) as i64);
                ty = ty.member(member as u32);
                continue;
            }
            ty = if depth > 0 { ty.element() } else { ty };
            let stride = self.layout.size(ty) as i64;
            if let Some(index) = index.as_int() {
                constant = constant.wrapping_add(index.wrapping_mul(stride));
                continue;
            }
            steps.push(self.builder.word(std::mem::take(&mut constant)));
            let index = self.leaves(index)[0];
            let index = self.builder.resize(LLVMSExt, index, self.builder.word_type());
            let (flags, size) = (Flags { no_signed_wrap: in_bounds, ..Flags::default() }, self.builder.word(stride));
            steps.push(if stride == 1 { index } else { self.builder.flagged(LLVMMul, flags, index, size) });
        }
        steps.push(self.builder.word(constant));
        for bytes in steps {
            if self.builder.as_int(bytes) != Some(0) {
                pointer = self.builder.value(Op::Offset { in_bounds }, &[pointer, bytes], instruction.ty());
            }
        }
        pointer
    }

    pub(super) fn access(&mut self, instruction: llvm::Instruction) -> Values {
        let is_load = instruction.opcode() == LLVMLoad;
        let ty = if is_load { instruction.ty() } else { instruction.operand(0).ty() };
        let stored = if is_load { Values::new() } else { self.leaves(instruction.operand(0)) };
        let address = self.leaves(instruction.operand((!is_load).into()))[0];
        let whole = Access::of(instruction);
        let mut loaded = Values::new();
        for (leaf, (offset, leaf_type)) in self.layout.leaves(ty).into_iter().enumerate() {
            let access = if ty.is_aggregate() { whole.part(offset) } else { whole };
            let address = self.builder.field(address, offset);
            if is_load {
                loaded.push(self.builder.load(leaf_type, address, access));
            } else {
                let stored = self.unless_inactive(instruction, stored[leaf]);
                self.builder.store(stored, address, access);
            }
        }
        loaded
    }

    pub(super) fn atomic_add(&mut self, instruction: llvm::Instruction) -> Values {
        let [address, value] = [0, 1].map(|index| self.leaves(instruction.operand(index))[0]);
        let value = if instruction.subtracts_float() == Some(true) { self.builder.negate(value) } else { value };
        let value = self.unless_inactive(instruction, value);
        self.builder.inst(Op::AtomicAdd(Access::of(instruction)), &[value, address], &[]);
        Values::new()
    }
}
