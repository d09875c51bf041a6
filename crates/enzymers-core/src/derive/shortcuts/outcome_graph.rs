//! The graph along which the [outcome](super::outcomes) of an exact test travels.
//!
//! Each integer that depends on outcomes either rises or falls with matches. So at the points nearby, where there are none, a
//! truth value that rises is false:
//!
//! ```text
//! t = fcmp.oeq x, 0           rises
//! store (w | t << k), p       so does what is loaded from the node of p
//! c = icmp.ne (load p), -1    falls, so a branch on c has its general side first
//! ```
//!
//! An edge keeps or reverses the direction. A box moves with the integer in it, and a float by its magnitude. Both are only
//! followed where they are moved. The graph is not context-sensitive.

use cranelift_entity::SecondaryMap;
use petgraph::{
    Direction::Incoming,
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, EdgeRef, Reversed},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    conditions::{ExactTests, leaves, parts},
    is_piecewise_constant, is_scalar_float,
    outcomes::Nearby,
};
use crate::{
    analysis::Memory,
    facts::abi::offset,
    ir::{Access, AliasClass, Block, Callee, Cfg, Function, FunctionId, Inst, InstData, Marker, Meaning, Op, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

/// What may carry an outcome.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Carrier {
    /// With its number of bits.
    Integer(u32),
    Float,
    Pointer,
}

impl Carrier {
    fn of(function: &Function, value: Value) -> Option<Self> {
        match function.ty(value).int_width() {
            Some(bits) => Some(Self::Integer(bits)),
            None if function.ty(value).is_pointer() => Some(Self::Pointer),
            None => is_scalar_float(function, value).then_some(Self::Float),
        }
    }
}

/// Some of the carriers in a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Field {
    scc: usize,
    node: usize,
    part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    At(i64),
    /// A collapsed node has no offsets, but the number of bits still tells a flag from a count.
    All(Carrier),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Value(FunctionId, Value),
    Result(FunctionId, usize),
    /// What an SCC and its callees store, which its callers see.
    Written(Field),
    /// That, and what its callers have stored.
    Read(Field),
}

pub struct OutcomeGraph<'a> {
    memory: &'a Memory<'a>,
    tests: &'a SecondaryMap<FunctionId, ExactTests>,
    /// A vertex is `true` if it is a word in a register, and an edge if it reverses the direction.
    graph: DiGraph<bool, bool>,
    vertices: FxHashMap<Place, NodeIndex>,
    /// For each SCC, the fields of its interface that it or a callee accesses, with what the access moves.
    shared: Vec<FxHashSet<(Field, Carrier)>>,
    /// The counts that become the length of an array. Code tests a length to choose how to loop, which is no shortcut.
    lengths: FxHashSet<NodeIndex>,
    /// The vertices that outcomes reach, each with whether it is at its greatest at the points nearby.
    reached: FxHashSet<(NodeIndex, bool)>,
    /// Those of them that decide something.
    ends: Vec<NodeIndex>,
}

pub fn is_integer(function: &Function, value: Value) -> bool {
    function.ty(value).int_width().is_some()
}

/// Whether an instruction selects zero at a match, and otherwise a piecewise constant, as `sign` does.
pub fn vanishes_at_match(function: &Function, tests: &ExactTests, data: &InstData) -> bool {
    let is_select = matches!(data.op, Op::Select(_)) && is_scalar_float(function, data.result());
    let Some(condition) = is_select.then(|| tests.condition(function, data.args[0])).flatten() else { return false };
    let [shortcut, general] = if condition.general { [2, 1] } else { [1, 2] }.map(|at| data.args[at]);
    let is_zero = |value: Value| function.as_constant(value).is_some_and(|constant| constant.is_zero());
    let is_tested_zero =
        || condition.tests.iter().any(|test| test.operands[0] == shortcut && is_zero(test.operands[1]));
    is_piecewise_constant(function, general) && (is_zero(shortcut) || is_tested_zero())
}

