//! Copies whole arrays to the tape before a loop nest, in place of taping each element that the nest loads.
//!
//! A stencil loads each element once for each neighbour, and a solver loads its coefficients in every sweep. If the
//! arrays are overwritten later, each of those loads is taped. One copy serves them all, and the host does not even make
//! that if an earlier copy on the tape is still equal to the array. It compares the two as the program runs, so this
//! works across calls and run-time dispatch, where no analysis could show that the array has not changed.
//!
//! ```text
//! forward sweep                               reverse sweep
//! if the host has copied x and c              if it had
//!     for i: y[i] = c[i] * x[i-1] * x[i+1]        for i: ... c_copy[i], x_copy[i-1], x_copy[i+1] ...
//! else                                        else
//!     the nest as it was, which tapes loads       its reversal as it was
//! ```
//!
//! The host declines if the nest writes to one of the arrays under another name, or if the copies would take much
//! more tape than they save, as for a loop over one edge of a grid. So the nest is cloned. That costs compile time, and is
//! done only where a trial [plan](super::plan) saves twice as much for each iteration as the copies take for each element.
//! A short loop over a grid is cloned for an equal saving too, since it gains wherever a copy is shared.
//!
//! # Invariants
//!
//! - Only the reverse sweep reads a copy. It never writes to the copy or to the array.
//! - The tape may move as it grows, so a copy is known by its distance from the tape's start.

mod nest;
mod probe;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use self::nest::Nest;
use super::{Subject, Sweeps, control::Control, lookup::Lookup, plan::TapePlan};
use crate::{
    analysis::Loop,
    derive::{Host, linearize::Linearized},
    facts::abi::space,
    ir::{Block, Builder, Op, Value},
    llvm::{DataLayout, IntPredicate::*, Opcode::*},
    normalize::clone_loop,
};

/// A nest that saves fewer bytes does not repay the call of the host.
const LEAST_SAVING: i64 = 8192;
/// Each trip count is cut off here, and so is their product, which then cannot overflow.
const MOST_TRIPS: i64 = 1 << 31;

/// What the other steps know about the clones.
#[derive(Default)]
pub struct Copies {
    /// For the result of a load, the address of the same element in the copy.
    pub addresses: FxHashMap<Value, Value>,
    /// The blocks of the clones, which run only for long loops.
    pub blocks: EntitySet<Block>,
}

/// The bytes of tape that each iteration of one loop of a nest saves.
struct Saving {
    id: Loop,
    bytes: u64,
}

/// Clones the nests that gain by copies, and returns whether there are any. The control flow has then changed.
pub fn copy_arrays(subject: &mut Subject, control: &Control, own: &Sweeps, host: &mut dyn Host) -> bool {
    let nests = Nest::find_all(subject, control);
    if nests.is_empty() {
        return false;
    }
    let chosen = profitable(subject, control, own, host.module.data_layout(), nests).unwrap_or_default();
    for (nest, saving) in &chosen {
        add_clone(subject, control, host, nest, saving);
    }
    !chosen.is_empty()
}

/// Plans the tape with and without copies. Keeps the nests that gain, each with only the arrays that its plan reads.
fn profitable(
    subject: &mut Subject,
    control: &Control,
    own: &Sweeps,
    data_layout: DataLayout,
    nests: Vec<Nest>,
) -> Option<Vec<(Nest, Saving)>> {
    let without = TapePlan::trial(subject, control, own, data_layout)?;
    let repeatable = subject.linearized.repeatable.clone();
    for nest in &nests {
        let loads = nest.read.iter().flat_map(|array| &array.loads).copied();
        subject.linearized.repeatable.extend(loads);
        subject.copies.blocks.extend(subject.loops.all[nest.id].blocks.iter().copied());
    }
    let with = TapePlan::trial(subject, control, own, data_layout);
    (subject.linearized.repeatable, subject.copies) = (repeatable, Copies::default());
    let (with, lookup) = (with?, Lookup::new(subject, control, &without));
    let size = |value: Value| data_layout.store_size(subject.function().ty(value));
    let taped = |plan: &TapePlan, id: Loop| {
        let is_own =
            |value: &&Value| plan.tape_scopes.of(**value) == Some(id) && !plan.outer_invariants.contains(**value);
        plan.taped.iter().filter(is_own).map(|&value| size(value)).sum::<u64>()
    };
    let choose = |mut nest: Nest| {
        let saving = |&id: &Loop| Saving { id, bytes: taped(&without, id).saturating_sub(taped(&with, id)) };
        let saving = nest.counted.iter().map(saving).max_by_key(|saving| saving.bytes)?;
        nest.read.retain(|array| array.loads.iter().any(|&loaded| with.recomputed.contains(loaded)));
        let copied: u64 =
            nest.read.iter().map(|array| array.bytes_per_iteration(subject, control, &lookup, size)).sum();
        let is_probed = nest.probe.add_trip_counts(subject, control, saving.id).is_some();
        let least = if nest.may_only_share && nest.read.len() > 1 { copied } else { 2 * copied };
        (copied > 0 && saving.bytes >= least && is_probed).then_some((nest, saving))
    };
    Some(nests.into_iter().filter_map(choose).collect())
}

