//! Differentiates an annotated module for the host.

use std::ffi::c_void;

use enzymers_core::{
    Frame, Levels, Mode, Options,
    julia::{Argument, BoxedCallee, LoopSite, Request, RuleOperands, RuleSweep, Signature, TaskLayout},
    llvm::{self, ContextRef, Type},
};

use crate::{
    failure::Failure,
    layouts::JuliaType,
    reply::{Data, record},
    request::{LentModule, Record},
};

unsafe extern "C" {
    fn jl_type_to_llvm(ty: JuliaType, context: *mut c_void, is_boxed: *mut bool) -> *mut c_void;
}

/// The type by which `llvmcall` passes a value of a concrete, immutable Julia type.
fn llvm_type(ty: JuliaType, context: ContextRef) -> Type {
    let mut is_boxed = false;
    // SAFETY: the request roots the type, and Julia makes the result in our context.
    unsafe { Type::from_raw(jl_type_to_llvm(ty, context.as_raw().cast(), &mut is_boxed).cast()) }
}

pub fn options(request: Record) -> Result<Options, Failure> {
    let mode = match request.get::<String>("mode")?.as_str() {
        "forward" => Mode::Forward,
        "error" => Mode::RoundingError,
        "reverse" => Mode::Reverse,
        "split" => Mode::Split,
        "split_forward" => Mode::SplitForward,
        other => return Err(Failure::internal(format!("there is no mode {other}"))),
    };
    let mut levels = Vec::new();
    for level in request.get::<Vec<Record>>("levels")? {
        levels.push((level.get("is_reverse")?, level.get("width")?));
    }
    Ok(Options {
        mode,
        width: request.get("width")?,
        levels: Levels::new(levels).ok_or_else(|| Failure::internal("the levels cannot be nested"))?,
        strong_zero: request.get("strong_zero")?,
        check_nan: request.get("check_nan")?,
        called_by_derivative: request.get("called_by_derivative")?,
        parallel: request.get("parallel")?,
        measured: request.get("measured")?,
    })
}

fn signature(record: Record, context: ContextRef) -> Result<Signature, Failure> {
    let mut arguments = Vec::new();
    for argument in record.get::<Vec<Record>>("arguments")? {
        arguments.push(Argument {
            ty: llvm_type(argument.get("type")?, context),
            active: argument.get("active")?,
            outer_only: argument.get("outer_only")?,
        });
    }
    Ok(Signature {
        arguments,
        result: record.get::<Option<JuliaType>>("result")?.map(|ty| llvm_type(ty, context)),
        active_result: record.get("active_result")?,
        starts_level: record.get("starts_level")?,
        returned: llvm_type(record.get("returned")?, context),
    })
}

fn rule_operands(operands: RuleOperands) -> Data {
    let RuleOperands { active, written, overwritten, is_discarded, is_only_returned, may_lose_pole } = operands;
    record!(RuleOperands {
        active: active,
        written: written,
        overwritten: overwritten,
        is_discarded: is_discarded,
        is_only_returned: is_only_returned,
        may_lose_pole: may_lose_pole
    })
}

/// Describes an object that the package must append to the derivative's object table.
fn needed_object((request, frames): (Request, Vec<Frame>)) -> Data {
    match request {
        Request::Function(name) => record!(NeededFunction { name: name.to_owned() }),
        Request::TapeLine => record!(NeededTapeLine { frames: frames }),
        Request::TemporaryShadow(lane) => record!(NeededShadow { lane: lane + 1, is_literal: false }),
        Request::LiteralShadow(lane) => record!(NeededShadow { lane: lane + 1, is_literal: true }),
        Request::Call { callee, guarded } => {
            let callee = match callee {
                BoxedCallee::Generic => Data::Nothing,
                BoxedCallee::Builtin(name) => name.into(),
                BoxedCallee::RequireConstant(refusal) => needed_object((Request::Error(refusal), Vec::new())),
                BoxedCallee::Report(name, refusal) => {
                    let refusal = needed_object((Request::Error(refusal), Vec::new()));
                    record!(Report { name: name.to_owned(), refusal: refusal })
                }
                BoxedCallee::Rule(operands) => rule_operands(operands),
            };
            record!(NeededCall { callee: callee, is_guarded: guarded, frames: frames })
        }
        Request::TypedCall { number, sweep, operands, guarded } => {
            let callee = match sweep {
                RuleSweep::Plain => Data::Nothing,
                _ => rule_operands(operands),
            };
            let call = record!(NeededCall { callee: callee, is_guarded: guarded, frames: frames });
            record!(NeededTypedCall { call: call, number: number, in_reverse: sweep == RuleSweep::Reverse })
        }
        Request::Loop(LoopSite { number, size, checked, pointers, is_shadow, unchecked }) => record!(NeededLoop {
            number: number,
            size: size,
            checked: checked,
            pointers: pointers,
            is_shadow: is_shadow,
            unchecked: unchecked,
            frames: frames,
        }),
        Request::UnseenCall(builtin) => record!(NeededUnseenCall { builtin: builtin }),
        Request::Error(refusal) => {
            let code = refusal.code().map(|code| code.to_string());
            Failure { frames, code, ..Failure::new(refusal.to_string(), refusal.hint()) }.into()
        }
    }
}

pub fn differentiate(request: Record) -> Result<Data, Failure> {
    let module: LentModule = request.get("llvm")?;
    let (options, signature) =
        (options(request.get("options")?)?, signature(request.get("signature")?, module.context())?);
    let (root, objects, as_text): (String, usize, bool) =
        (request.get("root")?, request.get("object_count")?, request.get("as_text")?);
    let task = TaskLayout { task: request.get("task_offset")?, handler: request.get("handler_offset")? };
    llvm::on_large_stack(|| {
        let callable = enzymers_core::differentiate_for_julia(&module, &root, &signature, objects, task, &options)?;
        if as_text {
            module.strip_debug_info();
        }
        Ok(record!(Derivative {
            code: Data::String(if as_text { module.to_string().into_bytes() } else { module.to_bitcode() }),
            loops: callable.loops.map(Data::String),
            needs: Data::Vector(callable.requests.into_iter().map(needed_object).collect()),
            uses_tape: callable.uses_tape,
            defers_shadows: callable.defers_shadows,
            shadowed: callable.shadowed,
            written: callable.written,
            restructured: callable.restructured,
        }))
    })
}
