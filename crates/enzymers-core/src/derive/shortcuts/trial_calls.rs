//! The calls in a [speculative copy](super::speculate) that cannot be inlined.
//!
//! A call with a rule, or without a derivative, is made if it writes nothing. It is guarded, and the copy gives up if it
//! throws:
//!
//! ```text
//! y = call f x      =>      depth = exception_depth;  y = call f x, guarded
//!                           if threw: dropped(depth);  give up
//! ```

use super::{
    guards::array_header,
    speculate::{Obstacle, Speculation, Write},
};
use crate::{
    analysis::{BoxedCall, RuleCall, has_outside_effects, writes_no_floats, writes_nothing},
    facts::{Target, abi::space},
    ir::{Call, InstData, Marker, Meaning, Op, Value, Values},
    llvm::Type,
};

impl Speculation<'_, '_, '_> {
    pub(super) fn try_call(&mut self, data: &InstData, types: &[Type], writes: &[Write]) -> Result<Values, Obstacle> {
        let call = data.op.as_call().expect("a call");
        let can_run = match (RuleCall::of(self.builder, data), &call.meaning) {
            (Some(rule), _) => {
                let only_reads = !rule.effects.writes_elsewhere && rule.written().next().is_none();
                only_reads && rule.operands.concat().into_iter().all(|leaf| self.has_no_older_floats(leaf))
            }
            // An `@easy_rule` on floats has become such a call, which gives the value and the slopes in a stack slot.
            _ if writes_nothing(data) => data.args.iter().all(|&arg| self.is_valid_argument(arg)),
            (_, Meaning::Boxed) => match BoxedCall::of(self.builder, data) {
                BoxedCall::Generic | BoxedCall::Builtin(_) | BoxedCall::Inspecting => false,
                _ => return Err(Obstacle::Effect),
            },
            (_, Meaning::Throw | Meaning::Marker(Marker::Throws)) => return Err(Obstacle::NoValue),
            _ if has_outside_effects(data) => return Err(Obstacle::Effect),
            (_, Meaning::Inactive | Meaning::Unknown(_) | Meaning::Release(_)) if !writes_no_floats(data) => {
                return Err(Obstacle::Effect);
            }
            _ => false,
        };
        // The callee would not see a store that is held back, and a device cannot catch an exception.
        if !can_run || !writes.is_empty() || Target::of(self.builder.module).is_some() {
            return Err(Obstacle::Unknown);
        }
        Ok(self.guarded_call(call, &data.args, types))
    }

    /// The floats in an older object could be neither cut nor pinned.
    fn has_no_older_floats(&self, leaf: Value) -> bool {
        let meaning = self.builder.definition(leaf).and_then(|data| data.op.meaning());
        let is_box = matches!(meaning, Some(Meaning::Allocate | Meaning::BoxFloat));
        !self.builder.ty(leaf).is_pointer()
            || self.builder.as_object(leaf).is_some()
            || is_box && self.builder.block_of(leaf) >= self.start
    }

    /// Any other raw pointer may be a buffer for results that the program can see.
    fn is_valid_argument(&self, arg: Value) -> bool {
        self.builder.address_space(arg) != Some(space::RAW)
            || self.builder.definition(arg).is_some_and(|data| matches!(data.op, Op::TaskState))
            || self.is_private(arg)
            || array_header(self.builder, arg).is_some()
    }

    fn guarded_call(&mut self, call: &Call, args: &[Value], types: &[Type]) -> Values {
        let (builder, give_up) = (&mut *self.builder, self.context.give_up);
        // The handler is an exit of any loop in the copy, so it may use no value of that loop.
        let depth =
            builder.within(self.start, |builder| builder.marker(Marker::ExceptionDepth, builder.word_type(), &[])[0]);
        let copy = builder.inst(Op::Call(Call { guarded: true, ..call.clone() }.into()), args, types);
        let threw = builder.marker(Marker::Threw, builder.context().int(1), &[])[0];
        let [caught, rest] = [(); 2].map(|()| builder.function.add_block());
        builder.branch(threw, caught, rest);
        builder.within(caught, |builder| {
            builder.marker(Marker::Dropped, builder.context().void(), &[depth]);
            builder.jump(give_up);
        });
        builder.block = rest;
        builder[copy].results.clone()
    }
}
