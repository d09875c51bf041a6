//! The IR core of EnzymeRS. `docs/architecture.md` has the map.

#![deny(unsafe_code)]

mod analysis;
mod derive;
pub mod device;
mod error;
pub mod facts;
mod ir;
pub mod julia;
#[allow(unsafe_code)]
pub mod llvm;
mod normalize;
pub mod passes;
mod pipeline;
mod simplify;

pub use derive::Levels;
pub use error::Error;
pub use pipeline::{Callable, ENTRY, Mode, Options, describe, differentiate, differentiate_for_julia};
