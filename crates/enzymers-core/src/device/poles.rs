//! Turns the [watches](Watch) on poles into code. A device cannot throw, so a lost slope is a NaN in the result.
//!
//! Each thread has a flag, which one end of the infinity's path sets and the other end reads:
//!
//! ```text
//! u = watch.pole t, c          =>      flag |= c and t != 0;  u = t
//! u = watch.absorber t, c      =>      u = select(c and t == 0 and flag, NaN, t)
//! ```
//!
//! Where the other end may be in another thread or another sweep, the flag says nothing. The reverse sweep then takes it
//! to be set. Forward mode traps at the pole instead, since every masked `exp(-Inf)` is an absorber.

use super::trap::{any, trap_if};
use crate::{
    derive::Workspace,
    ir::{Access, AliasClass, Builder, Function, FunctionId, Meaning, Op, Watch},
    llvm::{FloatPredicate::*, Opcode::*},
};

const LOST: &str =
    "a slope may be lost at an infinity: test for the zero before dividing by it or taking its logarithm";

fn has(function: &Function, wanted: impl Fn(&Op) -> bool) -> bool {
    function.all_insts().any(|inst| wanted(&function[inst].op))
}

/// `root` is the function that the `sweeps` are the derivative of.
pub fn expand(workspace: &mut Workspace, root: &Function, sweeps: &[FunctionId]) {
    let is_alone = !has(root, |op| matches!(op.meaning(), Some(Meaning::Barrier | Meaning::Shuffle(_))));
    let is_seen = !has(&workspace.program[sweeps[0]], |op| matches!(op, Op::Watch(Watch::Unseen, _)));
    for &sweep in sweeps {
        if has(&workspace.program[sweep], |op| matches!(op, Op::Watch(..))) {
            let mut function = workspace.program[sweep].clone();
            expand_in(&mut function, workspace, is_alone, is_seen);
            workspace.program[sweep] = function;
        }
    }
}

fn expand_in(function: &mut Function, workspace: &mut Workspace, is_alone: bool, is_seen: bool) {
    let (module, access) = (workspace.module, Access::new(AliasClass::Stack, 1));
    let (bit, rest) = (module.context().int(1), std::mem::take(&mut function.blocks[Function::ENTRY]));
    let builder = &mut Builder::new(function, module);
    let (flag, never) = (builder.alloca(bit, false), builder.zero(bit));
    builder.store(never, flag, access);
    function.blocks[Function::ENTRY].extend(rest);

    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let (&Op::Watch(watch, _), &[tangent, condition]) = (&builder[inst].op, &builder[inst].args[..]) else {
            return None;
        };
        let (ty, awaits) = (builder.ty(tangent), matches!(watch, Watch::Absorber | Watch::PoleAdjoint));
        let (zero, nan) = (builder.zero(ty), builder.float(ty, f64::NAN));
        let is_due = builder.compare_floats(if awaits { LLVMRealOEQ } else { LLVMRealUNE }, tangent, zero);
        let (applies, is_set) = (builder.binary(LLVMAnd, condition, is_due), builder.load(bit, flag, access));
        let result = match watch {
            Watch::Loss => builder.select(applies, nan, tangent),
            Watch::PoleAdjoint if !(is_alone && is_seen) => builder.select(applies, nan, tangent),
            Watch::Absorber | Watch::PoleAdjoint => {
                let marked = builder.select(applies, nan, tangent);
                builder.select(is_set, marked, tangent)
            }
            Watch::Pole if !is_alone => {
                let happens = any(builder, applies);
                trap_if(builder, workspace, happens, LOST);
                tangent
            }
            Watch::Pole | Watch::AbsorberAdjoint => {
                let happens = any(builder, applies);
                let is_set = builder.binary(LLVMOr, is_set, happens);
                builder.store(is_set, flag, access);
                tangent
            }
            Watch::Unseen => tangent,
        };
        Some([result].into_iter().collect())
    });
}
