//! Mod/ref analysis: what each instruction and each function may write. [Later writes](super::later_writes) are found
//! from this.
//!
//! A *place* is a node of the [points-to graph](super::memory) together with a kind of data. The kinds keep a store to
//! an array's elements from overwriting its length or its data pointer. One more node, the *outside*, stands for all
//! nodes that escape, since any two of those may be the same object.
//!
//! The analysis is conservative: a write that may happen is in the set. It does not tell the elements of an array
//! apart, so a store to `y[i]` overwrites `y[j]` too. Stores that [initialise a new object](super::initializers) do not
//! count as writes.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use fixedbitset::FixedBitSet;

use super::{
    BoxedCall, Memory, RuleCall,
    initializers::Initialisers,
    new_objects::{NewObjects, is_new},
};
use crate::{
    facts::{self, abi::space},
    ir::{Access, AliasClass, Block, COPY_HELPER, Callee, Function, FunctionId, Inst, InstData, Meaning, Op, Value},
    llvm::{Position, Type},
};

/// The number of kinds of data. A write of one kind never changes what a load of another kind reads.
const KINDS: usize = 6;
const FLOATS: usize = 0;
const OTHER_ELEMENTS: usize = 1;
const OTHER_FIELDS: usize = 2;
/// A write of `OTHER_ELEMENTS` or `OTHER_FIELDS` has this kind too if its object may be older than the function. It may
/// then change the sizes or pointers of an argument.
const OLD_STRUCTURE: usize = 3;
/// A write of any kind has this one too if its object may be older than the function. It may then change a constant.
const OLD: usize = 4;
/// A write of `OTHER_ELEMENTS` or `OTHER_FIELDS` has this kind too if its object may reach floats. It may then change an
/// array of floats, as by resizing it.
const AROUND_FLOATS: usize = 5;

fn kinds(ty: Type, access: &Access) -> std::ops::Range<usize> {
    let only = |kind| kind..kind + 1;
    match access.class {
        _ if ty.is_float() => only(FLOATS),
        AliasClass::Elements | AliasClass::Selectors => only(OTHER_ELEMENTS),
        AliasClass::Unknown => OTHER_ELEMENTS..OLD_STRUCTURE,
        _ => only(OTHER_FIELDS),
    }
}

/// What the front end has said that a call without a derivative [writes](facts::WRITES).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Declared {
    Nothing,
    Integers,
}

impl Declared {
    pub(super) fn of(call: &InstData) -> Option<Self> {
        let call = call.op.as_call().filter(|call| call.meaning == Meaning::Inactive)?;
        let Callee::External(callee) = call.callee else { return None };
        match callee.attribute_text(Position::Function, facts::WRITES).as_deref() {
            Some("nothing") => Some(Self::Nothing),
            Some("integers") => Some(Self::Integers),
            _ => callee.has_attribute(Position::Function, facts::FLOAT_FREE).then_some(Self::Integers),
        }
    }
}

/// Whether a call without a derivative writes only its results.
pub fn writes_nothing(call: &InstData) -> bool {
    Declared::of(call) == Some(Declared::Nothing)
}

/// Whether the front end has wrapped this call for the sake of its effects, which Julia's own code for the caller does not.
pub fn has_outside_effects(call: &InstData) -> bool {
    let Some(Callee::External(callee)) = call.op.as_call().map(|call| call.callee) else { return false };
    call.op.meaning() == Some(&Meaning::Inactive)
        && callee.attribute_text(Position::Function, facts::WRITES).as_deref() == Some("outside")
}

/// Whether a call without a derivative writes no floats but its results.
pub fn writes_no_floats(call: &InstData) -> bool {
    Declared::of(call).is_some()
}

/// The arguments of a call of Julia's code that may be buffers for its results. They come before the task's state.
pub(super) fn result_buffers<'a>(function: &'a Function, call: &'a InstData) -> impl Iterator<Item = Value> + 'a {
    let is_state = |index: usize| {
        let callee = call.op.as_call().map(|call| call.callee);
        matches!(callee, Some(Callee::External(callee)) if callee.has_attribute(Position::Parameter(index), "swiftself"))
    };
    let first = call.args.iter().enumerate().take_while(move |entry| !is_state(entry.0));
    first.map(|entry| *entry.1).filter(|&arg| function.address_space(arg) == Some(space::RAW))
}

