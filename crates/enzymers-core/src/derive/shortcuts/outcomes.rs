//! Follows the *outcome* of an exact test to the branches that it decides from afar: through integers, memory and calls, as
//! in `all(x .== 0)`, `count(iszero, x) == n` or a flag in a struct.
//!
//! A test that holds is a *match*. Each integer that depends on outcomes either rises or falls with matches. So at the points
//! nearby, where there are none, a truth value that rises is false. That tells a shortcut from its general side:
//!
//! ```text
//! t = fcmp.oeq x, 0           rises
//! store (w | t << k), p       so does what is loaded from the node of p
//! c = icmp.ne (load p), -1    falls, so a branch on c has its general side first
//! ```
//!
//! This is reachability in a graph whose edges keep or reverse the direction. It is not context-sensitive, and a truth value that
//! is reached in both directions is left alone. [`matches`](super::matches) acts on the result.

use cranelift_entity::SecondaryMap;
use petgraph::{
    Direction::Incoming,
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, EdgeRef, Reversed},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    conditions::{Condition, ExactTests, leaves, parts},
    is_scalar_float,
};
use crate::{
    analysis::Memory,
    facts::abi::offset,
    ir::{Access, AliasClass, Block, Callee, Cfg, Function, FunctionId, Inst, InstData, Meaning, Op, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

/// What one function does with outcomes that decide a branch.
#[derive(Clone, Default)]
pub struct Outcomes {
    /// The conditions that they come from.
    pub sources: Vec<Condition>,
    /// The truth values that choose a side, each with what it is at the points nearby.
    pub choices: Vec<(Value, bool)>,
    /// The selections that box a `Bool`, each with what its condition is at those points.
    pub boxes: Vec<(Inst, bool)>,
}

/// Some of the integers in a node.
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
    OfSize(u32),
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

struct Flow<'a> {
    memory: &'a Memory<'a>,
    tests: &'a SecondaryMap<FunctionId, ExactTests>,
    /// A vertex is `true` if it is a word in a register, and an edge if it reverses the direction.
    graph: DiGraph<bool, bool>,
    vertices: FxHashMap<Place, NodeIndex>,
    /// For each SCC, the fields of its interface that it or a callee accesses, with the bits of the access.
    shared: Vec<FxHashSet<(Field, u32)>>,
    /// The integers that become the length of an array.
    lengths: Vec<NodeIndex>,
}

fn is_integer(function: &Function, value: Value) -> bool {
    function.ty(value).int_width().is_some()
}

/// Whether an outcome may leave its function or become a number. If none does, there is nothing to follow.
pub fn may_travel(function: &Function, tests: &ExactTests) -> bool {
    function.all_insts().map(|inst| &function[inst]).any(|data| {
        let is_logical = data.results.first().is_some_and(|&result| !parts(function, result).is_empty());
        match data.op {
            Op::Branch { .. } => {
                let has_integer_phi =
                    |to: &Block| function.phis(*to).iter().any(|&phi| is_integer(function, function[phi].result()));
                let sides = tests.branch(function, data.block).into_iter().flat_map(|found| found.1);
                sides
                    .flat_map(|side| function.successors(side).into_iter().chain([side]))
                    .any(|to| has_integer_phi(&to))
            }
            Op::Select(_) if function.ty(data.result()).is_float() => false,
            _ => !is_logical && data.args.iter().any(|&arg| tests.condition(function, arg).is_some()),
        }
    })
}

pub fn find_outcomes(
    memory: &Memory,
    tests: &SecondaryMap<FunctionId, ExactTests>,
) -> SecondaryMap<FunctionId, Outcomes> {
    let shared = vec![FxHashSet::default(); memory.sccs.len()];
    let mut flow =
        Flow { memory, tests, graph: DiGraph::new(), vertices: FxHashMap::default(), shared, lengths: Vec::new() };
    let functions = || memory.sccs.iter().flat_map(|scc| scc.members.iter().copied());
    let mut sources = Vec::new();
    for id in functions() {
        let function = &memory.program[id];
        for inst in memory.cfgs[id].returning_insts(function) {
            flow.add(id, inst);
            let condition = function[inst].results.first().and_then(|&result| tests[id].condition(function, result));
            sources.extend(condition.filter(Condition::is_of_equalities).map(|condition| (id, condition)));
        }
    }
    let starts = sources.iter().map(|(id, it)| (flow.vertex(Place::Value(*id, it.value)), it.general)).collect();
    let (nearby, end) = (flow.spread(starts), flow.graph.add_node(false));
    let mut found = SecondaryMap::<FunctionId, Outcomes>::new();
    for id in functions() {
        let (function, cfg) = (&memory.program[id], &memory.cfgs[id]);
        let mut decides = |value: Value| {
            let vertex = *flow.vertices.get(&Place::Value(id, value))?;
            let [is_false, is_true] = [false, true].map(|truth| nearby.contains(&(vertex, truth)));
            (is_false != is_true).then(|| flow.graph.update_edge(vertex, end, false))?;
            Some(is_true)
        };
        for inst in cfg.returning_insts(function) {
            let data = &function[inst];
            if matches!(data.op, Op::Select(_)) && function.as_boxed_bool(data.args[1]).is_some() {
                found[id].boxes.extend(decides(data.args[0]).map(|truth| (inst, truth)));
            } else if chooses_side(function, cfg, data) {
                let unseen = leaves(function, data.args[0]).into_iter().filter(|&it| !tests[id].contains(it));
                found[id].choices.extend(unseen.filter_map(|leaf| Some((leaf, decides(leaf)?))));
            }
        }
        found[id].choices.sort();
        found[id].choices.dedup();
    }
    let mut search = Dfs::new(Reversed(&flow.graph), end);
    while search.next(Reversed(&flow.graph)).is_some() {}
    for (id, condition) in sources {
        if search.discovered[flow.vertices[&Place::Value(id, condition.value)].index()] {
            found[id].sources.push(condition);
        }
    }
    found
}

/// Whether an instruction may be a shortcut, by its first operand.
fn chooses_side(function: &Function, cfg: &Cfg, data: &InstData) -> bool {
    match data.op {
        Op::Branch { targets, .. } => targets.iter().all(|&to| cfg.can_return(to)),
        Op::Select(_) => is_scalar_float(function, data.result()),
        _ => false,
    }
}

/// Orders the integers between which a test may choose: true and false, `n + 1` and `n`, or a bit that is set and cleared.
fn rank(function: &Function, value: Value) -> i64 {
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

/// The operands with which the result of a pure instruction moves, each with whether it moves against them.
fn monotone_operands(function: &Function, data: &InstData) -> Vec<(Value, bool)> {
    let (args, logical) = (&data.args, parts(function, data.result()));
    let with = |operands: &[Value]| operands.iter().map(|&operand| (operand, false)).collect::<Vec<_>>();
    let pair = |reverses: bool| vec![(args[0], reverses), (args[1], !reverses)];
    let right = args.get(1).and_then(|&right| function.as_int(right));
    match data.op {
        _ if !logical.is_empty() => logical.into_iter().map(|(part, rises)| (part, !rises)).collect(),
        Op::Cast(LLVMTrunc | LLVMZExt | LLVMSExt) | Op::Freeze | Op::Binary(LLVMAnd | LLVMOr | LLVMAdd, _) => {
            with(args)
        }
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
            with(&args[1..]).into_iter().chain((order != 0).then_some((args[0], order < 0))).collect()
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

impl Flow<'_> {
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

    /// Adds an edge from a value, unless that is a constant or no integer.
    fn pass(&mut self, id: FunctionId, from: Value, to: Place, reverses: bool) {
        let function = &self.memory.program[id];
        if is_integer(function, from) && function.as_constant(from).is_none() {
            self.connect(Place::Value(id, from), to, reverses);
        }
    }

    fn field(&mut self, scc: usize, node: usize, offset: i64, bits: u32) -> Field {
        let owner = &self.memory.sccs[scc];
        let field = Field {
            scc,
            node,
            part: if owner.graph.nodes[node].collapsed { Part::OfSize(bits) } else { Part::At(offset) },
        };
        if !self.vertices.contains_key(&Place::Written(field)) {
            self.connect(Place::Written(field), Place::Read(field), false);
        }
        self.shared[scc].extend((node < owner.interface).then_some((field, bits)));
        field
    }

    /// What an access of an integer goes to.
    fn accessed(&mut self, id: FunctionId, integer: Value, address: Value, access: Access) -> Option<Field> {
        let bits = self.memory.program[id].ty(integer).int_width().filter(|_| !access.class.is_header())?;
        let cell = self.memory.cell(id, address)?;
        Some(self.field(self.memory.scc_of(id), cell.node, cell.offset, bits))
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
                self.lengths.push(length);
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
            _ if data.results.len() == 1 && is_integer(function, data.result()) => self.add_integer(id, data),
            _ => {}
        }
    }

    fn add_integer(&mut self, id: FunctionId, data: &InstData) {
        let (memory, tests, result) = (self.memory, &self.tests[id], Place::Value(id, data.result()));
        let function = &memory.program[id];
        match &data.op {
            _ if tests.contains(data.result()) => {}
            &Op::Load(access) => {
                if let Some(field) = self.accessed(id, data.result(), data.args[0], access) {
                    self.connect(Place::Read(field), result, false);
                }
            }
            Op::Phi(_) => self.add_phi(id, data),
            // A function without floats has no body here. It is taken to rise with its arrays, as `any` and `count` do.
            Op::Call(call) if matches!(call.callee, Callee::External(_)) && call.meaning == Meaning::Inactive => {
                let (scc, roots) = (memory.scc_of(id), data.args.iter().filter_map(|&arg| memory.node(id, arg)));
                let graph = &memory.sccs[scc].graph;
                for (node, bits) in graph.reachable(roots).ones().flat_map(|node| [(node, 8), (node, 64)]) {
                    if graph.nodes[node].collapsed {
                        let field = self.field(scc, node, 0, bits);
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
        for (inner, bits) in self.shared[memory.scc_of(callee)].clone() {
            let cell = cells[inner.node].shifted(if let Part::At(offset) = inner.part { offset } else { 0 });
            let outer = self.field(memory.scc_of(id), cell.node, cell.offset, bits);
            self.connect(Place::Written(inner), Place::Written(outer), false);
            self.connect(Place::Read(outer), Place::Read(inner), false);
        }
    }

    /// The counts that lengths are computed from. Code tests a length to choose how to loop, which is no shortcut.
    fn find_lengths(&self) -> FxHashSet<NodeIndex> {
        let (mut found, mut pending) = (FxHashSet::default(), self.lengths.clone());
        while let Some(vertex) = pending.pop() {
            if self.graph[vertex] && found.insert(vertex) {
                pending.extend(self.graph.neighbors_directed(vertex, Incoming));
            }
        }
        found
    }

    /// The vertices that are reached, each with whether it is at its greatest at the points nearby.
    fn spread(&self, mut pending: Vec<(NodeIndex, bool)>) -> FxHashSet<(NodeIndex, bool)> {
        let (lengths, mut found) = (self.find_lengths(), FxHashSet::default());
        while let Some((vertex, is_greatest)) = pending.pop() {
            if !lengths.contains(&vertex) && found.insert((vertex, is_greatest)) {
                pending.extend(self.graph.edges(vertex).map(|edge| (edge.target(), is_greatest != *edge.weight())));
            }
        }
        found
    }
}
