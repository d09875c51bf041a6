//! Points-to analysis: which set of objects each pointer may point into.
//!
//! # Method
//!
//! The analysis is unification-based, as Steensgaard's is. Each pointer maps to a [`Cell`], which is a node of a
//! [graph](super::memory_graph) and a byte offset. A node stands for a set of objects, and has an edge for each offset
//! at which those objects hold a pointer. When two pointers may be equal their nodes are merged, and so are the targets
//! of their edges.
//!
//! ```text
//! a = allocate
//! b = allocate
//! c = allocate                 c     -> node 0
//! p = select flag, a, b        a b p -> node 1     a and b are merged
//! store p, offset(c, 8)        node 0 at offset 8 -> node 1
//! q = load offset(c, 8)        q     -> node 1
//! ```
//!
//! It is field-sensitive, until a variable offset *collapses* a node so that all its offsets count as one. It is
//! context-sensitive by cloning, bottom-up over the call graph. Each strongly connected component ([SCC](Scc)) has one
//! graph. The nodes that a caller can reach through parameters, results and constant objects are the SCC's
//! *interface*. A call of another SCC copies that interface into the caller's graph and unifies the copy with its
//! own arguments, so two calls of one function with different arrays keep those arrays apart.
//!
//! # Invariants
//!
//! - Two pointers of one SCC with different nodes point to different objects, unless both nodes are in the
//!   interface or *escape*. A node escapes if code that the analysis does not see can reach it.
//! - All that an escaping node reaches escapes too. The root's parameters and results escape, and so do mutable
//!   constants.
//! - Null has no node, and neither has a pointer to an object that never has a shadow of its own, such as a type.
//!
//! # What it does not do
//!
//! - It is not flow-sensitive: a variable that points to `a` and later to `b` merges them for the whole function.
//! - It has no top-down phase. A callee's parameters keep separate nodes even if a caller passes one object twice, and
//!   escaping nodes are not merged with each other. Clients must allow for that, as [`Effects`](super::Effects) does.
//! - It does not follow an address through an integer: `inttoptr` gives a new node that escapes.
//! - It does not follow `memcpy`. [`retype`](crate::normalize::retype) has already turned the copies that matter into
//!   loads and stores.

use std::collections::BTreeMap;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use petgraph::{algo::kosaraju_scc, graph::DiGraph};
use rustc_hash::FxHashMap;

use super::{
    RuleCall,
    effects::{Declared, result_buffers},
    is_bit_cast,
    memory_graph::{Cell, Graph},
    types::declared_layout,
};
use crate::{
    facts::{
        self, ObjectKind, RuleEffects, Slot,
        abi::{self, Symbol, offset, space},
    },
    ir::{Cfg, Function, FunctionId, Inst, InstData, Marker, Meaning, Op, Program, Value},
    llvm::{self, Opcode::*},
};

/// A thrown object is modelled as the constant object with this index, which every `catch` block reads.
const EXCEPTIONS: usize = usize::MAX;

/// The kinds of call in Julia's boxed calling convention, where the arguments and the result are all heap objects.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum BoxedCall {
    /// A function chosen at run time.
    Generic,
    /// A function of Julia's run time with this name, such as the entry point of `getfield`.
    Builtin(String),
    /// A function with a rule.
    Rule(RuleEffects),
    /// A function without a derivative, which is called as it is.
    Inactive,
    /// A function without a derivative whose calls go to the Julia runtime in an
    /// [open-world](super::Activity::open_world) derivative.
    Observed,
    /// A function without a derivative that may change its operands. The call goes to the Julia runtime, which repeats
    /// the changes on the shadows, if an operand has a shadow or the derivative is open-world.
    Watched,
    /// A function that throws a refusal, to which Julia adds the source line.
    Refusing,
    /// A builtin that has no derivative and changes nothing.
    Inspecting,
}

impl BoxedCall {
    pub fn of(function: &Function, data: &InstData) -> Self {
        let entry = function.as_constant(data.args[0]);
        let builtin = entry.and_then(llvm::Value::as_function);
        if builtin.is_some_and(|builtin| builtin.has_attribute(llvm::Position::Function, facts::INSPECTING)) {
            return Self::Inspecting;
        }
        let entry = entry.map(llvm::Value::name).unwrap_or_default();
        match (Symbol::of(&entry), function.as_object(data.args[1]).map(|object| object.kind)) {
            (Some(Symbol::ApplyGeneric), Some(ObjectKind::Inactive)) => Self::Inactive,
            (Some(Symbol::ApplyGeneric), Some(ObjectKind::Observed)) => Self::Observed,
            (Some(Symbol::ApplyGeneric), Some(ObjectKind::Watched)) => Self::Watched,
            (Some(Symbol::ApplyGeneric), Some(ObjectKind::Refusing)) => Self::Refusing,
            (Some(Symbol::ApplyGeneric), Some(ObjectKind::Rule(effects))) => Self::Rule(effects),
            (Some(Symbol::ApplyGeneric), _) => Self::Generic,
            _ => Self::Builtin(abi::plain_name(&entry).to_owned()),
        }
    }
}

