//! Computes values of a loop nest before it starts, by following its first iteration.
//!
//! The arrays and the trip counts of a nest are often loaded inside it, behind a test for an empty range or an undefined
//! field. Such a load may be invalid where the test fails, so it cannot simply be hoisted. A *probe* repeats the tests on
//! the way to it, with the first value of each phi, and gives up if one comes out the other way:
//!
//! ```text
//! outer:  j = phi [1, j + 1]                      test:  branch 1 <= n, next, give_up
//!         branch j <= n, inner, skip       =>     next:  memory = load a
//! inner:  memory = load a
//! ```
//!
//! So a probe runs only what the nest's first iteration would run too. It loads only what the nest does not write.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::super::{Subject, control::Control};
use crate::{
    analysis::{Loop, Loops},
    ir::{Block, Builder, Inst, Op, Value, Values},
    llvm::Opcode::*,
};

#[derive(Clone, Copy)]
enum Step {
    Repeat(Inst),
    /// A phi has this operand.
    Alias(Value, Value),
    /// The probe gives up unless the condition has this outcome.
    Require(Value, bool),
}

#[derive(Clone)]
pub struct Probe {
    id: Loop,
    /// The values of the nest that are not the same each time that they are computed.
    varying: EntitySet<Value>,
    steps: Vec<Step>,
    computed: EntitySet<Value>,
    reached: EntitySet<Block>,
}

/// Goes on in a new block if the condition has this outcome.
pub fn require(builder: &mut Builder, condition: Value, outcome: bool, otherwise: Block) {
    let next = builder.function.add_block();
    let [then, otherwise] = if outcome { [next, otherwise] } else { [otherwise, next] };
    builder.branch(condition, then, otherwise);
    builder.block = next;
}

impl Probe {
    pub fn new(subject: &Subject, id: Loop) -> Self {
        let (function, loops) = (subject.function(), &subject.loops);
        let (mut blocks, mut varying, mut reached) = (loops.all[id].blocks.clone(), EntitySet::new(), EntitySet::new());
        blocks.sort_by_key(|&block| subject.cfg.position(block));
        for inst in blocks.iter().flat_map(|&block| &function.blocks[block]).copied() {
            let is_fixed =
                Self::is_repeatable(subject, id, inst) && function[inst].args.iter().all(|&arg| !varying.contains(arg));
            varying.extend(function[inst].results.iter().copied().filter(|_| !is_fixed));
        }
        reached.insert(loops.all[id].header);
        Self { id, varying, steps: Vec::new(), computed: EntitySet::new(), reached }
    }

    /// Whether an instruction of the nest gives the same result for the same operands, from before the nest to its end.
    fn is_repeatable(subject: &Subject, id: Loop, inst: Inst) -> bool {
        let (data, loops) = (&subject.function()[inst], &subject.loops);
        let around = loops.depth(loops.of_block[data.block]) - loops.all[id].depth + 1;
        !subject.is_linear(inst)
            && match data.op {
                Op::Load(access) => data.op.is_removable() && u32::from(access.invariant_loops) >= around,
                ref op => op.is_pure(),
            }
    }

    pub fn is_invariant(&self, value: Value) -> bool {
        !self.varying.contains(value)
    }

    /// Adds all of these values, or none.
    pub fn add_values(&mut self, subject: &Subject, values: &[Value]) -> Option<()> {
        let before = (self.steps.len(), self.computed.clone(), self.reached.clone());
        let outcome = values.iter().try_for_each(|&value| self.compute(subject, value));
        if outcome.is_none() {
            self.steps.truncate(before.0);
            (self.computed, self.reached) = (before.1, before.2);
        }
        outcome
    }

    /// Adds the trip counts of the loop `inner` and of those around it, and then each invariant load that takes no more
    /// tests. A trip count means something only if its loop is entered.
    pub fn add_trip_counts(&mut self, subject: &Subject, control: &Control, inner: Loop) -> Option<()> {
        let (function, loops, nest) = (subject.function(), &subject.loops, self.id);
        self.reach(subject, loops.all[inner].header)?;
        for id in loops.around(loops.all[inner].header).take_while(|&id| loops.contains(nest, loops.all[id].header)) {
            self.compute(subject, control.iterations[&id].last)?;
        }
        let reached: Vec<Block> = self.reached.keys().filter(|&block| self.reached.contains(block)).collect();
        for data in reached.into_iter().flat_map(|block| &function.blocks[block]).map(|&inst| &function[inst]) {
            if matches!(data.op, Op::Load(_)) && self.is_invariant(data.result()) {
                self.compute(subject, data.result())?;
            }
        }
        Some(())
    }

