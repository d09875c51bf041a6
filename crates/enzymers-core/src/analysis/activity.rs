//! Activity analysis: which floats have derivatives, and which objects need shadows.
//!
//! # Method
//!
//! A float is *active* if it may depend on an active argument. That is forward reachability in the [flow
//! graph](super::flow), whose vertices are the floats and the nodes of the [points-to graph](super::memory). In the
//! terms of the literature this finds what is *varied*. It does not ask whether a value is *useful*, that is, whether
//! it reaches a result.
//!
//! ```text
//! function f(x, c, buffer)       x is an active float; c and buffer are constants
//! *  p = fmul x, c
//!    q = fmul c, c
//!    store p, buffer             the floats of buffer's node are active, so buffer needs a shadow
//! *  r = load buffer
//! ```
//!
//! The analysis is context-sensitive. An SCC of the call graph has one *instance* for each set of active interface
//! vertices that it is called with, and each instance is differentiated separately. An instance also knows, from
//! [`LaterWrites`], which of its loads still read the same when the reverse sweep runs.
//!
//! # Invariants
//!
//! - A node is active or constant as a whole, so a derivative does not test activity at run time.
//! - A constant object in a node that has shadows gets a temporary shadow for the length of the call. This is how a
//!   value keeps its derivative on its way through a buffer in a `Const` argument.
//! - An object that points to an object with a shadow has a shadow itself, unless it is a constant that is only read,
//!   and the shadows of its contents are [looked up](super::lookups).
//! - Either the derivative is [open-world](Activity::open_world), or no active data is within reach of code that the
//!   analysis does not see.

use cranelift_entity::{EntitySet, PrimaryMap, entity_impl};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::lookups::find_mirrored_containers;
use super::{
    BoxedCall, FloatBits, Memory, RuleCall,
    effects::{Effects, Writes},
    flow::{DISPATCH, Flow, Property, node_vertex},
    later_writes::LaterWrites,
};
use crate::{
    facts::FLOAT_FREE,
    ir::{Callee, FunctionId, Inst, Meaning, Op, Value},
    llvm::Position,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstanceId(u32);
entity_impl!(InstanceId, "instance");

/// What the caller of a derivative supplies.
pub struct Seeds {
    /// For each parameter of the root, whether it comes with a tangent or a shadow.
    pub params: Vec<bool>,
    /// Whether the derivatives of the results are wanted.
    pub results: bool,
    /// Whether unknown code may run between the two sweeps, as in split mode, and overwrite the arguments.
    pub interrupted: bool,
    /// Whether the caller is an open-world derivative. Its mutable constants have shadows, so this one must use them
    /// too.
    pub open_world: bool,
    /// Whether rounding errors are tracked. They arise in constants too, so every inexact result is then active.
    pub rounding: bool,
    /// Whether calls with rules use their reverse rules. Otherwise they use their forward rules.
    pub reverse: bool,
}

struct InstanceData {
    scc: usize,
    active: FixedBitSet,
    /// The callee's instance, for each call that needs a derivative.
    callees: FxHashMap<(FunctionId, Inst), InstanceId>,
    /// What any caller may write between this instance's return and its reverse sweep.
    written_later: Writes,
    repeatable_loads: FxHashMap<FunctionId, EntitySet<Inst>>,
    /// For each call with a rule, which operands may change before the reverse sweep.
    overwritten: FxHashMap<(FunctionId, Inst), Vec<bool>>,
}

pub struct Activity<'a> {
    pub memory: &'a Memory<'a>,
    effects: Effects<'a>,
    flows: Vec<Flow>,
    bits: PrimaryMap<FunctionId, FloatBits>,
    instances: PrimaryMap<InstanceId, InstanceData>,
    /// Whether unknown code may reach active data. Then all mutable constants have shadows, and calls by run-time
    /// dispatch are differentiated.
    pub open_world: bool,
    /// Whether code without a derivative may get or return an object with floats. The object can then change in ways
    /// that its shadow does not follow.
    pub shadows_may_lag: bool,
}

impl<'a> Activity<'a> {
    pub const ROOT: InstanceId = InstanceId(0);

    pub fn analyse(memory: &'a Memory<'a>, root: FunctionId, seeds: &Seeds) -> Self {
        Self::run(memory, root, seeds, false)
    }

