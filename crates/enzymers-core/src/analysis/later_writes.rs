//! What may be written between an instruction and the reverse sweep. That decides which loads can be repeated there, and
//! which operands a rule must copy.
//!
//! The set of later [writes](super::effects) is found by backward data flow over the blocks, with a summary for each
//! callee.
//!
//! ```text
//! a = load x        later writes: floats of y      can be repeated
//! b = load y        later writes: floats of y      must be taped
//! store a, y
//! ```
//!
//! A write to an object with a known [birth](super::ages) is kept apart from the others. It leaves the set at that
//! birth, since it cannot change what existed before. After the birth, it counts only for the pointers that may lead to
//! the same object. A function's summary has only the writes to older objects, by the parameter that they are
//! reached through.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{
    Effects, Memory, RuleCall, Writes,
    ages::{Ages, Birth, Depth},
};
use crate::ir::{Block, FunctionId, Inst, Meaning, Op, Value};

/// Writes, by the index of the birth of what they write to.
#[derive(Clone, Default, PartialEq)]
struct ByBirth(FxHashMap<Option<usize>, Writes>);

impl ByBirth {
    fn of(&mut self, birth: Option<usize>) -> &mut Writes {
        self.0.entry(birth).or_default()
    }

    fn extend(&mut self, other: &Self, is_wanted: impl Fn(Option<usize>) -> bool) {
        for (&birth, writes) in other.0.iter().filter(|entry| is_wanted(*entry.0)) {
            self.of(birth).extend(writes);
        }
    }
}

/// What a function may write in objects that are older than its call.
#[derive(Clone, Default, PartialEq)]
struct Summary {
    by_param: BTreeMap<usize, Writes>,
    untraced: Writes,
}

#[derive(Clone, Default)]
struct FunctionWrites {
    summary: Summary,
    births: Vec<Birth>,
    indices: FxHashMap<Birth, usize>,
    of_inst: FxHashMap<Inst, ByBirth>,
    /// For each block, what the function may write after its end.
    after: SecondaryMap<Block, ByBirth>,
}

pub struct LaterWrites<'a> {
    memory: &'a Memory<'a>,
    ages: Ages<'a>,
    functions: SecondaryMap<FunctionId, FunctionWrites>,
}

impl<'a> LaterWrites<'a> {
    pub fn analyse(memory: &'a Memory<'a>, effects: &Effects) -> Self {
        let ages = Ages::analyse(memory);
        let mut this = Self { memory, ages, functions: SecondaryMap::new() };
        for scc in &memory.sccs {
            // The summaries of a recursive SCC depend on each other, and only grow.
            let mut changed = true;
            while std::mem::take(&mut changed) {
                for &id in &scc.members {
                    let found = this.find_writes(effects, id);
                    changed |= scc.recursive && found.summary != this.functions[id].summary;
                    this.functions[id] = found;
                }
            }
            for &id in &scc.members {
                this.functions[id].after = this.solve(id);
            }
        }
        this
    }

    fn find_writes(&self, effects: &Effects, id: FunctionId) -> FunctionWrites {
        let mut found = FunctionWrites { summary: self.functions[id].summary.clone(), ..Default::default() };
        for inst in self.memory.cfgs[id].returning_insts(&self.memory.program[id]) {
            for (target, writes) in self.targets(effects, id, inst).into_iter().filter(|part| !part.1.is_empty()) {
                let sources = target.and_then(|(pointer, depth)| self.ages.sources(id, pointer, depth));
                let birth = sources.as_ref().and_then(|sources| self.ages.birth(id, sources)).map(|birth| {
                    *found.indices.entry(birth).or_insert_with_key(|birth| {
                        found.births.push(birth.clone());
                        found.births.len() - 1
                    })
                });
                found.of_inst.entry(inst).or_default().of(birth).extend(&writes);
                match sources.filter(|sources| !sources.has_constants) {
                    Some(sources) => {
                        for param in sources.params {
                            found.summary.by_param.entry(param).or_default().extend(&writes);
                        }
                    }
                    None => found.summary.untraced.extend(&writes),
                }
            }
        }
        found
    }

