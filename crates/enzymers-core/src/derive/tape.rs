//! The tape's stack of bytes, which is the same for every host.
//!
//! `Op::Tape` points to two addresses: that of the first free byte, and the end of the room. A host may keep
//! more behind them. Growing the stack moves it, so an address in it is good only until the next push.

use super::{Host, call_helper};
use crate::{
    facts::abi::space,
    ir::{Access, AliasClass, Builder, Function, Op, Value},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

// The offsets of those addresses, and of the host's own fields.
pub const CURSOR: u64 = 0;
pub const LIMIT: u64 = 8;
pub const HOST_FIELDS: u64 = 16;

/// The name of the helper behind `push_bytes`.
pub const PUSH_BYTES: &str = "push_bytes";

pub fn tape(builder: &mut Builder) -> Value {
    builder.value(Op::Tape, &[], builder.object_type())
}

pub fn load_field(builder: &mut Builder, offset: u64, ty: Type) -> Value {
    let tape = tape(builder);
    let address = builder.field(tape, offset);
    builder.load(ty, address, Access::new(AliasClass::TapeState, 8))
}

pub fn store_field(builder: &mut Builder, offset: u64, value: Value) {
    let tape = tape(builder);
    let address = builder.field(tape, offset);
    builder.store(value, address, Access::new(AliasClass::TapeState, 8));
}

/// Tells LLVM that the condition seldom holds.
pub fn rarely(builder: &mut Builder, condition: Value) -> Value {
    let (ty, expected) = (builder.ty(condition), builder.zero(builder.ty(condition)));
    builder.intrinsic("llvm.expect", &[ty], &[condition, expected])[0]
}

impl dyn Host<'_> + '_ {
    /// Claims a multiple of eight bytes, and returns their address.
    pub fn push_bytes(&mut self, builder: &mut Builder, bytes: Value) -> Value {
        call_helper(self, builder, Function::inlined(PUSH_BYTES), &[bytes], |host, builder, params| {
            let raw = builder.context().pointer(space::RAW);
            let (cursor, limit) = (load_field(builder, CURSOR, raw), load_field(builder, LIMIT, raw));
            let end = builder.value(Op::Offset { in_bounds: false }, &[cursor, params[0]], raw);
            let is_full = builder.compare_ints(LLVMIntUGT, end, limit);
            let is_full = rarely(builder, is_full);
            builder.when(is_full, |builder| host.grow_tape(builder, params[0]));
            let start = load_field(builder, CURSOR, raw);
            let end = builder.offset(start, params[0]);
            store_field(builder, CURSOR, end);
            builder.ret(&[start]);
        })[0]
    }

    pub fn pop_bytes(&mut self, builder: &mut Builder, bytes: Value) -> Value {
        let (cursor, zero) = (load_field(builder, CURSOR, builder.context().pointer(space::RAW)), builder.word(0));
        let back = builder.binary(LLVMSub, zero, bytes);
        let start = builder.offset(cursor, back);
        store_field(builder, CURSOR, start);
        start
    }

    /// Fetches up to a page of the `bytes` that the reverse sweep will pop some time after those at `start`.
    pub fn prefetch_below(&mut self, builder: &mut Builder, start: Value, bytes: Value) {
        const LINE: i64 = 64;
        const LEAD: i64 = 1024;
        const PAGE: i64 = 4096;
        call_helper(self, builder, Function::inlined("prefetch_below"), &[start, bytes], |_, builder, params| {
            let (word, entry, page) = (builder.word_type(), builder.block, builder.word(PAGE));
            let bytes = builder.intrinsic("llvm.umin", &[word], &[params[1], page])[0];
            let (body, done) = (builder.function.add_block(), builder.function.add_block());
            builder.jump(body);
            builder.block = body;
            let fetched = builder.phi(word, &[]);
            let (zero, lead) = (builder.word(0), builder.word(-LEAD));
            let offset = builder.binary(LLVMSub, lead, fetched);
            let raw = builder.ty(params[0]);
            let address = builder.value(Op::Offset { in_bounds: false }, &[params[0], offset], raw);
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
        let start = load_field(builder, CURSOR, builder.context().pointer(space::RAW));
        let end = builder.offset(start, bytes);
        store_field(builder, CURSOR, end);
        start
    }
}
