//! Reads the layouts of Julia's types.

use enzymers_core::facts::{Field, FloatKind, Layout, LayoutId, Layouts, Slot};
use jlrs::{
    data::{
        managed::{datatype::DataType, symbol::Symbol, union::Union},
        types::typecheck::Typecheck,
    },
    prelude::*,
};
use rustc_hash::FxHashMap;

/// Any Julia type. Types are rooted by the signatures and objects that they were found in.
pub type JuliaType<'scope> = Value<'scope, 'static>;

/// How many pointers are followed from one type. A type may refer to ever larger types.
const MAX_DEPTH: usize = 48;

unsafe extern "C" {
    fn jl_stored_inline(ty: JuliaType) -> i32;
    fn jl_subtype(ty: JuliaType, supertype: JuliaType) -> i32;
}

fn is_subtype(ty: JuliaType, supertype: JuliaType) -> bool {
    // SAFETY: both are live types, and the function does not throw.
    unsafe { jl_subtype(ty, supertype) != 0 }
}

/// Whether values of this type are stored in place in a field or an array, and not boxed.
fn is_stored_inline(ty: JuliaType) -> bool {
    // SAFETY: `ty` is a live type, and the function does not throw.
    unsafe { jl_stored_inline(ty) != 0 }
}

/// Like `Value::cast`, whose error needs the package JlrsCore.
pub fn downcast<'scope, T: Managed<'scope, 'static> + Typecheck>(value: JuliaType<'scope>) -> Option<T> {
    // SAFETY: the value has just been found to be a `T`.
    value.is::<T>().then(|| unsafe { value.cast_unchecked() })
}

pub fn concrete(ty: JuliaType) -> Option<DataType> {
    downcast::<DataType>(ty).filter(|ty| ty.is_concrete_type())
}

/// The name of a type that `Core` defines, and the empty string for any other.
fn core_name<'scope>(ty: DataType<'scope>) -> &'scope str {
    let module = ty.type_name().module();
    let is_core = module.name().as_bytes() == b"Core";
    if is_core { ty.type_name().name().as_str().unwrap_or_default() } else { "" }
}

pub fn members(ty: JuliaType) -> Vec<JuliaType> {
    downcast::<Union>(ty).map_or_else(|| vec![ty], Union::variants)
}

/// The bytes that may be read through a pointer to any instance, if the type fixes that.
pub fn instance_size(ty: DataType) -> Option<u64> {
    match core_name(ty) {
        "GenericMemory" => Some(16),
        "String" | "Symbol" | "SimpleVector" => None,
        _ => ty.size().map(u64::from),
    }
}

/// Slots that follow each other without padding.
pub fn packed(slots: impl IntoIterator<Item = Slot>) -> Layout {
    let mut layout = Layout::default();
    for slot in slots {
        layout.fields.push(Field { offset: layout.size, slot });
        layout.size += slot.size();
    }
    layout
}

pub struct LayoutReader<'scope> {
    /// The package's union of the types that have no derivative, whatever their fields hold.
    opaque: Option<JuliaType<'scope>>,
    pub table: Layouts,
    by_type: FxHashMap<usize, LayoutId>,
    by_content: FxHashMap<Layout, LayoutId>,
    depth: usize,
}

impl<'scope> LayoutReader<'scope> {
    pub fn new(opaque: Option<JuliaType<'scope>>) -> Self {
        Self {
            opaque,
            table: Layouts(Default::default()),
            by_type: Default::default(),
            by_content: Default::default(),
            depth: 0,
        }
    }

    /// Numbers a layout that belongs to no Julia type.
    pub fn intern(&mut self, layout: Layout) -> LayoutId {
        *self.by_content.entry(layout).or_insert_with_key(|layout| self.table.0.push(layout.clone()))
    }

    /// The layout of the instances of a concrete type.
    pub fn instances(&mut self, ty: DataType) -> LayoutId {
        let key = ty.as_value().data_ptr().addr().get();
        if let Some(&id) = self.by_type.get(&key) {
            return id;
        }
        // The number comes first, because the fields may lead back to this type.
        let id = self.table.0.push(Layout::default());
        self.by_type.insert(key, id);
        self.depth += 1;
        self.table.0[id] = self.inline(ty);
        self.depth -= 1;
        id
    }

    /// A pointer to a boxed value of any type.
    pub fn reference(&mut self, ty: JuliaType) -> Slot {
        let mut members = members(ty);
        if members.len() > 1 {
            members.retain(|&member| concrete(member).is_none_or(|member| member.instance().is_none()));
        }
        match members[..] {
            [only] if self.depth < MAX_DEPTH => Slot::Object(concrete(only).map(|only| self.instances(only))),
            _ => Slot::Object(None),
        }
    }

