//! What code for GPUs needs beyond the rest of the wrapper.

use super::{Builder, Instruction, Linkage, Module, Opcode, Ordering, Type, Value, c_string};

impl Module {
    /// Adds a variable of undefined contents, with the address space and alignment of `model`.
    /// It is a declaration if that is one.
    pub fn add_global_like(&self, model: Value, name: &str, ty: Type) -> Value {
        let (name, address_space) = (c_string(name), model.ty().address_space().unwrap_or(0));
        let global = Value(ffi!(LLVMAddGlobalInAddressSpace(self.0, ty.0, name.as_ptr(), address_space)));
        let alignment = ffi!(LLVMGetAlignment(model.0)).max(8);
        ffi!(LLVMSetAlignment(global.0, alignment));
        if model.initializer().is_some() {
            global.replace_initializer(ty.undef());
            global.set_linkage(Linkage::LLVMInternalLinkage);
        }
        global
    }

    /// The global variable that a constant pointer points into, and the offset there.
    pub fn place_of_constant(&self, pointer: Value) -> Option<(Value, i64)> {
        if pointer.is_global_variable() {
            return Some((pointer, 0));
        }
        let opcode = pointer.expression_opcode()?;
        matches!(opcode, Opcode::LLVMAddrSpaceCast | Opcode::LLVMGetElementPtr).then_some(())?;
        let (global, mut offset) = self.place_of_constant(pointer.operand(0))?;
        let mut outer: Option<Type> = None;
        for index in pointer.operands().into_iter().skip(1) {
            let index = index.as_int()?;
            let inner = match outer {
                Some(ty) if ty.repetition().is_none() => {
                    offset += self.data_layout().member_offset(ty, index as u32) as i64;
                    ty.member(index as u32)
                }
                _ => {
                    let ty = outer.map_or_else(|| pointer.indexed_type(), Type::element);
                    offset += index * self.data_layout().size(ty) as i64;
                    ty
                }
            };
            outer = Some(inner);
        }
        Some((global, offset))
    }
}

impl Value {
    /// The pointer that this one is an offset or a cast of.
    pub fn base_pointer(mut self) -> Self {
        use Opcode::*;
        while matches!(self.operation(), Some(LLVMGetElementPtr | LLVMAddrSpaceCast | LLVMBitCast)) {
            self = self.operand(0);
        }
        self
    }
}

impl Type {
    /// Inline assembly with side effects, to be called with this signature.
    pub fn assembly(self, code: &str, constraints: &str) -> Value {
        let dialect = llvm_sys::LLVMInlineAsmDialect::LLVMInlineAsmDialectATT;
        let (code_start, constraints_start) = (code.as_ptr().cast(), constraints.as_ptr().cast());
        Value(ffi!(LLVMGetInlineAsm(
            self.0,
            code_start,
            code.len(),
            constraints_start,
            constraints.len(),
            1,
            0,
            dialect,
            0
        )))
    }
}

impl Instruction {
    pub fn remove_metadata(self, name: &str) {
        ffi!(LLVMSetMetadata(self.0.0, self.ty().context().metadata_kind(name), std::ptr::null_mut()));
    }
}

impl Builder {
    /// Gives the old value.
    pub fn atomic_exchange(&self, value: Value, address: Value) -> Value {
        let operation = llvm_sys::LLVMAtomicRMWBinOp::LLVMAtomicRMWBinOpXchg;
        Value(ffi!(LLVMBuildAtomicRMW(self.0, operation, address.0, value.0, Ordering::LLVMAtomicOrderingMonotonic, 0)))
    }
}
