//! If-conversion of integers: turns the phi after some branches into selects, which the reverse sweep can compute again.
//!
//! A phi must be taped. LLVM makes a select only where both sides are nearly free, but a few more integer instructions
//! still cost less than a word of tape for each iteration:
//!
//! ```text
//! b0: branch c, b1, b2                     b0: branch c, b1, b2
//! b1: h = sdiv i, 2; jump b2        =>     b1: jump b2
//! b2: j = phi [b0: i, b1: h]               b2: h = sdiv i, 2; j = select c, h, i
//! ```
//!
//! Only phis in loops are converted. The control flow stays as it is.

use rustc_hash::FxHashMap;

use super::Subject;
use crate::{
    analysis::Loops,
    ir::{Block, Builder, Cfg, Function, Inst, Op, Value, Values},
    llvm::{Module, Opcode::*},
};

/// The most instructions to repeat for one phi, and the most edges to follow to its block.
const MOST_INSTRUCTIONS: usize = 16;
const MOST_EDGES: usize = 16;

/// How the branches after a join's dominator choose its predecessor.
enum Choice {
    From(Block),
    Branch(Value, Box<[Choice; 2]>),
    /// This path does not get to the join.
    Never,
}

struct Join<'a> {
    cfg: &'a Cfg,
    loops: &'a Loops,
    block: Block,
}

pub fn convert_phis(subject: &mut Subject, module: &Module) {
    let (cfg, loops, mut replaced) = (&subject.cfg, &subject.loops, FxHashMap::default());
    let builder = &mut Builder::new(&mut subject.linearized.function, module);
    let is_join = |&it: &Block| loops.of_block[it].is_some() && loops.with_header(it).is_none();
    for block in cfg.returning_blocks().filter(is_join).filter(|&it| cfg.predecessors[it].len() > 1) {
        let (join, phis) = (Join { cfg, loops, block }, builder.phis(block));
        let Some(choice) = join.choice_after(builder, cfg.immediate_dominator(block), &mut 0) else { continue };
        let rest = builder.function.blocks[block].split_off(phis.len());
        builder.block = block;
        for phi in phis {
            let (start, mut copies) = (builder.blocks[block].len(), FxHashMap::default());
            let mut copy = |builder: &mut Builder, value| join.copy(builder, &replaced, &mut copies, value, 0);
            let is_integer = builder.ty(builder[phi].result()).int_width().is_some();
            match is_integer.then(|| choice.select(builder, phi, &mut copy)).flatten() {
                Some(select) => _ = replaced.insert(builder[phi].result(), select),
                None => builder.function.blocks[block].truncate(start),
            }
        }
        builder.function.blocks[block].extend(rest);
    }
    builder.function.replace_values(&replaced);
}

impl Choice {
    fn select(
        &self,
        builder: &mut Builder,
        phi: Inst,
        copy: &mut dyn FnMut(&mut Builder, Value) -> Option<Value>,
    ) -> Option<Value> {
        match self {
            &Self::From(block) => copy(builder, builder[phi].incoming_from(block)?),
            Self::Branch(condition, sides) => {
                let (then, otherwise) = (sides[0].select(builder, phi, copy)?, sides[1].select(builder, phi, copy)?);
                let condition = copy(builder, *condition)?;
                Some(builder.select(condition, then, otherwise))
            }
            Self::Never => None,
        }
    }
}

impl Join<'_> {
    /// Gives `None` if the way from `from` to the join is long, or has a loop or a switch.
    fn choice_after(&self, function: &Function, from: Block, edges: &mut usize) -> Option<Choice> {
        let data = &function[function.terminator(from)?];
        *edges += data.op.targets().len();
        (*edges <= MOST_EDGES && self.loops.of_block[from] == self.loops.of_block[self.block]).then_some(())?;
        let mut along = |to: Block| {
            let is_between =
                (self.cfg.position(from) + 1..self.cfg.position(self.block)).contains(&self.cfg.position(to));
            match is_between && self.cfg.can_return(to) {
                true => self.choice_after(function, to, edges),
                false => Some(if to == self.block { Choice::From(from) } else { Choice::Never }),
            }
        };
        match data.op {
            Op::Jump { target: [to], .. } => along(to),
            Op::Branch { targets: [then, otherwise], .. } => Some(match [along(then)?, along(otherwise)?] {
                [Choice::Never, only] | [only, Choice::Never] => only,
                sides => Choice::Branch(data.args[0], Box::new(sides)),
            }),
            _ => None,
        }
    }

    /// Makes a value available in the join. Gives `None` unless that takes few instructions, which may run on any path.
    fn copy(
        &self,
        builder: &mut Builder,
        replaced: &FxHashMap<Value, Value>,
        copies: &mut FxHashMap<Value, Value>,
        value: Value,
        depth: usize,
    ) -> Option<Value> {
        let value = *replaced.get(&value).unwrap_or(&value);
        // Such a phi merges the exits of a loop, and the search for induction variables looks through it.
        builder.as_constant(value).is_none_or(|constant| !constant.is_undefined()).then_some(())?;
        if self.cfg.dominates(builder.block_of(value), self.block) {
            return Some(value);
        }
        if let Some(&copy) = copies.get(&value) {
            return Some(copy);
        }
        let inst = builder.defining_inst(value).filter(|&inst| is_harmless(builder, inst))?;
        (depth + copies.len() < MOST_INSTRUCTIONS).then_some(())?;
        let data = builder[inst].clone();
        let args: Option<Values> =
            data.args.iter().map(|&arg| self.copy(builder, replaced, copies, arg, depth + 1)).collect();
        builder.origin = data.origin;
        let copy = builder.value(data.op, &args?, builder.ty(value));
        copies.insert(value, copy);
        Some(copy)
    }
}

/// Whether an instruction is arithmetic on integers that cannot trap.
fn is_harmless(function: &Function, inst: Inst) -> bool {
    let data = &function[inst];
    data.args.iter().chain(&data.results).all(|&value| function.ty(value).int_width().is_some())
        && match data.op {
            Op::Binary(LLVMSDiv | LLVMUDiv | LLVMSRem | LLVMURem, _) => function.as_int(data.args[1]) > Some(0),
            Op::Binary(..) | Op::CompareInts(_) | Op::Cast(_) | Op::Select(_) => true,
            _ => false,
        }
}
