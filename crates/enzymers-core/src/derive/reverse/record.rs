//! The layout of each scope's record, and the code that writes and reads it.
//!
//! A counted loop that is alone on the tape reserves all its records at once, as one column for
//! each value, so that both sweeps can be vectorised. Any other scope pushes its record as it ends.
//! Objects go on a stack of their own, which the collector sees.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Subject, control::Control, plan::Plan};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Block, Builder, Function, Inst, Op, Value},
    julia::Runtime,
    llvm::{Instruction, Module, Opcode::*, Type},
};

/// More iterations than this cannot be taped, and their size must not overflow.
const MOST_ITERATIONS: i64 = 1 << 44;

pub type Scope = Option<Loop>;

#[derive(Default)]
pub struct Record {
    /// Each value with its offset, the largest first.
    fields: Vec<(Value, u64)>,
    size: u64,
    objects: Vec<Value>,
    pub in_columns: bool,
}

pub struct Records {
    scopes: FxHashMap<Scope, Record>,
    /// The record of a function that keeps it in registers.
    pub returned: Vec<Value>,
}

/// The memory of all of a loop's records.
#[derive(Clone, Copy)]
pub struct Columns {
    start: Value,
    rows: Value,
    bytes: Value,
}

impl Columns {
    /// For a loop that reads its columns upwards, which hides that the tape as a whole is read downwards.
    pub fn prefetch_earlier(self, builder: &mut Builder, runtime: &mut Runtime) {
        runtime.prefetch_below(builder, self.start, self.bytes);
    }
}

impl Records {
    pub fn lay_out(subject: &Subject, control: &Control, plan: &Plan, module: &Module) -> Self {
        let (function, loops) = (subject.function(), &subject.loops);
        let size = |value: Value| module.data_layout().size(function.ty(value));
        let mut records = Self { scopes: FxHashMap::default(), returned: Vec::new() };
        let mut taped = plan.taped.clone();
        taped.sort_by_key(|&value| std::cmp::Reverse(size(value)));
        for value in taped {
            let scope = plan.homes.of(value);
            if scope.is_none() && subject.in_registers {
                records.returned.push(value);
                continue;
            }
            let record = records.scopes.entry(scope).or_default();
            if function.is_object(value) {
                record.objects.push(value);
            } else {
                record.fields.push((value, record.size));
                record.size += size(value);
            }
        }
        for (&id, _) in control.iterations.iter().filter(|entry| entry.1.counted) {
            let pushes = |&block: &Block| {
                let scope = loops.of_block[block];
                scope != Some(id) && records.scopes.contains_key(&scope)
                    || function.blocks[block]
                        .iter()
                        .any(|&inst| subject.callee(inst).is_some() || matches!(function[inst].op, Op::ReverseBoxed))
            };
            let in_columns = !loops.all[id].blocks.iter().any(pushes);
            records.scopes.entry(Some(id)).and_modify(|record| record.in_columns = in_columns && record.size > 0);
        }
        records
    }

    pub fn of(&self, scope: Scope) -> Option<&Record> {
        self.scopes.get(&scope)
    }

