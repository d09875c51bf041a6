//! Global variables, and what functions share with them.

use super::{Function, Module, Value, c_string, metadata::attachments, terminated_text};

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

    /// Whether a global variable carries metadata of this kind.
    pub fn global_has_metadata(&self, global: Value, name: &str) -> bool {
        let kind = self.context().metadata_kind(name);
        attachments(|count| ffi!(LLVMGlobalCopyAllMetadata(global.0, count))).iter().any(|entry| entry.0 == kind)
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

    pub fn is_alias(self) -> bool {
        !ffi!(LLVMIsAGlobalAlias(self.0)).is_null()
    }

    /// Whether any value is a function, a global variable or an alias.
    pub fn is_global_value(self) -> bool {
        !ffi!(LLVMIsAGlobalValue(self.0)).is_null()
    }
}
