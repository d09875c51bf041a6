//! Reading and running a list of passes.

use super::{Convention, Outcome, Phase, Result, convention, preserve};
use crate::{
    Code, Diagnostic,
    llvm::{Module, Type},
};

/// LLVM's code generation passes that crash without a target machine.
const NEED_A_TARGET: &str = "codegenprepare dwarf-eh-prepare expand-large-div-rem expand-large-fp-convert \
    expand-memcmp gc-lowering indirectbr-expand interleaved-access interleaved-load-combine safe-stack \
    select-optimize sjlj-eh-prepare stack-protector typepromotion";

enum Step {
    Batched,
    Julia(Convention),
    Preserve(Phase),
    Llvm(String),
}

/// A comma-separated list of passes, for modules that are [valid](Module::validate).
pub struct Pipeline<'a> {
    steps: Vec<Step>,
    /// What attributes may name by address, although the module does not use it.
    types: &'a [Type],
}

/// Runs a pipeline. An error leaves the module as it was.
pub fn run(module: &Module, pipeline: &str) -> Result<Outcome> {
    run_with_types(module, pipeline, &[])
}

/// Like [`run`]. Attributes may also name `types` by address, although the module does not use them.
pub fn run_with_types(module: &Module, pipeline: &str, types: &[Type]) -> Result<Outcome> {
    let pipeline = Pipeline { types, ..Pipeline::parse(pipeline)? };
    pipeline.rehearse(module, |_, _| Ok(()))?;
    pipeline.run(module)
}

impl Pipeline<'_> {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { steps: split(text)?.into_iter().map(Step::parse).collect::<Result<_>>()?, types: &[] })
    }

    /// After an error the module is fit only to be dropped.
    pub fn run(&self, module: &Module) -> Result<Outcome> {
        let mut total = Outcome::default();
        for step in &self.steps {
            let outcome = step.run(module, self.types)?;
            total.changed |= outcome.changed;
            total.warnings.extend(outcome.warnings);
        }
        Ok(total)
    }

    /// Runs on a copy, and returns that. A module cannot be swapped for its copy while others hold handles
    /// into it, so this is how to learn that [`Self::run`] will succeed.
    ///
    /// `vet` sees each of LLVM's passes with its input before it runs, and may refuse it with a message.
    pub fn rehearse(
        &self,
        module: &Module,
        vet: impl Fn(&Module, &str) -> std::result::Result<(), String>,
    ) -> Result<Module> {
        let copy = module.clone();
        for step in &self.steps {
            if let Step::Llvm(passes) = step {
                vet(&copy, passes).map_err(malformed)?;
            }
            step.run(&copy, self.types)?;
        }
        Ok(copy)
    }
}

fn malformed(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Pipeline, message)
}

/// Splits at the commas outside brackets.
fn split(pipeline: &str) -> Result<Vec<&str>> {
    if pipeline.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(matches!(character, '(' | '<')) - i32::from(matches!(character, ')' | '>'));
        character == ',' && depth == 0
    };
    let names: Vec<_> = pipeline.split(is_separator).map(str::trim).collect();
    if depth != 0 || names.contains(&"") || pipeline.contains('\0') {
        return Err(malformed(format!("the pipeline {pipeline:?} has an empty name or an unmatched bracket")));
    }
    Ok(names)
}

impl Step {
    fn parse(text: &str) -> Result<Self> {
        if let Some(name) = text.split(['(', ',', ')', '<']).find(|&name| NEED_A_TARGET.split(' ').any(|n| n == name)) {
            return Err(malformed(format!("'{name}' is a code generation pass, and there is no target machine")));
        }
        Ok(match text {
            "enzyme-fixup-batched-julia" => Step::Batched,
            "enzyme-fixup-julia" => Step::Julia(Convention::Roots),
            "enzyme-fixup-julia-sret" => Step::Julia(Convention::Sret),
            "preserve-nvvm" | "preserve-nvvm<pin-rules>" => Step::Preserve(Phase::Begin { pin_rules: true }),
            "preserve-nvvm<no-pin-rules>" => Step::Preserve(Phase::Begin { pin_rules: false }),
            "preserve-nvvm-end" => Step::Preserve(Phase::End),
            "preserve-nvvm-end<prelink>" => Step::Preserve(Phase::PreLink),
            _ if text.starts_with("enzyme-") || text.starts_with("preserve-nvvm") => {
                return Err(malformed(format!(
                    "unknown pass or parameter '{text}': expected enzyme-fixup-batched-julia, enzyme-fixup-julia, \
                     enzyme-fixup-julia-sret, preserve-nvvm[<no-pin-rules>] or preserve-nvvm-end[<prelink>]"
                )));
            }
            _ => Step::Llvm(text.split_inclusive(['(', ',', ')']).map(without_fixpoint_check).collect()),
        })
    }

    fn run(&self, module: &Module, types: &[Type]) -> Result<Outcome> {
        match self {
            Step::Batched => convention::split_batches(module, &module.functions(), types),
            Step::Julia(style) => convention::merge_results(module, &module.functions(), *style, types),
            Step::Preserve(phase) => preserve(module, *phase),
            Step::Llvm(passes) => {
                // The C API does not say whether a pass changed anything.
                let before = module.to_string();
                module.run_passes(passes).map_err(malformed)?;
                module.validate().map_err(|why| malformed(format!("the result of LLVM's '{passes}' {why}")))?;
                Ok(Outcome { changed: module.to_string() != before, warnings: Vec::new() })
            }
        }
    }
}

/// A bare `instcombine` aborts the process when one round does not finish its work.
fn without_fixpoint_check(name: &str) -> String {
    match name.strip_prefix("instcombine") {
        Some(rest @ ("" | "," | ")")) => format!("instcombine<no-verify-fixpoint>{rest}"),
        _ => name.to_owned(),
    }
}
