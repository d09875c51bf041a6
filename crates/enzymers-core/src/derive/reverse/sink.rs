//! Code sinking for linear instructions: moves each into the branch that uses it.
//!
//! A tangent that is computed before a branch, and used on one side only, has a zero adjoint whenever the other side
//! runs. Reversing it there is wasted work, and for a load that work is an addition to memory. The primal value often
//! cannot be moved, because the branch tests it. Its tangent can:
//!
//! ```text
//! d  = fsub (load p), c                     d  = fsub (load p), c
//! dd = load dp                              branch d < cutoff, near, next
//! branch d < cutoff, near, next     =>      near:
//! near:                                       dd = load dp
//!   ... dd ...                                ... dd ...
//! ```
//!
//! Instructions are visited from last to first, and each goes to the nearest common dominator of its uses. None changes
//! its loop, and a load passes nothing that may write shadow memory.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use crate::ir::{Block, Inst, Op, Value};

/// A load is not moved across more blocks than this, which keeps the pass linear.
const MOST_BLOCKS: usize = 32;

pub fn sink_into_branches(subject: &mut Subject) {
    let (function, cfg) = (subject.function(), &subject.cfg);
    let mut used_in: SecondaryMap<Value, Option<Block>> = SecondaryMap::new();
    let note_use = |used_in: &mut SecondaryMap<Value, Option<Block>>, value: Value, block: Block| {
        if subject.is_tangent(value) {
            used_in[value] = Some(used_in[value].map_or(block, |other| cfg.common_dominator(other, block)));
        }
    };
    for inst in cfg.returning_insts(function) {
        for (from, value) in function[inst].incoming() {
            note_use(&mut used_in, value, from);
        }
    }
    let mut moves: Vec<(Inst, Block)> = Vec::new();
    for block in cfg.returning_blocks().rev() {
        let (mut loads, mut is_written) = (Vec::new(), false);
        for &inst in function.blocks[block].iter().rev() {
            let data = &function[inst];
            let target = data.results.first().and_then(|&result| target_in_loop(subject, block, used_in[result]?));
            let mut own = block;
            match data.op {
                Op::Phi(_) => continue,
                _ if !subject.is_reversed(inst) => {}
                Op::Load(_) => loads.push((inst, target.filter(|_| data.op.is_removable() && !is_written))),
                _ if writes_shadows(subject, inst) => is_written = true,
                _ => {
                    moves.extend(target.map(|target| (inst, target)));
                    own = target.unwrap_or(block);
                }
            }
            for &arg in &data.args {
                note_use(&mut used_in, arg, own);
            }
        }
        moves.extend(movable_loads(subject, block, loads));
    }
    move_instructions(subject, moves);
}

/// Where an instruction of `block` should go if all its uses are under `used_in`. `None` if it stays.
fn target_in_loop(subject: &Subject, block: Block, used_in: Block) -> Option<Block> {
    let (cfg, loops, scope) = (&subject.cfg, &subject.loops, subject.loops.of_block[block]);
    let inner = loops.around(used_in).take_while(|&id| Some(id) != scope).last();
    let target = inner.map_or(used_in, |id| loops.all[id].preheader);
    // Outside loops little time is at stake, and a block that dominates the latch runs in every iteration.
    let always_runs = cfg.dominates(target, loops.all[scope?].latch);
    (target != block && loops.of_block[target] == scope && cfg.dominates(block, target) && !always_runs)
        .then_some(target)
}

/// Whether an instruction that has a reversal may change shadow memory, or end its life.
fn writes_shadows(subject: &Subject, inst: Inst) -> bool {
    let op = &subject.function()[inst].op;
    !op.is_pure() && !matches!(op, Op::Load(_) | Op::Phi(_))
}

/// Those loads of `block` that can go to their targets. The loads from one array move only if all can, because a
/// [stencil](super::gather) is vectorised only if every iteration makes all its loads.
fn movable_loads(subject: &Subject, block: Block, loads: Vec<(Inst, Option<Block>)>) -> Vec<(Inst, Block)> {
    let function = subject.function();
    let base = |load: Inst| function.base_pointer(function[load].args[0]);
    let (mut reachable, mut staying) = (FxHashMap::default(), FxHashSet::default());
    for &(load, target) in &loads {
        if !target.is_some_and(|to| *reachable.entry(to).or_insert_with(|| is_unwritten_between(subject, block, to))) {
            staying.insert(base(load));
        }
    }
    loads
        .into_iter()
        .filter_map(|(load, target)| Some((load, target.filter(|_| !staying.contains(&base(load)))?)))
        .collect()
}

/// Whether no block on a path from the end of `from` to the start of `to` writes shadow memory.
fn is_unwritten_between(subject: &Subject, from: Block, to: Block) -> bool {
    let (mut pending, mut seen) = (subject.cfg.predecessors[to].to_vec(), FxHashSet::from_iter([from]));
    while let Some(block) = pending.pop() {
        if seen.insert(block) {
            let mut reversed = subject.function().blocks[block].iter().filter(|&&inst| subject.is_reversed(inst));
            if seen.len() > MOST_BLOCKS || reversed.any(|&inst| writes_shadows(subject, inst)) {
                return false;
            }
            pending.extend(&subject.cfg.predecessors[block]);
        }
    }
    true
}

/// Puts each instruction at the start of its new block. `moves` lists users before the instructions that they use.
fn move_instructions(subject: &mut Subject, moves: Vec<(Inst, Block)>) {
    let function = &mut subject.linearized.function;
    let mut arriving: FxHashMap<Block, Vec<Inst>> = FxHashMap::default();
    for &(inst, block) in moves.iter().rev() {
        function[inst].block = block;
        arriving.entry(block).or_default().push(inst);
    }
    for (block, insts) in &mut function.blocks {
        insts.retain(|&inst| function.insts[inst].block == block);
    }
    for (block, insts) in arriving {
        let start = function.phis(block).len();
        function.blocks[block].splice(start..start, insts);
    }
}
