//! The entry points of `run_passes` and `run_passes!`. `julia/src/passes.jl` is the other half.
//!
//! A reply is the result and then one record for each diagnostic, so that warnings and codes get through.

use std::{
    ffi::{OsStr, c_void},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use enzymers_core::{
    Diagnostic,
    llvm::{self, Context, Module},
    passes::{Outcome, Pipeline},
};
use jlrs::data::managed::string::JuliaString;

use crate::{
    reply::{Failure, Reply, guard, text},
    worker::{self, Message},
};

const RECORD_SEPARATOR: &str = "\x1e";
const FIELD_SEPARATOR: &str = "\x1f";

/// The worker's tasks: to reply with the new module, or only to see whether there is one.
const REWRITE: &[u8] = b"rewrite";
const TRY: &[u8] = b"try";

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

fn encode(outcome: Result<Outcome, Diagnostic>, result: impl FnOnce(&Outcome) -> String) -> Vec<u8> {
    let (result, diagnostics) = match outcome {
        Ok(outcome) => (result(&outcome), outcome.warnings),
        Err(error) => (String::new(), vec![error]),
    };
    let records = [without_separators(result)].into_iter().chain(diagnostics.into_iter().map(record));
    records.collect::<Vec<_>>().join(RECORD_SEPARATOR).into_bytes()
}

/// What the worker does. A request is a task, a pipeline and a module.
fn answer(request: Message) -> Result<Vec<u8>, Failure> {
    let [task, pipeline, source] = &request[..] else { return Err(Failure::internal("a malformed request")) };
    let context = Context::default();
    let module = context.parse_verified(source, "<input>").map_err(bad_input)?;
    let outcome = Pipeline::parse(&String::from_utf8_lossy(pipeline)).and_then(|pipeline| pipeline.run(&module));
    if task == TRY {
        return outcome.map(|_| Vec::new()).map_err(|error| bad_input(error.message));
    }
    if outcome.is_ok() {
        module.verify().map_err(Failure::internal)?;
    }
    Ok(encode(outcome, |_| module.to_string()))
}

/// Touches the module only after a copy has come through, and LLVM's passes have not crashed the worker.
fn run_in_place(module: &Module, pipeline: &str, julia: &Path) -> Result<Vec<u8>, Failure> {
    module.validate().map_err(|why| bad_input(format!("the module {why}")))?;
    let vet = |input: &Module, passes: &str| {
        worker::ask(julia, &[TRY, passes.as_bytes(), &input.to_bitcode()]).map(drop).map_err(|failure| failure.message)
    };
    let outcome = match Pipeline::parse(pipeline).and_then(|pipeline| Ok((pipeline.rehearse(module, vet)?, pipeline))) {
        Ok((copy, pipeline)) => {
            copy.verify().map_err(Failure::internal)?;
            drop(copy);
            pipeline.run(module)
        }
        Err(error) => Err(error),
    };
    Ok(encode(outcome, |outcome| outcome.changed.to_string()))
}

fn path(string: JuliaString) -> PathBuf {
    OsStr::from_bytes(string.as_bytes()).into()
}

/// The result is the rewritten module, as text. `julia` is the path of Julia's executable.
///
/// # Safety
/// Called by Julia's `ccall` with three `String`s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_run_passes(source: JuliaString, pipeline: JuliaString, julia: JuliaString) -> Reply {
    // SAFETY: the caller's promise is the same.
    unsafe { guard(|| worker::ask(&path(julia), &[REWRITE, pipeline.as_bytes(), source.as_bytes()])) }
}

/// The result is `true` or `false`: whether the module changed.
///
/// # Safety
/// Called by Julia's `ccall` with two `String`s and a live `LLVMModuleRef` that no other thread uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_run_passes_in_place(
    module: *mut c_void,
    pipeline: JuliaString,
    julia: JuliaString,
) -> Reply {
    let (pipeline, julia) = (text(pipeline), path(julia));
    // SAFETY: the caller is `ccall`, and lends the module for this call.
    unsafe {
        let module = Module::borrow_raw(module.cast());
        guard(|| llvm::on_large_stack(|| run_in_place(&module, &pipeline, &julia)))
    }
}

/// Makes this process a [worker]. It returns only if that fails.
#[unsafe(no_mangle)]
pub extern "C" fn enzymers_serve() {
    worker::serve(answer).ok();
}
