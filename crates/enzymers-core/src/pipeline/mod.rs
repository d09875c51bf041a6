//! The stages of differentiation, in order. There is an entry point for each kind of caller, and each goes
//! through [`Compilation`]'s `make_typed`, `simplify_and_lift`, `derive` and `lower`.

mod for_device;
mod for_julia;
mod stage;
mod standalone;

pub use for_device::differentiate_for_device;
pub use for_julia::{Callable, ENTRY, differentiate_for_julia};
pub use stage::Stage;
pub use standalone::{describe, differentiate, run_stage};

use std::cell::Cell;

use tracing::info_span;

use crate::{
    Error, Mode, Options,
    analysis::{Activity, Memory, Seeds, TypeTable},
    derive::{self, Derivative, Host, Workspace},
    facts::{Layouts, Target},
    ir::{self, FunctionId, Program},
    llvm::{Function, Linkage, Module, Position},
    normalize,
    passes::{self, Convention, Phase},
    simplify,
};

const ROOT: FunctionId = FunctionId::FIRST;

/// How many levels of calls are inlined to answer `has_derivative`.
const QUERY_DEPTH: usize = 4;

fn find(module: &Module, name: &str) -> Result<Function, Error> {
    module
        .function(name)
        .filter(|root| !root.is_declaration())
        .ok_or_else(|| Error::Input(format!("the module defines no function `{name}`")))
}

/// What is active in the root, given its lifted form.
type SeedsOf<'a> = &'a dyn Fn(&ir::Function) -> Result<Seeds, Error>;

/// What is to be differentiated.
struct Goal<'a> {
    table: &'a TypeTable,
    seeds: Seeds,
    /// If the innermost level of a nested derivative starts here: the parameters that it takes as active.
    inner_params: Option<Vec<bool>>,
    /// Whether the root's parameters may point to the same memory.
    may_alias: bool,
}

/// One module on its way through the stages.
struct Compilation<'a> {
    module: &'a Module,
    options: &'a Options,
    /// The stage after which the program is printed, and that text.
    shown: Option<Stage>,
    text: Cell<Option<String>>,
}

impl<'a> Compilation<'a> {
    fn new(module: &'a Module, options: &'a Options) -> Self {
        Self { module, options, shown: None, text: Cell::new(None) }
    }

    /// Prints the program, if the log or the caller asks for it.
    fn after(&self, stage: Stage, print: impl Fn() -> String) {
        tracing::trace!("after {}:\n{}", stage.name(), print());
        if self.shown == Some(stage) {
            self.text.set(Some(print()));
        }
    }

    fn seeds(&self, params: Vec<bool>, results: bool) -> Seeds {
        let options = self.options;
        let (interrupted, rounding) = (options.mode == Mode::Split, options.mode == Mode::RoundingError);
        let reverse = options.mode.is_reverse() && !options.levels.has_forward_inside_reverse();
        Seeds { params, results, interrupted, open_world: options.called_by_derivative, rounding, reverse }
    }

    fn read_types(&self) -> Result<TypeTable, Error> {
        Ok(TypeTable::new(Layouts::read(self.module).map_err(Error::Input)?))
    }

    /// Rewrites the module so that LLVM's passes keep all that a derivative depends on.
    fn make_typed(&self, name: &str) -> Result<TypeTable, Error> {
        let module = self.module;
        passes::preserve(module, Phase::Begin { pin_rules: true })?;
        let (table, root) = (self.read_types()?, find(module, name)?);
        root.set_linkage(Linkage::LLVMExternalLinkage);
        normalize::prepare_marks(module, self.options.mode);
        normalize::expand_masked_accesses(module, root, &table)?;

        let _span = info_span!("types").entered();
        let mut program = ir::lift(module, root)?;
        for function in program.values_mut() {
            normalize::use_preserved_objects(function, module);
        }
        normalize::make_exceptions_explicit(&mut program, module);
        normalize::retype(&mut program, module, &table);
        for function in program.values_mut() {
            normalize::fill_spill_slots(function, module);
            normalize::make_comparisons_opaque(function, module);
        }
        verify(&program)?;
        self.after(Stage::Types, || stage::show(module, &program, &[ROOT]));
        ir::lower_in_place(module, &program);
        Ok(table)
    }

