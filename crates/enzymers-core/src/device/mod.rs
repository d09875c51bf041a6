//! Derivatives that run inside a GPU kernel. `docs/gpu.md` describes them.
//!
//! A device has no Julia runtime, so the root is flattened into one function whose parameters are
//! scalars, and whatever would throw an error on the host is an error here and now.

mod atomics;
mod checks;
mod entry;
mod flatten;
mod hoist;
mod intrinsics;
mod library;
mod merge;
mod objects;
mod restore;
mod shared;
mod shuffle;
mod tape;
mod target;
mod trap;
mod warp;

pub(crate) use atomics::take;
pub(crate) use intrinsics::repeat_barrier;
pub(crate) use library::call_library;
pub(crate) use restore::differs;
pub(crate) use shuffle::reverse_shuffle;
pub(crate) use target::Target;
pub use trap::TRAP;
pub(crate) use trap::trap;

use crate::{
    Error, Mode, Options,
    analysis::{Activity, Memory},
    derive, facts,
    ir::FunctionId,
    julia::Runtime,
    llvm::{Module, Position},
    pipeline,
};

const ROOT: FunctionId = FunctionId::FIRST;

/// What is asked of a derivative for a device, besides its [`Options`].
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

/// What the engine must know while it differentiates for a device.
#[derive(Default)]
pub(crate) struct Device {
    /// The nodes of shared memory whose shadows the forward sweep clears, as it writes them.
    pub cleared_nodes: Vec<usize>,
    pub restored: restore::Restored,
}

/// Replaces the module's contents by the derivative of `root`, with the signature that `entry.rs`
/// describes. Returns the size of its tape, if that has a bound.
pub fn differentiate_for_device(
    module: &Module,
    root: &str,
    kernel: &Kernel,
    options: &Options,
) -> Result<Option<u64>, Error> {
    if !matches!(options.mode, Mode::Forward | Mode::Reverse | Mode::Split) {
        return Err(Error::Input("a device has only forward, reverse and split reverse mode".into()));
    }
    let target =
        Target::of(module).ok_or_else(|| Error::Input(format!("`{}` is not NVPTX, AMDGCN or AIR", module.triple())))?;
    library::mark(module);
    let function = flatten::flatten(module, pipeline::find(module, root)?, &kernel.params, options.mode)?;
    if kernel.elementwise {
        function.set_attribute_text(Position::Function, facts::ELEMENTWISE, "");
    }
    intrinsics::simplify(module, function);
    let table = pipeline::make_typed(module, root, options.mode)?;
    flatten::before_simplification(module, function);
    let seeds = |_: &_| Ok(pipeline::seeds(kernel.params.clone(), false, options));
    let mut program = pipeline::simplify_and_lift(module, function, options.mode, &seeds)?;
    intrinsics::recognise(&mut program[ROOT], module);
    let shared = shared::make_parameters(&mut program[ROOT], module);

    let memory = Memory::analyse(&program, kernel.overlapping.then_some(ROOT));
    let active = kernel.params.iter().copied().chain(shared.iter().map(|_| false)).collect();
    let activity = Activity::analyse(&memory, ROOT, &pipeline::seeds(active, false, options));
    checks::check(module, &activity, kernel, &shared, options.mode)?;
    // Shared memory does not outlast a kernel, and split sweeps may be in two.
    let lasting = if options.mode == Mode::Reverse { &shared[..] } else { &[] };
    let cleared_nodes = lasting.iter().filter_map(|array| memory.node(ROOT, array.param)).collect();
    let mut runtime = Runtime::new(module, program.clone(), 0);
    runtime.device = Some(Device { cleared_nodes, restored: restore::plan(&activity, lasting) });
    let derivative = derive::derive(&activity, ROOT, &table, options, &mut runtime)?;
    checks::check_requests(&runtime.requests)?;

    if let Some(reverse) = derivative.reverse {
        hoist::hoist_additions(&mut runtime.program[reverse], module, &hoist::loads_of_inputs(&memory));
    }
    let bound = tape::bound(&runtime.program, derivative.forward);
    let parts = entry::Parts { kernel, options, activity: &activity, derivative: &derivative, shared: &shared, bound };
    let entry = entry::add(&mut runtime, &parts)?;
    for sweep in [derivative.forward].into_iter().chain(derivative.reverse) {
        let mut function = std::mem::take(&mut runtime.program[sweep]);
        shuffle::expand(&mut function, module);
        trap::expand_nan_checks(&mut function, &mut runtime);
        function.always_inline = true;
        runtime.program[sweep] = function;
    }
    pipeline::finish(&mut runtime, &[(entry, &kernel.name)], false)?;
    atomics::lower(module, target)?;
    if target == Target::Nvptx && options.mode.is_reverse() {
        merge::merge_additions(module, &kernel.name)?;
    }
    flatten::finish(module)?;
    Ok(bound)
}
