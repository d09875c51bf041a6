//! The names of [mathematical functions](Math) in the libraries of GPUs: libdevice, OCML and AIR.

use super::{Builder, Math, Value};
use crate::{
    facts::{self, FloatKind, Target},
    llvm::{Function, Opcode::*, Position, Type},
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

/// What a library's function computes, whatever its type, rounding and precision.
pub fn stem(name: &str) -> Option<&str> {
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

/// Marks a function of such a library with its name in our table, if it has one.
pub fn mark_math(function: Function) {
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
    for flag in ["nounwind", "willreturn"] {
        function.add_flag(Position::Function, flag);
    }
}

/// Calls the function of this name in the device's library. Gives `None` for a CPU, and for what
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

/// `hypot` for AIR, which has none. Dividing by the sum of the magnitudes keeps the squares from overflowing.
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