/// A strongly connected component of the call graph: one function, or several that are mutually recursive.
pub struct Scc {
    pub members: Vec<FunctionId>,
    pub recursive: bool,
    pub graph: Graph,
    /// The number of nodes that callers can reach. Those are numbered first.
    pub interface: usize,
    /// The mutable constant objects, by their index in the object table.
    pub globals: BTreeMap<usize, Cell>,
}

#[derive(Default, Clone)]
struct Pointers {
    scc: usize,
    /// The cell of each pointer. Null has none, and neither has a pointer to an object that never has a shadow.
    cells: SecondaryMap<Value, Option<Cell>>,
    results: Vec<Option<Cell>>,
    /// For a call to another SCC: the caller's cell for each node of that SCC's interface.
    calls: FxHashMap<Inst, Vec<Cell>>,
}

/// The result of the points-to analysis of a whole program. It has nothing to do with Julia's type `Memory`.
pub struct Memory<'a> {
    pub program: &'a Program,
    pub cfgs: PrimaryMap<FunctionId, Cfg>,
    /// Callees come before their callers.
    pub sccs: Vec<Scc>,
    pointers: SecondaryMap<FunctionId, Pointers>,
}

impl<'a> Memory<'a> {
    /// The parameters and results of `root` escape, since its caller may pass the same object twice. Without a root,
    /// all parameters are taken to be distinct.
    pub fn analyse(program: &'a Program, root: impl Into<Option<FunctionId>>) -> Self {
        let root = root.into();
        let cfgs: PrimaryMap<FunctionId, Cfg> = program.values().map(Cfg::new).collect();
        let mut calls = DiGraph::<FunctionId, ()>::new();
        let vertices: Vec<_> = program.keys().map(|id| calls.add_node(id)).collect();
        let vertex = |id: FunctionId| vertices[id.as_u32() as usize];
        for (id, function) in program {
            for callee in cfgs[id].returning_insts(function).filter_map(|inst| function[inst].op.defined_callee()) {
                calls.update_edge(vertex(id), vertex(callee), ());
            }
        }
        let mut memory = Self { program, cfgs, sccs: Vec::new(), pointers: SecondaryMap::new() };
        for component in kosaraju_scc(&calls) {
            let recursive = component.len() > 1 || calls.contains_edge(component[0], component[0]);
            let members = component.into_iter().map(|vertex| calls[vertex]).collect();
            let scc = Scc { members, recursive, graph: Graph::default(), interface: 0, globals: BTreeMap::new() };
            memory.add_scc(scc, root);
        }
        memory
    }

    pub fn scc_of(&self, function: FunctionId) -> usize {
        self.pointers[function].scc
    }

    pub fn cell(&self, function: FunctionId, pointer: Value) -> Option<Cell> {
        self.pointers[function].cells[pointer]
    }

    pub fn node(&self, function: FunctionId, pointer: Value) -> Option<usize> {
        self.cell(function, pointer).map(|cell| cell.node)
    }

    /// Whether a pointer's target is out of reach of the function's callers.
    pub fn is_local(&self, function: FunctionId, pointer: Value) -> bool {
        self.node(function, pointer).is_some_and(|node| node >= self.sccs[self.scc_of(function)].interface)
    }

    pub fn result_node(&self, function: FunctionId, index: usize) -> Option<usize> {
        self.pointers[function].results[index].map(|cell| cell.node)
    }

    /// The caller's cell for the start of each interface node, for a call to another SCC.
    pub fn call_cells(&self, function: FunctionId, call: Inst) -> Option<&[Cell]> {
        self.pointers[function].calls.get(&call).map(Vec::as_slice)
    }

