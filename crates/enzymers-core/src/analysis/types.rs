//! Byte-level types of the memory that a function touches.
//!
//! Signatures and allocations give pointers a layout, and loads follow its fields. Stack slots have
//! no layout, so their bytes collect the evidence of every access and copy. A variable offset is
//! ignored: it steps between elements of one type.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Byte, Cfg, TypeTable};
use crate::{
    facts::{self, FloatKind, Layout, LayoutId, Slot},
    ir::{Callee, Function, Inst, Marker, Meaning, Op, Program, Value, space},
    llvm::{self, DataLayout, Opcode::*, Position},
};

/// A pointer with more possible targets than this has an unknown one.
const MOST_PLACES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Storage {
    /// A stack slot, or an argument passed by reference.
    Stack,
    Object,
    /// A sequence of values.
    Elements,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Region {
    Slot(Inst),
    Typed(LayoutId, Storage),
    Constant(llvm::Value),
    /// An argument passed by reference, of unknown type.
    Borrowed,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    region: Region,
    offset: i64,
}

type Places = SmallVec<[Place; 2]>;

fn start_of(region: Region) -> Places {
    smallvec![Place { region, offset: 0 }]
}

fn merge(into: &mut Places, from: &[Place]) -> bool {
    let before = into.len();
    for &place in from {
        let place = if into.len() < MOST_PLACES { place } else { Place { region: Region::Unknown, offset: 0 } };
        if !into.contains(&place) && !from.iter().all(|place| into.contains(place)) {
            into.push(place);
        }
    }
    into.len() != before
}

#[derive(Default)]
struct SlotContents {
    bytes: Vec<Byte>,
    pointers: BTreeMap<i64, Places>,
}

pub struct Types<'a> {
    table: &'a TypeTable,
    data_layout: DataLayout,
    places: SecondaryMap<Value, Places>,
    /// For an integer that was loaded from a union's float: the kind of that float.
    union_bits: SecondaryMap<Value, Option<FloatKind>>,
    slots: FxHashMap<Inst, SlotContents>,
    changed: bool,
}

/// The front end's description of a parameter or a result.
pub fn declared_layout(function: llvm::Function, position: Position) -> Option<Layout> {
    function.attribute_text(position, facts::TYPE)?.parse().ok()
}

