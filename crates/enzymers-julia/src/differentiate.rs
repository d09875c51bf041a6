//! The entry point that differentiates an annotated module.

use std::{ffi::c_void, slice};

use enzymers_core::{
    Callable, Error, Frame, Mode, Options,
    julia::{Argument, BoxedCallee, Request, Signature},
    llvm::{self, ContextRef, Module, Type},
};
use jlrs::data::managed::string::JuliaString;

use crate::reply::{Failure, Reply, guard, text};

/// A Julia type, which is only passed on.
type JuliaType = *mut c_void;

/// `JobRecord` in `julia/src/sweeps/compile.jl`.
#[repr(C)]
pub struct JobRecord<'scope> {
    module: *mut c_void,
    root: JuliaString<'scope>,
    mode: JuliaString<'scope>,
    levels: JuliaString<'scope>,
    result: JuliaType,
    returned: JuliaType,
    objects: usize,
    width: usize,
    returns: bool,
    active_result: bool,
    strong_zero: bool,
    check_nan: bool,
    nested: bool,
    parallel: bool,
    starts_level: bool,
    measured: bool,
    as_text: bool,
}

/// `ArgumentRecord` there.
#[repr(C)]
pub struct ArgumentRecord {
    ty: JuliaType,
    active: bool,
    outer_only: bool,
}

unsafe extern "C" {
    fn jl_type_to_llvm(ty: JuliaType, context: *mut c_void, is_boxed: *mut bool) -> *mut c_void;
}

/// The type by which `llvmcall` passes a value of a concrete, immutable Julia type.
fn llvm_type(ty: JuliaType, context: ContextRef) -> Type {
    let mut is_boxed = false;
    // SAFETY: the records root their types, and Julia makes the result in our context.
    unsafe { Type::from_raw(jl_type_to_llvm(ty, context.as_raw().cast(), &mut is_boxed).cast()) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Unsupported { frames, .. } => Failure {
                message: error.to_string(),
                hint: "Give the function a rule, or mark it with `EnzymeRules.inactive` if it has no derivative."
                    .into(),
                frames: frames.iter().map(Frame::to_string).collect(),
            },
            Error::Device { hint, frames, .. } => Failure {
                message: error.to_string(),
                hint: (*hint).into(),
                frames: frames.iter().map(Frame::to_string).collect(),
            },
            Error::Internal(detail) => Failure::internal(detail),
            Error::Input(_) | Error::Pass(_) => Failure::internal(error),
        }
    }
}

fn digits(flags: &[bool]) -> String {
    flags.iter().map(|&flag| if flag { '1' } else { '0' }).collect()
}

/// A kind, two details and the frames, with the unit separator between them. An error's code follows its kind.
fn encode_request((request, frames): &(Request, Vec<Frame>)) -> String {
    let (kind, detail, hint) = match request {
        Request::Function(name) => ("function", (*name).to_owned(), ""),
        Request::TapeLine => ("line", String::new(), ""),
        Request::TemporaryShadow(lane) => ("shadow", (lane + 1).to_string(), ""),
        Request::Call { callee, guarded } => {
            let guarded = if *guarded { "guarded" } else { "" };
            match callee {
                BoxedCallee::Generic => ("generic", String::new(), guarded),
                BoxedCallee::Builtin(name) => ("builtin", name.clone(), guarded),
                BoxedCallee::Rule { active, overwritten } => {
                    ("rule", format!("{} {}", digits(active), digits(overwritten)), guarded)
                }
            }
        }
        Request::Error(refusal) => ("error", refusal.to_string(), refusal.hint()),
    };
    let kind = match request {
        Request::Error(refusal) => refusal.code().map_or(kind.to_owned(), |code| format!("{kind} {code}")),
        _ => kind.to_owned(),
    };
    let fields = [kind, detail, hint.to_owned()].into_iter().chain(frames.iter().map(Frame::to_string));
    fields.map(|field| field.replace(['\0', '\x1e', '\x1f'], "")).collect::<Vec<_>>().join("\x1f")
}

/// Four lists of flags and the requests, with the record separator between them.
fn encode(callable: &Callable) -> String {
    let flags = [
        digits(&[callable.uses_tape]),
        digits(&callable.shadowed),
        digits(&callable.written),
        digits(&callable.restructured),
    ];
    flags.into_iter().chain(callable.requests.iter().map(encode_request)).collect::<Vec<_>>().join("\x1e")
}

fn run(module: &Module, job: &JobRecord, arguments: &[ArgumentRecord]) -> Result<Vec<u8>, Failure> {
    let mode = match text(job.mode).as_str() {
        "forward" => Mode::Forward,
        "error" => Mode::RoundingError,
        "reverse" => Mode::Reverse,
        "split" => Mode::Split,
        "split_forward" => Mode::SplitForward,
        other => return Err(Failure::internal(format!("there is no mode {other}"))),
    };
    let options = Options {
        mode,
        width: job.width,
        levels: text(job.levels).parse().map_err(Failure::internal)?,
        strong_zero: job.strong_zero,
        check_nan: job.check_nan,
        nested: job.nested,
        parallel: job.parallel,
        measured: job.measured,
    };
    let ty = |ty| llvm_type(ty, module.context());
    let signature = Signature {
        arguments: arguments
            .iter()
            .map(|argument| Argument { ty: ty(argument.ty), active: argument.active, outer_only: argument.outer_only })
            .collect(),
        result: job.returns.then(|| ty(job.result)),
        active_result: job.active_result,
        starts_level: job.starts_level,
        returned: ty(job.returned),
    };
    let (root, objects, as_text) = (text(job.root), job.objects, job.as_text);
    llvm::on_large_stack(|| {
        let callable = enzymers_core::differentiate_for_julia(module, &root, &signature, objects, &options)?;
        let code = if as_text { module.to_string().into_bytes() } else { module.to_bitcode() };
        Ok([encode(&callable).into_bytes(), code].join(&0))
    })
}

/// Replies with the encoded [`Callable`], a zero byte, and the derivative's module.
///
/// # Safety
/// Julia calls this through `ccall`, with a job whose module is live and an array with its length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_differentiate(
    job: *const JobRecord,
    arguments: *const ArgumentRecord,
    count: usize,
) -> Reply {
    // SAFETY: the caller is `ccall`, and lends the job, its module and the array.
    unsafe {
        let (job, arguments) = (&*job, slice::from_raw_parts(arguments, count));
        let module = Module::borrow_raw(job.module.cast());
        guard(|| run(&module, job, arguments))
    }
}