    /// The nodes of those cells.
    pub fn call_nodes(&self, function: FunctionId, call: Inst) -> Option<impl Iterator<Item = usize> + '_> {
        Some(self.call_cells(function, call)?.iter().map(|cell| cell.node))
    }

    fn add_scc(&mut self, mut scc: Scc, root: Option<FunctionId>) {
        let mut roots = Vec::new();
        for &id in &scc.members {
            let (function, pointers) = (&self.program[id], &mut self.pointers[id]);
            pointers.scc = self.sccs.len();
            let mut cell = |ty: llvm::Type| ty.is_pointer().then(|| scc.graph.add()).inspect(|&cell| roots.push(cell));
            for &param in &function.params {
                pointers.cells[param] = cell(function.ty(param));
            }
            pointers.results = function.result_types.iter().map(|&ty| cell(ty)).collect();
        }
        for id in scc.members.clone() {
            let function = &self.program[id];
            let insts: Vec<Inst> = self.cfgs[id].returning_insts(function).collect();
            let mut visitor = Visitor { memory: self, scc: &mut scc, id, function };
            for &inst in &insts {
                visitor.visit(inst);
            }
            // Phis are unified last, because their operands on back edges have no cells during the first pass.
            for phi in insts.iter().map(|&inst| &function[inst]).filter(|data| matches!(data.op, Op::Phi(_))) {
                for &arg in &phi.args {
                    visitor.unify(arg, visitor.memory.pointers[id].cells[phi.result()]);
                }
            }
        }
        if let Some(root) = root.filter(|root| scc.members.contains(root)) {
            // Julia passes a struct by reference to a stack copy that no other argument shares. So the copy does not
            // escape, and only the objects that it points to do.
            let function = &self.program[root];
            let is_borrowed = |cell: &Cell| {
                function.params.iter().enumerate().any(|(index, &param)| {
                    let declared =
                        function.origin.and_then(|origin| declared_layout(origin, llvm::Position::Parameter(index)));
                    let by_reference =
                        declared.is_some_and(|layout| matches!(layout.slot_at(0), Some((Slot::Object(_), _))));
                    self.pointers[root].cells[param] == Some(*cell) && by_reference && !function.is_object(param)
                })
            };
            for &cell in &roots {
                let node = scc.graph.resolve(cell).node;
                let shared = if is_borrowed(&cell) {
                    scc.graph.nodes[node].fields.values().copied().collect()
                } else {
                    vec![cell]
                };
                for cell in shared {
                    scc.graph.escape(cell);
                }
            }
        }
        roots.extend(scc.globals.values());
        let starts;
        (scc.interface, starts) = scc.graph.compact(&roots);
        let renumber = |cell: &mut Cell| *cell = starts[cell.node].shifted(cell.offset);
        for cell in scc.globals.values_mut() {
            renumber(cell);
        }
        for &id in &scc.members {
            let Pointers { cells, results, calls, .. } = &mut self.pointers[id];
            for cell in cells.values_mut().chain(results).flatten().chain(calls.values_mut().flatten()) {
                renumber(cell);
            }
        }
        self.sccs.push(scc);
    }
}

/// The read-only LLVM global with floats that a constant pointer points into.
pub fn constant_table(mut pointer: llvm::Value) -> Option<llvm::Value> {
    while matches!(pointer.expression_opcode(), Some(LLVMAddrSpaceCast | LLVMGetElementPtr)) {
        pointer = pointer.operand(0);
    }
    (pointer.is_global_variable() && pointer.initializer().is_some() && !pointer.global_type().is_pointer())
        .then_some(pointer)
}

struct Visitor<'a, 'b> {
    memory: &'b mut Memory<'a>,
    scc: &'b mut Scc,
    id: FunctionId,
    function: &'a Function,
}

impl Visitor<'_, '_> {
    fn cell(&mut self, value: Value) -> Option<Cell> {
        let cell = &mut self.memory.pointers[self.id].cells[value];
        if cell.is_none()
            && self.function.as_constant(value).is_some_and(|c| c.ty().is_pointer() && constant_table(c).is_some())
        {
            *cell = Some(self.scc.graph.add());
        }
        *cell
    }

    fn unify(&mut self, value: Value, other: Option<Cell>) {
        if let (Some(cell), Some(other)) = (self.cell(value), other) {
            self.scc.graph.unify(cell, other);
        }
    }

    /// A new node for objects that come from code which the analysis does not see.
    fn foreign(&mut self) -> Cell {
        let cell = self.scc.graph.add();
        self.scc.graph.escape(cell);
        cell
    }

    fn global(&mut self, index: usize) -> Cell {
        let cell = self.foreign();
        *self.scc.globals.entry(index).or_insert(cell)
    }

