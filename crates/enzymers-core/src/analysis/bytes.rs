//! The lattice of [type analysis](super::types): what a single byte of memory may hold.
//!
//! ```text
//! Untouched < Unknown < Padding < Integer < Float or Pointer < Contradictory
//! ```
//!
//! A byte that is seen both as an integer and as a float is part of a union, and becomes a `Float` that is `shared`.
//! `Overlaid` comes only from a layout, and is above everything but `Contradictory`.

use cranelift_entity::SecondaryMap;

use crate::{
    facts::{FloatKind, Layout, LayoutId, Layouts, Slot, abi::space},
    llvm::{DataLayout, Type},
};

/// `index` is the byte's position in its float or pointer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Byte {
    /// Nothing is ever written here.
    Untouched,
    Unknown,
    /// Padding, or a byte that is only known to be read as an integer. Any evidence overrides it.
    Padding,
    Integer,
    /// If `shared`, it is part of a union, and may hold an integer instead.
    Float {
        kind: FloatKind,
        index: u8,
        shared: bool,
    },
    Pointer {
        index: u8,
        object: bool,
        /// The address space of a GPU's pointer, and otherwise zero.
        space: u8,
    },
    /// Part of a union whose members put different floats on the same bytes. A load or store of a float type is taken
    /// to name the right one.
    Overlaid,
    Contradictory,
}

impl Byte {
    pub fn is_known(self) -> bool {
        !matches!(self, Self::Untouched | Self::Unknown | Self::Padding)
    }

    pub fn may_be_float(self) -> bool {
        matches!(self, Self::Float { .. } | Self::Overlaid | Self::Contradictory)
    }

    pub fn join(self, other: Self) -> Self {
        use Byte::*;
        match (self, other) {
            _ if self == other => self,
            (Untouched, byte) | (byte, Untouched) | (Unknown, byte) | (byte, Unknown) => byte,
            (Padding, byte) | (byte, Padding) => byte,
            (Contradictory, _) | (_, Contradictory) => Contradictory,
            (Overlaid, _) | (_, Overlaid) => Overlaid,
            (Float { kind, index, .. }, Integer) | (Integer, Float { kind, index, .. }) => {
                Float { kind, index, shared: true }
            }
            (Float { kind, index, .. }, Float { kind: other_kind, index: other_index, .. })
                if (kind, index) == (other_kind, other_index) =>
            {
                Float { kind, index, shared: true }
            }
            // Julia fills the pointer slots of a struct on the stack with an integer.
            (pointer @ Pointer { .. }, Integer) | (Integer, pointer @ Pointer { .. }) => pointer,
            (Pointer { index, space, .. }, Pointer { index: other_index, space: other, .. })
                if index == other_index =>
            {
                Pointer { index, object: false, space: space.max(other) }
            }
            _ => Contradictory,
        }
    }

    pub fn of_slot(slot: Slot) -> impl Iterator<Item = Self> {
        (0..slot.size()).map(move |index| match (slot, index as u8) {
            (Slot::Float(kind), index) => Self::Float { kind, index, shared: false },
            (Slot::Either(kind), index) => Self::Float { kind, index, shared: true },
            (Slot::Integer(_), _) => Self::Integer,
            (Slot::Mixed(_), _) => Self::Overlaid,
            (Slot::Object(_), index) => Self::Pointer { index, object: true, space: 0 },
            (Slot::Data(_), index) => Self::Pointer { index, object: false, space: 0 },
        })
    }

    /// The bytes of a value of an LLVM type, where those of integers are `integer`.
    pub fn of_type(ty: Type, integer: Self, data_layout: DataLayout) -> Vec<Self> {
        let mut bytes = vec![Self::Padding; data_layout.store_size(ty) as usize];
        for (offset, leaf) in data_layout.leaves(ty) {
            let pattern: Vec<Self> = match (FloatKind::of(leaf), leaf.address_space()) {
                (Some(kind), _) => Self::of_slot(Slot::Float(kind)).collect(),
                (_, Some(space @ ..space::OBJECT)) => {
                    (0..8).map(|index| Self::Pointer { index, object: false, space: space as u8 }).collect()
                }
                (_, Some(_)) => Self::of_slot(Slot::Object(None)).collect(),
                _ => vec![integer],
            };
            let target = &mut bytes[offset as usize..][..data_layout.store_size(leaf) as usize];
            for (target, byte) in target.iter_mut().zip(pattern.into_iter().cycle()) {
                *target = byte;
            }
        }
        bytes
    }
}

/// The layouts of a module, and for each whether a float can be reached from it.
pub struct TypeTable {
    layouts: Layouts,
    reaches_floats: SecondaryMap<LayoutId, bool>,
}

impl TypeTable {
    pub fn new(layouts: Layouts) -> Self {
        let mut table = Self { layouts, reaches_floats: SecondaryMap::new() };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (id, layout) in table.layouts.0.iter().filter(|(_, layout)| !layout.is_opaque) {
                if !table.reaches_floats[id] && layout.fields.iter().any(|field| table.slot_reaches_floats(field.slot))
                {
                    table.reaches_floats[id] = true;
                    changed = true;
                }
            }
        }
        table
    }

    pub fn get(&self, id: LayoutId) -> Option<&Layout> {
        self.layouts.0.get(id)
    }

    pub fn slot_reaches_floats(&self, slot: Slot) -> bool {
        match slot {
            Slot::Integer(_) => false,
            Slot::Object(Some(target)) | Slot::Data(Some(target)) => !self.is_float_free(target),
            _ => true,
        }
    }

    pub fn is_float_free(&self, id: LayoutId) -> bool {
        self.get(id).is_some() && !self.reaches_floats[id]
    }

    pub fn has_pointers(&self, id: LayoutId) -> bool {
        let is_pointer = |slot| matches!(slot, Slot::Object(_) | Slot::Data(_));
        self.get(id).is_none_or(|layout| layout.fields.iter().any(|field| is_pointer(field.slot)))
    }
}

impl Layout {
    /// The slot that covers a byte, and the byte's position in it.
    pub fn slot_at(&self, offset: u64) -> Option<(Slot, u64)> {
        let field = self.fields[..self.fields.partition_point(|field| field.offset <= offset)].last()?;
        (offset < field.offset + field.slot.size()).then_some((field.slot, offset - field.offset))
    }

    pub fn byte(&self, offset: u64) -> Byte {
        match self.slot_at(offset) {
            Some((Slot::Integer(_), _)) => Byte::Integer,
            Some((slot, index)) => Byte::of_slot(slot).nth(index as usize).unwrap_or(Byte::Unknown),
            None if offset < self.size => Byte::Padding,
            None => Byte::Unknown,
        }
    }

    /// The slot that fills the whole layout by repetition, if there is one.
    pub fn repeated_slot(&self) -> Option<Slot> {
        let slot = self.fields.first()?.slot;
        let fills = self.fields.len() as u64 * slot.size() == self.size;
        (fills && self.fields.iter().all(|field| field.slot == slot)).then_some(slot)
    }
}
