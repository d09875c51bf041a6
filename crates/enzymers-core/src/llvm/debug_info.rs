//! Making line tables: subprograms, and source locations inside them.

use std::ptr;

use llvm_sys::{
    debuginfo::{LLVMDIFlagZero, LLVMDWARFEmissionKind, LLVMDWARFSourceLanguage},
    prelude::{LLVMDIBuilderRef, LLVMMetadataRef},
};

use super::{ContextRef, Function, Metadata, Module};

/// A new compile unit, which is finished when this is dropped.
pub struct CompileUnit {
    builder: LLVMDIBuilderRef,
    context: ContextRef,
    file: LLVMMetadataRef,
}

impl Drop for CompileUnit {
    fn drop(&mut self) {
        ffi!(debuginfo::LLVMDIBuilderFinalize(self.builder));
        ffi!(debuginfo::LLVMDisposeDIBuilder(self.builder));
    }
}

impl CompileUnit {
    /// `name` stands for both the producer and the source file.
    pub fn new(module: &Module, name: &str) -> Self {
        let (builder, none) = (ffi!(debuginfo::LLVMCreateDIBuilder(module.0)), c"".as_ptr());
        let (name, length) = (name.as_ptr().cast(), name.len());
        let file = ffi!(debuginfo::LLVMDIBuilderCreateFile(builder, name, length, none, 0));
        let language = LLVMDWARFSourceLanguage::LLVMDWARFSourceLanguageJulia;
        let kind = LLVMDWARFEmissionKind::LLVMDWARFEmissionKindLineTablesOnly;
        #[rustfmt::skip]
        ffi!(debuginfo::LLVMDIBuilderCreateCompileUnit(
            builder, language, file, name, length, 1, none, 0, 0, none, 0, kind, 0, 1, 0, none, 0, none, 0
        ));
        Self { builder, context: module.context(), file }
    }

    /// Gives a definition a subprogram of this name. Returns a location in that, without a line.
    pub fn describe(&self, function: Function, name: &str) -> Metadata {
        let (builder, file, flags) = (self.builder, self.file, LLVMDIFlagZero);
        let ty = ffi!(debuginfo::LLVMDIBuilderCreateSubroutineType(builder, file, ptr::null_mut(), 0, flags));
        let (name, length, none) = (name.as_ptr().cast(), name.len(), c"".as_ptr());
        #[rustfmt::skip]
        let subprogram = ffi!(debuginfo::LLVMDIBuilderCreateFunction(
            builder, file, name, length, none, 0, file, 0, ty, 1, 1, 0, flags, 1
        ));
        ffi!(debuginfo::LLVMSetSubprogram(function.0.0, subprogram));
        let (context, outermost) = (self.context.0, ptr::null_mut());
        self.context.wrap(ffi!(debuginfo::LLVMDIBuilderCreateDebugLocation(context, 0, 0, subprogram, outermost)))
    }
}

impl Metadata {
    /// The location of the call that this location is inlined at.
    pub fn inlined_at(self) -> Option<Metadata> {
        let call = ffi!(debuginfo::LLVMDILocationGetInlinedAt(self.raw()));
        (!call.is_null()).then(|| self.context().wrap(call))
    }

    /// The same line of the same function, inlined at another call.
    pub fn with_inlined_at(self, call: Metadata) -> Metadata {
        let (context, raw) = (self.context(), self.raw());
        let (line, scope) = (ffi!(debuginfo::LLVMDILocationGetLine(raw)), ffi!(debuginfo::LLVMDILocationGetScope(raw)));
        context.wrap(ffi!(debuginfo::LLVMDIBuilderCreateDebugLocation(context.0, line, 0, scope, call.raw())))
    }
}

impl Function {
    /// Removes its subprogram and the locations of its instructions.
    pub fn strip_locations(self) {
        ffi!(debuginfo::LLVMSetSubprogram(self.0.0, ptr::null_mut()));
        for instruction in self.instructions() {
            ffi!(debuginfo::LLVMInstructionSetDebugLoc(instruction.0.0, ptr::null_mut()));
        }
    }
}
