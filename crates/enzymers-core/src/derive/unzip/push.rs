//! Builds the push sweep. It has the function's blocks, and each segment starts by reading its values from the tape.
//! Only the instructions of the push [side](super::sides) are kept, and those that the [plan](RecordPlan) recomputes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    Halves,
    plan::{RecordPlan, Segment, padded, tape_access},
    select,
    sides::{LOOKED_UP, Placement, Sides},
    with_signature,
};
use crate::{
    derive::{Host, Role, linearize::Linearized},
    ir::{Builder, Callee, Function, Inst, Op, Value},
};

struct Pusher<'a, 'r> {
    builder: Builder<'a>,
    own: &'a Halves,
    sides: &'a Sides<'a>,
    plan: &'a RecordPlan,
    host: &'a mut dyn Host<'r>,
    /// What was read from the tape for each value of the record sweep.
    copies: FxHashMap<Value, Value>,
}

pub(super) fn push_sweep(
    linearized: &Linearized,
    own: &Halves,
    sides: &Sides,
    plan: &RecordPlan,
    host: &mut dyn Host,
) -> Function {
    let mut function = with_signature(&linearized.function, own, false);
    function.name.push_str("_push");
    if returns_no_shadow_objects(linearized) {
        function.param_attributes.clear();
    }
    let builder = Builder::new(&mut function, host.module);
    let mut pusher = Pusher { builder, own, sides, plan, host, copies: FxHashMap::default() };
    for block in linearized.function.blocks.keys() {
        pusher.builder.block = block;
        pusher.builder.function.blocks[block].clear();
        for segment in &plan.segments[block] {
            pusher.read(segment);
            for &inst in &segment.insts {
                pusher.keep(inst);
            }
        }
        // The record sweep returned, so it did not come here.
        if !sides.cfg.can_return(block) && sides.cfg.order.contains(&block) {
            pusher.builder.inst(Op::Unreachable, &[], &[]);
        }
    }
    let copies = pusher.copies;
    function.replace_values(&copies);
    function
}

/// Whether the result's objects have a list of their own, which has no shadow.
fn returns_no_shadow_objects(linearized: &Linearized) -> bool {
    const ROOT_LIST: usize = 1;
    let function = &linearized.function;
    let is_marked = |param: &Value| function.param_attributes.iter().any(|entry| entry.0 == *param);
    let lists =
        function.params.iter().zip(&linearized.params).filter(|(param, role)| role.0 == ROOT_LIST && is_marked(param));
    lists.map(|(_, role)| role.1).eq([Role::Primal])
}

impl Pusher<'_, '_> {
    fn read(&mut self, segment: &Segment) {
        let builder = &mut self.builder;
        if segment.size > 0 {
            let bytes = builder.word(segment.size as i64);
            let start = self.host.next_bytes(builder, bytes);
            for &(value, offset) in &segment.fields {
                let address = builder.field(start, offset);
                self.copies.insert(value, builder.load(builder.ty(value), address, tape_access()));
            }
        }
        for &object in &segment.objects {
            self.copies.insert(object, self.host.next_object(builder));
        }
    }

    /// Adds the push sweep's part of an instruction.
    fn keep(&mut self, inst: Inst) {
        let (sides, mut data) = (self.sides, self.builder[inst].clone());
        self.builder.origin = data.origin;
        match sides.of[inst] {
            Placement::Record if !self.plan.recomputed.contains(inst) => return,
            Placement::Neither => return,
            Placement::Record | Placement::Push | Placement::Boxed => {}
            Placement::Call(callee) => {
                if let Op::Call(call) = &mut data.op {
                    Rc::make_mut(call).callee = Callee::Defined(callee.push);
                }
                data.args = select(&data.args, &callee.params, false);
                data.results = select(&data.results, &callee.results, false);
            }
            Placement::Lookup => data.args[LOOKED_UP] = self.copies.remove(&data.result()).expect("a taped shadow"),
            Placement::Bytes => {
                let room = padded(&mut self.builder, data.args[2]);
                let start = self.host.next_bytes(&mut self.builder, room);
                return self.builder.move_bytes(data.args[0], start, data.args[2]);
            }
            Placement::Preserve if sides.preserves_shadows(&data) => {
                data.args.retain(|arg| sides.pushed.contains(*arg))
            }
            Placement::EndPreserve
                if self.builder.definition(data.args[0]).is_some_and(|start| sides.preserves_shadows(start)) => {}
            Placement::Preserve | Placement::EndPreserve => return,
            Placement::Terminator => match sides.certain_target(&data) {
                Some(target) => return self.builder.jump(target),
                None if matches!(data.op, Op::Return) => data.args = select(&data.args, &self.own.results, false),
                None => {}
            },
        }
        self.builder.function[inst] = data;
        self.builder.place(inst);
    }
}