    fn define(&mut self, value: Value, cell: Option<Cell>) {
        self.memory.pointers[self.id].cells[value] = cell;
    }

    fn visit(&mut self, inst: Inst) {
        let function = self.function;
        let data = &function[inst];
        let args = &data.args;
        match &data.op {
            Op::Store(_) if function.ty(args[0]).is_pointer() => match (self.cell(args[0]), self.cell(args[1])) {
                (Some(stored), Some(address)) => {
                    let field = self.scc.graph.field(address);
                    self.scc.graph.unify(stored, field);
                }
                (Some(stored), None) => self.scc.graph.escape(stored),
                (None, _) => {}
            },
            Op::Return => {
                for (index, &arg) in args.iter().enumerate() {
                    self.unify(arg, self.memory.pointers[self.id].results[index]);
                }
            }
            Op::Call(call) if call.meaning == Meaning::Defined => self.visit_defined_call(inst),
            Op::Call(_) if RuleCall::of(function, data).is_some_and(|rule| !rule.effects.keeps_operands) => {
                self.visit_borrowing_call(data);
            }
            // A call that writes nothing and returns no pointer cannot keep one, unless in an exception.
            Op::Call(call)
                if !call.guarded
                    && Declared::of(data) == Some(Declared::Nothing)
                    && result_buffers(function, data).next().is_none()
                    && !data.results.iter().any(|&result| function.ty(result).is_pointer()) => {}
            Op::Call(call)
                if matches!(
                    call.meaning,
                    Meaning::Boxed | Meaning::Inactive | Meaning::Ruled | Meaning::TypedRule(_) | Meaning::Unknown(_)
                ) =>
            {
                let inspects = call.meaning == Meaning::Boxed && BoxedCall::of(function, data) == BoxedCall::Inspecting;
                self.visit_opaque(data, inspects);
            }
            Op::Call(call) if call.meaning == Meaning::Marker(Marker::Throws) => {
                let thrown = self.global(EXCEPTIONS);
                self.unify(args[0], Some(thrown));
            }
            Op::Opaque(_) => self.visit_opaque(data, false),
            _ => {
                // Constant tables get their cells at their first use.
                for &arg in args {
                    self.cell(arg);
                }
                if let Some(&result) = data.results.first().filter(|&&result| function.ty(result).is_pointer()) {
                    let cell = self.result_cell(data);
                    self.define(result, cell);
                }
            }
        }
    }

    fn result_cell(&mut self, data: &InstData) -> Option<Cell> {
        let (function, args) = (self.function, &data.args);
        match (&data.op, data.op.meaning()) {
            (Op::Offset { .. }, _) => {
                let base = self.cell(args[0])?;
                if self.is_inline_elements(data) {
                    return Some(self.scc.graph.field(base.shifted(offset::MEMORY_DATA as i64)));
                }
                let bytes = function.as_int(args[1]);
                if bytes.is_none() {
                    self.scc.graph.collapse(base);
                }
                Some(base.shifted(bytes.unwrap_or(0)))
            }
            (Op::Cast(LLVMAddrSpaceCast) | Op::Freeze, _)
            | (_, Some(Meaning::Address | Meaning::Marker(Marker::Typed))) => self.cell(args[0]),
            (Op::Cast(_), _) if is_bit_cast(data) => None,
            (Op::Alloca { .. } | Op::Phi(_), _)
            | (_, Some(Meaning::Allocate | Meaning::AllocateMemory | Meaning::BoxFloat | Meaning::Acquire(_))) => {
                Some(self.scc.graph.add())
            }
            (Op::Select(_), _) => {
                let cell = self.cell(args[1]).or(self.cell(args[2]));
                self.unify(args[2], cell);
                cell
            }
            (Op::Load(_), _) => match self.cell(args[0]) {
                Some(address) => Some(self.scc.graph.field(address)),
                None => function.is_object(data.result()).then(|| self.foreign()),
            },
            (_, Some(Meaning::Loaded)) => {
                let elements =
                    self.cell(args[0]).map(|memory| self.scc.graph.field(memory.shifted(offset::MEMORY_DATA as i64)));
                self.unify(args[1], elements);
                self.cell(args[1]).or(elements)
            }
            (_, Some(Meaning::CurrentException)) => Some(self.global(EXCEPTIONS)),
            (_, Some(&Meaning::Wrap { array })) => Some(self.wrap(args[1], array)),
            (_, Some(Meaning::Object(object))) => match object.kind {
                ObjectKind::Mutable => Some(self.global(object.index)),
                ObjectKind::Frozen => Some(self.scc.graph.add()),
                _ => None,
            },
            (Op::Cast(_) | Op::ExtractElement, _) | (_, Some(Meaning::Marker(_))) => Some(self.foreign()),
            _ => None,
        }
    }

