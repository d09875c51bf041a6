//! The mathematical libraries of the devices: libdevice, OCML and AIR.

use super::Target;
use crate::{
    facts::{self, FloatKind},
    ir::{Builder, Math, Value},
    llvm::{self, Function, Module, Opcode::*, Position, Type},
};

/// Other names for what is in the table of slopes.
#[rustfmt::skip]
const ALIASES: &[(&str, &[&str])] = &[
    ("device.add", &["add", "fadd", "dadd"]), ("device.sub", &["sub", "fsub", "dsub"]),
    ("device.mul", &["mul", "fmul", "dmul"]), ("device.div", &["div", "fdiv", "ddiv", "fdividef", "divide"]),
    ("device.rcp", &["rcp", "frcp", "drcp", "recip"]), ("sqrt", &["fsqrt", "dsqrt"]), ("rsqrt", &["rsq", "frsqrt"]),
    ("exp2", &["ex2"]), ("log2", &["lg2"]), ("pow", &["powr"]), ("shift", &["fract"]),
    ("isnan", &["isnand"]), ("isinf", &["isinfd"]), ("isfinite", &["isfinited"]), ("signbit", &["signbitd"]),
];

/// The parts of an intrinsic's name that choose a type, a rounding or a precision.
const VARIANTS: &[&str] = &["rn", "rz", "rm", "rp", "approx", "full", "ftz", "f", "d", "f16", "f32", "f64"];

/// Functions that print or report, and may be given a buffer with floats.
const REPORTS: &[&str] = &["vprintf", "__assertfail", "metal_os_log", "gpu_report_", "gpu_signal_exception"];

/// What a library's function computes, whatever its type, rounding and precision.
fn stem(name: &str) -> Option<&str> {
    if let Some(rest) = name.strip_prefix("__nv_") {
        let rest = rest.strip_prefix("fast_").unwrap_or(rest);
        return ["_rn", "_rz", "_ru", "_rd", ""].iter().find_map(|rounding| rest.strip_suffix(rounding));
    }
    if let Some(rest) = name.strip_prefix("__ocml_") {
        return Some(rest.strip_prefix("native_").unwrap_or(rest).rsplit_once("_f")?.0);
    }
    let prefixes = ["air.fast_", "air.precise_", "air.", "llvm.nvvm."];
    let is_reciprocal = name.starts_with("llvm.amdgcn.rcp.") || name.starts_with("llvm.amdgcn.rsq.");
    let rest =
        prefixes.iter().chain(is_reciprocal.then_some(&"llvm.amdgcn.")).find_map(|own| name.strip_prefix(own))?;
    let mut parts = rest.split('.');
    parts.next().filter(|_| parts.all(|part| VARIANTS.contains(&part)))
}

fn mark_math(function: Function) {
    let name = function.name();
    let Some(stem) = stem(&name) else { return };
    let stem = ALIASES.iter().find(|entry| entry.1.contains(&stem)).map_or(stem, |entry| entry.0);
    if Math::from_name(stem, function.signature()).is_none() && !Math::is_test(stem) {
        return;
    }
    if !function.has_attribute(Position::Function, facts::MATH) {
        function.set_attribute_text(Position::Function, facts::MATH, stem);
    }
    function.add_attribute(Position::Function, function.ty().context().enum_attribute("memory", 0));
    ["nounwind", "willreturn"].into_iter().for_each(|flag| function.add_flag(Position::Function, flag));
}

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
        results.iter().rev().zip(args[1..].iter().rev()).for_each(|(&result, &to)| _ = builder.store(result, to));
        if outputs == 1 {
            call.replace_uses_with(results[0]);
        }
        call.erase();
    }
}

/// Tells the engine what the library functions of a module are.
pub fn mark(module: &Module) {
    let is_sincos = |function: &Function| stem(&function.name()).is_some_and(|stem| stem.starts_with("sincos"));
    module.functions().into_iter().filter(is_sincos).for_each(|function| split_sincos(module, function));
    // GPUCompiler's marker must stay a call, for the error that names it.
    module.function("deferred_codegen").into_iter().for_each(|marker| _ = module.drop_body(marker));
    for function in module.functions() {
        mark_math(function);
        if REPORTS.iter().any(|prefix| function.name().starts_with(prefix)) {
            function.set_attribute_text(Position::Function, facts::INACTIVE, "");
        }
    }
}

/// Calls the function of this name in the device's library. Gives `None` on the host, and for what
/// LLVM's intrinsic does on every device. The arguments have 32 or 64 bits.
pub fn call_library(builder: &mut Builder, name: &str, args: &[Value]) -> Option<Value> {
    let (target, ty) = (Target::of(builder.module)?, builder.ty(args[0]));
    if ["fabs", "copysign", "sqrt", "rint"].contains(&name) || ty.vector_length().is_some() {
        return None;
    }
    let bits = 8 * FloatKind::of(ty)?.size();
    let symbol = match target {
        Target::Nvptx => format!("__nv_{name}{}", if bits == 32 { "f" } else { "" }),
        Target::Amdgcn => format!("__ocml_{name}_f{bits}"),
        Target::Air if name == "hypot" => return Some(hypot(builder, args[0], args[1])),
        Target::Air => format!("air.{name}.f{bits}"),
    };
    let callee = builder.module.declare(&symbol, Type::function(ty, &vec![ty; args.len()], false));
    mark_math(callee);
    Some(builder.call_external(callee, args)[0])
}

/// AIR has none. The sum of the magnitudes keeps the squares in range.
fn hypot(builder: &mut Builder, x: Value, y: Value) -> Value {
    let ty = builder.ty(x);
    let [left, right] = [x, y].map(|side| builder.intrinsic("llvm.fabs", &[ty], &[side])[0]);
    let scale = builder.binary(LLVMFAdd, left, right);
    let [left, right] = [left, right].map(|side| {
        let scaled = builder.binary(LLVMFDiv, side, scale);
        builder.binary(LLVMFMul, scaled, scaled)
    });
    let squares = builder.binary(LLVMFAdd, left, right);
    let root = builder.intrinsic("llvm.sqrt", &[ty], &[squares])[0];
    builder.binary(LLVMFMul, root, scale)
}
