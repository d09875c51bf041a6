//! The adjoints of tangents while the reverse sweep is built.
//!
//! Within a block an adjoint is a plain value, or absent if it is zero. One that other blocks add
//! to has a stack slot, which LLVM later turns into registers.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::Subject;
use crate::{
    ir::{Access, AliasClass, Block, Builder, Flags, Op, Value},
    llvm::Opcode::LLVMFAdd,
};

/// The order of a sum of adjoints is not the program's, so LLVM may choose it.
pub fn sum(builder: &mut Builder, left: Value, right: Value) -> Value {
    builder.flagged(LLVMFAdd, Flags::fast(Flags::REASSOCIATE | Flags::NO_SIGNED_ZEROS | Flags::CONTRACT), left, right)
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
        // Blocks that always run together share the first one's name.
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
                    Op::Store(_) | Op::Call(_) | Op::Return => (data.block, true),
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

    /// Whether the adjoint may be zero because the value was computed but then not chosen. LLVM
    /// makes such code out of branches, and what was not chosen may be infinite.
    pub fn may_be_discarded(&self, tangent: Value) -> bool {
        !self.unconditional.contains(tangent)
    }

    fn slot(&mut self, builder: &mut Builder, tangent: Value) -> Value {
        *self.slots.entry(tangent).or_insert_with(|| builder.alloca(self.subject.function().ty(tangent), true))
    }

    /// Does nothing for a constant zero in place of a tangent.
    pub fn add(&mut self, builder: &mut Builder, tangent: Value, increment: Value) {
        if self.subject.is_tangent(tangent) {
            let total = self.pending.get(&tangent).map_or(increment, |&earlier| sum(builder, earlier, increment));
            if self.pending.insert(tangent, total).is_none() {
                self.order.push(tangent);
            }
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
        Some(local.map_or(stored, |local| sum(builder, stored, local)))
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
                let total = sum(builder, stored, increment);
                builder.store(total, slot, slot_access());
            }
        }
    }
}
