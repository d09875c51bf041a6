//! Exit unification: gives each loop a single exit, at its latch, and each function a single return.
//!
//! The reverse of such a function is its mirror image, and each iteration has one place at which to write its part of
//! the tape. All exits and the back edge are sent through a new latch. Phis there say whether to repeat, and which exit
//! was meant:
//!
//! ```text
//! header: branch c, found, body        header: branch c, latch, body
//! body:   branch d, header, done  =>   body:   jump latch
//!                                      latch:  again = phi ...; which = phi ...
//!                                              branch again, header, after
//!                                      after:  switch which, found, done
//! ```
//!
//! Each edge into the latch has an empty block of its own, which is not shown. Loops are rewritten from the innermost
//! outwards. The input is in LLVM's loop-simplify form, and the output also in [LCSSA](super::lcssa) form. Edges to blocks
//! that end in a throw do not count as exits.
//!
//! An exit from inside a `try` block must close its handler before it joins other paths. The blocks up to that point,
//! its [tail](OpenHandlers::tail), become part of the loop.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    lcssa::close_loops,
    open_handlers::{OpenHandlers, has_handlers, split_at_closings},
};
use crate::{
    Error,
    analysis::{LoopData, Loops},
    ir::{Block, Builder, Cfg, Function, Meaning, Op, Value},
    llvm::Module,
};

pub fn merge_returns(function: &mut Function, module: &Module) {
    let returns = Cfg::new(function).returns(function);
    if returns.len() < 2 {
        return;
    }
    let builder = &mut Builder::new(function, module);
    builder.block = builder.function.add_block();
    let results: Vec<Value> = builder.result_types.clone().into_iter().map(|ty| builder.phi(ty, &[])).collect();
    builder.ret(&results);
    for inst in returns {
        for (&phi, value) in results.iter().zip(std::mem::take(&mut builder.function[inst].args)) {
            builder.function.add_incoming(phi, builder[inst].block, value);
        }
        builder.function[inst].op = Op::Jump { target: [builder.block], simd: false };
    }
}

pub fn merge_loop_exits(function: &mut Function, module: &Module) -> Result<(), Error> {
    let (mut changed, has_handlers) = (false, has_handlers(function));
    if has_handlers {
        split_at_closings(function, module);
    }
    loop {
        let cfg = Cfg::new(function);
        let loops = Loops::find(&cfg)
            .ok_or_else(|| Error::Internal(format!("a loop of {} is not in normal form", function.name)))?;
        let handlers = if has_handlers { OpenHandlers::count(function, &cfg) } else { OpenHandlers::default() };
        // Rewriting a loop invalidates what is known of the loops around it, so those wait for the next round.
        let mut outdated = Vec::new();
        for (id, data) in loops.all.iter().rev() {
            let edges =
                data.blocks.iter().flat_map(|&from| function.successors(from).into_iter().map(move |to| (from, to)));
            let exits: Vec<(Block, Block)> =
                edges.filter(|&(_, to)| cfg.can_return(to) && !loops.contains(id, to)).collect();
            let is_normal = match exits[..] {
                [(from, to)] => {
                    let is_branch =
                        function.terminator(from).is_some_and(|inst| matches!(function[inst].op, Op::Branch { .. }));
                    from == data.latch
                        && loops.of_block[from] == Some(id)
                        && is_branch
                        && cfg.predecessors[to].len() == 1
                        && loops.of_block[to] == data.parent
                }
                _ => false,
            };
            if is_normal || outdated.contains(&id) {
                continue;
            }
            let tail = handlers.tail(function, &cfg, data.header, exits.iter().map(|exit| exit.1).collect());
            let builder = &mut Builder::new(function, module);
            if tail.is_empty() {
                merge_exits(builder, data.header, data.latch, &exits);
                outdated.extend(loops.around(data.header));
            } else {
                // The tail may contain other loops, so no other loop is rewritten in the same round.
                if outdated.is_empty() {
                    merge_exits_after(builder, &cfg, data, &tail);
                    outdated.push(id);
                }
                break;
            }
        }
        if outdated.is_empty() {
            close_loops(&mut Builder::new(function, module), &cfg, &loops);
            if changed {
                drop_stray_preserve_ends(function, &cfg);
            }
            return Ok(());
        }
        changed = true;
    }
}

