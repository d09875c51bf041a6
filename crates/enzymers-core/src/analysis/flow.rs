//! The flow graph of [activity analysis](super::activity), in which a vertex is active if an active vertex reaches it.
//!
//! There is one graph for each SCC of the call graph. It has a vertex for each value, and one for each
//! [`Property`] of each node of the points-to graph. Instructions add edges:
//!
//! ```text
//! r = fmul a, b        a -> r,  b -> r
//! store r, p           r -> Floats(p) -> Accessed(p) -> Shadowed(p)
//! s = load q           Floats(q) -> s,  Floats(q) -> Accessed(q)
//! ```
//!
//! The points-to graph adds more: `Exposed` goes from an object to those that it points to, and `ReachesShadowed` to
//! those that point to it. So does `Shadowed`, unless the shadow can be [looked up](super::lookups) instead.
//!
//! Calls use summary edges, as in interprocedural slicing. Callees are built first, and the paths between the interface
//! vertices of each are recorded. A call then adds those paths between its own arguments, results and nodes, so
//! activity at one call site does not leak into another.
//!
//! The graph does not depend on which arguments are active. Each instance is one [search](Flow::reach) in it.

use cranelift_entity::PrimaryMap;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{BoxedCall, FloatBits, Memory, RuleCall, Seeds, is_bit_cast, memory::Scc};
use crate::{
    facts::ObjectKind,
    ir::{Function, FunctionId, Inst, Marker, Math, Meaning, Op, Value, published_addresses},
    llvm::Opcode::*,
};

/// What may hold of a node of the points-to graph.
#[derive(Clone, Copy)]
pub enum Property {
    /// Its floats have derivatives.
    Floats,
    /// Its floats have derivatives, and some of them are loaded or stored.
    Accessed,
    /// Its objects have shadows.
    Shadowed,
    /// It is `Shadowed`, or points to such a node, directly or not.
    ReachesShadowed,
    /// Any float that it reaches may be active, so it and all that it points to have active floats and shadows. This
    /// holds for a `Duplicated` argument, and for what unknown code may write.
    Exposed,
}

const PROPERTIES: usize = 5;

/// The vertex that is always active.
pub const ALWAYS: usize = 0;
/// The vertex that is active if code that is chosen at run time could reach active data.
pub const DISPATCH: usize = 1;

pub fn node_vertex(node: usize, property: Property) -> usize {
    DISPATCH + 1 + node * PROPERTIES + property as usize
}

/// Whether no write by `call` to this argument can be read later. That is so for an immutable constant, and for a box
/// without pointers that was made for the call.
fn is_passed_by_value(function: &Function, call: Inst, object: Value) -> bool {
    let Some(definition) = function.definition(object) else { return false };
    let only_initialises = |inst: Inst| {
        let data = &function[inst];
        let is_used = data.args.iter().any(|&arg| function.base_pointer(arg) == object);
        match data.op {
            Op::Offset { .. } | Op::Cast(LLVMAddrSpaceCast) => true,
            Op::Store(_) if !function.ty(data.args[0]).is_pointer() => true,
            _ => inst == call || !is_used,
        }
    };
    match definition.op.meaning() {
        Some(Meaning::BoxFloat) => true,
        Some(Meaning::Allocate) => {
            definition.block == function[call].block && function.all_insts().all(only_initialises)
        }
        _ => function.as_object(object).is_some_and(|constant| constant.kind == ObjectKind::Frozen),
    }
}

/// Whether an instruction may give objects that other code can reach too.
fn returns_foreign_objects(op: &Op) -> bool {
    matches!(
        op.meaning(),
        Some(
            Meaning::Boxed
                | Meaning::TypedRule(_)
                | Meaning::Inactive
                | Meaning::Unknown(_)
                | Meaning::Marker(Marker::Foreign)
        )
    )
}

