//! Types.

use std::{fmt, ptr};

use llvm_sys::prelude::LLVMTypeRef;

use super::{ContextRef, TypeKind, c_string, owned_text};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Type(pub(super) LLVMTypeRef);

pub(super) fn raw_types(types: &[Type]) -> *mut LLVMTypeRef {
    types.as_ptr().cast_mut().cast()
}

impl ContextRef {
    pub fn void(self) -> Type {
        Type(ffi!(LLVMVoidTypeInContext(self.0)))
    }

    pub fn int(self, bits: u32) -> Type {
        Type(ffi!(LLVMIntTypeInContext(self.0, bits)))
    }

    pub fn token(self) -> Type {
        Type(ffi!(LLVMTokenTypeInContext(self.0)))
    }

    pub fn half(self) -> Type {
        Type(ffi!(LLVMHalfTypeInContext(self.0)))
    }

    pub fn bfloat(self) -> Type {
        Type(ffi!(LLVMBFloatTypeInContext(self.0)))
    }

    pub fn float(self) -> Type {
        Type(ffi!(LLVMFloatTypeInContext(self.0)))
    }

    pub fn double(self) -> Type {
        Type(ffi!(LLVMDoubleTypeInContext(self.0)))
    }

    pub fn pointer(self, address_space: u32) -> Type {
        Type(ffi!(LLVMPointerTypeInContext(self.0, address_space)))
    }

    pub fn structure(self, members: &[Type]) -> Type {
        Type(ffi!(LLVMStructTypeInContext(self.0, raw_types(members), members.len() as u32, 0)))
    }

    pub fn packed_structure(self, members: &[Type]) -> Type {
        Type(ffi!(LLVMStructTypeInContext(self.0, raw_types(members), members.len() as u32, 1)))
    }

    pub fn named_structure(self, name: &str) -> Option<Type> {
        let name = c_string(name);
        let found = ffi!(LLVMGetTypeByName2(self.0, name.as_ptr()));
        (!found.is_null()).then_some(Type(found))
    }

    /// The float type that IR spells this way.
    pub fn float_named(self, name: &str) -> Option<Type> {
        Some(match name {
            "half" => self.half(),
            "float" => self.float(),
            "double" => self.double(),
            "bfloat" => self.bfloat(),
            "x86_fp80" => Type(ffi!(LLVMX86FP80TypeInContext(self.0))),
            "fp128" => Type(ffi!(LLVMFP128TypeInContext(self.0))),
            "ppc_fp128" => Type(ffi!(LLVMPPCFP128TypeInContext(self.0))),
            _ => return None,
        })
    }
}

impl Type {
    /// # Safety
    /// `raw` is a type of a live context.
    pub unsafe fn from_raw(raw: LLVMTypeRef) -> Self {
        Self(raw)
    }

    pub fn function(result: Type, parameters: &[Type], variadic: bool) -> Type {
        Type(ffi!(LLVMFunctionType(result.0, raw_types(parameters), parameters.len() as u32, variadic.into())))
    }

    pub fn array(self, length: u64) -> Type {
        Type(ffi!(LLVMArrayType2(self.0, length)))
    }

    pub fn vector(self, length: u32) -> Type {
        Type(ffi!(LLVMVectorType(self.0, length)))
    }

    pub fn context(self) -> ContextRef {
        ContextRef(ffi!(LLVMGetTypeContext(self.0)))
    }

    pub fn kind(self) -> TypeKind {
        ffi!(LLVMGetTypeKind(self.0))
    }

    pub fn is_void(self) -> bool {
        self.kind() == TypeKind::LLVMVoidTypeKind
    }

    pub fn is_sized(self) -> bool {
        ffi!(LLVMTypeIsSized(self.0)) != 0
    }

    pub fn is_aggregate(self) -> bool {
        matches!(self.kind(), TypeKind::LLVMStructTypeKind | TypeKind::LLVMArrayTypeKind)
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == TypeKind::LLVMPointerTypeKind
    }