fn add_clone(subject: &mut Subject, control: &Control, host: &mut dyn Host, nest: &Nest, saving: &Saving) {
    let Subject { linearized, loops, copies, .. } = subject;
    let mut function = std::mem::take(&mut linearized.function);
    let builder = &mut Builder::new(&mut function, host.module);
    let clone = clone_loop(builder, loops, nest.id);
    copies.blocks.extend(loops.all[nest.id].blocks.iter().map(|block| clone.blocks[block]));
    builder.block = clone.test;
    let early = nest.probe.emit(builder, loops, clone.usual_entry);
    let get = |value: Value| *early.get(&value).unwrap_or(&value);

    builder.origin = builder.definition(nest.read[0].loads[0]).and_then(|load| load.origin);
    let around =
        loops.around(loops.all[saving.id].header).take_while(|&id| loops.contains(nest.id, loops.all[id].header));
    let lasts: Vec<Value> = around.map(|id| get(control.iterations[&id].last)).collect();
    let saved = saved_bytes(builder, &lasts, saving.bytes);
    let least = builder.word(LEAST_SAVING);
    let is_long = builder.compare_ints(LLVMIntUGE, saved, least);
    probe::require(builder, is_long, true, clone.usual_entry);
    let read: Vec<Value> = nest.read.iter().map(|array| get(array.memory)).collect();
    let written: Vec<Value> = nest.written.iter().map(|&memory| get(memory)).collect();
    for &memory in read.iter().chain(&written) {
        let is_null = builder.is_zero(memory);
        probe::require(builder, is_null, false, clone.usual_entry);
    }
    let (answer, zero) = (host.copy_arrays(builder, &read, &written, saved), builder.word(0));
    let (pushed, shifts) = (answer[0], &answer[1..]);
    let is_declined = builder.compare_ints(LLVMIntSLT, pushed, zero);
    probe::require(builder, is_declined, false, clone.usual_entry);
    builder.inst(Op::PopBytes, &[pushed], &[]);
    if subject.measured {
        host.measure_bytes(builder, pushed);
    }

    for (array, &shift) in nest.read.iter().zip(shifts) {
        let mut in_copy = FxHashMap::default();
        for &loaded in &array.loads {
            let address = builder.definition(loaded).expect("a load").args[0];
            let base = builder.base_pointer(address);
            in_copy.entry(clone.values.get(&base).copied().unwrap_or(base)).or_insert_with(|| {
                let raw = get(builder.definition(base).expect("the elements of a memory").args[1]);
                let raw = builder.cast(LLVMPtrToInt, raw, builder.word_type());
                let position = builder.binary(LLVMAdd, raw, shift);
                builder.value(Op::TapeAddress, &[position], builder.context().pointer(space::RAW))
            });
            let loaded = clone.values[&loaded];
            let address = builder.definition(loaded).expect("a load").args[0];
            let is_inside = |block: Block| copies.blocks.contains(block);
            let address = address_in_copy(builder, &mut in_copy, address, &is_inside);
            copies.addresses.insert(loaded, address);
        }
    }
    builder.jump(clone.entry);

    // The clone uses the probe's invariants. The nest may load them under a condition, and would then tape each load.
    let invariants = early.iter().filter(|entry| nest.probe.is_invariant(*entry.0));
    function.replace_values(&invariants.map(|(old, &new)| (clone.values[old], new)).collect());
    linearized.function = function;
    for (&old, &new) in clone.values.iter().chain(early.iter().filter(|entry| nest.probe.is_invariant(*entry.0))) {
        linearized.copy_marks(old, new);
    }
    mark_exits(linearized, &clone.exit_phis);
}

fn mark_exits(linearized: &mut Linearized, exit_phis: &[(Value, Value)]) {
    for &(joined, leaving) in exit_phis {
        for set in [&mut linearized.tangents, &mut linearized.shadows, &mut linearized.marks.to_adjoints] {
            set.extend(set.contains(joined).then_some(leaving));
        }
    }
}

/// `bytes` times the trip counts of loops whose last iterations have these indices.
fn saved_bytes(builder: &mut Builder, lasts: &[Value], bytes: u64) -> Value {
    let (most, mut product) = (builder.word(MOST_TRIPS), builder.word(1));
    let cut_off =
        |builder: &mut Builder, count| builder.intrinsic("llvm.umin", &[builder.word_type()], &[count, most])[0];
    for &last in lasts {
        let last = cut_off(builder, last);
        let trips = builder.with_constant(LLVMAdd, last, 1);
        let all = builder.binary(LLVMMul, product, trips);
        product = cut_off(builder, all);
    }
    builder.with_constant(LLVMMul, product, bytes as i64)
}

/// Repeats the offsets that lead to `address`, from the base that `known` has in the copy. Those from before the clone go
/// to the builder's block.
fn address_in_copy(
    builder: &mut Builder,
    known: &mut FxHashMap<Value, Value>,
    address: Value,
    is_inside: &dyn Fn(Block) -> bool,
) -> Value {
    if let Some(&copy) = known.get(&address) {
        return copy;
    }
    let data = builder.definition(address).expect("an offset or a cast").clone();
    let mut copy = address_in_copy(builder, known, data.args[0], is_inside);
    if let Op::Offset { .. } = data.op {
        let (block, ty) = (if is_inside(data.block) { data.block } else { builder.block }, builder.ty(copy));
        copy =
            builder.within(block, |builder| builder.value(Op::Offset { in_bounds: false }, &[copy, data.args[1]], ty));
    }
    known.insert(address, copy);
    copy
}