    /// Also gives an instance to each *predicate*: a callee that compares active floats, and needs no derivative.
    pub fn with_predicates(memory: &'a Memory<'a>, root: FunctionId, seeds: &Seeds) -> Self {
        Self::run(memory, root, seeds, true)
    }

    fn run(memory: &'a Memory<'a>, root: FunctionId, seeds: &Seeds, has_predicates: bool) -> Self {
        let bits = memory.program.values().map(FloatBits::find).collect();
        let flows = Flow::build_all(memory, &bits, seeds, |scc| find_mirrored_containers(memory, scc, root));
        let (effects, instances) = (Effects::analyse(memory), PrimaryMap::new());
        let mut activity = Self { memory, effects, flows, bits, instances, open_world: false, shadows_may_lag: false };
        let scc = memory.scc_of(root);
        let mut active = activity.root_activity(root, seeds);
        if activity.open_world {
            // Any container may now hold an active object, whose shadow only that container's shadow leads to.
            activity.flows = Flow::build_all(memory, &activity.bits, seeds, |scc| (0..scc.graph.nodes.len()).collect());
            active = activity.root_activity(root, seeds);
        }
        activity.shadows_may_lag = activity.open_world || memory.program.keys().any(|id| shares_objects(memory, id));
        activity.add_instance(scc, active);
        if seeds.interrupted {
            activity.instances[Self::ROOT].written_later = Writes::everything(memory.sccs[scc].interface);
        }
        activity.find_instances(has_predicates);
        activity
    }

    fn root_activity(&mut self, root: FunctionId, seeds: &Seeds) -> FixedBitSet {
        let (memory, function, scc) = (self.memory, &self.memory.program[root], self.memory.scc_of(root));
        let flow = &self.flows[scc];
        let exposed = |node| node_vertex(node, Property::Exposed);
        let (mut sources, mut constants) =
            (Vec::new(), Vec::from_iter(memory.sccs[scc].globals.values().map(|cell| cell.node)));
        for (&param, &seeded) in function.params.iter().zip(&seeds.params) {
            match memory.node(root, param) {
                node if seeded => sources.push(node.map_or(flow.value_vertex(root, param), exposed)),
                // A struct that is passed by reference is a private copy, so only the objects in it count as constants.
                Some(node) if !memory.sccs[scc].graph.nodes[node].escapes => {
                    constants.extend(memory.sccs[scc].graph.nodes[node].fields.values().map(|cell| cell.node));
                }
                node => constants.extend(node),
            }
        }
        let has_derivative = |&index: &usize| function.result_types[index].scalar().int_width().is_none();
        for index in (0..function.result_types.len()).filter(|_| seeds.results).filter(has_derivative) {
            sources.push(memory.result_node(root, index).map_or(flow.result_vertex(root, index), exposed));
        }
        let active = flow.reach(sources.iter().copied());
        // Two constants with different nodes may be one object at run time. If one has a shadow and one may be
        // written, a load through the other must see the derivative too, so all of them need shadows.
        let some_shadowed = constants.iter().any(|&node| active[node_vertex(node, Property::ReachesShadowed)]);
        let dispatches_active = flow.dynamic && (active[DISPATCH] || seeds.rounding);
        self.open_world =
            seeds.open_world || dispatches_active || some_shadowed && self.effects.of_scc[scc].touch_outside();
        if !self.open_world {
            return active;
        }
        flow.reach(sources.into_iter().chain(constants.into_iter().map(exposed)).chain([DISPATCH]))
    }

    fn add_instance(&mut self, scc: usize, active: FixedBitSet) -> InstanceId {
        let (callees, written_later, repeatable_loads, overwritten) = Default::default();
        self.instances.push(InstanceData { scc, active, callees, written_later, repeatable_loads, overwritten })
    }

