//! The layout of each scope's record on the tape, and the code that writes and reads it.
//!
//! In general a scope pushes its record as it ends, and its reversal pops it. That is a chain of dependences through
//! the tape's pointer, which no vectoriser handles. So a loop reserves all its records at once, [in
//! columns](super::fields), if its trip count is known in advance and nothing inside it pushes:
//!
//! ```text
//! in general                           in columns
//! loop:                                t = push_bytes(8 * n)
//!   x = ...                            loop:
//!   store x, push_bytes(8)               x = ...
//!                                        store x, t + 8 * i
//! ```
//!
//! Objects go on a second stack, which the collector sees. A value from a branch that was not taken has a place in the
//! record too, whose contents are never used. So an [arm](super::arms) that tapes much has a record of its own.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Subject,
    arms::{self, Arm},
    control::Control,
    fields::{Fields, rows},
    plan::TapePlan,
};
use crate::{
    analysis::{Loop, Loops},
    derive::Host,
    ir::{Access, AliasClass, Block, Builder, Function, Inst, Value},
    llvm::{Instruction, IntPredicate::LLVMIntEQ, Module, Opcode::*, Type},
};

pub type Scope = Option<Loop>;

/// The least that an arm must tape to have a record of its own, in plain values, and what an object counts as.
const LEAST_IN_ARM: usize = 8;
const OBJECT_WEIGHT: usize = 3;

#[derive(Default)]
pub struct Record {
    own: Fields,
    /// The columns that are [invariant in the enclosing loop](super::outer_invariants). Each of its iterations writes
    /// them, but only the last leaves them on the tape.
    invariant: Fields,
    objects: Vec<Value>,
    pub in_columns: bool,
    /// It belongs to a [time loop](super::time_loops), so it takes a word of the tape even if it has no values.
    pub is_of_time_loop: bool,
}

pub struct Records {
    scopes: FxHashMap<Scope, Record>,
    arms: Vec<(Arm, Record)>,
    /// The values of the outermost scope, if the function returns them in place of taping them.
    pub returned: Vec<Value>,
}

/// The memory of all of a loop's records.
#[derive(Clone, Copy)]
pub struct Columns {
    start: Value,
    invariant: Value,
    rows: Value,
    /// Without the repeated columns.
    bytes: Value,
}

impl Columns {
    /// Prefetches the part of the tape below these columns. The processor cannot tell that the tape as a whole is read
    /// downwards if a loop reads its columns upwards, or if it reads several short ones side by side.
    pub fn prefetch_earlier(self, builder: &mut Builder, host: &mut dyn Host) {
        host.prefetch_below(builder, self.start, self.bytes);
    }
}

impl Records {
    pub fn lay_out(subject: &Subject, control: &Control, plan: &TapePlan, module: &Module) -> Self {
        let (function, loops) = (subject.function(), &subject.loops);
        let size = |value: Value| module.data_layout().size(function.ty(value));
        let mut records = Self { scopes: FxHashMap::default(), arms: Vec::new(), returned: Vec::new() };
        let mut taped = plan.taped.clone();
        taped.sort_by_key(|&value| std::cmp::Reverse(size(value)));
        for &value in &taped {
            match plan.tape_scopes.of(value) {
                None if subject.in_registers => records.returned.push(value),
                scope => _ = records.scopes.entry(scope).or_default(),
            }
        }
        for (&id, _) in control.iterations.iter().filter(|entry| entry.1.counted) {
            let pushes = |&block: &Block| {
                loops.of_block[block] != Some(id) && records.scopes.contains_key(&loops.of_block[block])
            };
            let in_columns = !loops.all[id].blocks.iter().any(pushes) && !subject.has_calls(&loops.all[id].blocks);
            records.scopes.entry(Some(id)).and_modify(|record| record.in_columns = in_columns);
        }
        let arms = if subject.tape.can_grow { arms::find(subject) } else { Vec::new() };
        for arm in arms.into_iter().rev() {
            let scope = loops.of_block[arm.start];
            let is_inside = |&value: &Value| {
                plan.tape_scopes.of(value) == scope && subject.cfg.dominates(arm.start, function.block_of(value))
            };
            let weight = |value: Value| if function.is_object(value) { OBJECT_WEIGHT } else { 1 };
            if records.of(scope).is_none_or(|record| record.in_columns)
                || taped.iter().copied().filter(is_inside).map(weight).sum::<usize>() < LEAST_IN_ARM
            {
                continue;
            }
            let mut record = Record::default();
            for value in taped.extract_if(.., |value| is_inside(value)) {
                if function.is_object(value) { record.objects.push(value) } else { record.own.add(value, size(value)) }
            }
            records.arms.push((arm, record));
        }
        for value in taped {
            let scope = plan.tape_scopes.of(value);
            let Some(record) = records.scopes.get_mut(&scope) else { continue };
            if function.is_object(value) {
                record.objects.push(value);
            } else if record.in_columns
                && plan.outer_invariants.contains(value)
                && scope == loops.of_block[function.block_of(value)]
            {
                record.invariant.add(value, size(value));
            } else {
                record.own.add(value, size(value));
            }
        }
        for record in records.scopes.values_mut() {
            record.in_columns &= !(record.own.is_empty() && record.invariant.is_empty());
        }
        records
    }

