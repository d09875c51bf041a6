//! Copies `finally` blocks, to run without a derivative when a refusal or an interrupt passes by.
//!
//! A handler counts as one if it rethrows, cannot return, and never looks at the exception. It must not
//! read a local variable, since those are no longer kept up to date for a jump.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Block, Builder, Call, Function, InstData, Meaning, Op};

/// The blocks that can be reached from `start`, which comes first.
fn region(function: &Function, start: Block) -> Vec<Block> {
    let (mut blocks, mut seen, mut next) = (vec![start], FxHashSet::from_iter([start]), 0);
    while let Some(&block) = blocks.get(next) {
        blocks.extend(function.successors(block).into_iter().filter(|&successor| seen.insert(successor)));
        next += 1;
    }
    blocks
}

fn handler_of(function: &Function, block: Block) -> Option<Block> {
    let enters = function.blocks[block].iter().any(|&inst| function[inst].op.meaning() == Some(&Meaning::EnterHandler));
    match function[function.terminator(block)?].op {
        Op::Branch { targets: [_, handler], .. } if enters => Some(handler),
        _ => None,
    }
}

/// The copy of each such handler. Nothing goes there yet.
pub fn copy_cleanups(builder: &mut Builder, is_rethrow: &dyn Fn(&Call) -> bool) -> FxHashMap<Block, Block> {
    let (source, mut copies) = (builder.function.clone(), FxHashMap::default());
    let is_obstacle = |data: &InstData| match data.op {
        Op::Load(access) if access.volatile => source
            .definition(source.base_pointer(data.args[0]))
            .is_some_and(|slot| matches!(slot.op, Op::Alloca { .. })),
        ref op => matches!(op, Op::Return) || op.meaning() == Some(&Meaning::CurrentException),
    };
    for handler in source.blocks.keys().filter_map(|block| handler_of(&source, block)) {
        let blocks = region(&source, handler);
        let insts = || blocks.iter().flat_map(|&block| &source.blocks[block]).map(|&inst| &source[inst]);
        let rethrows = insts().filter_map(|data| data.op.as_call()).any(is_rethrow);
        if rethrows && !insts().any(is_obstacle) && source.phis(handler).is_empty() {
            copies.insert(handler, builder.copy_blocks(&blocks).0[&handler]);
        }
    }
    copies
}
