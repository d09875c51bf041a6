//! Builds a reply, which is a Julia struct, by the names of its fields.
//!
//! A reply is first put together as [`Data`], which any thread or the worker process can do. It then becomes Julia
//! objects in one step. The types of those come from the declared types of the fields, starting with the type that
//! the caller expects, so no global of the package is looked up and the world age does not matter.

use std::{ffi::c_void, mem};

use enzymers_core::Frame;
use jlrs::{
    data::managed::{string::JuliaString, value::ValueRet},
    memory::{scope::LocalScope, target::unrooted::Unrooted},
    prelude::*,
};

use crate::{
    failure::Failure,
    layouts::{JuliaType, concrete, members},
};

pub enum Data {
    Nothing,
    Bool(bool),
    Int(i64),
    /// A `String`, which need not be UTF-8.
    String(Vec<u8>),
    /// A `Ptr{Cvoid}`.
    Pointer(usize),
    /// The address of an existing object, which Julia keeps alive.
    Object(usize),
    Vector(Vec<Data>),
    /// The name of a struct, and all its fields.
    Record(String, Vec<(String, Data)>),
}

/// `record!(Name { field: value, ... })` is the [`Data`] for an instance of Julia's struct `Name`.
macro_rules! record {
    ($name:ident { $($field:ident: $value:expr),* $(,)? }) => {
        $crate::reply::Data::Record(
            stringify!($name).to_owned(),
            vec![$((stringify!($field).to_owned(), $crate::reply::Data::from($value))),*],
        )
    };
}
pub(crate) use record;

impl From<bool> for Data {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<usize> for Data {
    fn from(number: usize) -> Self {
        Self::Int(number as i64)
    }
}

impl From<String> for Data {
    fn from(text: String) -> Self {
        Self::String(text.into_bytes())
    }
}

impl From<Frame> for Data {
    fn from(frame: Frame) -> Self {
        frame.to_string().into()
    }
}

impl<T: Into<Data>> From<Option<T>> for Data {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nothing, Into::into)
    }
}

impl<T: Into<Data>> From<Vec<T>> for Data {
    fn from(elements: Vec<T>) -> Self {
        Self::Vector(elements.into_iter().map(Into::into).collect())
    }
}

unsafe extern "C" {
    fn jl_array_ptr_1d_push(vector: Array, element: Value);
    fn jl_new_structv(ty: DataType, fields: *const Value, count: u32) -> ValueRet;
}

impl Data {
    /// The bytes of a record's field, if it has such a field and that is a string.
    pub fn string(&self, field: &str) -> Option<&[u8]> {
        let Self::Record(_, fields) = self else { return None };
        match fields.iter().find(|(name, _)| name == field)? {
            (_, Self::String(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// Allocates an instance of `declared`. Nothing roots it, so it must be stored or returned to Julia before
    /// anything else is allocated.
    pub fn to_julia(&self, declared: JuliaType) -> Result<ValueRet, Failure> {
        let julia = declared.unrooted_target();
        // SAFETY: each value is live or has just been allocated, and `isa` allocates nothing for the concrete types
        // and unions of the records.
        let value = unsafe {
            match self {
                Self::Nothing => Value::nothing(&julia),
                Self::Bool(flag) => Value::new(julia, *flag).as_value(),
                Self::Int(number) => Value::new(julia, *number).as_value(),
                Self::String(bytes) => JuliaString::new_bytes(julia, bytes).as_value(),
                Self::Pointer(pointer) => Value::new(julia, *pointer as *mut c_void).as_value(),
                Self::Object(address) => mem::transmute::<*mut c_void, Value>(*address as *mut c_void),
                Self::Vector(elements) => new_vector(julia, member(declared, "Array")?, elements)?.as_value(),
                Self::Record(name, fields) => new_record(julia, member(declared, name)?, fields)?.as_value(),
            }
        };
        if !value.isa(declared) {
            return Err(Failure::internal(format!("a reply has an unexpected {}", value.datatype_name())));
        }
        Ok(value.leak())
    }
}

/// The type of this name that `declared` is, or is a union of.
fn member<'scope>(declared: JuliaType<'scope>, name: &str) -> Result<DataType<'scope>, Failure> {
    let found = members(declared).into_iter().filter_map(concrete).find(|ty| ty.name() == name);
    found.ok_or_else(|| Failure::internal(format!("a reply has an unexpected {name}")))
}

/// The elements are `Bool`s or objects. jlrs could store any kind, but only with the package JlrsCore.
fn new_vector(julia: Unrooted, ty: DataType, elements: &[Data]) -> Result<ValueRet, Failure> {
    let element_type = ty.parameter(0).expect("an array has an element type");
    let is_flags = concrete(element_type).is_some_and(|ty| ty.is::<bool>());
    julia.local_scope::<_, 1>(|mut frame| {
        // SAFETY: the type is that of a field's elements, and the frame roots the vector.
        let vector =
            unsafe { Array::new_for_unchecked(&mut frame, element_type, if is_flags { elements.len() } else { 0 }) };
        for (index, element) in elements.iter().enumerate() {
            match element {
                // SAFETY: the vector has a byte for each element.
                Data::Bool(flag) if is_flags => unsafe { vector.data_ptr().cast::<bool>().add(index).write(*flag) },
                _ if vector.ptr_array() => frame.local_scope::<_, 1>(|mut frame| {
                    // SAFETY: `to_julia` has checked the element's type, and it is rooted while the vector grows.
                    unsafe {
                        jl_array_ptr_1d_push(vector, element.to_julia(element_type)?.as_value().root(&mut frame))
                    };
                    Ok::<_, Failure>(())
                })?,
                _ => return Err(Failure::internal("a reply has a vector of an unexpected type")),
            }
        }
        Ok(vector.as_value().leak())
    })
}

fn new_record(julia: Unrooted, ty: DataType, fields: &[(String, Data)]) -> Result<ValueRet, Failure> {
    let mismatch = || Failure::internal(format!("the library and the package disagree on the fields of {}", ty.name()));
    if ty.n_fields() != Some(fields.len() as u32) {
        return Err(mismatch());
    }
    julia.unsized_local_scope(fields.len(), |mut frame| {
        let mut values = Vec::new();
        for index in 0..fields.len() {
            let name = ty.field_name_str(index);
            let (_, data) = fields.iter().find(|(field, _)| Some(field.as_str()) == name).ok_or_else(mismatch)?;
            let value = data.to_julia(ty.field_type(index).ok_or_else(mismatch)?)?;
            // SAFETY: nothing has been allocated since the value was.
            values.push(unsafe { value.as_value() }.root(&mut frame));
        }
        // SAFETY: there is a rooted value for each field, whose type `to_julia` has checked, so this cannot throw.
        Ok(unsafe { jl_new_structv(ty, values.as_ptr(), values.len() as u32) })
    })
}
