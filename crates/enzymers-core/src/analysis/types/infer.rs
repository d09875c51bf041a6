//! The transfer functions of [type analysis](super), and the iteration to their fixed point.
//!
//! It ends because a pointer's set of places only grows and is bounded, and a byte only rises in its lattice.

use rustc_hash::FxHashMap;

use super::{Place, Places, Region, SlotContents, Storage, Types, merge, start_of};
use crate::{
    analysis::{Byte, TypeTable},
    facts::{FloatKind, Layout, LayoutId, Slot, abi::space},
    ir::{Callee, Cfg, Function, Inst, Marker, Meaning, Op, Program, Value},
    llvm::{self, DataLayout, Opcode::*},
};

/// If `value` is an integer that was loaded from a stack slot, its address. Julia moves the variables of a `try` block
/// between stack slots as integers whatever they hold, so storing such a value is treated as a copy.
fn slot_loaded_as_integer(function: &Function, value: Value) -> Option<Value> {
    let load = function.definition(value).filter(|data| matches!(data.op, Op::Load(_)))?;
    let slot = function.definition(function.base_pointer(load.args[0]))?;
    (function.ty(value).int_width().is_some() && matches!(slot.op, Op::Alloca { .. })).then_some(load.args[0])
}

impl<'a> Types<'a> {
    pub fn infer(
        program: &Program,
        function: &Function,
        cfg: &Cfg,
        table: &'a TypeTable,
        data_layout: DataLayout,
    ) -> Self {
        let (places, union_bits, slots) = Default::default();
        let mut types = Self { table, data_layout, places, union_bits, slots, changed: true };
        for value in function.values.keys().filter(|&value| function.ty(value).is_pointer()) {
            types.places[value] = match function.as_constant(value) {
                Some(constant) if constant.is_zero() => continue,
                Some(constant) if constant.is_global_variable() => start_of(Region::Constant(constant)),
                None if function.defining_inst(value).is_some() => continue,
                None if function.address_space(value) == Some(space::INTERIOR) => start_of(Region::Borrowed),
                _ => start_of(Region::Unknown),
            };
        }
        for (param, slot) in
            function.origin.map(|origin| types.parameter_slots(origin, &function.params)).unwrap_or_default()
        {
            let storage = if function.is_object(param) { Storage::Object } else { Storage::Stack };
            if matches!(slot, Slot::Object(Some(_)) | Slot::Data(Some(_))) {
                types.places[param] = types.target(slot, storage);
            }
        }
        let insts: Vec<Inst> = cfg.order.iter().flat_map(|&block| function.blocks[block].iter().copied()).collect();
        let declared: FxHashMap<Inst, _> =
            insts.iter().filter_map(|&inst| Some((inst, types.declared(program, function, inst)?))).collect();
        while std::mem::take(&mut types.changed) {
            for &inst in &insts {
                types.visit(function, inst, declared.get(&inst).map_or(&[], Vec::as_slice));
            }
        }
        types
    }

    /// What the callee declares about the arguments and results of a call.
    fn declared(&self, program: &Program, function: &Function, inst: Inst) -> Option<Vec<(Value, Slot)>> {
        let callee = match function[inst].op.as_call()?.callee {
            Callee::Defined(callee) => program[callee].origin?,
            Callee::External(callee) => callee,
            Callee::Indirect => return None,
        };
        Some(
            [self.parameter_slots(callee, &function[inst].args), self.result_slots(callee, &function[inst].results)]
                .concat(),
        )
    }

    fn add_places(&mut self, value: Value, places: &[Place]) {
        self.changed |= merge(&mut self.places[value], places);
    }

    /// Applies `update` to each stack slot that the address may be in, with the offset there.
    fn update_slots(&mut self, address: Value, mut update: impl FnMut(&mut SlotContents, i64) -> bool) {
        for place in &self.places[address] {
            if let Region::Slot(inst) = place.region {
                self.changed |= update(self.slots.entry(inst).or_default(), place.offset);
            }
        }
    }