    fn compute(&mut self, subject: &Subject, value: Value) -> Option<()> {
        let (function, loops) = (subject.function(), &subject.loops);
        if self.computed.contains(value) || !loops.contains(self.id, function.block_of(value)) {
            return Some(());
        }
        let inst = function.defining_inst(value)?;
        let data = &function[inst];
        if let Op::Phi(_) = data.op {
            let first = data.incoming_from(loops.all[loops.with_header(data.block)?].preheader)?;
            self.compute(subject, first)?;
            self.steps.push(Step::Alias(value, first));
        } else {
            Self::is_repeatable(subject, self.id, inst).then_some(())?;
            if matches!(data.op, Op::Load(_) | Op::Call(_) | Op::Binary(LLVMSDiv | LLVMUDiv | LLVMSRem | LLVMURem, _)) {
                self.reach(subject, data.block)?;
            }
            data.args.iter().try_for_each(|&arg| self.compute(subject, arg))?;
            self.steps.push(Step::Repeat(inst));
        }
        self.computed.extend(data.results.iter().copied());
        Some(())
    }

    /// Adds the tests under which the first iteration gets to a block.
    fn reach(&mut self, subject: &Subject, block: Block) -> Option<()> {
        if self.reached.contains(block) {
            return Some(());
        }
        let (function, dominator) = (subject.function(), subject.cfg.immediate_dominator(block));
        self.reach(subject, dominator)?;
        if !always_leads(subject, dominator, block) {
            let branch = &function[function.terminator(dominator)?];
            let Op::Branch { targets, .. } = branch.op else { return None };
            // The test at a loop's exit may come out another way in the last iteration than in the first.
            let is_same_loop = subject.loops.of_block[dominator] == subject.loops.of_block[block];
            (is_same_loop && subject.cfg.predecessors[block][..] == [dominator]).then_some(())?;
            self.compute(subject, branch.args[0])?;
            self.steps.push(Step::Require(branch.args[0], targets[0] == block));
        }
        self.reached.insert(block);
        Some(())
    }

    /// Emits the probe, which branches to `give_up`. Returns its copy of each value.
    pub fn emit(&self, builder: &mut Builder, loops: &Loops, give_up: Block) -> FxHashMap<Value, Value> {
        let mut copies: FxHashMap<Value, Value> = FxHashMap::default();
        for &step in &self.steps {
            let get = |value: Value| *copies.get(&value).unwrap_or(&value);
            match step {
                Step::Require(condition, outcome) => require(builder, get(condition), outcome, give_up),
                Step::Alias(phi, first) => _ = copies.insert(phi, get(first)),
                Step::Repeat(inst) => {
                    let mut data = builder[inst].clone();
                    if let Op::Load(access) = &mut data.op {
                        access.invariant_loops -=
                            (loops.depth(loops.of_block[data.block]) - loops.all[self.id].depth + 1) as u8;
                    }
                    let args: Values = data.args.iter().map(|&arg| get(arg)).collect();
                    let types: Vec<_> = data.results.iter().map(|&result| builder.ty(result)).collect();
                    builder.origin = data.origin;
                    let copy = builder.inst(data.op, &args, &types);
                    copies.extend(data.results.iter().copied().zip(builder[copy].results.iter().copied()));
                }
            }
        }
        copies
    }
}

/// Whether every path from a block's dominator gets to that block, without a throw.
fn always_leads(subject: &Subject, dominator: Block, block: Block) -> bool {
    let (mut pending, mut seen) = (vec![dominator], EntitySet::new());
    while let Some(from) = pending.pop() {
        let is_before = subject.cfg.can_return(from) && subject.cfg.position(from) < subject.cfg.position(block);
        if !is_before || !subject.cfg.dominates(dominator, from) {
            return false;
        }
        for next in subject.function().successors(from).into_iter().filter(|&next| next != block) {
            if next == dominator {
                return false;
            }
            pending.extend((!seen.contains(next)).then_some(next));
            seen.insert(next);
        }
    }
    true
}
