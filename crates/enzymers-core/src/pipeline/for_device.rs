//! The derivative of a function that runs in a GPU kernel.

use super::{Compilation, Goal, find};
use crate::{
    Error, Mode, Options,
    analysis::Seeds,
    derive,
    device::{self, DeviceHost, Kernel},
    facts::Target,
    llvm::Module,
};

/// Replaces the module's contents by the derivative of `root`, with the signature that `device/entry.rs`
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
    let compilation = Compilation::new(module, options);
    let function = device::prepare(module, find(module, root)?, kernel, options.mode)?;
    let table = compilation.make_typed(root)?;
    device::before_simplification(module, function);
    // A derivative that launches the kernel shares nothing with it but the arguments.
    let seeds_of = |params| Seeds { open_world: false, ..compilation.seeds(params, false) };
    let program = compilation.simplify_and_lift(function, &|_| Ok(seeds_of(kernel.params.clone())))?;

    let mut host = DeviceHost::new(module, program, kernel, options);
    let seeds = seeds_of(host.active_params());
    let goal = Goal { table: &table, seeds, inner_params: None, may_alias: kernel.overlapping };
    let (entry, bound) =
        compilation.derive(&mut host, goal, |host, activity, derivative| host.add_entry(activity, &derivative))?;
    let functions = derive::link(&mut host, &[entry])?;
    compilation.lower(&host, &functions, &[&kernel.name], None)?;
    device::finish(module, target, kernel, options.mode)?;
    Ok(bound)
}