    /// Joins `evidence` into the stack slots at an address, but only into the bytes whose present type `accepts` holds
    /// for.
    fn learn(&mut self, address: Value, evidence: &[Byte], accepts: fn(Byte) -> bool) {
        self.update_slots(address, |slot, offset| {
            let known = usize::try_from(offset).ok().and_then(|start| slot.bytes.get_mut(start..)).unwrap_or_default();
            let update = |(known, &byte): (&mut Byte, &Byte)| {
                accepts(*known) && std::mem::replace(known, known.join(byte)) != *known
            };
            known.iter_mut().zip(evidence).map(update).fold(false, |any, changed| any | changed)
        });
    }

    fn learn_pointer(&mut self, address: Value, at: i64, places: &[Place]) {
        self.update_slots(address, |slot, offset| {
            merge(slot.pointers.entry(offset.wrapping_add(at)).or_default(), places)
        });
    }

    fn visit(&mut self, function: &Function, inst: Inst, declared: &[(Value, Slot)]) {
        let data = &function[inst];
        let args = &data.args;
        match &data.op {
            &Op::Alloca { ty, count, .. } => {
                self.slots
                    .entry(inst)
                    .or_default()
                    .bytes
                    .resize((self.data_layout.size(ty) * count) as usize, Byte::Untouched);
                self.add_places(data.result(), &start_of(Region::Slot(inst)));
            }
            Op::Offset { .. } => {
                let moved = |&place: &Place| match (function.as_int(args[1]), place.region) {
                    (Some(bytes), _) => self.shifted(place, bytes),
                    (None, Region::Typed(id, _))
                        if function.address_space(args[0]) == Some(space::RAW)
                            && !self.keeps_type(function, args[1], id) =>
                    {
                        Place { region: Region::Unknown, offset: 0 }
                    }
                    _ => place,
                };
                let places: Places = self.places[args[0]].iter().map(moved).collect();
                self.add_places(data.result(), &places);
            }
            Op::Cast(LLVMAddrSpaceCast) | Op::Phi(_) | Op::Select(_) | Op::Freeze => {
                for &arg in args {
                    self.add_places(data.result(), &self.places[arg].clone());
                    self.add_union_bits(data.result(), self.union_bits[arg]);
                }
            }
            Op::Load(_) => self.visit_load(function, args[0], data.result()),
            Op::Store(_) if function.as_constant(args[0]).is_some_and(llvm::Value::is_undefined) => {}
            Op::Store(_) => {
                if let Some(source) = slot_loaded_as_integer(function, args[0]) {
                    let size = self.data_layout.store_size(function.ty(args[0]));
                    return self.visit_copy(args[1], source, Some(size as i64));
                }
                let evidence = match self.union_bits[args[0]] {
                    Some(kind) => Byte::of_slot(Slot::Either(kind)).collect(),
                    None => Byte::of_type(function.ty(args[0]), Byte::Integer, self.data_layout),
                };
                self.learn(args[1], &evidence, |_| true);
                if function.ty(args[0]).is_pointer() {
                    self.learn_pointer(args[1], 0, &self.places[args[0]].clone());
                }
            }
            Op::Call(call) => self.visit_call(function, inst, &call.meaning, declared),
            _ => self.unknown_results(function, inst, &[]),
        }
    }

    /// Whether a raw pointer into a layout points to the same type after a variable step.
    fn keeps_type(&self, function: &Function, step: Value, id: LayoutId) -> bool {
        fn factor(function: &Function, value: Value, depth: u32) -> u64 {
            let Some(data) = function.definition(value).filter(|_| depth < 8) else {
                return function.as_int(value).map_or(1, i64::unsigned_abs);
            };
            let operand = |index: usize| factor(function, data.args[index], depth + 1);
            match data.op {
                Op::Binary(LLVMMul, _) => operand(0).checked_mul(operand(1)).unwrap_or(1),
                Op::Binary(LLVMShl, _) if function.as_int(data.args[1]).is_some() => 1 << operand(1).min(32),
                Op::Binary(LLVMAdd | LLVMSub, _) if operand(0) == operand(1) => operand(0),
                _ => 1,
            }
        }
        let layout = self.layout(id);
        layout.repeated_slot().is_some()
            || self.table.is_float_free(id)
            || factor(function, step, 0).is_multiple_of(layout.size)
    }