    /// Whether this is a float or a vector of floats.
    pub fn is_float(self) -> bool {
        use TypeKind::*;
        matches!(
            self.scalar().kind(),
            LLVMHalfTypeKind
                | LLVMBFloatTypeKind
                | LLVMFloatTypeKind
                | LLVMDoubleTypeKind
                | LLVMX86_FP80TypeKind
                | LLVMFP128TypeKind
        )
    }

    pub fn int_width(self) -> Option<u32> {
        (self.kind() == TypeKind::LLVMIntegerTypeKind).then(|| ffi!(LLVMGetIntTypeWidth(self.0)))
    }

    pub fn address_space(self) -> Option<u32> {
        self.is_pointer().then(|| ffi!(LLVMGetPointerAddressSpace(self.0)))
    }

    pub fn vector_length(self) -> Option<u32> {
        (self.kind() == TypeKind::LLVMVectorTypeKind).then(|| ffi!(LLVMGetVectorSize(self.0)))
    }

    /// The element type of an array or a vector.
    pub fn element(self) -> Type {
        Type(ffi!(LLVMGetElementType(self.0)))
    }

    /// The element type of a vector, and any other type itself.
    pub fn scalar(self) -> Type {
        if self.vector_length().is_some() { self.element() } else { self }
    }

    /// `scalar`, as a vector of the same length if this type is a vector.
    pub fn with_scalar(self, scalar: Type) -> Type {
        self.vector_length().map_or(scalar, |length| scalar.vector(length))
    }

    /// The members of a struct or an array; none for other types.
    pub fn members(self) -> Vec<Type> {
        match self.kind() {
            TypeKind::LLVMStructTypeKind => (0..ffi!(LLVMCountStructElementTypes(self.0)))
                .map(|index| Type(ffi!(LLVMStructGetTypeAtIndex(self.0, index))))
                .collect(),
            TypeKind::LLVMArrayTypeKind => vec![self.element(); ffi!(LLVMGetArrayLength2(self.0)) as usize],
            _ => Vec::new(),
        }
    }

    /// One of the [members](Self::members), which must exist.
    pub fn member(self, index: u32) -> Type {
        match self.kind() {
            TypeKind::LLVMStructTypeKind => Type(ffi!(LLVMStructGetTypeAtIndex(self.0, index))),
            _ => self.element(),
        }
    }

    /// The result of a function type.
    pub fn result(self) -> Type {
        Type(ffi!(LLVMGetReturnType(self.0)))
    }

    /// The parameters of a function type.
    pub fn parameters(self) -> Vec<Type> {
        let mut types = vec![Type(ptr::null_mut()); ffi!(LLVMCountParamTypes(self.0)) as usize];
        ffi!(LLVMGetParamTypes(self.0, types.as_mut_ptr().cast()));
        types
    }

    /// Whether a function type takes further arguments.
    pub fn is_variadic(self) -> bool {
        ffi!(LLVMIsFunctionVarArg(self.0)) != 0
    }

    /// The element type and length of an array or a vector of fixed length.
    pub fn repetition(self) -> Option<(Type, u64)> {
        match self.kind() {
            TypeKind::LLVMArrayTypeKind => Some((self.element(), ffi!(LLVMGetArrayLength2(self.0)))),
            _ => self.vector_length().map(|length| (self.element(), length.into())),
        }
    }

    /// Whether the size is known at compile time. LLVM aborts when asked for any other size.
    pub fn has_fixed_size(self) -> bool {
        match self.kind() {
            TypeKind::LLVMScalableVectorTypeKind | TypeKind::LLVMTargetExtTypeKind => false,
            TypeKind::LLVMArrayTypeKind => self.element().has_fixed_size(),
            _ => self.is_sized() && self.members().into_iter().all(Type::has_fixed_size),
        }
    }

    /// The address of the `LLVMTypeRef`, for comparison only.
    pub fn handle_address(self) -> usize {
        self.0.addr()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&owned_text(ffi!(LLVMPrintTypeToString(self.0))))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
