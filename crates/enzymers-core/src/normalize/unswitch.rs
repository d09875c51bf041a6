//! Loop unswitching for broadcasts: adds a version of the loop in which every operand's index advances.
//!
//! An operand of a broadcast may have a dimension of length one, so Julia indexes it with `ifelse(moves, i, 1)`. Such
//! an address is not affine, so neither sweep would be vectorised. LLVM's own unswitching handles only a few
//! conditions, and runs after the reverse sweep has been planned. So the loop is cloned once, for the common case that
//! all conditions hold:
//!
//! ```text
//! loop:                                if moves_a && moves_b
//!   j = select moves_a, i, 1               loop: load a[i]; load b[i]
//!   k = select moves_b, i, 1     =>    else
//!   load a[j]; load b[k]                   the original loop
//! ```
//!
//! Only short innermost loops are cloned. The result is in loop-simplify and LCSSA form.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::clone_loop::{ClonedLoop, clone_loop, open_loops};
use crate::{
    analysis::{Loop, Loops},
    ir::{Block, Builder, Cfg, Function, InstData, Math, Op, Value},
    llvm::{Module, Opcode::*},
};

/// A longer loop spends too little of its time on addresses to be worth compiling twice.
const LONGEST_LOOP: usize = 400;

pub fn unswitch_broadcasts(function: &mut Function, module: &Module) {
    let cfg = Cfg::new(function);
    let Some(loops) = Loops::find(&cfg) else { return };
    let mut excluded = open_loops(function, &cfg, &loops);
    excluded.extend(loops.all.values().filter_map(|data| data.parent));
    let mut decided = FxHashMap::default();
    for id in loops.all.keys().filter(|&id| !excluded.contains(id)) {
        let choices = is_simple(function, &cfg, &loops, id).then(|| moving_choices(function, &cfg, &loops, id));
        if let Some(choices) = choices.filter(|choices| !choices.is_empty()) {
            decided.extend(add_version(&mut Builder::new(function, module), &loops, id, &choices));
        }
    }
    function.replace_values(&decided);
}

/// Whether the loop is short, has no call that would prevent vectorisation, and exits only from its latch or by a
/// throw.
fn is_simple(function: &Function, cfg: &Cfg, loops: &Loops, id: Loop) -> bool {
    let data = &loops.all[id];
    let insts = || data.blocks.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst]);
    let stays = |&block: &Block| {
        block == data.latch
            || function.successors(block).into_iter().all(|next| loops.contains(id, next) || !cfg.can_return(next))
    };
    insts().count() <= LONGEST_LOOP
        && data.blocks.iter().all(stays)
        && insts().all(|data| match &data.op {
            Op::Call(_) => data.op.is_pure() && !Math::is_julia_call(function, data),
            op => !matches!(op, Op::Opaque(_)),
        })
}

/// The conditions from outside the loop that choose between a moving index and a fixed one, each with
/// the outcome that chooses the moving one.
fn moving_choices(function: &Function, cfg: &Cfg, loops: &Loops, id: Loop) -> Vec<(Value, bool)> {
    let is_inside = |value: Value| loops.of_block[function.block_of(value)] == Some(id);
    let insts = loops.all[id].blocks.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst]);
    let accesses = insts.filter(|data| matches!(data.op, Op::Load(_) | Op::Store(_)));
    let mut pending: Vec<Value> = accesses.filter_map(|data| data.args.last().copied()).collect();
    let (mut seen, mut choices) = (EntitySet::new(), Vec::<(Value, bool)>::new());
    while let Some(value) = pending.pop() {
        let Some(data) = function.definition(value).filter(|_| is_inside(value) && !seen.contains(value)) else {
            continue;
        };
        seen.insert(value);
        match (&data.op, &data.args[..]) {
            (Op::Offset { .. } | Op::Binary(LLVMAdd | LLVMSub | LLVMMul | LLVMShl, _), args) => pending.extend(args),
            // The select must run in every iteration. Otherwise its condition may be poison, and must not be branched
            // on.
            (Op::Select(_), &[condition, then, otherwise])
                if !is_inside(condition)
                    && is_inside(then) != is_inside(otherwise)
                    && cfg.dominates(data.block, loops.all[id].latch) =>
            {
                if choices.iter().all(|choice| choice.0 != condition) {
                    choices.push((condition, is_inside(then)));
                }
                pending.extend([then, otherwise]);
            }
            _ => {}
        }
    }
    choices
}

/// Clones the loop, and enters the clone if all conditions are as in `choices`. Gives the result of each select in the
/// clone that this decides, with the value to replace it by.
fn add_version(builder: &mut Builder, loops: &Loops, id: Loop, choices: &[(Value, bool)]) -> Vec<(Value, Value)> {
    let ClonedLoop { test, usual_entry, entry, blocks, .. } = clone_loop(builder, loops, id);
    builder.block = test;
    let flag = builder.context().int(1);
    let all_move = choices.iter().fold(builder.int(flag, 1), |all, &(condition, outcome)| {
        let holds = builder.with_constant(LLVMXor, condition, (!outcome).into());
        builder.binary(LLVMAnd, all, holds)
    });
    builder.branch(all_move, entry, usual_entry);
    let cloned = loops.all[id].blocks.iter().map(|block| blocks[block]);
    let copies = cloned.flat_map(|block| &builder.blocks[block]).map(|&inst| &builder[inst]);
    let decide = |select: &InstData| {
        let &(_, outcome) = choices.iter().find(|choice| choice.0 == select.args[0])?;
        Some((select.result(), select.args[if outcome { 1 } else { 2 }]))
    };
    copies.filter(|data| matches!(data.op, Op::Select(_))).filter_map(decide).collect()
}
