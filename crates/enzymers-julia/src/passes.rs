//! `run_passes` and `run_passes!`. Input that could crash LLVM goes to the [worker] first.

use std::path::PathBuf;

use enzymers_core::{
    Diagnostic,
    llvm::{self, Context, Module},
    passes::{Outcome, Pipeline},
};

use crate::{
    failure::Failure,
    reply::{Data, record},
    request::{LentModule, Record},
    worker,
};

fn bad_input(message: String) -> Failure {
    Failure::new(message.trim_end(), "Pass a valid module of LLVM 18, the version that Julia 1.12 uses.")
}

impl From<Diagnostic> for Failure {
    fn from(Diagnostic { code, mut message, function, value, frames }: Diagnostic) -> Self {
        message.extend(function.map(|name| format!("\n  function: @{name}")));
        message.extend(value.map(|value| format!("\n  value: {value}")));
        Self { message, hint: format!("See {code} in docs/passes.md."), frames, code: Some(code.to_string()) }
    }
}

fn reply(outcome: Outcome, text: Option<String>) -> Data {
    let mut warnings = Vec::new();
    for Failure { code, message, frames, .. } in outcome.warnings.into_iter().map(Failure::from) {
        warnings.push(record!(PassWarning { code: code, message: message, frames: frames }));
    }
    record!(PassOutcome { text: text, changed: outcome.changed, warnings: warnings })
}

/// What the worker does. After a `Trial` it sends back nothing but a failure.
fn answer(job: Data) -> Result<Data, Failure> {
    let field = |name| job.string(name).ok_or_else(|| Failure::internal(format!("the worker was given no {name}")));
    let (context, pipeline) = (Context::default(), String::from_utf8_lossy(field("pipeline")?));
    let module = context.parse_verified(field("source")?, "<input>").map_err(bad_input)?;
    let outcome = Pipeline::parse(&pipeline).and_then(|pipeline| pipeline.run(&module));
    if matches!(&job, Data::Record(name, _) if name == "Trial") {
        return outcome.map(|_| record!(Passed {})).map_err(|error| bad_input(error.message));
    }
    let outcome = outcome?;
    module.verify().map_err(Failure::internal)?;
    Ok(reply(outcome, Some(module.to_string())))
}

pub fn run(request: Record) -> Result<Data, Failure> {
    let source = Data::String(request.get::<&[u8]>("source")?.to_vec());
    let job = record!(Rewrite { source: source, pipeline: request.get::<String>("pipeline")? });
    worker::ask(&request.get::<PathBuf>("julia")?, &job)
}

/// Touches the module only after the passes have succeeded on a copy, and LLVM's own have not crashed the worker.
pub fn run_in_place(request: Record) -> Result<Data, Failure> {
    let (module, pipeline, julia): (LentModule, String, PathBuf) =
        (request.get("llvm")?, request.get("pipeline")?, request.get("julia")?);
    let try_in_worker = |input: &Module, passes: &str| {
        let job = record!(Trial { source: Data::String(input.to_bitcode()), pipeline: passes.to_owned() });
        let answer = worker::ask(&julia, &job).map_err(|failure| failure.message)?;
        answer.string("message").map_or(Ok(()), |message| Err(String::from_utf8_lossy(message).into_owned()))
    };
    llvm::on_large_stack(|| {
        module.validate().map_err(|why| bad_input(format!("the module {why}")))?;
        let pipeline = Pipeline::parse(&pipeline)?;
        pipeline.rehearse(&module, try_in_worker)?.verify().map_err(Failure::internal)?;
        Ok(reply(pipeline.run(&module)?, None))
    })
}

/// Makes this process a [worker]. It returns only if that fails.
#[unsafe(no_mangle)]
pub extern "C" fn enzymers_serve() {
    worker::serve(answer).ok();
}
