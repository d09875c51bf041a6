//! Builds the record sweep: the function without the instructions of the push [side](super::sides), in which each segment ends
//! by writing its values to the tape.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{
    Halves,
    plan::{RecordPlan, Segment, padded, tape_access},
    select,
    sides::{Placement, Sides},
    with_signature,
};
use crate::{
    derive::Host,
    ir::{Builder, Function, Inst, Meaning, Op, Value},
};

pub(super) fn record_sweep(
    source: &Function,
    own: &Halves,
    sides: &Sides,
    plan: &RecordPlan,
    host: &mut dyn Host,
) -> Function {
    let mut function = with_signature(source, own, true);
    let unfinished = unfinished_objects(source, sides, plan);
    let builder = &mut Builder::new(&mut function, host.module);
    for block in sides.cfg.returning_blocks() {
        builder.block = block;
        builder.function.blocks[block].clear();
        for segment in &plan.segments[block] {
            for &inst in &segment.insts {
                builder.origin = source[inst].origin;
                if sides.of[inst].ends_segment() {
                    write(builder, segment, host);
                }
                keep(builder, inst, own, sides, host);
                if let Some(&object) = source[inst].results.first().filter(|&&object| unfinished.contains(object)) {
                    let start = builder.field(object, 0);
                    builder.clear(start, source[inst].args[1], true);
                }
            }
        }
    }
    function
}

/// New objects that are stored to in a later segment. Growing the tape may collect, which must not
/// find them with fields that were never set.
fn unfinished_objects(source: &Function, sides: &Sides, plan: &RecordPlan) -> EntitySet<Value> {
    let mut births: FxHashMap<Value, usize> = FxHashMap::default();
    let mut unfinished = EntitySet::new();
    for (number, segment) in sides.cfg.returning_blocks().flat_map(|block| &plan.segments[block]).enumerate() {
        for data in
            segment.insts.iter().filter(|&&inst| matches!(sides.of[inst], Placement::Record)).map(|&inst| &source[inst])
        {
            let address = match (&data.op, data.op.meaning()) {
                (_, Some(Meaning::Allocate)) => {
                    births.insert(data.result(), number);
                    continue;
                }
                (Op::Store(_), _) => data.args[1],
                (_, Some(Meaning::Copy { .. } | Meaning::Fill)) => data.args[0],
                _ => continue,
            };
            let object = source.base_pointer(address);
            if births.get(&object).is_some_and(|&birth| birth != number) {
                unfinished.insert(object);
            }
        }
    }
    unfinished
}

fn write(builder: &mut Builder, segment: &Segment, host: &mut dyn Host) {
    if segment.size > 0 {
        let bytes = builder.word(segment.size as i64);
        let start = host.push_bytes(builder, bytes);
        for &(value, offset) in &segment.fields {
            let address = builder.field(start, offset);
            builder.store(value, address, tape_access());
        }
    }
    for &object in &segment.objects {
        host.push_object(builder, object);
    }
}

/// Adds the record sweep's part of an instruction.
fn keep(builder: &mut Builder, inst: Inst, own: &Halves, sides: &Sides, host: &mut dyn Host) {
    let data = &mut builder.function[inst];
    match sides.of[inst] {
        Placement::Push | Placement::Neither | Placement::Boxed => return,
        Placement::Bytes => {
            let (source, bytes) = (data.args[1], data.args[2]);
            let room = padded(builder, bytes);
            let start = host.push_bytes(builder, room);
            return builder.move_bytes(start, source, bytes);
        }
        Placement::Call(callee) => {
            data.args = select(&data.args, &callee.params, true);
            data.results = select(&data.results, &callee.results, true);
        }
        Placement::Preserve => data.args.retain(|arg| !sides.pushed.contains(*arg)),
        Placement::Terminator if matches!(data.op, Op::Return) => data.args = select(&data.args, &own.results, true),
        Placement::Record | Placement::Lookup | Placement::EndPreserve | Placement::Terminator => {}
    }
    builder.place(inst);
}
