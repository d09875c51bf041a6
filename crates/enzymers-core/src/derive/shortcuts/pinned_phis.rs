//! [Pins](super::pins) a float through phis: in code with branches or loops that has run before the comparison, as in
//! `ifelse(x == 0, 1, series(x))`.
//!
//! Such code cannot be recomputed at the comparison. So each of its instructions that depends on the float gets a clone
//! right after it, which runs whether the comparison will hold or not:
//!
//! ```text
//! loop:                               x' = cut(x)
//!   s = phi [1, t]          =>        loop:
//!   t = fmul s, x                       s = phi [1, t];   s' = phi [1, t']
//!                                       t = fmul s, x;    t' = fmul s', x'
//! ```

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    pins::{can_repeat, pinned_to},
    strict,
};
use crate::{
    analysis::Loops,
    ir::{Block, Builder, Cfg, Function, FunctionId, Marker, Math, Meaning, Op, Value},
};

const MOST_VALUES: usize = 500;

/// The control flow of a function before any of its blocks was split.
pub struct UnsplitFlow {
    cfg: Cfg,
    loops: Loops,
    blocks: Vec<Block>,
    /// The order of the values within each block. Parameters come first.
    ranks: SecondaryMap<Value, usize>,
}

impl UnsplitFlow {
    pub fn of(function: &Function) -> Option<Self> {
        let cfg = Cfg::new(function);
        let blocks = function.values.keys().map(|value| function.block_of(value)).collect();
        let mut ranks = SecondaryMap::new();
        for (rank, &value) in (1..).zip(function.all_insts().flat_map(|inst| &function[inst].results)) {
            ranks[value] = rank;
        }
        Some(Self { loops: Loops::find(&cfg)?, cfg, blocks, ranks })
    }
}

pub struct PinnedPhis<'a> {
    pub layout: &'a UnsplitFlow,
    /// The block of the selection.
    pub site: Block,
    pub made: FxHashMap<Value, Value>,
}

impl PinnedPhis<'_> {
    /// The pinned clone of a phi, if the phi depends on `float`.
    pub fn of(
        &mut self,
        builder: &mut Builder,
        phi: Value,
        (float, target): (Value, Option<Value>),
        repeatable: &EntitySet<FunctionId>,
    ) -> Option<Value> {
        let block_of = |value: Value| self.layout.blocks.get(value.index()).copied();
        // The pin is defined after the later of the float and its target. That must be the target, and an earlier
        // correction must not have moved either.
        let (latest, cfg) = (target.unwrap_or(float), &self.layout.cfg);
        let precedes = |one: Value, other: Value| match block_of(one).zip(block_of(other)) {
            Some((first, second)) if first == second => self.layout.ranks[one] <= self.layout.ranks[other],
            blocks => blocks.is_some_and(|(first, second)| cfg.dominates(first, second)),
        };
        let is_moved = |value| {
            builder.definition(value).is_some_and(|data| data.op.meaning() == Some(&Meaning::Marker(Marker::Graft)))
        };
        let start = block_of(latest)
            .filter(|_| precedes(float, latest) && !target.is_some_and(|target| is_moved(target) || is_moved(float)))?;
        let follows = |value: Value| {
            let Some((data, block)) = builder.definition(value).zip(block_of(value)) else { return false };
            let is_after = value != latest && precedes(latest, value);
            let is_loop_carried =
                self.layout.loops.with_header(block).is_some_and(|id| self.layout.loops.contains(id, self.site));
            match data.op {
                Op::Phi(_) => is_after && block != start && !is_loop_carried,
                _ => is_after && can_repeat(data, repeatable),
            }
        };
        let (mut users, mut pending, mut seen) =
            (FxHashMap::<Value, Vec<Value>>::default(), vec![phi], FxHashSet::default());
        while let Some(value) = pending.pop().filter(|_| seen.len() < MOST_VALUES) {
            if builder.ty(value).is_float() && seen.insert(value) && follows(value) {
                for &arg in &builder.definition(value)?.args {
                    users.entry(arg).or_default().push(value);
                    pending.push(arg);
                }
            }
        }
        let mut pending = users.remove(&float)?;
        self.made.entry(float).or_insert_with(|| after(builder, latest, |builder| pinned_to(builder, float, target)));
        let mut new = Vec::new();
        while let Some(value) = pending.pop() {
            pending.extend(users.remove(&value).into_iter().flatten());
            self.made.entry(value).or_insert_with(|| {
                let data = builder.definition(value).expect("a user").clone();
                let op = strict(&data.op, Math::is_julia_call(builder, &data));
                new.push(after(builder, value, |builder| builder.value(op, &data.args, builder.ty(value))));
                new[new.len() - 1]
            });
        }
        for clone in new {
            let inst = builder.defining_inst(clone)?;
            for arg in &mut builder.function[inst].args {
                *arg = *self.made.get(arg).unwrap_or(arg);
            }
        }
        self.made.get(&phi).copied()
    }
}

/// Builds right after the definition of a value, or as soon after it as phis allow.
fn after(builder: &mut Builder, value: Value, build: impl FnOnce(&mut Builder) -> Value) -> Value {
    let (block, own) = (builder.block_of(value), builder.defining_inst(value));
    let position = builder.blocks[block].iter().rposition(|&inst| Some(inst) == own).map_or(0, |at| at + 1);
    let position = position.max(builder.phis(block).len());
    let rest = builder.function.blocks[block].split_off(position);
    let origin = builder.origin;
    builder.origin = own.and_then(|inst| builder[inst].origin).or(origin);
    let built = builder.within(block, |builder| build(builder));
    builder.origin = origin;
    builder.function.blocks[block].extend(rest);
    built
}
