//! Changes to a function as a whole.

use std::collections::BTreeMap;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Block, Builder, Cfg, Function, Inst, Op, Value, Values};
use crate::llvm::Module;

impl Builder<'_> {
    /// Hands each instruction of `block` to `place`, which puts it back or replaces it, and may go on in a new block.
    pub fn refill(&mut self, block: Block, mut place: impl FnMut(&mut Self, Inst)) {
        let successors = self.successors(block);
        self.block = block;
        for inst in std::mem::take(&mut self.function.blocks[block]) {
            place(self, inst);
        }
        if self.block != block {
            for successor in successors {
                self.function.rename_predecessor(successor, block, self.block);
            }
        }
    }

    /// Has `emit` carry out each step before its instruction, dominators first. It may go on in a new block.
    pub fn insert_before<T>(&mut self, mut steps: BTreeMap<Inst, Vec<T>>, mut emit: impl FnMut(&mut Self, T)) {
        let blocks: FxHashSet<Block> = steps.keys().map(|&inst| self[inst].block).collect();
        for block in Cfg::reverse_postorder(self).into_iter().filter(|block| blocks.contains(block)) {
            self.refill(block, |builder, inst| {
                builder.origin = builder[inst].origin;
                steps.remove(&inst).into_iter().flatten().for_each(|step| emit(builder, step));
                builder.place(inst);
            });
        }
    }

    /// Copies blocks, and gives the copy of each block and of each value. Edges into them are not copied.
    pub fn copy_blocks(&mut self, blocks: &[Block]) -> (FxHashMap<Block, Block>, FxHashMap<Value, Value>) {
        let renamed: FxHashMap<Block, Block> = blocks.iter().map(|&block| (block, self.function.add_block())).collect();
        let (mut values, mut copies) = (FxHashMap::default(), Vec::new());
        for &block in blocks {
            for inst in self.blocks[block].clone() {
                let data = self[inst].clone();
                let (mut op, mut args) = (data.op.clone(), data.args.clone());
                for target in op.targets_mut() {
                    *target = *renamed.get(target).unwrap_or(target);
                }
                if let Op::Phi(from) = &mut op {
                    let edges = data.incoming().filter_map(|(block, value)| Some((*renamed.get(&block)?, value)));
                    (*from, args) = edges.unzip::<_, _, Vec<Block>, Values>();
                }
                let types: Vec<_> = data.results.iter().map(|&result| self.ty(result)).collect();
                self.origin = data.origin;
                let copy = self.within(renamed[&block], |builder| builder.inst(op, &args, &types));
                values.extend(data.results.iter().copied().zip(self[copy].results.clone()));
                copies.push(copy);
            }
        }
        for copy in copies {
            for arg in &mut self.function[copy].args {
                *arg = *values.get(arg).unwrap_or(arg);
            }
        }
        (renamed, values)
    }

    /// Ends the current block with a jump to a new one, and goes on there.
    pub fn continue_in_new_block(&mut self) {
        let rest = self.function.add_block();
        self.jump(rest);
        self.block = rest;
    }
}

impl Function {
    /// Adds an edge to the phi that defines `phi`.
    pub fn add_incoming(&mut self, phi: Value, predecessor: Block, value: Value) {
        let inst = self.defining_inst(phi).expect("a phi");
        if let Op::Phi(blocks) = &mut self[inst].op {
            blocks.push(predecessor);
        }
        self[inst].args.push(value);
    }

    /// Removes the edge from `predecessor` from a phi, and returns its value.
    pub fn take_incoming(&mut self, phi: Inst, predecessor: Block) -> Option<Value> {
        let data = &mut self[phi];
        let Op::Phi(blocks) = &mut data.op else { return None };
        let position = blocks.iter().position(|&block| block == predecessor)?;
        blocks.remove(position);
        Some(data.args.remove(position))
    }

    /// Makes the terminator of `block` go to `new` in place of `old`. Phis are left alone.
    pub fn retarget(&mut self, block: Block, old: Block, new: Block) {
        let terminator = self.terminator(block).expect("a finished block");
        for target in self[terminator].op.targets_mut().iter_mut().filter(|target| **target == old) {
            *target = new;
        }
    }

    /// Tells the phis of `block` that what came from `old` now comes from `new`.
    pub fn rename_predecessor(&mut self, block: Block, old: Block, new: Block) {
        for phi in self.phis(block) {
            if let Op::Phi(blocks) = &mut self[phi].op {
                for from in blocks.iter_mut().filter(|from| **from == old) {
                    *from = new;
                }
            }
        }
    }

    pub fn replace_values(&mut self, replacements: &FxHashMap<Value, Value>) {
        if replacements.is_empty() {
            return;
        }
        // A replacement may be replaced in turn. Each chain is followed only once.
        let (mut ends, mut chain) = (SecondaryMap::<Value, Option<Value>>::new(), Vec::new());
        for arg in self.insts.values_mut().flat_map(|data| &mut data.args) {
            while let Some(&replacement) = replacements.get(arg) {
                chain.push(*arg);
                *arg = ends[*arg].unwrap_or(replacement);
            }
            for link in chain.drain(..) {
                ends[link] = Some(*arg);
            }
        }
    }

    /// Offers each instruction of `blocks` to `rewrite`, with a builder in its place. To replace the
    /// instruction, it returns the new results; it must not add blocks.
    pub fn rewrite(
        &mut self,
        module: &Module,
        blocks: impl IntoIterator<Item = Block>,
        mut rewrite: impl FnMut(&mut Builder, Inst) -> Option<Values>,
    ) {
        let mut replacements = FxHashMap::default();
        let mut builder = Builder::new(self, module);
        for block in blocks {
            builder.block = block;
            for inst in std::mem::take(&mut builder.function.blocks[block]) {
                builder.origin = builder[inst].origin;
                match rewrite(&mut builder, inst) {
                    Some(results) => {
                        let pairs = builder[inst].results.iter().copied().zip(results);
                        replacements.extend(pairs.filter(|(old, new)| old != new));
                    }
                    None => builder.place(inst),
                }
            }
        }
        self.replace_values(&replacements);
    }

    /// Deletes instructions whose results are unused, if `removable` allows it.
    pub fn remove_dead_code(&mut self, removable: impl Fn(&Function, Inst) -> bool) {
        let mut pending: Vec<Inst> = self.all_insts().filter(|&inst| !removable(self, inst)).collect();
        let mut live = EntitySet::new();
        while let Some(inst) = pending.pop() {
            if !live.contains(inst) {
                live.insert(inst);
                pending.extend(self[inst].args.iter().filter_map(|&arg| self.defining_inst(arg)));
            }
        }
        for block in self.blocks.values_mut() {
            block.retain(|&inst| live.contains(inst));
        }
    }
}
