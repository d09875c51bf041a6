//! The graph in which an infinity goes from a pole to an absorber.
//!
//! The graph has a vertex for each active float and for each node of the points-to graph, and an edge for each
//! dependence. A callee has vertices of its own for each call, its *context*, so that a `sum` over packed infinities
//! stays apart from a `sum` over the caller's argument.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use petgraph::{
    Direction::Incoming,
    graph::{DiGraph, NodeIndex},
    visit::EdgeRef,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Growth, Plan, last_operand};
use crate::{
    analysis::{Activity, BoxedCall, InstanceId, Loops, RuleCall, is_positive},
    derive::shortcuts::is_scalar_float,
    ir::{FunctionId, Inst, InstData, Marker, Math, Meaning, Op, Value},
    llvm::Opcode::*,
};

/// With more vertices than this, calls share their contexts, and each function is searched alone.
const MOST_VERTICES: usize = 200_000;

/// The length of a product in a path. That of a sum is one, and that of a move is zero.
const PRODUCT: u8 = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Edge {
    /// For each growth, if such an infinity passes with its parts.
    pub lengths: [Option<u8>; 2],
    /// The position of the source among the operands of the target, unless this only moves a float.
    pub operand: Option<usize>,
    pub is_arithmetic: bool,
    /// The result has no slope where it is zero.
    flattens: bool,
}

const MOVE: Edge = Edge { lengths: [Some(0); 2], operand: None, is_arithmetic: false, flattens: false };

/// The plans for the functions of an SCC in one context, and the context that each of their calls goes to.
#[derive(Default)]
pub struct Planned {
    pub plans: BTreeMap<FunctionId, Plan>,
    pub calls: Vec<(FunctionId, Inst, usize)>,
}

/// A float of one context.
#[derive(Clone, Copy)]
pub(super) struct FloatInContext {
    pub context: usize,
    pub function: FunctionId,
    pub value: Value,
}

pub(super) struct Pole {
    pub growth: Growth,
    pub result: NodeIndex,
    pub operand: NodeIndex,
}

/// An operand that leaves its function for memory, a parameter or a result.
pub(super) struct Exit {
    pub context: usize,
    pub function: FunctionId,
    pub operand: (Inst, usize),
    pub target: NodeIndex,
}

pub(super) struct PoleGraph<'a> {
    pub activity: &'a Activity<'a>,
    pub graph: DiGraph<Option<FloatInContext>, Edge>,
    /// The first vertices are the nodes that the root's caller can reach.
    pub argument_nodes: usize,
    /// The vertices that other derivatives may read or write.
    pub outside: Vec<NodeIndex>,
    /// Whether a call may run another derivative.
    dispatches: bool,
    /// For each call of a rule, the vertices that it reads and those that it writes.
    pub rules: Vec<(Vec<NodeIndex>, Vec<NodeIndex>)>,
    /// The memory in which the call of a rule may leave the infinity of a pole.
    pub rule_outputs: Vec<((FunctionId, Inst), NodeIndex)>,
    /// The floats that are refused if they have a derivative, since a shortcut would lose it.
    pub tested: Vec<NodeIndex>,
    /// The vertices that have been given parts, and the poles among them.
    pub carriers: FxHashSet<NodeIndex>,
    pub followed: FxHashSet<NodeIndex>,
    /// The vertices that code without a plan reads or writes.
    pub exposed: FxHashSet<NodeIndex>,
    pub poles: Vec<Pole>,
    pub absorbed: Vec<(Growth, NodeIndex)>,
    /// Each float that enters a function, after the vertex that says whether it is packed.
    pub entries: Vec<(NodeIndex, NodeIndex)>,
    pub exits: Vec<Exit>,
    /// Callers come before the callees that they have added.
    pub contexts: Vec<Planned>,
    /// The contexts in the order in which they were completed.
    pub completed: Vec<usize>,
    /// If contexts are shared, that of each instance.
    pub shared: Option<FxHashMap<InstanceId, usize>>,
}

/// The vertices of one context.
struct Frame {
    context: usize,
    instance: InstanceId,
    nodes: Vec<NodeIndex>,
    values: FxHashMap<(FunctionId, Value), NodeIndex>,
    results: FxHashMap<(FunctionId, usize), NodeIndex>,
}

impl<'a> PoleGraph<'a> {
    /// `is_called` says that another derivative passes the root's arguments and takes its results.
    pub fn new(activity: &'a Activity<'a>, root: FunctionId, is_called: bool) -> Self {
        let build = |shares_contexts| Self::build(activity, root, is_called, shares_contexts);
        build(false).or_else(|| build(true)).expect("no limit on shared contexts")
    }