/// Julia moves the variables of a `try` block between stack slots as integers, whatever they hold.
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

    /// Pairs the leaves of a function's arguments with their declared slots.
    pub fn parameter_slots(&self, function: llvm::Function, leaves: &[Value]) -> Vec<(Value, Slot)> {
        let mut rest = leaves;
        let mut slots = Vec::new();
        for (index, ty) in function.signature().parameters().into_iter().enumerate() {
            let Some((own, others)) = rest.split_at_checked(self.data_layout.leaves(ty).len()) else { break };
            slots.extend(self.leaf_slots(function, Position::Parameter(index), ty, own));
            rest = others;
        }
        slots
    }

    pub fn result_slots(&self, function: llvm::Function, leaves: &[Value]) -> Vec<(Value, Slot)> {
        self.leaf_slots(function, Position::Result, function.signature().result(), leaves)
    }

    fn leaf_slots(
        &self,
        function: llvm::Function,
        position: Position,
        ty: llvm::Type,
        leaves: &[Value],
    ) -> Vec<(Value, Slot)> {
        let Some(layout) = declared_layout(function, position) else { return Vec::new() };
        let offsets = self.data_layout.leaves(ty).into_iter().map(|leaf| leaf.0);
        leaves.iter().zip(offsets).filter_map(|(&leaf, offset)| Some((leaf, layout.slot_at(offset)?.0))).collect()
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

    fn target(&self, slot: Slot, storage: Storage) -> Places {
        start_of(match slot {
            Slot::Object(Some(id)) if self.table.get(id).is_some() => Region::Typed(id, storage),
            Slot::Data(Some(id)) if self.table.get(id).is_some_and(|layout| layout.size > 0) => {
                Region::Typed(id, Storage::Elements)
            }
            _ => Region::Unknown,
        })
    }

    fn layout(&self, id: LayoutId) -> &'a Layout {
        self.table.get(id).expect("regions name only layouts that exist")
    }

    fn shifted(&self, place: Place, bytes: i64) -> Place {
        let offset = place.offset.wrapping_add(bytes);
        match place.region {
            Region::Typed(id, Storage::Elements) => {
                Place { offset: offset.rem_euclid(self.layout(id).size as i64), ..place }
            }
            Region::Unknown | Region::Borrowed => place,
            _ => Place { offset, ..place },
        }
    }

    fn bytes_at(&self, place: Place, size: u64) -> Vec<Byte> {
        let window = |bytes: &[Byte], outside| {
            let byte = |index: i64| {
                usize::try_from(place.offset.wrapping_add(index)).ok().and_then(|at| bytes.get(at)).copied()
            };
            (0..size as i64).map(|index| byte(index).unwrap_or(outside)).collect()
        };
        match place.region {
            Region::Slot(inst) => window(self.slots.get(&inst).map_or(&[], |slot| &slot.bytes), Byte::Untouched),
            Region::Constant(global) if global.global_type().is_sized() => {
                let ty = global.global_type();
                // Integers may hold the floats of a union, but then a byte selects its member.
                let has_selector = self.data_layout.leaves(ty).iter().any(|leaf| leaf.1.int_width() == Some(8));
                let integer = if has_selector && ty.int_width().is_none() { Byte::Padding } else { Byte::Integer };
                window(&Byte::of_type(ty, integer, self.data_layout), Byte::Padding)
            }
            Region::Typed(id, _) => {
                (0..size as i64).map(|index| self.layout(id).byte(self.shifted(place, index).offset as u64)).collect()
            }
            _ => window(&[], Byte::Unknown),
        }
    }

    /// What the bytes at an address may hold.
    pub fn bytes(&self, address: Value, size: u64) -> Vec<Byte> {
        let places = &self.places[address];
        // A union is either in a stack slot or in a box, which then holds what the slot could.
        let on_stack = |place: &Place| matches!(place.region, Region::Slot(_) | Region::Typed(_, Storage::Stack));
        if places.iter().any(|place| matches!(place.region, Region::Unknown | Region::Borrowed))
            && !places.iter().any(on_stack)
        {
            return vec![Byte::Unknown; size as usize];
        }
        places.iter().fold(vec![Byte::Untouched; size as usize], |mut bytes, &place| {
            bytes.iter_mut().zip(self.bytes_at(place, size)).for_each(|(byte, other)| *byte = byte.join(other));
            bytes
        })
    }

    /// The bytes that repeat from an address on, for an access of unknown length.
    pub fn pattern(&self, address: Value) -> Option<Vec<Byte>> {
        let period = |place: &Place| match place.region {
            Region::Typed(id, storage) => match self.layout(id).repeated_slot() {
                Some(slot) => Some(slot.size()),
                None if self.table.is_float_free(id) && !self.table.has_pointers(id) => Some(1),
                None => (storage == Storage::Elements).then_some(self.layout(id).size),
            },
            _ => None,
        };
        let periods: Vec<u64> = self.places[address].iter().map(period).collect::<Option<_>>()?;
        let period = *periods.first().filter(|first| periods.iter().all(|other| other == *first))?;
        Some(self.bytes(address, period))
    }

    /// Where an address may point; `None` stands for a target that is not known.
    pub fn storages(&self, address: Value) -> impl Iterator<Item = Option<Storage>> + '_ {
        self.places[address].iter().map(|place| match place.region {
            Region::Slot(_) | Region::Borrowed => Some(Storage::Stack),
            Region::Typed(_, storage) => Some(storage),
            Region::Constant(_) | Region::Unknown => None,
        })
    }

    /// Whether the address is in an object that cannot reach a float.
    pub fn is_float_free(&self, address: Value) -> bool {
        let is_free = |place: &Place| matches!(place.region, Region::Typed(id, storage) if storage != Storage::Stack && self.table.is_float_free(id));
        !self.places[address].is_empty() && self.places[address].iter().all(is_free)
    }

    /// Whether the address is in stack memory that holds nothing but objects, which Julia roots.
    pub fn is_root_list(&self, address: Value) -> bool {
        self.places[address].iter().any(|place| match place.region {
            Region::Slot(inst) => self
                .slots
                .get(&inst)
                .is_some_and(|slot| slot.bytes.iter().all(|byte| matches!(byte, Byte::Pointer { object: true, .. }))),
            Region::Typed(id, _) => self.layout(id).fields.iter().all(|field| matches!(field.slot, Slot::Object(_))),
            _ => false,
        })
    }

    /// Whether code that takes an address to point to a `slot`'s target would miss or invent floats.
    pub fn is_punned(&self, address: Value, slot: Slot) -> bool {
        match slot {
            Slot::Data(Some(id)) if self.table.get(id).is_some() => self.differs_from(address, id),
            // Floats could be stored there, and such memory has no shadow.
            Slot::Data(None) => self.is_float_free(address),
            _ => false,
        }
    }

    /// The same, for code that will load the address from `holder`.
    pub fn is_punned_in(&self, address: Value, holder: Value) -> bool {
        self.pointers_at(holder, 0).iter().any(|place| match place.region {
            Region::Typed(id, Storage::Elements) => place.offset == 0 && self.differs_from(address, id),
            _ => false,
        })
    }

    fn differs_from(&self, address: Value, id: LayoutId) -> bool {
        let layout = self.layout(id);
        (0..).zip(self.bytes(address, layout.size)).any(|(offset, held)| match (held, layout.byte(offset)) {
            (Byte::Float { shared: false, .. }, Byte::Integer) | (Byte::Integer, Byte::Float { .. }) => true,
            (Byte::Float { kind, index, .. }, Byte::Float { kind: other, index: other_index, .. }) => {
                (kind, index) != (other, other_index)
            }
            _ => false,
        })
    }

    pub fn union_bits(&self, value: Value) -> Option<FloatKind> {
        self.union_bits[value]
    }

    fn pointers_at(&self, address: Value, offset: i64) -> Places {
        let mut found = Places::new();
        for place in self.places[address].iter().map(|&place| self.shifted(place, offset)) {
            match place.region {
                Region::Slot(inst) => match self.slots.get(&inst).and_then(|slot| slot.pointers.get(&place.offset)) {
                    Some(places) => merge(&mut found, places),
                    None if self.bytes_at(place, 1) == [Byte::Unknown] => merge(&mut found, &start_of(Region::Unknown)),
                    None => false,
                },
                Region::Typed(id, _) => {
                    let slot = self.layout(id).slot_at(place.offset as u64).map_or(Slot::Data(None), |slot| slot.0);
                    merge(&mut found, &self.target(slot, Storage::Object))
                }
                _ => merge(&mut found, &start_of(Region::Unknown)),
            };
        }
        found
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

    /// Records evidence about the stack slots at an address. `accepts` says which bytes take it.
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
                    if let (Slot::Object(Some(id)), false) = (slot, function.is_object(arg)) {
                        self.table.get(id).into_iter().for_each(|layout| self.learn_layout(arg, layout));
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
