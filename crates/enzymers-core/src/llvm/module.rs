//! Contexts, modules and data layouts.

use std::{ffi::c_void, fmt, mem::ManuallyDrop, ptr};

use llvm_sys::{analysis::LLVMVerifierFailureAction, error::LLVMErrorRef, prelude::*, target::LLVMTargetDataRef};

use super::{Function, Type, Value, c_string, list, owned_text, terminated_text};

/// Owns types, constants and metadata. It must outlive its modules.
pub struct Context(ContextRef);

/// A handle to a context.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ContextRef(pub(super) LLVMContextRef);

impl Default for Context {
    fn default() -> Self {
        Self(ContextRef(ffi!(LLVMContextCreate())))
    }
}

impl std::ops::Deref for Context {
    type Target = ContextRef;

    fn deref(&self) -> &ContextRef {
        &self.0
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        ffi!(LLVMContextDispose(self.0.0));
    }
}

impl ContextRef {
    pub fn as_raw(self) -> LLVMContextRef {
        self.0
    }
}

pub struct Module(pub(super) LLVMModuleRef);

impl Drop for Module {
    fn drop(&mut self) {
        ffi!(LLVMDisposeModule(self.0));
    }
}

impl Clone for Module {
    fn clone(&self) -> Self {
        Self(ffi!(LLVMCloneModule(self.0)))
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&owned_text(ffi!(LLVMPrintModuleToString(self.0))))
    }
}

impl Module {
    /// Works on a module that someone else owns.
    ///
    /// # Safety
    /// `raw` is a live module that nothing else touches while the result is in use.
    pub unsafe fn borrow_raw(raw: LLVMModuleRef) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(raw))
    }

    pub fn context(&self) -> ContextRef {
        ContextRef(ffi!(LLVMGetModuleContext(self.0)))
    }

    pub fn data_layout(&self) -> DataLayout {
        DataLayout(ffi!(target::LLVMGetModuleDataLayout(self.0)))
    }

    pub fn triple(&self) -> String {
        terminated_text(ffi!(LLVMGetTarget(self.0))).unwrap_or_default()
    }

    pub fn functions(&self) -> Vec<Function> {
        let first = ffi!(LLVMGetFirstFunction(self.0));
        list(first, |f| ffi!(LLVMGetNextFunction(f)), |f| Function(Value(f)))
    }

    pub fn globals(&self) -> Vec<Value> {
        list(ffi!(LLVMGetFirstGlobal(self.0)), |g| ffi!(LLVMGetNextGlobal(g)), Value)
    }

    pub fn aliases(&self) -> Vec<Value> {
        list(ffi!(LLVMGetFirstGlobalAlias(self.0)), |alias| ffi!(LLVMGetNextGlobalAlias(alias)), Value)
    }

    pub fn function(&self, name: &str) -> Option<Function> {
        let name = c_string(name);
        Value::nullable(ffi!(LLVMGetNamedFunction(self.0, name.as_ptr()))).map(Function)
    }

    /// Adds a declaration. LLVM changes the name if it is taken.
    pub fn add_function(&self, name: &str, signature: Type) -> Function {
        let name = c_string(name);
        Function(Value(ffi!(LLVMAddFunction(self.0, name.as_ptr(), signature.0))))
    }

    /// The function of this name, declared if it is missing.
    pub fn declare(&self, name: &str, signature: Type) -> Function {
        self.function(name).unwrap_or_else(|| self.add_function(name, signature))
    }

    /// Declares an intrinsic such as `llvm.sin` for the given overloaded types.
    pub fn intrinsic(&self, name: &str, overloads: &[Type]) -> Option<Function> {
        let id = ffi!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        let (types, count) = (overloads.as_ptr().cast_mut().cast(), overloads.len());
        (id != 0).then(|| Function(Value(ffi!(LLVMGetIntrinsicDeclaration(self.0, id, types, count)))))
    }

    /// The error is the verifier's report.
    pub fn verify(&self) -> Result<(), String> {
        let mut message = ptr::null_mut();
        let action = LLVMVerifierFailureAction::LLVMReturnStatusAction;
        let broken = ffi!(analysis::LLVMVerifyModule(self.0, action, &mut message));
        let report = owned_text(message);
        if broken == 0 { Ok(()) } else { Err(report) }
    }

    pub fn strip_debug_info(&self) {
        ffi!(debuginfo::LLVMStripModuleDebugInfo(self.0));
    }

    pub fn to_bitcode(&self) -> Vec<u8> {
        let buffer = ffi!(bit_writer::LLVMWriteBitcodeToMemoryBuffer(self.0));
        let (start, length) = (ffi!(LLVMGetBufferStart(buffer)), ffi!(LLVMGetBufferSize(buffer)));
        // SAFETY: the buffer holds `length` bytes until it is freed below.
        let bytes = unsafe { std::slice::from_raw_parts(start.cast::<u8>(), length) }.to_vec();
        ffi!(LLVMDisposeMemoryBuffer(buffer));
        bytes
    }

    /// The module inside one of ORC's thread-safe modules, which still owns it.
    ///
    /// # Safety
    /// `owner` is a live `LLVMOrcThreadSafeModuleRef`.
    pub unsafe fn raw_inside(owner: *mut c_void) -> LLVMModuleRef {
        extern "C" fn keep(slot: *mut c_void, module: LLVMModuleRef) -> LLVMErrorRef {
            // SAFETY: `slot` points to the local variable below, which outlives the call.
            unsafe { slot.cast::<LLVMModuleRef>().write(module) };
            ptr::null_mut()
        }
        let mut module: LLVMModuleRef = ptr::null_mut();
        ffi!(orc2::LLVMOrcThreadSafeModuleWithModuleDo(owner.cast(), keep, (&raw mut module).cast()));
        module
    }
}

