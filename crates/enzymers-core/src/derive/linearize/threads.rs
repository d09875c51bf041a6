//! What only code for a GPU has: barriers, shuffles, and memory that threads share or keep to themselves.

use super::Linearizer;
use crate::{
    ir::{Access, AliasClass, Builder, Inst, Op, Value, Values},
    llvm::{IntPredicate::LLVMIntNE, Opcode::LLVMBitCast},
};

impl Linearizer<'_, '_, '_> {
    /// A barrier orders the accesses to shadows in the reverse sweep as it does the program's.
    pub(super) fn barrier(&mut self, inst: Inst) {
        self.copy_primal(inst);
        if self.engine.options.mode.is_reverse() {
            let (source, args) = (self.source, self.primals(&self.source[inst].args));
            self.in_reverse(&args, &[], &[], |host, builder, args, _| {
                host.repeat_barrier(builder, source, inst, args);
                Values::new()
            });
        }
    }

    /// `position` is that of the float among the arguments.
    pub(super) fn shuffle(&mut self, inst: Inst, position: usize) {
        let data = &self.source[inst];
        self.copy_primal(inst);
        if !self.activity.is_active(data.result()) {
            return;
        }
        let (mut others, ty) = (self.primals(&data.args), self.source.ty(data.result()));
        others.remove(position);
        self.for_lanes(data.result(), |this, lane| {
            if !this.engine.options.mode.is_reverse() {
                return this.copy_lane(inst, lane)[0];
            }
            let tangent = this.lane(data.args[position], lane);
            let moved = this.in_reverse(&others, &[tangent], &[ty], |host, builder, others, adjoint| {
                [host.reverse_shuffle(builder, data, others, adjoint[0])].into_iter().collect()
            });
            moved[0]
        });
    }

    /// Has the reverse sweep put back what a store, which is already copied, overwrites.
    fn undo_in_reverse(&mut self, store: Inst, access: Access) {
        let [new, address] = self.primals(&self.source[store].args)[..] else {
            unreachable!("a store has two operands")
        };
        let (builder, block) = (&mut self.builder, self.source[store].block);
        let is_copy = |&inst: &Inst| matches!(builder[inst].op, Op::Store(_)) && builder[inst].args[1] == address;
        let position = builder.blocks[block].iter().rposition(is_copy).expect("the copy of the store");
        let rest = builder.function.blocks[block].split_off(position);
        let old = builder.load(builder.ty(new), address, Access { inherits_facts: false, ..access });
        builder.function.blocks[block].extend(rest);
        let is_changed = differs(builder, old, new);
        self.in_reverse(&[is_changed, old, address], &[], &[], |_, builder, kept, _| {
            builder.when(kept[0], |builder| builder.store(kept[1], kept[2], access));
            Values::new()
        });
    }

    /// Runs after an instruction is linearised.
    pub(super) fn mark_thread_access(&mut self, inst: Inst) {
        let (data, memory) = (&self.source[inst], self.engine.activity.memory);
        let (Op::Load(access) | Op::Store(access)) = &data.op else { return };
        let Some(needs) = self.engine.host.thread_access(memory, inst) else { return };
        let address = data.args[data.args.len() - 1];
        if needs.is_undone {
            self.undo_in_reverse(inst, *access);
        } else if needs.is_repeatable {
            let loaded = self.primal(data.result());
            self.out.repeatable.insert(loaded);
        }
        if memory.is_local(self.activity.function, address) {
            for &shadow in &self.lanes[address] {
                self.out.marks.elementwise_shadows.insert(self.builder.base_pointer(shadow));
            }
        } else if let Some(&result) = data.results.first() {
            let shadows = if self.source.ty(result).is_pointer() { self.lanes[result].clone() } else { Values::new() };
            for loaded in shadows.into_iter().chain([self.primal(result)]) {
                self.out.marks.lasting.insert(loaded);
            }
        } else if needs.clears_shadow && self.source.ty(data.args[0]).is_float() {
            // Whatever orders this store before a load also orders the zero before that load's reverse.
            let zero = self.builder.zero(self.source.ty(data.args[0]));
            for shadow in self.lanes[address].clone() {
                self.builder.store(zero, shadow, Access::new(AliasClass::Unknown, access.alignment));
            }
        }
    }
}

/// Whether a store changes any bit. Of several threads that store one value, those that come late
/// see no change, and must not put that value back.
fn differs(builder: &mut Builder, old: Value, new: Value) -> Value {
    let ty = builder.ty(old);
    let int = builder.context().int(ty.int_width().unwrap_or(8 * builder.size_of(ty) as u32));
    let [old, new] = [old, new].map(|value| builder.cast(LLVMBitCast, value, int));
    builder.compare_ints(LLVMIntNE, old, new)
}
