//! The adjoints of SSA values, while the reverse sweep is being built.
//!
//! A tangent's adjoint is the sum of what its users send back. Within a block that sum is an SSA value, or absent if it
//! is zero. A tangent that is used in another block, or by a phi, gets a stack slot, and LLVM later promotes the slot
//! to registers and places the phis:
//!
//! ```text
//! the reversal of a block that uses t:      store (load slot) + increment, slot
//! the reversal of t's definition:           adjoint = load slot; store 0, slot
//! ```
//!
//! A slot is zero whenever the reverse sweep is outside the tangent's live range, so the next iteration of a loop can
//! use it again.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::Subject;
use crate::{
    Code, Diagnostic,
    ir::{Access, AliasClass, Block, Builder, Flags, Op, Value},
    llvm::{Opcode::*, Type},
};

/// Adds with fast-math flags. The program does not fix the order of a sum of adjoints, so LLVM may reassociate it.
fn add_or_subtract(builder: &mut Builder, old: Value, increment: Value) -> Value {
    let flags = Flags::fast(Flags::REASSOCIATE | Flags::NO_SIGNED_ZEROS | Flags::CONTRACT);
    match builder.definition(increment).filter(|data| matches!(data.op, Op::Negate(_))) {
        Some(negation) => builder.flagged(LLVMFSub, flags, old, negation.args[0]),
        None => builder.flagged(LLVMFAdd, flags, old, increment),
    }
}

/// `old + increment`. An increment of the form `select(c, t, 0)` gives `select(c, old + t, old)`.
pub fn sum(builder: &mut Builder, old: Value, increment: Value) -> Value {
    let is_zero = |value| builder.as_constant(value).is_some_and(|c| c.is_zero() || c.as_float() == Some(0.0));
    let selection = builder.definition(increment).filter(|data| matches!(data.op, Op::Select(_)));
    match selection.map(|data| (data.args[0], data.args[1], data.args[2])) {
        Some((condition, then, otherwise)) if is_zero(otherwise) => {
            let total = add_or_subtract(builder, old, then);
            builder.select(condition, total, old)
        }
        Some((condition, then, otherwise)) if is_zero(then) => {
            let total = add_or_subtract(builder, old, otherwise);
            builder.select(condition, old, total)
        }
        _ => add_or_subtract(builder, old, increment),
    }
}

/// Why an increment of type `added` cannot go to the adjoint of a value of type `ty`.
fn objection(ty: Type, is_tangent: bool, added: Type) -> Option<Diagnostic> {
    if ty.is_pointer() || !is_tangent {
        return Some(Diagnostic::new(Code::A1, format!("a constant or a pointer, of type {ty}, has no adjoint")));
    }
    (added != ty).then(|| Diagnostic::new(Code::A2, format!("a {added} is added to the adjoint of a {ty}")))
}

pub struct Adjoints<'a> {
    subject: &'a Subject<'a>,
    crosses_blocks: EntitySet<Value>,
    slots: FxHashMap<Value, Value>,
    /// What the current block has added so far, and in which order.
    pending: FxHashMap<Value, Value>,
    order: Vec<Value>,
    /// Tangents that are used whenever they are computed.
    unconditional: EntitySet<Value>,
}

fn slot_access() -> Access {
    Access::new(AliasClass::Stack, 8)
}