/// A set of places of one SCC. The places of the outside come first, and then those of each node.
#[derive(Clone, Default, PartialEq)]
pub struct Writes(FixedBitSet);

fn place(node: Option<usize>, kind: usize) -> usize {
    node.map_or(0, |node| node + 1) * KINDS + kind
}

impl Writes {
    /// Any place of an SCC with this many nodes.
    pub fn everything(nodes: usize) -> Self {
        Self((0..place(Some(nodes), 0)).collect())
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    /// Whether they may change an object that other code knew before, as opposed to filling in new ones.
    pub fn touch_outside(&self) -> bool {
        self.0.contains(place(None, OLD))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// Those in the nodes that pass a test. `None` is the outside.
    pub(super) fn in_nodes(&self, test: impl Fn(Option<usize>) -> bool) -> Self {
        Self(self.0.ones().filter(|place| test((place / KINDS).checked_sub(1))).collect())
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.ones().filter_map(|place| (place / KINDS).checked_sub(1))
    }

    pub fn touch_structure(&self, node: usize) -> bool {
        self.0.contains(place(Some(node), OLD_STRUCTURE))
    }

    pub fn touch_floats(&self, node: usize) -> bool {
        self.0.contains(place(Some(node), FLOATS))
    }

    /// Whether they may change the floats of an object in this node that is older than the function.
    pub fn touch_old_floats(&self, node: usize) -> bool {
        self.touch_floats(node) && self.0.contains(place(Some(node), OLD))
    }
}

pub struct Effects<'a> {
    memory: &'a Memory<'a>,
    initialisers: PrimaryMap<FunctionId, Initialisers>,
    new_objects: SecondaryMap<FunctionId, NewObjects>,
    /// All that each SCC writes.
    pub of_scc: Vec<Writes>,
}

impl<'a> Effects<'a> {
    pub fn analyse(memory: &'a Memory<'a>) -> Self {
        let find = |(id, function)| Initialisers::find(memory.program, function, &memory.cfgs[id]);
        let initialisers = memory.program.iter().map(find).collect();
        let mut effects = Self { memory, initialisers, new_objects: SecondaryMap::new(), of_scc: Vec::new() };
        for scc in &memory.sccs {
            // Which objects are new depends on the writes to structure, which do not depend on that in turn.
            let writes = effects.of_functions(&scc.members);
            for &id in &scc.members {
                effects.new_objects[id] = NewObjects::find(memory, id, |node| writes.touch_structure(node));
            }
            effects.of_scc.push(effects.of_functions(&scc.members));
        }
        effects
    }

    fn of_functions(&self, functions: &[FunctionId]) -> Writes {
        let mut writes = Writes::default();
        for &id in functions {
            for inst in self.memory.cfgs[id].returning_insts(&self.memory.program[id]) {
                self.add_writes(id, inst, &mut writes);
            }
        }
        writes
    }

    /// Whether a function writes nothing that its caller can see.
    pub fn only_reads(&self, id: FunctionId) -> bool {
        let scc = self.memory.scc_of(id);
        self.of_scc[scc].in_nodes(|node| node.is_none_or(|node| node < self.memory.sccs[scc].interface)).is_empty()
    }

    /// All that these instructions may write.
    pub fn of_insts(&self, id: FunctionId, insts: &[Inst]) -> Writes {
        let mut writes = Writes::default();
        for &inst in insts {
            self.add_writes(id, inst, &mut writes);
        }
        writes
    }