    fn build(activity: &'a Activity<'a>, root: FunctionId, is_called: bool, shares_contexts: bool) -> Option<Self> {
        let memory = activity.memory;
        let mut flow = Self {
            activity,
            argument_nodes: memory.sccs[memory.scc_of(root)].interface,
            shared: shares_contexts.then(FxHashMap::default),
            graph: DiGraph::new(),
            outside: Vec::new(),
            dispatches: false,
            rules: Vec::new(),
            rule_outputs: Vec::new(),
            tested: Vec::new(),
            carriers: FxHashSet::default(),
            followed: FxHashSet::default(),
            exposed: FxHashSet::default(),
            poles: Vec::new(),
            absorbed: Vec::new(),
            entries: Vec::new(),
            exits: Vec::new(),
            contexts: Vec::new(),
            completed: Vec::new(),
        };
        let mut frame = flow.add_context(Activity::ROOT, root, Vec::new())?;
        let function = &activity.memory.program[root];
        for &param in &function.params {
            let vertex = flow.vertex(&mut frame, root, param);
            flow.exposed.insert(vertex);
        }
        flow.exposed.extend(frame.results.iter().filter(|entry| entry.0.0 == root).map(|entry| *entry.1));
        if is_called {
            flow.outside.extend(&flow.exposed);
        } else if !flow.dispatches {
            flow.outside.clear();
        }
        Some(flow)
    }

    /// `nodes` are the caller's vertices for the interface, or none if the caller is not known.
    fn add_context(&mut self, instance: InstanceId, callee: FunctionId, mut nodes: Vec<NodeIndex>) -> Option<Frame> {
        let memory = self.activity.memory;
        let (scc, context) = (&memory.sccs[memory.scc_of(callee)], self.contexts.len());
        (self.shared.is_some() || self.graph.node_count() < MOST_VERTICES).then_some(())?;
        let plans = scc.members.iter().map(|&id| (id, Plan::default())).collect();
        self.contexts.push(Planned { plans, calls: Vec::new() });
        for node in nodes.len()..scc.graph.nodes.len() {
            nodes.push(self.graph.add_node(None));
            if node < scc.interface || scc.graph.nodes[node].escapes {
                self.exposed.insert(nodes[node]);
                self.outside.extend(self.activity.open_world.then_some(nodes[node]));
            }
        }
        let mut frame = Frame { context, instance, nodes, values: FxHashMap::default(), results: FxHashMap::default() };
        for &id in &scc.members {
            self.add_function(&mut frame, id)?;
        }
        self.completed.push(context);
        Some(frame)
    }

    fn vertex(&mut self, frame: &mut Frame, function: FunctionId, value: Value) -> NodeIndex {
        let site = FloatInContext { context: frame.context, function, value };
        *frame.values.entry((function, value)).or_insert_with(|| self.graph.add_node(Some(site)))
    }

    fn result_vertex(&mut self, frame: &mut Frame, function: FunctionId, index: usize) -> NodeIndex {
        *frame.results.entry((function, index)).or_insert_with(|| self.graph.add_node(None))
    }

    fn is_active(&self, frame: &Frame, id: FunctionId, value: Value) -> bool {
        self.activity.instance(frame.instance, id).is_active(value)
            && self.activity.memory.program[id].ty(value).is_float()
    }

    fn enter(&mut self, frame: &mut Frame, id: FunctionId, source: NodeIndex, value: Value) {
        if self.is_active(frame, id, value) {
            let vertex = self.vertex(frame, id, value);
            self.graph.add_edge(source, vertex, MOVE);
            self.entries.push((source, vertex));
            self.expose_if_vector(id, value, source);
        }
    }

    fn leave(&mut self, frame: &mut Frame, id: FunctionId, operand: (Inst, usize), target: NodeIndex) {
        let value = self.activity.memory.program[id][operand.0].args[operand.1];
        if self.is_active(frame, id, value) {
            let vertex = self.vertex(frame, id, value);
            self.graph.add_edge(vertex, target, MOVE);
            self.exits.push(Exit { context: frame.context, function: id, operand, target });
            self.expose_if_vector(id, value, target);
        }
    }

    fn expose_if_vector(&mut self, id: FunctionId, value: Value, vertex: NodeIndex) {
        if !is_scalar_float(&self.activity.memory.program[id], value) {
            self.exposed.insert(vertex);
        }
    }

