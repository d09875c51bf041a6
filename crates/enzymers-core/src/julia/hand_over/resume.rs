//! The copy of a loop that starts from a [frame](super::frame), and the function through which the package calls it.
//!
//! ```text
//! function resume(bytes, objects)
//!         read the inputs, the phis and the slots
//! header: ... one iteration ...
//! latch:  count += 1
//!         if the loop is over:      write the outputs and the slots, and return the objects
//!         if count has come to stop: write the phis and the slots, and return the objects
//!         jump header
//! ```

use rustc_hash::FxHashMap;

use super::{
    frame::{COUNT, FramePart, HAS_ENDED, LoopFrame, STOP, access},
    live::{Live, LiveSlot, rematerialise},
    unseen::expose_effects,
};
use crate::{
    analysis::LoopData,
    facts::abi::{Symbol, space},
    ir::{Access, Block, Builder, Function, FunctionId, Inst, Marker, Meaning, Op, Value},
    julia::JuliaHost,
    llvm::{IntPredicate::LLVMIntSGE, Opcode::LLVMAdd},
};

/// The alignment of the copy of an argument, which is enough for any Julia type.
const ALIGNMENT: u32 = 64;

struct Copier<'a> {
    builder: Builder<'a>,
    source: &'a Function,
    values: FxHashMap<Value, Value>,
    blocks: FxHashMap<Block, Block>,
}

pub fn copy_loop(source: &Builder, data: &LoopData, live: &Live, frame: &LoopFrame) -> Function {
    let mut function = Function::new(format!("{}_resume", source.name));
    let [bytes, objects] =
        [source.context().pointer(space::RAW), source.object_type()].map(|ty| function.add_param(ty));
    let blocks = live.blocks.iter().chain(&live.landings).chain([&live.after]);
    let blocks = blocks.map(|&block| (block, function.add_block())).collect();
    let mut copier =
        Copier { builder: Builder::new(&mut function, source.module), source, values: FxHashMap::default(), blocks };
    for slot in &live.slots {
        copier.add_slot(slot);
    }
    let slots = copier.values.clone();
    let read = frame.read(&mut copier.builder, bytes, objects, |part| match part {
        FramePart::Output(_) => None,
        _ => Some(*slots.get(&part.value()).unwrap_or(&part.value())),
    });
    copier.values.extend(read.iter().filter(|it| matches!(it.0, FramePart::Input(_))).map(|it| (it.0.value(), it.1)));
    copier.builder.jump(copier.blocks[&data.header]);
    copier.copy_blocks(live);
    for landing in &live.landings {
        copier.rethrow_in(copier.blocks[landing]);
    }
    for (part, start) in read.into_iter().filter(|entry| matches!(entry.0, FramePart::Carried(_))) {
        copier.builder.function.add_incoming(copier.values[&part.value()], Function::ENTRY, start);
    }

    let pause = copier.count_iterations(data, bytes);
    for (block, has_ended) in [(pause, false), (copier.blocks[&live.after], true)] {
        let mut value_of = |part: FramePart| match part {
            FramePart::Carried(phi) if !has_ended => {
                Some(copier.value(source.definition(phi)?.incoming_from(data.latch)?))
            }
            FramePart::Carried(_) => None,
            FramePart::Output(_) if !has_ended => None,
            // The bytes of an input are still in the frame.
            FramePart::Input(value) if !source.is_object(value) => None,
            _ => Some(copier.value(part.value())),
        };
        let values: Vec<Option<Value>> = frame.parts().map(&mut value_of).collect();
        let (builder, mut values) = (&mut copier.builder, values.into_iter());
        builder.block = block;
        let (address, flag) = (builder.field(bytes, HAS_ENDED), builder.word(has_ended.into()));
        builder.store(flag, address, access());
        let objects = frame.write(builder, bytes, |_, _| values.next().flatten());
        builder.ret(&[objects]);
    }
    function
}

