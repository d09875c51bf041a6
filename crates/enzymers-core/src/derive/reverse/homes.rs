//! The scope whose record holds a value: the innermost one in which it may change.

use cranelift_entity::SecondaryMap;

use super::{Subject, record::Scope};
use crate::ir::{InstData, Op, Value};

pub struct Homes(SecondaryMap<Value, Scope>);

impl Homes {
    pub fn find(subject: &Subject) -> Self {
        let (function, loops) = (subject.function(), &subject.loops);
        let mut homes = Self(SecondaryMap::new());
        for data in subject.cfg.returning_insts(function).map(|inst| &function[inst]) {
            let around: Vec<_> = loops.around(data.block).collect();
            let of_operands = data.args.iter().map(|&arg| loops.depth(homes.of(arg)) as usize).max().unwrap_or(0);
            let left = quiet_loops(subject, data).min(around.len().saturating_sub(of_operands));
            data.results.iter().for_each(|&result| homes.0[result] = around.get(left).copied());
        }
        homes
    }

    pub fn of(&self, value: Value) -> Scope {
        self.0[value]
    }
}

/// In how many of the loops around it an instruction gives the same result for the same operands.
fn quiet_loops(subject: &Subject, data: &InstData) -> usize {
    let Some(own) = subject.loops.of_block[data.block] else { return 0 };
    match data.op {
        // Keeping the result of some iterations only would stop the loop from being vectorised.
        _ if !subject.cfg.dominates(data.block, subject.loops.all[own].latch) => 0,
        Op::Load(access) => access.quiet_loops.into(),
        ref op if op.is_pure() => usize::MAX,
        _ => 0,
    }
}
