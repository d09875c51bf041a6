//! Tells apart objects that share a node of the points-to graph, by where and when they were allocated.
//!
//! A loop that replaces an array by a new one has all those arrays in one node. But filling in the new array does not
//! change the one from the iteration before:
//!
//! ```text
//! loop:  old = phi [first, new]
//!        new = allocate              the birth of `new`
//!        x = load old                `old` is defined before that birth, so the store cannot reach it
//!        store x, new
//! ```
//!
//! # Method
//!
//! A pointer is traced back through phis, selects, loads and calls to its [`Sources`]. If those are all allocations,
//! its [`Birth`] is the last point that dominates every step of the trace. By the dominance property of SSA, the object
//! was then allocated after control last passed that point. A value whose definition dominates the point is older.
//!
//! A load can be traced only in a *fixed* node, where pointers are stored only to construct an object from values that
//! were defined before it. So a fixed object always has the same children, and none is younger than itself. A call of a
//! rule that keeps no reference to its operands may still give them new children, which no other object can reach.
//!
//! A stack slot is treated as an object that is constructed from all that the function ever stores in it. Those values
//! may be from an earlier iteration, so a trace through a slot gives no birth.

use cranelift_entity::SecondaryMap;
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    BoxedCall, Memory, RuleCall,
    effects::{Declared, result_buffers},
    initializers::owner,
};
use crate::{
    facts::ObjectKind,
    ir::{AliasClass, COPY_HELPER, FunctionId, Inst, InstData, Meaning, Op, Value},
};

/// The most values in one trace.
const LONGEST_TRACE: usize = 256;

/// Whether a question is about one object, or also about all that it reaches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    Object,
    Reachable,
}

/// Some objects were allocated by these instructions, and since control was last just before `point`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Birth {
    pub point: Inst,
    allocations: Vec<Inst>,
}

#[derive(Default)]
pub struct Sources {
    /// These include calls that return new objects.
    allocations: Vec<Inst>,
    /// The positions of parameters.
    pub params: Vec<usize>,
    pub has_constants: bool,
    has_slots: bool,
    /// Every instruction of the trace.
    steps: Vec<Inst>,
}

/// Where an SCC, with its callees, stores pointers other than to construct an object.
#[derive(Default)]
struct Relinked {
    objects: FixedBitSet,
    /// Stack slots, which have no aliases in other nodes.
    slots: FixedBitSet,
    /// It or unseen code may do so in an object that escapes.
    outside: bool,
    /// It may do so in an object that callers or unseen code reach, and so in any such node.
    is_shared: bool,
}

#[derive(Default, Clone)]
struct FunctionFacts {
    positions: SecondaryMap<Inst, usize>,
    /// The pointers that each allocation is constructed from.
    children: FxHashMap<Inst, Vec<Value>>,
    /// For each result that reaches only new objects and those of some parameters: the positions of those.
    results: FxHashMap<usize, Vec<usize>>,
}

pub struct Ages<'a> {
    memory: &'a Memory<'a>,
    relinked: Vec<Relinked>,
    /// For each SCC, the nodes that are not fixed or that reach such a node.
    changing: Vec<FixedBitSet>,
    functions: SecondaryMap<FunctionId, FunctionFacts>,
}

impl<'a> Ages<'a> {
    pub fn analyse(memory: &'a Memory<'a>) -> Self {
        let mut ages = Self { memory, relinked: Vec::new(), changing: Vec::new(), functions: SecondaryMap::new() };
        for scc in &memory.sccs {
            let mut relinked = Relinked::default();
            for &id in &scc.members {
                ages.scan(id, &mut relinked);
            }
            relinked.outside |= relinked.objects.ones().any(|node| scc.graph.nodes[node].escapes);
            relinked.is_shared = relinked.outside || relinked.objects.ones().any(|node| node < scc.interface);
            let is_relinked = |&node: &usize| {
                relinked.objects.contains(node)
                    || relinked.slots.contains(node)
                    || relinked.is_shared && (node < scc.interface || scc.graph.nodes[node].escapes)
            };
            ages.changing.push(scc.graph.reaching((0..scc.graph.nodes.len()).filter(is_relinked)));
            ages.relinked.push(relinked);
            for &id in &scc.members {
                ages.summarise_results(id);
            }
        }
        ages
    }

    /// Whether a function may store a pointer in an object that its callers reach.
    pub fn relinks_shared(&self, id: FunctionId) -> bool {
        self.relinked[self.memory.scc_of(id)].is_shared
    }

