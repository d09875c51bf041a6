//! Julia's part of the tape: the stack of objects, and the fields that follow the
//! [stack of bytes](crate::derive::tape). The package's `Tape` has the same fields.

use super::JuliaHost;
use crate::{
    derive::{
        call_helper,
        tape::{CURSOR, HOST_FIELDS, load_field, rarely, store_field, tape},
        write_barrier,
    },
    facts::abi::{Symbol, offset, space},
    ir::{Access, AliasClass, Builder, Function, Op, Value},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

#[derive(Clone, Copy)]
enum Field {
    /// The number of bytes that did not fit.
    Wanted,
    ObjectCount,
    ObjectCapacity,
    /// A `Memory{Any}`.
    Objects,
    /// The frame of the typed call that is about to run, or of the copying of arrays.
    Frame,
    /// The state of the whole call, whose first field is its `PoleEvents`.
    Shared,
    /// Whether an exception is on its way to a `catch` block.
    Threw,
    /// The `Memory{UInt8}` of the stack of bytes. It follows the last exception.
    Bytes = 8,
    /// Rises as the tape takes up its budget, and so tells a loop when to [hand itself over](super::hand_over).
    Level,
    /// The reversal of a time loop calls the package if the tape's top is at this address or below.
    Floor,
    /// The number of [readers](crate::derive::Host::count_readers), and the least that it has been since the package
    /// last looked.
    Readers,
    FewestReaders,
}

fn load(builder: &mut Builder, field: Field, ty: Type) -> Value {
    load_field(builder, HOST_FIELDS + 8 * field as u64, ty)
}

fn store(builder: &mut Builder, field: Field, value: Value) {
    store_field(builder, HOST_FIELDS + 8 * field as u64, value);
}

pub fn set_frame(builder: &mut Builder, frame: Value) {
    store(builder, Field::Frame, frame);
}

/// The object in one of the first fields of the package's `Shared`.
fn shared_part(builder: &mut Builder, position: u64) -> Value {
    let shared = load(builder, Field::Shared, builder.object_type());
    let address = builder.field(shared, 8 * position);
    builder.load(builder.object_type(), address, Access::new(AliasClass::TapeState, 8))
}

pub fn pole_events(builder: &mut Builder) -> Value {
    shared_part(builder, 0)
}

pub fn match_count(builder: &mut Builder) -> Value {
    let matches = shared_part(builder, 1);
    let address = builder.field(matches, 0);
    builder.load(builder.word_type(), address, Access::new(AliasClass::TapeState, 8))
}

pub fn threw(builder: &mut Builder) -> Value {
    let flag = load(builder, Field::Threw, builder.context().int(8));
    builder.cast(LLVMTrunc, flag, builder.context().int(1))
}

/// The last of the three flags that start at [`Field::Threw`].
pub fn clears_memory(builder: &mut Builder) -> Value {
    let flag = load_field(builder, HOST_FIELDS + 8 * Field::Threw as u64 + 2, builder.context().int(8));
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

/// Every push has this cold path, so it stays out of line.
pub fn grow(host: &mut JuliaHost, builder: &mut Builder, bytes: Value) {
    call_helper(host, builder, Function::new("grow_tape"), &[bytes], |host, builder, params| {
        store(builder, Field::Wanted, params[0]);
        let tape = tape(builder);
        host.call(builder, "grow_bytes!", &[tape]);
        builder.ret(&[]);
    });
}

pub fn level(builder: &mut Builder) -> Value {
    load(builder, Field::Level, builder.word_type())
}

pub fn count_readers(builder: &mut Builder, change: Value) {
    let word = builder.word_type();
    let [before, fewest] = [Field::Readers, Field::FewestReaders].map(|field| load(builder, field, word));
    let now = builder.binary(LLVMAdd, before, change);
    let fewest = builder.intrinsic("llvm.smin", &[word], &[fewest, now])[0];
    store(builder, Field::Readers, now);
    store(builder, Field::FewestReaders, fewest);
}

pub fn refill(host: &mut JuliaHost, builder: &mut Builder) {
    call_helper(host, builder, Function::inlined("refill_tape"), &[], |host, builder, _| {
        let raw = builder.context().pointer(space::RAW);
        let (cursor, floor) = (load_field(builder, CURSOR, raw), load(builder, Field::Floor, raw));
        let is_at_floor = builder.compare_ints(LLVMIntULE, cursor, floor);
        let is_at_floor = rarely(builder, is_at_floor);
        builder.when(is_at_floor, |builder| {
            call_helper(host, builder, Function::new("reach_floor"), &[], |host, builder, _| {
                let tape = tape(builder);
                host.call(builder, "reach_floor!", &[tape]);
                builder.ret(&[]);
            });
        });
        builder.ret(&[]);
    });
}

pub fn address_of(builder: &mut Builder, position: Value) -> Value {
    let (bytes, raw) = (load(builder, Field::Bytes, builder.object_type()), builder.context().pointer(space::RAW));
    let header = builder.field(bytes, offset::MEMORY_DATA);
    let start = builder.load(raw, header, Access::new(AliasClass::MemoryHeader, 8));
    builder.value(Op::Offset { in_bounds: false }, &[start, position], raw)
}

pub fn measure_bytes(host: &mut JuliaHost, builder: &mut Builder, bytes: Value) {
    store(builder, Field::Wanted, bytes);
    host.count_for_line(builder, None);
}

pub fn next_object(builder: &mut Builder) -> Value {
    let count = load(builder, Field::ObjectCount, builder.word_type());
    let (address, next) = (object_entry(builder, count).1, builder.with_constant(LLVMAdd, count, 1));
    store(builder, Field::ObjectCount, next);
    builder.load(builder.object_type(), address, Access::new(AliasClass::Tape, 8))
}

pub fn push_object(host: &mut JuliaHost, builder: &mut Builder, object: Value) {
    call_helper(host, builder, Function::inlined("push_object"), &[object], |host, builder, params| {
        let word = builder.word_type();
        let (count, capacity) = (load(builder, Field::ObjectCount, word), load(builder, Field::ObjectCapacity, word));
        let is_full = builder.compare_ints(LLVMIntEQ, count, capacity);
        let is_full = rarely(builder, is_full);
        builder.when(is_full, |builder| {
            let tape = tape(builder);
            host.call(builder, "grow_objects!", &[tape]);
        });
        // The package may have emptied the stack, if the tape is being discarded.
        let count = load(builder, Field::ObjectCount, word);
        let (objects, address) = object_entry(builder, count);
        builder.store(params[0], address, Access::new(AliasClass::Tape, 8));
        write_barrier(host, builder, objects, params[0]);
        let count = builder.with_constant(LLVMAdd, count, 1);
        store(builder, Field::ObjectCount, count);
        builder.ret(&[]);
    });
}

/// Clears the entry, so that a tape at rest keeps nothing alive.
pub fn pop_object(builder: &mut Builder) -> Value {
    let count = load(builder, Field::ObjectCount, builder.word_type());
    let count = builder.with_constant(LLVMSub, count, 1);
    store(builder, Field::ObjectCount, count);
    let (address, access) = (object_entry(builder, count).1, Access::new(AliasClass::Tape, 8));
    let (object, null) = (builder.load(builder.object_type(), address, access), builder.zero(builder.object_type()));
    builder.store(null, address, access);
    object
}
