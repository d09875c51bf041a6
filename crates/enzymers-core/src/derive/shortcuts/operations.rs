//! Decides what a [speculative copy](super::speculate) does with each instruction that is not a phi or a terminator.
//!
//! - An operand that fails its [guard](super::guards) gives up.
//! - A store is made only to a stack slot that nothing else uses, or to an object that the copy has
//!   [made for itself](super::fresh), or [is to return](super::own). Others are held back, and count as results.
//! - A callee with a body is inlined, and some of the others are [tried](super::trial_calls).

use super::{
    fresh::Nodes,
    guards::{Readable, outside_domain, readable, readable_in_slot},
    is_scalar_float,
    matches::is_about_matches,
    speculate::{Activation, Inputs, Obstacle, Speculation, Write},
    strict,
};
use crate::{
    facts::abi::{Symbol, space},
    ir::{Access, AliasClass, Callee, Function, Inst, InstData, Marker, Math, Meaning, Op, Value, Values},
    llvm::Type,
};

impl Speculation<'_, '_, '_> {
    pub(super) fn nodes_of(&self, frame: &Activation) -> &Nodes {
        &self.context.nodes[frame.callee.unwrap_or(self.context.region.function)]
    }

    /// Whether an instruction of the source accesses or allocates a fresh object.
    fn targets_fresh_object(&self, frame: &Activation, inst: Inst) -> bool {
        let data = &self.source(frame)[inst];
        let target = match (&data.op, data.op.meaning()) {
            (Op::Store(_), _) => data.args[1],
            (Op::Load(_), _) | (_, Some(Meaning::Fill | Meaning::WriteBarrier)) => data.args[0],
            (_, Some(Meaning::Allocate | Meaning::AllocateMemory)) => data.result(),
            _ => return false,
        };
        self.nodes_of(frame).of_pointer[target].is_some_and(|node| frame.fresh.contains(node))
    }

    pub(super) fn is_private(&self, address: Value) -> bool {
        let slot = self.builder.base_pointer(address);
        self.builder.definition(slot).is_some_and(|data| matches!(data.op, Op::Alloca { .. }))
            && (self.context.region.owns)(slot)
    }

    fn guard_access(&mut self, address: Value, ty: Type, access: Access, is_fresh: bool) -> Result<(), Obstacle> {
        let found = match readable(self.builder, address, ty, access) {
            // An older slot may hold a copy of the tested float, which would not be pinned.
            Readable::Unknown if is_fresh => readable_in_slot(self.builder, address, ty).unwrap_or(Readable::Unknown),
            found => found,
        };
        match found {
            Readable::Always => {}
            Readable::Unless(is_outside) => self.give_up_if(is_outside),
            Readable::Unknown => return Err(Obstacle::Unknown),
        }
        Ok(())
    }

    /// Keeps a store to older memory for the merge.
    fn hold_back(&mut self, frame: &Activation, write: Write, writes: &mut Vec<Write>) -> Result<Values, Obstacle> {
        let is_raw = self.builder.address_space(write.address) == Some(space::RAW);
        // An object that is stored in another needs a write barrier.
        let is_plain = is_raw || !self.builder.ty(write.value).is_pointer();
        if !is_plain || frame.callee.is_some() || !Op::Load(write.access).is_removable() {
            return Err(Obstacle::Effect);
        }
        if !is_result_buffer(self.builder, write.address) {
            self.note(Obstacle::Effect);
        }
        writes.push(write);
        Ok(Values::new())
    }

    /// `data` is that of `inst`, with the arguments of the copy.
    pub(super) fn operation(
        &mut self,
        frame: &Activation,
        inst: Inst,
        data: &InstData,
        types: &[Type],
        writes: &mut Vec<Write>,
    ) -> Result<Values, Obstacle> {
        let (args, is_julia_call) = (&data.args, Math::is_julia_call(self.builder, data));
        let is_fresh = self.targets_fresh_object(frame, inst);
        let is_own = !is_fresh && self.own.is_target(self.builder, data);
        let is_fresh = is_fresh || is_own;
        match (&data.op, data.op.meaning()) {
            (&Op::Load(access), _) => {
                let is_stale = !is_fresh
                    && !self.is_private(args[0])
                    && writes.iter().any(|write| may_overlap(write.access, access));
                if is_stale || !data.op.is_removable() {
                    return Err(Obstacle::Unknown);
                }
                self.guard_access(args[0], types[0], access, is_fresh)?;
            }
            (&Op::Store(access), _) => {
                let is_older = !is_fresh && !self.is_private(args[1]);
                let guarded = self.guard_access(args[1], self.builder.ty(args[0]), access, is_fresh);
                guarded.map_err(|obstacle| if is_older { Obstacle::Effect } else { obstacle })?;
                if is_older {
                    let write = Write { value: args[0], address: args[1], access, origin: data.origin };
                    return self.hold_back(frame, write, writes);
                }
                self.stored.extend((is_fresh && is_scalar_float(self.builder, args[0])).then_some(args[0]));
            }
            (Op::Call(call), Some(Meaning::Defined)) => {
                let callee = data.op.defined_callee().ok_or(Obstacle::Unknown)?;
                return self.inline(frame, inst, callee, call.arguments(args), writes);
            }
            (_, Some(&Meaning::Math(math))) if is_julia_call => {
                let operands = Math::operands(self.builder, data);
                if let Some(throws) = outside_domain(self.builder, math, operands) {
                    self.give_up_if(throws);
                }
            }
            (_, Some(Meaning::EndPreserve)) if self.builder.block_of(args[0]) < self.start => {
                return Err(Obstacle::Unknown);
            }
            (Op::Alloca { .. }, _) => {}
            (_, Some(Meaning::BoxFloat)) => self.stored.push(args[0]),
            (_, Some(Meaning::Preserve | Meaning::EndPreserve)) => {}
            (_, Some(Meaning::Marker(Marker::Agree | Marker::Hidden))) => {}
            (op, _) if is_about_matches(op) => {}
            (Op::Call(call), _) if is_fresh && !call.guarded => {}
            (op, _) if op.is_pure() => {}
            (Op::Call(_), _) => return self.try_call(data, types, writes),
            _ => return Err(Obstacle::Effect),
        }
        let copy = self.builder.inst(strict(&data.op, is_julia_call), args, types);
        let mut results = self.builder[copy].results.clone();
        if is_own {
            self.own.add_result(self.builder, &self.builder[copy]);
        }
        if let Op::Load(_) = data.op {
            let is_given = self.nodes_of(frame).is_given(self.source(frame)[inst].args[0]);
            self.given.extend(is_given.then_some(results[0]));
            results[0] = self.as_input(results[0]);
        }
        Ok(results)
    }

    /// What the copy has loaded, with the derivative that its inputs get.
    fn as_input(&mut self, loaded: Value) -> Value {
        match &mut self.inputs {
            Inputs::Constant => self.builder.cut(loaded),
            Inputs::Free => loaded,
            Inputs::Pinned(pins) => pins.loaded(self.builder, loaded),
        }
    }

    /// For a side that skips a store of the other side: the store of the old value, which it stands for.
    pub(super) fn unchanged(&mut self, skipped: Write) -> Write {
        let old = skipped.load_old_value(self.builder);
        Write { value: self.as_input(old), ..skipped }
    }
}

/// Whether an address lies in a stack slot, of this function or of its caller.
pub fn is_result_buffer(function: &Function, address: Value) -> bool {
    let base = function.base_pointer(address);
    let is_slot = function.definition(base).is_some_and(|data| matches!(data.op, Op::Alloca { .. }));
    is_slot || function.address_space(base) == Some(space::RAW) && function.params.contains(&base)
}

/// Whether a copy can do without an instruction. An assumption need not hold there, and nothing in it throws.
pub fn is_bookkeeping(data: &InstData) -> bool {
    let Some(call) = data.op.as_call() else { return false };
    let name = if let Callee::External(callee) = call.callee { callee.name() } else { String::new() };
    let is_domain_check = call.guarded && call.meaning == Meaning::Inactive && name.ends_with("_check");
    is_domain_check
        || matches!(call.meaning, Meaning::Marker(Marker::Threw | Marker::ExceptionDepth))
        || name == "llvm.assume"
        || Symbol::Safepoint.is(&name)
}

fn may_overlap(store: Access, load: Access) -> bool {
    let is_vague = |access: Access| matches!(access.class, AliasClass::Unknown | AliasClass::Object);
    store.class == load.class || is_vague(store) || is_vague(load)
}