    /// Visits callers before callees, so that an instance knows what all its callers write later.
    fn find_instances(&mut self, has_predicates: bool) {
        let (memory, later_writes) = (self.memory, LaterWrites::analyse(self.memory, &self.effects));
        let mut known: FxHashMap<(usize, FixedBitSet), InstanceId> = FxHashMap::default();
        let mut pending = std::collections::BinaryHeap::from([(self.instances[Self::ROOT].scc, Self::ROOT)]);
        while let Some((scc, instance)) = pending.pop() {
            for &id in &memory.sccs[scc].members {
                let (mut repeatable, mut calls, mut rules) = (EntitySet::new(), Vec::new(), Vec::new());
                later_writes.visit(&self.effects, id, &self.instances[instance].written_later, |inst, writes| {
                    if writes.spare(inst) {
                        repeatable.insert(inst);
                    } else if let Some(callee) = memory.program[id][inst].op.defined_callee() {
                        calls.push((inst, memory.scc_of(callee), writes.seen_by_callee(inst)));
                    } else if let Some(rule) = RuleCall::of(&memory.program[id], &memory.program[id][inst]) {
                        rules.push(((id, inst), writes.overwritten_operands(&rule)));
                    }
                });
                self.instances[instance].overwritten.extend(rules);
                self.instances[instance].repeatable_loads.insert(id, repeatable);
                for (call, callee_scc, written_later) in calls {
                    let callee = match self.flows[scc].calls.get(&(id, call)) {
                        None => instance,
                        Some(_) if !self.needs_instance(instance, id, call, has_predicates) => continue,
                        Some(shared) => {
                            let active = &self.instances[instance].active;
                            let context: FixedBitSet =
                                (0..shared.len()).filter(|&position| active[shared[position]]).collect();
                            *known.entry((callee_scc, context)).or_insert_with_key(|(_, context)| {
                                let flow = &self.flows[callee_scc];
                                let callee = self.add_instance(
                                    callee_scc,
                                    flow.reach(context.ones().map(|position| flow.interface[position])),
                                );
                                pending.push((callee_scc, callee));
                                callee
                            })
                        }
                    };
                    self.instances[callee].written_later.extend(&written_later);
                    self.instances[instance].callees.insert((id, call), callee);
                }
            }
        }
    }

    /// Whether a call must go to the callee's derivative. If not, the original function is called.
    pub fn needs_derivative(&self, instance: InstanceId, id: FunctionId, call: Inst) -> bool {
        !self.flows[self.memory.scc_of(id)].calls.contains_key(&(id, call))
            || self.needs_instance(instance, id, call, false)
    }

    fn needs_instance(&self, instance: InstanceId, id: FunctionId, call: Inst, has_predicates: bool) -> bool {
        let (view, data) = (self.instance(instance, id), &self.memory.program[id][call]);
        let callee_scc = self.memory.scc_of(data.op.defined_callee().expect("a call of a defined function"));
        let callee = &self.flows[callee_scc];
        let nodes: Vec<usize> = self.memory.call_nodes(id, call).into_iter().flatten().collect();
        let shadowed = |node: &usize| view.data.active[node_vertex(*node, Property::ReachesShadowed)];
        (callee.dynamic || callee.observed) && self.open_world
            || callee.refuses
            || callee.self_activating
            || data.results.iter().any(|&result| view.has_shadow(result))
            || self.effects.of_scc[callee_scc].nodes().filter_map(|node| nodes.get(node)).any(shadowed)
            || (callee.checks_activity || has_predicates && callee.compares)
                && (nodes.iter().any(shadowed) || data.args.iter().any(|&arg| view.is_active(arg)))
    }

    pub fn instance(&self, instance: InstanceId, function: FunctionId) -> Instance<'_> {
        let data = &self.instances[instance];
        let bits = &self.bits[function];
        Instance { memory: self.memory, flow: &self.flows[data.scc], data, function, bits }
    }

    /// What may be written in the objects that a parameter of the root points to, directly or not: first whether
    /// floats, and then whether sizes or pointers. The parameter's own memory does not count.
    pub fn writes_behind(&self, root: FunctionId, param: Value) -> (bool, bool) {
        let graph = &self.memory.sccs[self.memory.scc_of(root)].graph;
        let children = self.memory.node(root, param).into_iter().flat_map(|node| graph.nodes[node].fields.values());
        let (floats, structure) = self.writes_from(root, children.map(|cell| cell.node));
        (floats, structure || self.flows[self.memory.scc_of(root)].dynamic)
    }

    /// Like [`Self::writes_behind`], for the constant object with this index and all that it reaches. Writes by
    /// run-time dispatch do not count.
    pub fn writes_in_constant(&self, root: FunctionId, index: usize) -> (bool, bool) {
        self.writes_from(root, self.memory.sccs[self.memory.scc_of(root)].globals.get(&index).map(|cell| cell.node))
    }

    fn writes_from(&self, root: FunctionId, nodes: impl IntoIterator<Item = usize>) -> (bool, bool) {
        let scc = self.memory.scc_of(root);
        let (reached, writes) = (self.memory.sccs[scc].graph.reachable(nodes), &self.effects.of_scc[scc]);
        let any = |touches: fn(&Writes, usize) -> bool| reached.ones().any(|node| touches(writes, node));
        (any(Writes::touch_old_floats), any(Writes::touch_structure))
    }
}

