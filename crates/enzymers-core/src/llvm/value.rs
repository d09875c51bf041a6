//! What all values have: a type, a name, operands and users.

use std::fmt;

use llvm_sys::prelude::LLVMValueRef;

use super::{Function, Instruction, Linkage, Opcode, Type, borrowed_text, links, owned_text};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(pub(super) LLVMValueRef);

pub(super) fn raw_values(values: &[Value]) -> *mut LLVMValueRef {
    values.as_ptr().cast_mut().cast()
}

impl Value {
    /// # Safety
    /// `raw` is a live value.
    pub unsafe fn from_raw(raw: LLVMValueRef) -> Self {
        Self(raw)
    }

    pub(super) fn nullable(raw: LLVMValueRef) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw))
    }

    pub fn ty(self) -> Type {
        Type(ffi!(LLVMTypeOf(self.0)))
    }

    pub fn name(self) -> String {
        let mut length = 0;
        let start = ffi!(LLVMGetValueName2(self.0, &mut length));
        borrowed_text(start, length)
    }

    pub fn set_name(self, name: &str) {
        ffi!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    /// The operands of an instruction or a constant.
    pub fn operands(self) -> Vec<Value> {
        (0..ffi!(LLVMGetNumOperands(self.0)) as u32).map(|index| self.operand(index)).collect()
    }

    pub fn operand(self, index: u32) -> Value {
        Value(ffi!(LLVMGetOperand(self.0, index)))
    }

    pub fn set_operand(self, index: u32, value: Value) {
        ffi!(LLVMSetOperand(self.0, index, value.0));
    }

    /// One entry for each use, the newest first.
    pub fn users(self) -> Vec<Value> {
        self.each_user().collect()
    }

    /// The same without a snapshot, so no use may be removed meanwhile.
    pub fn each_user(self) -> impl Iterator<Item = Value> {
        links(ffi!(LLVMGetFirstUse(self.0)), |u| ffi!(LLVMGetNextUse(u))).map(|u| Value(ffi!(LLVMGetUser(u))))
    }

    pub fn replace_uses_with(self, replacement: Value) {
        ffi!(LLVMReplaceAllUsesWith(self.0, replacement.0));
    }

    pub fn as_instruction(self) -> Option<Instruction> {
        Self::nullable(ffi!(LLVMIsAInstruction(self.0))).map(Instruction)
    }

    pub fn as_function(self) -> Option<Function> {
        Self::nullable(ffi!(LLVMIsAFunction(self.0))).map(Function)
    }

    pub fn is_global_variable(self) -> bool {
        !ffi!(LLVMIsAGlobalVariable(self.0)).is_null()
    }

    /// What a global variable holds, or a function's type.
    pub fn global_type(self) -> Type {
        Type(ffi!(LLVMGlobalGetValueType(self.0)))
    }

    /// The initial value of a global variable.
    pub fn initializer(self) -> Option<Value> {
        Self::nullable(ffi!(LLVMGetInitializer(self.0)))
    }

    /// Whether a global variable is never written.
    pub fn is_read_only(self) -> bool {
        ffi!(LLVMIsGlobalConstant(self.0)) != 0
    }

    /// The linkage of a global variable or a function.
    pub fn linkage(self) -> Linkage {
        ffi!(LLVMGetLinkage(self.0))
    }

    pub fn set_linkage(self, linkage: Linkage) {
        ffi!(LLVMSetLinkage(self.0, linkage));
    }

    /// The operation of an instruction or a constant expression.
    pub fn operation(self) -> Option<Opcode> {
        self.as_instruction().map(Instruction::opcode).or_else(|| self.expression_opcode())
    }

    /// The type that a `getelementptr`, constant or not, indexes.
    pub fn indexed_type(self) -> Type {
        Type(ffi!(LLVMGetGEPSourceElementType(self.0)))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(owned_text(ffi!(LLVMPrintValueToString(self.0))).trim())
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
