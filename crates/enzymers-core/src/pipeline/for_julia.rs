//! The derivative of a Julia function, for `Base.llvmcall`.

use super::{Compilation, Goal, ROOT, find};
use crate::{
    Error, Frame, Mode, Options, derive, ir,
    julia::{self, JuliaHost, Request, Signature},
    llvm::Module,
    simplify,
};

/// What the package needs, besides the module, to call a derivative.
pub struct Callable {
    /// To append to the object table, each with the source position that it is for.
    pub requests: Vec<(Request, Vec<Frame>)>,
    /// For each argument, whether it takes shadows. A constant one may need temporary shadows.
    pub shadowed: Vec<bool>,
    /// For each argument and then for each constant object, whether floats that it points to may be written.
    pub written: Vec<bool>,
    /// For each of the same, whether its sizes or links may change, and with them those of its shadows.
    pub restructured: Vec<bool>,
    pub uses_tape: bool,
    /// Whether the package may leave the elements of an array's temporary shadow null until they are loaded.
    pub defers_shadows: bool,
    /// The bitcode of the copies of the loops that can be handed over, if there are any. Its entry is also [`ENTRY`].
    pub loops: Option<Vec<u8>>,
}

/// The name of the function that [`differentiate_for_julia`] adds.
pub const ENTRY: &str = "enzymers_entry";

/// The name of the entry to the copies of loops, until they have their own module.
const RESUME: &str = "enzymers_resume";

/// What backtraces and profiles call the first sweep and the second.
fn sweep_names(mode: Mode) -> [&'static str; 2] {
    if mode == Mode::SplitForward { ["record sweep", "push sweep"] } else { ["forward sweep", "reverse sweep"] }
}

/// Replaces the module's contents by the derivative of a Julia function, as [`ENTRY`]. The object
/// table has `objects` entries so far.
pub fn differentiate_for_julia(
    module: &Module,
    root: &str,
    signature: &Signature,
    objects: usize,
    task: julia::TaskLayout,
    options: &Options,
) -> Result<Callable, Error> {
    let compilation = Compilation::new(module, options);
    let table = compilation.make_typed(root)?;
    let root = find(module, root)?;
    simplify::inline_callees(root);
    simplify::inline_formulas(module);
    simplify::inline_predicates(module);
    let seeds_of = |root: &ir::Function| {
        let params = signature.parts(module, root)?.iter().map(|&part| signature.is_active(part)).collect();
        Ok(compilation.seeds(params, false))
    };
    let program = compilation.simplify_and_lift(root, &seeds_of)?;

    let (parts, seeds) = (signature.parts(module, &program[ROOT])?, seeds_of(&program[ROOT])?);
    let inner_params =
        signature.starts_level.then(|| parts.iter().map(|&part| signature.is_active_inside(part)).collect());
    let goal = Goal { table: &table, seeds, inner_params, may_alias: true };
    let mut host = JuliaHost::new(module, program, objects, task);
    host.has_checkpoints = true;
    compilation.derive(&mut host, goal, |host, activity, derivative| {
        let (entry, shadowed) = julia::add_entry(host, &derivative, &parts, signature, options);
        let writes = |argument| {
            let params = parts
                .iter()
                .zip(&activity.memory.program[ROOT].params)
                .filter(|(part, _)| part.argument() == Some(argument));
            params
                .map(|(_, &param)| activity.writes_behind(ROOT, param))
                .fold((false, false), |any, one| (any.0 | one.0, any.1 | one.1))
        };
        let constants = (0..objects).map(|index| activity.writes_in_constant(ROOT, index));
        let (written, restructured) = (0..signature.arguments.len()).map(writes).chain(constants).unzip();

        let entries: Vec<_> = [entry].into_iter().chain(julia::add_resume_entry(host)).collect();
        let functions = derive::link(host, &entries)?;
        let uses_tape = julia::pass_context(host, &functions, true);
        let frames: Vec<_> = derivative
            .sweeps()
            .into_iter()
            .zip(sweep_names(options.mode))
            .chain(entries.iter().map(|&id| (id, "")))
            .collect();
        compilation.lower(host, &functions, &[ENTRY, RESUME][..entries.len()], Some(&frames))?;
        let loops = split_off_loops(module)?;
        let (requests, defers_shadows) =
            (std::mem::take(&mut host.requests), derive::allows_pending_elements(activity, options));
        Ok(Callable { requests, shadowed, written, restructured, uses_tape, defers_shadows, loops })
    })
}

/// Moves [`RESUME`] to a module of its own, with copies of all that it calls, and returns that module's bitcode.
fn split_off_loops(module: &Module) -> Result<Option<Vec<u8>>, Error> {
    let Some(loops) = module.function(RESUME).map(|_| module.clone()) else { return Ok(None) };
    for (part, unwanted) in [(module, RESUME), (&loops, ENTRY)] {
        find(part, unwanted)?.erase();
        part.run_passes("globaldce").map_err(Error::Internal)?;
    }
    find(&loops, RESUME)?.set_name(ENTRY);
    Ok(Some(loops.to_bitcode()))
}