/// Orders the integers between which a test may choose: true and false, `n + 1` and `n`, or a bit that is set and cleared.
fn rank(function: &Function, value: Value) -> i64 {
    if let Some(truth) = function.as_boxed_bool(value) {
        return 2 * i64::from(truth) - 1;
    }
    if let Some(constant) = function.as_int(value) {
        return if matches!(function.ty(value).int_width(), Some(1 | 8)) {
            2 * i64::from(constant != 0) - 1
        } else {
            0
        };
    }
    let Some(data) = function.definition(value).filter(|_| function.ty(value).int_width() != Some(1)) else { return 0 };
    match data.op {
        Op::Binary(LLVMAdd, _) => i64::from(function.as_int(data.args[1]) == Some(1)),
        Op::Binary(LLVMOr, _) => 1,
        Op::Binary(LLVMAnd, _) => -1,
        _ => 0,
    }
}

/// Whether a value is a constant object, which may name a case, such as a `Symbol`. A choice of two has no direction.
fn is_label(function: &Function, value: Value) -> bool {
    let definition = function.definition(function.base_pointer(value));
    definition.is_some_and(|data| matches!(data.op.meaning(), Some(Meaning::Object(_))))
}

/// The operands with which the result of a pure instruction moves, each with whether it moves against them.
fn monotone_operands(function: &Function, data: &InstData) -> Vec<(Value, bool)> {
    let (args, logical) = (&data.args, parts(function, data.result()));
    let with = |operands: &[Value]| operands.iter().map(|&operand| (operand, false)).collect::<Vec<_>>();
    let pair = |reverses: bool| vec![(args[0], reverses), (args[1], !reverses)];
    let right = args.get(1).and_then(|&right| function.as_int(right));
    match data.op {
        _ if !logical.is_empty() => logical.into_iter().map(|(part, rises)| (part, !rises)).collect(),
        Op::Cast(LLVMTrunc | LLVMZExt | LLVMSExt | LLVMFPExt | LLVMFPTrunc) | Op::Freeze | Op::Negate(_) => with(args),
        Op::Cast(LLVMUIToFP | LLVMAddrSpaceCast) | Op::Binary(LLVMAnd | LLVMOr | LLVMAdd, _) => with(args),
        Op::Binary(LLVMFMul, _) if function.as_constant(args[1]).is_some() => with(&args[..1]),
        _ if is_scalar_float(function, data.result()) => Vec::new(),
        Op::CompareInts(predicate) if function.ty(args[0]).is_pointer() => match function.as_boxed_bool(args[1]) {
            Some(truth) => vec![(args[0], (predicate == LLVMIntEQ) != truth)],
            None => {
                args.iter().filter(|_| args.iter().any(|&it| is_label(function, it))).map(|&it| (it, false)).collect()
            }
        },
        Op::Binary(LLVMShl | LLVMLShr | LLVMAShr, _) => with(&args[..1]),
        Op::Binary(LLVMXor, _) if matches!(right, Some(1 | -1)) => vec![(args[0], true)],
        Op::Binary(LLVMSub, _) | Op::CompareInts(LLVMIntUGT | LLVMIntUGE | LLVMIntSGT | LLVMIntSGE) => pair(false),
        // A count or a mask is compared with its least value, which is zero, or else with its greatest.
        Op::CompareInts(predicate @ (LLVMIntEQ | LLVMIntNE)) => {
            args.iter().map(|&arg| (arg, (predicate == LLVMIntEQ) == (right == Some(0)))).collect()
        }
        Op::CompareInts(_) => pair(true),
        Op::Select(_) => {
            let order = rank(function, args[1]) - rank(function, args[2]);
            let directions = match order {
                0 if args[1..].iter().all(|&arg| is_label(function, arg)) => vec![false, true],
                0 => Vec::new(),
                _ => vec![order < 0],
            };
            with(&args[1..]).into_iter().chain(directions.into_iter().map(|reverses| (args[0], reverses))).collect()
        }
        Op::Call(_) => with(args),
        _ => Vec::new(),
    }
}

