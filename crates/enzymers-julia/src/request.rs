//! Reads a request, which is a Julia struct, by the names of its fields.
//!
//! Nothing here needs a root of its own. Julia roots the request, and records, vectors, strings and fields of type
//! `Any` are reached from it by pointers. Only numbers are stored in place, and each is copied out of its temporary
//! box before anything else is allocated.

use std::{
    ffi::{OsStr, c_void},
    mem::ManuallyDrop,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use enzymers_core::llvm::{self, Module};
use jlrs::{
    convert::unbox::Unbox,
    data::{
        managed::{string::JuliaString, symbol::Symbol},
        types::typecheck::Typecheck,
    },
    prelude::*,
};

use crate::{
    failure::Failure,
    layouts::{concrete, downcast},
};

/// A request, or a record inside one.
#[derive(Clone, Copy)]
pub struct Record<'scope>(Value<'scope, 'static>);

impl<'scope> Record<'scope> {
    /// # Safety
    /// The request is rooted and stays unchanged during `'scope`. Each pointer in it is a live handle of LLVM, of the
    /// kind that its field's comment names, which no other thread uses.
    pub unsafe fn new(request: Value<'scope, 'static>) -> Self {
        Self(request)
    }

    /// The name of the struct.
    pub fn name(self) -> &'scope str {
        self.0.datatype_name()
    }

    /// The value of a field. This must run on Julia's thread.
    pub fn get<T: FromJulia<'scope>>(self, field: &str) -> Result<T, Failure> {
        let read = || {
            let ty = self.0.datatype();
            let index = (0..ty.n_fields()? as usize).find(|&index| ty.field_name_str(index) == Some(field))?;
            let value = self.0.get_nth_field(self.0.unrooted_target(), index).ok()?;
            // SAFETY: the request roots the value, or it is a number that is copied at once.
            T::from_julia(unsafe { value.as_value() })
        };
        read().ok_or_else(|| Failure::internal(format!("{} has no field {field} of the expected type", self.name())))
    }
}

/// What a field can be read as.
pub trait FromJulia<'scope>: Sized {
    /// Returns `None` for a value of another type.
    fn from_julia(value: Value<'scope, 'static>) -> Option<Self>;
}

/// Like `Value::unbox`, whose error needs the package JlrsCore.
fn unbox<T: Unbox + Typecheck>(value: Value) -> Option<T::Output> {
    // SAFETY: the value has just been found to be a `T`.
    value.is::<T>().then(|| unsafe { value.unbox_unchecked::<T>() })
}

impl FromJulia<'_> for bool {
    fn from_julia(value: Value) -> Option<Self> {
        Some(unbox::<bool>(value)?.as_bool())
    }
}

impl FromJulia<'_> for u64 {
    fn from_julia(value: Value) -> Option<Self> {
        unbox::<u64>(value)
    }
}

/// An `Int` that is not negative.
impl FromJulia<'_> for usize {
    fn from_julia(value: Value) -> Option<Self> {
        unbox::<i64>(value)?.try_into().ok()
    }
}

impl FromJulia<'_> for i64 {
    fn from_julia(value: Value) -> Option<Self> {
        unbox::<i64>(value)
    }
}

/// The bytes of a `String` or a `Symbol`, which need not be UTF-8.
impl<'scope> FromJulia<'scope> for &'scope [u8] {
    fn from_julia(value: Value<'scope, 'static>) -> Option<Self> {
        let string = downcast::<JuliaString>(value).map(JuliaString::as_bytes);
        string.or_else(|| downcast::<Symbol>(value).map(Symbol::as_bytes))
    }
}

impl FromJulia<'_> for String {
    fn from_julia(value: Value<'_, 'static>) -> Option<Self> {
        Some(String::from_utf8_lossy(<&[u8]>::from_julia(value)?).into_owned())
    }
}

impl FromJulia<'_> for PathBuf {
    fn from_julia(value: Value<'_, 'static>) -> Option<Self> {
        Some(OsStr::from_bytes(<&[u8]>::from_julia(value)?).into())
    }
}

/// Any object, from a field or a vector of type `Any`.
impl<'scope> FromJulia<'scope> for Value<'scope, 'static> {
    fn from_julia(value: Self) -> Option<Self> {
        Some(value)
    }
}

/// An immutable struct is refused: it may be stored in place, and then nothing roots its box.
impl<'scope> FromJulia<'scope> for Record<'scope> {
    fn from_julia(value: Value<'scope, 'static>) -> Option<Self> {
        value.datatype().mutable().then_some(Self(value))
    }
}

/// A `Union{Nothing, T}`.
impl<'scope, T: FromJulia<'scope>> FromJulia<'scope> for Option<T> {
    fn from_julia(value: Value<'scope, 'static>) -> Option<Self> {
        if value.is::<Nothing>() { Some(None) } else { T::from_julia(value).map(Some) }
    }
}

/// A vector of `Bool`s or of objects.
impl<'scope, T: FromJulia<'scope>> FromJulia<'scope> for Vec<T> {
    fn from_julia(value: Value<'scope, 'static>) -> Option<Self> {
        let vector = downcast::<Array>(value)?;
        let is_flags = concrete(vector.element_type()).is_some_and(|ty| ty.is::<bool>());
        // SAFETY: the index is in bounds, and the vector holds what it is read as. An undefined element is null, and
        // the boxes of the two `Bool`s are never freed.
        let element = |index| unsafe {
            if is_flags {
                return Some(
                    Value::new(value.unrooted_target(), *vector.data_ptr().cast::<bool>().add(index)).as_value(),
                );
            }
            vector.ptr_array().then(|| *vector.data_ptr().cast::<Option<Value>>().add(index))?
        };
        (0..vector.length()).map(|index| T::from_julia(element(index)?)).collect()
    }
}

/// A `Ptr{Cvoid}` that is not null.
impl FromJulia<'_> for *mut c_void {
    fn from_julia(value: Value) -> Option<Self> {
        unbox::<*mut c_void>(value).filter(|pointer| !pointer.is_null())
    }
}

/// An `LLVMModuleRef`, which its owner lends for the request.
pub type LentModule = ManuallyDrop<Module>;

impl FromJulia<'_> for LentModule {
    fn from_julia(value: Value<'_, 'static>) -> Option<Self> {
        // SAFETY: the request's pointers are live handles, as `Record::new` requires.
        <*mut c_void>::from_julia(value).map(|raw| unsafe { Module::borrow_raw(raw.cast()) })
    }
}

/// An `LLVMValueRef`.
impl FromJulia<'_> for llvm::Value {
    fn from_julia(value: Value<'_, 'static>) -> Option<Self> {
        // SAFETY: the request's pointers are live handles, as `Record::new` requires.
        <*mut c_void>::from_julia(value).map(|raw| unsafe { llvm::Value::from_raw(raw.cast()) })
    }
}
