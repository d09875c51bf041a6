//! Loads, stores and copies that claim no more alignment than is known.

use super::leaves::{cast_pointer, gc_count, is_gc_pointer, parts};
use crate::llvm::{Builder, DataLayout, Instruction, Type, Value};

/// Data of more bytes than this is copied by `memcpy` and not leaf by leaf.
const LARGEST_UNROLLED_COPY: u64 = 128;

#[derive(Clone, Copy)]
pub struct Address {
    pub base: Value,
    base_alignment: u32,
    offset: u64,
}

impl Address {
    pub fn new(base: Value, alignment: u32) -> Self {
        Self { base, base_alignment: alignment, offset: 0 }
    }

    pub fn moved(self, bytes: u64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    pub fn alignment(self) -> u32 {
        1 << (self.offset | u64::from(self.base_alignment)).trailing_zeros()
    }

    pub fn pointer(self, builder: &Builder) -> Value {
        if self.offset == 0 {
            return self.base;
        }
        builder.offset(self.base, self.base.ty().context().int(64).const_int(self.offset as i64), true)
    }

    pub fn pointer_as(self, builder: &Builder, ty: Type) -> Value {
        cast_pointer(builder, self.pointer(builder), ty)
    }

    pub fn load(self, builder: &Builder, ty: Type) -> Instruction {
        let load = builder.load(ty, self.pointer(builder));
        load.set_alignment(load.alignment().min(self.alignment()));
        load
    }

    pub fn store(self, builder: &Builder, value: Value) {
        let store = builder.store(value, self.pointer(builder));
        store.set_alignment(store.alignment().min(self.alignment()));
    }
}

/// What a copy does with GC leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pointers {
    Copy,
    Clear,
    Skip,
}

/// Copies a `ty` and returns the GC leaves that were copied.
pub fn copy(builder: &Builder, layout: DataLayout, ty: Type, from: Address, to: Address, gc: Pointers) -> Vec<Value> {
    let descend =
        |ty: Type| gc_count(ty) > 0 || (ty.is_aggregate() && (1..=LARGEST_UNROLLED_COPY).contains(&layout.size(ty)));
    let mut pointers = Vec::new();
    for part in parts(layout, ty, &descend).into_iter().filter(|part| layout.size(part.ty) > 0) {
        let (from, to) = (from.moved(part.offset), to.moved(part.offset));
        match gc {
            Pointers::Skip if is_gc_pointer(part.ty) => {}
            Pointers::Clear if is_gc_pointer(part.ty) => to.store(builder, part.ty.zero()),
            _ if part.ty.is_aggregate() => {
                let located = |address: Address| (address.pointer(builder), address.alignment());
                builder.copy_bytes(located(to), located(from), layout.size(part.ty));
            }
            _ => {
                let value = *from.load(builder, part.ty);
                to.store(builder, value);
                pointers.extend(is_gc_pointer(part.ty).then_some(value));
            }
        }
    }
    pointers
}
