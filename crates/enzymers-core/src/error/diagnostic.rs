//! Errors and warnings, as values.

use std::fmt;

use super::Frame;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Code {
    /// A function to be rebuilt has a use that is not a plain call.
    C1,
    /// A `_v` attribute is misplaced, or a batch is too wide.
    C2,
    /// A buffer has an unknown use.
    C3,
    /// A stored value is in no root list.
    C4,
    /// A native `sret`, a buffer or a root list is misplaced.
    C5,
    /// A root count differs from the number of GC leaves.
    C6,
    /// A native `sret` is not rooted by its list.
    C7,
    /// A result argument is undef, poison or null.
    C8,
    /// An attribute holds an unreadable type or count.
    C9,
    /// A mathematical name is empty.
    P1,
    /// A registration has an operand of the wrong kind.
    P2,
    /// A mathematical name replaces a different one.
    P3,
    /// A registration has the wrong shape.
    P4,
    /// A gradient has an unknown option.
    P5,
    /// A by-reference parameter has no type, or a huge one.
    P6,
    /// A `prev_linkage` is unreadable.
    P7,
    /// A constant or a pointer is taken to have an adjoint.
    A1,
    /// An increment has the wrong type.
    A2,
    /// The type of the floats in some bytes is not known.
    A3,
    /// A size does not fit the type of a float.
    A4,
    /// A mask covers more than one run of floats.
    A5,
    /// The pipeline is malformed or names an unknown pass, or one of LLVM's passes fails.
    Pipeline,
}

impl Code {
    pub fn is_warning(self) -> bool {
        matches!(self, Code::C3 | Code::C4 | Code::P3)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// It holds no handles, so it may outlive the module.
#[derive(Clone, PartialEq, Eq, Debug, thiserror::Error)]
#[error("{code}: {message}{}", self.whereabouts())]
pub struct Diagnostic {
    pub code: Code,
    pub message: String,
    /// The name of the function concerned.
    pub function: Option<String>,
    /// The offending value, as IR.
    pub value: Option<String>,
    /// The source location, innermost frame first.
    pub frames: Vec<Frame>,
}

impl Diagnostic {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), function: None, value: None, frames: Vec::new() }
    }

    fn whereabouts(&self) -> String {
        let function = self.function.iter().map(|name| format!("\n  function: @{name}"));
        let value = self.value.iter().map(|value| format!("\n  value: {value}"));
        let frames = self.frames.iter().map(|frame| format!("\n  source: {frame}"));
        function.chain(value).chain(frames).collect()
    }
}
