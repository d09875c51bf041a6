//! Corrects the shortcuts that are branches.
//!
//! New blocks on the edge to the shortcut first try the general side without derivatives. If it agrees with the
//! shortcut, they compute the [three terms](super) of the correction and go straight to the merge. If a speculative
//! copy gives up, or the sides do not agree, the shortcut runs as it was written.
//!
//! ```text
//! branch ─ shortcut ─ merge      branch ─ entry ─────────────────────────── give up ─ shortcut ─ merge
//!    └──── general ────┘            │       └ trial, then the three terms ─────────┴──────────────┤
//!                                   └──────────────────── general ───────────────────────────────┘
//! ```

use std::collections::BTreeSet;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Known, agree,
    conditions::{Condition, ExactTests},
    inputs::is_special_case,
    is_scalar_float,
    pins::{Pins, has_no_value},
    speculate::{Inputs, Region, SideResult, Speculation, Write, successors_without_throw},
};
use crate::{
    analysis::{Loop, Loops},
    facts::Target,
    ir::{Access, Block, Builder, Cfg, Function, Marker, Op, Program, Value},
    llvm::Opcode::*,
};

/// The most blocks between a branch and its merge.
const LARGEST_REGION: usize = 300;

/// A branch with a shortcut, in the function as it was before any was corrected.
struct Fork {
    condition: Condition,
    branch: Block,
    shortcut: Block,
    general: Block,
    merge: Block,
    /// The loop that the shortcut leaves.
    left: Option<Loop>,
    blocks: FxHashSet<Block>,
}

struct Shape {
    cfg: Cfg,
    loops: Loops,
    positions: SecondaryMap<Block, usize>,
    /// The blocks that use each stack slot.
    slots: FxHashMap<Value, FxHashSet<Block>>,
}

impl Shape {
    fn of(function: &Function) -> Option<Self> {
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
        let data = &function[function.terminator(branch)?];
        let Op::Branch { targets: [then, otherwise], .. } = data.op else { return None };
        let condition = tests.condition(function, data.args[0])?;
        let (shortcut, general) = if condition.general { (otherwise, then) } else { (then, otherwise) };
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
        while frontier.len() > 1 && blocks.len() < LARGEST_REGION {
            let block = self.cfg.order[frontier.pop_first()?];
            blocks.insert(block);
            let next = successors_without_throw(function, block).into_iter();
            frontier.extend(next.filter(|&to| is_inside(to) && is_ahead(block, to)).map(|to| self.positions[to]));
        }
        let merge = self.cfg.order[frontier.pop_first().filter(|_| frontier.is_empty())?];
        // A new edge to the merge must bypass nothing that is used after it.
        let is_join =
            self.loops.of_block[merge] == scope && self.loops.with_header(merge).is_none() && is_ahead(branch, merge);
        (is_join && self.cfg.dominates(self.cfg.immediate_dominator(merge), branch)).then_some(Fork {
            condition,
            branch,
            shortcut,
            general,
            merge,
            left,
            blocks,
        })
    }
}

