//! The entry points of `run_passes` and `run_passes!`. `julia/src/passes.jl` is the other half.
//!
//! A reply is the result and then one record for each diagnostic, so that warnings and codes get through.

use std::ffi::c_void;

use enzymers_core::{
    llvm::{Context, Module, is_bitcode},
    passes::{self, Diagnostic, Outcome},
};
use jlrs::data::managed::string::JuliaString;

use crate::reply::{Failure, Reply, guard, text};

const RECORD_SEPARATOR: &str = "\x1e";
const FIELD_SEPARATOR: &str = "\x1f";

fn bad_input(message: String) -> Failure {
    let hint = "Pass a valid module of LLVM 18, the version that Julia 1.12 uses.".to_owned();
    Failure { message: message.trim_end().to_owned(), hint, ..Failure::default() }
}

fn without_separators(text: String) -> String {
    text.replace(RECORD_SEPARATOR, "").replace(FIELD_SEPARATOR, "")
}

/// The severity, the code, the message and the frames.
fn record(diagnostic: Diagnostic) -> String {
    let severity = if diagnostic.code.is_warning() { "warning" } else { "error" };
    let mut message = diagnostic.message;
    message.extend(diagnostic.function.map(|name| format!("\n  function: @{name}")));
    message.extend(diagnostic.value.map(|value| format!("\n  value: {value}")));
    let frames = diagnostic.frames.iter().map(ToString::to_string);
    let fields = [severity.to_owned(), diagnostic.code.to_string(), message].into_iter().chain(frames);
    fields.map(without_separators).collect::<Vec<_>>().join(FIELD_SEPARATOR)
}

fn run(module: &Module, pipeline: JuliaString, result: impl FnOnce(&Outcome) -> String) -> Result<String, Failure> {
    let (result, diagnostics) = match passes::run(module, &text(pipeline)) {
        Ok(outcome) => (result(&outcome), outcome.warnings),
        Err(error) => (String::new(), vec![error]),
    };
    module.verify().map_err(Failure::internal)?;
    let records = [without_separators(result)].into_iter().chain(diagnostics.into_iter().map(record));
    Ok(records.collect::<Vec<_>>().join(RECORD_SEPARATOR))
}

/// The result is the rewritten module, as text.
///
/// # Safety
/// Called by Julia's `ccall` with two `String`s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_run_passes_on_text(source: JuliaString, pipeline: JuliaString) -> Reply {
    let body = || {
        if is_bitcode(source.as_bytes()) {
            // LLVM's reader can crash on corrupt bitcode, which would take Julia with it.
            return Err(bad_input("expected IR as text, and found bitcode".to_owned()));
        }
        let context = Context::default();
        let module = context.parse_verified(source.as_bytes(), "<string>").map_err(bad_input)?;
        run(&module, pipeline, |_| module.to_string())
    };
    // SAFETY: the caller's promise is the same.
    unsafe { guard(body) }
}

/// The result is `true` or `false`: whether the module changed.
///
/// # Safety
/// Called by Julia's `ccall` with a `String` and a live `LLVMModuleRef` that no other thread uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_run_passes_in_place(module: *mut c_void, pipeline: JuliaString) -> Reply {
    // SAFETY: the caller lends the module for this call.
    let module = unsafe { Module::borrow_raw(module.cast()) };
    let body = || {
        module.verify().map_err(|report| bad_input(format!("the module is not valid IR: {report}")))?;
        run(&module, pipeline, |outcome| outcome.changed.to_string())
    };
    // SAFETY: the caller's promise is the same.
    unsafe { guard(body) }
}