impl<'a> Adjoints<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        let (function, cfg) = (subject.function(), &subject.cfg);
        let successors =
            |block: Block| function.successors(block).into_iter().filter(|&next| cfg.can_return(next)).count();
        // Maps each block to the first of a straight line of blocks, all of which run if one does.
        let mut runs: SecondaryMap<Block, Option<Block>> = SecondaryMap::new();
        for block in cfg.returning_blocks() {
            runs[block] = match cfg.predecessors[block][..] {
                [only] if successors(only) == 1 => runs[only],
                _ => Some(block),
            };
        }
        let (mut crosses_blocks, mut unconditional) = (EntitySet::new(), EntitySet::new());
        let insts: Vec<_> = cfg.returning_insts(function).collect();
        for data in insts.into_iter().rev().map(|inst| &function[inst]) {
            for (position, &arg) in data.args.iter().enumerate().filter(|(_, arg)| subject.is_tangent(**arg)) {
                let (block, is_used) = match &data.op {
                    Op::Phi(from) => (
                        from[position],
                        successors(from[position]) == 1
                            || subject.loops.of_block[from[position]]
                                .is_some_and(|id| subject.loops.all[id].latch == from[position]),
                    ),
                    Op::Select(_) => (data.block, false),
                    Op::Store(_) | Op::AddTo(_) | Op::AtomicAdd(_) | Op::Call(_) | Op::Return => (data.block, true),
                    _ => (data.block, unconditional.contains(data.result())),
                };
                if is_used && runs[block] == runs[function.block_of(arg)] {
                    unconditional.insert(arg);
                }
                if matches!(data.op, Op::Phi(_)) || data.block != function.block_of(arg) {
                    crosses_blocks.insert(arg);
                }
            }
        }
        Self {
            subject,
            crosses_blocks,
            slots: FxHashMap::default(),
            pending: FxHashMap::default(),
            order: Vec::new(),
            unconditional,
        }
    }

    /// Whether a tangent may be computed and then not used, as when LLVM has turned a branch into a select. Its adjoint
    /// is then zero, and must stay zero although the unused side may have an infinite slope.
    pub fn may_be_discarded(&self, tangent: Value) -> bool {
        !self.unconditional.contains(tangent)
    }

    fn slot(&mut self, builder: &mut Builder, tangent: Value) -> Value {
        *self.slots.entry(tangent).or_insert_with(|| builder.alloca(self.subject.function().ty(tangent), true))
    }

    /// Does nothing for a constant zero in place of a tangent.
    pub fn add(&mut self, builder: &mut Builder, tangent: Value, increment: Value) {
        let function = self.subject.function();
        let ty = function.ty(tangent);
        if ty.is_float() && function.as_constant(tangent).is_some_and(|constant| constant.is_zero()) {
            return;
        }
        if let Some(fault) = objection(ty, self.subject.is_tangent(tangent), builder.ty(increment)) {
            let fault = builder.origin.into_iter().fold(fault, |fault, at| fault.at(*at).inside(at.block().function()));
            self.subject.fault.get_or_init(|| fault);
            return;
        }
        let total = self.pending.get(&tangent).map_or(increment, |&earlier| sum(builder, earlier, increment));
        if self.pending.insert(tangent, total).is_none() {
            self.order.push(tangent);
        }
    }

    /// Gives the whole adjoint where the tangent is defined, and leaves zero for the next iteration.
    pub fn take(&mut self, builder: &mut Builder, tangent: Value) -> Option<Value> {
        let local = self.pending.remove(&tangent);
        if !self.crosses_blocks.contains(tangent) {
            return local;
        }
        let (slot, ty) = (self.slot(builder, tangent), self.subject.function().ty(tangent));
        let (stored, zero) = (builder.load(ty, slot, slot_access()), builder.zero(ty));
        builder.store(zero, slot, slot_access());
        Some(local.map_or(stored, |local| add_or_subtract(builder, stored, local)))
    }

    pub fn take_or_zero(&mut self, builder: &mut Builder, tangent: Value) -> Value {
        self.take(builder, tangent).unwrap_or_else(|| builder.zero(self.subject.function().ty(tangent)))
    }

    /// Adds what is pending to the slots, before the block ends.
    pub fn flush(&mut self, builder: &mut Builder) {
        for tangent in std::mem::take(&mut self.order) {
            if let Some(increment) = self.pending.remove(&tangent) {
                let slot = self.slot(builder, tangent);
                let stored = builder.load(builder.ty(increment), slot, slot_access());
                // Not `sum`: a slot may hold a reduction, which LLVM would not vectorise behind a select.
                let total = add_or_subtract(builder, stored, increment);
                builder.store(total, slot, slot_access());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Code, objection};
    use crate::llvm::Context;

    #[test]
    fn only_a_tangent_takes_an_increment_and_only_of_its_own_type() {
        let context = Context::default();
        let (double, pointer) = (context.double(), context.pointer(0));
        let code = |ty, is_tangent, added| objection(ty, is_tangent, added).map(|fault| fault.code);
        assert_eq!(code(double, true, double), None);
        assert_eq!(code(double, false, double), Some(Code::A1));
        assert_eq!(code(pointer, true, pointer), Some(Code::A1));
        assert_eq!(code(double, true, context.float()), Some(Code::A2));
        assert_eq!(code(double.vector(2), true, double), Some(Code::A2));
    }
}
