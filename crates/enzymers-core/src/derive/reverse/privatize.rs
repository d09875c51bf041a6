//! Reduction privatisation with strip mining, for a reversed loop whose additions to shadow memory may overlap.
//!
//! # The problem
//!
//! The transpose of a load is an addition to memory. In `u[1:end-2] .+ u[3:end]` two views of one array are loaded, so
//! the reversed loop adds to two ranges that overlap, and each iteration depends on an earlier one. That prevents
//! vectorisation. The views have different base pointers, so the overlap shows only at run time, and
//! [`gather`](super::gather) cannot remove it.
//!
//! # Method
//!
//! Additions commute, so one of the two ranges can be summed in a private buffer and added to the shadow later. The
//! buffer is on the stack and has a fixed size, so the loop is strip-mined into *chunks* that fit:
//!
//! ```text
//! for i in all                        for each chunk
//!     da[i] += s[i]                       clear buffer
//!     db[i] += t[i]          =>           for i in chunk
//!                                             da[i] += s[i]
//!                                             buffer[i - start] += t[i]
//!                                         for i in chunk
//!                                             db[i] += buffer[i - start]
//! ```
//!
//! Both inner loops vectorise. A test before the loop decides whether each buffer is used. If its range overlaps no
//! other, the same code adds straight to the shadow, and if no buffer is used the whole loop is one chunk.
//!
//! # Conditions
//!
//! The loop must only add to the privatised [group](super::references::ReferenceGroup), and must not read or clear it.
//! Every iteration must make each of the group's additions, since the whole buffer is added to the shadow. The
//! additions must be scalars of one type that do not overlap their own next iteration. A recursive function gets no
//! buffer, to keep its frames small.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{
    adjoints::sum,
    affine::{Affine, Extent},
    lookup::Lookup,
    references::Reference,
};
use crate::{
    analysis::Loop,
    derive::{Host, call_helper},
    ir::{Access, AliasClass, Builder, Function, Inst, LoopHint, Op, Value},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

pub const BUFFER_BYTES: i64 = 4096;
/// A chunk has a multiple of this many iterations, so that it is a whole number of vectors.
const GRAIN: i64 = 32;

/// One group of additions that can go to a private buffer.
struct PrivateBuffer {
    /// The bytes that one iteration adds to.
    cell: Extent,
    ty: Type,
    /// The offsets of the floats within the cell.
    fields: BTreeSet<i64>,
    /// The buffer is used unless the two spans of each of these pairs are apart.
    may_overlap: Vec<(Extent, Extent)>,
}

/// The addresses of one private buffer, in the chunk whose code is being emitted.
struct ChunkAddresses {
    is_used: Value,
    /// The lowest cell of the chunk, in the shadow and in the buffer.
    shadow: Value,
    buffer: Value,
    /// The address for a counter of zero, which may be out of bounds. An iteration adds at `origin + counter * stride`,
    /// in the buffer if that is used and otherwise in the shadow.
    origin: Value,
}

/// The private buffers of one loop. They share [`BUFFER_BYTES`] of stack.
#[derive(Default)]
pub struct PrivateBuffers {
    all: Vec<PrivateBuffer>,
    loads: FxHashMap<Inst, Affine>,
    chunk_addresses: Vec<ChunkAddresses>,
}

impl PrivateBuffers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn bytes_per_iteration(&self) -> i64 {
        self.all.iter().map(|private| private.cell.start.stride.abs()).sum()
    }

    fn chunk_length(&self) -> i64 {
        BUFFER_BYTES / self.bytes_per_iteration() / GRAIN * GRAIN
    }

    /// Gives the additions of one group a private buffer if they meet the conditions, and returns whether they do.
    pub fn add(&mut self, additions: &[&Reference], may_overlap: &[(Extent, Extent)]) -> bool {
        let spans = || additions.iter().filter_map(|reference| reference.span.clone());
        let Some(cell) = spans().reduce(|whole, span| whole.joined(&span)).filter(Extent::is_narrow) else {
            return false;
        };
        let (ty, stride) = (additions[0].ty, cell.start.stride.abs());
        let is_aligned =
            spans().all(|span| (span.start.constant - cell.start.constant) % span.size == 0 && stride % span.size == 0);
        // The buffer is added to every cell of the chunk, so each must be in bounds. That is certain only if every
        // iteration adds to it.
        let fits = additions.iter().all(|reference| reference.is_certain && reference.ty == ty)
            && is_aligned
            && ty.vector_length().is_none()
            && (self.bytes_per_iteration() + stride) * GRAIN <= BUFFER_BYTES;
        if fits {
            self.loads.extend(additions.iter().zip(spans()).map(|(reference, span)| (reference.inst, span.start)));
            let fields = spans().map(|span| span.start.constant - cell.start.constant).collect();
            self.all.push(PrivateBuffer { cell, ty, fields, may_overlap: may_overlap.to_vec() });
        }
        fits
    }

    /// Emits the tests of whether each buffer is used, for a loop whose counter falls from `last`.
    pub fn test(&self, builder: &mut Builder, lookup: &mut Lookup, id: Loop, last: Value) -> Vec<Value> {
        let test = |private: &PrivateBuffer| {
            let is_clear = Extent::are_apart(&private.may_overlap, builder, lookup, id, last);
            builder.with_constant(LLVMXor, is_clear, 1)
        };
        self.all.iter().map(test).collect()
    }

    /// Starts a chunk whose counter falls from `first`, and gives the counter of its last iteration.
    pub fn start_chunk(
        &mut self,
        builder: &mut Builder,
        lookup: &mut Lookup,
        id: Loop,
        (buffer, in_use): (Value, &[Value]),
        first: Value,
    ) -> Value {
        let (length, zero) = (self.chunk_length(), builder.word(0));
        let is_any_used = in_use.iter().copied().reduce(|any, one| builder.binary(LLVMOr, any, one)).expect("a buffer");
        let full = builder.with_constant(LLVMSub, first, length - 1);
        let last = builder.intrinsic("llvm.smax", &[builder.word_type()], &[full, zero])[0];
        let last = builder.select(is_any_used, last, zero);
        let (count, mut used) = (iterations(builder, first, last), 0);
        for (private, &is_used) in self.all.iter().zip(in_use) {
            let (start, stride) = (&private.cell.start, private.cell.start.stride);
            let lowest = if stride < 0 { first } else { last };
            let (shadow, buffer) = (start.at(builder, lookup, id, lowest, 0), builder.field(buffer, used));
            builder.when(is_used, |builder| {
                let bytes = builder.with_constant(LLVMMul, count, stride.abs());
                builder.clear(buffer, bytes, false);
            });
            let beside_shadow = builder.cast(LLVMAddrSpaceCast, buffer, builder.ty(shadow));
            let chosen = builder.select(is_used, beside_shadow, shadow);
            let origin = moved(builder, chosen, lowest, -stride, 0);
            self.chunk_addresses.push(ChunkAddresses { is_used, shadow, buffer, origin });
            used += (length * stride.abs()) as u64;
        }
        last
    }

    /// Where to add in place of `address`, if its group has a private buffer.
    pub fn address(&self, builder: &mut Builder, address: &Affine, counter: Value) -> Option<Value> {
        let (private, addresses) = self
            .all
            .iter()
            .zip(&self.chunk_addresses)
            .find(|(private, _)| private.cell.start.group_key() == address.group_key())?;
        Some(moved(builder, addresses.origin, counter, address.stride, address.constant - private.cell.start.constant))
    }

    pub fn address_for_load(&self, builder: &mut Builder, load: Inst, counter: Value) -> Option<Value> {
        self.address(builder, self.loads.get(&load)?, counter)
    }

    /// Ends a chunk: adds each buffer that is used to its shadow.
    pub fn end_chunk(&self, builder: &mut Builder, host: &mut dyn Host, first: Value, last: Value) {
        let count = iterations(builder, first, last);
        for (private, addresses) in self.all.iter().zip(&self.chunk_addresses) {
            let (ty, stride) = (private.ty, private.cell.start.stride.abs());
            let name = format!("add_{ty}_by_{stride}_in_{}", builder.address_space(addresses.shadow).unwrap_or(0));
            builder.when(addresses.is_used, |builder| {
                for &field in &private.fields {
                    let [to, from] = [addresses.shadow, addresses.buffer].map(|cell| builder.field(cell, field as u64));
                    call_helper(host, builder, Function::new(&name), &[to, from, count], |_, builder, params| {
                        add_floats(builder, ty, stride, params);
                    });
                }
            });
        }
    }
}

