//! Corrects the shortcuts that are branches.
//!
//! New blocks on the edge to the shortcut first try the general side without derivatives. If it agrees with the
//! shortcut, they compute the [three terms](super) of the correction and go straight to the merge. If a speculative
//! copy gives up, or the sides do not agree, the shortcut runs as it was written. It does so too after a
//! [test](super::refusals) that it loses no slope, if there can be no correction.
//!
//! ```text
//! branch ─ shortcut ─ merge      branch ─ entry ─────────────────────────── give up ─ shortcut ─ merge
//!    └──── general ────┘            │       └ trial, then the three terms ─────────┴──────────────┤
//!                                   └──────────────────── general ───────────────────────────────┘
//! ```

use std::{cell::Cell, collections::BTreeSet, ops::Deref};

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Known, agree,
    conditions::{Condition, ExactTests},
    inputs::{Formula, compare_formulas, has_other_inputs},
    is_scalar_float,
    lone_inputs::CopiedSides,
    pins::{Pins, has_no_value},
    refusals::{
        are_base_cases, has_unpinned_floats, is_computed_in_advance, may_hide_slope, may_miss_dependence,
        refuse_differences, refuse_slope, refuse_unpinned,
    },
    rejoin::skip_if_rejoined,
    speculate::{BranchSide, Context, Inputs, Region, SideResult, Write, speculate, successors_without_throw},
};
use crate::{
    analysis::{Loop, Loops},
    ir::{Block, Builder, Cfg, Function, Marker, Op, Program, Value},
    llvm::Opcode::*,
};

/// A branch with a shortcut, in the function as it was before any was corrected.
pub struct Fork {
    pub condition: Condition,
    pub sides: Diamond,
}

impl Deref for Fork {
    type Target = Diamond;

    fn deref(&self) -> &Diamond {
        &self.sides
    }
}

/// The blocks between a branch and its merge.
pub struct Diamond {
    pub branch: Block,
    pub shortcut: Block,
    pub general: Block,
    pub merge: Block,
    /// The loop that the shortcut leaves.
    pub left: Option<Loop>,
    pub blocks: FxHashSet<Block>,
    /// The headers of the loops around the branch.
    pub headers: Vec<Block>,
}

pub struct ControlFlow {
    pub cfg: Cfg,
    pub loops: Loops,
    positions: SecondaryMap<Block, usize>,
    /// The blocks that use each stack slot.
    slots: FxHashMap<Value, FxHashSet<Block>>,
}

impl ControlFlow {
    pub fn of(function: &Function) -> Option<Self> {
        let cfg = Cfg::new(function);
        let (loops, mut positions, mut slots) =
            (Loops::find(&cfg)?, SecondaryMap::new(), FxHashMap::<_, FxHashSet<_>>::default());
        for (position, &block) in cfg.order.iter().enumerate() {
            positions[block] = position;
        }
        for data in cfg.returning_insts(function).map(|inst| &function[inst]) {
            for slot in data.args.iter().map(|&arg| function.base_pointer(arg)) {
                let is_slot = function.definition(slot).is_some_and(|slot| matches!(slot.op, Op::Alloca { .. }));
                if is_slot && !matches!(data.op, Op::Offset { .. } | Op::Cast(LLVMAddrSpaceCast)) {
                    slots.entry(slot).or_default().insert(data.block);
                }
            }
        }
        Some(Self { cfg, loops, positions, slots })
    }

    fn fork(&self, function: &Function, branch: Block, tests: &ExactTests) -> Option<Fork> {
        let (condition, targets) = tests.branch(function, branch)?;
        Some(Fork { condition, sides: self.sides(function, branch, targets)? })
    }

