//! Attributes of functions and calls.

use std::ptr;

use llvm_sys::prelude::LLVMAttributeRef;

use super::{ContextRef, Function, Instruction, Type, borrowed_text};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(transparent)]
pub struct Attribute(LLVMAttributeRef);

/// What an attribute is attached to.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Position {
    Function,
    Result,
    Parameter(usize),
}

impl Position {
    fn index(self) -> u32 {
        match self {
            Position::Function => llvm_sys::LLVMAttributeFunctionIndex,
            Position::Result => llvm_sys::LLVMAttributeReturnIndex,
            Position::Parameter(index) => index as u32 + 1,
        }
    }
}

/// The number of one of LLVM's own attributes, or zero for any other name.
fn kind(name: &str) -> u32 {
    ffi!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()))
}

impl ContextRef {
    /// One of LLVM's own attributes, such as `noinline` (with value zero) or `align`.
    pub fn enum_attribute(self, name: &str, value: u64) -> Attribute {
        Attribute(ffi!(LLVMCreateEnumAttribute(self.0, kind(name), value)))
    }

    /// One of LLVM's own attributes that holds a type, such as `sret`.
    pub fn type_attribute(self, name: &str, ty: Type) -> Attribute {
        Attribute(ffi!(LLVMCreateTypeAttribute(self.0, kind(name), ty.0)))
    }

    pub fn string_attribute(self, key: &str, value: &str) -> Attribute {
        let (key_length, value_length) = (key.len() as u32, value.len() as u32);
        Attribute(ffi!(LLVMCreateStringAttribute(
            self.0,
            key.as_ptr().cast(),
            key_length,
            value.as_ptr().cast(),
            value_length
        )))
    }
}

impl Attribute {
    pub fn is_string(self) -> bool {
        ffi!(LLVMIsStringAttribute(self.0)) != 0
    }

    /// The key of a string attribute.
    pub fn key(self) -> Option<String> {
        let mut length = 0;
        let start = self.is_string().then(|| ffi!(LLVMGetStringAttributeKind(self.0, &mut length)))?;
        Some(borrowed_text(start, length as usize))
    }

    /// The value of a string attribute.
    pub fn text(self) -> Option<String> {
        let mut length = 0;
        let start = self.is_string().then(|| ffi!(LLVMGetStringAttributeValue(self.0, &mut length)))?;
        Some(borrowed_text(start, length as usize))
    }

    /// The value of an attribute such as `align` or `memory`.
    pub fn number(self) -> Option<u64> {
        (ffi!(LLVMIsEnumAttribute(self.0)) != 0).then(|| ffi!(LLVMGetEnumAttributeValue(self.0)))
    }

    /// The type in an attribute such as `sret`.
    pub fn ty(self) -> Option<Type> {
        (ffi!(LLVMIsTypeAttribute(self.0)) != 0).then(|| Type(ffi!(LLVMGetTypeAttributeValue(self.0))))
    }

    pub fn is_named(self, name: &str) -> bool {
        match self.key() {
            Some(key) => key == name,
            None => ffi!(LLVMGetEnumAttributeKind(self.0)) == kind(name),
        }
    }
}

/// Functions and calls have the same attribute methods under different C names.
macro_rules! attribute_methods {
    ($holder:ty, $count:ident, $all:ident, $get_enum:ident, $get_string:ident, $add:ident,
     $remove_enum:ident, $remove_string:ident) => {
        impl $holder {
            pub fn attributes(self, position: Position) -> Vec<Attribute> {
                let count = ffi!($count(self.0.0, position.index()));
                let mut attributes = vec![Attribute(ptr::null_mut()); count as usize];
                if count > 0 {
                    ffi!($all(self.0.0, position.index(), attributes.as_mut_ptr().cast()));
                }
                attributes
            }

            /// Finds one of LLVM's own attributes or a string attribute.
            pub fn attribute(self, position: Position, name: &str) -> Option<Attribute> {
                let found = match kind(name) {
                    0 => ffi!($get_string(self.0.0, position.index(), name.as_ptr().cast(), name.len() as u32)),
                    kind => ffi!($get_enum(self.0.0, position.index(), kind)),
                };
                (!found.is_null()).then_some(Attribute(found))
            }

            pub fn has_attribute(self, position: Position, name: &str) -> bool {
                self.attribute(position, name).is_some()
            }

            /// The value of a string attribute.
            pub fn attribute_text(self, position: Position, key: &str) -> Option<String> {
                self.attribute(position, key)?.text()
            }

            pub fn add_attribute(self, position: Position, attribute: Attribute) {
                ffi!($add(self.0.0, position.index(), attribute.0));
            }

            /// Adds one of LLVM's own attributes, or a string attribute, without a value.
            pub fn add_flag(self, position: Position, name: &str) {
                match kind(name) {
                    0 => self.set_attribute_text(position, name, ""),
                    _ => self.add_attribute(position, self.ty().context().enum_attribute(name, 0)),
                }
            }

            pub fn set_attribute_text(self, position: Position, key: &str, value: &str) {
                self.add_attribute(position, self.ty().context().string_attribute(key, value));
            }

            pub fn remove_attribute(self, position: Position, name: &str) {
                match kind(name) {
                    0 => ffi!($remove_string(self.0.0, position.index(), name.as_ptr().cast(), name.len() as u32)),
                    kind => ffi!($remove_enum(self.0.0, position.index(), kind)),
                }
            }
        }
    };
}

attribute_methods!(
    Function,
    LLVMGetAttributeCountAtIndex,
    LLVMGetAttributesAtIndex,
    LLVMGetEnumAttributeAtIndex,
    LLVMGetStringAttributeAtIndex,
    LLVMAddAttributeAtIndex,
    LLVMRemoveEnumAttributeAtIndex,
    LLVMRemoveStringAttributeAtIndex
);
attribute_methods!(
    Instruction,
    LLVMGetCallSiteAttributeCount,
    LLVMGetCallSiteAttributes,
    LLVMGetCallSiteEnumAttribute,
    LLVMGetCallSiteStringAttribute,
    LLVMAddCallSiteAttribute,
    LLVMRemoveCallSiteEnumAttribute,
    LLVMRemoveCallSiteStringAttribute
);
