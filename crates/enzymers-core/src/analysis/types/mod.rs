//! Type analysis: which bytes of the memory that a function touches are floats, integers, pointers or padding.
//!
//! The transpose of copying a float is an addition, so a `memcpy` or an integer load cannot be differentiated without
//! knowing where its floats are. LLVM's types do not say that, and Julia's do.
//!
//! # Method
//!
//! This is a flow-insensitive abstract interpretation of one function. Each pointer gets a small set of *places*, each
//! a region and a byte offset. Signatures and allocations give a region the [`Layout`] of its Julia type, and a load
//! follows the layout's pointer fields. Stack slots have no layout, so each of their bytes [joins](Byte::join) the
//! evidence of all accesses and copies.
//!
//! ```text
//! function f(p: layout {0: f64, 8: int8})
//! s = alloca 16 bytes          s: untouched
//! memcpy s, p, 16              s: bytes 0..8 are an f64, and bytes 8..16 an integer
//! i = load i64, s              this integer is a float in disguise
//! ```
//!
//! # What it does not do
//!
//! - It never guesses a type from the width of an access. What has no evidence stays [`Byte::Unknown`].
//! - It does not look into callers or callees, only at the layouts that their signatures declare. `normalize/puns.rs`
//!   finds the pointers for which those are wrong.
//! - It takes a variable offset to step between elements of one type. For a raw pointer it checks that.

mod infer;

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Byte, TypeTable};
use crate::{
    facts::{self, FloatKind, Layout, LayoutId, Slot},
    ir::{Inst, Value},
    llvm::{self, DataLayout, Position},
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
    /// For an integer that was loaded from the bytes where a union keeps a float: the kind of that float.
    union_bits: SecondaryMap<Value, Option<FloatKind>>,
    slots: FxHashMap<Inst, SlotContents>,
    changed: bool,
}

/// The front end's description of a parameter or a result.
pub fn declared_layout(function: llvm::Function, position: Position) -> Option<Layout> {
    function.attribute_text(position, facts::TYPE)?.parse().ok()
}

impl<'a> Types<'a> {
    /// Pairs the values that are passed to a function with their declared slots. `leaves` has the scalars of each
    /// aggregate separately, as the IR passes them.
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
                // An integer in a constant may hold the float of a union, but only if the constant also has a selector
                // byte.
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
        // Julia returns a union either in a stack slot or in a box of unknown type. The box then holds what the slot
        // could hold, so only a pointer with no stack slot among its places is unknown.
        let on_stack = |place: &Place| matches!(place.region, Region::Slot(_) | Region::Typed(_, Storage::Stack));
        if places.iter().any(|place| matches!(place.region, Region::Unknown | Region::Borrowed))
            && !places.iter().any(on_stack)
        {
            return vec![Byte::Unknown; size as usize];
        }
        places.iter().fold(vec![Byte::Untouched; size as usize], |mut bytes, &place| {
            for (byte, other) in bytes.iter_mut().zip(self.bytes_at(place, size)) {
                *byte = byte.join(other);
            }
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

    /// For an address in an `Array` whose elements may reach a float: how many dimensions it is known to have.
    pub fn float_array_dimensions(&self, address: Value) -> u64 {
        let dimensions = |place: &Place| match place.region {
            Region::Typed(id, Storage::Object) if !self.table.is_float_free(id) => {
                self.layout(id).size.saturating_sub(facts::abi::offset::ARRAY_SIZE) / 8
            }
            _ => 0,
        };
        self.places[address].iter().map(dimensions).min().unwrap_or(0)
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

    /// Whether the memory at `address` has its floats elsewhere than `slot` declares for its target.
    pub fn is_punned(&self, address: Value, slot: Slot) -> bool {
        match slot {
            Slot::Data(Some(id)) if self.table.get(id).is_some() => self.differs_from(address, id),
            // The receiver of an untyped pointer could store floats through it, and memory without floats has no
            // shadow.
            Slot::Data(None) => self.is_float_free(address),
            _ => false,
        }
    }

    /// Like [`Self::is_punned`], for an address that is stored in `holder`, whose layout declares its target.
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
}