    pub fn sides(&self, function: &Function, branch: Block, [shortcut, general]: [Block; 2]) -> Option<Diamond> {
        let (own, scope) = (self.loops.of_block[branch], self.loops.of_block[shortcut]);
        let left = own.filter(|_| own != scope);
        let is_inside =
            |block: Block| self.cfg.can_return(block) && scope.is_none_or(|id| self.loops.contains(id, block));
        let is_ahead = |from: Block, to: Block| self.positions[to] > self.positions[from];
        let is_simple = shortcut != general
            && is_ahead(branch, shortcut)
            && left.is_none_or(|id| self.loops.all[id].parent == scope);
        (is_simple && is_inside(shortcut) && is_inside(general)).then_some(())?;

        // The merge is the first block that all paths from the branch pass, if they stay in the shortcut's loop.
        let mut blocks: FxHashSet<Block> = left.iter().flat_map(|&id| self.loops.all[id].blocks.clone()).collect();
        let mut frontier = BTreeSet::from([self.positions[shortcut]]);
        let starts = if left.is_some() { blocks.iter().copied().collect() } else { vec![branch] };
        for block in starts {
            let next = successors_without_throw(function, block).into_iter();
            frontier.extend(next.filter(|to| !blocks.contains(to) && is_inside(*to)).map(|to| self.positions[to]));
        }
        while frontier.len() > 1 {
            let block = self.cfg.order[frontier.pop_first()?];
            blocks.insert(block);
            let next = successors_without_throw(function, block).into_iter();
            frontier.extend(next.filter(|&to| is_inside(to) && is_ahead(block, to)).map(|to| self.positions[to]));
        }
        let merge = self.cfg.order[frontier.pop_first()?];
        // A new edge to the merge must bypass nothing that is used after it.
        let is_join =
            self.loops.of_block[merge] == scope && self.loops.with_header(merge).is_none() && is_ahead(branch, merge);
        (is_join && self.cfg.dominates(self.cfg.immediate_dominator(merge), branch)).then_some(Diamond {
            branch,
            shortcut,
            general,
            merge,
            left,
            blocks,
            headers: std::iter::successors(own, |&id| self.loops.all[id].parent)
                .map(|id| self.loops.all[id].header)
                .collect(),
        })
    }
}

pub fn correct_branches(builder: &mut Builder, program: &Program, known: &Known) {
    let Some(shape) = ControlFlow::of(builder) else { return };
    let is_original = |block: &Block| builder.terminator(*block).is_some_and(|inst| inst < known.first_new);
    let forks: Vec<Fork> = shape
        .cfg
        .returning_blocks()
        .filter(is_original)
        .filter_map(|block| shape.fork(builder, block, known.tests))
        .collect();
    let (first_block, first_value) = (builder.blocks.len(), builder.values.len());
    let (mut entries, can_refuse) = (FxHashMap::default(), !are_base_cases(builder, &forks, known));
    // Later forks come first, so that the copy of a shortcut has the corrections within it.
    for fork in forks.iter().rev() {
        let contains = |block: Block| block.index() >= first_block || fork.blocks.contains(&block);
        let is_later = |user: &Block| fork.blocks.contains(user) && !shape.cfg.dominates(*user, fork.branch);
        let fresh = known.nodes[known.id].fresh_in(builder, |block| is_later(&block));
        let owns = |slot: Value| {
            slot.index() >= first_value || shape.slots.get(&slot).is_some_and(|users| users.iter().all(is_later))
        };
        let header = fork.left.map(|id| shape.loops.all[id].header);
        let region = Region {
            function: known.id,
            fresh,
            branch: fork.branch,
            merge: fork.merge,
            contains: &contains,
            header,
            owns: &owns,
        };
        let [entry, give_up, undecided, mut start] = [(); 4].map(|()| builder.function.add_block());
        let (is_undecided, has_effect) = Default::default();
        let context = Context { program, nodes: known.nodes, region, give_up, undecided, is_undecided, has_effect };
        builder.block = start;
        let correction =
            Correction { fork, context: &context, entries: &entries, known, has_refusal: Cell::new(false) };
        let is_built = correction.build(builder).is_some();
        let has_refusal = correction.has_refusal.get();
        if !is_built {
            for block in entry.index()..builder.blocks.len() {
                builder.function.blocks[Block::new(block)].clear();
            }
            start = undecided;
        }
        // A copy that has been dropped cannot find at run time that the side has an effect.
        let is_in_doubt = context.is_undecided.get() && (is_built || !context.has_effect.get());
        let refuses = is_in_doubt && can_refuse && may_hide_slope(builder, fork, known);
        if !is_built && !refuses {
            continue;
        }
        if is_in_doubt {
            builder.block = undecided;
            if refuses {
                refuse_slope(builder, fork, known);
            }
            builder.jump(give_up);
        }
        builder.block = entry;
        let is_exact = fork.condition.is_exact(builder);
        let exact = builder.function.add_block();
        builder.branch(is_exact, exact, give_up);
        builder.block = exact;
        if fork.left.is_none() {
            skip_if_rejoined(builder, fork, [fork.general, fork.shortcut], &context, &entries);
        }
        if refuses || has_refusal {
            skip_if_rejoined(builder, fork, [fork.shortcut, fork.general], &context, &entries);
        }
        builder.jump(start);
        builder.within(give_up, |builder| builder.jump(fork.shortcut));
        builder.function.retarget(fork.branch, fork.shortcut, entry);
        builder.function.rename_predecessor(fork.shortcut, fork.branch, give_up);
        entries.insert(entry, give_up);
        if fork.left.is_some() {
            close_loop(builder, &shape.loops, fork, entry);
        }
    }
}