/// The nearest branch that leads to an edge, and whether it does so if its condition holds.
pub fn deciding_branch(function: &Function, cfg: &Cfg, mut edge: (Block, Block)) -> Option<(Block, bool)> {
    loop {
        match function[function.terminator(edge.0)?].op {
            Op::Branch { targets, .. } if targets.iter().all(|&to| cfg.can_return(to)) => {
                return Some((edge.0, targets[0] == edge.1));
            }
            _ => edge = (<[Block; 1]>::try_from(&cfg.predecessors[edge.0][..]).ok()?[0], edge.0),
        }
    }
}

impl<'a> OutcomeGraph<'a> {
    pub fn new(memory: &'a Memory<'a>, tests: &'a SecondaryMap<FunctionId, ExactTests>) -> Self {
        let (graph, vertices, lengths, reached, ends) = Default::default();
        let shared = vec![FxHashSet::default(); memory.sccs.len()];
        let mut this = Self { memory, tests, graph, vertices, shared, lengths, reached, ends };
        for &id in memory.sccs.iter().flat_map(|scc| &scc.members) {
            memory.cfgs[id].returning_insts(&memory.program[id]).for_each(|inst| this.add(id, inst));
        }
        let mut pending: Vec<NodeIndex> = this.lengths.drain().collect();
        while let Some(vertex) = pending.pop() {
            if this.graph[vertex] && this.lengths.insert(vertex) {
                pending.extend(this.graph.neighbors_directed(vertex, Incoming));
            }
        }
        this
    }

    /// Follows an outcome from a value.
    pub fn spread(&mut self, id: FunctionId, value: Value, is_greatest: bool) {
        let mut pending = vec![(self.vertex(Place::Value(id, value)), is_greatest)];
        while let Some((vertex, is_greatest)) = pending.pop() {
            if !self.lengths.contains(&vertex) && self.reached.insert((vertex, is_greatest)) {
                pending.extend(self.graph.edges(vertex).map(|edge| (edge.target(), is_greatest != *edge.weight())));
            }
        }
    }

    pub fn reaches(&self, id: FunctionId, value: Value, is_greatest: bool) -> bool {
        self.vertices.get(&Place::Value(id, value)).is_some_and(|&vertex| self.reached.contains(&(vertex, is_greatest)))
    }

    /// If an outcome reaches this truth value, notes that it decides something.
    pub fn decide(&mut self, id: FunctionId, truth: Value) -> Option<Nearby> {
        let [is_false, is_true] = [false, true].map(|is_greatest| self.reaches(id, truth, is_greatest));
        (is_false || is_true).then(|| self.ends.push(self.vertices[&Place::Value(id, truth)]))?;
        Some((is_false != is_true).then_some(is_true))
    }

    /// A test of whether an outcome that has been spread from a value decides anything.
    pub fn deciding(&self) -> impl Fn(FunctionId, Value) -> bool {
        let mut search = Dfs::empty(Reversed(&self.graph));
        search.stack.clone_from(&self.ends);
        while search.next(Reversed(&self.graph)).is_some() {}
        move |id, value| search.discovered[self.vertices[&Place::Value(id, value)].index()]
    }

    fn vertex(&mut self, place: Place) -> NodeIndex {
        let ty = match place {
            Place::Value(id, value) => Some(self.memory.program[id].ty(value)),
            Place::Result(id, index) => Some(self.memory.program[id].result_types[index]),
            _ => None,
        };
        *self
            .vertices
            .entry(place)
            .or_insert_with(|| self.graph.add_node(ty.is_some_and(|ty| ty.int_width() == Some(64))))
    }

    fn connect(&mut self, from: Place, to: Place, reverses: bool) {
        let (from, to) = (self.vertex(from), self.vertex(to));
        self.graph.add_edge(from, to, reverses);
    }

    /// Adds an edge from a value, unless that is a constant or can carry no outcome.
    fn pass(&mut self, id: FunctionId, from: Value, to: Place, reverses: bool) {
        let function = &self.memory.program[id];
        if Carrier::of(function, from).is_some() && function.as_constant(from).is_none() {
            self.connect(Place::Value(id, from), to, reverses);
        }
    }

