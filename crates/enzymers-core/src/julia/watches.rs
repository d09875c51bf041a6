//! Turns the [watches](Watch) on poles into code.
//!
//! The package keeps a float for each [`Event`] of a call, which is zero until that event has happened and then a
//! marked NaN. A watch that reports calls the package the first time. One that marks selects that float:
//!
//! ```text
//! u = watch.pole t, c          =>      if c and t != 0 and events.pole == 0: note(pole);  u = t
//! u = watch.absorber t, c      =>      u = select(c and t == 0, events.pole, t)
//! ```
//!
//! A loop without calls must still be vectorised. It reads the events before it starts, and reports as it ends. If it
//! has then missed a mark that it has caused itself, it reports both events, and the package throws at once.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{JuliaHost, Request, tape};
use crate::{
    Frame, Refusal,
    analysis::{Loop, Loops},
    derive::{call_helper, tape::rarely},
    ir::{Access, AliasClass, Block, Builder, Cfg, Function, Inst, Math, Meaning, Op, Value, Watch},
    llvm::{FloatPredicate::*, Opcode::*},
};

/// The NaN that the package knows as the mark of a lost slope.
const MARK: f64 = f64::from_bits(0x7fff_e000_0000_0000);

/// The fields of the package's `PoleEvents`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Event {
    /// A tangent has gone into a pole.
    Pole,
    /// An adjoint has gone into an absorber.
    Absorber,
    /// A derivative has been marked without either.
    Loss,
    /// The forward sweep has passed a pole, so reverse rules must be searched for its infinity.
    Infinity,
}

impl Event {
    /// What a watch reports, and the event that it waits for in place of reporting at once.
    fn of(watch: Watch) -> (Self, Option<Self>) {
        match watch {
            Watch::Pole => (Self::Pole, None),
            Watch::Absorber => (Self::Absorber, Some(Self::Pole)),
            Watch::PoleAdjoint => (Self::Pole, Some(Self::Absorber)),
            Watch::AbsorberAdjoint | Watch::Unseen => (Self::Absorber, None),
            Watch::Loss => (Self::Loss, None),
        }
    }

    fn load(self, builder: &mut Builder) -> Value {
        let events = tape::pole_events(builder);
        let address = builder.field(events, 8 * self as u64);
        builder.load(builder.context().double(), address, Access::new(AliasClass::TapeState, 8))
    }
}

/// A watch in a loop without calls, and the stack slot that says whether it has anything to report.
struct Deferred {
    event: Event,
    awaited: Option<Event>,
    frames: Rc<[Frame]>,
    slot: Value,
}

fn slot_access() -> Access {
    Access::new(AliasClass::Stack, 1)
}

fn any(builder: &mut Builder, condition: Value) -> Value {
    match builder.ty(condition).vector_length() {
        Some(_) => builder.intrinsic("llvm.vector.reduce.or", &[builder.ty(condition)], &[condition])[0],
        None => condition,
    }
}

fn report_if(host: &mut JuliaHost, builder: &mut Builder, condition: Value, event: Event, frames: &[Frame]) {
    let error = host.object(builder, Request::Error(Refusal::LostPole), frames.to_vec());
    let name = ["note_pole!", "note_absorber!", "note_loss!", "note_infinity!"][event as usize];
    call_helper(host, builder, Function::inlined(name), &[condition, error], |host, builder, params| {
        let condition = rarely(builder, params[0]);
        builder.when(condition, |builder| {
            let mark = event.load(builder);
            let is_first = builder.is_zero(mark);
            builder.when(is_first, |builder| {
                let tape = crate::derive::tape::tape(builder);
                host.call(builder, name, &[tape, params[1]]);
            });
        });
        builder.ret(&[]);
    });
}

/// The innermost loop of a block, if no call keeps LLVM from vectorising it.
fn plain_loop(function: &Function, loops: &Loops, block: Block) -> Option<Loop> {
    let is_call = |&inst: &Inst| {
        Math::is_julia_call(function, &function[inst])
            || matches!(function[inst].op.meaning(), Some(Meaning::Defined | Meaning::Boxed))
    };
    let is_plain = |&id: &Loop| {
        let mut blocks = loops.all[id].blocks.iter();
        blocks.all(|&block| loops.of_block[block] == Some(id) && !function.blocks[block].iter().any(is_call))
    };
    loops.of_block[block].filter(is_plain)
}

