//! Finds the arms of branches that can have a record of their own, so that a path which is not taken costs no tape.
//!
//! An *arm* is the blocks that one block dominates, if control leaves them from a single block, its end. Its values are
//! used only by its own reversal. So its record can be pushed at the end, and popped where the reverse sweep enters.
//! Where a large arm reaches a join by several edges, it is first given an end:
//!
//! ```text
//! b0: branch c, b1, join               b0: branch c, b1, join
//! b1: branch d, b2, join        =>     b1: branch d, b2, end
//! b2: jump join                        b2: jump end
//!                                      end: jump join
//! ```
//!
//! Innermost loops without calls are left alone, since they vectorise only if all iterations have the same record.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::Subject;
use crate::{
    analysis::Loop,
    derive::linearize::Linearized,
    ir::{Block, Builder, Cfg, Function},
    llvm::Module,
};

/// A smaller arm tapes too little to repay another join.
const FEWEST_INSTRUCTIONS: usize = 60;

#[derive(Clone, Copy)]
pub struct Arm {
    pub start: Block,
    pub end: Block,
}

/// The loops in which an arm may have a record.
fn irregular_loops(subject: &Subject) -> EntitySet<Loop> {
    let mut found = EntitySet::new();
    for (id, data) in subject.loops.all.iter() {
        if data.blocks.iter().any(|&block| subject.loops.of_block[block] != Some(id)) || subject.has_calls(&data.blocks)
        {
            found.insert(id);
        }
    }
    found
}

/// The arms of a function, with each one before those inside it. No two have the same end.
pub fn find(subject: &Subject) -> Vec<Arm> {
    let (function, cfg, loops) = (subject.function(), &subject.cfg, &subject.loops);
    // For each block, the only block from which control leaves those that it dominates, or `None` if there are several.
    let mut ends: FxHashMap<Block, Option<Block>> = FxHashMap::default();
    for from in cfg.returning_blocks() {
        for to in function.successors(from).into_iter().filter(|&to| cfg.can_return(to)) {
            let end = Some(from).filter(|_| !cfg.dominates(to, from));
            let mut start = from;
            while !cfg.dominates(start, to) {
                ends.entry(start).and_modify(|known| *known = known.filter(|_| *known == end)).or_insert(end);
                start = cfg.immediate_dominator(start);
            }
        }
    }
    let (irregular, exits) = (irregular_loops(subject), cfg.returns(function));
    let (mut arms, mut taken) = (Vec::new(), EntitySet::new());
    for start in cfg.returning_blocks() {
        let Some(&Some(end)) = ends.get(&start) else { continue };
        let scope = loops.of_block[start];
        if loops.of_block[end] == scope
            && scope.map_or(!subject.in_registers, |id| irregular.contains(id))
            && !exits.iter().any(|&exit| cfg.dominates(start, function[exit].block))
            && !taken.contains(end)
        {
            taken.insert(end);
            arms.push(Arm { start, end });
        }
    }
    arms
}

/// Gives each large arm a single end. Returns whether the control flow has changed.
pub fn add_ends(subject: &mut Subject, module: &Module) -> bool {
    let irregular = irregular_loops(subject);
    let Subject { linearized, cfg, loops, in_registers, .. } = subject;
    let mut sizes: SecondaryMap<Block, usize> = SecondaryMap::new();
    for block in cfg.returning_blocks().rev().filter(|&block| block != Function::ENTRY) {
        sizes[block] += linearized.function.blocks[block].len();
        sizes[cfg.immediate_dominator(block)] += sizes[block];
    }
    let mut pending: Vec<(Block, Vec<Block>)> = cfg
        .returning_blocks()
        .filter(|&join| cfg.predecessors[join].len() > 2)
        .filter(|&join| loops.of_block[join].map_or(!*in_registers, |id| irregular.contains(id)))
        .map(|join| (join, cfg.predecessors[join].to_vec()))
        .collect();
    let mut is_changed = false;
    while let Some((join, predecessors)) = pending.pop() {
        for (start, edges) in by_arm(cfg, &predecessors) {
            if edges.len() > 1 && sizes[start] >= FEWEST_INSTRUCTIONS {
                pending.push((merge_edges(linearized, module, &edges, join), edges));
                is_changed = true;
            }
        }
    }
    is_changed
}

/// Groups blocks by the child of their common dominator that dominates them. That dominator itself is left out.
fn by_arm(cfg: &Cfg, blocks: &[Block]) -> Vec<(Block, Vec<Block>)> {
    let common = blocks.iter().fold(blocks[0], |common, &block| cfg.common_dominator(common, block));
    let mut groups: Vec<(Block, Vec<Block>)> = Vec::new();
    for &block in blocks.iter().filter(|&&block| block != common) {
        let mut start = block;
        while cfg.immediate_dominator(start) != common {
            start = cfg.immediate_dominator(start);
        }
        match groups.iter_mut().find(|group| group.0 == start) {
            Some(group) => group.1.push(block),
            None => groups.push((start, vec![block])),
        }
    }
    groups
}

/// Sends the edges from `sources` to `join` through a new block, which is returned.
fn merge_edges(linearized: &mut Linearized, module: &Module, sources: &[Block], join: Block) -> Block {
    let builder = &mut Builder::new(&mut linearized.function, module);
    let end = builder.function.add_block();
    builder.block = end;
    for phi in builder.phis(join) {
        let result = builder[phi].result();
        let incoming: Vec<_> = sources
            .iter()
            .map(|&from| (from, builder.function.take_incoming(phi, from).expect("an entry for each predecessor")))
            .collect();
        let mut merged = incoming[0].1;
        if incoming.iter().any(|entry| entry.1 != merged) {
            merged = builder.phi(builder.ty(result), &incoming);
            if linearized.tangents.contains(result) {
                linearized.tangents.insert(merged);
            }
        }
        builder.function.add_incoming(result, end, merged);
    }
    builder.jump(join);
    for &from in sources {
        builder.function.retarget(from, join, end);
    }
    end
}
