//! Spares a [refusal](super::refusals) where the shortcut only makes more tests, and then takes the general side after all.
//!
//! ```text
//! iszero(x[1]) ─ iszero(x[2]) ─ return early       With x = [0, 2] the first test holds, but the same code
//!      └──────────────┴──────── general            runs as for any other x[1], so no slope is lost.
//! ```

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    branches::Fork,
    speculate::{BranchSide, Context, Inputs, Region, speculate},
};
use crate::ir::{Block, Builder, Cfg, Function, Op};

/// Appends a speculative copy of the shortcut's tests, which goes to the context's `give_up` if they lead to the general
/// side. Leaves the builder where they do not. `bypassed` is as for a [`BranchSide`].
pub fn skip_if_rejoined(builder: &mut Builder, fork: &Fork, context: &Context, bypassed: &FxHashMap<Block, Block>) {
    let Some((join, tests)) = find_join(builder, fork, &context.region) else { return };
    let (here, [start, other]) = (builder.block, [(); 2].map(|()| builder.function.add_block()));
    let contains = |block: Block| tests.contains(&block);
    let region = Region { fresh: context.region.fresh.clone(), merge: join, contains: &contains, ..context.region };
    let (is_undecided, has_effect) = Default::default();
    let trial = Context { region, give_up: other, undecided: other, is_undecided, has_effect, ..*context };
    let side = BranchSide { first: fork.shortcut, is_general: false, bypassed, expected: &[] };
    builder.block = start;
    let result = speculate(builder, &trial, side, Inputs::Constant);
    if result.is_some_and(|it| it.writes.is_empty() && it.stored.is_empty()) {
        builder.jump(context.give_up);
        builder.within(here, |builder| builder.jump(start));
        builder.block = other;
    } else {
        for block in start.index()..builder.blocks.len() {
            builder.function.blocks[Block::new(block)].clear();
        }
        builder.block = here;
    }
}

/// The block where the general side's work begins, and those from which the shortcut can reach it. That block must not
/// be able to tell which way it was reached.
fn find_join(function: &Function, fork: &Fork, region: &Region) -> Option<(Block, FxHashSet<Block>)> {
    let mut join = fork.general;
    while let [only] = function.blocks[join][..]
        && let Op::Jump { target: [next], .. } = function[only].op
        && fork.blocks.contains(&next)
    {
        join = next;
    }
    let is_uniform = |phi| function[phi].args.iter().all(|&arg| arg == function[phi].args[0]);
    (join != fork.merge && function.phis(join).into_iter().all(is_uniform)).then_some(())?;
    let (cfg, mut tests, mut pending) = (Cfg::new(function), FxHashSet::default(), vec![join]);
    let is_test = |block: Block| block != fork.branch && (region.contains)(block);
    while let Some(block) = pending.pop() {
        pending.extend(cfg.predecessors[block].iter().filter(|&&from| is_test(from) && tests.insert(from)));
    }
    tests.contains(&fork.shortcut).then_some((join, tests))
}