    /// The bytes of an instance of a concrete type. Unlike the table's entry, this is complete
    /// even while that type is being read.
    pub fn inline(&mut self, ty: DataType) -> Layout {
        let element = |index| ty.parameter(index).expect("a concrete type has all its parameters");
        match core_name(ty) {
            "BFloat16" => packed([Slot::Float(FloatKind::Brain)]),
            "Float16" => packed([Slot::Float(FloatKind::Half)]),
            "Float32" => packed([Slot::Float(FloatKind::Single)]),
            "Float64" => packed([Slot::Float(FloatKind::Double)]),
            "Ptr" | "LLVMPtr" => packed([self.data(element(0))]),
            "String" | "Symbol" => packed([Slot::Integer(8)]),
            "SimpleVector" => packed([Slot::Integer(8), Slot::Object(None)]),
            "GenericMemory" => packed([Slot::Integer(8), self.memory_data(element(0), element(1))]),
            "GenericMemoryRef" => {
                let is_empty = concrete(element(1)).is_some_and(|element| element.size() == Some(0));
                let holds_index = is_stored_inline(element(1)) && (is_empty || element(1).is::<Union>());
                let position = if holds_index { Slot::Integer(8) } else { self.memory_data(element(0), element(1)) };
                packed([position, ty.field_type(1).map_or(Slot::Object(None), |memory| self.reference(memory))])
            }
            _ if ty.is_primitive_type() => packed(ty.size().map(|size| Slot::Integer(size.into()))),
            _ => self.structure(ty),
        }
    }

    fn structure(&mut self, ty: DataType) -> Layout {
        let is_opaque = self.opaque.is_some_and(|opaque| is_subtype(ty.as_value(), opaque));
        // The fields of types, methods, modules and tasks lead to the whole runtime.
        let hides_fields = is_opaque && !core_name(ty).is_empty();
        let mut fields = Vec::new();
        for index in 0..ty.n_fields().unwrap_or(0) as usize {
            let field_type = ty.field_type(index).expect("the field exists");
            let start = u64::from(ty.field_offset(index).expect("the field exists"));
            let part = if ty.is_pointer_field(index) == Some(true) {
                packed([if hides_fields { Slot::Object(None) } else { self.reference(field_type) }])
            } else if let Some(field_type) = concrete(field_type) {
                self.inline(field_type)
            } else {
                let selector = u64::from(ty.field_size(index).expect("the field exists")) - 1;
                let mut payload = self.union_payload(field_type);
                payload.fields.push(Field { offset: selector, slot: Slot::Integer(1) });
                payload
            };
            fields.extend(part.fields.iter().map(|field| Field { offset: start + field.offset, slot: field.slot }));
        }
        Layout { size: ty.size().unwrap_or(0).into(), fields, is_opaque }
    }

    fn memory_data(&mut self, kind: JuliaType, element: JuliaType) -> Slot {
        let is_atomic = downcast::<Symbol>(kind).is_some_and(|kind| kind.as_bytes() == b"atomic");
        let is_word = |ty: DataType| ty.size().is_some_and(|size| size <= 8 && size.is_power_of_two());
        // Other atomic elements are padded, or stored beside a lock.
        let is_plain = !is_atomic || !is_stored_inline(element) || concrete(element).is_some_and(is_word);
        if is_plain { self.data(element) } else { Slot::Data(None) }
    }

    /// A pointer to a sequence of elements, stored as an array stores them.
    fn data(&mut self, element: JuliaType) -> Slot {
        if self.depth >= MAX_DEPTH || !element.is_type() {
            return Slot::Data(None);
        }
        if !is_stored_inline(element) {
            let boxed = packed([self.reference(element)]);
            return Slot::Data(Some(self.intern(boxed)));
        }
        let alignments = members(element).into_iter().filter_map(|member| concrete(member)?.align());
        let alignment = u64::from(alignments.max().unwrap_or(1));
        let mut layout = match concrete(element) {
            Some(ty) if ty.size() == Some(0) => return Slot::Data(None),
            Some(ty) if !ty.is_primitive_type() => return Slot::Data(Some(self.instances(ty))),
            Some(ty) => self.inline(ty),
            None => self.union_payload(element),
        };
        layout.size = layout.size.next_multiple_of(alignment);
        Slot::Data((layout.size > 0).then(|| self.intern(layout)))
    }

    /// The bytes that the unboxed members of a union share.
    pub fn union_payload(&mut self, union: JuliaType) -> Layout {
        let mut size = 0;
        let mut marked = Vec::new();
        for member in members(union).into_iter().filter_map(concrete) {
            if member.mutable() || member.has_pointer_fields() != Some(false) {
                continue;
            }
            let layout = self.inline(member);
            size = size.max(layout.size);
            marked.extend(layout.fields.iter().filter_map(|field| {
                let slot = match field.slot {
                    Slot::Integer(_) => return None,
                    Slot::Float(kind) | Slot::Either(kind) => Slot::Either(kind),
                    other => Slot::Mixed(other.size()),
                };
                Some(Field { slot, ..*field })
            }));
        }
        overlay(marked, size)
    }
}

/// Merges fields that overlap, and fills the rest of `size` bytes with integers.
fn overlay(mut marked: Vec<Field>, size: u64) -> Layout {
    marked.sort_by_key(|field| field.offset);
    let mut fields: Vec<Field> = Vec::new();
    let mut end = 0;
    for field in marked {
        let field_end = field.offset + field.slot.size();
        match fields.last_mut() {
            Some(last) if *last == field => {}
            Some(last) if field.offset < end => last.slot = Slot::Mixed(end.max(field_end) - last.offset),
            _ => {
                fields.extend(
                    (end < field.offset).then(|| Field { offset: end, slot: Slot::Integer(field.offset - end) }),
                );
                fields.push(field);
            }
        }
        end = end.max(field_end);
    }
    fields.extend((end < size).then(|| Field { offset: end, slot: Slot::Integer(size - end) }));
    Layout { size, fields, is_opaque: false }
}