fn iterations(builder: &mut Builder, first: Value, last: Value) -> Value {
    let steps = builder.binary(LLVMSub, first, last);
    builder.with_constant(LLVMAdd, steps, 1)
}

/// `pointer + steps * stride + bytes`, which need not be in bounds.
fn moved(builder: &mut Builder, pointer: Value, steps: Value, stride: i64, bytes: i64) -> Value {
    let offset = builder.with_constant(LLVMMul, steps, stride);
    let offset = builder.with_constant(LLVMAdd, offset, bytes);
    builder.value(Op::Offset { in_bounds: false }, &[pointer, offset], builder.ty(pointer))
}

/// Builds the body of a function of `to, from, count` that adds `count` floats, `stride` bytes apart. The count must be
/// positive.
fn add_floats(builder: &mut Builder, ty: Type, stride: i64, params: &[Value]) {
    let (access, zero) = (Access::new(AliasClass::Shadow, 1), builder.word(0));
    let [body, done] = [(); 2].map(|()| builder.function.add_block());
    builder.function.loop_hints.insert(body, LoopHint::Parallel);
    builder.jump(body);
    builder.block = body;
    let index = builder.phi(builder.word_type(), &[(Function::ENTRY, zero)]);
    let offset = builder.with_constant(LLVMMul, index, stride);
    let [to, from] = [params[0], params[1]].map(|start| builder.offset(start, offset));
    let [earlier, increment] = [to, from].map(|address| builder.load(ty, address, access));
    let total = sum(builder, earlier, increment);
    builder.store(total, to, access);
    let next = builder.with_constant(LLVMAdd, index, 1);
    builder.function.add_incoming(index, body, next);
    let is_done = builder.compare_ints(LLVMIntEQ, next, params[2]);
    builder.branch(is_done, done, body);
    builder.block = done;
    builder.ret(&[]);
}