pub struct Flow {
    edges: Vec<Vec<u32>>,
    /// For each function, the first vertex of its values and the first vertex of its results.
    starts: FxHashMap<FunctionId, (usize, usize)>,
    /// The vertices that callers share.
    pub interface: Vec<usize>,
    /// The summary edges: paths between interface vertices, as pairs of positions in `interface`.
    summary: Vec<(usize, usize)>,
    /// For a call to another SCC: this SCC's vertex for each of that SCC's interface.
    pub calls: FxHashMap<(FunctionId, Inst), Vec<usize>>,
    /// The SCC or a callee has a call by run-time dispatch.
    pub dynamic: bool,
    /// The SCC or a callee has a call that goes to the Julia runtime in an open-world derivative.
    pub observed: bool,
    /// The SCC or a callee throws a refusal even if nothing is active.
    pub refuses: bool,
    /// The SCC or a callee has an instruction that is refused or handed to Julia if its input is active. So it
    /// needs a derivative whenever it is given active data, even if it returns and writes none.
    pub checks_activity: bool,
    /// Whether it compares floats.
    pub compares: bool,
    /// The SCC or a callee accesses active floats even if nothing active is passed in.
    pub self_activating: bool,
    /// Whether calls get their reverse rules or their forward rules.
    rules_reverse: Option<bool>,
}

impl Flow {
    /// The flows of all SCCs. `mirrored` gives the nodes of one that need a shadow if a node that they point to has one.
    pub fn build_all(
        memory: &Memory,
        bits: &PrimaryMap<FunctionId, FloatBits>,
        seeds: &Seeds,
        mirrored: impl Fn(&Scc) -> FixedBitSet,
    ) -> Vec<Self> {
        let mut flows = Vec::new();
        for scc in &memory.sccs {
            flows.push(Self::build(memory, &flows, bits, seeds, &mirrored(scc)));
        }
        flows
    }

    /// `callees` has the flows of all earlier SCCs. With `seeds.rounding`, every inexact result is active.
    fn build(
        memory: &Memory,
        callees: &[Flow],
        bits: &PrimaryMap<FunctionId, FloatBits>,
        seeds: &Seeds,
        mirrored: &FixedBitSet,
    ) -> Self {
        let scc = &memory.sccs[callees.len()];
        let mut interface: Vec<usize> = (0..node_vertex(scc.interface, Property::Floats)).collect();
        let mut count = node_vertex(scc.graph.nodes.len(), Property::Floats);
        let mut starts = FxHashMap::default();
        for &id in &scc.members {
            let function = &memory.program[id];
            let results = count + function.values.len();
            starts.insert(id, (count, results));
            interface.extend(function.params.iter().map(|param| count + param.as_u32() as usize));
            count = results + function.result_types.len();
            interface.extend(results..count);
        }
        let (edges, summary, calls) = (vec![Vec::new(); count], Vec::new(), FxHashMap::default());
        let mut flow = Self {
            edges,
            starts,
            interface,
            summary,
            calls,
            dynamic: false,
            observed: false,
            refuses: false,
            checks_activity: false,
            compares: false,
            self_activating: false,
            rules_reverse: (!seeds.rounding).then_some(seeds.reverse),
        };
        for (node, data) in scc.graph.nodes.iter().enumerate() {
            let vertex = |property| node_vertex(node, property);
            flow.add(vertex(Property::Accessed), vertex(Property::Shadowed));
            flow.add(vertex(Property::Exposed), vertex(Property::Floats));
            flow.add(vertex(Property::Exposed), vertex(Property::Shadowed));
            flow.add(vertex(Property::Shadowed), vertex(Property::ReachesShadowed));
            for child in data.fields.values() {
                if mirrored[node] {
                    flow.add(node_vertex(child.node, Property::Shadowed), vertex(Property::Shadowed));
                }
                flow.add(node_vertex(child.node, Property::ReachesShadowed), vertex(Property::ReachesShadowed));
                flow.add(vertex(Property::Exposed), node_vertex(child.node, Property::Exposed));
            }
        }
        for &id in &scc.members {
            for inst in memory.cfgs[id].returning_insts(&memory.program[id]) {
                flow.visit(memory, callees, &bits[id], id, inst);
                let data = &memory.program[id][inst];
                if seeds.rounding
                    && (Math::of_op(&data.op).is_some_and(|math| math.rounding() > 0.0)
                        || matches!(data.op, Op::Cast(LLVMFPTrunc)))
                {
                    flow.add(ALWAYS, flow.value_vertex(id, data.result()));
                }
            }
        }
        let unprompted = flow.reach([]);
        flow.self_activating |=
            (0..scc.graph.nodes.len()).any(|node| unprompted[node_vertex(node, Property::Accessed)]);
        flow.summarise();
        flow
    }

