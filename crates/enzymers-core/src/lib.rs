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
mod options;
pub mod passes;
mod pipeline;
mod simplify;

pub use error::{Code, Diagnostic, Error, Frame, Refusal};
pub use options::{Levels, Mode, Options};
pub use pipeline::{
    Callable, ENTRY, Stage, describe, differentiate, differentiate_for_device, differentiate_for_julia, run_stage,
};
