//! Finds the objects that one side of a branch makes for itself, such as the temporary arrays of a broadcast.
//!
//! Allocating and filling such an object is no effect, so a [speculative copy](super::speculate) may do both. A node of
//! the [points-to graph](crate::analysis::Memory) is *fresh* if no other code can reach it, only that side uses it, and
//! only fresh nodes point to it. In a callee, so are the nodes that its caller passes as fresh, and all of its own.

use cranelift_entity::SecondaryMap;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{
    analysis::Memory,
    ir::{Block, Function, FunctionId, Inst, Op, Value},
    llvm::Opcode::LLVMAddrSpaceCast,
};

/// A function's part of the points-to graph, from before its corrections. The pointers that those add have no nodes.
#[derive(Clone, Default)]
pub struct Nodes {
    pub of_pointer: SecondaryMap<Value, Option<usize>>,
    /// For a call to another SCC, the node for each of the callee's interface.
    of_call: FxHashMap<Inst, Vec<usize>>,
    /// The nodes that only one run of this function and its callees can reach.
    local: FixedBitSet,
    /// Those that hold only what the root has been [given](super::given).
    given: FixedBitSet,
    targets: Vec<Vec<usize>>,
    users: Vec<(usize, Inst)>,
}

impl Nodes {
    pub fn find(memory: &Memory, id: FunctionId, given: FixedBitSet) -> Self {
        let (function, scc) = (&memory.program[id], &memory.sccs[memory.scc_of(id)]);
        let all = &scc.graph.nodes;
        let local = (scc.interface..all.len()).filter(|&node| !scc.recursive && !all[node].escapes).collect();
        let targets = all.iter().map(|node| node.fields.values().map(|cell| cell.node).collect()).collect();
        let mut nodes = Self { local, given, targets, ..Self::default() };
        for value in function.values.keys() {
            nodes.of_pointer[value] = memory.node(id, value);
        }
        for inst in memory.cfgs[id].returning_insts(function) {
            let data = &function[inst];
            if !matches!(data.op, Op::Alloca { .. } | Op::Offset { .. } | Op::Cast(LLVMAddrSpaceCast)) {
                let pointers = data.args.iter().chain(&data.results);
                nodes.users.extend(pointers.filter_map(|&pointer| Some((memory.node(id, pointer)?, inst))));
            }
            nodes.of_call.extend(memory.call_nodes(id, inst).map(|passed| (inst, passed.collect())));
        }
        nodes
    }

    pub fn is_given(&self, pointer: Value) -> bool {
        self.of_pointer[pointer].is_some_and(|node| self.given.contains(node))
    }

    /// The fresh nodes of the code in the blocks that are `inside`.
    pub fn fresh_in(&self, function: &Function, inside: impl Fn(Block) -> bool) -> FixedBitSet {
        let mut fresh = self.local.clone();
        let used_outside = self.users.iter().filter(|user| !inside(function[user.1].block)).map(|user| user.0);
        let mut pending: Vec<usize> = used_outside.collect();
        let shared = (0..self.targets.len()).filter(|&node| !fresh.contains(node));
        pending.extend(shared.flat_map(|node| &self.targets[node]));
        while let Some(node) = pending.pop() {
            if fresh.contains(node) {
                fresh.remove(node);
                pending.extend(&self.targets[node]);
            }
        }
        fresh
    }

    /// These nodes, and all from which they can be reached.
    pub fn reaching(&self, mut pending: Vec<usize>) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(self.targets.len());
        while let Some(node) = pending.pop() {
            if !found.put(node) {
                pending.extend((0..self.targets.len()).filter(|&holder| self.targets[holder].contains(&node)));
            }
        }
        found
    }

    /// The fresh nodes of the callee of one of this function's calls.
    pub fn fresh_in_callee(&self, call: Inst, fresh: &FixedBitSet, callee: &Self) -> FixedBitSet {
        let passed = self.of_call.get(&call).into_iter().flatten().enumerate();
        passed.filter(|(_, node)| fresh.contains(**node)).map(|entry| entry.0).chain(callee.local.ones()).collect()
    }
}
