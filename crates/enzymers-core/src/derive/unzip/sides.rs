//! Binding-time analysis for split forward mode: which sweep each instruction belongs to.
//!
//! Tangents and shadows belong to the push sweep, and so does whatever is computed from them, which is found by forward
//! data flow to a fixed point. The rest belongs to the record sweep. A few instructions have a part in each, and
//! [`Placement`] lists those. A last pass checks that the push sweep does nothing that the original function could notice.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{Callees, Halves, select};
use crate::{
    Error,
    analysis::BoxedCall,
    derive::{Hook, Host, host::THROW_IF, linearize::Linearized, workspace::WRITE_BARRIER},
    facts::abi::Symbol,
    ir::{Block, Cfg, Function, Inst, InstData, Meaning, Op, Value, Values},
};

/// The position of the constant among the arguments of a [`Placement::Lookup`].
pub const LOOKED_UP: usize = 3;

#[derive(Clone, Copy, Default)]
pub enum Placement<'a> {
    #[default]
    Record,
    Push,
    Neither,
    /// A call of a derivative: each sweep calls its own half.
    Call(&'a Halves),
    /// Pushes through the boxed call that follows, which the record sweep makes.
    Boxed,
    /// Finds the temporary shadow of a constant. The one that the record sweep finds stays zero, and is taped as a
    /// template of the constant's structure. Each push works on a temporary shadow of that template.
    Lookup,
    /// Copies bytes from the function's own memory to a shadow. They go by way of the tape.
    Bytes,
    /// Each sweep keeps its own objects alive.
    Preserve,
    EndPreserve,
    Terminator,
}

impl Placement<'_> {
    pub fn ends_segment(self) -> bool {
        matches!(self, Self::Call(_) | Self::Boxed | Self::Bytes | Self::Terminator)
    }
}

pub struct Sides<'a> {
    pub cfg: Cfg,
    pub of: SecondaryMap<Inst, Placement<'a>>,
    /// Tangents, shadows, and whatever is computed from them.
    pub pushed: EntitySet<Value>,
}

pub fn unsupported(what: &str, data: Option<&InstData>) -> Error {
    let frames = data.and_then(|data| data.origin?.location()).map(|location| location.frames());
    Error::Unsupported { what: format!("{what} in split forward mode"), frames: frames.unwrap_or_default() }
}