    /// All that these blocks may write, under any aliasing between the function's parameters.
    pub fn of_blocks(&self, id: FunctionId, blocks: &[Block]) -> Writes {
        let mut writes = Writes::default();
        if self.memory.sccs[self.memory.scc_of(id)].recursive {
            writes.extend(&self.of_scc[self.memory.scc_of(id)]);
        }
        for &inst in blocks.iter().flat_map(|&block| &self.memory.program[id].blocks[block]) {
            self.add_writes(id, inst, &mut writes);
        }
        // A caller may pass the same object twice, or one that unseen code reaches.
        let scc = self.memory.scc_of(id);
        let passed = if scc == self.memory.scc_of(FunctionId::FIRST) { 0 } else { self.memory.sccs[scc].interface };
        let shared = || (0..passed).map(Some).chain([None]);
        for kind in 0..KINDS {
            if shared().any(|node| writes.0.contains(place(node, kind))) {
                for node in shared() {
                    writes.0.grow_and_insert(place(node, kind));
                }
            }
        }
        writes
    }

    fn escapes(&self, id: FunctionId, node: Option<usize>) -> bool {
        node.is_none_or(|node| self.memory.sccs[self.memory.scc_of(id)].graph.nodes[node].escapes)
    }

    fn write(&self, id: FunctionId, writes: &mut Writes, node: Option<usize>, kinds: std::ops::Range<usize>) {
        for kind in kinds {
            writes.0.grow_and_insert(place(node, kind));
            if self.escapes(id, node) {
                writes.0.grow_and_insert(place(None, kind));
            }
        }
    }

    fn is_written(&self, id: FunctionId, writes: &Writes, node: Option<usize>, kind: usize) -> bool {
        let is_unrooted = node.is_some_and(|node| self.memory.sccs[self.memory.scc_of(id)].graph.nodes[node].unrooted);
        is_unrooted
            || writes.0.contains(place(node, kind))
            || self.escapes(id, node) && writes.0.contains(place(None, kind))
    }

    fn add_writes(&self, id: FunctionId, inst: Inst, writes: &mut Writes) {
        let function = &self.memory.program[id];
        let (data, node) = (&function[inst], |address: Value| self.memory.node(id, address));
        if let Some(rule) = RuleCall::of(function, data).filter(|rule| !rule.effects.writes_elsewhere) {
            return rule.written().for_each(|leaf| writes.extend(&self.of_operand(id, leaf)));
        }
        match (&data.op, data.op.meaning()) {
            (Op::Store(access) | Op::AtomicAdd(access), _) if !self.initialisers[id].stores.contains(&inst) => {
                self.write(id, writes, node(data.args[1]), kinds(function.ty(data.args[0]), access));
                if !function.ty(data.args[0]).is_float() && !is_new(function, data.args[1]) {
                    self.write(id, writes, node(data.args[1]), OLD_STRUCTURE..AROUND_FLOATS);
                } else if !self.new_objects[id].contain(function, data.args[1]) {
                    self.write(id, writes, node(data.args[1]), OLD..AROUND_FLOATS);
                }
                if !function.ty(data.args[0]).is_float() && !access.float_free {
                    self.write(id, writes, node(data.args[1]), AROUND_FLOATS..KINDS);
                }
            }
            (_, Some(Meaning::Copy { .. } | Meaning::Fill)) => {
                // The copy helpers move pointers by separate stores, which are counted above. Their `memmove` is
                // only for a length that is not a whole number of elements.
                self.write(id, writes, node(data.args[0]), 0..OLD_STRUCTURE);
                if !is_new(function, data.args[0]) {
                    let first = if function.name.starts_with(COPY_HELPER) { OLD } else { OLD_STRUCTURE };
                    self.write(id, writes, node(data.args[0]), first..KINDS);
                }
            }
            (_, Some(&Meaning::Release(position))) => self.write(id, writes, node(data.args[position]), 0..KINDS),
            (op, Some(Meaning::Defined)) => {
                // A callee in the same SCC adds nothing to what that SCC writes.
                let callee = op.defined_callee().map(|callee| self.memory.scc_of(callee));
                if let Some(callee) = callee.filter(|&callee| callee != self.memory.scc_of(id)) {
                    writes.extend(&self.of_call(id, inst, &self.of_scc[callee]));
                }
            }
            (_, Some(Meaning::Boxed)) if BoxedCall::of(function, data) == BoxedCall::Inspecting => {}
            _ if Declared::of(data).is_some() => {
                // A buffer escapes to the callee, but no other node can hold it.
                for buffer in result_buffers(function, data).filter_map(node) {
                    writes.0.extend((0..KINDS).map(|kind| place(Some(buffer), kind)));
                }
                if Declared::of(data) == Some(Declared::Integers) {
                    self.write(id, writes, None, OTHER_ELEMENTS..AROUND_FLOATS);
                }
            }
            (_, Some(Meaning::Boxed)) if BoxedCall::of(function, data) == BoxedCall::Watched => {
                self.write(id, writes, None, 0..KINDS);
                for &operand in &data.args {
                    self.write(id, writes, node(operand), OLD_STRUCTURE..KINDS);
                }
            }
            (Op::Opaque(_), _) if data.args.is_empty() => {}
            (Op::Opaque(_), _)
            | (
                _,
                Some(Meaning::Boxed | Meaning::Inactive | Meaning::Ruled | Meaning::TypedRule(_) | Meaning::Unknown(_)),
            ) => self.write(id, writes, None, 0..KINDS),
            _ => {}
        }
    }

