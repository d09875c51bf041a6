//! Metadata and source locations.

use std::ptr;

use llvm_sys::{
    debuginfo::LLVMMetadataKind,
    prelude::{LLVMMetadataRef, LLVMValueMetadataEntry},
};

use super::{ContextRef, Instruction, Module, Value, borrowed_text, c_string};
use crate::Frame;

/// Metadata, in the wrapper that lets the C API treat it as a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(transparent)]
pub struct Metadata(Value);

/// Reads and frees a list of metadata attachments, which `copy` allocates.
pub(super) fn attachments(copy: impl FnOnce(&mut usize) -> *mut LLVMValueMetadataEntry) -> Vec<(u32, LLVMMetadataRef)> {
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

impl ContextRef {
    pub(super) fn wrap(self, raw: LLVMMetadataRef) -> Metadata {
        Metadata(Value(ffi!(LLVMMetadataAsValue(self.0, raw))))
    }

    pub(super) fn metadata_kind(self, name: &str) -> u32 {
        ffi!(LLVMGetMDKindIDInContext(self.0, name.as_ptr().cast(), name.len() as u32))
    }

    pub fn metadata_string(self, text: &str) -> Metadata {
        self.wrap(ffi!(LLVMMDStringInContext2(self.0, text.as_ptr().cast(), text.len())))
    }

    pub fn metadata_node(self, operands: &[Metadata]) -> Metadata {
        let mut raw: Vec<_> = operands.iter().map(|operand| operand.raw()).collect();
        self.wrap(ffi!(LLVMMDNodeInContext2(self.0, raw.as_mut_ptr(), raw.len())))
    }

    /// A node whose first operand is itself, which is how LLVM identifies a loop.
    pub fn self_referential_node(self, operands: &[Metadata]) -> Metadata {
        let placeholder = ffi!(debuginfo::LLVMTemporaryMDNode(self.0, ptr::null_mut(), 0));
        let mut raw: Vec<_> = [placeholder].into_iter().chain(operands.iter().map(|operand| operand.raw())).collect();
        let node = ffi!(LLVMMDNodeInContext2(self.0, raw.as_mut_ptr(), raw.len()));
        ffi!(debuginfo::LLVMMetadataReplaceAllUsesWith(placeholder, node));
        self.wrap(node)
    }
}

impl Value {
    /// A constant as an operand of metadata.
    pub fn as_metadata(self) -> Metadata {
        self.ty().context().wrap(ffi!(LLVMValueAsMetadata(self.0)))
    }
}

impl Metadata {
    pub(super) fn raw(self) -> LLVMMetadataRef {
        ffi!(LLVMValueAsMetadata(self.0.0))
    }

    pub(super) fn context(self) -> ContextRef {
        self.0.ty().context()
    }

    pub fn text(self) -> Option<String> {
        let mut length = 0;
        let start = ffi!(LLVMGetMDString(self.0.0, &mut length));
        (!start.is_null()).then(|| borrowed_text(start, length as usize))
    }

    /// An operand of a node.
    pub fn operand(self, index: usize) -> Option<Metadata> {
        let is_node = self.0.ty().kind() == super::TypeKind::LLVMMetadataTypeKind && self.text().is_none();
        let count = if is_node { ffi!(LLVMGetMDNodeNumOperands(self.0.0)) } else { 0 };
        let mut operands = vec![ptr::null_mut(); count as usize];
        if is_node {
            ffi!(LLVMGetMDNodeOperands(self.0.0, operands.as_mut_ptr()));
        }
        Value::nullable(*operands.get(index)?).map(Metadata)
    }

    /// The source file of a debug location.
    pub fn file(self) -> String {
        let scope = ffi!(debuginfo::LLVMDILocationGetScope(self.raw()));
        let file = ffi!(debuginfo::LLVMDIScopeGetFile(scope));
        let mut length = 0;
        let name = if file.is_null() { ptr::null() } else { ffi!(debuginfo::LLVMDIFileGetFilename(file, &mut length)) };
        borrowed_text(name, length as usize)
    }

    /// The call stack of a debug location, innermost first.
    pub fn frames(self) -> Vec<Frame> {
        std::iter::successors(Some(self), |location| location.inlined_at()).map(Self::frame).collect()
    }

    fn frame(self) -> Frame {
        let scope = ffi!(debuginfo::LLVMDILocationGetScope(self.raw()));
        let kind = ffi!(debuginfo::LLVMGetMetadataKind(scope));
        // The C API has no getter for a subprogram's name, which is its third operand.
        let function = matches!(kind, LLVMMetadataKind::LLVMDISubprogramMetadataKind)
            .then(|| self.context().wrap(scope).operand(2)?.text())
            .flatten()
            .unwrap_or_default();
        let line = ffi!(debuginfo::LLVMDILocationGetLine(self.raw()));
        Frame { function: function.trim_end_matches(';').to_owned(), file: self.file(), line }
    }
}

impl Instruction {
    pub fn metadata(self, name: &str) -> Option<Metadata> {
        let kind = self.ty().context().metadata_kind(name);
        Value::nullable(ffi!(LLVMGetMetadata(self.0.0, kind))).map(Metadata)
    }

    pub fn set_metadata(self, name: &str, node: Metadata) {
        ffi!(LLVMSetMetadata(self.0.0, self.ty().context().metadata_kind(name), node.0.0));
    }

    pub fn location(self) -> Option<Metadata> {
        let location = ffi!(debuginfo::LLVMInstructionGetDebugLoc(self.0.0));
        (!location.is_null()).then(|| self.ty().context().wrap(location))
    }

    /// Copies all metadata except the debug location and the kinds named.
    pub fn copy_metadata_except(self, original: Instruction, excluded: &[&str]) {
        let context = self.ty().context();
        let all = attachments(|count| ffi!(LLVMInstructionGetAllMetadataOtherThanDebugLoc(original.0.0, count)));
        for (kind, node) in all {
            if excluded.iter().all(|name| context.metadata_kind(name) != kind) {
                ffi!(LLVMSetMetadata(self.0.0, kind, context.wrap(node).0.0));
            }
        }
    }
}

impl Module {
    pub fn named_metadata(&self, name: &str) -> Vec<Metadata> {
        let name = c_string(name);
        let count = ffi!(LLVMGetNamedMetadataNumOperands(self.0, name.as_ptr()));
        let mut nodes = vec![Metadata(Value(ptr::null_mut())); count as usize];
        ffi!(LLVMGetNamedMetadataOperands(self.0, name.as_ptr(), nodes.as_mut_ptr().cast()));
        nodes
    }

    pub fn append_named_metadata(&self, name: &str, node: Metadata) {
        let name = c_string(name);
        ffi!(LLVMAddNamedMetadataOperand(self.0, name.as_ptr(), node.0.0));
    }
}
