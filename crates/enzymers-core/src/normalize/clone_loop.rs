//! Clones a loop, so that a test before it can choose between two versions.
//!
//! ```text
//! preheader ─ loop ─ exit      =>      preheader ─ test ┬ usual entry ─ loop ─── ┬ exit
//!                                                       └ entry ─────── clone ── ┘
//! ```
//!
//! The loop must be in loop-simplify and LCSSA form, and both versions are so afterwards.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use crate::{
    analysis::{Loop, Loops},
    ir::{Block, Builder, Cfg, Function, Inst, Op, Value, Values},
};

pub struct ClonedLoop {
    /// An empty block that the preheader now leads to. The caller ends it, with ways to the two entries.
    pub test: Block,
    pub usual_entry: Block,
    pub entry: Block,
    pub blocks: FxHashMap<Block, Block>,
    pub values: FxHashMap<Value, Value>,
    /// Each phi where the versions join, with each of the new phis through which it gets its value.
    pub exit_phis: Vec<(Value, Value)>,
}

/// The loops that are not in LCSSA form. A value must leave through a phi to be merged with its clone.
pub fn open_loops(function: &Function, cfg: &Cfg, loops: &Loops) -> EntitySet<Loop> {
    let mut open = EntitySet::new();
    for data in cfg.order.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst]) {
        for (position, &arg) in data.args.iter().enumerate() {
            let used_in = if let Op::Phi(from) = &data.op { from[position] } else { data.block };
            open.extend(loops.around(function.block_of(arg)).take_while(|&id| !loops.contains(id, used_in)));
        }
    }
    open
}

pub fn clone_loop(builder: &mut Builder, loops: &Loops, id: Loop) -> ClonedLoop {
    let data = &loops.all[id];
    let [test, usual_entry] = [(); 2].map(|()| builder.function.add_block());
    builder.function.retarget(data.preheader, data.header, test);
    builder.function.rename_predecessor(data.header, data.preheader, usual_entry);
    builder.within(usual_entry, |builder| builder.jump(data.header));
    let (blocks, values) = builder.copy_blocks(&[&[usual_entry], &data.blocks[..]].concat());
    let mut exit_phis = Vec::new();
    for &from in &data.blocks {
        for to in builder.successors(from).into_iter().filter(|to| !blocks.contains_key(to)) {
            let phis = builder.phis(to);
            let leaving: Values = phis.iter().filter_map(|&phi| builder.function.take_incoming(phi, from)).collect();
            let copied: Values = leaving.iter().map(|value| *values.get(value).unwrap_or(value)).collect();
            exit_phis.extend(leave_through_own_block(builder, (from, to), &phis, &leaving));
            exit_phis.extend(leave_through_own_block(builder, (blocks[&from], to), &phis, &copied));
        }
    }
    ClonedLoop { test, usual_entry, entry: blocks[&usual_entry], blocks, values, exit_phis }
}

/// Gives an exit edge a block of its own with a phi for each value that leaves, as loop-simplify and LCSSA form
/// require.
fn leave_through_own_block(
    builder: &mut Builder,
    (from, to): (Block, Block),
    phis: &[Inst],
    values: &[Value],
) -> Vec<(Value, Value)> {
    builder.block = builder.function.add_block();
    builder.function.retarget(from, to, builder.block);
    let mut pairs = Vec::new();
    for (&phi, &value) in phis.iter().zip(values) {
        let (joined, left) = (builder[phi].result(), builder.phi(builder.ty(value), &[(from, value)]));
        builder.function.add_incoming(joined, builder.block, left);
        pairs.push((joined, left));
    }
    builder.jump(to);
    pairs
}
