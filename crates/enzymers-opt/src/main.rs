//! `enzymers-opt`: LLVM IR in, transformed IR out.

#![forbid(unsafe_code)]

mod derivative;
mod streams;

use std::{
    io,
    os::fd::AsFd,
    panic,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;
use enzymers_core::{
    llvm::{self, Context},
    passes::Pipeline,
};

use crate::streams::say;

/// Runs the passes of EnzymeRS, and LLVM's own, on a module, and differentiates it.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// LLVM IR as text or bitcode, or - for standard input
    file: PathBuf,

    /// Comma-separated passes: enzyme-fixup-batched-julia, enzyme-fixup-julia, enzyme-fixup-julia-sret,
    /// preserve-nvvm[<no-pin-rules>], preserve-nvvm-end[<prelink>], or any of LLVM's
    #[arg(long, value_name = "PIPELINE", default_value = "", hide_default_value = true)]
    passes: String,

    #[command(flatten)]
    derivative: derivative::Request,

    /// Where to write the result, or - for standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,

    /// Write bitcode and not text
    #[arg(long, conflicts_with = "print_ir")]
    emit_bitcode: bool,

    /// Say on standard error whether the passes changed the module
    #[arg(long)]
    report_change: bool,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{}", .0.trim_end())]
    Input(String),
    #[error(transparent)]
    Pass(#[from] enzymers_core::Diagnostic),
    #[error(transparent)]
    Derivative(#[from] enzymers_core::Error),
    #[error("internal error: the result is not valid IR: {}", .0.trim_end())]
    Output(String),
}

impl Failure {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Failure::Io { action, path: path.to_owned(), source }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Ok(messages) = io::stderr().as_fd().try_clone_to_owned() {
        llvm::report_crashes(messages);
    }
    panic::set_hook(Box::new(|panic| say("error", format_args!("internal error: {panic}"))));
    match panic::catch_unwind(|| llvm::on_large_stack(|| run(&options))) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(failure)) => say("error", failure),
        Err(_) => {}
    }
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<(), Failure> {
    let pipeline = Pipeline::parse(&options.passes)?;
    let source = streams::read(&options.file).map_err(Failure::io("read", &options.file))?;
    let context = Context::default();
    let name = streams::input_name(&options.file);
    let write = |bytes: &[u8]| streams::write(&options.output, bytes).map_err(Failure::io("write", &options.output));
    if let Some(text) = options.derivative.run_stage(*context, &source, &name) {
        return write(text?.as_bytes());
    }
    let module = context.parse_verified(&source, &name).map_err(Failure::Input)?;
    let outcome = pipeline.run(&module)?;
    for warning in &outcome.warnings {
        say("warning", warning);
    }
    if options.report_change {
        say("note", if outcome.changed { "the module is changed" } else { "the module is unchanged" });
    }
    let description = options.derivative.run(&module)?;
    module.verify().map_err(Failure::Output)?;
    let bytes = match description {
        Some(text) => text.into_bytes(),
        None if options.emit_bitcode => module.to_bitcode(),
        None => module.to_string().into_bytes(),
    };
    write(&bytes)
}
