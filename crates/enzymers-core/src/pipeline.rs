//! The stages of differentiation, in order.

use std::fmt::Write;

use tracing::info_span;

use crate::{
    Error, Frame, Mode, Options,
    analysis::{Activity, Memory, Seeds, TypeTable},
    derive::{self, Derivative},
    device::Target,
    facts::Layouts,
    ir::{self, FunctionId, Program},
    julia::{self, Request, Runtime, Signature},
    llvm::{Function, Linkage, Module, Position},
    normalize,
    passes::{self, Convention, Phase},
    simplify,
};

const ROOT: FunctionId = FunctionId::FIRST;

/// How many levels of calls are inlined to answer `has_derivative`.
const QUERY_DEPTH: usize = 4;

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
}

/// The name of the function that [`differentiate_for_julia`] adds.
pub const ENTRY: &str = "enzymers_entry";

pub(crate) fn find(module: &Module, name: &str) -> Result<Function, Error> {
    module
        .function(name)
        .filter(|root| !root.is_declaration())
        .ok_or_else(|| Error::Input(format!("the module defines no function `{name}`")))
}

/// What is active in the root, given its lifted form.
type SeedsOf<'a> = &'a dyn Fn(&ir::Function) -> Result<Seeds, Error>;

/// Types and simplifies the module, and lifts it in the form that differentiation expects.
fn prepare(
    module: &Module,
    name: &str,
    mode: Mode,
    inline: bool,
    seeds: SeedsOf,
) -> Result<(Program, TypeTable), Error> {
    let table = make_typed(module, name, mode)?;
    let root = find(module, name)?;
    if inline {
        simplify::inline_callees(root);
        simplify::inline_formulas(module);
    }
    Ok((simplify_and_lift(module, root, mode, seeds)?, table))
}

pub(crate) fn make_typed(module: &Module, name: &str, mode: Mode) -> Result<TypeTable, Error> {
    passes::preserve(module, Phase::Begin { pin_rules: true })?;
    let table = TypeTable::new(Layouts::read(module).map_err(Error::Input)?);
    let root = find(module, name)?;
    root.set_linkage(Linkage::LLVMExternalLinkage);
    normalize::prepare_marks(module, mode);
    normalize::expand_masked_accesses(module, root, &table)?;
    info_span!("types").in_scope(|| {
        let mut program = ir::lift(module, root)?;
        for function in program.values_mut() {
            normalize::use_preserved_objects(function, module);
        }
        normalize::make_exceptions_explicit(&mut program, module);
        normalize::retype(&mut program, module, &table);
        program.values_mut().for_each(|function| normalize::fill_spill_slots(function, module));
        program.values_mut().for_each(|function| normalize::make_comparisons_opaque(function, module));
        program.values().try_for_each(|function| function.verify(&program))?;
        ir::lower_in_place(module, &program);
        Ok::<_, Error>(())
    })?;
    Ok(table)
}

pub(crate) fn simplify_and_lift(module: &Module, root: Function, mode: Mode, seeds: SeedsOf) -> Result<Program, Error> {
    info_span!("simplify").in_scope(|| simplify::before_differentiation(module))?;
    for _ in 0..QUERY_DEPTH {
        if !derive::mark_queried_calls(module) {
            break;
        }
        info_span!("simplify").in_scope(|| simplify::before_differentiation(module))?;
    }
    tracing::trace!("simplified:\n{module}");

    let _span = info_span!("lift").entered();
    let mut program = ir::lift(module, root)?;
    for function in program.values_mut() {
        normalize::remove_opaque_markers(function, module);
        normalize::trace_int_pointers(function, module);
        normalize::move_floats_as_floats(function, module);
        derive::trace_dependence(function, module);
    }
    let is_host = Target::of(module).is_none();
    if is_host {
        normalize::split_long_functions(&mut program, module)?;
    }
    // A bound on rounding errors is about the arithmetic that ran, and no other.
    if mode != Mode::RoundingError {
        info_span!("shortcuts").in_scope(|| derive::correct_shortcuts(&mut program, module, ROOT, seeds))?;
    }
    if is_host {
        // Corrections may have made a function long.
        normalize::split_long_functions(&mut program, module)?;
        program.values_mut().for_each(|function| normalize::unswitch_broadcasts(function, module));
    }
    for function in program.values_mut().filter(|_| mode.is_reverse()) {
        normalize::merge_returns(function, module);
        normalize::merge_loop_exits(function, module)?;
        normalize::split_pointer_phis(function, module)?;
    }
    // The notes hold for one thread, and know nothing of barriers and shared memory.
    if is_host {
        normalize::note_aliasing(&mut program, ROOT);
    }
    program.values().try_for_each(|function| function.verify(&program))?;
    Ok(program)
}

pub(crate) fn seeds(params: Vec<bool>, results: bool, options: &Options) -> Seeds {
    let (interrupted, rounding) = (options.mode == Mode::Split, options.mode == Mode::RoundingError);
    let reverse = options.mode.is_reverse() && !options.levels.has_forward_inside_reverse();
    Seeds { params, results, interrupted, open: options.nested, rounding, reverse }
}

