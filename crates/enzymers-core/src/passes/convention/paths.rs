//! Questions about LLVM's control-flow graph: which blocks every run passes through, and which may run more than once.

use petgraph::{algo::dominators, graph::DiGraph};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::llvm::{Block, Function, Instruction};

fn successors(block: Block) -> Vec<Block> {
    block.terminator().map(Instruction::successors).unwrap_or_default()
}

pub fn is_in_loop(block: Block) -> bool {
    if block == block.function().first_instruction().block() {
        return false;
    }
    let (mut found, mut pending) = (FxHashSet::default(), successors(block));
    while let Some(next) = pending.pop() {
        if found.insert(next) {
            pending.extend(successors(next));
        }
    }
    found.contains(&block)
}

/// The blocks that every way out of a function passes through.
pub fn unavoidable_blocks(function: Function) -> FxHashSet<Block> {
    let (blocks, mut graph) = (function.blocks(), DiGraph::<Option<Block>, ()>::new());
    let nodes: FxHashMap<_, _> = blocks.iter().map(|&block| (block, graph.add_node(Some(block)))).collect();
    let outside = graph.add_node(None);
    for block in &blocks {
        let targets: Vec<_> = successors(*block).iter().map(|target| nodes[target]).collect();
        let exit = targets.is_empty().then_some(outside);
        graph.extend_with_edges(targets.into_iter().chain(exit).map(|target| (nodes[block], target)));
    }
    match dominators::simple_fast(&graph, nodes[&blocks[0]]).dominators(outside) {
        Some(passed) => passed.filter_map(|node| graph[node]).collect(),
        None => blocks.into_iter().collect(),
    }
}
