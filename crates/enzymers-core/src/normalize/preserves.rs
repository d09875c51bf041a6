//! Keeps the objects of a `GC.@preserve` alive by data flow, up to each exit of its region.
//!
//! To Julia's passes a region is what its begin dominates, up to an end. Outside it the object may be freed, or its
//! stack slot used again. Nothing else ties an access through a raw pointer to the region, and that is too weak here:
//!
//! - Julia emits no end for a `return` or a `break`. LLVM then merges the last loads of two regions into one load
//!   from a phi of their pointers, which neither begin dominates.
//! - Once a loop's exits are merged, a begin in the loop no longer dominates the part of its region after the loop.
//!
//! So each exit gets an empty region. That is a use of the objects, which can pass through phis and calls where a
//! token cannot, and LLVM moves no access across it.
//!
//! ```text
//! t = preserve(r)                t = preserve(r)
//! v = load p               =>    v = load p
//! jump join                      u = preserve(r); end(u)
//!                                jump join
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    ir::{Block, Builder, Cfg, Function, Inst, Meaning, Op},
    llvm::Module,
};

pub fn use_preserved_objects(function: &mut Function, module: &Module) {
    let cfg = Cfg::new(function);
    let (mut begins, mut ends) = (Vec::new(), FxHashMap::default());
    for inst in cfg.returning_insts(function) {
        match function[inst].op.meaning() {
            Some(Meaning::Preserve) => begins.push(inst),
            Some(Meaning::EndPreserve) => {
                ends.extend(function.defining_inst(function[inst].args[0]).map(|begin| (inst, begin)));
            }
            _ => {}
        }
    }
    let ended = ends.iter().map(|(&end, &begin)| (begin, function[end].block)).collect();
    let mut exits: Vec<Exit> = begins.iter().flat_map(|&begin| open_exits(function, &cfg, begin, &ended)).collect();
    exits.sort();

    ends.retain(|&end, &mut begin| function[end].block != function[begin].block);
    let with_ends: FxHashSet<Block> = ends.keys().map(|&end| function[end].block).collect();
    function.rewrite(module, cfg.order.iter().copied().filter(|block| with_ends.contains(block)), |builder, inst| {
        use_objects(builder, *ends.get(&inst)?);
        None
    });
    let builder = &mut Builder::new(function, module);
    for edge in exits.chunk_by(|one, other| (one.from, one.to) == (other.from, other.to)) {
        let Exit { from, to, .. } = edge[0];
        builder.block = from;
        if let Some(to) = to.filter(|_| builder.successors(from).len() > 1) {
            builder.block = builder.function.add_block();
            builder.jump(to);
            builder.function.retarget(from, to, builder.block);
            builder.function.rename_predecessor(to, from, builder.block);
        }
        for exit in edge {
            use_objects(builder, exit.begin);
        }
    }
}

/// An edge that leaves the region of `begin`, or a return if it has no target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Exit {
    from: Block,
    to: Option<Block>,
    begin: Inst,
}

/// The exits that have no end. `ended` pairs each begin with the blocks of its ends.
fn open_exits(function: &Function, cfg: &Cfg, begin: Inst, ended: &FxHashSet<(Inst, Block)>) -> Vec<Exit> {
    let start = function[begin].block;
    let (mut exits, mut pending, mut seen) = (Vec::new(), vec![start], FxHashSet::default());
    while let Some(from) = pending.pop() {
        if !seen.insert(from) || ended.contains(&(begin, from)) {
            continue;
        }
        if function.terminator(from).is_some_and(|last| matches!(function[last].op, Op::Return)) {
            exits.push(Exit { from, to: None, begin });
        }
        for next in function.successors(from).into_iter().filter(|&next| cfg.can_return(next)) {
            if next != start && cfg.dominates(start, next) {
                pending.push(next);
            } else {
                exits.push(Exit { from, to: Some(next), begin });
            }
        }
    }
    exits
}

fn use_objects(builder: &mut Builder, begin: Inst) {
    builder.origin = builder[begin].origin;
    let token = builder.preserve(&builder[begin].args.clone());
    builder.end_preserve(token);
}
