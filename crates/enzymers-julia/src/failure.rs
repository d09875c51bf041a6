//! The one way in which a request fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

use enzymers_core::{Error, Frame};

use crate::reply::{Data, record};

/// What Julia throws as an `EnzymeRSError`.
#[derive(Debug, Default)]
pub struct Failure {
    pub message: String,
    pub hint: String,
    /// Source positions, innermost first.
    pub frames: Vec<Frame>,
    /// The code of a diagnostic, such as `C9`.
    pub code: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into(), ..Self::default() }
    }

    /// A fault of EnzymeRS, and not of the program being differentiated.
    pub fn internal(detail: impl std::fmt::Display) -> Self {
        let hint = "This is a bug in EnzymeRS. Please report it with the call that caused it.";
        Self::new(format!("internal error: {detail}"), hint)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Unsupported { frames, .. } => {
                let hint = "Give the function a rule, or mark it with `EnzymeRules.inactive` if it has no derivative.";
                Self { frames, ..Self::new(message, hint) }
            }
            Error::Device { hint, frames, .. } => Self { frames, ..Self::new(message, hint) },
            Error::Internal(detail) => Self::internal(detail),
            Error::Input(_) | Error::Pass(_) => Self::internal(message),
        }
    }
}

impl From<Failure> for Data {
    fn from(Failure { message, hint, frames, code }: Failure) -> Self {
        record!(EnzymeRSError { message: message, hint: hint, frames: frames, code: code })
    }
}

/// Runs `body`, and turns a panic into a failure.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::internal(text.unwrap_or("a panic")))
    })
}
