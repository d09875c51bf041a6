//! The last step on the core's IR: replaces the instructions that LLVM has no equivalent for.

use rustc_hash::FxHashSet;

use super::Host;
use crate::{
    Error,
    ir::{Builder, COPY_HELPER, Callee, Flags, FunctionId, Inst, Marker, Meaning, Op, Program, Values},
    llvm::Opcode::*,
};

/// Links the functions that `entries` need, and returns them, starting with the entries.
pub fn link(host: &mut dyn Host, entries: &[FunctionId]) -> Result<Vec<FunctionId>, Error> {
    let (mut functions, mut seen) = (entries.to_vec(), FxHashSet::from_iter(entries.iter().copied()));
    let mut next = 0;
    while let Some(&id) = functions.get(next) {
        let mut function = host.program[id].clone();
        function.rewrite(host.module, function.blocks.keys(), |builder, inst| expand(builder, inst, &host.program));
        host.link(&mut function)?;
        let callees = function.all_insts().filter_map(|inst| function[inst].op.defined_callee());
        functions.extend(callees.filter(|&callee| seen.insert(callee)));
        host.program[id] = function;
        next += 1;
    }
    Ok(functions)
}

/// Replaces an instruction that is the same for every host, and returns its new results.
fn expand(builder: &mut Builder, inst: Inst, program: &Program) -> Option<Values> {
    let data = builder[inst].clone();
    let args = &data.args;
    let result = match (&data.op, data.op.meaning()) {
        (&Op::Scale { divide, strong }, _) => {
            // LLVM multiplies by the reciprocal of a constant divisor, unless that reciprocal is subnormal or infinite.
            let by_reciprocal = if builder.as_constant(args[1]).is_some() { Flags::RECIPROCAL } else { 0 };
            let flags = Flags::fast(Flags::CONTRACT | Flags::NO_SIGNED_ZEROS | by_reciprocal);
            let mut scaled = builder.flagged(if divide { LLVMFDiv } else { LLVMFMul }, flags, args[0], args[1]);
            if strong {
                let (is_zero, zero) = (builder.is_zero(args[0]), builder.zero(builder.ty(scaled)));
                scaled = builder.select(is_zero, zero, scaled);
            }
            Some(scaled)
        }
        (Op::KeepAlive | Op::ReverseBoxed, _) => None,
        (_, Some(Meaning::Marker(marker))) => match marker {
            // Exceptions and objects are the host's.
            Marker::Threw | Marker::Caught | Marker::ExceptionDepth | Marker::Dropped | Marker::Agree => return None,
            Marker::MatchCount => return None,
            _ if marker.report().is_some() => None,
            Marker::Untyped | Marker::Throws | Marker::ObjectAddress | Marker::Hidden => None,
            Marker::Bits | Marker::Payload => Some(builder.cast(LLVMBitCast, args[0], builder.ty(data.result()))),
            Marker::HasDerivative | Marker::RanksFirstHigher | Marker::Absorb | Marker::AbsorbLogarithm => {
                Some(builder.zero(builder.ty(data.result())))
            }
            _ => Some(args[0]),
        },
        (Op::Call(call), _) => {
            let callee = match call.callee {
                Callee::Defined(id) => program[id].origin?,
                Callee::External(callee) => callee,
                Callee::Indirect => return None,
            };
            if !callee.name().starts_with(COPY_HELPER) {
                return None;
            }
            builder.move_bytes(args[0], args[1], args[2]);
            None
        }
        _ => return None,
    };
    Some(result.into_iter().collect())
}
