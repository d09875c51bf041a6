//! Puts a function whose loops each have one exit, at the latch, into loop-closed SSA (LCSSA) form.
//!
//! The reverse sweep needs that form: it can recompute a loop's values only while it reverses that loop, so what is used
//! afterwards must leave through a phi, which is taped. Earlier stages may use such a value directly, and merging the exits
//! may have left its definition off some paths to the latch:
//!
//! ```text
//! body:  v = ...                       body:  v = ...
//! latch: branch c, header, exit   =>   latch: joined = phi [v, undef];  branch c, header, exit
//! exit:  use v                         exit:  left = phi [joined];  use left
//! ```

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Loop, LoopData, Loops},
    ir::{Block, Builder, Cfg, Function, Inst, Meaning, Value},
};

pub fn close_loops(builder: &mut Builder, cfg: &Cfg, loops: &Loops) {
    let mut leaving = FxHashMap::<(Loop, Value), Value>::default();
    let users: Vec<Inst> = cfg.order.iter().flat_map(|&block| builder.blocks[block].clone()).collect();
    for inst in users {
        for (position, mut value) in builder[inst].args.clone().into_iter().enumerate() {
            let used_in = builder[inst].incoming().nth(position).map_or(builder[inst].block, |edge| edge.0);
            if builder.definition(value).is_some_and(|data| data.op.meaning() == Some(&Meaning::Preserve)) {
                continue;
            }
            let around = loops.around(builder.block_of(value)).take_while(|&id| !loops.contains(id, used_in));
            let mut left: Vec<(Loop, Block)> = around.map(|id| (id, exit_of(builder, &loops.all[id]))).collect();
            // A block that throws from inside a loop is not behind its exit.
            left.truncate(left.iter().rposition(|&(_, exit)| cfg.dominates(exit, used_in)).map_or(0, |last| last + 1));
            for (id, exit) in left {
                let edge = (loops.all[id].latch, exit);
                value = *leaving.entry((id, value)).or_insert_with(|| leave(builder, cfg, edge, value));
            }
            builder.function[inst].args[position] = value;
        }
    }
}

fn exit_of(function: &Function, data: &LoopData) -> Block {
    let exit = function.successors(data.latch).into_iter().find(|&to| to != data.header);
    exit.expect("a loop that is left from its latch")
}

/// The phi in the exit block that gives the last value.
fn leave(builder: &mut Builder, cfg: &Cfg, (latch, exit): (Block, Block), mut value: Value) -> Value {
    let (defined_in, ty) = (builder.block_of(value), builder.ty(value));
    if !cfg.dominates(defined_in, latch) {
        let unused = builder.function.placeholder(ty);
        let on_edge = |&from: &Block| (from, if cfg.dominates(defined_in, from) { value } else { unused });
        let incoming: Vec<_> = cfg.predecessors[latch].iter().map(on_edge).collect();
        assert!(incoming.iter().any(|edge| edge.1 == value), "a value that is used after its loop reaches the latch");
        value = builder.within(latch, |builder| builder.phi(ty, &incoming));
    }
    builder.within(exit, |builder| builder.phi(ty, &[(latch, value)]))
}
