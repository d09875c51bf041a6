//! One view of the two forms of a call with a Julia rule, so that the analyses treat them alike.
//!
//! ```text
//! y = call apply_generic, marker, f, box       a boxed call, with one object for each operand
//! y = call enzymers.rule.(...) x1, x2, a       a typed call, with the leaves of each operand
//! ```

use super::BoxedCall;
use crate::{
    facts::RuleEffects,
    ir::{Function, InstData, Meaning, Value},
};

pub struct RuleCall<'a> {
    pub effects: RuleEffects,
    /// The values that make up each operand. The function is the first.
    pub operands: Vec<&'a [Value]>,
}

impl<'a> RuleCall<'a> {
    pub fn of(function: &Function, data: &'a InstData) -> Option<Self> {
        match data.op.meaning()? {
            Meaning::TypedRule(rule) => Some(Self {
                effects: rule.effects,
                operands: rule.operands.iter().map(|leaves| &data.args[leaves.clone()]).collect(),
            }),
            Meaning::Boxed => match BoxedCall::of(function, data) {
                // The entry point and the object that marks the call come before the operands.
                BoxedCall::Rule(effects) => Some(Self { effects, operands: data.args[2..].chunks(1).collect() }),
                _ => None,
            },
            _ => None,
        }
    }

    /// The values of the operands that the call may write to.
    pub fn written(&self) -> impl Iterator<Item = Value> {
        let written = self.operands.iter().enumerate().filter(|entry| !self.effects.only_reads(entry.0));
        written.flat_map(|entry| entry.1.iter().copied())
    }
}
