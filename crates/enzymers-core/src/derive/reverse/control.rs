//! Control-flow reversal: what the reverse sweep must know to retrace the path of the forward sweep.
//!
//! At a join it must know which predecessor ran, and at a loop's exit how many iterations did. Both become ordinary SSA
//! values of the forward sweep, which the [plan](super::plan) may tape or recompute like any other.
//!
//! ```text
//! forward                              reverse
//! b0: branch c, b1, b2                 r3: branch c, r1, r2
//! b1: jump b3                          r1: jump r0
//! b2: jump b3                          r2: jump r0
//! b3: ...                              r0: ...
//! ```
//!
//! If one branch decides the join, as here, its condition is used. Otherwise the join gets a phi of small integers.
//! Each reversed loop gets a counter, and its induction variables are recomputed from that. A loop, or the region
//! between a join and its dominator, is skipped if it has nothing to reverse.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::Subject;
use crate::{
    analysis::{Induction, Loop, Loops, inductions, last_iteration},
    ir::{Block, Builder, Flags, Function, Op, Value},
    llvm::{Module, Opcode::*},
};

/// Where the reverse sweep goes after it has reversed a block.
#[derive(Clone)]
pub enum Step {
    /// The block is the entry.
    Finish,
    /// Straight to this earlier block, since nothing in between needs reversing.
    Skip(Block),
    /// To the predecessor at the position `selector`. For two predecessors the selector is a flag, and true chooses the
    /// first.
    Edges { predecessors: Vec<Block>, selector: Option<Value> },
    /// The block follows this loop.
    Enter(Loop),
    /// The block is this loop's header.
    Repeat(Loop),
}

#[derive(Clone, Copy)]
pub struct Iterations {
    /// Counts from zero.
    pub counter: Value,
    /// The counter's last value.
    pub last: Value,
    /// Whether `last` is known before the loop starts.
    pub counted: bool,
}

pub struct Control {
    /// The blocks to reverse, in the order of the reverse sweep.
    pub steps: Vec<(Block, Step)>,
    pub iterations: FxHashMap<Loop, Iterations>,
    /// For an induction variable: the same number as a function of the counter.
    formulas: FxHashMap<Value, (Value, Induction)>,
}

impl Control {
    pub fn prepare(subject: &mut Subject, module: &Module) -> Self {
        let mut has_work = EntitySet::new();
        for inst in subject
            .cfg
            .returning_insts(subject.function())
            .filter(|&inst| subject.is_reversed(inst))
            .collect::<Vec<_>>()
        {
            has_work.insert(subject.function()[inst].block);
        }
        let mut control = Self { steps: Vec::new(), iterations: FxHashMap::default(), formulas: FxHashMap::default() };
        let mut reached: SecondaryMap<Block, bool> = SecondaryMap::new();
        for inst in subject.cfg.returns(subject.function()) {
            reached[subject.function()[inst].block] = true;
        }
        for block in subject.cfg.returning_blocks().rev().collect::<Vec<_>>() {
            if !reached[block] {
                continue;
            }
            let step = control.step(subject, module, block, &has_work);
            match &step {
                Step::Finish => {}
                Step::Skip(target) => reached[*target] = true,
                _ => {
                    for &from in &subject.cfg.predecessors[block] {
                        reached[from] = true;
                    }
                }
            }
            control.steps.push((block, step));
        }
        control
    }

    /// The value to compute in the reverse sweep in place of this one.
    pub fn resolve(&self, value: Value) -> Value {
        self.formulas.get(&value).map_or(value, |formula| formula.0)
    }

    /// The first value and the increment of a phi, if it is an induction variable.
    pub fn start_and_step(&self, phi: Value) -> Option<[Value; 2]> {
        self.formulas.get(&phi).map(|(_, induction)| [induction.start, induction.step])
    }

    /// The steps that reverse a loop.
    pub fn steps_in<'a>(&'a self, loops: &'a Loops, id: Loop) -> impl Iterator<Item = &'a (Block, Step)> + Clone {
        self.steps.iter().filter(move |step| loops.contains(id, step.0))
    }

