//! Leaves a branch alone where one side only makes more tests, and then takes the other side after all.
//!
//! ```text
//! iszero(x[1]) ─ iszero(x[2]) ─ return early       With x = [0, 2] the first test holds, but the same code
//!      └──────────────┴──────── general            runs as for any other x[1], so no slope is lost.
//!
//! s == 1 ────────────┬───────── shortcut           This is `s ≈ 1`. The same code runs for every s near 1.
//!      └── abs(s - 1) < tol ─── general
//! ```

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    branches::Fork,
    speculate::{BranchSide, Context, Inputs, Region, speculate},
};
use crate::ir::{Block, Builder, Function, Op, reverse_postorder};

/// Appends a speculative copy of the tests on the side `from`, which goes to the context's `give_up` if they lead to the side
/// `to`. Leaves the builder where they do not. `bypassed` is as for a [`BranchSide`].
pub fn skip_if_rejoined(
    builder: &mut Builder,
    fork: &Fork,
    [from, to]: [Block; 2],
    context: &Context,
    bypassed: &FxHashMap<Block, Block>,
) {
    let Some((join, tests)) = find_join(builder, fork, [from, to], &context.region) else { return };
    let (here, [start, other]) = (builder.block, [(); 2].map(|()| builder.function.add_block()));
    let contains = |block: Block| tests.contains(&block);
    let region = Region { fresh: context.region.fresh.clone(), merge: join, contains: &contains, ..context.region };
    let (is_undecided, has_effect) = Default::default();
    let trial = Context { region, give_up: other, undecided: other, is_undecided, has_effect, ..*context };
    let side = BranchSide { first: from, is_general: false, bypassed, expected: &[] };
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

/// The block where the work of the side `to` begins, and the blocks on the paths that lead there from the side `from`. That block
/// must not be able to tell which way it was reached.
fn find_join(
    function: &Function,
    fork: &Fork,
    [from, to]: [Block; 2],
    region: &Region,
) -> Option<(Block, FxHashSet<Block>)> {
    let (mut last, mut join) = (fork.branch, to);
    while let [only] = function.blocks[join][..]
        && let Op::Jump { target: [next], .. } = function[only].op
        && join != fork.merge
        && (fork.blocks.contains(&next) || next == fork.merge)
    {
        (last, join) = (join, next);
    }
    let is_inside = |block: &Block| ![join, fork.branch].contains(block) && (region.contains)(*block);
    is_inside(&from).then_some(())?;
    let mut predecessors = FxHashMap::<Block, Vec<Block>>::default();
    for block in reverse_postorder(from, |block| function.successors(block).into_iter().filter(is_inside).collect()) {
        for next in function.successors(block) {
            predecessors.entry(next).or_default().push(block);
        }
    }
    let phis = function.phis(join);
    let is_alike =
        |block| phis.iter().all(|&phi| function[phi].incoming_from(block) == function[phi].incoming_from(last));
    let (mut pending, others): (Vec<Block>, Vec<Block>) =
        predecessors.get(&join)?.iter().partition(|&&it| is_alike(it));
    let mut tests = FxHashSet::from_iter(pending.iter().copied());
    while let Some(block) = pending.pop() {
        pending.extend(predecessors.get(&block).into_iter().flatten().filter(|&&earlier| tests.insert(earlier)));
    }
    (tests.contains(&from) && others.iter().all(|other| !tests.contains(other))).then_some((join, tests))
}
