//! Lets the package take over a [time loop](crate::derive::Host::allow_checkpoints) whose tape grows too large. `checkpoints/hand_over.jl` is the
//! other half.
//!
//! The package raises the tape's *level* each time that the tape has taken another part of the room that is left. A
//! loop that has seen a few levels go by packs all that it needs into a [frame], and leaves the rest of its
//! iterations to the package:
//!
//! ```text
//!         due = level + 3                        due = level + 3
//! header: u = phi [u0, next]             header: u = phi [u0, next]
//!         next = step(u, c)                      next = step(u, c)
//! latch:  branch again, header, after    latch:  branch again, check, after
//!                                 =>     check:  branch level > due, hand over, header
//!                                    hand over:  last = site(tape, frame of c and next); jump after
//! after:  r = phi [next]                 after:  r = phi [next, last]
//! ```
//!
//! The package runs those iterations, and any replays of them, through a [copy of the loop](resume) that takes a frame.
//! The copy comes from the finished forward sweep, so it pushes the records that the reverse sweep pops. All copies go
//! into a second module, which Julia compiles only if a loop is handed over.

mod frame;
mod live;
mod resume;
mod unseen;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

pub(crate) use self::resume::add_entry as add_resume_entry;
use self::{
    frame::{FramePart, LoopFrame},
    live::{Live, rematerialise},
};
use super::{JuliaHost, Request, tape as julia_tape};
use crate::{
    analysis::{LoopData, Loops},
    derive::{Marks, tape::rarely, tape::tape},
    facts::abi::{Symbol, space},
    ir::{Block, Builder, Cfg, Function, Inst, Meaning, Op, Value},
    llvm::{IntPredicate::LLVMIntSGT, Opcode::LLVMAdd},
};

/// A loop is handed over when the level has risen by more than this since the loop began.
const LEVELS: i64 = 3;
/// How many of a loop's blocks are asked for their source lines.
const LOCATED_BLOCKS: usize = 32;

/// What the package knows about a loop's frame.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct LoopSite {
    /// Selects the loop's copy in the second module.
    pub number: usize,
    pub size: usize,
    /// The frame's first bytes, up to here, are numbers that each replay must reproduce.
    pub checked: usize,
    /// The offsets of the raw pointers through which the loop may reach floats.
    pub pointers: Vec<usize>,
    /// For each of the frame's objects, whether its floats are adjoints.
    pub is_shadow: Vec<bool>,
    /// The objects that may be left over from an earlier iteration, so that replays are not compared by them.
    pub unchecked: Vec<usize>,
}

/// Zeroes each new `Memory` of the program while a loop is checkpointed. Elements that the program never sets, such as
/// the corners of a grid, would otherwise differ between replays.
pub fn clear_new_memory(host: &JuliaHost, sweep: &mut Function, marks: &Marks) {
    sweep.rewrite(host.module, sweep.blocks.keys(), |builder, inst| {
        let data = &builder[inst];
        if data.op.meaning() != Some(&Meaning::AllocateMemory) || marks.to_adjoints.contains(data.result()) {
            return None;
        }
        let (memory, size) = (data.result(), data.args[1]);
        builder.place(inst);
        let (is_wanted, none) = (julia_tape::clears_memory(builder), builder.word(0));
        let bytes = builder.select(is_wanted, size, none);
        builder.clear_new_memory(memory, bytes);
        Some([memory].into_iter().collect())
    });
}

/// Adds the hand-over to each loop whose live values can all be put into a frame.
pub fn allow_checkpoints(host: &mut JuliaHost, sweep: &mut Function, headers: &[Block], mut marks: Marks) {
    let builder = &mut Builder::new(sweep, host.module);
    // The loops share one stack slot for their frames' bytes, since the package copies those at once.
    let (ty, raw) = (builder.word_type(), builder.context().pointer(space::RAW));
    let bytes = builder.value(Op::Alloca { ty, count: 0, alignment: 8, zeroed: false }, &[], raw);
    for &header in headers {
        let cfg = Cfg::new(builder);
        let Some(loops) = Loops::find(&cfg) else { return };
        let Some(data) = loops.with_header(header).map(|id| &loops.all[id]) else { continue };
        mark_derived_pointers(builder, &mut marks.to_adjoints);
        let Some(live) = Live::find(builder, &cfg, data, &marks, bytes) else { continue };
        let frame = LoopFrame::lay_out(builder, &live, &marks);
        let site = frame.site(host.resumable.len());
        let copy = resume::copy_loop(builder, data, &live, &frame);
        let copy = host.program.push(copy);
        host.resumable.push(copy);
        for slot in live.slots.iter().map(|slot| slot.pointer).chain([bytes]) {
            let inst = builder.defining_inst(slot);
            if let Some(Op::Alloca { count, zeroed, .. }) = inst.map(|inst| &mut builder.function[inst].op) {
                // The frame must not get an undefined object from a slot.
                *zeroed |= frame.has_objects_of(slot);
                *count = if slot == bytes { site.size.div_ceil(8).max(*count as usize) as u64 } else { *count };
            }
        }
        let frames = [source_position(builder, data), host.callers.clone()].concat();
        builder.origin = builder.terminator(data.latch).and_then(|last| builder[last].origin);
        let (back, hand_over) = add_check(builder, data);
        builder.block = hand_over;
        let site = host.object(builder, Request::Loop(site), frames);
        let outputs = call_site(builder, site, bytes, &frame, back);
        join_outputs(builder, data, &live, outputs);
    }
}

