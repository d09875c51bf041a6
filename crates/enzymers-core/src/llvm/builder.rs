//! Creating instructions. The builder folds constants, so most methods return a plain value.

use std::{ffi::c_char, ptr};

use llvm_sys::prelude::{LLVMBuilderRef, LLVMValueRef};

use super::{
    Block, ContextRef, FloatPredicate, Instruction, IntPredicate, Metadata, Opcode, Type, Value, value::raw_values,
};

const UNNAMED: *const c_char = c"".as_ptr();

/// An operand bundle of a call.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub tag: String,
    pub operands: Vec<Value>,
}

pub struct Builder(pub(super) LLVMBuilderRef);

impl Drop for Builder {
    fn drop(&mut self) {
        ffi!(LLVMDisposeBuilder(self.0));
    }
}

fn instruction(raw: LLVMValueRef) -> Instruction {
    Instruction(Value(raw))
}

impl Builder {
    pub fn new(context: ContextRef) -> Self {
        Self(ffi!(LLVMCreateBuilderInContext(context.0)))
    }

    pub fn move_to_end(&self, block: Block) {
        ffi!(LLVMPositionBuilderAtEnd(self.0, block.0));
    }

    /// Also takes over the instruction's source location.
    pub fn move_before(&self, next: Instruction) {
        ffi!(LLVMPositionBuilderBefore(self.0, next.0.0));
    }

    pub fn set_location(&self, location: Option<Metadata>) {
        ffi!(LLVMSetCurrentDebugLocation2(self.0, location.map_or(ptr::null_mut(), Metadata::raw)));
    }

    /// Inserts a copy that has the same operands.
    pub fn copy(&self, original: Instruction) -> Instruction {
        let copy = ffi!(LLVMInstructionClone(original.0.0));
        ffi!(LLVMInsertIntoBuilder(self.0, copy));
        instruction(copy)
    }

    pub fn binary(&self, opcode: Opcode, left: Value, right: Value) -> Value {
        Value(ffi!(LLVMBuildBinOp(self.0, opcode, left.0, right.0, UNNAMED)))
    }

    pub fn negate_float(&self, value: Value) -> Value {
        Value(ffi!(LLVMBuildFNeg(self.0, value.0, UNNAMED)))
    }

    pub fn freeze(&self, value: Value) -> Value {
        Value(ffi!(LLVMBuildFreeze(self.0, value.0, UNNAMED)))
    }

    pub fn cast(&self, opcode: Opcode, value: Value, ty: Type) -> Value {
        Value(ffi!(LLVMBuildCast(self.0, opcode, value.0, ty.0, UNNAMED)))
    }

    pub fn compare_ints(&self, predicate: IntPredicate, left: Value, right: Value) -> Value {
        Value(ffi!(LLVMBuildICmp(self.0, predicate, left.0, right.0, UNNAMED)))
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, left: Value, right: Value) -> Value {
        Value(ffi!(LLVMBuildFCmp(self.0, predicate, left.0, right.0, UNNAMED)))
    }

    pub fn select(&self, condition: Value, then: Value, otherwise: Value) -> Value {
        Value(ffi!(LLVMBuildSelect(self.0, condition.0, then.0, otherwise.0, UNNAMED)))
    }

    /// A pointer moved by a number of bytes.
    pub fn offset(&self, base: Value, mut bytes: Value, in_bounds: bool) -> Value {
        let byte = base.ty().context().int(8);
        Value(if in_bounds {
            ffi!(LLVMBuildInBoundsGEP2(self.0, byte.0, base.0, &mut bytes.0, 1, UNNAMED))
        } else {
            ffi!(LLVMBuildGEP2(self.0, byte.0, base.0, &mut bytes.0, 1, UNNAMED))
        })
    }

    pub fn alloca(&self, ty: Type, count: Value) -> Instruction {
        instruction(ffi!(LLVMBuildArrayAlloca(self.0, ty.0, count.0, UNNAMED)))
    }

    pub fn load(&self, ty: Type, address: Value) -> Instruction {
        instruction(ffi!(LLVMBuildLoad2(self.0, ty.0, address.0, UNNAMED)))
    }