    /// Divides what an instruction writes by the pointers through which it does so, as far as those are known.
    fn targets(&self, effects: &Effects, id: FunctionId, inst: Inst) -> Vec<(Option<(Value, Depth)>, Writes)> {
        let function = &self.memory.program[id];
        let data = &function[inst];
        if let Some(rule) = RuleCall::of(function, data).filter(|rule| !rule.effects.writes_elsewhere) {
            let part = |leaf| (Some((leaf, Depth::Reachable)), effects.of_operand(id, leaf));
            return rule.written().map(part).collect();
        }
        if let Some(callee) = data.op.defined_callee() {
            let parts = self.parts_of_summary(id, callee).into_iter().filter(|part| !part.1.is_empty());
            let part = |(param, writes): (Option<usize>, Writes)| {
                (param.map(|param| (data.args[param], Depth::Reachable)), effects.of_call(id, inst, &writes))
            };
            return parts.map(part).collect();
        }
        let address = match (&data.op, data.op.meaning()) {
            (Op::Store(_) | Op::AtomicAdd(_), _) => Some(data.args[1]),
            (_, Some(Meaning::Copy { .. } | Meaning::Fill)) => Some(data.args[0]),
            _ => None,
        };
        vec![(address.map(|address| (address, Depth::Object)), effects.of_insts(id, &[inst]))]
    }

    /// A callee's summary by parameter. The points-to graph says which parameters an untraced write may go through,
    /// unless its node escapes.
    fn parts_of_summary(&self, caller: FunctionId, callee: FunctionId) -> Vec<(Option<usize>, Writes)> {
        let (scc, Summary { by_param, untraced }) = (self.memory.scc_of(callee), &self.functions[callee].summary);
        let graph = &self.memory.sccs[scc].graph;
        let mut parts: Vec<_> = by_param.iter().map(|(&param, writes)| (Some(param), writes.clone())).collect();
        if untraced.is_empty() || scc == self.memory.scc_of(caller) {
            parts.push((None, untraced.clone()));
            return parts;
        }
        parts.push((None, untraced.in_nodes(|node| node.is_none_or(|node| graph.nodes[node].escapes))));
        for (position, &param) in self.memory.program[callee].params.iter().enumerate() {
            let reached = graph.reachable(self.memory.node(callee, param));
            parts.push((Some(position), untraced.in_nodes(|node| node.is_some_and(|node| reached.contains(node)))));
        }
        parts
    }

    /// Takes `later` from the end of a block to its start. `observe` gets each instruction with the writes from that
    /// instruction on. For a call with a rule it gets only those after the call, since a rule saves what it overwrites
    /// itself.
    fn scan(&self, id: FunctionId, block: Block, later: &mut ByBirth, mut observe: impl FnMut(Inst, &ByBirth)) {
        let (function, own) = (&self.memory.program[id], &self.functions[id]);
        for &inst in function.blocks[block].iter().rev() {
            let has_rule = RuleCall::of(function, &function[inst]).is_some();
            if has_rule {
                observe(inst, later);
            }
            if let Some(writes) = own.of_inst.get(&inst) {
                later.extend(writes, |_| true);
            }
            if !has_rule {
                observe(inst, later);
            }
            later.0.retain(|birth, _| birth.is_none_or(|birth| own.births[birth].point != inst));
        }
    }

    fn solve(&self, id: FunctionId) -> SecondaryMap<Block, ByBirth> {
        let (function, cfg, births) = (&self.memory.program[id], &self.memory.cfgs[id], &self.functions[id].births);
        let (mut within, mut after): (SecondaryMap<Block, ByBirth>, SecondaryMap<Block, ByBirth>) = Default::default();
        for block in cfg.returning_blocks() {
            self.scan(id, block, &mut within[block], |_, _| {});
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for block in cfg.returning_blocks().rev() {
                let mut later = after[block].clone();
                for next in function.successors(block) {
                    later.extend(&within[next], |_| true);
                    later.extend(&after[next], |birth| birth.is_none_or(|at| function[births[at].point].block != next));
                }
                changed |= later != after[block];
                after[block] = later;
            }
        }
        after
    }