    fn add_function(&mut self, frame: &mut Frame, id: FunctionId) -> Option<()> {
        let memory = self.activity.memory;
        let (function, cfg) = (&memory.program[id], &memory.cfgs[id]);
        let loops = Loops::find(cfg);
        let loop_of = |data: &InstData| loops.as_ref().and_then(|loops| loops.of_block[data.block]);
        let mut costly = FxHashSet::default();
        for data in cfg.returning_insts(function).map(|inst| &function[inst]) {
            costly.extend(Growth::made_by(data).or(Growth::absorbed_by(data)).map(|growth| (growth, loop_of(data))));
        }
        for &param in &function.params {
            if self.is_active(frame, id, param) {
                let vertex = self.vertex(frame, id, param);
                self.entries.push((vertex, vertex));
            }
        }
        for inst in cfg.returning_insts(function) {
            let data = &function[inst];
            let node = |frame: &Frame, pointer: Value| memory.node(id, pointer).map(|node| frame.nodes[node]);
            match (&data.op, data.op.meaning()) {
                (Op::Load(_), _) => {
                    node(frame, data.args[0]).inspect(|&node| self.enter(frame, id, node, data.result()));
                }
                (Op::Store(_), _) => {
                    node(frame, data.args[1]).inspect(|&node| self.leave(frame, id, (inst, 0), node));
                }
                (Op::Return, _) => {
                    for index in 0..data.args.len() {
                        let target = self.result_vertex(frame, id, index);
                        self.leave(frame, id, (inst, index), target);
                    }
                }
                (_, Some(Meaning::Defined)) => self.add_call(frame, id, inst)?,
                (Op::AtomicAdd(_), _) | (_, Some(Meaning::BoxFloat)) => {
                    let pointer = *data.results.first().unwrap_or(&last_operand(data));
                    node(frame, pointer).inspect(|&node| self.leave(frame, id, (inst, 0), node));
                    self.exposed.extend(node(frame, pointer));
                }
                (_, Some(Meaning::Boxed | Meaning::Ruled | Meaning::TypedRule(_))) => {
                    self.add_unseen_call(frame, id, inst)
                }
                (_, Some(Meaning::Marker(Marker::Hidden | Marker::Matched))) => {
                    let vertex = self.vertex(frame, id, data.args[0]);
                    self.tested.push(vertex);
                }
                (op, _) if op.is_pure() || matches!(op, Op::Phi(_)) => {
                    let scales = |growth| loop_of(data).is_none() || costly.contains(&(growth, loop_of(data)));
                    self.add_operation(frame, id, data, Growth::ALL.map(scales));
                }
                _ => {}
            }
        }
        Some(())
    }

    /// The active floats among these values, and all memory that the pointers among them reach.
    fn reached(&mut self, frame: &mut Frame, id: FunctionId, values: &[Value]) -> Vec<NodeIndex> {
        let memory = self.activity.memory;
        let graph = &memory.sccs[memory.scc_of(id)].graph;
        let nodes = graph.reachable(values.iter().filter_map(|&value| memory.node(id, value)));
        let mut found: Vec<NodeIndex> = nodes.ones().map(|node| frame.nodes[node]).collect();
        self.exposed.extend(&found);
        for &value in values {
            if self.is_active(frame, id, value) {
                found.push(self.vertex(frame, id, value));
            }
        }
        found
    }

    fn add_unseen_call(&mut self, frame: &mut Frame, id: FunctionId, call: Inst) {
        let data = &self.activity.memory.program[id][call];
        let (operands, mut results) = (self.reached(frame, id, &data.args), self.reached(frame, id, &data.results));
        if let Some(rule) = RuleCall::of(&self.activity.memory.program[id], data) {
            let is_pointer = |&value: &Value| self.activity.memory.node(id, value).is_some();
            let written: Vec<Value> = rule.written().filter(is_pointer).collect();
            results.extend(self.reached(frame, id, &written));
            let outputs = results.iter().filter(|&&vertex| rule.effects.has_poles && self.graph[vertex].is_none());
            self.rule_outputs.extend(outputs.map(|&vertex| ((id, call), vertex)));
            self.rules.push((operands, results));
        } else if self.activity.open_world {
            let function = &self.activity.memory.program[id];
            self.dispatches |= data.op.meaning() != Some(&Meaning::Boxed)
                || matches!(BoxedCall::of(function, data), BoxedCall::Generic | BoxedCall::Builtin(_));
            self.outside.extend(operands.into_iter().chain(results));
        }
    }