impl<'a> Sides<'a> {
    pub fn assign(linearized: &Linearized, callees: &'a Callees, host: &dyn Host) -> Result<Self, Error> {
        let function = &linearized.function;
        let roles: Vec<_> = linearized.params.iter().map(|role| role.1).collect();
        let mut sides = Self { cfg: Cfg::new(function), of: SecondaryMap::new(), pushed: EntitySet::new() };
        sides.mark(&select::<_, Values>(&function.params, &roles, false));
        let insts: Vec<Inst> = sides.cfg.returning_insts(function).collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &inst in &insts {
                let (data, side) = (&function[inst], sides.side(linearized, inst, callees, host));
                sides.of[inst] = side;
                changed |= match side {
                    Placement::Push | Placement::Boxed | Placement::Lookup => sides.mark(&data.results),
                    Placement::Call(callee) => sides.mark(&select::<_, Values>(&data.results, &callee.results, false)),
                    _ => false,
                };
            }
        }
        let mut checked = insts.iter().filter(|&&inst| !linearized.marks.split_rules.contains(inst));
        checked.try_for_each(|&inst| sides.check(function, inst, host))?;
        Ok(sides)
    }

    /// Returns whether any of them is new.
    fn mark(&mut self, values: &[Value]) -> bool {
        let is_new = values.iter().any(|&value| !self.pushed.contains(value));
        for &value in values {
            self.pushed.insert(value);
        }
        is_new
    }

    fn side(&self, linearized: &Linearized, inst: Inst, callees: &'a Callees, host: &dyn Host) -> Placement<'a> {
        let data = &linearized.function[inst];
        let is_pushed = |position: usize| self.pushed.contains(data.args[position]);
        if let Some(callee) = data.op.defined_callee().and_then(|callee| callees.get(&callee)) {
            return Placement::Call(callee);
        }
        match host.hook_of(&linearized.function, data) {
            Some(Hook::TemporaryShadow) => return Placement::Lookup,
            Some(Hook::PushBoxedCall) => return Placement::Boxed,
            _ => {}
        }
        match (&data.op, data.op.meaning()) {
            (op, _) if op.is_terminator() => Placement::Terminator,
            (Op::KeepAlive | Op::ReverseBoxed, _) => Placement::Neither,
            (_, Some(Meaning::Preserve)) => Placement::Preserve,
            (_, Some(Meaning::EndPreserve)) => Placement::EndPreserve,
            (Op::Alloca { zeroed: true, .. }, _) => Placement::Push,
            (_, Some(Meaning::Allocate | Meaning::AllocateMemory | Meaning::BoxFloat | Meaning::Acquire(_)))
                if linearized.shadows.contains(data.result()) =>
            {
                Placement::Push
            }
            (_, Some(Meaning::Copy { .. })) if is_pushed(0) && !is_pushed(1) => Placement::Bytes,
            // Memory without floats is its own shadow, and has been written already.
            (Op::Store(_), _) if is_pushed(0) && !is_pushed(1) && linearized.function.ty(data.args[0]).is_pointer() => {
                Placement::Neither
            }
            _ if data.results.iter().any(|&result| linearized.tangents.contains(result)) => Placement::Push,
            _ if (0..data.args.len()).any(is_pushed) => Placement::Push,
            _ => Placement::Record,
        }
    }

    /// The push sweep must do nothing that the original function could notice.
    fn check(&self, function: &Function, inst: Inst, host: &dyn Host) -> Result<(), Error> {
        let data = &function[inst];
        let is_pushed = |position: usize| self.pushed.contains(data.args[position]);
        let is_allowed = match (self.of[inst], &data.op, data.op.meaning()) {
            (Placement::Terminator, Op::Branch { .. } | Op::Switch(_), _) => !is_pushed(0),
            (Placement::Call(callee), ..) => {
                !select::<_, Values>(&data.args, &callee.params, true).iter().any(|&arg| self.pushed.contains(arg))
            }
            (Placement::Push, Op::Store(_) | Op::AtomicAdd(_), _) => is_pushed(1),
            (Placement::Push, _, Some(&Meaning::Release(position))) => is_pushed(position),
            (Placement::Push, Op::Load(_), _) | (Placement::Push, _, Some(Meaning::Copy { .. } | Meaning::Fill)) => {
                is_pushed(0)
            }
            (Placement::Push, _, Some(Meaning::Defined)) => {
                let name = data.op.defined_callee().map(|callee| host.program[callee].name.as_str());
                matches!(name, Some(WRITE_BARRIER | THROW_IF))
            }
            (Placement::Push, _, Some(Meaning::Boxed)) => {
                matches!(BoxedCall::of(function, data), BoxedCall::Builtin(name) if Symbol::SimpleVectorBuiltin.is(&name))
                    || host.hook_of(function, data) == Some(Hook::RememberException)
            }
            (Placement::Push, _, Some(Meaning::Allocate | Meaning::AllocateMemory | Meaning::BoxFloat)) => true,
            (Placement::Push, _, Some(Meaning::WriteBarrier | Meaning::Acquire(_) | Meaning::Wrap { .. })) => true,
            (Placement::Push, op, _) => op.is_removable(),
            _ => true,
        };
        if is_allowed { Ok(()) } else { Err(unsupported("this operation on active data", Some(data))) }
    }

    /// Whether the push sweep has objects of its own in this call that keeps objects alive.
    pub fn preserves_shadows(&self, data: &InstData) -> bool {
        data.args.iter().any(|&arg| self.pushed.contains(arg))
    }

    /// The only way out of a branch that does not end in a throw.
    pub fn certain_target(&self, data: &InstData) -> Option<Block> {
        let mut targets = data.op.targets().iter().copied().filter(|&target| self.cfg.can_return(target));
        targets.next().filter(|&first| targets.all(|other| other == first))
    }
}
