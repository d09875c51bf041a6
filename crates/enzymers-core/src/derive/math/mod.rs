//! The partial derivatives of the [mathematical functions](crate::ir::Math).

mod kinks;
mod slopes;

pub use slopes::{Site, Slope};