    fn field(&mut self, scc: usize, node: usize, offset: i64, carrier: Carrier) -> Field {
        let owner = &self.memory.sccs[scc];
        let field = Field {
            scc,
            node,
            part: if owner.graph.nodes[node].collapsed { Part::All(carrier) } else { Part::At(offset) },
        };
        if !self.vertices.contains_key(&Place::Written(field)) {
            self.connect(Place::Written(field), Place::Read(field), false);
        }
        self.shared[scc].extend((node < owner.interface).then_some((field, carrier)));
        field
    }

    /// What an access of a carrier goes to.
    fn accessed(&mut self, id: FunctionId, value: Value, address: Value, access: Access) -> Option<Field> {
        let carrier = Carrier::of(&self.memory.program[id], value).filter(|_| !access.class.is_header())?;
        let cell = self.memory.cell(id, address)?;
        Some(self.field(self.memory.scc_of(id), cell.node, cell.offset, carrier))
    }

    /// Whether an access is to the length of a `Memory`, or to that of an `Array`, which follows two pointers.
    fn is_length(&self, id: FunctionId, address: Value, access: Access) -> bool {
        let nodes = &self.memory.sccs[self.memory.scc_of(id)].graph.nodes;
        let is_of_array = self.memory.cell(id, address).is_some_and(|cell| {
            let has_pointer_at =
                |bytes: u64| nodes[cell.node].fields.contains_key(&(cell.offset - (offset::ARRAY_SIZE - bytes) as i64));
            has_pointer_at(0) && has_pointer_at(offset::ARRAY_MEMORY)
        });
        access.class == AliasClass::MemoryHeader || is_of_array && access.class != AliasClass::Mutable
    }

    fn add(&mut self, id: FunctionId, inst: Inst) {
        let function = &self.memory.program[id];
        let data = &function[inst];
        match (&data.op, data.op.defined_callee()) {
            (&Op::Store(access), _)
                if function.ty(data.args[0]).int_width() == Some(64) && self.is_length(id, data.args[1], access) =>
            {
                let length = self.vertex(Place::Value(id, data.args[0]));
                self.lengths.insert(length);
            }
            (&Op::Store(access), _) => {
                if let Some(field) = self.accessed(id, data.args[0], data.args[1], access) {
                    self.pass(id, data.args[0], Place::Written(field), false);
                }
            }
            (Op::Return, _) => {
                for (index, &result) in data.args.iter().enumerate() {
                    self.pass(id, result, Place::Result(id, index), false);
                }
            }
            (_, Some(callee)) => self.add_call(id, inst, callee),
            _ if data.results.len() == 1 && Carrier::of(function, data.result()).is_some() => self.add_result(id, data),
            _ => {}
        }
    }

    fn add_result(&mut self, id: FunctionId, data: &InstData) {
        let (memory, tests, result) = (self.memory, &self.tests[id], Place::Value(id, data.result()));
        let function = &memory.program[id];
        match &data.op {
            _ if tests.contains(data.result()) => {}
            &Op::Load(access) => {
                if let Some(field) = self.accessed(id, data.result(), data.args[0], access) {
                    self.connect(Place::Read(field), result, false);
                }
                let is_unboxing = function.definition(data.args[0]).is_some_and(|cast| matches!(cast.op, Op::Cast(_)));
                if is_unboxing && is_integer(function, data.result()) {
                    self.pass(id, function.base_pointer(data.args[0]), result, false);
                }
            }
            Op::Phi(_) => self.add_phi(id, data),
            _ if vanishes_at_match(function, tests, data) => {
                let reverses = tests.condition(function, data.args[0]).is_some_and(|condition| !condition.general);
                self.pass(id, data.args[0], result, reverses);
            }
            Op::Call(call) if matches!(call.meaning, Meaning::Marker(Marker::Typed | Marker::Cut)) => {
                self.pass(id, data.args[0], result, false)
            }
            // One of Julia's functions that box an integer.
            Op::Call(_) if function.is_object(data.result()) => {
                if let [integer] = data.args[..]
                    && is_integer(function, integer)
                {
                    self.pass(id, integer, result, false);
                }
            }
            // A function without floats has no body here. It is taken to rise with its arrays, as `any` and `count` do.
            Op::Call(call)
                if matches!(call.callee, Callee::External(_))
                    && call.meaning == Meaning::Inactive
                    && is_integer(function, data.result()) =>
            {
                let (scc, roots) = (memory.scc_of(id), data.args.iter().filter_map(|&arg| memory.node(id, arg)));
                let graph = &memory.sccs[scc].graph;
                for (node, bits) in graph.reachable(roots).ones().flat_map(|node| [(node, 8), (node, 64)]) {
                    if graph.nodes[node].collapsed {
                        let field = self.field(scc, node, 0, Carrier::Integer(bits));
                        self.connect(Place::Read(field), result, false);
                    }
                }
            }
            op if op.is_pure() => {
                // The tests in a condition count only together, since its other parts may outweigh them.
                let is_condition = !parts(function, data.result()).is_empty();
                for (operand, reverses) in monotone_operands(function, data) {
                    if !is_condition || tests.condition(function, operand).is_none() {
                        self.pass(id, operand, result, reverses);
                    }
                }
            }
            _ => {}
        }
    }

