//! Emits the reversal of a loop: the plain version, and the one that a [`FastVersion`] describes.
//!
//! ```text
//! entry:   last = the index of the last iteration; pop the loop's columns, if it has any
//! head:    remaining = phi [last, remaining - 1]
//!          read this iteration's record
//!          ... the reversed blocks, from the latch to the header ...
//!          branch remaining == 0, done, head
//! ```
//!
//! The forward sweep's counter is `remaining`, or `last - remaining` in an ascending version. A version with private
//! buffers has one more loop around this, over its chunks.

use super::{
    super::{
        affine::{Addresses, Extent},
        privatize::BUFFER_BYTES,
        record::Columns,
        versioning::FastVersion,
    },
    Transposer,
};
use crate::{
    analysis::Loop,
    facts::abi::space,
    ir::{Block, Flags, Inst, LoopHint, Op, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

/// A loop with fewer iterations does not repay the tests before its faster version.
const FEWEST_ITERATIONS: i64 = 6;

/// The start of a reversed iteration.
#[derive(Clone, Copy)]
pub struct Head {
    block: Block,
    /// The number of iterations that follow.
    pub remaining: Value,
    chunk: Option<Chunk>,
}

/// One chunk of a strip-mined loop. `first` and `last` are the values of `remaining` in its first and last iteration.
#[derive(Clone, Copy)]
struct Chunk {
    block: Block,
    first: Value,
    last: Value,
}

impl Transposer<'_, '_> {
    pub(super) fn enter_loop(&mut self, id: Loop) {
        self.lookup.entries.insert(id, self.builder.block);
        let (last, record) = (self.get(self.control.iterations[&id].last), self.records.of(Some(id)));
        let columns = record.filter(|record| record.in_columns).map(|record| {
            let is_kept = record.invariant_in(&self.subject.loops, id).map(|outer| {
                let outer = self.control.iterations[&outer];
                let (counter, last) = (self.get(outer.counter), self.get(outer.last));
                let is_kept = self.builder.compare_ints(LLVMIntEQ, counter, last);
                if self.subject.tape.has_checkpoints {
                    // The invariant columns are read from the outer loop's last iteration back to its first.
                    let (is_first, word) = (self.builder.is_zero(counter), self.builder.word_type());
                    let [starts, ends] = [is_kept, is_first].map(|flag| self.builder.cast(LLVMZExt, flag, word));
                    let change = self.builder.binary(LLVMSub, starts, ends);
                    self.host.count_readers(&mut self.builder, change);
                }
                is_kept
            });
            record.pop_columns(&mut self.builder, self.host, last, is_kept)
        });
        let addresses = Addresses { subject: self.subject, control: self.control, id, ascending: false };
        // A fast version keeps adjoints in registers, where a replay would not find them.
        let may_be_fast = record.is_none_or(|record| !record.is_of_time_loop);
        let version =
            may_be_fast.then(|| FastVersion::plan(addresses, &self.lookup, &mut self.builder, record)).flatten();
        let is_long = self.subject.copies.blocks.contains(self.subject.loops.all[id].header);
        if let Some(columns) = columns.filter(|_| is_long || version.as_ref().is_some_and(|version| version.ascending))
        {
            columns.prefetch_earlier(&mut self.builder, self.host);
        }
        let Some(version) = version else { return self.start_iterations(id, last, columns, None) };
        if version.apart.is_empty() {
            return self.start_fast_version(id, last, columns, version);
        }
        let [test, fast, usual] = [(); 3].map(|()| self.builder.function.add_block());
        let fewest = self.builder.word(FEWEST_ITERATIONS - 1);
        let is_long = self.builder.compare_ints(LLVMIntUGE, last, fewest);
        self.builder.branch(is_long, test, usual);
        self.builder.block = test;
        let is_safe = Extent::are_apart(&version.apart, &mut self.builder, &mut self.lookup, id, last);
        self.builder.branch(is_safe, fast, usual);
        self.builder.block = fast;
        self.emit_in_new_blocks(id, |this| this.start_fast_version(id, last, columns, version));
        self.builder.block = usual;
        self.start_iterations(id, last, columns, None);
        self.builder.function.loop_hints.insert(self.heads[&id].block, LoopHint::Rare);
    }

    /// Emits a whole version of an innermost loop into new blocks, and leaves the usual ones for the plain version.
    fn emit_in_new_blocks(&mut self, id: Loop, start: impl FnOnce(&mut Self)) {
        let steps = self.control.steps_in(&self.subject.loops, id);
        let usual: Vec<(Block, Block)> = steps.clone().map(|step| (step.0, self.blocks[&step.0])).collect();
        self.blocks.extend(usual.iter().map(|entry| (entry.0, self.builder.function.add_block())));
        start(self);
        for (block, step) in steps {
            self.block(*block, step);
        }
        self.fast_versions.remove(&id);
        self.blocks.extend(usual);
    }

    fn start_fast_version(&mut self, id: Loop, last: Value, columns: Option<Columns>, mut version: FastVersion) {
        let chunk = (!version.privatized.is_empty()).then(|| {
            let in_use = version.privatized.test(&mut self.builder, &mut self.lookup, id, last);
            let (buffer, entry) = (self.private_buffer(), self.builder.block);
            self.builder.continue_in_new_block();
            let (block, first) = (self.builder.block, self.builder.phi(self.builder.word_type(), &[(entry, last)]));
            let last =
                version.privatized.start_chunk(&mut self.builder, &mut self.lookup, id, (buffer, &in_use), first);
            Chunk { block, first, last }
        });
        let is_parallel = version.parallel;
        self.fast_versions.insert(id, version);
        self.start_iterations(id, last, columns, chunk);
        if is_parallel {
            self.builder.function.loop_hints.insert(self.heads[&id].block, LoopHint::Parallel);
        }
    }

    fn private_buffer(&mut self) -> Value {
        *self.private_buffer.get_or_insert_with(|| {
            let context = self.builder.context();
            let op = Op::Alloca { ty: context.int(8), count: BUFFER_BYTES as u64, alignment: 64, zeroed: false };
            self.builder.value(op, &[], context.pointer(space::RAW))
        })
    }

    fn start_iterations(&mut self, id: Loop, last: Value, columns: Option<Columns>, chunk: Option<Chunk>) {
        let entry = self.builder.block;
        self.builder.continue_in_new_block();
        let remaining = self.builder.phi(self.builder.word_type(), &[(entry, chunk.map_or(last, |chunk| chunk.first))]);
        self.heads.insert(id, Head { block: self.builder.block, remaining, chunk });
        let flags = Flags { no_signed_wrap: true, no_unsigned_wrap: true, ..Flags::default() };
        let ascending = self.fast_versions.get(&id).is_some_and(|version| version.ascending);
        let counter = if ascending { self.builder.flagged(LLVMSub, flags, last, remaining) } else { remaining };
        self.lookup.available.insert(self.control.iterations[&id].counter, counter);
        if self.records.of(Some(id)).is_some_and(|record| record.is_of_time_loop) {
            self.host.refill_tape(&mut self.builder);
        }
        self.read_record(Some(id), columns.map(|columns| (columns, counter)));
        self.builder.jump(self.blocks[&self.subject.loops.all[id].latch]);
    }

    /// Ends the reversal of an iteration. `phis` are those of the loop's header, with their adjoints.
    pub(super) fn repeat(&mut self, id: Loop, phis: &[(Inst, Value)]) {
        let (data, head) = (&self.subject.loops.all[id], self.heads[&id]);
        if let Some(version) = self.fast_versions.get(&id) {
            version.gather.advance(&mut self.builder, &mut self.lookup, id, &version.privatized, head.remaining);
        }
        let zero = self.builder.word(0);
        self.loop_until(
            head.chunk.map_or(zero, |chunk| chunk.last),
            head.remaining,
            (head.block, head.remaining),
            id,
            phis,
        );
        if let Some(chunk) = head.chunk {
            self.fast_versions[&id].privatized.end_chunk(&mut self.builder, self.host, chunk.first, chunk.last);
            self.loop_until(zero, chunk.last, (chunk.block, chunk.first), id, phis);
        }
        if let Some(version) = self.fast_versions.get(&id) {
            version.gather.finish(&mut self.builder, &mut self.lookup, id);
        }
        self.transpose_phis(phis, data.preheader);
        self.builder.jump(self.blocks[&data.preheader]);
    }

    /// Emits a back edge to the block of `start`, whose phi gets `remaining - 1`, unless `remaining` is `end`. The
    /// builder goes on in the block after the loop.
    fn loop_until(&mut self, end: Value, remaining: Value, start: (Block, Value), id: Loop, phis: &[(Inst, Value)]) {
        let [again, done] = [(); 2].map(|()| self.builder.function.add_block());
        let is_done = self.builder.compare_ints(LLVMIntEQ, remaining, end);
        self.builder.branch(is_done, done, again);
        self.builder.block = again;
        self.transpose_phis(phis, self.subject.loops.all[id].latch);
        let (one, flags) = (self.builder.word(1), Flags { no_signed_wrap: true, ..Flags::default() });
        let fewer = self.builder.flagged(LLVMSub, flags, remaining, one);
        self.builder.function.add_incoming(start.1, again, fewer);
        self.builder.jump(start.0);
        self.builder.block = done;
    }
}
