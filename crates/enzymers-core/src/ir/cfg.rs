//! Predecessors, dominators and the blocks from which a function can return.

use std::hash::Hash;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::ir::{Block, Function, Inst, Op};

/// What `entry` reaches, each after all that dominates it.
pub fn reverse_postorder<T: Copy + Eq + Hash>(entry: T, successors: impl Fn(T) -> Vec<T>) -> Vec<T> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::from_iter([entry]));
    let mut path = vec![(entry, successors(entry))];
    while let Some((block, pending)) = path.last_mut() {
        match pending.pop() {
            Some(next) if seen.insert(next) => path.push((next, successors(next))),
            Some(_) => {}
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

pub struct Cfg {
    /// The reachable blocks in reverse postorder.
    pub order: Vec<Block>,
    pub predecessors: SecondaryMap<Block, SmallVec<[Block; 2]>>,
    position: SecondaryMap<Block, usize>,
    dominator: SecondaryMap<Block, Option<Block>>,
    /// Each block's range in a depth-first numbering of the dominator tree.
    subtree: SecondaryMap<Block, (usize, usize)>,
    returning: EntitySet<Block>,
}

impl Cfg {
    pub fn reverse_postorder(function: &Function) -> Vec<Block> {
        reverse_postorder(Function::ENTRY, |block| function.successors(block).into_vec())
    }

    pub fn new(function: &Function) -> Self {
        let (predecessors, position, dominator, subtree, returning) = Default::default();
        let mut cfg =
            Self { order: Self::reverse_postorder(function), predecessors, position, dominator, subtree, returning };
        for (position, &block) in cfg.order.iter().enumerate() {
            cfg.position[block] = position;
            for successor in function.successors(block) {
                cfg.predecessors[successor].push(block);
            }
        }
        cfg.find_dominators();
        cfg.number_dominator_tree();
        let mut pending = cfg.returns(function).into_iter().map(|inst| function[inst].block).collect::<Vec<_>>();
        while let Some(block) = pending.pop() {
            if !cfg.returning.contains(block) {
                cfg.returning.insert(block);
                pending.extend(&cfg.predecessors[block]);
            }
        }
        cfg
    }

    /// The iteration of Cooper, Harvey and Kennedy.
    fn find_dominators(&mut self) {
        self.dominator[Function::ENTRY] = Some(Function::ENTRY);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &self.order[1..] {
                let known = self.predecessors[block].iter().copied().filter(|&from| self.dominator[from].is_some());
                let dominator = known.reduce(|mut left, mut right| {
                    while left != right {
                        let later = if self.position[left] > self.position[right] { &mut left } else { &mut right };
                        *later = self.immediate_dominator(*later);
                    }
                    left
                });
                changed |= std::mem::replace(&mut self.dominator[block], dominator) != dominator;
            }
        }
    }

    fn number_dominator_tree(&mut self) {
        let mut sizes: SecondaryMap<Block, usize> = SecondaryMap::with_default(1);
        for &block in self.order[1..].iter().rev() {
            sizes[self.immediate_dominator(block)] += sizes[block];
        }
        let mut next_free: SecondaryMap<Block, usize> = SecondaryMap::new();
        for &block in &self.order {
            let parent = self.immediate_dominator(block);
            let start = next_free[parent];
            next_free[parent] += sizes[block];
            next_free[block] = start + 1;
            self.subtree[block] = (start, start + sizes[block]);
        }
    }

    /// The entry block is its own.
    pub fn immediate_dominator(&self, block: Block) -> Block {
        self.dominator[block].unwrap_or(Function::ENTRY)
    }

    pub fn dominates(&self, dominator: Block, block: Block) -> bool {
        let (start, end) = self.subtree[dominator];
        (start..end).contains(&self.subtree[block].0)
    }

    /// A block's index in [`Self::order`].
    pub fn position(&self, block: Block) -> usize {
        self.position[block]
    }

    /// The nearest block that dominates both.
    pub fn common_dominator(&self, mut one: Block, other: Block) -> Block {
        while !self.dominates(one, other) {
            one = self.immediate_dominator(one);
        }
        one
    }

    /// Other blocks end in a throw, so nothing that they compute needs a derivative.
    pub fn can_return(&self, block: Block) -> bool {
        self.returning.contains(block)
    }

    /// The blocks that [can return](Self::can_return), in reverse postorder.
    pub fn returning_blocks(&self) -> impl DoubleEndedIterator<Item = Block> + '_ {
        self.order.iter().copied().filter(|&block| self.can_return(block))
    }

    pub fn returning_insts<'a>(&'a self, function: &'a Function) -> impl Iterator<Item = Inst> + 'a {
        self.returning_blocks().flat_map(|block| function.blocks[block].iter().copied())
    }

    pub fn returns(&self, function: &Function) -> Vec<Inst> {
        let terminators = self.order.iter().filter_map(|&block| function.terminator(block));
        terminators.filter(|&inst| matches!(function[inst].op, Op::Return)).collect()
    }
}
