//! An undo log for a function's own arrays: tapes what stores overwrite, in place of what loads read.
//!
//! A solver's step writes each element of a vector once, and then reads it once for each neighbour. If the reverse
//! sweep puts the old elements back as it passes the stores, it can repeat those loads:
//!
//! ```text
//! forward sweep                              reverse sweep
//! for i: push p[i]; p[i] = ...               for i, k: ... p[column[k]] ...
//! for i, k: ... p[column[k]] ...             for i: p[i] = pop
//! ```
//!
//! This is the "store all" strategy of Tapenade (Hascoët and Pascual, 2013), chosen for each array where it makes the
//! [plan](super::plan) cheaper.
//!
//! # Invariants
//!
//! - The array is left as it was earlier, so no other code may see it. Its accesses are then
//!   [undoable](crate::ir::Access::undoable).
//! - A load is repeated where its value is used, which may be anywhere in the same iteration. So only loads in loops
//!   that do not write the array are repeated.

use std::collections::BTreeMap;

use super::{Subject, Sweeps, control::Control, plan::TapePlan};
use crate::{
    ir::{Access, Builder, Inst, Op, Value},
    llvm::Module,
};

/// Each array that is tried costs one more plan.
const MOST_TRIALS: usize = 8;

/// The undoable accesses to one region.
#[derive(Default)]
struct Region {
    loaded: Vec<Value>,
    stores: Vec<Inst>,
}

pub fn undo_stores(subject: &mut Subject, control: &Control, own: &Sweeps, module: &Module) {
    let regions = promising_regions(subject);
    let cost = |subject: &Subject| TapePlan::trial(subject, control, own, module.data_layout()).map(|plan| plan.cost);
    let Some(mut least) = regions.first().and_then(|_| cost(subject)) else { return };
    for region in regions.into_iter().take(MOST_TRIALS) {
        let before = (subject.function().blocks.clone(), subject.linearized.repeatable.clone());
        subject.linearized.repeatable.extend(region.loaded);
        for store in region.stores {
            add_restore(&mut Builder::new(&mut subject.linearized.function, module), store);
        }
        match cost(subject).filter(|&cost| cost < least) {
            Some(cost) => least = cost,
            None => (subject.linearized.function.blocks, subject.linearized.repeatable) = before,
        }
    }
}

/// The regions whose stores can all be undone, and that are loaded in deeper loops than they are stored in.
fn promising_regions(subject: &Subject) -> Vec<Region> {
    let (function, cfg, loops) = (subject.function(), &subject.cfg, &subject.loops);
    let mut regions: BTreeMap<Option<u8>, Region> = BTreeMap::new();
    for inst in cfg.returning_insts(function) {
        match function[inst].op {
            Op::Load(access) if access.undoable && access.invariant_loops > 0 => {
                let loaded = Some(function[inst].result()).filter(|&it| !subject.linearized.repeatable.contains(it));
                regions.entry(access.region).or_default().loaded.extend(loaded);
            }
            Op::Store(access) if access.undoable => regions.entry(access.region).or_default().stores.push(inst),
            _ => {}
        }
    }
    let depth = |block| loops.depth(loops.of_block[block]);
    let is_promising = |region: &mut Region| {
        // Stores before the outermost loop of the first load need not be undone.
        let outermost = loops.around(function.block_of(*region.loaded.first()?)).last()?;
        region.stores.retain(|&store| cfg.position(function[store].block) >= cfg.position(loops.all[outermost].header));
        let stores = || region.stores.iter().map(|&store| &function[store]);
        let deepest_load = region.loaded.iter().map(|&loaded| depth(function.block_of(loaded))).max();
        let is_reversed = |block| function.blocks[block].iter().any(|&inst| subject.is_reversed(inst));
        Some(
            deepest_load > stores().map(|store| depth(store.block)).max()
                && stores().all(|store| is_reversed(store.block) && subject.stays_allocated(store.args[1])),
        )
    };
    regions.into_values().filter_map(|mut region| is_promising(&mut region)?.then_some(region)).collect()
}

/// Puts an [`Op::Restore`] of the old value before a store.
fn add_restore(builder: &mut Builder, store: Inst) {
    let data = builder[store].clone();
    let (Op::Store(access), &[value, address]) = (&data.op, &data.args[..]) else { unreachable!("a store") };
    let position = builder.blocks[data.block].iter().position(|&inst| inst == store).expect("a store in its block");
    let rest = builder.function.blocks[data.block].split_off(position);
    (builder.block, builder.origin) = (data.block, data.origin);
    // If the block has loaded the old value already, one place on the tape serves both uses.
    let earlier = builder.blocks[data.block].iter().rev().map(|&inst| &builder[inst]);
    let mut since_store = earlier.take_while(|it| !matches!(it.op, Op::Store(other) if other.may_overlap(*access)));
    let load = since_store.find(|it| matches!(it.op, Op::Load(_)) && it.args[0] == address);
    let old = load.map(|load| load.result()).filter(|&old| builder.ty(old) == builder.ty(value));
    let old =
        old.unwrap_or_else(|| builder.load(builder.ty(value), address, Access { inherits_facts: false, ..*access }));
    builder.inst(Op::Restore(*access), &[old, address], &[]);
    builder.function.blocks[data.block].extend(rest);
}