/// Whether a function passes objects that may reach floats to inactive code, or gets them from it.
fn shares_objects(memory: &Memory, id: FunctionId) -> bool {
    let function = &memory.program[id];
    memory.cfgs[id].returning_insts(function).map(|inst| &function[inst]).any(|data| {
        let is_inactive = match (&data.op, data.op.meaning()) {
            (Op::Call(call), Some(Meaning::Inactive)) => {
                !matches!(call.callee, Callee::External(callee) if callee.has_attribute(Position::Function, FLOAT_FREE))
            }
            (_, Some(Meaning::Boxed)) => {
                matches!(BoxedCall::of(function, data), BoxedCall::Inactive | BoxedCall::Watched)
            }
            _ => false,
        };
        is_inactive && data.args.iter().chain(&data.results).any(|&value| memory.node(id, value).is_some())
    })
}

/// The activity of one function in one instance.
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    memory: &'a Memory<'a>,
    flow: &'a Flow,
    data: &'a InstanceData,
    pub function: FunctionId,
    pub bits: &'a FloatBits,
}

impl Instance<'_> {
    fn holds(&self, pointer: Value, property: Property) -> bool {
        self.memory.node(self.function, pointer).is_some_and(|node| self.data.active[node_vertex(node, property)])
    }

    /// Whether a float has a tangent, or an integer holds bits of such a float's significand.
    pub fn is_active(&self, value: Value) -> bool {
        self.data.active[self.flow.value_vertex(self.function, value)]
    }

    /// Whether code outside the function's own SCC may reach what a pointer points to.
    pub fn escapes(&self, pointer: Value) -> bool {
        let scc = &self.memory.sccs[self.data.scc];
        let is_shared = |node: usize| node < scc.interface || scc.graph.nodes[node].escapes;
        self.memory.node(self.function, pointer).is_some_and(is_shared)
    }

    pub fn is_shadowed(&self, pointer: Value) -> bool {
        self.holds(pointer, Property::Shadowed)
    }

    /// Whether a value comes with a tangent or a shadow.
    pub fn has_shadow(&self, value: Value) -> bool {
        self.is_shadowed(value) || self.is_active(value) && self.memory.program[self.function].ty(value).is_float()
    }

    pub fn result_has_shadow(&self, index: usize) -> bool {
        let node = self.memory.result_node(self.function, index);
        self.data.active
            [node.map_or(self.flow.result_vertex(self.function, index), |node| node_vertex(node, Property::Shadowed))]
    }

    /// Whether the floats that a pointer points to have derivatives.
    pub fn holds_active_floats(&self, pointer: Value) -> bool {
        self.holds(pointer, Property::Floats)
    }

    /// Whether active floats are loaded or stored in a pointer's node, in this function or in another.
    pub fn accesses_active_floats(&self, pointer: Value) -> bool {
        self.holds(pointer, Property::Accessed)
    }

    /// The callee's instance, if the call needs a derivative.
    pub fn callee(&self, call: Inst) -> Option<InstanceId> {
        self.data.callees.get(&(self.function, call)).copied()
    }

    /// Whether an operand of a call with a rule may change before the reverse sweep.
    pub fn is_overwritten(&self, call: Inst, operand: usize) -> bool {
        self.data.overwritten.get(&(self.function, call)).is_none_or(|flags| flags[operand])
    }

    /// Whether the reverse sweep may repeat a load, because nothing overwrites its memory in between.
    pub fn is_repeatable(&self, load: Inst) -> bool {
        self.data.repeatable_loads[&self.function].contains(load)
    }
}