    fn add_union_bits(&mut self, value: Value, kind: Option<FloatKind>) {
        if kind.is_some() && self.union_bits[value].is_none() {
            self.union_bits[value] = kind;
            self.changed = true;
        }
    }

    fn visit_load(&mut self, function: &Function, address: Value, loaded: Value) {
        let ty = function.ty(loaded);
        if ty.is_pointer() {
            self.add_places(loaded, &self.pointers_at(address, 0));
            if self.bytes(address, 1) == [Byte::Unknown] {
                self.learn_pointer(address, 0, &start_of(Region::Unknown));
            }
        }
        self.learn(address, &Byte::of_type(ty, Byte::Padding, self.data_layout), |_| true);
        if let (Some(bits), [Byte::Float { kind, index: 0, shared: true }]) =
            (ty.int_width(), &self.bytes(address, 1)[..])
        {
            self.add_union_bits(loaded, (u64::from(bits) == 8 * kind.size()).then_some(*kind));
        }
    }

    fn unknown_results(&mut self, function: &Function, inst: Inst, declared: &[(Value, Slot)]) {
        for &result in function[inst].results.iter().filter(|&&result| function.ty(result).is_pointer()) {
            let slot = declared.iter().find(|entry| entry.0 == result).map_or(Slot::Object(None), |entry| entry.1);
            self.add_places(result, &self.target(slot, Storage::Object));
        }
    }

    fn visit_call(&mut self, function: &Function, inst: Inst, meaning: &Meaning, declared: &[(Value, Slot)]) {
        let data = &function[inst];
        let args = &data.args;
        match meaning {
            Meaning::Allocate | Meaning::AllocateMemory | Meaning::Marker(Marker::Typed) => {
                let instances = function.as_object(args[args.len() - 1]).and_then(|object| object.instances);
                self.add_places(data.result(), &self.target(Slot::Object(instances), Storage::Object));
            }
            Meaning::Loaded | Meaning::Address => {
                self.add_places(data.result(), &self.places[args[args.len() - 1]].clone())
            }
            Meaning::Copy { .. } => self.visit_copy(args[0], args[1], function.as_int(args[2])),
            _ => {
                for &(arg, slot) in declared.iter().filter(|entry| args.contains(&entry.0)) {
                    if let (Slot::Object(Some(id)), false) = (slot, function.is_object(arg))
                        && let Some(layout) = self.table.get(id)
                    {
                        self.learn_layout(arg, layout);
                    }
                }
                self.unknown_results(function, inst, declared);
            }
        }
    }

    fn learn_layout(&mut self, address: Value, layout: &Layout) {
        self.learn(address, &(0..layout.size).map(|offset| layout.byte(offset)).collect::<Vec<_>>(), |_| true);
        for field in layout.fields.iter().filter(|field| matches!(field.slot, Slot::Object(_) | Slot::Data(_))) {
            self.learn_pointer(address, field.offset as i64, &self.target(field.slot, Storage::Object));
        }
    }

    fn visit_copy(&mut self, destination: Value, source: Value, size: Option<i64>) {
        let slot_sizes =
            self.places[destination].iter().chain(&self.places[source]).filter_map(|place| match place.region {
                Region::Slot(inst) => Some(self.slots.get(&inst)?.bytes.len() as u64),
                _ => None,
            });
        let Some(largest) = slot_sizes.max() else { return };
        let size = size.map_or(largest, |size| largest.min(size as u64));
        let (from, to) = (self.bytes(source, size), self.bytes(destination, size));
        for (offset, byte) in (0..).zip(&from) {
            if matches!(byte, Byte::Pointer { index: 0, .. }) || *byte == Byte::Unknown && offset % 8 == 0 {
                self.learn_pointer(destination, offset, &self.pointers_at(source, offset));
            }
        }
        self.learn(destination, &from, |_| true);
        self.learn(source, &to, |byte| byte == Byte::Unknown);
    }
}
