//! The options that ask for a derivative.

use clap::{Args, ValueEnum};
use enzymers_core::{Error, Mode, Options, julia, llvm::Module};

use crate::streams::say;

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Forward,
    Error,
    Reverse,
    Split,
    SplitForward,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Activity {
    Active,
    Const,
}

#[derive(Args)]
pub struct Request {
    /// After the passes, replace the module by the derivative of this function
    #[arg(long, value_name = "FUNCTION")]
    differentiate: Option<String>,

    /// The kind of derivative
    #[arg(long, value_enum, default_value = "reverse", requires = "differentiate")]
    mode: ModeName,

    /// One for each parameter, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', requires = "differentiate")]
    activities: Vec<Activity>,

    /// The number of derivatives to compute at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..), requires = "differentiate")]
    width: u8,

    /// Keep a zero derivative zero, even times an infinity or a NaN
    #[arg(long, requires = "differentiate")]
    strong_zero: bool,

    /// Throw where a derivative first becomes NaN
    #[arg(long, requires = "differentiate")]
    check_nan: bool,

    /// Add to shadows atomically, so that several threads may share them
    #[arg(long, requires = "differentiate")]
    parallel: bool,

    /// Print the core's own IR, with its activity, and not the derivative
    #[arg(long, requires = "differentiate")]
    print_ir: bool,
}

impl Request {
    /// Returns text if that is to be written in place of the module.
    pub fn run(&self, module: &Module) -> Result<Option<String>, Error> {
        let Some(root) = &self.differentiate else { return Ok(None) };
        let mode = match self.mode {
            ModeName::Forward => Mode::Forward,
            ModeName::Error => Mode::RoundingError,
            ModeName::Reverse => Mode::Reverse,
            ModeName::Split => Mode::Split,
            ModeName::SplitForward => Mode::SplitForward,
        };
        let options = Options {
            mode,
            width: self.width.into(),
            levels: Default::default(),
            measured: false,
            strong_zero: self.strong_zero,
            check_nan: self.check_nan,
            nested: false,
            parallel: self.parallel,
        };
        let active: Vec<bool> = self.activities.iter().map(|&activity| activity == Activity::Active).collect();
        if self.print_ir {
            return enzymers_core::describe(module, root, &active, &options).map(Some);
        }
        for (request, frames) in enzymers_core::differentiate(module, root, &active, &options)? {
            if let julia::Request::Error(refusal) = request {
                let place = frames.first().map(|frame| format!(" (in {frame})")).unwrap_or_default();
                let code = refusal.code().map(|code| format!("{code}: ")).unwrap_or_default();
                say("note", format_args!("{code}the derivative throws if {refusal}{place}"));
            }
        }
        Ok(None)
    }
}