    /// The writes of a rule to a leaf of an operand. Its node either escapes, or has been merged with all that it reaches.
    pub(super) fn of_operand(&self, id: FunctionId, leaf: Value) -> Writes {
        let mut writes = Writes::default();
        if let Some(node) = self.memory.node(id, leaf) {
            self.write(id, &mut writes, Some(node), 0..KINDS);
        }
        writes
    }

    /// The writes of a call, which are `summary` in the terms of the callee's SCC.
    pub(super) fn of_call(&self, id: FunctionId, call: Inst, summary: &Writes) -> Writes {
        let mut writes = Writes::default();
        if self.initialisers[id].element_copies.contains(&call) {
            return writes;
        }
        let Some(nodes) = self.memory.call_nodes(id, call) else { return summary.clone() };
        let callee = self.memory.program[id][call].op.defined_callee().expect("a call of a defined function");
        let nodes: Vec<Option<usize>> = [None].into_iter().chain(nodes.map(Some)).collect();
        let places = summary.0.ones().take_while(|place| place / KINDS < nodes.len());
        let function = &self.memory.program[id];
        let initialises = self.initialisers[id].copies.contains(&call);
        let fills_new_object = initialises
            || self.memory.program[callee].name.starts_with(COPY_HELPER) && is_new(function, function[call].args[0]);
        let is_harmless = |kind| initialises && kind == FLOATS || fills_new_object && kind >= OLD_STRUCTURE;
        for written in places.filter(|place| !is_harmless(place % KINDS)) {
            self.write(id, &mut writes, nodes[written / KINDS], written % KINDS..written % KINDS + 1);
        }
        writes
    }

    /// Whether a load would read the same after these writes.
    pub fn survives(&self, id: FunctionId, load: Inst, writes: &Writes) -> bool {
        let function = &self.memory.program[id];
        let data = &function[load];
        let Op::Load(access) = &data.op else { return false };
        let node = self.memory.node(id, data.args[0]);
        access.class.is_write_once()
            || !kinds(function.ty(data.result()), access).any(|kind| self.is_written(id, writes, node, kind))
    }

    /// Whether these writes may change anything that a leaf of a rule's operand reaches.
    pub(super) fn changes_operand(&self, id: FunctionId, leaf: Value, is_float_array: bool, writes: &Writes) -> bool {
        let node = self.memory.node(id, leaf);
        let mut kinds = (0..KINDS).filter(|&kind| !is_float_array || kind == FLOATS || kind == AROUND_FLOATS);
        self.memory.program[id].ty(leaf).is_pointer() && kinds.any(|kind| self.is_written(id, writes, node, kind))
    }

    /// Translates writes into the terms of the SCC that a call goes to.
    pub fn seen_by_callee(&self, id: FunctionId, call: Inst, writes: &Writes) -> Writes {
        let nodes = self.memory.call_nodes(id, call).into_iter().flatten().map(Some);
        let places = [None].into_iter().chain(nodes).flat_map(|node| (0..KINDS).map(move |kind| (node, kind)));
        Writes(
            places
                .enumerate()
                .filter(|&(_, (node, kind))| self.is_written(id, writes, node, kind))
                .map(|entry| entry.0)
                .collect(),
        )
    }
}
