//! `enzymers-opt`: LLVM IR in, transformed IR out.

#![forbid(unsafe_code)]

mod derivative;
mod input;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;
use enzymers_core::{
    llvm::{self, Context, Module},
    passes,
};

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
    #[arg(long)]
    emit_bitcode: bool,

    /// Say on standard error whether the passes changed the module
    #[arg(long)]
    report_change: bool,

    /// Read bitcode in this process, without trying it in another one first
    #[arg(long, hide = true)]
    trust_bitcode: bool,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{}", .0.trim_end())]
    Input(String),
    #[error(transparent)]
    Pass(#[from] passes::Diagnostic),
    #[error(transparent)]
    Derivative(#[from] enzymers_core::Error),
    #[error("the result is not valid IR: {}", .0.trim_end())]
    Output(String),
}

impl Failure {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Failure::Io { action, path: path.to_owned(), source }
    }
}

fn main() -> ExitCode {
    llvm::exit_on_fatal_error();
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), Failure> {
    let context = Context::default();
    let module = input::read(*context, &options.file, options.trust_bitcode)?;
    transform(&module, options)?;
    let description = options.derivative.run(&module)?;
    module.verify().map_err(Failure::Output)?;
    let bytes = match description {
        Some(text) => text.into_bytes(),
        None if options.emit_bitcode => module.to_bitcode(),
        None => module.to_string().into_bytes(),
    };
    write(&options.output, &bytes).map_err(Failure::io("write", &options.output))
}

fn transform(module: &Module, options: &Options) -> Result<(), Failure> {
    let outcome = passes::run(module, &options.passes)?;
    for warning in &outcome.warnings {
        eprintln!("warning: {warning}");
    }
    if options.report_change {
        eprintln!("note: the module is {}", if outcome.changed { "changed" } else { "unchanged" });
    }
    Ok(())
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path != Path::new("-") {
        return fs::write(path, bytes);
    }
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