    pub fn of(&self, scope: Scope) -> Option<&Record> {
        self.scopes.get(&scope)
    }

    pub fn is_empty(&self) -> bool {
        self.scopes.is_empty() && self.arms.is_empty()
    }

    /// Makes a loop a time loop. The loops around it have no columns, since it has a record or makes calls.
    pub fn push_in_each_iteration(&mut self, id: Loop) {
        let record = self.scopes.entry(Some(id)).or_default();
        (record.in_columns, record.is_of_time_loop) = (false, true);
    }

    /// The record of the arm that ends in this block.
    pub fn of_arm(&self, end: Block) -> Option<&Record> {
        self.arms.iter().find(|entry| entry.0.end == end).map(|entry| &entry.1)
    }

    /// Adds the writing of the tape to the forward sweep.
    pub fn write(&self, subject: &mut Subject, control: &Control, host: &mut dyn Host) {
        let measured = subject.measured;
        if measured {
            count_calls(subject, host);
        }
        let Some(&ret) = subject.cfg.returns(subject.function()).first() else { return };
        let (cfg, loops) = (&subject.cfg, &subject.loops);
        let builder = &mut Builder::new(&mut subject.linearized.function, host.module);
        let exit = builder[ret].block;
        // A value from a path that was not taken is never read, so it may be anything.
        let at_end = |builder: &mut Builder, value: Value, start: Block, end: Block| {
            if cfg.dominates(builder.block_of(value), end) {
                return value;
            }
            let (ty, access) = (builder.ty(value), Access::new(AliasClass::Stack, 1));
            // But the tests before a loop's fast version may branch on an invariant of that loop.
            let is_tested = !ty.is_float() && loops.of_block[builder.block_of(value)] != loops.of_block[start];
            let placeholder = if is_tested { builder.zero(ty) } else { builder.function.placeholder(ty) };
            let slot = builder.alloca(ty, false);
            builder.within(start, |builder| builder.store(placeholder, slot, access));
            builder.within(builder.block_of(value), |builder| builder.store(value, slot, access));
            builder.within(end, |builder| builder.load(ty, slot, access))
        };
        let mut scopes: Vec<_> = self.scopes.iter().collect();
        scopes.sort_by_key(|entry| entry.0);
        let scopes = scopes.into_iter().map(|(&scope, record)| {
            let span = scope.map_or((Function::ENTRY, exit), |id| (loops.all[id].header, loops.all[id].latch));
            (scope, span, record)
        });
        let arms = self.arms.iter().map(|(arm, record)| (loops.of_block[arm.start], (arm.start, arm.end), record));
        for (scope, (start, end), record) in arms.chain(scopes) {
            let row = scope.filter(|_| record.in_columns).map(|id| {
                builder.block = loops.all[id].preheader;
                let outer = record.invariant_in(loops, id).map(|outer| control.iterations[&outer]);
                let is_kept = outer.map(|outer| builder.compare_ints(LLVMIntEQ, outer.counter, outer.last));
                let columns = record.push_columns(builder, host, control.iterations[&id].last, is_kept);
                if measured {
                    record.count_columns(builder, host, columns.rows, is_kept);
                }
                (columns, control.iterations[&id].counter)
            });
            builder.block = end;
            if measured && row.is_none() {
                let rows = builder.word(1);
                record.count_columns(builder, host, rows, None);
            }
            let addresses = record.addresses(builder, row, |builder, bytes| host.push_bytes(builder, bytes));
            for (value, (address, access)) in record.values().zip(addresses) {
                let value = at_end(builder, value, start, end);
                let stored = builder.cast(LLVMZExt, value, stored_type(builder, builder.ty(value)));
                builder.store(stored, address, access);
            }
            for &object in &record.objects {
                builder.origin = source_of(builder, object);
                let object = at_end(builder, object, start, end);
                if measured {
                    host.measure_object(builder, object);
                }
                host.push_object(builder, object);
            }
        }
        for &value in &self.returned {
            let value = at_end(builder, value, Function::ENTRY, exit);
            builder.function[ret].args.push(value);
            let ty = builder.ty(value);
            builder.function.result_types.push(ty);
        }
    }
}

