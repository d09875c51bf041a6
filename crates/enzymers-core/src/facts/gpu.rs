//! The kinds of GPU.

use crate::llvm::Module;

/// The address space of the memory that the threads of a block share, on every kind of GPU.
pub const SHARED: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Target {
    Nvptx,
    Amdgcn,
    /// Metal's.
    Air,
}

impl Target {
    pub fn of(module: &Module) -> Option<Self> {
        let triple = module.triple();
        let prefixes = [("nvptx", Self::Nvptx), ("amdgcn", Self::Amdgcn), ("air64", Self::Air)];
        prefixes.into_iter().find(|entry| triple.starts_with(entry.0)).map(|entry| entry.1)
    }
}
