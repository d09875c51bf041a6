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
//!
//! The [entry](super::entry) owns the flag. In a launch by differentiated host code, the other end may be on the host or
//! in another launch. So there the kernel gives the flag its first value, and gets its last.

use super::{
    ROOT,
    trap::{any, trap_if},
};
use crate::{
    Mode, Options,
    analysis::Activity,
    derive::{Workspace, find_watched},
    ir::{Access, AliasClass, Builder, Function, FunctionId, Marker, Meaning, Op, Value, Watch},
    llvm::{FloatPredicate::*, Opcode::*, Type},
};

const LOST: &str =
    "a slope may be lost at an infinity: test for the zero before dividing by it or taking its logarithm";

fn has(function: &Function, wanted: impl Fn(&Op) -> bool) -> bool {
    function.all_insts().any(|inst| wanted(&function[inst].op))
}

pub fn flag_access() -> Access {
    Access::new(AliasClass::Stack, 1)
}

/// Whether an infinity cannot go from a pole in one thread to an absorber in another of the same launch.
fn is_alone(activity: &Activity, options: &Options) -> bool {
    let root = &activity.memory.program[ROOT];
    let has_inner_path = || {
        has(root, |op| op.meaning() == Some(&Meaning::Marker(Marker::WatchPole)))
            || !find_watched(activity, ROOT, false).poles.is_empty()
    };
    !has(root, |op| matches!(op.meaning(), Some(Meaning::Barrier | Meaning::Shuffle(_))))
        || options.called_by_derivative && !has_inner_path()
}

/// Gives each sweep the address of the flag, a `pointer`, as its last parameter.
pub fn expand(workspace: &mut Workspace, activity: &Activity, options: &Options, sweeps: &[FunctionId], pointer: Type) {
    let reports_early =
        has(&workspace.program[sweeps[0]], |op| matches!(op, Op::Watch(Watch::Unseen, _) | Op::NotePole));
    let (is_alone, is_seen) = (is_alone(activity, options), !(reports_early && options.mode == Mode::Split));
    for &sweep in sweeps {
        let mut function = workspace.program[sweep].clone();
        let flag = function.add_param(pointer);
        expand_in(&mut function, workspace, flag, is_alone, is_seen);
        workspace.program[sweep] = function;
    }
}

fn set_if(builder: &mut Builder, flag: Value, condition: Value) {
    let happens = any(builder, condition);
    let before = builder.load(builder.ty(happens), flag, flag_access());
    let after = builder.binary(LLVMOr, before, happens);
    builder.store(after, flag, flag_access());
}

fn expand_in(function: &mut Function, workspace: &mut Workspace, flag: Value, is_alone: bool, is_seen: bool) {
    function.rewrite(workspace.module, function.blocks.keys(), |builder, inst| {
        if let (Op::NotePole, &[condition]) = (&builder[inst].op, &builder[inst].args[..]) {
            set_if(builder, flag, condition);
            return Some(Default::default());
        }
        let (&Op::Watch(watch, _), &[tangent, condition]) = (&builder[inst].op, &builder[inst].args[..]) else {
            return None;
        };
        let (ty, wants_zero) =
            (builder.ty(tangent), matches!(watch, Watch::Absorber | Watch::PoleAdjoint | Watch::Unseen));
        let (zero, nan) = (builder.zero(ty), builder.float(ty, f64::NAN));
        let is_due = builder.compare_floats(if wants_zero { LLVMRealOEQ } else { LLVMRealUNE }, tangent, zero);
        let applies = builder.binary(LLVMAnd, condition, is_due);
        let result = match watch {
            Watch::Loss => builder.select(applies, nan, tangent),
            Watch::PoleAdjoint if !(is_alone && is_seen) => builder.select(applies, nan, tangent),
            Watch::Absorber | Watch::PoleAdjoint => {
                let is_set = builder.load(builder.context().int(1), flag, flag_access());
                let marked = builder.select(applies, nan, tangent);
                builder.select(is_set, marked, tangent)
            }
            Watch::Pole if !is_alone => {
                let happens = any(builder, applies);
                trap_if(builder, workspace, happens, LOST);
                tangent
            }
            Watch::Pole | Watch::AbsorberAdjoint | Watch::Unseen => {
                set_if(builder, flag, applies);
                tangent
            }
        };
        Some([result].into_iter().collect())
    });
}
