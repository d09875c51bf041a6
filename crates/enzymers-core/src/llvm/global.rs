//! Global variables, and what functions share with them.

use llvm_sys::prelude::{LLVMValueMetadataEntry, LLVMValueRef};
use rustc_hash::FxHashSet;

use super::{Function, Linkage, Module, Type, Value, c_string, value::raw_values};

/// Reads and frees a list of metadata attachments, which `copy` allocates.
pub(super) fn attachments(
    copy: impl FnOnce(&mut usize) -> *mut LLVMValueMetadataEntry,
) -> Vec<(u32, llvm_sys::prelude::LLVMMetadataRef)> {
    let mut count = 0;
    let entries = copy(&mut count);
    let read = |index| {
        (
            ffi!(LLVMValueMetadataEntriesGetKind(entries, index)),
            ffi!(LLVMValueMetadataEntriesGetMetadata(entries, index)),
        )
    };
    let all = (0..count as u32).map(read).collect();
    ffi!(LLVMDisposeValueMetadataEntries(entries));
    all
}

fn terminated_text(start: *const std::ffi::c_char) -> Option<String> {
    // SAFETY: LLVM returns either null or a string that ends in a zero byte.
    (!start.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

impl Module {
    pub fn global_variable(&self, name: &str) -> Option<Value> {
        let name = c_string(name);
        Value::nullable(ffi!(LLVMGetNamedGlobal(self.0, name.as_ptr())))
    }

    pub fn define_global_variable(&self, name: &str, initializer: Value) -> Value {
        let name = c_string(name);
        let global = Value(ffi!(LLVMAddGlobal(self.0, initializer.ty().0, name.as_ptr())));
        global.replace_initializer(initializer);
        global
    }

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
}

/// Methods of global variables and, unless they say otherwise, functions.
impl Value {
    pub fn section(self) -> Option<String> {
        terminated_text(ffi!(LLVMGetSection(self.0))).filter(|section| !section.is_empty())
    }

    pub fn set_section(self, section: &str) {
        let section = c_string(section);
        ffi!(LLVMSetSection(self.0, section.as_ptr()));
    }

    /// Of a global variable. The type must stay the same.
    pub fn replace_initializer(self, initializer: Value) {
        ffi!(LLVMSetInitializer(self.0, initializer.0));
    }

    /// Erases a global variable that has no uses.
    pub fn erase_global_variable(self) {
        ffi!(LLVMDeleteGlobal(self.0));
    }

    /// Attaches a node of constants, and returns whether that changed anything.
    ///
    /// `Metadata` cannot hold such a node: LLVM wraps a node of one constant as the bare constant.
    pub fn attach_constants(self, name: &str, constants: &[Value]) -> bool {
        let context = self.ty().context();
        let mut operands: Vec<_> = constants.iter().map(|constant| ffi!(LLVMValueAsMetadata(constant.0))).collect();
        let node = ffi!(LLVMMDNodeInContext2(context.0, operands.as_mut_ptr(), operands.len()));
        let kind = context.metadata_kind(name);
        let is_new = !attachments(|count| ffi!(LLVMGlobalCopyAllMetadata(self.0, count))).contains(&(kind, node));
        ffi!(LLVMGlobalSetMetadata(self.0, kind, node));
        is_new
    }

    /// The function in an attachment such as `!enzyme_derivative !{ptr @rule}`.
    pub fn attached_function(self, name: &str) -> Option<Function> {
        let context = self.ty().context();
        let all = attachments(|count| ffi!(LLVMGlobalCopyAllMetadata(self.0, count)));
        let (_, node) = all.into_iter().find(|&(kind, _)| kind == context.metadata_kind(name))?;
        let node = ffi!(LLVMMetadataAsValue(context.0, node));
        let mut operands = vec![std::ptr::null_mut(); ffi!(LLVMGetMDNodeNumOperands(node)) as usize];
        ffi!(LLVMGetMDNodeOperands(node, operands.as_mut_ptr()));
        Value::nullable(*operands.first()?)?.as_function()
    }

    /// Whether any value is a function, a global variable or an alias.
    pub fn is_global_value(self) -> bool {
        !ffi!(LLVMIsAGlobalValue(self.0)).is_null()
    }
}

impl Type {
    /// A constant array with elements of this type.
    pub fn const_array_of(self, elements: &[Value]) -> Value {
        Value(ffi!(LLVMConstArray2(self.0, raw_values(elements), elements.len() as u64)))
    }

    /// A constant pointer as a pointer of this type.
    pub fn const_pointer_cast(self, pointer: Value) -> Value {
        Value(ffi!(LLVMConstPointerCast(pointer.0, self.0)))
    }
}