    fn scan(&mut self, id: FunctionId, relinked: &mut Relinked) {
        let memory = self.memory;
        let (function, scc) = (&memory.program[id], &memory.sccs[memory.scc_of(id)]);
        for (position, inst) in memory.cfgs[id].returning_insts(function).enumerate() {
            self.functions[id].positions[inst] = position;
        }
        for inst in memory.cfgs[id].returning_insts(function) {
            let data = &function[inst];
            match (&data.op, data.op.meaning()) {
                (Op::Store(access), _) if function.ty(data.args[0]).is_pointer() => {
                    match (self.constructed(id, data), memory.node(id, data.args[1])) {
                        (Some(object), _) => self.functions[id].children.entry(object).or_default().push(data.args[0]),
                        (None, Some(node)) if access.class == AliasClass::Stack => relinked.slots.grow_and_insert(node),
                        (None, Some(node)) => relinked.objects.grow_and_insert(node),
                        (None, None) => relinked.outside = true,
                    }
                }
                // The copy helpers move pointers by stores of their own.
                (_, Some(Meaning::Copy { .. })) if !function.name.starts_with(COPY_HELPER) => {
                    let has_pointers = |&node: &usize| !scc.graph.nodes[node].fields.is_empty();
                    relinked.objects.extend(memory.node(id, data.args[0]).filter(has_pointers));
                }
                (op, Some(Meaning::Defined)) => {
                    let callee = op.defined_callee().expect("a call of a defined function");
                    let Some(own) = self.relinked.get(memory.scc_of(callee)) else { continue };
                    let nodes: Vec<usize> = memory.call_nodes(id, inst).into_iter().flatten().collect();
                    relinked.outside |= own.outside;
                    relinked.objects.extend(own.objects.ones().filter_map(|node| nodes.get(node).copied()));
                    relinked.slots.extend(own.slots.ones().filter_map(|node| nodes.get(node).copied()));
                }
                _ if Declared::of(data) == Some(Declared::Nothing) => {
                    relinked.slots.extend(result_buffers(function, data).filter_map(|buffer| memory.node(id, buffer)));
                }
                _ => relinked.outside |= self.is_unseen_write(id, data),
            }
        }
    }

    fn is_unseen_write(&self, id: FunctionId, data: &InstData) -> bool {
        let function = &self.memory.program[id];
        if let Some(rule) = RuleCall::of(function, data) {
            return rule.effects.writes_elsewhere || rule.effects.keeps_operands && rule.written().next().is_some();
        }
        match (&data.op, data.op.meaning()) {
            (Op::Opaque(_), _) => !data.args.is_empty(),
            (_, Some(Meaning::Boxed)) => BoxedCall::of(function, data) != BoxedCall::Inspecting,
            (_, meaning) => matches!(meaning, Some(Meaning::Inactive | Meaning::Ruled | Meaning::Unknown(_))),
        }
    }

    /// The allocation or the slot that a store of a pointer constructs, if it is such a store.
    fn constructed(&self, id: FunctionId, store: &InstData) -> Option<Inst> {
        let function = &self.memory.program[id];
        let object = function.defining_inst(owner(function, store.args[1]))?;
        let child = owner(function, store.args[0]);
        let is_older = function.as_object(child).is_some()
            || function.defining_inst(child).is_none_or(|child| child == object || self.precedes(id, child, object));
        (is_older && is_allocation(&function[object]) || matches!(function[object].op, Op::Alloca { .. }))
            .then_some(object)
    }

    /// Whether `earlier` strictly dominates `later`.
    fn precedes(&self, id: FunctionId, earlier: Inst, later: Inst) -> bool {
        let (function, positions) = (&self.memory.program[id], &self.functions[id].positions);
        positions[earlier] < positions[later]
            && self.memory.cfgs[id].dominates(function[earlier].block, function[later].block)
    }

    fn summarise_results(&mut self, id: FunctionId) {
        let function = &self.memory.program[id];
        let returns = self.memory.cfgs[id].returns(function);
        for index in (0..function.result_types.len()).filter(|&index| function.result_types[index].is_pointer()) {
            let values: Vec<Value> = returns.iter().map(|&inst| function[inst].args[index]).collect();
            if let Some(sources) = self.trace(id, &values, Depth::Reachable, None).filter(|all| !all.has_constants) {
                self.functions[id].results.insert(index, sources.params);
            }
        }
    }

