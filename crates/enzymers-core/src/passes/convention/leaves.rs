//! The GC pointers inside a type.

use crate::{
    facts::abi::space,
    llvm::{Builder, ContextRef, DataLayout, Opcode, Type, Value},
};

pub fn object_type(context: ContextRef) -> Type {
    context.pointer(space::OBJECT)
}

pub fn is_gc_pointer(ty: Type) -> bool {
    ty.address_space().is_some_and(space::is_seen_by_collector)
}

/// Counts the scalars that pass a test, without visiting each element of an array.
fn count(ty: Type, test: fn(Type) -> bool) -> u64 {
    match ty.repetition() {
        Some((element, length)) => count(element, test).saturating_mul(length),
        None if ty.is_aggregate() => ty.members().into_iter().map(|m| count(m, test)).fold(0, u64::saturating_add),
        None => test(ty).into(),
    }
}

pub fn gc_count(ty: Type) -> u64 {
    count(ty, is_gc_pointer)
}

fn scalar_count(ty: Type) -> u64 {
    count(ty, |_| true)
}

pub fn is_all_gc(ty: Type) -> bool {
    gc_count(ty) > 0 && gc_count(ty) == scalar_count(ty)
}

/// A part of a value.
#[derive(Clone)]
pub struct Leaf {
    pub ty: Type,
    pub offset: u64,
    pub path: Vec<u32>,
}

/// Takes a type apart, in memory order, for as long as `descend` asks for it.
pub fn parts(layout: DataLayout, ty: Type, descend: &dyn Fn(Type) -> bool) -> Vec<Leaf> {
    if !(ty.is_aggregate() || ty.vector_length().is_some()) || !descend(ty) {
        return vec![Leaf { ty, offset: 0, path: Vec::new() }];
    }
    let members = ty.vector_length().map_or_else(|| ty.members(), |length| vec![ty.element(); length as usize]);
    let mut all = Vec::new();
    for (index, member) in (0..).zip(members) {
        for mut part in parts(layout, member, descend) {
            part.offset += layout.member_offset(ty, index);
            part.path.insert(0, index);
            all.push(part);
        }
    }
    all
}

pub fn gc_leaves(layout: DataLayout, ty: Type) -> Vec<Leaf> {
    parts(layout, ty, &|ty| gc_count(ty) > 0).into_iter().filter(|leaf| is_gc_pointer(leaf.ty)).collect()
}

impl Leaf {
    pub fn extract(&self, builder: &Builder, whole: Value) -> Value {
        self.path.iter().fold(whole, |value, &index| match value.ty().vector_length() {
            Some(_) => builder.extract_element(value, value.ty().context().int(32).const_int(index.into())),
            None => builder.extract_value(value, index),
        })
    }
}

/// A pointer in the address space of `ty`.
pub fn cast_pointer(builder: &Builder, pointer: Value, ty: Type) -> Value {
    if pointer.ty() == ty { pointer } else { builder.cast(Opcode::LLVMAddrSpaceCast, pointer, ty) }
}
