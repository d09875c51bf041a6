//! The reversal of a loop: its usual version, and the faster one that a [`Shortcut`] describes.

use super::{
    super::{
        affine::{Addresses, Extent},
        detour::BUFFER_BYTES,
        record::Columns,
        shortcut::Shortcut,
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

/// A stretch of iterations, by the values of `remaining` in its first and last.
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
            let is_kept = record.repeating_loop(&self.subject.loops, id).map(|outer| {
                let outer = self.control.iterations[&outer];
                let (counter, last) = (self.get(outer.counter), self.get(outer.last));
                self.builder.compare_ints(LLVMIntEQ, counter, last)
            });
            record.pop_columns(&mut self.builder, self.host, last, is_kept)
        });
        let addresses = Addresses { subject: self.subject, control: self.control, id, ascending: false };
        let Some(shortcut) = Shortcut::plan(addresses, &self.lookup, &mut self.builder, record) else {
            return self.start_iterations(id, last, columns, None);
        };
        if let Some(columns) = columns.filter(|_| shortcut.ascending) {
            columns.prefetch_earlier(&mut self.builder, self.host);
        }
        if shortcut.apart.is_empty() {
            return self.start_shortcut(id, last, columns, shortcut);
        }
        let [test, fast, usual] = [(); 3].map(|()| self.builder.function.add_block());
        let fewest = self.builder.word(FEWEST_ITERATIONS - 1);
        let is_long = self.builder.compare_ints(LLVMIntUGE, last, fewest);
        self.builder.branch(is_long, test, usual);
        self.builder.block = test;
        let is_safe = Extent::are_apart(&shortcut.apart, &mut self.builder, &mut self.lookup, id, last);
        self.builder.branch(is_safe, fast, usual);
        self.builder.block = fast;
        self.in_blocks_of_its_own(id, |this| this.start_shortcut(id, last, columns, shortcut));
        self.builder.block = usual;
        self.start_iterations(id, last, columns, None);
        self.builder.function.loop_hints.insert(self.heads[&id].block, LoopHint::Rare);
    }

    /// Builds a whole version of an innermost loop.
    fn in_blocks_of_its_own(&mut self, id: Loop, start: impl FnOnce(&mut Self)) {
        let steps = self.control.steps_in(&self.subject.loops, id);
        let usual: Vec<(Block, Block)> = steps.clone().map(|step| (step.0, self.blocks[&step.0])).collect();
        self.blocks.extend(usual.iter().map(|entry| (entry.0, self.builder.function.add_block())));
        start(self);
        steps.for_each(|(block, step)| self.block(*block, step));
        self.shortcuts.remove(&id);
        self.blocks.extend(usual);
    }

    fn start_shortcut(&mut self, id: Loop, last: Value, columns: Option<Columns>, mut shortcut: Shortcut) {
        let chunk = (!shortcut.detours.is_empty()).then(|| {
            let taken = shortcut.detours.test(&mut self.builder, &mut self.lookup, id, last);
            let (buffer, entry) = (self.detour_buffer(), self.builder.block);
            self.builder.continue_in_new_block();
            let (block, first) = (self.builder.block, self.builder.phi(self.builder.word_type(), &[(entry, last)]));
            let last = shortcut.detours.start_chunk(&mut self.builder, &mut self.lookup, id, (buffer, &taken), first);
            Chunk { block, first, last }
        });
        let is_parallel = shortcut.parallel;
        self.shortcuts.insert(id, shortcut);
        self.start_iterations(id, last, columns, chunk);
        if is_parallel {
            self.builder.function.loop_hints.insert(self.heads[&id].block, LoopHint::Parallel);
        }
    }

    fn detour_buffer(&mut self) -> Value {
        *self.detour_buffer.get_or_insert_with(|| {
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
        let ascending = self.shortcuts.get(&id).is_some_and(|shortcut| shortcut.ascending);
        let counter = if ascending { self.builder.flagged(LLVMSub, flags, last, remaining) } else { remaining };
        self.lookup.available.insert(self.control.iterations[&id].counter, counter);
        self.read_record(Some(id), columns.map(|columns| (columns, counter)));
        self.builder.jump(self.blocks[&self.subject.loops.all[id].latch]);
    }

    /// Ends the reversal of an iteration. `phis` are those of the loop's header, with their adjoints.
    pub(super) fn repeat(&mut self, id: Loop, phis: &[(Inst, Value)]) {
        let (data, head) = (&self.subject.loops.all[id], self.heads[&id]);
        if let Some(shortcut) = self.shortcuts.get(&id) {
            shortcut.gather.advance(&mut self.builder, &mut self.lookup, id, &shortcut.detours, head.remaining);
        }
        let zero = self.builder.word(0);
        self.go_on_until(
            head.chunk.map_or(zero, |chunk| chunk.last),
            head.remaining,
            (head.block, head.remaining),
            id,
            phis,
        );
        if let Some(chunk) = head.chunk {
            self.shortcuts[&id].detours.end_chunk(&mut self.builder, self.host, chunk.first, chunk.last);
            self.go_on_until(zero, chunk.last, (chunk.block, chunk.first), id, phis);
        }
        if let Some(shortcut) = self.shortcuts.get(&id) {
            shortcut.gather.finish(&mut self.builder, &mut self.lookup, id);
        }
        self.hand_over(phis, data.preheader);
        self.builder.jump(self.blocks[&data.preheader]);
    }

    /// Unless `remaining` is `end`, goes back to `start` with one less for its phi. Continues in a new block.
    fn go_on_until(&mut self, end: Value, remaining: Value, start: (Block, Value), id: Loop, phis: &[(Inst, Value)]) {
        let [again, done] = [(); 2].map(|()| self.builder.function.add_block());
        let is_done = self.builder.compare_ints(LLVMIntEQ, remaining, end);
        self.builder.branch(is_done, done, again);
        self.builder.block = again;
        self.hand_over(phis, self.subject.loops.all[id].latch);
        let (one, flags) = (self.builder.word(1), Flags { no_signed_wrap: true, ..Flags::default() });
        let fewer = self.builder.flagged(LLVMSub, flags, remaining, one);
        self.builder.function.add_incoming(start.1, again, fewer);
        self.builder.jump(start.0);
        self.builder.block = done;
    }
}