    /// Where these pointers come from, or `None` if that is not known. Values from `before` a point are left out.
    fn trace(&self, id: FunctionId, pointers: &[Value], depth: Depth, before: Option<Inst>) -> Option<Sources> {
        let (function, scc) = (&self.memory.program[id], self.memory.scc_of(id));
        let (mut sources, mut seen) = (Sources::default(), FxHashSet::default());
        let mut pending: Vec<(Value, Depth)> = pointers.iter().map(|&pointer| (pointer, depth)).collect();
        while let Some((pointer, depth)) = pending.pop() {
            let is_changing = |node| self.changing[scc].contains(node);
            if seen.len() > LONGEST_TRACE
                || depth == Depth::Reachable && self.memory.node(id, pointer).is_some_and(is_changing)
            {
                return None;
            }
            let object = owner(function, pointer);
            if !seen.insert((object, depth)) {
                continue;
            }
            if let Some(constant) = function.as_constant(object) {
                sources.has_constants |= !constant.is_zero() && !constant.is_undefined();
                continue;
            }
            if let Some(constant) = function.as_object(object) {
                sources.has_constants |= constant.kind != ObjectKind::Inert;
                continue;
            }
            let Some(inst) = function.defining_inst(object) else {
                sources.params.push(function.params.iter().position(|&param| param == object)?);
                continue;
            };
            // What an older pointer reaches is older too, unless it points to the stack.
            let is_settled = depth == Depth::Object || function.is_object(object);
            if is_settled && before.is_some_and(|point| self.precedes(id, inst, point)) {
                continue;
            }
            sources.steps.push(inst);
            let data = &function[inst];
            match &data.op {
                Op::Phi(_) => pending.extend(data.args.iter().map(|&arg| (arg, depth))),
                Op::Select(_) => pending.extend(data.args[1..].iter().map(|&arg| (arg, depth))),
                Op::Load(_) if self.memory.node(id, data.args[0]).is_some() => {
                    pending.push((data.args[0], Depth::Reachable));
                }
                op if is_allocation(data) || matches!(op, Op::Alloca { .. }) => {
                    sources.has_slots |= !is_allocation(data);
                    sources.allocations.push(inst);
                    let children = self.functions[id].children.get(&inst).filter(|_| depth == Depth::Reachable);
                    pending.extend(children.into_iter().flatten().map(|&child| (child, depth)));
                }
                op => {
                    let index = data.results.iter().position(|&result| result == object)?;
                    let params = self.functions[op.defined_callee()?].results.get(&index)?;
                    sources.allocations.push(inst);
                    pending.extend(params.iter().map(|&param| (data.args[param], Depth::Reachable)));
                }
            }
        }
        Some(sources)
    }

    /// Where what `pointer` points to comes from, if that is known.
    pub fn sources(&self, id: FunctionId, pointer: Value, depth: Depth) -> Option<Sources> {
        self.trace(id, &[pointer], depth, None)
    }

    /// The birth of the objects from these sources, if the function has allocated them all.
    pub fn birth(&self, id: FunctionId, sources: &Sources) -> Option<Birth> {
        let (function, cfg) = (&self.memory.program[id], &self.memory.cfgs[id]);
        if !sources.params.is_empty() || sources.has_constants || sources.has_slots {
            return None;
        }
        let first = sources.steps.iter().copied().min_by_key(|&inst| self.functions[id].positions[inst])?;
        let mut block = function[first].block;
        while !sources.steps.iter().all(|&inst| cfg.dominates(block, function[inst].block)) {
            block = cfg.immediate_dominator(block);
        }
        let point = if block == function[first].block { first } else { function.terminator(block)? };
        let mut allocations = sources.allocations.clone();
        allocations.sort_unstable();
        allocations.dedup();
        Some(Birth { point, allocations })
    }

    /// Whether what `pointer` points to is none of the objects with this birth, which must dominate its use.
    pub fn is_distinct(&self, id: FunctionId, pointer: Value, depth: Depth, birth: &Birth) -> bool {
        self.trace(id, &[pointer], depth, Some(birth.point))
            .is_some_and(|sources| sources.allocations.iter().all(|inst| !birth.allocations.contains(inst)))
    }
}

fn is_allocation(data: &InstData) -> bool {
    matches!(data.op.meaning(), Some(Meaning::Allocate | Meaning::AllocateMemory))
}
