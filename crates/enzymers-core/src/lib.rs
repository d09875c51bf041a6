//! The IR core of EnzymeRS. `docs/architecture.md` has the map.

#![deny(unsafe_code)]

pub mod facts;
#[allow(unsafe_code)]
pub mod llvm;
pub mod passes;
