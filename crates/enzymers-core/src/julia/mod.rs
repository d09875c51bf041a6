//! What the derivative knows about the Julia package that runs it.
//!
//! A derivative holds no addresses. It is passed a table of objects, which holds the program's
//! constants and whatever the core [requests](Request), and a tape.

mod copies;
mod entry;
mod guard;
mod hand_over;
mod host;
mod link;
mod tape;
mod typed_calls;
mod watches;

pub(crate) use entry::add_entry;
pub use entry::{Argument, Signature};
pub use guard::TaskLayout;
pub use hand_over::LoopSite;
pub(crate) use hand_over::add_resume_entry;
pub(crate) use host::JuliaHost;
pub use host::Request;
pub(crate) use link::pass_context;

pub use crate::derive::{BoxedCallee, RuleOperands, RuleSweep};