/// A flag is taped as a byte, since LLVM vectorises accesses to `i1` one lane at a time.
fn stored_type(builder: &Builder, ty: Type) -> Type {
    if ty.int_width() == Some(1) { builder.context().int(8) } else { ty }
}

/// The instruction whose source line a taped value is counted for. A phi has none, and takes its latest input's.
fn source_of(function: &Function, value: Value) -> Option<Instruction> {
    let mut pending = std::collections::VecDeque::from([value]);
    std::iter::from_fn(|| {
        let data = function.definition(pending.pop_front()?);
        let mut inputs = data.map(|data| data.args.clone()).unwrap_or_default();
        inputs.sort_by_key(|&input| std::cmp::Reverse(function.defining_inst(input)));
        pending.extend(inputs);
        Some(data.and_then(|data| data.origin))
    })
    .take(32)
    .flatten()
    .find(|origin| origin.location().is_some_and(|location| location.frames().first().is_some_and(|it| it.line > 0)))
}

/// For the tape's report: after each call, attributes to the call's line the bytes that the callee taped inside Julia's
/// library.
fn count_calls(subject: &mut Subject, host: &mut dyn Host) {
    let calls: FxHashSet<Inst> =
        subject.function().all_insts().filter(|&inst| subject.callee(inst).is_some()).collect();
    subject.linearized.function.rewrite(host.module, subject.cfg.returning_blocks(), |builder, inst| {
        calls.contains(&inst).then(|| {
            builder.place(inst);
            let nothing = builder.word(0);
            host.measure_bytes(builder, nothing);
            builder[inst].results.clone()
        })
    });
}

