//! Why a module cannot be differentiated. What goes wrong only if it is reached is a
//! [`Refusal`](crate::julia::Refusal) instead.

use crate::{llvm::Frame, passes::Diagnostic};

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