/// Restores LCSSA form: the blocks from `entry` on are outside the loop, so its values reach them through phis.
fn close_loop(builder: &mut Builder, loops: &Loops, fork: &Fork, entry: Block) {
    let is_new = |block: Block| block >= entry;
    let blocks = (entry.index()..builder.blocks.len()).map(Block::new);
    let mut users: Vec<_> = blocks.flat_map(|block| builder.blocks[block].clone()).collect();
    users.extend(builder.phis(fork.shortcut));
    let mut phis = FxHashMap::default();
    for inst in users {
        for (position, value) in builder[inst].args.clone().into_iter().enumerate() {
            let used_in = builder[inst].incoming().nth(position).map_or(builder[inst].block, |edge| edge.0);
            if is_new(used_in) && fork.left.is_some_and(|id| loops.contains(id, builder.block_of(value))) {
                builder.function[inst].args[position] = *phis.entry(value).or_insert_with(|| {
                    builder.within(entry, |builder| builder.phi(builder.ty(value), &[(fork.branch, value)]))
                });
            }
        }
    }
}

struct Correction<'a> {
    fork: &'a Fork,
    context: &'a Context<'a>,
    /// The entry of each correction so far, and where it gives up.
    entries: &'a FxHashMap<Block, Block>,
    known: &'a Known<'a>,
    /// Whether it tests that floats which it cannot correct have no derivative.
    has_refusal: Cell<bool>,
}