impl Record {
    /// All but the objects.
    fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.own.values().chain(self.invariant.values())
    }

    fn count_columns(&self, builder: &mut Builder, host: &mut dyn Host, rows: Value, is_kept: Option<Value>) {
        let none = builder.word(0);
        let kept_rows = is_kept.map_or(none, |is_kept| builder.select(is_kept, rows, none));
        for (fields, rows) in [(&self.own, rows), (&self.invariant, kept_rows)] {
            for value in fields.values() {
                builder.origin = source_of(builder, value);
                let bytes = builder.with_constant(LLVMMul, rows, builder.size_of(builder.ty(value)) as i64);
                host.measure_bytes(builder, bytes);
            }
        }
    }

    /// Whether the record has at least `least` values, and would be no larger without columns.
    pub fn may_leave_columns(&self, least: usize) -> bool {
        self.invariant.is_empty() && self.own.values().count() >= least
    }

    pub fn keeps_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    /// Whether each iteration finds its record by its number, and so in any order.
    pub fn is_indexed(&self) -> bool {
        self.in_columns && self.objects.is_empty()
    }

    /// The loop around `id`, if this record of `id` has columns that are invariant in it.
    pub fn invariant_in(&self, loops: &Loops, id: Loop) -> Option<Loop> {
        loops.all[id].parent.filter(|_| !self.invariant.is_empty())
    }

    /// Reserves the columns of a loop, given the index of its last iteration. The invariant columns stay on the tape
    /// only if `is_kept`. Otherwise they are popped at once, and the loop writes them just beyond the tape's end.
    fn push_columns(&self, builder: &mut Builder, host: &mut dyn Host, last: Value, is_kept: Option<Value>) -> Columns {
        let rows = rows(builder, last);
        let bytes = self.own.bytes(builder, rows);
        let Some(is_kept) = is_kept else {
            let start = host.push_bytes(builder, bytes);
            return Columns { start, invariant: start, rows, bytes };
        };
        let (more, none) = (self.invariant.bytes(builder, rows), builder.word(0));
        let (all, surplus) = (builder.binary(LLVMAdd, bytes, more), builder.select(is_kept, none, more));
        let start = host.push_bytes(builder, all);
        host.pop_bytes(builder, surplus);
        Columns { start, invariant: builder.offset(start, bytes), rows, bytes }
    }

    /// Pops what [`Self::push_columns`] has reserved. The reverse sweep meets the kept invariant columns first, and
    /// remembers their address for the earlier iterations.
    pub fn pop_columns(
        &self,
        builder: &mut Builder,
        host: &mut dyn Host,
        last: Value,
        is_kept: Option<Value>,
    ) -> Columns {
        let rows = rows(builder, last);
        let bytes = self.own.bytes(builder, rows);
        let Some(is_kept) = is_kept else {
            let start = host.pop_bytes(builder, bytes);
            return Columns { start, invariant: start, rows, bytes };
        };
        let (more, none) = (self.invariant.bytes(builder, rows), builder.word(0));
        let more = builder.select(is_kept, more, none);
        let all = builder.binary(LLVMAdd, bytes, more);
        let start = host.pop_bytes(builder, all);
        let (slot, access) = (builder.alloca(builder.ty(start), true), Access::new(AliasClass::Stack, 8));
        let (here, earlier) = (builder.offset(start, bytes), builder.load(builder.ty(start), slot, access));
        let invariant = builder.select(is_kept, here, earlier);
        builder.store(invariant, slot, access);
        Columns { start, invariant, rows, bytes }
    }

    /// The address of each value: in a row of the columns, or else in newly claimed memory.
    fn addresses(
        &self,
        builder: &mut Builder,
        row: Option<(Columns, Value)>,
        claim: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Vec<(Value, Access)> {
        match row {
            Some((Columns { start, invariant, rows, .. }, index)) => {
                let parts = [(&self.own, start), (&self.invariant, invariant)];
                parts.into_iter().flat_map(|(fields, start)| fields.in_columns(builder, start, rows, index)).collect()
            }
            None if self.own.is_empty() => {
                if self.is_of_time_loop {
                    let word = builder.word(8);
                    claim(builder, word);
                }
                Vec::new()
            }
            None => self.own.side_by_side(builder, claim),
        }
    }

    /// Reads the record in the reverse sweep. Returns each value of the forward sweep with its copy.
    pub fn read(
        &self,
        builder: &mut Builder,
        ty: impl Fn(Value) -> Type,
        row: Option<(Columns, Value)>,
        host: &mut dyn Host,
    ) -> Vec<(Value, Value)> {
        let addresses = self.addresses(builder, row, |builder, bytes| host.pop_bytes(builder, bytes));
        let load = |(value, (address, access))| {
            let stored = builder.load(stored_type(builder, ty(value)), address, access);
            (value, builder.cast(LLVMTrunc, stored, ty(value)))
        };
        let mut copies: Vec<_> = self.values().zip(addresses).map(load).collect();
        copies.extend(self.objects.iter().rev().map(|&object| (object, host.pop_object(builder))));
        copies
    }
}