/// Makes `tail` a part of the loop, and merges the exits of the two.
fn merge_exits_after(builder: &mut Builder, cfg: &Cfg, data: &LoopData, tail: &[Block]) {
    let body = [&data.blocks, tail].concat();
    let inside: FxHashSet<Block> = body.iter().copied().collect();
    let edges = body.iter().flat_map(|&from| builder.successors(from).into_iter().map(move |to| (from, to)));
    let exits: Vec<(Block, Block)> = edges.filter(|&(_, to)| cfg.can_return(to) && !inside.contains(&to)).collect();
    merge_exits(builder, data.header, data.latch, &exits);
}

/// Sends the back edge and all exits through a new latch, which is told by a phi where to go on.
fn merge_exits(builder: &mut Builder, header: Block, latch: Block, exits: &[(Block, Block)]) {
    let [new_latch, after] = [(); 2].map(|()| builder.function.add_block());
    let edges: Vec<(Block, Block)> = [(latch, header)].into_iter().chain(exits.iter().copied()).collect();
    let mut targets = Vec::new();
    for &(_, to) in &edges {
        if !targets.contains(&to) {
            targets.push(to);
        }
    }
    let simd = builder.terminator(latch).is_some_and(|inst| builder[inst].op.is_simd_back_edge());

    let mut bridges = FxHashMap::default();
    for &(from, to) in &edges {
        let bridge = builder.function.add_block();
        builder.function.retarget(from, to, bridge);
        builder.within(bridge, |builder| builder.jump(new_latch));
        bridges.insert((from, to), bridge);
    }
    let merge = |builder: &mut Builder, value_on: &mut dyn FnMut(&mut Builder, (Block, Block)) -> Value| {
        let incoming: Vec<_> = edges.iter().map(|&edge| (bridges[&edge], value_on(builder, edge))).collect();
        builder.within(new_latch, |builder| builder.phi(builder.ty(incoming[0].1), &incoming))
    };
    let leave = |builder: &mut Builder, value: Value| {
        builder.within(after, |builder| builder.phi(builder.ty(value), &[(new_latch, value)]))
    };
    for &target in &targets {
        for phi in builder.phis(target) {
            let ty = builder.ty(builder[phi].result());
            let merged = merge(builder, &mut |builder, (from, to)| {
                let value = if to == target { builder.function.take_incoming(phi, from) } else { None };
                value.unwrap_or_else(|| builder.function.placeholder(ty))
            });
            let (from, value) = if target == header { (new_latch, merged) } else { (after, leave(builder, merged)) };
            builder.function.add_incoming(builder[phi].result(), from, value);
        }
    }
    let (flag, index) = (builder.context().int(1), builder.context().int(32));
    let repeats = merge(builder, &mut |builder, (_, to)| builder.int(flag, (to == header).into()));
    builder.block = after;
    if let [_, only] = targets[..] {
        builder.jump(only);
    } else {
        let position = |to| targets[1..].iter().position(|&target| target == to).unwrap_or(0) as i64;
        let exit = merge(builder, &mut |builder, (_, to)| builder.int(index, position(to)));
        let exit = leave(builder, exit);
        builder.dispatch(exit, &targets[1..]);
    }
    builder.block = new_latch;
    builder.inst(Op::Branch { targets: [header, after], simd }, &[repeats], &[]);
}

/// Removes each end of a `GC.@preserve` that its begin no longer dominates, since the begin's token cannot pass through
/// a phi. The use that [`super::use_preserved_objects`] has put before the end still keeps the objects alive.
fn drop_stray_preserve_ends(function: &mut Function, cfg: &Cfg) {
    for &block in &cfg.order {
        let is_stray = |inst| {
            let data: &crate::ir::InstData = &function[inst];
            data.op.meaning() == Some(&Meaning::EndPreserve) && !cfg.dominates(function.block_of(data.args[0]), block)
        };
        function.blocks[block] = function.blocks[block].iter().copied().filter(|&inst| !is_stray(inst)).collect();
    }
}
