//! Says where in a module a diagnostic applies.

use crate::{
    Diagnostic,
    llvm::{Function, Instruction, Value},
};

impl Diagnostic {
    /// Names the offending value. An instruction also gives the source location.
    pub(crate) fn at(mut self, value: Value) -> Self {
        self.value = Some(describe(value));
        if let Some(location) = value.as_instruction().and_then(Instruction::location) {
            self.frames = location.frames();
        }
        self
    }

    /// Names the function, whose start stands in for a missing source location.
    pub(crate) fn inside(mut self, function: Function) -> Self {
        self.function = Some(function.name());
        if self.frames.is_empty() {
            let start = function.instructions().find_map(Instruction::location);
            self.frames.extend(start.and_then(|location| location.frames().pop()));
        }
        self
    }
}

/// One line of IR. A global is named, since printing a function would print its body.
pub(super) fn describe(value: Value) -> String {
    if value.is_global_value() { format!("@{}", value.name()) } else { value.to_string() }
}