    fn simplify(&self) -> Result<(), Error> {
        let _span = info_span!("simplify").entered();
        simplify::before_differentiation(self.module)?;
        for _ in 0..QUERY_DEPTH {
            if !derive::mark_queried_calls(self.module) {
                break;
            }
            simplify::before_differentiation(self.module)?;
        }
        self.after(Stage::Simplify, || self.module.to_string());
        Ok(())
    }

    fn lift(&self, root: Function) -> Result<Program, Error> {
        let module = self.module;
        let mut program = ir::lift(module, root)?;
        for function in program.values_mut() {
            normalize::remove_opaque_markers(function, module);
            normalize::trace_int_pointers(function, module);
            normalize::move_floats_as_floats(function, module);
            derive::trace_dependence(function, module);
        }
        self.after(Stage::Lift, || stage::show(module, &program, &[ROOT]));
        Ok(program)
    }

    /// Gives the program in the form that differentiation expects.
    fn simplify_and_lift(&self, root: Function, seeds: SeedsOf) -> Result<Program, Error> {
        self.simplify()?;
        let _span = info_span!("lift").entered();
        let mut program = self.lift(root)?;
        let (mode, is_cpu) = (self.options.mode, Target::of(self.module).is_none());
        if is_cpu && mode.is_reverse() && normalize::mark_nests(&program, self.module) {
            simplify::reshape_nests(self.module)?;
            program = self.lift(root)?;
        }
        let stages = [
            (Stage::LongFunctions, is_cpu),
            // A bound on rounding errors is about the arithmetic that ran, and no other.
            (Stage::Poles, mode != Mode::RoundingError),
            (Stage::Shortcuts, mode != Mode::RoundingError),
            // Corrections may have made a function long.
            (Stage::LongFunctions, is_cpu),
            (Stage::Reductions, is_cpu && mode != Mode::RoundingError),
            (Stage::Broadcasts, is_cpu),
            (Stage::LoopExits, mode.is_reverse()),
            (Stage::PointerPhis, mode.is_reverse()),
            // The scopes hold for one thread, and know nothing of barriers and shared memory.
            (Stage::AliasScopes, is_cpu),
        ];
        for (stage, _) in stages.into_iter().filter(|(_, applies)| *applies) {
            self.rewrite(stage, &mut program, seeds)?;
        }
        verify(&program)?;
        Ok(program)
    }

    /// Runs one of the stages that rewrite the lifted program.
    fn rewrite(&self, stage: Stage, program: &mut Program, seeds: SeedsOf) -> Result<(), Error> {
        let module = self.module;
        match stage {
            Stage::LongFunctions => normalize::split_long_functions(program, module)?,
            Stage::Poles => {
                info_span!("poles").in_scope(|| derive::correct_poles(program, module, ROOT, seeds, self.options))?;
            }
            Stage::Shortcuts => {
                info_span!("shortcuts").in_scope(|| derive::correct_shortcuts(program, module, ROOT, seeds))?;
                if self.options.levels.is_nested() {
                    derive::refuse_cones(program, module, ROOT);
                }
            }
            Stage::Reductions => normalize::vectorize_reductions(program, module, ROOT),
            Stage::Broadcasts => {
                for function in program.values_mut() {
                    normalize::unswitch_broadcasts(function, module);
                }
            }
            Stage::LoopExits => {
                for function in program.values_mut() {
                    normalize::merge_returns(function, module);
                    normalize::merge_loop_exits(function, module)?;
                }
            }
            Stage::PointerPhis => {
                for function in program.values_mut() {
                    normalize::split_pointer_phis(function, module)?;
                }
            }
            Stage::AliasScopes => normalize::note_aliasing(program, ROOT),
            _ => unreachable!("{stage:?} does not rewrite the lifted program"),
        }
        self.after(stage, || stage::show(module, program, &[ROOT]));
        Ok(())
    }

