//! How results, errors and panics get back to Julia. `julia/src/library.jl` is the other half.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jlrs::{
    data::managed::{string::JuliaString, value::ValueRet},
    prelude::*,
    weak_handle_unchecked,
};

/// A Julia `String` whose last byte says whether the rest is a result or a [`Failure`].
pub type Reply = ValueRet;

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;

/// What Julia throws as an `EnzymeRSError`.
#[derive(Debug, Default)]
pub struct Failure {
    pub message: String,
    pub hint: String,
    /// Source positions, innermost first.
    pub frames: Vec<String>,
}

impl Failure {
    /// A fault of EnzymeRS, and not of the program being differentiated.
    pub fn internal(detail: impl std::fmt::Display) -> Self {
        let hint = "This is a bug in EnzymeRS. Please report it with the call that caused it.".to_owned();
        Self { message: format!("internal error: {detail}"), hint, frames: Vec::new() }
    }

    fn into_bytes(self) -> Vec<u8> {
        let parts: Vec<_> =
            [self.message, self.hint].into_iter().chain(self.frames).map(|part| part.replace('\0', "")).collect();
        parts.join("\0").into_bytes()
    }
}

/// Runs `body`, and makes a panic a failure.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::internal(text.unwrap_or("a panic")))
    })
}

/// Runs the body of an entry point, which returns text or bytes.
///
/// # Safety
/// The caller was called by Julia's `ccall`, and returns the reply at once: nothing roots it.
pub unsafe fn guard<T: Into<Vec<u8>>>(body: impl FnOnce() -> Result<T, Failure>) -> Reply {
    let (mut bytes, status) = match catch_panic(body) {
        Ok(result) => (result.into(), SUCCESS),
        Err(failure) => (failure.into_bytes(), FAILURE),
    };
    bytes.push(status);
    // SAFETY: the caller's promise is the same.
    unsafe { julia_string(&bytes) }
}

/// Copies bytes, which need not be UTF-8, into a Julia `String`.
///
/// # Safety
/// As for [`guard`].
unsafe fn julia_string(bytes: &[u8]) -> Reply {
    // SAFETY: this is a Julia thread inside a `ccall`, and no safepoint follows the allocation.
    unsafe {
        let handle = weak_handle_unchecked!();
        JuliaString::new_bytes(&handle, bytes).as_value().as_weak().leak()
    }
}

/// The text of a Julia `String`.
pub fn text(string: JuliaString) -> String {
    String::from_utf8_lossy(string.as_bytes()).into_owned()
}
