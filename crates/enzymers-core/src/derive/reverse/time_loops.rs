//! Finds the loops that the host may checkpoint while they run.
//!
//! A *time loop* pushes on the tape in each iteration, and carries a state from one iteration to the next. Its tape can
//! then grow far beyond the memory that the program uses. A loop that only maps or sums an array is not one.
//!
//! ```text
//! for t in 1:n             a time loop: it reads the memory that it writes
//!     for i in 2:m-1       not one: its records are columns, and its addresses move on
//!         u[i] = f(u[i], c[i])
//! ```
//!
//! Leaving a loop out is always correct, and saves the compile time of its [hand-over](crate::derive::Host::allow_checkpoints).
//!
//! # Invariant
//!
//! Each iteration of a time loop pushes at least one word. So if the tape is empty where the reverse sweep starts an
//! iteration, the host has dropped that iteration's records, and [must bring them back](crate::derive::Host::refill_tape).

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use super::{Subject, control::Control, record::Records};
use crate::{
    analysis::{Loop, constant_trip_count},
    ir::{AliasClass, Block, Function, Inst, Meaning, Op, Value},
    llvm::Opcode::{LLVMFAdd, LLVMFSub},
};

/// Checkpoints gain too little for a loop that is known to have no more iterations, such as one over dimensions.
const FEW_ITERATIONS: usize = 4;
/// A loop gives up its columns only if it tapes this many values, so that a push is a small part of an iteration.
const LEAST_WITHOUT_COLUMNS: usize = 6;

/// The headers of the time loops of the function, inner ones first. Changes their records to keep the invariant.
pub fn choose(subject: &Subject, control: &Control, records: &mut Records) -> Vec<Block> {
    let (function, loops) = (subject.function(), &subject.loops);
    let mut chosen = Vec::new();
    for (id, data) in loops.all.iter().rev().filter(|entry| control.iterations.contains_key(&entry.0)) {
        let record = records.of(Some(id));
        let is_time_loop = match record.filter(|record| record.in_columns) {
            Some(record) if record.keeps_objects() => record.may_leave_columns(0) && carries_state(subject, id),
            Some(record) => record.may_leave_columns(LEAST_WITHOUT_COLUMNS) && has_scalar_state(subject, id),
            None => {
                let has_records = data.blocks.iter().any(|&block| records.of(loops.of_block[block]).is_some());
                subject.calls_pushing(&data.blocks) || has_records && carries_state(subject, id)
            }
        };
        // A loop that makes calls is not vectorised, whatever its mark says.
        let is_simd = function.terminator(data.latch).is_some_and(|last| function[last].op.is_simd_back_edge())
            && !subject.calls_pushing(&data.blocks);
        // A nest finds its copies by their positions, so it must not change stacks. A long one runs without copies.
        let has_copies = subject.copies.blocks.contains(data.header);
        if is_time_loop && !is_simd && !has_copies && constant_trip_count(function, loops, id, FEW_ITERATIONS).is_none()
        {
            records.push_in_each_iteration(id);
            chosen.push(data.header);
        }
    }
    chosen
}

fn insts<'a>(subject: &'a Subject, id: Loop) -> impl Iterator<Item = Inst> + 'a {
    subject.loops.all[id].blocks.iter().flat_map(|&block| &subject.function().blocks[block]).copied()
}

/// The addresses of the loop's loads from shadows, or those of its writes to them.
fn shadow_addresses<'a>(subject: &'a Subject, id: Loop, of_loads: bool) -> impl Iterator<Item = Value> + 'a {
    insts(subject, id).map(|inst| &subject.function()[inst]).filter_map(move |data| match data.op {
        Op::Load(access) if of_loads && access.class == AliasClass::Shadow => Some(data.args[0]),
        Op::Store(access) | Op::AddTo(access) if !of_loads && access.class == AliasClass::Shadow => Some(data.args[1]),
        _ => None,
    })
}

fn carries_state(subject: &Subject, id: Loop) -> bool {
    let function = subject.function();
    let written: FxHashSet<Value> = shadow_addresses(subject, id, false).map(|it| owner(function, it)).collect();
    let mut phis = function.phis(subject.loops.all[id].header).into_iter().map(|phi| function[phi].result());
    phis.any(|phi| function.is_object(phi) && subject.linearized.shadows.contains(phi))
        || shadow_addresses(subject, id, true).any(|address| written.contains(&owner(function, address)))
        || subject.has_calls(&subject.loops.all[id].blocks)
        || has_recurrence(subject, id)
}

/// Whether the loop has a state in variables or at fixed addresses, as the steps of a small system do.
fn has_scalar_state(subject: &Subject, id: Loop) -> bool {
    let is_fixed = |address: &Value| !subject.loops.contains(id, subject.function().block_of(*address));
    let written: FxHashSet<Value> = shadow_addresses(subject, id, false).filter(is_fixed).collect();
    shadow_addresses(subject, id, true).any(|address| written.contains(&address)) || has_recurrence(subject, id)
}

/// Whether a tangent from one iteration is used in the next, other than as a running sum.
fn has_recurrence(subject: &Subject, id: Loop) -> bool {
    let (function, loops) = (subject.function(), &subject.loops);
    let mut carried = EntitySet::new();
    for inst in subject.cfg.returning_insts(function).filter(|&inst| loops.contains(id, function[inst].block)) {
        let data = &function[inst];
        let starts = matches!(data.op, Op::Phi(_)) && data.block == loops.all[id].header && subject.is_linear(inst);
        if starts || data.args.iter().any(|&arg| carried.contains(arg)) {
            if !matches!(data.op, Op::Phi(_) | Op::Select(_) | Op::Binary(LLVMFAdd | LLVMFSub, _)) {
                return true;
            }
            carried.insert(data.result());
        }
    }
    false
}

/// The first object of the chain of loads that leads to an address.
fn owner(function: &Function, mut address: Value) -> Value {
    loop {
        address = function.base_pointer(address);
        match function.definition(address) {
            Some(data) if matches!(data.op, Op::Load(_)) || data.op.meaning() == Some(&Meaning::Loaded) => {
                address = data.args[0];
            }
            _ => return address,
        }
    }
}
