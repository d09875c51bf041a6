//! Checks the invariants of the IR. In the reachable part of a function:
//!
//! - a block is phis, then other instructions, then one terminator;
//! - each instruction knows its block, and a phi has one entry for each predecessor;
//! - a definition dominates its uses;
//! - no value is an aggregate, and operands that must agree in type do;
//! - calls and returns match the function's signature.

use cranelift_entity::SecondaryMap;

use super::{Block, Function, Inst, Op, Program, Value};
use crate::{
    Error,
    ir::Cfg,
    llvm::{Type, TypeKind},
};

impl Function {
    pub fn verify(&self, program: &Program) -> Result<(), Error> {
        let cfg = Cfg::new(self);
        let mut positions = SecondaryMap::new();
        for (position, inst) in self.all_insts().enumerate() {
            positions[inst] = Some(position);
        }
        for &block in &cfg.order {
            let (insts, phis) = (&self.blocks[block], self.phis(block).len());
            if self.terminator(block).is_none() {
                return Err(Error::Internal(format!("{block} of {} has no terminator", self.name)));
            }
            for (index, &inst) in insts.iter().enumerate() {
                let data = &self[inst];
                let available = |value: Value, at_end_of| match (self.defining_inst(value), at_end_of) {
                    (None, _) => true,
                    (Some(source), _) if positions[source].is_none() => false,
                    (Some(source), None) if self[source].block == block => positions[source] < positions[inst],
                    (Some(source), end) => cfg.dominates(self[source].block, end.unwrap_or(block)),
                };
                if matches!(data.op, Op::AtomicAdd(_)) && self.ty(data.args[0]).kind() == TypeKind::LLVMX86_FP80TypeKind
                {
                    let what =
                        format!("parallel code on x86_fp80, which has no atomic addition, in {}", self.source_name());
                    return Err(Error::Unsupported { what, frames: Vec::new() });
                }
                let is_phi = matches!(data.op, Op::Phi(_));
                let is_connected = || {
                    let incoming = data.incoming_by_block();
                    let has_value =
                        |from: &Block| incoming.get(from).is_some_and(|&value| available(value, Some(*from)));
                    cfg.predecessors[block].iter().all(has_value)
                };
                let problem = if data.block != block
                    || is_phi != (index < phis)
                    || data.op.is_terminator() != (index + 1 == insts.len())
                {
                    "is out of place"
                } else if is_phi && !is_connected() {
                    "lacks a value for a predecessor"
                } else if !is_phi && !data.args.iter().all(|&arg| available(arg, None)) {
                    "uses a value that is not available"
                } else if !self.types_agree(inst, program) {
                    "has the wrong types"
                } else {
                    continue;
                };
                return Err(Error::Internal(format!(
                    "`{}` in {block} of {} {problem}",
                    self.show_inst(inst),
                    self.name
                )));
            }
        }
        Ok(())
    }

    fn types_agree(&self, inst: Inst, program: &Program) -> bool {
        let data = &self[inst];
        let types = |function: &Function, values: &[Value]| {
            values.iter().map(|&value| function.ty(value)).collect::<Vec<Type>>()
        };
        let (args, results) = (types(self, &data.args), types(self, &data.results));
        let agree = match &data.op {
            Op::Binary(..) | Op::Negate(_) | Op::Freeze | Op::Phi(_) | Op::Scale { .. } => {
                args.iter().all(|&ty| ty == results[0])
            }
            Op::CompareInts(_) | Op::CompareFloats(..) => args[0] == args[1],
            Op::Select(_) => args[1..] == [results[0]; 2] && args[0].scalar().int_width() == Some(1),
            Op::Offset { .. } => args[0] == results[0] && args[1].int_width().is_some(),
            Op::Load(_) | Op::Store(_) => args[args.len() - 1].is_pointer(),
            Op::Branch { .. } => args[0].int_width() == Some(1),
            Op::Return => args == self.result_types,
            Op::Call(call) => data.op.defined_callee().map(|callee| &program[callee]).is_none_or(|callee| {
                types(self, call.arguments(&data.args)) == types(callee, &callee.params)
                    && results == callee.result_types
            }),
            _ => true,
        };
        agree && !results.iter().any(|ty| ty.is_aggregate())
    }
}