    /// A phi moves with its operands, and with the branches that choose a greater or a smaller one.
    fn add_phi(&mut self, id: FunctionId, phi: &InstData) {
        let (function, cfg, tests) = (&self.memory.program[id], &self.memory.cfgs[id], &self.tests[id]);
        let result = Place::Value(id, phi.result());
        phi.args.iter().for_each(|&operand| self.pass(id, operand, result, false));
        if phi.incoming().any(|(from, _)| cfg.dominates(phi.block, from)) {
            return;
        }
        let choice = |(from, operand)| {
            let (block, truth) = deciding_branch(function, cfg, (from, phi.block))?;
            Some((function[function.terminator(block)?].args[0], truth, rank(function, operand)))
        };
        let choices: Vec<(Value, bool, i64)> = phi.incoming().filter_map(choice).collect();
        // In `a == b || abs(a - b) < tolerance` the points nearby give the same answer.
        let is_range = |value: Value| {
            let is_unknown = |data: &InstData| matches!(data.op, Op::CompareFloats(..) | Op::Phi(_) | Op::Cast(_));
            let mut all = leaves(function, value).into_iter().filter(|&leaf| !tests.contains(leaf));
            function.ty(value).int_width() == Some(1)
                && all.any(|leaf| function.definition(leaf).is_some_and(is_unknown))
        };
        let is_computed = |&operand: &Value| is_range(function.restated(operand));
        for &(condition, truth, order) in choices.iter().filter(|choice| choice.2 != 0) {
            let is_shortcut = tests.condition(function, condition).is_some_and(|found| found.general != truth);
            let has_range =
                || phi.args.iter().any(is_computed) || choices.iter().any(|it| it.2 == order && is_range(it.0));
            if !is_shortcut || !has_range() {
                self.pass(id, condition, result, truth != (order > 0));
            }
        }
    }

    fn add_call(&mut self, id: FunctionId, call: Inst, callee: FunctionId) {
        let memory = self.memory;
        let data = &memory.program[id][call];
        for (&arg, &param) in data.args.iter().zip(&memory.program[callee].params) {
            self.pass(id, arg, Place::Value(callee, param), false);
        }
        for (index, &result) in data.results.iter().enumerate() {
            self.connect(Place::Result(callee, index), Place::Value(id, result), false);
        }
        let Some(cells) = memory.call_cells(id, call) else { return };
        for (inner, carrier) in self.shared[memory.scc_of(callee)].clone() {
            let cell = cells[inner.node].shifted(if let Part::At(offset) = inner.part { offset } else { 0 });
            let outer = self.field(memory.scc_of(id), cell.node, cell.offset, carrier);
            self.connect(Place::Written(inner), Place::Written(outer), false);
            self.connect(Place::Read(outer), Place::Read(inner), false);
        }
    }
}