    /// Adds the writing of the tape to the forward sweep.
    pub fn write(&self, subject: &mut Subject, control: &Control, runtime: &mut Runtime, measured: bool) {
        if measured {
            count_calls(subject, runtime);
        }
        let Some(&ret) = subject.cfg.returns(subject.function()).first() else { return };
        let (cfg, loops) = (&subject.cfg, &subject.loops);
        let builder = &mut Builder::new(&mut subject.linearized.function, runtime.module);
        let exit = builder[ret].block;
        // A value from a path that was not taken is never read, so it may be anything.
        let at_end = |builder: &mut Builder, value: Value, start: Block, end: Block| {
            if cfg.dominates(builder.block_of(value), end) {
                return value;
            }
            let (ty, access) = (builder.ty(value), Access::new(AliasClass::Stack, 1));
            let (slot, placeholder) = (builder.alloca(ty, false), builder.function.placeholder(ty));
            builder.within(start, |builder| builder.store(placeholder, slot, access));
            builder.within(builder.block_of(value), |builder| builder.store(value, slot, access));
            builder.within(end, |builder| builder.load(ty, slot, access))
        };
        let mut scopes: Vec<_> = self.scopes.iter().collect();
        scopes.sort_by_key(|entry| entry.0);
        for (&scope, record) in scopes {
            let (start, end) = scope.map_or((Function::ENTRY, exit), |id| (loops.all[id].header, loops.all[id].latch));
            let row = scope.filter(|_| record.in_columns).map(|id| {
                builder.block = loops.all[id].preheader;
                let iterations = control.iterations[&id];
                (
                    record.columns(builder, iterations.last, |builder, bytes| runtime.push_bytes(builder, bytes)),
                    iterations.counter,
                )
            });
            builder.block = end;
            if measured {
                builder.block = row.and(scope).map_or(end, |id| loops.all[id].preheader);
                record.count_fields(builder, row.map(|row| row.0.rows), runtime);
                builder.block = end;
            }
            let addresses = record.addresses(builder, row, |builder, bytes| runtime.push_bytes(builder, bytes));
            for (&(value, _), (address, access)) in record.fields.iter().zip(addresses) {
                let value = at_end(builder, value, start, end);
                builder.store(value, address, access);
            }
            for &object in &record.objects {
                builder.origin = source_of(builder, object);
                let object = at_end(builder, object, start, end);
                if measured {
                    runtime.count_object(builder, object);
                }
                runtime.push_object(builder, object);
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
    .find(|origin| origin.location().is_some_and(|location| location.frames().iter().all(|frame| frame.line > 0)))
}

/// Has each call claim for its line what the callee has taped in Julia's library.
fn count_calls(subject: &mut Subject, runtime: &mut Runtime) {
    let calls: FxHashSet<Inst> =
        subject.function().all_insts().filter(|&inst| subject.callee(inst).is_some()).collect();
    subject.linearized.function.rewrite(runtime.module, subject.cfg.returning_blocks(), |builder, inst| {
        calls.contains(&inst).then(|| {
            builder.place(inst);
            let nothing = builder.word(0);
            runtime.count_bytes(builder, nothing);
            builder[inst].results.clone()
        })
    });
}

impl Record {
    fn count_fields(&self, builder: &mut Builder, rows: Option<Value>, runtime: &mut Runtime) {
        let rows = rows.unwrap_or_else(|| builder.word(1));
        for &(value, _) in &self.fields {
            builder.origin = source_of(builder, value);
            let bytes = builder.with_constant(LLVMMul, rows, builder.size_of(builder.ty(value)) as i64);
            runtime.count_bytes(builder, bytes);
        }
    }

    /// Whether each iteration finds its record by its number, and so in any order.
    pub fn is_indexed(&self) -> bool {
        self.in_columns && self.objects.is_empty()
    }

    /// Claims the memory of a loop's records, given the index of its last iteration.
    pub fn columns(
        &self,
        builder: &mut Builder,
        last: Value,
        claim: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Columns {
        let most = builder.word(MOST_ITERATIONS);
        let last = builder.intrinsic("llvm.umin", &[builder.word_type()], &[last, most])[0];
        let rows = builder.with_constant(LLVMAdd, last, 1);
        let mut bytes = builder.with_constant(LLVMMul, rows, self.size as i64);
        if !self.size.is_multiple_of(8) {
            bytes = builder.with_constant(LLVMAdd, bytes, 7);
            bytes = builder.with_constant(LLVMAnd, bytes, -8);
        }
        Columns { start: claim(builder, bytes), rows, bytes }
    }

    /// The address of each field: in a row of the columns, or else in newly claimed memory.
    fn addresses(
        &self,
        builder: &mut Builder,
        row: Option<(Columns, Value)>,
        claim: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Vec<(Value, Access)> {
        if self.fields.is_empty() {
            return Vec::new();
        }
        let bytes = builder.word(self.size.next_multiple_of(8) as i64);
        let start = row.map_or_else(|| claim(builder, bytes), |row| row.0.start);
        let ends = self.fields.iter().skip(1).map(|field| field.1).chain([self.size]);
        let address = |(&(_, offset), end): (&(Value, u64), u64)| {
            let access = Access::new(AliasClass::Tape, 8).part(offset | (end - offset));
            let Some((columns, index)) = row else { return (builder.field(start, offset), access) };
            let column = builder.with_constant(LLVMMul, columns.rows, offset as i64);
            let column = builder.offset(start, column);
            let within = builder.with_constant(LLVMMul, index, (end - offset) as i64);
            (builder.offset(column, within), access)
        };
        self.fields.iter().zip(ends).map(address).collect()
    }

    /// Reads the record in the reverse sweep. Returns each value of the forward sweep with its copy.
    pub fn read(
        &self,
        builder: &mut Builder,
        ty: impl Fn(Value) -> Type,
        row: Option<(Columns, Value)>,
        runtime: &mut Runtime,
    ) -> Vec<(Value, Value)> {
        let addresses = self.addresses(builder, row, |builder, bytes| runtime.pop_bytes(builder, bytes));
        let fields = self.fields.iter().zip(addresses);
        let mut copies: Vec<_> =
            fields.map(|(&(value, _), (address, access))| (value, builder.load(ty(value), address, access))).collect();
        copies.extend(self.objects.iter().rev().map(|&object| (object, runtime.pop_object(builder))));
        copies
    }
}
