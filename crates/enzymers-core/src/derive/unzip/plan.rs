//! What the push sweep computes again, and what it reads from the tape.
//!
//! Addresses and integer arithmetic are computed again. Anything else is taped where it is defined.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{
    select,
    sides::{LOOKED_UP, Placement, Sides, unsupported},
};
use crate::{
    Error,
    derive::Role,
    facts::abi::space,
    ir::{Access, AliasClass, Block, Builder, Function, Inst, InstData, Meaning, Op, Value, Values},
    llvm::{DataLayout, Opcode::*},
};

pub fn tape_access() -> Access {
    Access::new(AliasClass::Tape, 1)
}

#[derive(Clone, Default)]
pub struct Segment {
    /// The last one ends the segment, and its results belong to the next.
    pub insts: Vec<Inst>,
    /// Each taped value with its offset.
    pub fields: Vec<(Value, u64)>,
    pub size: u64,
    pub objects: Vec<Value>,
}

pub struct RecordPlan {
    pub recomputed: EntitySet<Inst>,
    pub segments: SecondaryMap<Block, Vec<Segment>>,
}

/// The room that so many bytes take on the tape.
pub fn padded(builder: &mut Builder, bytes: Value) -> Value {
    let bytes = builder.resize(LLVMZExt, bytes, builder.word_type());
    let above = builder.with_constant(LLVMAdd, bytes, 7);
    builder.with_constant(LLVMAnd, above, -8)
}

/// The arguments that the push sweep uses.
fn needs(data: &InstData, side: Placement, sides: &Sides) -> Values {
    match side {
        Placement::Push | Placement::Boxed => data.args.clone(),
        Placement::Call(callee) => select(&data.args, &callee.params, false),
        Placement::Lookup => data.args[..LOOKED_UP].into(),
        Placement::Bytes => data.args[2..].into(),
        Placement::Terminator if sides.certain_target(data).is_none() && !matches!(data.op, Op::Return) => {
            data.args.clone()
        }
        _ => Values::new(),
    }
}

fn is_recomputed(function: &Function, data: &InstData) -> bool {
    let is_integer = |value: &Value| function.ty(*value).scalar().int_width().is_some();
    let is_pointer = function.ty(data.results[0]).is_pointer();
    match &data.op {
        // Loads from the object table are repeated, since it never changes. So are those of the task's state, since the
        // push may run on another thread.
        Op::Load(_) => {
            let base = function.definition(function.base_pointer(data.args[0])).map(|base| &base.op);
            matches!(base, Some(Op::ObjectTable))
                || matches!(base, Some(Op::TaskState)) && function.address_space(data.result()) == Some(space::RAW)
        }
        // The address of the function's own stack slot is only ever copied, so any will do.
        Op::Alloca { .. } => true,
        Op::Phi(_) => is_pointer || is_integer(&data.result()),
        op if is_pointer => op.is_pure(),
        Op::Freeze => false,
        Op::Call(call) if call.meaning != Meaning::Pure => false,
        op => op.is_pure() && data.args.iter().chain(&data.results).all(is_integer),
    }
}

impl RecordPlan {
    pub fn choose(function: &Function, sides: &Sides, returned: &[Role], layout: DataLayout) -> Result<Self, Error> {
        let (mut taped, mut recomputed, mut pending) = (EntitySet::new(), EntitySet::new(), Vec::new());
        for inst in sides.cfg.returning_insts(function) {
            let data = &function[inst];
            pending.extend(needs(data, sides.of[inst], sides));
            if matches!(data.op, Op::Return) {
                pending.extend(select::<_, Values>(&data.args, returned, false));
            } else if matches!(sides.of[inst], Placement::Lookup) {
                taped.insert(data.result());
            }
        }
        while let Some(value) = pending.pop() {
            if sides.pushed.contains(value) || function.as_constant(value).is_some() {
                continue;
            }
            match function.defining_inst(value) {
                Some(inst) if recomputed.contains(inst) => {}
                Some(inst) if is_recomputed(function, &function[inst]) => {
                    recomputed.insert(inst);
                    pending.extend(&function[inst].args);
                }
                _ if function.address_space(value) > Some(space::OBJECT) => {
                    return Err(unsupported("an address inside an unknown object", function.definition(value)));
                }
                _ => _ = taped.insert(value),
            }
        }

        let mut segments: SecondaryMap<Block, Vec<Segment>> = SecondaryMap::new();
        for block in sides.cfg.returning_blocks() {
            let mut defined = if block == Function::ENTRY { function.params.clone() } else { Vec::new() };
            let mut insts = Vec::new();
            for &inst in &function.blocks[block] {
                insts.push(inst);
                if sides.of[inst].ends_segment() {
                    let values = defined.drain(..).filter(|&value| taped.contains(value));
                    segments[block].push(Segment::new(function, std::mem::take(&mut insts), values, layout));
                }
                defined.extend(&function[inst].results);
            }
        }
        Ok(Self { recomputed, segments })
    }
}

impl Segment {
    fn new(function: &Function, insts: Vec<Inst>, taped: impl Iterator<Item = Value>, layout: DataLayout) -> Self {
        let (objects, mut others): (Vec<Value>, Vec<Value>) = taped.partition(|&value| function.is_object(value));
        others.sort_by_key(|&value| std::cmp::Reverse(layout.size(function.ty(value))));
        let mut segment = Self { insts, objects, ..Self::default() };
        for value in others {
            segment.fields.push((value, segment.size));
            segment.size += layout.size(function.ty(value));
        }
        segment.size = segment.size.next_multiple_of(8);
        segment
    }
}