    /// Models `unsafe_wrap`: a new `Array` or `Memory` whose elements are the memory at `pointer`.
    fn wrap(&mut self, pointer: Value, is_array: bool) -> Cell {
        let elements = self.cell(pointer).unwrap_or_else(|| self.foreign());
        let graph = &mut self.scc.graph;
        let (container, node) = (graph.add(), graph.resolve(elements).node);
        graph.nodes[node].unrooted = true;
        let memory = if is_array { graph.field(container.shifted(offset::ARRAY_MEMORY as i64)) } else { container };
        for holder in [memory.shifted(offset::MEMORY_DATA as i64)].into_iter().chain(is_array.then_some(container)) {
            let field = graph.field(holder);
            graph.unify(field, elements);
        }
        container
    }

    /// Whether an offset is the start of the elements of a small `Memory`, which Julia puts in the same allocation as
    /// the header. They get the node that the header's data pointer leads to, as any other elements do.
    fn is_inline_elements(&self, offset: &InstData) -> bool {
        let function = self.function;
        let address = function.definition(offset.args[0]).filter(|data| data.op.meaning() == Some(&Meaning::Address));
        let allocation = address.and_then(|data| function.definition(function.base_pointer(data.args[0])));
        allocation.is_some_and(|data| data.op.meaning() == Some(&Meaning::Allocate))
            && function.as_int(offset.args[1]) == Some(offset::MEMORY_INLINE_ELEMENTS as i64)
            && function.blocks[offset.block].iter().map(|&inst| &function[inst]).any(|data| {
                matches!(data.op, Op::Store(access) if access.class == crate::ir::AliasClass::MemoryHeader)
                    && data.args[0] == offset.result()
            })
    }

    /// Models a call of unknown code: its arguments escape, unless it `only_inspects` them, and so do its results.
    fn visit_opaque(&mut self, data: &InstData, only_inspects: bool) {
        for &arg in data.args.iter().filter(|_| !only_inspects) {
            // This includes stack slots. The callee cannot keep a slot, but it can keep the objects that the slot
            // holds.
            if let Some(cell) = self.cell(arg) {
                self.scc.graph.escape(cell);
            }
        }
        for &result in data.results.iter().filter(|&&result| self.function.ty(result).is_pointer()) {
            let is_tracked = self.function.address_space(result) != Some(space::RAW);
            let cell = (!(only_inspects && is_tracked)).then(|| self.foreign());
            self.define(result, cell);
        }
    }

    /// Models a call with a rule that keeps no reference to its operands, so that they need not escape. Each operand is
    /// merged with everything that it reaches, and that one node stands for all that the call reads or writes through
    /// it.
    fn visit_borrowing_call(&mut self, data: &InstData) {
        for &arg in &data.args {
            let Some(cell) = self.cell(arg) else { continue };
            self.scc.graph.collapse(cell);
            let reached = self.scc.graph.field(cell);
            self.scc.graph.unify(cell, reached);
        }
        for &result in data.results.iter().filter(|&&result| self.function.ty(result).is_pointer()) {
            let cell = self.foreign();
            self.define(result, Some(cell));
        }
    }

    fn visit_defined_call(&mut self, inst: Inst) {
        let data = &self.function[inst];
        let callee = data.op.defined_callee().expect("a call of a defined function");
        let mut base = 0;
        if let Some(scc) = self.memory.sccs.get(self.memory.pointers[callee].scc) {
            base = self.scc.graph.import(&scc.graph.nodes[..scc.interface]);
            let copies = (base..base + scc.interface).map(|node| Cell { node, offset: 0 }).collect();
            let globals = scc.globals.clone();
            self.memory.pointers[self.id].calls.insert(inst, copies);
            for (index, cell) in globals {
                let own = self.global(index);
                self.scc.graph.unify(own, Cell { node: cell.node + base, ..cell });
            }
        }
        let copied = |cell: Option<Cell>| cell.map(|cell| Cell { node: cell.node + base, ..cell });
        for (&arg, &param) in data.args.iter().zip(&self.memory.program[callee].params) {
            self.unify(arg, copied(self.memory.pointers[callee].cells[param]));
        }
        for (index, &result) in data.results.iter().enumerate() {
            self.define(result, copied(self.memory.pointers[callee].results[index]));
        }
    }
}