    /// Calls `observe` with each instruction and all that may be written from there on, including `after_return`.
    pub fn visit(
        &self,
        effects: &Effects,
        id: FunctionId,
        after_return: &Writes,
        mut observe: impl FnMut(Inst, &Later),
    ) {
        let scc = self.memory.scc_of(id);
        for block in self.memory.cfgs[id].returning_blocks() {
            let mut later = self.functions[id].after[block].clone();
            later.of(None).extend(after_return);
            if self.memory.sccs[scc].recursive {
                later.of(None).extend(&effects.of_scc[scc]);
            }
            self.scan(id, block, &mut later, |inst, writes| observe(inst, &Later { all: self, effects, id, writes }));
        }
    }
}

/// What may be written from one instruction on.
pub struct Later<'a> {
    all: &'a LaterWrites<'a>,
    effects: &'a Effects<'a>,
    id: FunctionId,
    writes: &'a ByBirth,
}

impl Later<'_> {
    fn may_reach(&self, birth: Option<usize>, pointer: Value, depth: Depth) -> bool {
        let births = &self.all.functions[self.id].births;
        birth.is_none_or(|birth| !self.all.ages.is_distinct(self.id, pointer, depth, &births[birth]))
    }

    /// Whether an instruction is a load that would read the same after these writes.
    pub fn spare(&self, load: Inst) -> bool {
        let data = &self.all.memory.program[self.id][load];
        self.writes.0.iter().all(|(&birth, writes)| {
            self.effects.survives(self.id, load, writes)
                || matches!(data.op, Op::Load(_)) && !self.may_reach(birth, data.args[0], Depth::Object)
        })
    }

    /// For each operand of a call with a rule, whether these writes may change anything that it reaches.
    pub fn overwritten_operands(&self, call: &RuleCall) -> Vec<bool> {
        let is_changed = |operand: usize, leaf: Value| {
            self.writes.0.iter().any(|(&birth, writes)| {
                self.effects.changes_operand(self.id, leaf, call.effects.has_only_float_arrays(operand), writes)
                    && self.may_reach(birth, leaf, Depth::Reachable)
            })
        };
        let operands = call.operands.iter().enumerate();
        operands.map(|(operand, leaves)| leaves.iter().any(|&leaf| is_changed(operand, leaf))).collect()
    }

    /// Translates these writes into the terms of the SCC that a call goes to.
    pub fn seen_by_callee(&self, call: Inst) -> Writes {
        let (memory, effects, mut seen) = (self.all.memory, self.effects, Writes::default());
        let callee = memory.program[self.id][call].op.defined_callee().expect("a call of a defined function");
        let relinks = self.all.ages.relinks_shared(callee);
        if relinks {
            // The callee may store a new object through one parameter, and load it through an alias with another node.
            seen = effects.seen_by_callee(self.id, call, &effects.of_insts(self.id, &[call]));
        }
        for (&birth, writes) in &self.writes.0 {
            let mut writes = effects.seen_by_callee(self.id, call, writes);
            if birth.is_some() && !relinks && !writes.is_empty() {
                let exposed = self.exposed_nodes(call, callee, birth);
                writes = writes.in_nodes(|node| node.is_none_or(|node| exposed.contains(node)));
            }
            seen.extend(&writes);
        }
        seen
    }

    /// The callee's nodes that may hold an object with this birth.
    fn exposed_nodes(&self, call: Inst, callee: FunctionId, birth: Option<usize>) -> FixedBitSet {
        let (memory, function) = (self.all.memory, &self.all.memory.program[callee]);
        let graph = &memory.sccs[memory.scc_of(callee)].graph;
        let params = memory.program[self.id][call].args.iter().zip(&function.params).filter_map(|(&arg, &param)| {
            memory.node(callee, param).filter(|_| self.may_reach(birth, arg, Depth::Reachable))
        });
        let results = (0..function.result_types.len()).filter_map(|index| memory.result_node(callee, index));
        graph.reachable(params.chain(results).chain((0..graph.nodes.len()).filter(|&node| graph.nodes[node].escapes)))
    }
}