    pub fn value_vertex(&self, function: FunctionId, value: Value) -> usize {
        self.starts[&function].0 + value.as_u32() as usize
    }

    pub fn result_vertex(&self, function: FunctionId, index: usize) -> usize {
        self.starts[&function].1 + index
    }

    /// The vertices that `sources` or [`ALWAYS`] reach.
    pub fn reach(&self, sources: impl IntoIterator<Item = usize>) -> FixedBitSet {
        let mut reached = FixedBitSet::with_capacity(self.edges.len());
        let mut pending: Vec<usize> = sources.into_iter().chain([ALWAYS]).collect();
        while let Some(vertex) = pending.pop() {
            if !reached.put(vertex) {
                pending.extend(self.edges[vertex].iter().map(|&next| next as usize));
            }
        }
        reached
    }

    fn add(&mut self, from: usize, to: usize) {
        self.edges[from].push(to as u32);
    }

    fn new_vertex(&mut self) -> usize {
        self.edges.push(Vec::new());
        self.edges.len() - 1
    }

    /// Finds the paths between interface vertices that pass no third one.
    fn summarise(&mut self) {
        let positions: FxHashMap<usize, usize> =
            self.interface.iter().enumerate().map(|(position, &vertex)| (vertex, position)).collect();
        let mut visitor = vec![usize::MAX; self.edges.len()];
        for (from, &start) in self.interface.iter().enumerate() {
            let mut pending = self.edges[start].clone();
            visitor[start] = from;
            while let Some(vertex) = pending.pop().map(|vertex| vertex as usize) {
                if std::mem::replace(&mut visitor[vertex], from) != from {
                    match positions.get(&vertex) {
                        Some(&to) => self.summary.push((from, to)),
                        None => pending.extend(&self.edges[vertex]),
                    }
                }
            }
        }
    }

    fn access(&mut self, node: usize) {
        self.add(node_vertex(node, Property::Floats), node_vertex(node, Property::Accessed));
    }