impl Copier<'_> {
    /// A value from before the loop is computed on entry.
    fn value(&mut self, value: Value) -> Value {
        let (source, values) = (Some(self.source), &mut self.values);
        self.builder.within(Function::ENTRY, |builder| rematerialise(builder, source, values, value, &|_, _| false))
    }

    fn add_slot(&mut self, slot: &LiveSlot) {
        let (context, builder) = (self.builder.context(), &mut self.builder);
        let (ty, count, alignment) = match self.source.definition(slot.pointer).map(|data| &data.op) {
            Some(&Op::Alloca { ty, count, alignment, .. }) => (ty, count, alignment),
            _ if slot.leaves.is_some() => (builder.object_type().array(slot.size / 8), 1, 8),
            _ => (context.int(8).array(slot.size), 1, ALIGNMENT),
        };
        let copy = builder.value(Op::Alloca { ty, count, alignment, zeroed: true }, &[], context.pointer(space::RAW));
        let address_space = self.source.address_space(slot.pointer).unwrap_or(space::RAW);
        self.values.insert(slot.pointer, builder.in_space(copy, address_space));
    }

    fn copy_blocks(&mut self, live: &Live) {
        let (source, mut copies) = (self.source, Vec::<Inst>::new());
        for data in live.blocks.iter().flat_map(|&block| &source.blocks[block]).map(|&inst| &source[inst]) {
            // The frame keeps alive what a `GC.@preserve` around the loop does.
            if data.op.meaning() == Some(&Meaning::EndPreserve) && !self.values.contains_key(&data.args[0]) {
                continue;
            }
            let (mut op, mut args) = (data.op.clone(), data.args.clone());
            for target in op.targets_mut() {
                *target = self.blocks[target];
            }
            if let Op::Phi(from) = &mut op {
                let edges = data.incoming().filter(|edge| edge.0 != live.after);
                (*from, args) = edges.filter_map(|(block, value)| Some((*self.blocks.get(&block)?, value))).unzip();
            }
            (self.builder.block, self.builder.origin) = (self.blocks[&data.block], data.origin);
            let types: Vec<_> = data.results.iter().map(|&result| source.ty(result)).collect();
            let copy = self.builder.inst(op, &args, &types);
            self.values.extend(data.results.iter().copied().zip(self.builder[copy].results.clone()));
            copies.push(copy);
        }
        self.builder.origin = None;
        for copy in copies {
            self.builder.function[copy].args =
                self.builder[copy].args.clone().into_iter().map(|it| self.value(it)).collect();
        }
        let hints = source.loop_hints.iter().filter_map(|(block, &hint)| Some((*self.blocks.get(block)?, hint)));
        self.builder.function.loop_hints.extend(hints);
    }

    /// The exception then reaches the real handler around the hand-over, which runs any `finally` block.
    fn rethrow_in(&mut self, block: Block) {
        let (void, builder) = (self.builder.context().void(), &mut self.builder);
        builder.block = block;
        builder.marker(Marker::Caught, void, &[]);
        builder.call_runtime(Symbol::Rethrow, void, &[]);
        builder.inst(Op::Unreachable, &[], &[]);
    }

    /// Counts in the frame, where the package may also lower `stop` while an iteration runs. Returns the empty block
    /// in which the loop pauses.
    fn count_iterations(&mut self, data: &LoopData, bytes: Value) -> Block {
        let (builder, header, latch) = (&mut self.builder, self.blocks[&data.header], self.blocks[&data.latch]);
        let (word, volatile) = (builder.word_type(), Access { volatile: true, ..access() });
        builder.block = latch;
        let [count, stop] = [COUNT, STOP].map(|offset| builder.field(bytes, offset));
        let before = builder.load(word, count, volatile);
        let now = builder.with_constant(LLVMAdd, before, 1);
        builder.store(now, count, volatile);
        let [check, pause] = [(); 2].map(|()| builder.function.add_block());
        builder.function.retarget(latch, header, check);
        builder.function.rename_predecessor(header, latch, check);
        builder.block = check;
        let stop = builder.load(word, stop, volatile);
        let pauses = builder.compare_ints(LLVMIntSGE, now, stop);
        builder.branch(pauses, pause, header);
        pause
    }
}

/// Adds the entry of the second module, if any loop can be handed over. It takes a loop's number and a frame, and then
/// the object table and the tape, which linking appends.
pub fn add_entry(host: &mut JuliaHost) -> Option<FunctionId> {
    host.resumable.first()?;
    let mut function = Function::inlined("resume");
    let builder = &mut Builder::new(&mut function, host.module);
    let object = builder.object_type();
    let [number, bytes, objects] =
        [builder.word_type(), builder.context().pointer(space::RAW), object].map(|ty| builder.function.add_param(ty));
    for ambient in [Op::ObjectTable, Op::Tape] {
        builder.value(ambient, &[], object);
    }
    let blocks: Vec<Block> = host.resumable.iter().map(|_| builder.function.add_block()).collect();
    builder.dispatch(number, &blocks);
    for (&copy, block) in host.resumable.iter().zip(blocks) {
        builder.block = block;
        let results = builder.call(copy, &[bytes, objects], &[object]);
        builder.ret(&results);
    }
    let entry = host.program.push(function);
    expose_effects(host, entry);
    Some(entry)
}