pub fn correct_branches(builder: &mut Builder, program: &Program, known: &Known) {
    let Some(shape) = Shape::of(builder) else { return };
    let is_original = |block: &Block| builder.terminator(*block).is_some_and(|inst| inst < known.first_new);
    let forks: Vec<Fork> = shape
        .cfg
        .returning_blocks()
        .filter(is_original)
        .filter_map(|block| shape.fork(builder, block, known.tests))
        .collect();
    let (first_block, first_value) = (builder.blocks.len(), builder.values.len());
    let mut entries = FxHashMap::default();
    // Later forks come first, so that the copy of a shortcut has the corrections within it.
    for fork in forks.iter().rev() {
        let contains = |block: Block| block.index() >= first_block || fork.blocks.contains(&block);
        let is_later = |user: &Block| fork.blocks.contains(user) && !shape.cfg.dominates(*user, fork.branch);
        let fresh = &known.nodes[known.id].fresh_in(builder, |block| is_later(&block));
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
        let [entry, give_up, start] = [(); 3].map(|()| builder.function.add_block());
        builder.block = start;
        let correction = Correction { program, fork, region: &region, give_up, entries: &entries, known };
        if correction.build(builder).is_none() {
            for block in entry.index()..builder.blocks.len() {
                builder.function.blocks[Block::new(block)].clear();
            }
            continue;
        }
        builder.block = entry;
        let is_exact = fork.condition.is_exact(builder);
        builder.branch(is_exact, start, give_up);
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
    program: &'a Program,
    fork: &'a Fork,
    region: &'a Region<'a>,
    give_up: Block,
    /// The entry of each correction so far, and where it gives up.
    entries: &'a FxHashMap<Block, Block>,
    known: &'a Known<'a>,
}

impl Correction<'_> {
    fn side(&self, builder: &mut Builder, is_general: bool, inputs: Inputs, expected: &[Write]) -> Option<SideResult> {
        // Corrections in copies of the general side would double with each `elseif`.
        let none = FxHashMap::default();
        let (first, bypassed) =
            if is_general { (self.fork.general, self.entries) } else { (self.fork.shortcut, &none) };
        let (program, region, give_up, start) = (self.program, self.region, self.give_up, builder.block);
        let (nodes, stored) = (self.known.nodes, Vec::new());
        Speculation {
            builder,
            program,
            nodes,
            stored,
            region,
            give_up,
            bypassed,
            inputs,
            expected,
            start,
            copied: 0,
            fuel: None,
            own: Default::default(),
            is_general,
        }
        .run(first)
    }

    /// Refuses a derivative across the surface if the objects of both sides agree, and then takes the shortcut.
    fn refuse_if_same(
        &self,
        builder: &mut Builder,
        objects: &[(Value, Value)],
        pins: &mut Pins,
        expected: &[Write],
    ) -> Option<()> {
        (Target::of(builder.module).is_none() && self.fork.left.is_none()).then_some(())?;
        let origin = builder[builder.terminator(self.fork.branch)?].origin;
        for &(shortcut, general) in objects {
            let agrees = builder.marker(Marker::Agree, builder.context().int(1), &[shortcut, general])[0];
            let rest = builder.function.add_block();
            builder.branch(agrees, rest, self.give_up);
            builder.block = rest;
        }
        // A general side that does not use the tested floats has no slope to lose.
        self.side(builder, true, Inputs::Pinned(pins), expected)?;
        pins.are_used().then_some(())?;
        builder.origin = origin;
        for difference in pins.differences(builder) {
            let wide = builder.cast(LLVMFPExt, difference, builder.context().double());
            builder.marker(Marker::Hidden, builder.context().void(), &[wide]);
        }
        builder.jump(self.give_up);
        Some(())
    }

    /// Gives `None` if the correction would never apply.
    fn build(&self, builder: &mut Builder) -> Option<()> {
        let (fork, uncorrected) = (self.fork, FxHashMap::default());
        let mut pins = Pins::new(builder, &fork.condition, self.known.repeatable, &uncorrected, builder.block);
        let mut shortcut = self.side(builder, false, Inputs::Pinned(&mut pins), &[])?;
        let is_float = |builder: &Builder, write: &Write| is_scalar_float(builder, write.value);
        let expected: Vec<Write> = shortcut.writes.iter().copied().filter(|write| is_float(builder, write)).collect();
        // A shortcut to an infinity is often there because the general side would fail.
        for value in shortcut.floats(builder) {
            let (is_finite, rest) = (agree(builder, value, value, 0.0), builder.function.add_block());
            builder.branch(is_finite, rest, self.give_up);
            builder.block = rest;
        }
        // The trial has no derivatives. If the general side is NaN here, that NaN must not be multiplied by an adjoint.
        let trial = self.side(builder, true, Inputs::Constant, &expected)?;
        if expected.is_empty() {
            // A shortcut that skips an update of memory stands for a store of the old value.
            let skipped: Vec<Write> = trial.writes.iter().copied().filter(|write| is_float(builder, write)).collect();
            (skipped.is_empty() || shortcut.writes.is_empty()).then_some(())?;
            for write in skipped {
                builder.origin = write.origin;
                let access = Access { inherits_facts: false, ..write.access };
                let old = builder.load(builder.ty(write.value), write.address, access);
                shortcut.writes.push(Write { value: pins.loaded(builder, old), ..write });
            }
        }
        let kept = shortcut.floats(builder);
        let mut applies = builder.int(builder.context().int(1), 1);
        for (&kept, general) in kept.iter().zip(trial.floats(builder)) {
            let agrees = agree(builder, kept, general, fork.condition.scale(builder));
            applies = builder.binary(LLVMAnd, applies, agrees);
        }
        let agreed = builder.function.add_block();
        builder.branch(applies, agreed, self.give_up);
        builder.block = agreed;
        let is_new = |&(_, general): &(Value, Value)| !trial.own.is_empty() && trial.own.contains(builder, general);
        let objects: Vec<_> = shortcut.objects.iter().copied().zip(trial.objects.clone()).filter(is_new).collect();
        if !objects.is_empty() {
            return self.refuse_if_same(builder, &objects, &mut pins, &expected);
        }
        // An object that the pinned copy has filled lacks a slope.
        shortcut.own.is_empty().then_some(())?;

        let free = self.side(builder, true, Inputs::Free, &expected)?.floats(builder);
        let general = self.side(builder, true, Inputs::Pinned(&mut pins), &expected)?;
        let pinned = general.floats(builder);
        let is_undefined = free.iter().any(|&value| has_no_value(builder, &fork.condition, value));
        (pins.are_used() && !kept.is_empty() && !is_undefined).then_some(())?;
        let computed = [&pinned[..], &general.stored].concat();
        is_special_case(builder, &pins, &kept, &computed, self.known.is_active).then_some(())?;

        builder.origin = builder[builder.terminator(fork.branch)?].origin;
        let (last, mut corrected) = (builder.block, FxHashMap::default());
        for ((kept, free), pinned) in kept.into_iter().zip(free).zip(pinned) {
            let across = builder.binary(LLVMFSub, free, pinned);
            let surrogate = builder.binary(LLVMFAdd, kept, across);
            corrected.insert(kept, builder.marker(Marker::Graft, builder.ty(kept), &[kept, surrogate])[0]);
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
