//! Run-time checks that catch raw pointers by which a derivative would be lost.
//!
//! Memory that cannot hold a derivative is its own shadow. So is the target of a constant's raw pointer, because its
//! extent is not known and no shadow can be allocated for it. Comparing a pointer with its shadow therefore finds two
//! faults:
//!
//! ```text
//! store x, p        with x active          refuse if p == shadow(p): the tangent has nowhere to go
//! store p, q        with p to active data  refuse if q == shadow(q): C or another task could use p unseen
//! ```

use super::Linearizer;
use crate::{
    Refusal,
    facts::{self, abi::space},
    ir::{Inst, Op, Value, published_addresses},
    llvm::{IntPredicate::*, Opcode::LLVMAnd, Position},
};

impl Linearizer<'_, '_, '_> {
    /// Whether the function comes from Julia. Only such functions are checked, since other front ends give every
    /// pointer to active memory a shadow of its own.
    pub(super) fn is_from_julia(&self) -> bool {
        self.source.origin.is_some_and(|origin| origin.has_attribute(Position::Function, facts::NAME))
    }

    /// Emits the checks that must come before a load, a store, or a call without a derivative.
    pub(super) fn check_addresses(&mut self, inst: Inst) {
        let (source, data) = (self.source, &self.source[inst]);
        if !self.is_from_julia() {
            return;
        }
        for (pointer, holder) in published_addresses(source, data) {
            self.check_published(pointer, holder);
        }
        let (moved, address) = match data.op {
            Op::Load(_) => (data.result(), data.args[0]),
            Op::Store(_) => (data.args[0], data.args[1]),
            _ => return,
        };
        let base = source.base_pointer(address);
        let may_be_foreign = source.address_space(base) == Some(space::RAW)
            && !self.is_result_slot(base)
            && source.definition(base).is_none_or(|definition| match definition.op {
                Op::Load(access) => !access.class.is_header(),
                _ => false,
            });
        if may_be_foreign && source.ty(moved).is_float() && self.activity.accesses_active_floats(address) {
            self.check_has_shadow(base);
        }
    }

    /// Whether this is the slot on the caller's stack in which Julia returns a struct or a union. It always has a shadow.
    /// In a push sweep, that may by chance be at the address that the slot itself had in the record sweep.
    fn is_result_slot(&self, pointer: Value) -> bool {
        self.source.params.first() == Some(&pointer)
            && self.source.origin.is_some_and(|origin| origin.has_attribute(Position::Parameter(0), "noalias"))
    }

    fn check_has_shadow(&mut self, pointer: Value) {
        let Some(&shadow) = self.lanes[pointer].first() else { return };
        let primal = self.primal(pointer);
        let is_own_shadow = self.builder.compare_ints(LLVMIntEQ, primal, shadow);
        self.engine.host.refuse_if(&mut self.builder, is_own_shadow, Refusal::ForeignMemory);
    }

    /// Refuses to hand out a pointer to active memory. Storing it in `holder` is allowed if that has a shadow of its
    /// own, in which the pointer's shadow is stored.
    pub(super) fn check_published(&mut self, pointer: Value, holder: Option<Value>) {
        let Some(&shadow) = self.lanes[pointer].first() else { return };
        let primal = self.primal(pointer);
        let mut is_lost = self.builder.compare_ints(LLVMIntNE, primal, shadow);
        if let Some((holder, &shadow)) = holder.and_then(|holder| Some((holder, self.lanes[holder].first()?))) {
            let primal = self.primal(holder);
            let is_own_shadow = self.builder.compare_ints(LLVMIntEQ, primal, shadow);
            is_lost = self.builder.binary(LLVMAnd, is_lost, is_own_shadow);
        }
        self.engine.host.refuse_if(&mut self.builder, is_lost, Refusal::PublishedAddress);
    }
}