pub fn expand(host: &mut JuliaHost, function: &mut Function) {
    let is_watch = |&inst: &Inst| matches!(function[inst].op, Op::Watch(..) | Op::NotePole);
    let has_watch = |block: &Block| function.blocks[*block].iter().any(is_watch);
    let blocks: Vec<Block> = function.blocks.keys().filter(has_watch).collect();
    if blocks.is_empty() {
        return;
    }
    let cfg = Cfg::new(function);
    let loops = Loops::find(&cfg);
    let loop_of = |&block: &Block| Some((block, plain_loop(function, loops.as_ref()?, block)?));
    let plain: FxHashMap<Block, Loop> = blocks.iter().filter_map(loop_of).collect();
    let mut deferred: std::collections::BTreeMap<Loop, Vec<Deferred>> = Default::default();
    function.rewrite(host.module, blocks, |builder, inst| {
        let data = builder[inst].clone();
        let scope = plain.get(&data.block).zip(loops.as_ref());
        let mut report = |builder: &mut Builder, applies, (event, awaited): (Event, Option<Event>), frames: Rc<[_]>| {
            let applies = any(builder, applies);
            if let Some((&id, _)) = scope {
                let slot = builder.alloca(builder.ty(applies), true);
                let before = builder.load(builder.ty(applies), slot, slot_access());
                let after = builder.binary(LLVMOr, before, applies);
                builder.store(after, slot, slot_access());
                deferred.entry(id).or_default().push(Deferred { event, awaited, frames, slot });
            } else if awaited.is_none() {
                report_if(host, builder, applies, event, &frames);
            }
        };
        if matches!(data.op, Op::NotePole) {
            report(builder, data.args[0], (Event::Infinity, None), Rc::default());
            return Some(Default::default());
        }
        let Op::Watch(watch, frames) = data.op else { return None };
        let (tangent, ty, (event, awaited)) = (data.args[0], builder.ty(data.args[0]), Event::of(watch));
        let zero = builder.zero(ty);
        let predicate = if awaited.is_some() || watch == Watch::Unseen { LLVMRealOEQ } else { LLVMRealUNE };
        let is_due = builder.compare_floats(predicate, tangent, zero);
        let mut applies = builder.binary(LLVMAnd, data.args[1], is_due);
        let result = if let Some(awaited) = awaited {
            let home = scope.map_or(data.block, |(&id, loops)| loops.all[id].preheader);
            let mark = builder.within(home, |builder| {
                let mark = awaited.load(builder);
                builder.cast(LLVMFPTrunc, mark, ty.scalar())
            });
            let marks = ty.vector_length().map_or(mark, |length| builder.splat(mark, length));
            let (result, is_missing) = (builder.select(applies, marks, tangent), builder.is_zero(marks));
            applies = builder.binary(LLVMAnd, applies, is_missing);
            result
        } else if watch == Watch::Loss {
            let mark = builder.float(ty, MARK);
            builder.select(applies, mark, tangent)
        } else {
            tangent
        };
        report(builder, applies, (event, awaited), frames);
        Some([result].into_iter().collect())
    });
    let builder = &mut Builder::new(function, host.module);
    for (id, watches) in deferred {
        let loops = loops.as_ref().expect("the loops that were found");
        let exits = loops.all[id].blocks.iter().flat_map(|&block| builder.successors(block));
        for exit in exits.filter(|&exit| cfg.can_return(exit) && !loops.contains(id, exit)).collect::<Vec<_>>() {
            let phis = builder.phis(exit).len();
            let rest = builder.function.blocks[exit].split_off(phis);
            builder.block = exit;
            report_deferred(host, builder, &watches);
            builder.function.blocks[exit].extend(rest);
        }
    }
}

fn report_deferred(host: &mut JuliaHost, builder: &mut Builder, watches: &[Deferred]) {
    let (reporting, marking): (Vec<_>, Vec<_>) = watches.iter().partition(|one| one.awaited.is_none());
    for &&Deferred { event, awaited, ref frames, slot } in reporting.iter().chain(&marking) {
        let never = builder.zero(builder.context().int(1));
        if awaited.is_some() && !reporting.iter().any(|other| Some(other.event) == awaited) {
            continue;
        }
        let mut applies = builder.load(builder.ty(never), slot, slot_access());
        builder.store(never, slot, slot_access());
        if let Some(awaited) = awaited {
            let mark = awaited.load(builder);
            let has_happened = builder.compare_floats(LLVMRealUNO, mark, mark);
            applies = builder.binary(LLVMAnd, applies, has_happened);
        }
        report_if(host, builder, applies, event, frames);
    }
}
