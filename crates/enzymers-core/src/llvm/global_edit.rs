//! Editing the global variables and functions of a module that a front end has just emitted.

use std::{ffi::c_void, ptr};

use llvm_sys::{error::LLVMErrorRef, prelude::LLVMModuleRef};

use super::{Function, Module, Position, Value};

impl Module {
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

    /// Replaces a definition by a declaration with the same name, attributes and convention.
    pub fn drop_body(&self, definition: Function) -> Function {
        let name = definition.name();
        let declaration = self.add_function("", definition.signature());
        declaration.set_calling_convention(definition.calling_convention());
        let parameters = (0..definition.parameters().len()).map(Position::Parameter);
        for position in parameters.chain([Position::Function, Position::Result]) {
            for attribute in definition.attributes(position) {
                declaration.add_attribute(position, attribute);
            }
        }
        definition.replace_uses_with(*declaration);
        definition.erase();
        declaration.set_name(&name);
        declaration
    }

    /// Erases a global variable that has no uses.
    pub fn erase_global(&self, global: Value) {
        ffi!(LLVMDeleteGlobal(global.0));
    }

    /// Whether a global variable carries metadata of this kind.
    pub fn global_has_metadata(&self, global: Value, name: &str) -> bool {
        let kind = self.context().metadata_kind(name);
        let mut count = 0;
        let entries = ffi!(LLVMGlobalCopyAllMetadata(global.0, &mut count));
        let found = (0..count as u32).any(|index| ffi!(LLVMValueMetadataEntriesGetKind(entries, index)) == kind);
        ffi!(LLVMDisposeValueMetadataEntries(entries));
        found
    }

    /// The size of the type that a constant `getelementptr` indexes.
    pub fn constant_stride(&self, expression: Value) -> u64 {
        self.data_layout().size(super::Type(ffi!(LLVMGetGEPSourceElementType(expression.0))))
    }
}
