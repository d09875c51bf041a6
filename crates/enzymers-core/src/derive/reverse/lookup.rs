//! Rematerialisation: makes the values of the forward sweep available in the reverse sweep.
//!
//! A value that the [plan](super::plan) has taped is read with its scope's record. Any other is recomputed on demand,
//! by copying its instruction and looking up its operands in turn. The plan guarantees that this ends at taped values,
//! constants, loop counters and parameters.
//!
//! A copy is placed outside the loops in which the value is invariant, and is reused within its block.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Subject, control::Control, plan::TapePlan, record::Scope};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Block, Builder, Op, Value, Values},
};

pub struct Lookup<'a> {
    subject: &'a Subject<'a>,
    control: &'a Control,
    plan: &'a TapePlan,
    /// Values that hold throughout the reversal of their scope, such as those read from the tape.
    pub available: FxHashMap<Value, Value>,
    /// For each loop, the block of the reverse sweep that runs once before it.
    pub entries: FxHashMap<Loop, Block>,
    computed: FxHashMap<(Block, Value), Value>,
    invariant: RefCell<FxHashMap<(Loop, Value), bool>>,
}

impl<'a> Lookup<'a> {
    pub fn new(subject: &'a Subject<'a>, control: &'a Control, plan: &'a TapePlan) -> Self {
        let (available, entries, computed, invariant) = Default::default();
        Self { subject, control, plan, available, entries, computed, invariant }
    }

    pub fn is_taped(&self, value: Value) -> bool {
        self.plan.taped.binary_search(&value).is_ok() || self.plan.unpacked.contains_key(&value)
    }

    /// Whether a value that the reverse sweep needs is the same in each iteration of a loop, and can
    /// be had before it.
    pub fn is_invariant(&self, id: Loop, value: Value) -> bool {
        let (function, loops) = (self.subject.function(), &self.subject.loops);
        let Some(data) = function.definition(value).filter(|data| loops.contains(id, data.block)) else { return true };
        if self.is_taped(value) {
            return loops.depth(self.plan.tape_scopes.of(value)) < loops.all[id].depth;
        }
        if let Some(&known) = self.invariant.borrow().get(&(id, value)) {
            return known;
        }
        let is_computed = !matches!(data.op, Op::Phi(_));
        let always_runs = self.subject.cfg.dominates(data.block, loops.all[id].latch);
        let invariant =
            is_computed && always_runs && self.subject.operands(data).iter().all(|&arg| self.is_invariant(id, arg));
        self.invariant.borrow_mut().insert((id, value), invariant);
        invariant
    }

    /// The reverse sweep's copy of `value`, for use in the reversal of `scope`. A value from an enclosing scope is
    /// computed before the loops in between.
    pub fn get(&mut self, builder: &mut Builder, scope: Scope, value: Value) -> Value {
        let (function, loops) = (self.subject.function(), &self.subject.loops);
        let value = self.control.resolve(*self.plan.unpacked.get(&value).unwrap_or(&value));
        if let Some(constant) = function.as_constant(value) {
            return builder.function.constant(constant);
        }
        if let Some(&copy) = self.available.get(&value) {
            return copy;
        }
        let mut own_scope = loops.of_block[function.block_of(value)];
        if let Some(id) = own_scope.filter(|&id| self.is_invariant(id, value)) {
            own_scope = loops.all[id].parent;
        }
        let inner =
            std::iter::successors(scope, |&id| loops.all[id].parent).take_while(|&id| Some(id) != own_scope).last();
        let block = inner.map_or(builder.block, |id| self.entries[&id]);
        if let Some(&copy) = self.computed.get(&(block, value)) {
            return copy;
        }
        let inst = function.defining_inst(value).expect("the plan tapes what cannot be computed");
        let (origin, operands) = (builder.origin, self.subject.operands(&function[inst]));
        assert!(!matches!(function[inst].op, Op::Phi(_)), "a loop's value is used outside it, without a phi");
        let copy = builder.within(block, |builder| {
            let args: Values = operands.iter().map(|&arg| self.get(builder, inner.or(scope), arg)).collect();
            match function[inst].op {
                Op::Load(access) if self.subject.copies.addresses.contains_key(&value) => {
                    builder.origin = function[inst].origin;
                    builder.load(function.ty(value), args[0], Access::new(AliasClass::Tape, access.alignment.min(8)))
                }
                _ => builder.copy(function, inst, &args)[0],
            }
        });
        builder.origin = origin;
        if matches!(function[inst].op, Op::Alloca { .. }) {
            self.available.insert(value, copy);
        }
        self.computed.insert((block, value), copy);
        copy
    }
}