    /// The values of the forward sweep that the reverse sweep branches on.
    pub fn needs(&self) -> impl Iterator<Item = Value> + '_ {
        self.steps.iter().filter_map(|(_, step)| match step {
            Step::Edges { selector, .. } => *selector,
            Step::Enter(id) => Some(self.iterations[id].last),
            _ => None,
        })
    }

    fn step(&mut self, subject: &mut Subject, module: &Module, block: Block, has_work: &EntitySet<Block>) -> Step {
        let (cfg, loops) = (&subject.cfg, &subject.loops);
        if block == Function::ENTRY {
            return Step::Finish;
        }
        if let Some(id) = loops.with_header(block) {
            return Step::Repeat(id);
        }
        let predecessors = cfg.predecessors[block].to_vec();
        let has_linear_phi = subject.function().phis(block).into_iter().any(|phi| subject.is_linear(phi));
        if let Some(id) = loops.of_block[predecessors[0]].filter(|&id| !loops.contains(id, block)) {
            if !has_linear_phi && !loops.all[id].blocks.iter().any(|&inner| has_work.contains(inner)) {
                return Step::Skip(loops.all[id].preheader);
            }
            self.count_iterations(subject, module, id, block);
            return Step::Enter(id);
        }
        if predecessors.len() == 1 {
            return Step::Edges { predecessors, selector: None };
        }
        let dominator = cfg.immediate_dominator(block);
        let (mut pending, mut between) = (predecessors.clone(), rustc_hash::FxHashSet::from_iter([dominator]));
        let mut is_idle = !has_linear_phi;
        while let Some(earlier) = pending.pop().filter(|_| is_idle) {
            if between.insert(earlier) {
                is_idle = !has_work.contains(earlier);
                pending.extend(&cfg.predecessors[earlier]);
            }
        }
        if is_idle { Step::Skip(dominator) } else { select_edge(subject, module, block, predecessors) }
    }

    fn count_iterations(&mut self, subject: &mut Subject, module: &Module, id: Loop, exit: Block) {
        let (loops, data) = (&subject.loops, &subject.loops.all[id]);
        let builder = &mut Builder::new(&mut subject.linearized.function, module);
        let inductions = inductions(builder, loops, id);
        let known_last = last_iteration(builder, loops, id, &inductions);
        let (word, zero, one) = (builder.word_type(), builder.word(0), builder.word(1));
        let counter = builder.within(data.header, |builder| builder.phi(word, &[(data.preheader, zero)]));
        let flags = Flags { no_signed_wrap: true, no_unsigned_wrap: true, ..Flags::default() };
        let next = builder.within(data.latch, |builder| builder.flagged(LLVMAdd, flags, counter, one));
        builder.function.add_incoming(counter, data.latch, next);
        builder.block = data.header;
        for induction in inductions {
            let steps = builder.resize(LLVMZExt, counter, builder.ty(induction.phi));
            let distance = builder.binary(LLVMMul, steps, induction.step);
            self.formulas.insert(induction.phi, (builder.binary(LLVMAdd, induction.start, distance), induction));
        }
        let last =
            known_last.unwrap_or_else(|| builder.within(exit, |builder| builder.phi(word, &[(data.latch, counter)])));
        self.iterations.insert(id, Iterations { counter, last, counted: known_last.is_some() });
    }
}

/// Uses the condition of the branch that decides between two paths, if there is one, since that
/// may be cheap to compute again or the same in every iteration.
fn select_edge(subject: &mut Subject, module: &Module, block: Block, mut predecessors: Vec<Block>) -> Step {
    let (cfg, function) = (&subject.cfg, subject.function());
    let dominator = cfg.immediate_dominator(block);
    let branch = function.terminator(dominator).map(|inst| &function[inst]);
    if let (Some(branch), &[first, second]) = (branch, &predecessors[..])
        && let Op::Branch { targets, .. } = branch.op
    {
        let leads = |target: Block, from: Block| {
            if target == block {
                from == dominator
            } else {
                cfg.predecessors[target].len() == 1 && cfg.dominates(target, from)
            }
        };
        for order in [[first, second], [second, first]] {
            if leads(targets[0], order[0]) && leads(targets[1], order[1]) {
                return Step::Edges { predecessors: order.into(), selector: Some(branch.args[0]) };
            }
        }
    }
    let builder = &mut Builder::new(&mut subject.linearized.function, module);
    let ty = builder.context().int(match predecessors.len() {
        2 => 1,
        3..128 => 8,
        _ => 32,
    });
    let incoming: Vec<_> =
        (0..).zip(&predecessors).map(|(position, &from)| (from, builder.int(ty, position))).collect();
    let selector = builder.within(block, |builder| builder.phi(ty, &incoming));
    if predecessors.len() == 2 {
        predecessors.reverse();
    }
    Step::Edges { predecessors, selector: Some(selector) }
}
