//! A thin wrapper over LLVM's C API, and the only place in the core with `unsafe` code.
//!
//! [`Context`], [`Module`] and [`Builder`] own what they point to. Every other type is a copyable
//! handle that is valid until its owner is dropped or it is erased. Nothing may keep a handle
//! beyond that, nor across [`Module::run_passes`], which erases what it likes.

/// Calls a function of LLVM's C API.
macro_rules! ffi {
    ($name:ident($($argument:expr),* $(,)?)) => {
        ffi!(core::$name($($argument),*))
    };
    ($($path:ident)::+($($argument:expr),* $(,)?)) => {
        // SAFETY: handles are live (see the module's documentation) and of the kind that the
        // calling method documents, and each buffer is passed with its own length.
        unsafe { llvm_sys::$($path)::+($($argument),*) }
    };
}

mod attribute;
mod builder;
mod constant;
mod crashes;
mod debug_info;
mod device;
mod function;
mod global;
mod instruction;
mod metadata;
mod module;
mod optimizer;
mod reading;
mod replacing;
mod stack;
mod type_survey;
mod types;
mod value;

pub use attribute::{Attribute, Position};
pub use builder::{Builder, Bundle};
pub use crashes::{CRASH_PREFIX, report_crashes};
pub use debug_info::CompileUnit;
pub use function::{Block, Function, is_intrinsic_name};
pub use instruction::Instruction;
pub use llvm_sys::{
    LLVMAtomicOrdering as Ordering, LLVMIntPredicate as IntPredicate, LLVMLinkage as Linkage, LLVMOpcode as Opcode,
    LLVMRealPredicate as FloatPredicate, LLVMTypeKind as TypeKind,
};
pub use metadata::Metadata;
pub use module::{Context, ContextRef, DataLayout, Module};
pub use stack::on_large_stack;
pub use type_survey::{DEEPEST_TYPE, TypeSizes};
pub use types::Type;
pub use value::Value;

use std::ffi::{CStr, CString, c_char};

/// Copies `length` bytes that LLVM owns.
fn borrowed_text(start: *const c_char, length: usize) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: LLVM returned `start` together with `length`, and nothing has changed it since.
    let bytes = unsafe { std::slice::from_raw_parts(start.cast::<u8>(), length) };
    String::from_utf8_lossy(bytes).into_owned()
}

fn terminated_text(start: *const c_char) -> Option<String> {
    // SAFETY: LLVM returns either null or a string that ends in a zero byte.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// Copies and frees a message that LLVM allocated.
fn owned_text(message: *mut c_char) -> String {
    if message.is_null() {
        return String::new();
    }
    // SAFETY: LLVM's messages end in a zero byte.
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    ffi!(LLVMDisposeMessage(message));
    text
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// Walks one of LLVM's linked lists.
fn links<T>(first: *mut T, next: impl Fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(present(first), move |&item| present(next(item)))
}

/// A snapshot of one of LLVM's linked lists, so that its items may be erased.
fn list<T, H>(first: *mut T, next: impl Fn(*mut T) -> *mut T, wrap: fn(*mut T) -> H) -> Vec<H> {
    links(first, next).map(wrap).collect()
}
