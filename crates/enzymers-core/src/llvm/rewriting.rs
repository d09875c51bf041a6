//! What passes that edit LLVM IR in place need beyond reading and building it.

use llvm_sys::{LLVMTailCallKind as TailKind, core::LLVMMetadataAsValue};

use super::{
    Builder, ContextRef, DataLayout, Instruction, Opcode, Type, TypeKind, Value, c_string, global::attachments,
    types::raw_types,
};

impl ContextRef {
    pub fn named_structure(self, name: &str) -> Option<Type> {
        let name = c_string(name);
        let found = ffi!(LLVMGetTypeByName2(self.0, name.as_ptr()));
        (!found.is_null()).then_some(Type(found))
    }

    pub fn packed_structure(self, members: &[Type]) -> Type {
        Type(ffi!(LLVMStructTypeInContext(self.0, raw_types(members), members.len() as u32, 1)))
    }

    /// The float type that IR spells this way.
    pub fn float_named(self, name: &str) -> Option<Type> {
        Some(match name {
            "half" => self.half(),
            "float" => self.float(),
            "double" => self.double(),
            "bfloat" => Type(ffi!(LLVMBFloatTypeInContext(self.0))),
            "x86_fp80" => Type(ffi!(LLVMX86FP80TypeInContext(self.0))),
            "fp128" => Type(ffi!(LLVMFP128TypeInContext(self.0))),
            "ppc_fp128" => Type(ffi!(LLVMPPCFP128TypeInContext(self.0))),
            _ => return None,
        })
    }
}

impl Type {
    /// The address of the `LLVMTypeRef`, for comparison only.
    pub fn handle_address(self) -> usize {
        self.0.addr()
    }

    /// The element type and length of an array or a vector of fixed length.
    pub fn repetition(self) -> Option<(Type, u64)> {
        match self.kind() {
            TypeKind::LLVMArrayTypeKind => Some((self.element(), ffi!(LLVMGetArrayLength2(self.0)))),
            _ => self.vector_length().map(|length| (self.element(), length.into())),
        }
    }

    /// Whether the size is known at compile time. LLVM aborts when asked for any other size.
    pub fn has_fixed_size(self) -> bool {
        match self.kind() {
            TypeKind::LLVMScalableVectorTypeKind | TypeKind::LLVMTargetExtTypeKind => false,
            TypeKind::LLVMArrayTypeKind => self.element().has_fixed_size(),
            _ => self.is_sized() && self.members().into_iter().all(Type::has_fixed_size),
        }
    }
}

impl DataLayout {
    /// The alignment that a new `alloca` of this type gets.
    pub fn stack_alignment(self, ty: Type) -> u32 {
        ffi!(target::LLVMPreferredAlignmentOfType(self.0, ty.0))
    }
}

impl Value {
    /// The operation of an instruction or a constant expression.
    pub fn operation(self) -> Option<Opcode> {
        self.as_instruction().map(Instruction::opcode).or_else(|| self.expression_opcode())
    }

    /// The type that a `getelementptr`, constant or not, indexes.
    pub fn indexed_type(self) -> Type {
        Type(ffi!(LLVMGetGEPSourceElementType(self.0)))
    }
}

impl Instruction {
    pub fn following(self) -> Option<Instruction> {
        Value::nullable(ffi!(LLVMGetNextInstruction(self.0.0))).map(Instruction)
    }

    /// Whether this is a `call`, an `invoke` or a `callbr`.
    pub fn is_call_site(self) -> bool {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke | Opcode::LLVMCallBr)
    }

    pub fn is_must_tail_call(self) -> bool {
        self.is_call() && ffi!(LLVMGetTailCallKind(self.0.0)) == TailKind::LLVMTailCallKindMustTail
    }

    /// Copies `tail` or `notail` between calls. `tail` promises that no argument is on the caller's stack.
    pub fn copy_tail_marker(self, original: Instruction, passes_stack: bool) {
        let kind = ffi!(LLVMGetTailCallKind(original.0.0));
        if !passes_stack || kind == TailKind::LLVMTailCallKindNoTail {
            ffi!(LLVMSetTailCallKind(self.0.0, kind));
        }
    }

    /// Copies all metadata except the debug location and the kinds named.
    pub fn copy_metadata_except(self, original: Instruction, excluded: &[&str]) {
        let context = self.ty().context();
        let all = attachments(|count| ffi!(LLVMInstructionGetAllMetadataOtherThanDebugLoc(original.0.0, count)));
        for (kind, node) in all {
            if excluded.iter().all(|name| context.metadata_kind(name) != kind) {
                ffi!(LLVMSetMetadata(self.0.0, kind, LLVMMetadataAsValue(context.0, node)));
            }
        }
    }
}

impl Builder {
    /// An `llvm.memcpy` between two addresses, each given with its alignment.
    pub fn copy_bytes(&self, to: (Value, u32), from: (Value, u32), length: u64) {
        let length = to.0.ty().context().int(64).const_int(length as i64);
        ffi!(LLVMBuildMemCpy(self.0, to.0.0, to.1, from.0.0, from.1, length.0));
    }
}