    fn add_call(&mut self, frame: &mut Frame, id: FunctionId, call: Inst) -> Option<()> {
        let memory = self.activity.memory;
        let data = &memory.program[id][call];
        let Some(instance) = self.activity.instance(frame.instance, id).callee(call) else { return Some(()) };
        let callee = data.op.defined_callee().expect("a call of a defined function");
        let nodes = memory.call_nodes(id, call).map(|nodes| nodes.map(|node| frame.nodes[node]).collect::<Vec<_>>());
        let mut inner = match nodes {
            Some(nodes) if self.shared.is_some() => {
                self.exposed.extend(nodes);
                let context = match self.shared.as_ref()?.get(&instance) {
                    Some(&context) => context,
                    None => self.add_context(instance, callee, Vec::new())?.context,
                };
                self.shared.as_mut()?.insert(instance, context);
                self.contexts[frame.context].calls.push((id, call, context));
                return Some(());
            }
            Some(nodes) => Some(self.add_context(instance, callee, nodes)?),
            None => None,
        };
        let context = inner.as_ref().unwrap_or(frame).context;
        self.contexts[frame.context].calls.push((id, call, context));
        // Callers that share a context are not told what is packed.
        if self.shared.is_some() {
            return Some(());
        }
        for (position, &param) in memory.program[callee].params.iter().enumerate() {
            let target = self.vertex(inner.as_mut().unwrap_or(frame), callee, param);
            self.leave(frame, id, (call, position), target);
        }
        for (index, &result) in data.results.iter().enumerate() {
            let source = self.result_vertex(inner.as_mut().unwrap_or(frame), callee, index);
            self.enter(frame, id, source, result);
        }
        Some(())
    }

    /// `scales` says for each growth whether a product here may carry it.
    fn add_operation(&mut self, frame: &mut Frame, id: FunctionId, data: &InstData, scales: [bool; 2]) {
        let function = &self.activity.memory.program[id];
        let Some(&value) = data.results.first().filter(|&&value| self.is_active(frame, id, value)) else { return };
        let (result, math) = (self.vertex(frame, id, value), Math::of_op(&data.op));
        for (index, &arg) in Math::operands(function, data).iter().enumerate() {
            if !self.is_active(frame, id, arg) {
                continue;
            }
            let (operand, is_scalar) = (self.vertex(frame, id, arg), is_scalar_float(function, value));
            let length = |growth: Growth| {
                length(data, index, growth).filter(|&length| is_scalar && (length < PRODUCT || scales[growth as usize]))
            };
            let flattens = matches!(math, Some(Math::Exp | Math::Erfcx | Math::Sqrt));
            let edge = Edge {
                lengths: Growth::ALL.map(length),
                operand: Some(index),
                is_arithmetic: math.is_some(),
                flattens,
            };
            self.graph.add_edge(operand, result, edge);
            if is_scalar && arg == last_operand(data) && !is_positive(function, arg) {
                self.poles.extend(Growth::made_by(data).map(|growth| Pole { growth, result, operand }));
            }
            if is_scalar && arg == last_operand(data) {
                self.absorbed.extend(Growth::absorbed_by(data).map(|growth| (growth, operand)));
            }
        }
    }

    /// The vertices that may have a slope where they are zero.
    pub fn find_steep(&self) -> FixedBitSet {
        let mut steep = FixedBitSet::with_capacity(self.graph.node_count());
        let mut pending: Vec<NodeIndex> = self.graph.externals(Incoming).chain(self.exposed.iter().copied()).collect();
        while let Some(vertex) = pending.pop() {
            if !steep.put(vertex.index()) {
                pending.extend(self.graph.edges(vertex).filter(|edge| !edge.weight().flattens).map(|e| e.target()));
            }
        }
        steep
    }
}

/// What an infinity in the operand at `index` adds to the length of a path, if the result then has parts too.
fn length(data: &InstData, index: usize, growth: Growth) -> Option<u8> {
    use Math::*;
    match (Math::of_op(&data.op), index) {
        (Some(Negate), _) => Some(0),
        (Some(Add | Subtract), _) | (Some(MultiplyAdd), 2) => Some(1),
        (Some(Multiply | MultiplyAdd), _) | (Some(Divide), 0) => Some(PRODUCT),
        // A logarithm is `-Inf` at its pole, which a maximum discards. The magnitude of a reciprocal has a kink.
        (Some(Abs | Minimum), _) if growth == Growth::Logarithmic => Some(1),
        (Some(_), _) => None,
        (None, _) => {
            let is_move =
                matches!(data.op, Op::Phi(_) | Op::Select(_) | Op::Freeze | Op::Cast(LLVMFPExt | LLVMFPTrunc));
            let is_surrogate = index == 1 && data.op.meaning() == Some(&Meaning::Marker(Marker::Graft));
            (is_move || is_surrogate).then_some(0)
        }
    }
}
