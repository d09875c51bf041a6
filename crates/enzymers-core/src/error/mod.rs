//! Why a module cannot be differentiated. What goes wrong only if it is reached is a
//! [`Refusal`] instead.

mod diagnostic;
mod refusal;

pub use diagnostic::{Code, Diagnostic};
pub use refusal::Refusal;

use std::fmt;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} cannot be differentiated")]
    Unsupported { what: String, frames: Vec<Frame> },
    /// A GPU cannot do what the derivative needs.
    #[error("{message}")]
    Device { message: String, hint: &'static str, frames: Vec<Frame> },
    /// The request does not fit the module.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Pass(#[from] Diagnostic),
    /// A fault of the core.
    #[error("internal error: {0}")]
    Internal(String),
}

/// One source position of a call stack.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}:{}", self.function, self.file, self.line)
    }
}
