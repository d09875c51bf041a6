//! Putting one function in the place of another.

use llvm_sys::prelude::LLVMValueRef;
use rustc_hash::FxHashSet;

use super::{Function, Linkage, Module, Position, Type, c_string, metadata::attachments, terminated_text};

impl Module {
    /// The C API creates functions only in the data layout's program address space.
    fn add_function_in(&self, signature: Type, address_space: u32) -> Function {
        let function = self.add_function("", signature);
        if function.ty().address_space() == Some(address_space) {
            return function;
        }
        function.erase();
        let original = terminated_text(ffi!(LLVMGetDataLayoutStr(self.0))).unwrap_or_default();
        let separator = if original.is_empty() { "" } else { "-" };
        let (changed, original) = (c_string(&format!("{original}{separator}P{address_space}")), c_string(&original));
        ffi!(LLVMSetDataLayout(self.0, changed.as_ptr()));
        let function = self.add_function("", signature);
        ffi!(LLVMSetDataLayout(self.0, original.as_ptr()));
        function
    }

    /// Those of the given definitions that say `dso_local`. The C API cannot read it, and printing one
    /// function takes as long as printing all.
    pub fn dso_local_among(&self, definitions: impl IntoIterator<Item = Function>) -> FxHashSet<Function> {
        let is_local = |f: &Function| matches!(f.linkage(), Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage);
        let mut chosen: FxHashSet<_> = definitions.into_iter().filter(|function| !is_local(function)).collect();
        if !chosen.is_empty() {
            let text = self.to_string();
            let headers = text.lines().filter_map(|line| line.strip_prefix("define "));
            for (function, header) in self.functions().into_iter().filter(|f| !f.is_declaration()).zip(headers) {
                if !header.split(' ').take(2).any(|word| word == "dso_local") {
                    chosen.remove(&function);
                }
            }
        }
        chosen
    }

    /// Moves the body, name, uses, metadata and properties of `old` to a function of another type.
    ///
    /// The caller copies attributes, replaces the old parameters, repairs the calls and erases `old`.
    pub fn transplant(&self, old: Function, signature: Type, is_dso_local: bool) -> Function {
        let new = self.add_function_in(signature, old.ty().address_space().unwrap_or(0));
        let (from, to): (LLVMValueRef, LLVMValueRef) = (old.0.0, new.0.0);
        for block in old.blocks() {
            ffi!(LLVMRemoveBasicBlockFromParent(block.0));
            ffi!(LLVMAppendExistingBasicBlock(to, block.0));
        }
        for (kind, node) in attachments(|count| ffi!(LLVMGlobalCopyAllMetadata(from, count))) {
            ffi!(LLVMGlobalSetMetadata(to, kind, node));
        }
        ffi!(LLVMGlobalClearMetadata(from));
        let name = old.name();
        old.set_name("");
        // The C API cannot write `dso_local`, but a local linkage sets it for good.
        if is_dso_local {
            new.set_linkage(Linkage::LLVMInternalLinkage);
        }
        new.set_name(&name);
        new.set_linkage(old.linkage());
        new.set_calling_convention(old.calling_convention());
        // SAFETY: both are live functions, and each setter copies what the getter returned.
        unsafe {
            use llvm_sys::{comdat::*, core::*};
            LLVMSetVisibility(to, LLVMGetVisibility(from));
            LLVMSetDLLStorageClass(to, LLVMGetDLLStorageClass(from));
            LLVMSetUnnamedAddress(to, LLVMGetUnnamedAddress(from));
            LLVMSetAlignment(to, LLVMGetAlignment(from));
            LLVMSetComdat(to, LLVMGetComdat(from));
            if LLVMHasPersonalityFn(from) != 0 {
                LLVMSetPersonalityFn(to, LLVMGetPersonalityFn(from));
            }
        }
        if let Some(collector) = terminated_text(ffi!(LLVMGetGC(from))).as_deref().map(c_string) {
            ffi!(LLVMSetGC(to, collector.as_ptr()));
        }
        if let Some(section) = old.section() {
            new.set_section(&section);
        }
        old.replace_uses_with(*new);
        new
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
}