/// Sizes and offsets on a module's target. Every type passed in must be sized.
#[derive(Clone, Copy)]
pub struct DataLayout(pub(super) LLVMTargetDataRef);

impl DataLayout {
    pub fn is_big_endian(self) -> bool {
        ffi!(target::LLVMByteOrder(self.0)) == llvm_sys::target::LLVMByteOrdering::LLVMBigEndian
    }

    /// The distance between array elements of this type.
    pub fn size(self, ty: Type) -> u64 {
        ffi!(target::LLVMABISizeOfType(self.0, ty.0))
    }

    /// The bytes that a store of this type writes.
    pub fn store_size(self, ty: Type) -> u64 {
        ffi!(target::LLVMStoreSizeOfType(self.0, ty.0))
    }

    pub fn alignment(self, ty: Type) -> u32 {
        ffi!(target::LLVMABIAlignmentOfType(self.0, ty.0))
    }

    /// The offset of a member of a struct or an array.
    pub fn member_offset(self, aggregate: Type, index: u32) -> u64 {
        match aggregate.kind() {
            super::TypeKind::LLVMStructTypeKind => ffi!(target::LLVMOffsetOfElement(self.0, aggregate.0, index)),
            _ => u64::from(index) * self.size(aggregate.element()),
        }
    }

    /// The scalars and vectors in a type, in memory order, with their offsets.
    pub fn leaves(self, ty: Type) -> Vec<(u64, Type)> {
        if ty.is_void() {
            return Vec::new();
        }
        if !ty.is_aggregate() {
            return vec![(0, ty)];
        }
        let mut leaves = Vec::new();
        for (index, member) in (0..).zip(ty.members()) {
            let start = self.member_offset(ty, index);
            leaves.extend(self.leaves(member).into_iter().map(|(offset, leaf)| (start + offset, leaf)));
        }
        leaves
    }

    /// The alignment that a new `alloca` of this type gets.
    pub fn stack_alignment(self, ty: Type) -> u32 {
        ffi!(target::LLVMPreferredAlignmentOfType(self.0, ty.0))
    }
}
