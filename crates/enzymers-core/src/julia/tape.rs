//! The tape's two stacks. `julia/src/runtime/tape.jl` defines the same fields.
//!
//! Growing a stack moves it, so an address in it is good only until the next push.

use super::{Runtime, runtime::tape};
use crate::{
    facts::abi::{Symbol, offset, space},
    ir::{Access, AliasClass, Builder, Value},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

#[derive(Clone, Copy)]
enum Field {
    /// The first free byte.
    Cursor,
    /// The end of the bytes.
    Limit,
    /// The number of bytes that did not fit.
    Wanted,
    ObjectCount,
    ObjectCapacity,
    /// A `Memory{Any}`.
    Objects,
    /// Whether an exception is on its way to a `catch` block.
    Threw,
}

fn load(builder: &mut Builder, field: Field, ty: Type) -> Value {
    let tape = tape(builder);
    let address = builder.field(tape, 8 * field as u64);
    builder.load(ty, address, Access::new(AliasClass::TapeState, 8))
}

fn store(builder: &mut Builder, field: Field, value: Value) {
    let tape = tape(builder);
    let address = builder.field(tape, 8 * field as u64);
    builder.store(value, address, Access::new(AliasClass::TapeState, 8));
}

pub fn threw(builder: &mut Builder) -> Value {
    let flag = load(builder, Field::Threw, builder.context().int(8));
    builder.cast(LLVMTrunc, flag, builder.context().int(1))
}

pub fn stop_unwinding(builder: &mut Builder) {
    let flag = builder.zero(builder.context().int(8));
    store(builder, Field::Threw, flag);
}

/// The stack of objects, and the address of one entry.
fn object_entry(builder: &mut Builder, index: Value) -> (Value, Value) {
    let (raw, loaded) = (builder.context().pointer(space::RAW), builder.context().pointer(space::LOADED));
    let objects = load(builder, Field::Objects, builder.object_type());
    let header = builder.field(objects, offset::MEMORY_DATA);
    let start = builder.load(raw, header, Access::new(AliasClass::MemoryHeader, 8));
    let start = builder.call_runtime(Symbol::Loaded, loaded, &[objects, start])[0];
    let offset = builder.with_constant(LLVMShl, index, 3);
    (objects, builder.offset(start, offset))
}

fn rarely(builder: &mut Builder, condition: Value) -> Value {
    let (ty, expected) = (builder.ty(condition), builder.zero(builder.ty(condition)));
    builder.intrinsic("llvm.expect", &[ty], &[condition, expected])[0]
}

impl Runtime<'_> {
    /// Claims a multiple of eight bytes, and returns their address.
    pub fn push_bytes(&mut self, builder: &mut Builder, bytes: Value) -> Value {
        self.inline(builder, "push_bytes", &[bytes], |runtime, builder, params| {
            let raw = builder.context().pointer(space::RAW);
            let (cursor, limit) = (load(builder, Field::Cursor, raw), load(builder, Field::Limit, raw));
            let end = builder.value(crate::ir::Op::Offset { in_bounds: false }, &[cursor, params[0]], raw);
            let is_full = builder.compare_ints(LLVMIntUGT, end, limit);
            let is_full = rarely(builder, is_full);
            builder.when(is_full, |builder| {
                if runtime.device.is_some() {
                    return crate::device::trap(builder, "the tape is full: give it more room with `set_tape_bytes`");
                }
                store(builder, Field::Wanted, params[0]);
                let tape = tape(builder);
                runtime.call(builder, "grow_bytes!", &[tape]);
            });
            let start = load(builder, Field::Cursor, raw);
            let end = builder.offset(start, params[0]);
            store(builder, Field::Cursor, end);
            builder.ret(&[start]);
        })[0]
    }

    pub fn count_bytes(&mut self, builder: &mut Builder, bytes: Value) {
        store(builder, Field::Wanted, bytes);
        self.count_for_line(builder, None);
    }

    /// The object is null if it comes from a path that was not taken.
    pub fn count_object(&mut self, builder: &mut Builder, object: Value) {
        let (is_null, own) = (builder.is_zero(object), tape(builder));
        let object = builder.select(is_null, own, object);
        self.count_for_line(builder, Some(object));
    }

    pub fn pop_bytes(&mut self, builder: &mut Builder, bytes: Value) -> Value {
        let (cursor, zero) = (load(builder, Field::Cursor, builder.context().pointer(space::RAW)), builder.word(0));
        let back = builder.binary(LLVMSub, zero, bytes);
        let start = builder.offset(cursor, back);
        store(builder, Field::Cursor, start);
        start
    }

    /// Fetches up to a page of the `bytes` that the reverse sweep will pop some time after those at `start`.
    pub fn prefetch_below(&mut self, builder: &mut Builder, start: Value, bytes: Value) {
        const LINE: i64 = 64;
        const LEAD: i64 = 1024;
        const PAGE: i64 = 4096;
        self.inline(builder, "prefetch_below", &[start, bytes], |_, builder, params| {
            let (word, entry, page) = (builder.word_type(), builder.block, builder.word(PAGE));
            let bytes = builder.intrinsic("llvm.umin", &[word], &[params[1], page])[0];
            let (body, done) = (builder.function.add_block(), builder.function.add_block());
            builder.jump(body);
            builder.block = body;
            let fetched = builder.phi(word, &[]);
            let (zero, lead) = (builder.word(0), builder.word(-LEAD));
            let offset = builder.binary(LLVMSub, lead, fetched);
            let raw = builder.ty(params[0]);
            let address = builder.value(crate::ir::Op::Offset { in_bounds: false }, &[params[0], offset], raw);
            let [reads, locality, is_data] = [0, 3, 1].map(|number| builder.int(builder.context().int(32), number));
            builder.intrinsic("llvm.prefetch", &[raw], &[address, reads, locality, is_data]);
            let next = builder.with_constant(LLVMAdd, fetched, LINE);
            builder.function.add_incoming(fetched, entry, zero);
            builder.function.add_incoming(fetched, body, next);
            let goes_on = builder.compare_ints(LLVMIntULT, next, bytes);
            builder.branch(goes_on, body, done);
            builder.block = done;
            builder.ret(&[]);
        });
    }

    /// Reads on from the start of the tape: the address of the next bytes.
    pub fn next_bytes(&mut self, builder: &mut Builder, bytes: Value) -> Value {
        let start = load(builder, Field::Cursor, builder.context().pointer(space::RAW));
        let end = builder.offset(start, bytes);
        store(builder, Field::Cursor, end);
        start
    }

    /// The same for an object, which stays on the tape.
    pub fn next_object(&mut self, builder: &mut Builder) -> Value {
        let count = load(builder, Field::ObjectCount, builder.word_type());
        let (address, next) = (object_entry(builder, count).1, builder.with_constant(LLVMAdd, count, 1));
        store(builder, Field::ObjectCount, next);
        builder.load(builder.object_type(), address, Access::new(AliasClass::Tape, 8))
    }

    pub fn push_object(&mut self, builder: &mut Builder, object: Value) {
        self.inline(builder, "push_object", &[object], |runtime, builder, params| {
            let word = builder.word_type();
            let (count, capacity) =
                (load(builder, Field::ObjectCount, word), load(builder, Field::ObjectCapacity, word));
            let is_full = builder.compare_ints(LLVMIntEQ, count, capacity);
            let is_full = rarely(builder, is_full);
            builder.when(is_full, |builder| {
                let tape = tape(builder);
                runtime.call(builder, "grow_objects!", &[tape]);
            });
            let (objects, address) = object_entry(builder, count);
            builder.store(params[0], address, Access::new(AliasClass::Tape, 8));
            runtime.write_barrier(builder, objects, params[0]);
            let count = builder.with_constant(LLVMAdd, count, 1);
            store(builder, Field::ObjectCount, count);
            builder.ret(&[]);
        });
    }

    /// Clears the entry, so that a tape at rest keeps nothing alive.
    pub fn pop_object(&mut self, builder: &mut Builder) -> Value {
        let count = load(builder, Field::ObjectCount, builder.word_type());
        let count = builder.with_constant(LLVMSub, count, 1);
        store(builder, Field::ObjectCount, count);
        let (address, access) = (object_entry(builder, count).1, Access::new(AliasClass::Tape, 8));
        let (object, null) =
            (builder.load(builder.object_type(), address, access), builder.zero(builder.object_type()));
        builder.store(null, address, access);
        object
    }
}