/// Lowers what `exports` need, gives them their names, and removes all else from the module.
pub(crate) fn finish(
    runtime: &mut Runtime,
    exports: &[(FunctionId, &str)],
    takes_context: bool,
) -> Result<bool, Error> {
    let _span = info_span!("lower").entered();
    let module = runtime.module;
    let entries: Vec<FunctionId> = exports.iter().map(|export| export.0).collect();
    let (functions, uses_tape) = julia::link(runtime, &entries, takes_context);
    functions.iter().try_for_each(|&id| runtime.program[id].verify(&runtime.program))?;
    let lowered = ir::lower_program(module, &runtime.program, &functions);
    passes::preserve(module, Phase::End)?;
    for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
        function.set_linkage(Linkage::LLVMInternalLinkage);
    }
    for (id, name) in exports {
        module.function(name).into_iter().for_each(|taken| taken.set_name(""));
        lowered[id].set_name(name);
        lowered[id].set_linkage(Linkage::LLVMExternalLinkage);
    }
    let returns_objects = |function: &&Function| {
        ["enzyme_sret", "enzymejl_returnRoots"].iter().any(|mark| function.has_attribute(Position::Parameter(0), mark))
    };
    let rebuilt: Vec<Function> = functions.iter().map(|id| &lowered[id]).filter(returns_objects).copied().collect();
    module.run_passes("globaldce").map_err(Error::Internal)?;
    module.strip_debug_info();
    passes::fixup_julia(module, &rebuilt, Convention::TrustedRoots)?;
    module.verify().map_err(|report| Error::Internal(report.lines().take(3).collect::<Vec<_>>().join("; ")))?;
    simplify::after_differentiation(module)?;
    Ok(uses_tape)
}

/// Replaces the module's contents by the derivative of a Julia function, as [`ENTRY`]. The object
/// table has `objects` entries so far.
pub fn differentiate_for_julia(
    module: &Module,
    root: &str,
    signature: &Signature,
    objects: usize,
    options: &Options,
) -> Result<Callable, Error> {
    let seeds_of = |root: &ir::Function| {
        Ok(seeds(
            signature.parts(module, root)?.iter().map(|&part| signature.is_active(part)).collect(),
            false,
            options,
        ))
    };
    let (program, table) = prepare(module, root, options.mode, true, &seeds_of)?;
    let parts = signature.parts(module, &program[ROOT])?;
    let memory = info_span!("aliasing").in_scope(|| Memory::analyse(&program, ROOT));
    let seeds = seeds_of(&program[ROOT])?;
    let activity = info_span!("activity").in_scope(|| Activity::analyse(&memory, ROOT, &seeds));
    let inner = signature.starts_level.then(|| {
        let params = parts.iter().map(|&part| signature.is_active_inside(part)).collect();
        Activity::analyse(&memory, ROOT, &Seeds { params, open: false, ..seeds })
    });
    let inner = inner.as_ref().unwrap_or(&activity);
    let mut runtime = Runtime::new(module, program.clone(), objects);
    let derivative = info_span!("differentiate")
        .in_scope(|| derive::derive_nested(&activity, inner, ROOT, &table, options, &mut runtime))?;
    let (entry, shadowed) = julia::add_entry(&mut runtime, &derivative, &parts, signature, options);
    let writes = |argument| {
        let params = parts.iter().zip(&program[ROOT].params).filter(|(part, _)| part.argument() == Some(argument));
        params
            .map(|(_, &param)| activity.writes_behind(ROOT, param))
            .fold((false, false), |any, one| (any.0 | one.0, any.1 | one.1))
    };
    let constants = (0..objects).map(|index| activity.writes_in_constant(ROOT, index));
    let (written, restructured) = (0..signature.arguments.len()).map(writes).chain(constants).unzip();
    let uses_tape = finish(&mut runtime, &[(entry, ENTRY)], true)?;
    Ok(Callable { requests: runtime.requests, shadowed, written, restructured, uses_tape })
}

/// Replaces the module's contents by `d_<root>`, and any second sweep `d_<root>_reverse` or `d_<root>_push`.
/// `active` says which parameters have derivatives. Each is followed by its tangents or shadows,
/// and the object table and the tape come last, if they are used.
pub fn differentiate(
    module: &Module,
    root: &str,
    active: &[bool],
    options: &Options,
) -> Result<Vec<(Request, Vec<Frame>)>, Error> {
    ir::admit(module)?;
    normalize::prepare_root(module, find(module, root)?, active)?;
    let (program, table) = prepare(module, root, options.mode, false, &|_| Ok(seeds(active.to_vec(), true, options)))?;
    let memory = Memory::analyse(&program, ROOT);
    let activity = Activity::analyse(&memory, ROOT, &seeds(active.to_vec(), true, options));
    let objects =
        program.values().flat_map(|function| function.values.keys().filter_map(|value| function.as_object(value)));
    let mut runtime = Runtime::new(module, program.clone(), objects.map(|object| object.index + 1).max().unwrap_or(0));
    let Derivative { forward, reverse, .. } = derive::derive(&activity, ROOT, &table, options, &mut runtime)?;
    let names =
        [format!("d_{root}"), format!("d_{root}_{}", if options.mode.is_reverse() { "reverse" } else { "push" })];
    let exports: Vec<_> = [forward].into_iter().chain(reverse).zip(names.iter().map(String::as_str)).collect();
    finish(&mut runtime, &exports, false)?;
    Ok(runtime.requests)
}

/// The core's IR of `root` as it is differentiated, with a `*` before each instruction that
/// defines an active float or a pointer with a shadow.
pub fn describe(module: &Module, root: &str, active: &[bool], options: &Options) -> Result<String, Error> {
    ir::admit(module)?;
    normalize::prepare_root(module, find(module, root)?, active)?;
    let (program, _) = prepare(module, root, options.mode, false, &|_| Ok(seeds(active.to_vec(), true, options)))?;
    let memory = Memory::analyse(&program, ROOT);
    let activity = Activity::analyse(&memory, ROOT, &seeds(active.to_vec(), true, options));
    let (function, instance) = (&program[ROOT], activity.instance(Activity::ROOT, ROOT));
    let mut text = function.show_with(|inst| function[inst].results.iter().any(|&result| instance.has_shadow(result)));
    program.values().skip(1).for_each(|callee| _ = write!(text, "\n{callee}"));
    Ok(text)
}