    fn analyse_aliasing<'p>(&self, program: &'p Program, may_alias: bool) -> Memory<'p> {
        let memory = info_span!("aliasing").in_scope(|| Memory::analyse(program, may_alias.then_some(ROOT)));
        self.after(Stage::Aliasing, || stage::show_aliasing(self.module, &memory));
        memory
    }

    /// Analyses the host's program and adds the derivative to it. `then` sees the analyses before they are dropped.
    fn derive<'m, H: Host<'m>, T>(
        &self,
        host: &mut H,
        goal: Goal,
        then: impl FnOnce(&mut H, &Activity, Derivative) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (module, program) = (self.module, host.program.clone());
        self.after(Stage::Loops, || stage::show_loops(module, &program));
        let memory = self.analyse_aliasing(&program, goal.may_alias);
        let activity = info_span!("activity").in_scope(|| Activity::analyse(&memory, ROOT, &goal.seeds));
        let inner = goal
            .inner_params
            .map(|params| Activity::analyse(&memory, ROOT, &Seeds { params, open_world: false, ..goal.seeds }));
        self.after(Stage::Activity, || stage::show_activity(module, &activity));
        host.accept(&activity)?;

        let span = info_span!("differentiate").entered();
        let inner = inner.as_ref().unwrap_or(&activity);
        let linearization = derive::linearize_all(&activity, inner, ROOT, goal.table, self.options, host);
        self.after(Stage::Linearize, || stage::show_linearized(module, &host.program, &linearization));
        let derivative = linearization.into_sweeps(self.options, host)?;
        self.after(Stage::Sweeps, || stage::show(module, &host.program, &derivative.sweeps()));
        drop(span);
        then(host, &activity, derivative)
    }

    /// Lowers the linked `functions`, gives the first of them these names, and removes all else from the module.
    /// With `frames`, which name functions for backtraces, the result has debug information.
    fn lower(
        &self,
        workspace: &Workspace,
        functions: &[FunctionId],
        names: &[&str],
        frames: Option<&[(FunctionId, &str)]>,
    ) -> Result<(), Error> {
        let _span = info_span!("lower").entered();
        let (module, program) = (self.module, &workspace.program);
        for &id in functions {
            program[id].verify(program)?;
        }
        self.after(Stage::Link, || stage::show(module, program, &functions[..names.len()]));
        let lowered = ir::lower_program(module, program, functions, frames);
        passes::preserve(module, Phase::End)?;
        for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
            function.set_linkage(Linkage::LLVMInternalLinkage);
        }
        for (id, name) in functions.iter().zip(names) {
            if let Some(taken) = module.function(name) {
                taken.set_name("");
            }
            lowered[id].set_name(name);
            lowered[id].set_linkage(Linkage::LLVMExternalLinkage);
        }
        let returns_objects = |function: &&Function| {
            ["enzyme_sret", "enzymejl_returnRoots"]
                .iter()
                .any(|mark| function.has_attribute(Position::Parameter(0), mark))
        };
        let rebuilt: Vec<Function> = functions.iter().map(|id| &lowered[id]).filter(returns_objects).copied().collect();
        module.run_passes("globaldce").map_err(Error::Internal)?;
        if frames.is_none() {
            module.strip_debug_info();
        }
        passes::fixup_julia(module, &rebuilt, Convention::TrustedRoots)?;
        module.verify().map_err(|report| Error::Internal(report.lines().take(3).collect::<Vec<_>>().join("; ")))?;
        simplify::after_differentiation(module)
    }
}

fn verify(program: &Program) -> Result<(), Error> {
    for function in program.values() {
        function.verify(program)?;
    }
    Ok(())
}