impl Correction<'_> {
    fn shortcut(&self, builder: &mut Builder, pins: &mut Pins) -> Option<SideResult> {
        let side =
            BranchSide { first: self.fork.shortcut, is_general: false, bypassed: &FxHashMap::default(), expected: &[] };
        speculate(builder, self.context, side, Inputs::Pinned(pins))
    }

    fn general(&self, builder: &mut Builder, inputs: Inputs, expected: &[Write]) -> Option<SideResult> {
        // Corrections in copies of the general side would double with each `elseif`.
        let side = BranchSide { first: self.fork.general, is_general: true, bypassed: self.entries, expected };
        speculate(builder, self.context, side, inputs)
    }

    fn give_up_unless(&self, builder: &mut Builder, condition: Value) {
        let rest = builder.function.add_block();
        builder.branch(condition, rest, self.context.give_up);
        builder.block = rest;
    }

    /// Goes to the refusal if the objects of both sides agree, as their floats have.
    fn refuse_if_same(&self, builder: &mut Builder, objects: &[(Value, Value)]) -> Option<()> {
        self.context.is_undecided.set(true);
        may_hide_slope(builder, self.fork, self.known).then_some(())?;
        for &(shortcut, general) in objects {
            let agrees = builder.marker(Marker::Agree, builder.context().int(1), &[shortcut, general])[0];
            self.give_up_unless(builder, agrees);
        }
        builder.jump(self.context.undecided);
        Some(())
    }

    /// Gives `None` if the correction would never apply.
    fn build(&self, builder: &mut Builder) -> Option<()> {
        let (fork, uncorrected) = (self.fork, FxHashMap::default());
        let mut pins = Pins::new(builder, &fork.condition, self.known.repeatable, &uncorrected, builder.block);
        let Some(mut shortcut) = self.shortcut(builder, &mut pins) else {
            // Only a general side that may have a value and no effects is a reason to refuse. One that gives a
            // constant, as in `ishermitian(A) || return Inf`, is a penalty, and the other side is no shortcut for it.
            if self.context.is_undecided.replace(false) {
                builder.block = builder.function.add_block();
                let has_value =
                    self.general(builder, Inputs::Constant, &[]).is_some_and(|side| !side.is_constant(builder));
                self.context.is_undecided.set(has_value || self.context.is_undecided.get());
            }
            return None;
        };
        let is_float = |builder: &Builder, write: &Write| is_scalar_float(builder, write.value);
        let expected: Vec<Write> = shortcut.writes.iter().copied().filter(|write| is_float(builder, write)).collect();
        // A shortcut to an infinity is often there because the general side would fail.
        for value in shortcut.floats(builder) {
            let is_finite = agree(builder, value, value, 0.0);
            self.give_up_unless(builder, is_finite);
        }
        // The trial has no derivatives. If the general side is NaN here, that NaN must not be multiplied by an adjoint.
        let trial = self.general(builder, Inputs::Constant, &expected)?;
        if expected.is_empty() {
            // A shortcut that skips an update of memory stands for a store of the old value.
            let skipped: Vec<Write> = trial.writes.iter().copied().filter(|write| is_float(builder, write)).collect();
            (skipped.is_empty() || shortcut.writes.is_empty()).then_some(())?;
            for write in skipped {
                let old = write.load_old_value(builder);
                shortcut.writes.push(Write { value: pins.loaded(builder, old), ..write });
            }
        }
        let kept = shortcut.floats(builder);
        let mut applies = builder.int(builder.context().int(1), 1);
        for (&kept, general) in kept.iter().zip(trial.floats(builder)) {
            let agrees = agree(builder, kept, general, fork.condition.scale(builder));
            applies = builder.binary(LLVMAnd, applies, agrees);
        }
        self.give_up_unless(builder, applies);
        // An object that the pinned copy has filled lacks a slope too, even if it is no result.
        let has_filled = !shortcut.own.is_empty();
        let is_new = |&(_, general): &(Value, Value)| {
            has_filled || !trial.own.is_empty() && trial.own.contains(builder, general)
        };
        let objects: Vec<_> = shortcut.objects.iter().copied().zip(trial.objects.clone()).filter(is_new).collect();
        if has_filled || !objects.is_empty() {
            return self.refuse_if_same(builder, &objects);
        }

        let whole = self.general(builder, Inputs::Free, &expected)?;
        let free = whole.floats(builder);
        let general = self.general(builder, Inputs::Pinned(&mut pins), &expected)?;
        let pinned = general.floats(builder);
        let is_undefined = free.iter().any(|&value| has_no_value(builder, &fork.condition, value));
        (!kept.is_empty()).then_some(())?;
        let (own, computed) = ([&kept[..], &shortcut.stored].concat(), [&pinned[..], &general.stored].concat());
        builder.origin = builder[builder.terminator(fork.branch)?].origin;
        let general_floats = [&free[..], &whole.stored].concat();
        let is_in_doubt = has_unpinned_floats(builder, &fork.condition, &pins, self.known)
            && !is_undefined
            && fork.left.is_none()
            && has_other_inputs(builder, &fork.condition, &own, &general_floats, self.known);
        let pairs: Vec<[Value; 2]> = kept.iter().zip(&free).map(|(&kept, &free)| [kept, free]).collect();
        if is_in_doubt {
            refuse_unpinned(builder, &fork.condition, &pairs);
        }
        let formula = compare_formulas(builder, &pins, &own, &computed, self.known.is_active);
        let sides = [&own[..], &general_floats];
        let is_promised = fork.left.is_none() && !self.context.has_effect.get() && !is_undefined;
        let mut is_unseen = is_promised
            && may_miss_dependence(builder, &fork.condition, &fork.headers, &pins, formula, sides, self.known);
        if is_unseen {
            refuse_differences(builder, &fork.condition, self.known);
        } else if is_promised && formula != Formula::Alternative && whole.stored.is_empty() {
            let copies = Some((fork, CopiedSides { first: self.context.give_up, given: &whole.given }));
            if let Some(applies) = is_computed_in_advance(builder, &fork.condition, copies, &pins, &pairs, self.known) {
                builder.when(applies, |builder| refuse_differences(builder, &fork.condition, self.known));
                is_unseen = true;
            }
        }
        let is_in_doubt = is_in_doubt || is_unseen;
        self.has_refusal.set(is_in_doubt);
        if !pins.are_used() || is_undefined || formula != Formula::SpecialCase {
            if pins.are_used() && !is_in_doubt {
                self.context.is_undecided.set(false);
            }
            return is_in_doubt.then(|| builder.jump(self.context.give_up));
        }

        let (last, mut corrected) = (builder.block, FxHashMap::default());
        for ((kept, free), pinned) in kept.into_iter().zip(free).zip(pinned) {
            let across = builder.binary(LLVMFSub, free, pinned);
            let surrogate = builder.binary(LLVMFAdd, kept, across);
            corrected.insert(kept, builder.graft(kept, surrogate));
        }
        let corrected = |value: Value| *corrected.get(&value).unwrap_or(&value);
        for write in shortcut.writes {
            builder.origin = write.origin;
            builder.store(corrected(write.value), write.address, write.access);
        }
        builder.jump(fork.merge);
        for (phi, result) in builder.phis(fork.merge).into_iter().zip(shortcut.results) {
            builder.function.add_incoming(builder[phi].result(), last, corrected(result));
        }
        Some(())
    }
}
