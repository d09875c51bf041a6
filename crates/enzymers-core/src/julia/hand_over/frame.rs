//! The layout of a loop's frame, and the code that writes and reads one.
//!
//! A frame is a `SimpleVector` of objects, any of which may be null, and some bytes:
//!
//! ```text
//! bytes:     stop, count, has ended,  the numbers among the phis and the outputs,  all other values,  the slots' bytes
//! objects:   those among the phis, the outputs, the inputs and the slots
//! ```
//!
//! `count` is the number of iterations since the hand-over. The loop's copy pauses once that has reached `stop`.

use rustc_hash::FxHashSet;

use super::{LoopSite, live::Live};
use crate::{
    derive::{Marks, Referent},
    facts::abi::space,
    ir::{Access, AliasClass, Builder, Value},
    julia::host::{element, simple_vector},
    llvm::Type,
};

// The offsets of the first words.
pub const STOP: u64 = 0;
pub const COUNT: u64 = 8;
pub const HAS_ENDED: u64 = 16;
const HEADER: u64 = 24;

#[derive(Clone, Copy)]
pub enum FramePart {
    /// A phi of the header, with its value in the next iteration.
    Carried(Value),
    Output(Value),
    Input(Value),
    Leaf {
        slot: Value,
        offset: u64,
    },
    Bytes {
        slot: Value,
        size: u64,
    },
}

impl FramePart {
    /// The value itself, or the address of the slot.
    pub fn value(self) -> Value {
        match self {
            Self::Carried(value) | Self::Output(value) | Self::Input(value) => value,
            Self::Leaf { slot, .. } | Self::Bytes { slot, .. } => slot,
        }
    }
}

#[derive(Clone, Copy)]
enum Place {
    Object(usize),
    Bytes(u64),
}

#[derive(Default)]
pub struct LoopFrame {
    entries: Vec<(FramePart, Type, Place)>,
    size: u64,
    checked: u64,
    pointers: Vec<usize>,
    is_shadow: Vec<bool>,
    unchecked: Vec<usize>,
    copied_back: FxHashSet<Value>,
}

pub fn access() -> Access {
    Access::new(AliasClass::Unknown, 1)
}

impl LoopFrame {
    pub fn lay_out(builder: &Builder, live: &Live, marks: &Marks) -> Self {
        let mut frame = Self { size: HEADER, ..Self::default() };
        let phis = live.phis.iter().map(|&phi| FramePart::Carried(phi));
        let changing = phis.chain(live.outputs.iter().map(|&value| FramePart::Output(value)));
        let (pointers, numbers): (Vec<FramePart>, Vec<FramePart>) =
            changing.partition(|it| builder.ty(it.value()).is_pointer());
        for part in numbers {
            frame.add(builder, part, builder.ty(part.value()), false);
        }
        frame.checked = frame.size;
        for part in pointers.into_iter().chain(live.inputs.iter().map(|&value| FramePart::Input(value))) {
            let value = part.value();
            let is_listed = live.pointers.contains(&value) && !matches!(part, FramePart::Output(_));
            frame.pointers.extend(is_listed.then_some(frame.size as usize));
            frame.add(builder, part, builder.ty(value), marks.to_adjoints.contains(value));
        }
        for slot in live.slots.iter().filter(|slot| slot.is_carried) {
            frame.copied_back.extend(slot.is_used_outside.then_some(slot.pointer));
            if let Some(Referent::Bytes { pointers, .. }) = marks.referents.get(&slot.pointer) {
                frame.pointers.extend(pointers.iter().map(|offset| (frame.size + offset) as usize));
            }
            let Some(leaves) = &slot.leaves else {
                frame.add(
                    builder,
                    FramePart::Bytes { slot: slot.pointer, size: slot.size },
                    builder.word_type(),
                    false,
                );
                continue;
            };
            let first = frame.is_shadow.len();
            for &(offset, ty) in leaves {
                frame.add(builder, FramePart::Leaf { slot: slot.pointer, offset }, ty, slot.holds_shadows);
            }
            if slot.is_temporary {
                frame.unchecked.extend(first..frame.is_shadow.len());
            }
        }
        frame
    }

    fn add(&mut self, builder: &Builder, part: FramePart, ty: Type, is_shadow: bool) {
        if ty.address_space() == Some(space::OBJECT) {
            self.entries.push((part, ty, Place::Object(self.is_shadow.len())));
            self.is_shadow.push(is_shadow);
        } else {
            self.entries.push((part, ty, Place::Bytes(self.size)));
            let size = if let FramePart::Bytes { size, .. } = part { size } else { builder.size_of(ty) };
            self.size += size.next_multiple_of(8);
        }
    }

    pub fn site(&self, number: usize) -> LoopSite {
        let (size, checked) = (self.size as usize, self.checked as usize);
        let (pointers, is_shadow, unchecked) = (self.pointers.clone(), self.is_shadow.clone(), self.unchecked.clone());
        LoopSite { number, size, checked, pointers, is_shadow, unchecked }
    }

    pub fn parts(&self) -> impl Iterator<Item = FramePart> + '_ {
        self.entries.iter().map(|entry| entry.0)
    }

    pub fn has_objects_of(&self, slot: Value) -> bool {
        self.entries.iter().any(|entry| entry.0.value() == slot && matches!(entry.2, Place::Object(_)))
    }

    /// Whether the code after the loop needs what the loop has left in a slot.
    pub fn is_copied_back(&self, slot: Value) -> bool {
        self.copied_back.contains(&slot)
    }

    /// Writes each part that `source` gives a value for, or a slot's address. Returns the vector of the objects.
    pub fn write(
        &self,
        builder: &mut Builder,
        bytes: Value,
        mut source: impl FnMut(&mut Builder, FramePart) -> Option<Value>,
    ) -> Value {
        let mut objects = vec![builder.zero(builder.object_type()); self.is_shadow.len()];
        for &(part, ty, place) in &self.entries {
            let Some(mut value) = source(builder, part) else { continue };
            if let FramePart::Leaf { offset, .. } = part {
                let address = builder.field(value, offset);
                value = builder.load(ty, address, access());
            }
            match place {
                Place::Object(index) => objects[index] = value,
                Place::Bytes(offset) => match (part, builder.field(bytes, offset)) {
                    (FramePart::Bytes { size, .. }, address) => copy(builder, address, value, size),
                    (_, address) => builder.store(value, address, access()),
                },
            }
        }
        simple_vector(builder, &objects)
    }

    /// Reads each part for which `target` gives anything. That is where a slot's part is copied to. The values of the
    /// other parts are returned.
    pub fn read(
        &self,
        builder: &mut Builder,
        bytes: Value,
        objects: Value,
        target: impl Fn(FramePart) -> Option<Value>,
    ) -> Vec<(FramePart, Value)> {
        let mut values = Vec::new();
        for &(part, ty, place) in &self.entries {
            let Some(target) = target(part) else { continue };
            let value = match place {
                Place::Object(index) => element(builder, objects, index, ty, access()),
                Place::Bytes(offset) => match (part, builder.field(bytes, offset)) {
                    (FramePart::Bytes { size, .. }, address) => {
                        copy(builder, target, address, size);
                        continue;
                    }
                    (_, address) => builder.load(ty, address, access()),
                },
            };
            if let FramePart::Leaf { offset, .. } = part {
                let address = builder.field(target, offset);
                builder.store(value, address, access());
            } else {
                values.push((part, value));
            }
        }
        values
    }
}

fn copy(builder: &mut Builder, destination: Value, source: Value, size: u64) {
    let size = builder.word(size as i64);
    builder.move_bytes(destination, source, size);
}
