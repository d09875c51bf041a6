//! Calls with Julia rules whose types are known. The host runs each sweep of the rule on leaves, so floats and their
//! derivatives stay values, and nothing is boxed.
//!
//! ```text
//! y = f(x, a)     forward mode:     y, dy = first sweep (x, a, dx, da)
//!                 forward sweep:    y = first sweep (x, a, 0, da)
//!                 reverse sweep:    adjoint(x) += reverse sweep (adjoint(y))
//! ```
//!
//! The first sweep of a reverse rule pushes all that its reverse sweep needs on the tape, as any callee does. A
//! device returns that as values instead.

use super::{Linearizer, Role};
use crate::{
    Mode, Refusal,
    analysis::RuleCall,
    derive::{CallLeaf, RuleOperands, RuleSweep, TypedCall},
    facts::TypedRule,
    ir::{Inst, Op, Value, Values},
    llvm::Type,
};

impl Linearizer<'_, '_, '_> {
    pub(super) fn rule_operands(&self, inst: Inst, active: Vec<bool>) -> RuleOperands {
        let call = RuleCall::of(self.source, &self.source[inst]).expect("a call with a rule");
        let operands = || 0..call.operands.len();
        let all_operands = || self.source.all_insts().flat_map(|user| self.source[user].args.iter().copied()).collect();
        let used = self.used_values.get_or_init(all_operands);
        RuleOperands {
            active,
            written: operands().map(|operand| !call.effects.only_reads(operand)).collect(),
            overwritten: operands().map(|operand| self.activity.is_overwritten(inst, operand)).collect(),
            is_discarded: !self.source[inst].results.iter().any(|result| used.contains(result)),
            is_only_returned: self.is_only_returned(inst),
            may_lose_pole: self.engine.watched.rules.contains(&(self.activity.function, inst)),
        }
    }

    /// Julia's root returns its result by storing it through its first parameter.
    fn is_only_returned(&self, inst: Inst) -> bool {
        let (source, results) = (self.source, &self.source[inst].results);
        let users = source.all_insts().map(|user| &source[user]);
        self.activity.function == self.engine.root
            && users.filter(|user| user.args.iter().any(|arg| results.contains(arg))).all(|user| {
                matches!(user.op, Op::Store(_)) && source.params.first() == Some(&source.base_pointer(user.args[1]))
            })
    }

    pub(super) fn typed_rule_call(&mut self, inst: Inst, rule: &TypedRule) {
        let (source, width, mode) = (self.source, self.width(), self.engine.options.mode);
        let data = &source[inst];
        let has_shadow = |leaf: &Value| self.activity.has_shadow(*leaf);
        let active: Vec<bool> = rule.operands.iter().map(|own| data.args[own.clone()].iter().any(has_shadow)).collect();
        if !active.contains(&true) {
            return self.opaque_call(inst, None);
        }
        if self.levels().is_nested() || matches!(mode, Mode::SplitForward | Mode::RoundingError) {
            return self.opaque_call(inst, Some(Refusal::NoRule("a typed call in this mode".into())));
        }
        let shadowed = rule.operands.iter().zip(&active).filter(|entry| *entry.1).flat_map(|entry| entry.0.clone());
        let (inputs, outputs) = (in_lanes(shadowed, width), data.args.len()..data.args.len() + data.results.len());
        let frames = self.engine.host.frames(&self.builder);
        let call = TypedCall {
            operands: self.rule_operands(inst, active),
            width,
            ..TypedCall::new(source, data, rule, frames)
        };
        let value = |leaf: &CallLeaf| *data.args.iter().chain(&data.results).nth(leaf.position).expect("a leaf");
        // These are tangents, which a forward sweep does not have.
        let is_linear = |leaf: &CallLeaf| mode.is_reverse() && source.ty(value(leaf)).is_float();

        let mut given: Vec<_> = CallLeaf::primals(0..data.args.len()).zip(self.primals(&data.args)).collect();
        for leaf in &inputs {
            let shadow = match is_linear(leaf) {
                true => self.builder.zero(source.ty(value(leaf))),
                false => self.lane(value(leaf), leaf.lane - 1),
            };
            given.push((*leaf, shadow));
        }
        let (seeds, mut wanted): (Vec<CallLeaf>, Vec<CallLeaf>) = in_lanes(outputs.clone(), width)
            .into_iter()
            .filter(|leaf| source.ty(value(leaf)).is_float() || self.activity.is_shadowed(value(leaf)))
            .partition(is_linear);
        wanted.extend(CallLeaf::primals(outputs));
        let returned = self.engine.host.typed_call(&mut self.builder, &call, RuleSweep::First, &given, &[], &wanted);
        let saved = Values::from_slice(&returned[wanted.len()..]);
        let mut results: Vec<(CallLeaf, Value)> = wanted.into_iter().zip(returned).collect();

        if mode.is_reverse() {
            let floats: Vec<CallLeaf> = inputs.into_iter().filter(is_linear).collect();
            let tangents: Values = floats.iter().map(|leaf| self.lane(value(leaf), leaf.lane - 1)).collect();
            let types: Vec<Type> = seeds.iter().map(|leaf| source.ty(value(leaf))).collect();
            let tangents = self.in_reverse(&saved, &tangents, &types, |host, builder, saved, adjoints| {
                let mut given: Vec<_> = seeds.iter().copied().zip(adjoints.iter().copied()).collect();
                given.extend(floats.iter().map(|leaf| (*leaf, builder.zero(source.ty(value(leaf))))));
                host.typed_call(builder, &call, RuleSweep::Reverse, &given, saved, &floats)
            });
            results.extend(seeds.into_iter().zip(tangents));
        }
        for (leaf, result) in results {
            let role = match leaf.lane.checked_sub(1) {
                None => Role::Primal,
                Some(lane) => Role::of_lane(lane, self.levels(), source.ty(value(&leaf)).is_pointer(), false),
            };
            self.define(value(&leaf), role, result);
        }
        self.watch_unseen_poles(&data.results, &data.args);
    }
}

/// The derivatives of the leaves at these positions.
fn in_lanes(positions: impl Iterator<Item = usize>, width: usize) -> Vec<CallLeaf> {
    positions.flat_map(|position| (1..=width).map(move |lane| CallLeaf { position, lane })).collect()
}
