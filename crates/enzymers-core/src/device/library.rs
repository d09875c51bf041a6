//! Marks the calls that a kernel makes to its device's libraries.

use crate::{
    facts,
    ir::gpu_math::{mark_math, stem},
    llvm::{self, Function, Module, Position, Type},
};

/// Functions that print or report, and may be given a buffer with floats.
const REPORTS: &[&str] = &["vprintf", "__assertfail", "metal_os_log", "gpu_report_", "gpu_signal_exception"];

/// Replaces a function that returns a sine and a cosine, one or both through pointers, by two calls.
fn split_sincos(module: &Module, function: Function) {
    let (name, parameters) = (function.name(), function.signature().parameters());
    let outputs = if function.signature().result().is_void() { 2 } else { 1 };
    let [ty, pointers @ ..] = &parameters[..] else { return };
    if !ty.is_float() || pointers.len() != outputs || !pointers.iter().all(|pointer| pointer.is_pointer()) {
        return;
    }
    let halves =
        ["sin", "cos"].map(|half| module.declare(&name.replace("sincos", half), Type::function(*ty, &[*ty], false)));
    let builder = llvm::Builder::new(module.context());
    for call in function.users().into_iter().filter_map(llvm::Value::as_instruction).filter(|user| user.is_call()) {
        builder.move_before(call);
        builder.set_location(call.location());
        let args = call.arguments();
        let results = halves.map(|half| *builder.call(half.signature(), *half, &args[..1], &[]));
        for (&result, &to) in results.iter().rev().zip(args[1..].iter().rev()) {
            builder.store(result, to);
        }
        if outputs == 1 {
            call.replace_uses_with(results[0]);
        }
        call.erase();
    }
}

/// Tells the engine what the library functions of a module are.
pub fn mark(module: &Module) {
    let is_sincos = |function: &Function| stem(&function.name()).is_some_and(|stem| stem.starts_with("sincos"));
    for function in module.functions().into_iter().filter(is_sincos) {
        split_sincos(module, function);
    }
    // GPUCompiler's marker must stay a call, for the error that names it.
    if let Some(marker) = module.function("deferred_codegen") {
        module.drop_body(marker);
    }
    for function in module.functions() {
        mark_math(function);
        if REPORTS.iter().any(|prefix| function.name().starts_with(prefix)) {
            function.set_attribute_text(Position::Function, facts::INACTIVE, "");
        }
    }
}
