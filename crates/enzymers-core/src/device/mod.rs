//! Derivatives that run inside a GPU kernel. `docs/gpu.md` describes them.
//!
//! A device has no Julia runtime, so the root is flattened into one function whose parameters are
//! scalars, and whatever would throw an error on the host is an error here and now.

mod atomics;
mod checks;
mod entry;
mod flatten;
mod hoist;
mod host;
mod inactive;
mod intrinsics;
mod library;
mod merge;
mod objects;
mod overlap;
mod poles;
mod restore;
mod rules;
mod shared;
mod shuffle;
mod tape;
mod trap;
mod warp;

pub(crate) use flatten::before_simplification;
pub(crate) use host::DeviceHost;
pub use trap::TRAP;

use crate::{
    Error, Mode,
    facts::{self, Target},
    ir::FunctionId,
    llvm::{Function, Module, Position},
};

const ROOT: FunctionId = FunctionId::FIRST;

/// What is asked of a derivative for a device, besides its [`Options`](crate::Options).
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// The name of the derivative.
    pub name: String,
    /// For each parameter of the root, whether it has a derivative.
    pub params: Vec<bool>,
    /// The same for the first scalars of its result. Others have none.
    pub results: Vec<bool>,
    /// In split mode: the derivative is the reverse sweep.
    pub reverse_sweep: bool,
    /// No two threads read or write the same element.
    pub elementwise: bool,
    /// Parameters may point to the same memory.
    pub overlapping: bool,
    /// Each thread's room for a tape whose size is not known. In split mode, that for any tape.
    pub tape_bytes: u64,
}

/// Turns the root into one function of scalars, before the usual stages. Returns that function.
pub(crate) fn prepare(module: &Module, root: Function, kernel: &Kernel, mode: Mode) -> Result<Function, Error> {
    library::mark(module);
    let function = flatten::flatten(module, root, &kernel.params, mode)?;
    if kernel.elementwise {
        function.set_attribute_text(Position::Function, facts::ELEMENTWISE, "");
    }
    intrinsics::simplify(module, function);
    Ok(function)
}

/// Fits the lowered derivative to its target, after the usual stages.
pub(crate) fn finish(module: &Module, target: Target, kernel: &Kernel, mode: Mode) -> Result<(), Error> {
    atomics::lower(module, target)?;
    if target == Target::Nvptx && mode.is_reverse() {
        merge::merge_additions(module, &kernel.name)?;
    }
    flatten::finish(module)
}
