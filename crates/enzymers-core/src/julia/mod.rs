//! What the derivative knows about the Julia package that runs it.
//!
//! A derivative holds no addresses. It is passed a table of objects, which holds the program's
//! constants and whatever the core [requests](Request), and a tape.

mod entry;
mod guard;
mod link;
mod runtime;
mod tape;

pub(crate) use entry::add_entry;
pub use entry::{Argument, Signature};
pub(crate) use link::link;
pub use runtime::{BoxedCallee, Request};
pub(crate) use runtime::{PUSH_BOXED_CALL, Runtime};
