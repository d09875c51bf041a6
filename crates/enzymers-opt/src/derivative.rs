//! The options that ask for a derivative.

use clap::{
    ArgGroup, Args, ValueEnum,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use enzymers_core::{
    Error, Mode, Options, Stage, julia,
    llvm::{ContextRef, Module},
};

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

fn stage_parser() -> impl TypedValueParser<Value = Stage> {
    let names = PossibleValuesParser::new(Stage::ALL.map(|(_, name, help)| PossibleValue::new(name).help(help)));
    names.map(|chosen| Stage::ALL.into_iter().find(|stage| stage.1 == chosen).expect("a listed name").0)
}

#[derive(Args)]
#[command(group = ArgGroup::new("job").args(["differentiate", "run"]))]
pub struct Request {
    /// After the passes, replace the module by the derivative of this function
    #[arg(long, value_name = "FUNCTION")]
    differentiate: Option<String>,

    /// Run one stage alone, on a file such as --print-ir writes, and print the result
    #[arg(long, value_name = "STAGE", value_parser = stage_parser(), hide_possible_values = true)]
    #[arg(conflicts_with_all = ["passes", "emit_bitcode", "report_change", "print_ir"])]
    run: Option<Stage>,

    /// The kind of derivative
    #[arg(long, value_enum, default_value = "reverse", requires = "job")]
    mode: ModeName,

    /// One for each parameter, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', requires = "job")]
    activities: Vec<Activity>,

    /// The number of derivatives to compute at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..), requires = "job")]
    width: u8,

    /// Keep a zero derivative zero, even times an infinity or a NaN
    #[arg(long, requires = "job")]
    strong_zero: bool,

    /// Throw where a derivative first becomes NaN
    #[arg(long, requires = "job")]
    check_nan: bool,

    /// Add to shadows atomically, so that several threads may share them
    #[arg(long, requires = "job")]
    parallel: bool,

    /// Print the core's own IR after a stage, by default with its activity, and not the derivative
    #[arg(long, value_name = "STAGE", value_parser = stage_parser(), requires = "differentiate")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "activity")]
    print_ir: Option<Stage>,
}

impl Request {
    fn options(&self) -> Options {
        let mode = match self.mode {
            ModeName::Forward => Mode::Forward,
            ModeName::Error => Mode::RoundingError,
            ModeName::Reverse => Mode::Reverse,
            ModeName::Split => Mode::Split,
            ModeName::SplitForward => Mode::SplitForward,
        };
        Options {
            mode,
            width: self.width.into(),
            levels: Default::default(),
            measured: false,
            strong_zero: self.strong_zero,
            check_nan: self.check_nan,
            called_by_derivative: false,
            parallel: self.parallel,
        }
    }

    fn active(&self) -> Vec<bool> {
        self.activities.iter().map(|&activity| activity == Activity::Active).collect()
    }

    /// The output of `--run`, if that is asked for.
    pub fn run_stage(&self, context: ContextRef, source: &[u8], name: &str) -> Option<Result<String, Error>> {
        let (stage, text) = (self.run?, String::from_utf8_lossy(source));
        Some(enzymers_core::run_stage(context, &text, name, &self.active(), &self.options(), stage))
    }

    /// Returns text if that is to be written in place of the module.
    pub fn run(&self, module: &Module) -> Result<Option<String>, Error> {
        let Some(root) = &self.differentiate else { return Ok(None) };
        let (active, options) = (self.active(), self.options());
        if let Some(stage) = self.print_ir {
            return enzymers_core::describe(module, root, &active, &options, stage).map(Some);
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