    fn visit(&mut self, memory: &Memory, callees: &[Flow], bits: &FloatBits, id: FunctionId, inst: Inst) {
        let function = &memory.program[id];
        let data = &function[inst];
        let args = &data.args;
        let start = self.starts[&id].0;
        let vertex = |value: Value| start + value.as_u32() as usize;
        let is_float = |value: Value| function.ty(value).is_float();
        let carries = |value: Value| is_float(value) || bits.holds_significand(value);
        self.compares |= matches!(data.op, Op::CompareFloats(..));
        self.checks_activity |= is_bit_cast(data) || published_addresses(function, data).next().is_some();
        if returns_foreign_objects(&data.op) {
            for node in data.results.iter().filter_map(|&result| memory.node(id, result)) {
                self.add(node_vertex(node, Property::ReachesShadowed), DISPATCH);
            }
        }
        match (&data.op, data.op.meaning()) {
            (Op::Load(_), _) if is_float(data.result()) => {
                if let Some(node) = memory.node(id, args[0]) {
                    self.add(node_vertex(node, Property::Floats), vertex(data.result()));
                    self.access(node);
                }
            }
            (Op::Store(_) | Op::AtomicAdd(_), _) | (_, Some(Meaning::BoxFloat)) if is_float(args[0]) => {
                match memory.node(id, args.get(1).copied().unwrap_or_else(|| data.result())) {
                    Some(node) => {
                        self.add(vertex(args[0]), node_vertex(node, Property::Floats));
                        self.access(node);
                    }
                    None => self.checks_activity = true,
                }
            }
            // An address from an integer may point to anything. Its floats count as active, so that an access to them
            // is refused and does not silently give zero.
            (Op::Cast(LLVMIntToPtr), _) => {
                if let Some(node) = memory.node(id, data.result()) {
                    self.add(ALWAYS, node_vertex(node, Property::Floats));
                }
            }
            (Op::Return, _) => {
                for (index, &arg) in args.iter().enumerate().filter(|(_, arg)| is_float(**arg)) {
                    self.add(vertex(arg), self.result_vertex(id, index));
                }
            }
            (_, Some(Meaning::Defined)) => self.visit_call(memory, callees, id, inst),
            (_, Some(Meaning::Boxed)) => self.visit_boxed_call(memory, id, inst),
            (_, Some(Meaning::TypedRule(_))) => self.visit_rule_call(memory, id, inst),
            (_, Some(Meaning::Ruled)) => self.visit_ruled_call(memory, id, inst),
            (
                _,
                Some(
                    Meaning::Release(_)
                    | Meaning::Marker(Marker::HasDerivative | Marker::RanksFirstHigher | Marker::ObjectAddress),
                ),
            ) => self.checks_activity = true,
            (Op::Opaque(_), _)
            | (_, Some(Meaning::Unknown(_) | Meaning::Marker(Marker::Untyped | Marker::Throws | Marker::Hidden))) => {
                self.checks_activity = true
            }
            (_, Some(Meaning::Marker(marker))) if marker.report().is_some() => self.checks_activity = true,
            _ if super::has_outside_effects(data) => self.observed = true,
            (_, Some(Meaning::Marker(Marker::Graft))) => self.add(vertex(args[1]), vertex(data.result())),
            (_, Some(&Meaning::Shuffle(position))) => self.add(vertex(args[position]), vertex(data.result())),
            (_, Some(Meaning::Math(math))) if math.is_flat() => {}
            (Op::Cast(LLVMSIToFP | LLVMUIToFP), _) | (_, Some(Meaning::Marker(Marker::Cut))) => {}
            (op, _) if op.is_pure() || matches!(op, Op::Phi(_)) => {
                for &result in data.results.iter().filter(|&&result| carries(result)) {
                    for &arg in args.iter().filter(|&&arg| carries(arg)) {
                        self.add(vertex(arg), vertex(result));
                    }
                }
            }
            _ => {}
        }
    }

    fn visit_boxed_call(&mut self, memory: &Memory, id: FunctionId, inst: Inst) {
        let data = &memory.program[id][inst];
        let nodes = |values: &[Value]| values.iter().filter_map(|&value| memory.node(id, value)).collect::<Vec<_>>();
        let call = BoxedCall::of(&memory.program[id], data);
        let trigger = match call {
            BoxedCall::Inactive | BoxedCall::Inspecting => return,
            BoxedCall::Observed => return self.observed = true,
            BoxedCall::Refusing => return self.refuses = true,
            BoxedCall::Generic | BoxedCall::Builtin(_) => DISPATCH,
            BoxedCall::Rule(_) => return self.visit_rule_call(memory, id, inst),
            BoxedCall::Watched => self.new_vertex(),
        };
        self.dynamic |= trigger == DISPATCH;
        self.observed |= call == BoxedCall::Watched;
        self.checks_activity = true;
        for &arg in &data.args {
            let Some(node) = memory.node(id, arg) else { continue };
            let is_read_only = call == BoxedCall::Watched && is_passed_by_value(&memory.program[id], inst, arg);
            let (shadowed, exposed) =
                (node_vertex(node, Property::ReachesShadowed), node_vertex(node, Property::Exposed));
            self.add(shadowed, trigger);
            self.add(if is_read_only { shadowed } else { trigger }, exposed);
        }
        for node in nodes(&data.results) {
            self.add(trigger, node_vertex(node, Property::Exposed));
        }
    }

