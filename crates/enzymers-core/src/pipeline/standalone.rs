//! The derivative of a function in any module, and the stages one at a time. `enzymers-opt` asks for these.

use super::{Compilation, Goal, ROOT, Stage, find, stage, verify};
use crate::{
    Error, Frame, Options,
    analysis::TypeTable,
    derive,
    ir::{self, FunctionId, Program},
    julia::{self, JuliaHost, Request, TaskLayout},
    llvm::{ContextRef, Module},
    normalize,
};

/// Replaces the module's contents by `d_<root>`, and any second sweep `d_<root>_reverse` or `d_<root>_push`.
/// `active` says which parameters have derivatives. Each is followed by its tangents or shadows,
/// and the object table and the tape come last, if they are used.
pub fn differentiate(
    module: &Module,
    root: &str,
    active: &[bool],
    options: &Options,
) -> Result<Vec<(Request, Vec<Frame>)>, Error> {
    Compilation::new(module, options).differentiate(root, active)
}

/// The program after one stage of [`differentiate`], as text that [`run_stage`] reads.
pub fn describe(
    module: &Module,
    root: &str,
    active: &[bool],
    options: &Options,
    stage: Stage,
) -> Result<String, Error> {
    let compilation = Compilation { shown: Some(stage), ..Compilation::new(module, options) };
    let outcome = compilation.differentiate(root, active).map(drop);
    compilation.into_text(outcome)
}

/// Runs one stage on the [text form](ir::parse) of a program, whose first function is the root, and prints the result.
///
/// The stages up to `Lift` take LLVM's functions. `Lift` leaves the core's own as they are, and so checks them.
/// The stages from `Activity` on need the results of those before them back to `Aliasing`, and run these first.
pub fn run_stage(
    context: ContextRef,
    text: &str,
    name: &str,
    active: &[bool],
    options: &Options,
    stage: Stage,
) -> Result<String, Error> {
    let (module, program) = ir::parse(context, text, name)?;
    if program.is_empty() {
        ir::admit(&module)?;
    }
    verify(&program).map_err(|error| if let Error::Internal(why) = error { Error::Input(why) } else { error })?;
    let compilation = Compilation { shown: Some(stage), ..Compilation::new(&module, options) };
    let outcome = compilation.run_alone(stage, program, active);
    compilation.into_text(outcome)
}

impl Compilation<'_> {
    fn differentiate(&self, root: &str, active: &[bool]) -> Result<Vec<(Request, Vec<Frame>)>, Error> {
        let module = self.module;
        ir::admit(module)?;
        normalize::prepare_root(module, find(module, root)?, active)?;
        let table = self.make_typed(root)?;
        let program = self.simplify_and_lift(find(module, root)?, &|_| Ok(self.seeds(active.to_vec(), true)))?;
        let (host, functions, sweeps) = self.derive_and_link(program, &table, active)?;
        let second = if self.options.mode.is_reverse() { "reverse" } else { "push" };
        self.lower(&host, &functions, &[&*format!("d_{root}"), &format!("d_{root}_{second}")][..sweeps], None)?;
        Ok(host.requests)
    }

    /// Returns the linked functions, and how many of the first are the root's sweeps.
    fn derive_and_link(
        &self,
        program: Program,
        table: &TypeTable,
        active: &[bool],
    ) -> Result<(JuliaHost<'_>, Vec<FunctionId>, usize), Error> {
        let objects =
            program.values().flat_map(|function| function.values.keys().filter_map(|value| function.as_object(value)));
        let objects = objects.map(|object| object.index + 1).max().unwrap_or(0);
        // No Julia runs this derivative, so it has no task.
        let mut host = JuliaHost::new(self.module, program, objects, TaskLayout::default());
        let goal = Goal { table, seeds: self.seeds(active.to_vec(), true), inner_params: None, may_alias: true };
        let sweeps = self.derive(&mut host, goal, |_, _, derivative| Ok(derivative.sweeps()))?;
        let functions = derive::link(&mut host, &sweeps)?;
        julia::pass_context(&mut host, &functions, false);
        Ok((host, functions, sweeps.len()))
    }

    fn run_alone(&self, stage: Stage, mut program: Program, active: &[bool]) -> Result<(), Error> {
        let module = self.module;
        let lacks = |whose| Error::Input(format!("the stage `{}` needs a function in {whose} IR", stage.name()));
        let first =
            module.functions().into_iter().find(|function| !function.is_declaration()).ok_or_else(|| lacks("LLVM's"));
        let seeds = |root: &ir::Function| match root.params.len() {
            count if count == active.len() => Ok(self.seeds(active.to_vec(), true)),
            count => Err(Error::Input(format!(
                "{} has {count} parameters, but {} activities are given",
                root.name,
                active.len()
            ))),
        };
        match stage {
            Stage::Types => _ = self.make_typed(&first?.name())?,
            Stage::Simplify => first.and_then(|_| self.simplify())?,
            Stage::Lift if program.is_empty() => _ = self.lift(first?)?,
            _ if program.is_empty() => return Err(lacks("the core's")),
            Stage::Lift => self.after(stage, || stage::show(module, &program, &Vec::from_iter(program.keys()))),
            Stage::Loops => self.after(stage, || stage::show_loops(module, &program)),
            Stage::Aliasing => _ = self.analyse_aliasing(&program, true),
            Stage::Activity | Stage::Linearize | Stage::Sweeps | Stage::Link => {
                seeds(&program[ROOT])?;
                let table = self.read_types()?;
                let (host, functions, sweeps) = self.derive_and_link(program, &table, active)?;
                self.after(Stage::Link, || stage::show(module, &host.program, &functions[..sweeps]));
            }
            _ => {
                self.rewrite(stage, &mut program, &seeds)?;
                // A stage that breaks the program must not pass for having printed it.
                verify(&program).inspect_err(|_| _ = self.text.take())?;
            }
        }
        Ok(())
    }

    /// What was printed, whatever became of the later stages.
    fn into_text(self, outcome: Result<(), Error>) -> Result<String, Error> {
        let skipped = || Error::Input("that stage does not run in this mode or for this target".into());
        self.text.into_inner().ok_or_else(|| outcome.err().unwrap_or_else(skipped))
    }
}
