//! What both passes do to give a function and its calls another signature.

use crate::{
    Code, Diagnostic,
    llvm::{Attribute, Builder, Function, Instruction, Position, Value},
    passes::{Result, diagnostic::describe},
};

/// Metadata that describes a call's result.
const RESULT_METADATA: [&str; 7] =
    ["range", "nonnull", "noundef", "align", "dereferenceable", "dereferenceable_or_null", "fpmath"];

/// The calls of a function, provided that nothing else depends on its signature.
pub fn plain_calls(function: Function) -> Result<Vec<Instruction>> {
    let refuse = |value, why: &str| {
        let message = format!("the signature of {} must change, but {why}", describe(*function));
        Diagnostic::new(Code::C1, message).at(value).inside(function)
    };
    if let Some(call) = function.instructions().find(|instruction| instruction.is_must_tail_call()) {
        return Err(refuse(*call, "it makes a musttail call"));
    }
    let is_plain = |call: &Instruction| {
        call.called_function() == Some(function)
            && call.call_signature() == function.signature()
            && !call.is_must_tail_call()
            && call.operands().iter().filter(|&&operand| operand == *function).count() == 1
    };
    // LLVM lists the newest use first.
    let users = function.users().into_iter().rev().filter(|&user| is_live(user));
    users
        .map(|user| {
            let call = user.as_instruction().filter(is_plain);
            call.ok_or_else(|| refuse(user, "it has a use that is not a plain call"))
        })
        .collect()
}

/// A constant stays on use lists after whatever held it is erased.
fn is_live(user: Value) -> bool {
    !user.is_constant() || user.is_global_value() || user.users().into_iter().any(is_live)
}

/// A function attribute after the parameters have moved. Only `allocsize` holds their indices.
pub fn renumbered(attribute: Attribute, function: Function, moved: impl Fn(usize) -> usize) -> Attribute {
    let Some(packed) = attribute.number().filter(|_| attribute.is_named("allocsize")) else { return attribute };
    let index = |old: u32| u64::from(if old == u32::MAX { old } else { moved(old as usize) as u32 });
    function.ty().context().enum_attribute("allocsize", index((packed >> 32) as u32) << 32 | index(packed as u32))
}

/// Calls `callee` as `old` was called. Attributes are left to the caller.
pub fn call_like(builder: &Builder, old: Instruction, callee: Function, arguments: &[Value]) -> Instruction {
    let new = builder.call(callee.signature(), *callee, arguments, &old.bundles());
    new.set_calling_convention(old.calling_convention());
    new.set_fast_math_flags(old.fast_math_flags());
    new.copy_metadata_except(old, if new.ty() == old.ty() { &[] } else { &RESULT_METADATA });
    new
}

/// Gives the name and the uses of `old` to `new`.
pub fn succeed(old: Value, new: Value) {
    let name = old.name();
    old.set_name("");
    if new.name().is_empty() && !new.is_constant() {
        new.set_name(&name);
    }
    old.replace_uses_with(new);
}

/// A builder at the start of a function's entry block.
pub fn at_entry(function: Function) -> Builder {
    let builder = Builder::new(function.ty().context());
    builder.move_before(function.first_instruction());
    builder.set_location(None);
    builder
}

/// Attributes with the place where each goes.
pub type Attributes = Vec<(Position, Attribute)>;