    /// An operand of a Julia rule is active as a whole. The result and all that the call may write are active once any
    /// operand is.
    fn visit_rule_call(&mut self, memory: &Memory, id: FunctionId, inst: Inst) {
        let (function, trigger) = (&memory.program[id], self.new_vertex());
        let RuleCall { effects, operands } = RuleCall::of(function, &function[inst]).expect("a call with a rule");
        self.checks_activity = true;
        if effects.is_source {
            self.add(ALWAYS, trigger);
            self.self_activating = true;
        }
        for (position, leaves) in operands.into_iter().enumerate() {
            let operand = self.new_vertex();
            self.add(operand, trigger);
            let is_read_only = effects.only_reads(position)
                || self.rules_reverse.is_some_and(|reverse| effects.wants_constant(position, reverse));
            for &leaf in leaves {
                if let Some(node) = memory.node(id, leaf) {
                    let is_unchanged = is_read_only || is_passed_by_value(function, inst, leaf);
                    self.add(node_vertex(node, Property::ReachesShadowed), operand);
                    self.add(if is_unchanged { operand } else { trigger }, node_vertex(node, Property::Exposed));
                } else if function.ty(leaf).is_float() {
                    self.add(self.value_vertex(id, leaf), operand);
                }
            }
        }
        for &result in &function[inst].results {
            if let Some(node) = memory.node(id, result) {
                self.add(trigger, node_vertex(node, Property::Exposed));
            } else if function.ty(result).is_float() {
                self.add(trigger, self.value_vertex(id, result));
            }
        }
    }

    /// A registered rule takes all of its arguments as active, once one of them is.
    fn visit_ruled_call(&mut self, memory: &Memory, id: FunctionId, inst: Inst) {
        let (function, trigger) = (&memory.program[id], self.new_vertex());
        let data = &function[inst];
        self.checks_activity = true;
        for &value in data.args.iter().chain(&data.results) {
            let (vertex, is_argument) = (self.value_vertex(id, value), data.args.contains(&value));
            match memory.node(id, value) {
                Some(node) => {
                    self.add(node_vertex(node, Property::Floats), trigger);
                    self.add(node_vertex(node, Property::ReachesShadowed), trigger);
                    self.add(trigger, node_vertex(node, Property::Exposed));
                    self.access(node);
                }
                None if !function.ty(value).is_float() => {}
                None if is_argument => self.add(vertex, trigger),
                None => self.add(trigger, vertex),
            }
        }
    }

    fn visit_call(&mut self, memory: &Memory, callees: &[Flow], id: FunctionId, inst: Inst) {
        let (function, data) = (&memory.program[id], &memory.program[id][inst]);
        let callee = data.op.defined_callee().expect("a call of a defined function");
        let flow = callees.get(memory.scc_of(callee));
        // The callee's vertices for parameters and results, in this SCC's terms.
        let mut renamed: FxHashMap<usize, usize> = FxHashMap::default();
        if let (Some(flow), Some(nodes)) = (flow, memory.call_nodes(id, inst)) {
            let nodes = nodes
                .flat_map(|node| (0..PROPERTIES).map(move |property| node_vertex(node, Property::Floats) + property));
            let mut shared: Vec<usize> = [ALWAYS, DISPATCH].into_iter().chain(nodes).collect();
            for &vertex in &flow.interface[shared.len()..] {
                shared.push(self.new_vertex());
                renamed.insert(vertex, shared[shared.len() - 1]);
            }
            for &(from, to) in &flow.summary {
                self.add(shared[from], shared[to]);
            }
            self.calls.insert((id, inst), shared);
            self.dynamic |= flow.dynamic;
            self.observed |= flow.observed;
            self.refuses |= flow.refuses;
            self.checks_activity |= flow.checks_activity;
            self.compares |= flow.compares;
            self.self_activating |= flow.self_activating;
        }
        let rename = |vertex: usize| renamed.get(&vertex).copied().unwrap_or(vertex);
        for (&arg, &param) in data.args.iter().zip(&memory.program[callee].params) {
            if function.ty(arg).is_float() {
                self.add(self.value_vertex(id, arg), rename(flow.unwrap_or(self).value_vertex(callee, param)));
            }
        }
        for (index, &result) in data.results.iter().enumerate() {
            self.add(rename(flow.unwrap_or(self).result_vertex(callee, index)), self.value_vertex(id, result));
        }
    }
}
