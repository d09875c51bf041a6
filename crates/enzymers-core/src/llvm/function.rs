//! Functions and their blocks.

use llvm_sys::prelude::LLVMBasicBlockRef;

use super::{Instruction, Type, Value, list};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Function(pub(super) Value);

impl std::ops::Deref for Function {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(transparent)]
pub struct Block(pub(super) LLVMBasicBlockRef);

/// Whether LLVM knows a function of this name, which the prefix `llvm.` does not imply.
pub fn is_intrinsic_name(name: &str) -> bool {
    name.starts_with("llvm.") && ffi!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len())) != 0
}

impl Function {
    pub fn signature(self) -> Type {
        self.global_type()
    }

    pub fn is_declaration(self) -> bool {
        ffi!(LLVMIsDeclaration(self.0.0)) != 0
    }

    pub fn parameters(self) -> Vec<Value> {
        list(ffi!(LLVMGetFirstParam(self.0.0)), |p| ffi!(LLVMGetNextParam(p)), Value)
    }

    pub fn blocks(self) -> Vec<Block> {
        list(ffi!(LLVMGetFirstBasicBlock(self.0.0)), |b| ffi!(LLVMGetNextBasicBlock(b)), Block)
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        self.blocks().into_iter().flat_map(Block::instructions)
    }

    /// Of a definition.
    pub fn first_instruction(self) -> Instruction {
        Instruction(Value(ffi!(LLVMGetFirstInstruction(llvm_sys::core::LLVMGetFirstBasicBlock(self.0.0)))))
    }

    pub fn append_block(self) -> Block {
        Block(ffi!(LLVMAppendBasicBlockInContext(self.ty().context().0, self.0.0, c"".as_ptr())))
    }

    pub fn calling_convention(self) -> u32 {
        ffi!(LLVMGetFunctionCallConv(self.0.0))
    }

    pub fn set_calling_convention(self, convention: u32) {
        ffi!(LLVMSetFunctionCallConv(self.0.0, convention));
    }

    /// Erases a function that has no uses.
    pub fn erase(self) {
        ffi!(LLVMDeleteFunction(self.0.0));
    }

    /// The function that handles its exceptions, which may be any constant.
    pub fn personality(self) -> Option<Value> {
        (ffi!(LLVMHasPersonalityFn(self.0.0)) != 0).then(|| Value(ffi!(LLVMGetPersonalityFn(self.0.0))))
    }
}

impl Block {
    pub fn instructions(self) -> Vec<Instruction> {
        let first = ffi!(LLVMGetFirstInstruction(self.0));
        list(first, |i| ffi!(LLVMGetNextInstruction(i)), |i| Instruction(Value(i)))
    }

    pub fn terminator(self) -> Option<Instruction> {
        Value::nullable(ffi!(LLVMGetBasicBlockTerminator(self.0))).map(Instruction)
    }

    pub fn function(self) -> Function {
        Function(Value(ffi!(LLVMGetBasicBlockParent(self.0))))
    }

    /// Erases blocks that only refer to each other and that no other block refers to.
    pub fn erase_all(blocks: &[Block]) {
        for instruction in blocks.iter().flat_map(|block| block.instructions()) {
            if !instruction.ty().is_void() {
                instruction.replace_uses_with(instruction.ty().zero_or_undef());
            }
            instruction.erase();
        }
        for block in blocks {
            ffi!(LLVMDeleteBasicBlock(block.0));
        }
    }
}

impl Type {
    /// Tokens have no undefined value.
    fn zero_or_undef(self) -> Value {
        if self.is_sized() { self.undef() } else { self.zero() }
    }
}