/// Adds the pointers that are derived from those `to_adjoints`, such as the phis after an earlier hand-over. The package
/// takes any other pointer for a part of the loop's state, so a replay would reset its adjoints.
fn mark_derived_pointers(sweep: &Function, to_adjoints: &mut EntitySet<Value>) {
    let mut derived = FxHashMap::<Value, Vec<Value>>::default();
    for data in sweep.all_insts().map(|inst| &sweep[inst]) {
        let derives = matches!(data.op, Op::Phi(_) | Op::Select(_) | Op::Cast(_) | Op::Offset { .. } | Op::Load(_));
        if derives && sweep.ty(data.result()).is_pointer() {
            for &arg in data.args.iter().filter(|&&arg| sweep.as_constant(arg).is_none()) {
                derived.entry(arg).or_default().push(data.result());
            }
        }
    }
    let mut pending: Vec<Value> = derived.keys().copied().filter(|&value| to_adjoints.contains(value)).collect();
    while let Some(value) = pending.pop() {
        pending.extend(derived.remove(&value).into_iter().flatten().filter(|&user| to_adjoints.insert(user)));
    }
}

/// Tests the level on the back edge. Returns the new latch, and an empty one for the hand-over.
fn add_check(builder: &mut Builder, data: &LoopData) -> (Block, Block) {
    let due = builder.within(data.preheader, |builder| {
        let level = julia_tape::level(builder);
        builder.with_constant(LLVMAdd, level, LEVELS)
    });
    let [check, hand_over, back] = [(); 3].map(|()| builder.function.add_block());
    builder.function.retarget(data.latch, data.header, check);
    builder.function.rename_predecessor(data.header, data.latch, back);
    builder.within(back, |builder| builder.jump(data.header));
    builder.block = check;
    let level = julia_tape::level(builder);
    let is_due = builder.compare_ints(LLVMIntSGT, level, due);
    let is_due = rarely(builder, is_due);
    builder.branch(is_due, hand_over, back);
    (back, hand_over)
}

/// Hands the frame to the package, and returns the values with which the loop has ended. `back` is the block from which
/// the header's phis get their next values.
fn call_site(
    builder: &mut Builder,
    site: Value,
    bytes: Value,
    frame: &LoopFrame,
    back: Block,
) -> FxHashMap<Value, Value> {
    let objects = frame.write(builder, bytes, |builder, part| match part {
        FramePart::Carried(phi) => builder.definition(phi)?.incoming_from(back),
        FramePart::Output(_) => None,
        _ => Some(part.value()),
    });
    julia_tape::set_frame(builder, bytes);
    let tape = tape(builder);
    let objects = builder.call_boxed(Symbol::ApplyGeneric, site, &[tape, objects]);
    let read = frame.read(builder, bytes, objects, |part| match part {
        FramePart::Output(value) => Some(value),
        FramePart::Leaf { slot, .. } | FramePart::Bytes { slot, .. } => frame.is_copied_back(slot).then_some(slot),
        _ => None,
    });
    read.into_iter().map(|(part, value)| (part.value(), value)).collect()
}

/// Goes on after the loop, where the loop's values are now those of either way out.
fn join_outputs(builder: &mut Builder, data: &LoopData, live: &Live, mut outputs: FxHashMap<Value, Value>) {
    let (hand_over, mut joined) = (builder.block, FxHashMap::default());
    let mut handed_back = |builder: &mut Builder, value| {
        rematerialise(builder, None, &mut outputs, value, &|builder, value| !live.contains(builder.block_of(value)))
    };
    for phi in builder.phis(live.after) {
        let value = handed_back(builder, builder[phi].args[0]);
        builder.function.add_incoming(builder[phi].result(), hand_over, value);
    }
    for &(user, position) in &live.later_uses {
        let value = builder[user].args[position];
        builder.function[user].args[position] = *joined.entry(value).or_insert_with(|| {
            let incoming = [(data.latch, value), (hand_over, handed_back(builder, value))];
            builder.within(live.after, |builder| builder.phi(builder.ty(value), &incoming))
        });
    }
    builder.jump(live.after);
}

/// The calls that all of a loop's code has been inlined through, and in the innermost of them the first line of its
/// branches.
fn source_position(function: &Function, data: &LoopData) -> Vec<crate::Frame> {
    let frames_of = |inst: &Inst| Some(function[*inst].origin?.location()?.frames());
    let blocks = data.blocks.iter().step_by(data.blocks.len().div_ceil(LOCATED_BLOCKS)).chain([&data.latch]);
    // Other instructions than branches may have been moved here from elsewhere.
    let ends = blocks.map(|&block| frames_of(function.blocks[block].last()?));
    let common = ends.flatten().filter(|frames| frames.iter().all(|frame| frame.line > 0)).reduce(|one, other| {
        let mut shared = Vec::new();
        for (one, other) in one.into_iter().rev().zip(other.into_iter().rev()) {
            if (&one.function, &one.file) != (&other.function, &other.file) {
                break;
            }
            shared.insert(0, crate::Frame { line: one.line.min(other.line), ..one });
            if one.line != other.line {
                break;
            }
        }
        shared
    });
    common.unwrap_or_default()
}