    pub fn store(&self, value: Value, address: Value) -> Instruction {
        instruction(ffi!(LLVMBuildStore(self.0, value.0, address.0)))
    }

    /// An `atomicrmw fadd` of system scope.
    pub fn atomic_add(&self, value: Value, address: Value, ordering: super::Ordering) -> Instruction {
        let operation = llvm_sys::LLVMAtomicRMWBinOp::LLVMAtomicRMWBinOpFAdd;
        instruction(ffi!(LLVMBuildAtomicRMW(self.0, operation, address.0, value.0, ordering, 0)))
    }

    pub fn extract_value(&self, aggregate: Value, index: u32) -> Value {
        Value(ffi!(LLVMBuildExtractValue(self.0, aggregate.0, index, UNNAMED)))
    }

    pub fn insert_value(&self, aggregate: Value, member: Value, index: u32) -> Value {
        Value(ffi!(LLVMBuildInsertValue(self.0, aggregate.0, member.0, index, UNNAMED)))
    }

    pub fn extract_element(&self, vector: Value, index: Value) -> Value {
        Value(ffi!(LLVMBuildExtractElement(self.0, vector.0, index.0, UNNAMED)))
    }

    pub fn insert_element(&self, vector: Value, element: Value, index: Value) -> Value {
        Value(ffi!(LLVMBuildInsertElement(self.0, vector.0, element.0, index.0, UNNAMED)))
    }

    pub fn shuffle(&self, left: Value, right: Value, mask: Value) -> Value {
        Value(ffi!(LLVMBuildShuffleVector(self.0, left.0, right.0, mask.0, UNNAMED)))
    }

    pub fn phi(&self, ty: Type) -> Instruction {
        instruction(ffi!(LLVMBuildPhi(self.0, ty.0, UNNAMED)))
    }

    pub fn call(&self, signature: Type, callee: Value, arguments: &[Value], bundles: &[Bundle]) -> Instruction {
        let create = |Bundle { tag, operands }: &Bundle| {
            ffi!(LLVMCreateOperandBundle(tag.as_ptr().cast(), tag.len(), raw_values(operands), operands.len() as u32))
        };
        let mut bundles: Vec<_> = bundles.iter().map(create).collect();
        let call = ffi!(LLVMBuildCallWithOperandBundles(
            self.0,
            signature.0,
            callee.0,
            raw_values(arguments),
            arguments.len() as u32,
            bundles.as_mut_ptr(),
            bundles.len() as u32,
            UNNAMED
        ));
        for bundle in bundles {
            ffi!(LLVMDisposeOperandBundle(bundle));
        }
        instruction(call)
    }

    pub fn jump(&self, target: Block) -> Instruction {
        instruction(ffi!(LLVMBuildBr(self.0, target.0)))
    }

    pub fn branch(&self, condition: Value, then: Block, otherwise: Block) -> Instruction {
        instruction(ffi!(LLVMBuildCondBr(self.0, condition.0, then.0, otherwise.0)))
    }

    pub fn switch(&self, selector: Value, default: Block, cases: &[(Value, Block)]) -> Instruction {
        let switch = ffi!(LLVMBuildSwitch(self.0, selector.0, default.0, cases.len() as u32));
        for (value, target) in cases {
            ffi!(LLVMAddCase(switch, value.0, target.0));
        }
        instruction(switch)
    }

    pub fn ret(&self, value: Option<Value>) -> Instruction {
        instruction(match value {
            Some(value) => ffi!(LLVMBuildRet(self.0, value.0)),
            None => ffi!(LLVMBuildRetVoid(self.0)),
        })
    }

    pub fn unreachable(&self) -> Instruction {
        instruction(ffi!(LLVMBuildUnreachable(self.0)))
    }

    /// An `llvm.memcpy` between two addresses, each given with its alignment.
    pub fn copy_bytes(&self, to: (Value, u32), from: (Value, u32), length: u64) {
        let length = to.0.ty().context().int(64).const_int(length as i64);
        ffi!(LLVMBuildMemCpy(self.0, to.0.0, to.1, from.0.0, from.1, length.0));
    }
}
