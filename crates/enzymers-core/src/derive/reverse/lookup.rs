//! Makes values of the forward sweep available in the reverse sweep.

use rustc_hash::FxHashMap;

use super::{Subject, control::Control, record::Scope};
use crate::{
    analysis::Loop,
    ir::{Block, Builder, Op, Value, Values},
};

pub struct Lookup<'a> {
    subject: &'a Subject<'a>,
    control: &'a Control,
    /// Values that hold throughout the reversal of their scope, such as those read from the tape.
    pub available: FxHashMap<Value, Value>,
    /// For each loop, the block of the reverse sweep that runs once before it.
    pub entries: FxHashMap<Loop, Block>,
    computed: FxHashMap<(Block, Value), Value>,
}

impl<'a> Lookup<'a> {
    pub fn new(subject: &'a Subject<'a>, control: &'a Control) -> Self {
        let (available, entries, computed) = Default::default();
        Self { subject, control, available, entries, computed }
    }

    /// The builder is in the reversal of `scope`. A value from further out is computed before the
    /// outermost loop that it is constant in.
    pub fn get(&mut self, builder: &mut Builder, scope: Scope, value: Value) -> Value {
        let (function, loops) = (self.subject.function(), &self.subject.loops);
        let value = self.control.resolve(value);
        if let Some(constant) = function.as_constant(value) {
            return builder.function.constant(constant);
        }
        if let Some(&copy) = self.available.get(&value) {
            return copy;
        }
        let own_scope = loops.of_block[function.block_of(value)];
        let inner =
            std::iter::successors(scope, |&id| loops.all[id].parent).take_while(|&id| Some(id) != own_scope).last();
        let block = inner.map_or(builder.block, |id| self.entries[&id]);
        if let Some(&copy) = self.computed.get(&(block, value)) {
            return copy;
        }
        let inst = function.defining_inst(value).expect("the plan tapes what cannot be computed");
        let origin = builder.origin;
        let copy = builder.within(block, |builder| {
            let args: Values = function[inst].args.iter().map(|&arg| self.get(builder, own_scope, arg)).collect();
            builder.copy(function, inst, &args)[0]
        });
        builder.origin = origin;
        if matches!(function[inst].op, Op::Alloca { .. }) {
            self.available.insert(value, copy);
        }
        self.computed.insert((block, value), copy);
        copy
    }
}
