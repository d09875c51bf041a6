//! Running LLVM's own passes.

use std::{
    ffi::c_void,
    io::{self, Write},
    ptr,
};

use llvm_sys::{LLVMDiagnosticSeverity::*, prelude::LLVMDiagnosticInfoRef};

use super::{
    ContextRef, Module, c_string,
    crashes::{self, Stage},
    owned_text, terminated_text,
};

impl ContextRef {
    /// Gives the errors that LLVM reports during `work`. Left alone, it would exit at the first.
    pub(super) fn collect_errors<T>(self, work: impl FnOnce() -> T) -> (T, Vec<String>) {
        extern "C" fn handle(report: LLVMDiagnosticInfoRef, errors: *mut c_void) {
            let text = || owned_text(ffi!(LLVMGetDiagInfoDescription(report)));
            match ffi!(LLVMGetDiagInfoSeverity(report)) {
                // SAFETY: this is the list below, which outlives the handler's installation.
                LLVMDSError => unsafe { &mut *errors.cast::<Vec<String>>() }.push(text()),
                LLVMDSWarning => _ = writeln!(io::stderr(), "warning: {}", text()),
                LLVMDSRemark | LLVMDSNote => {}
            }
        }
        let mut errors = Vec::<String>::new();
        let (handler, data) =
            (ffi!(LLVMContextGetDiagnosticHandler(self.0)), ffi!(LLVMContextGetDiagnosticContext(self.0)));
        ffi!(LLVMContextSetDiagnosticHandler(self.0, Some(handle), (&raw mut errors).cast()));
        let result = work();
        ffi!(LLVMContextSetDiagnosticHandler(self.0, handler, data));
        (result, errors)
    }
}

impl Module {
    /// Runs LLVM's own passes, written as for `opt -passes=`.
    pub fn run_passes(&self, pipeline: &str) -> Result<(), String> {
        let pipeline = c_string(pipeline);
        let options = ffi!(transforms::pass_builder::LLVMCreatePassBuilderOptions());
        let no_target = ptr::null_mut();
        let run = || ffi!(transforms::pass_builder::LLVMRunPasses(self.0, pipeline.as_ptr(), no_target, options));
        let (failure, mut errors) = self.context().collect_errors(|| crashes::during(Stage::Passes, run));
        ffi!(transforms::pass_builder::LLVMDisposePassBuilderOptions(options));
        if !failure.is_null() {
            let message = ffi!(error::LLVMGetErrorMessage(failure));
            errors.push(terminated_text(message).unwrap_or_default());
            ffi!(error::LLVMDisposeErrorMessage(message));
        }
        errors.into_iter().next().map_or(Ok(()), Err)
    }
}
