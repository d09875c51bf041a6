//! The entry points that turn a module from Julia's code generator into the core's input.

use std::{ffi::c_void, slice};

use enzymers_core::{
    facts::{INACTIVE, INSPECTING, MATH, NAME, NATIVE},
    llvm::{Linkage, Module, Position, Value},
};
use jlrs::data::managed::string::JuliaString;

use crate::{
    layouts::{JuliaType, LayoutReader},
    objects::{ObjectRecord, object_slots, replace_addresses},
    reply::{Failure, Reply, guard, text},
    signature,
};

/// `FunctionRecord` in `julia/src/frontend/emit.jl`.
#[repr(C)]
pub struct FunctionRecord<'scope> {
    function: Value,
    name: JuliaString<'scope>,
    /// Empty unless this is a mathematical function.
    math: JuliaString<'scope>,
    result: JuliaType<'scope>,
    /// Where the types of the arguments that are not ghosts are, in the list of all such types.
    first_argument: usize,
    argument_count: usize,
    /// The index of its `NativeCallee`, or a negative number.
    native: isize,
    has_body: bool,
}

fn describe(
    module: &Module,
    record: &FunctionRecord,
    types: &[JuliaType],
    reader: &mut LayoutReader,
) -> Result<(), Failure> {
    let (name, math) = (text(record.name), text(record.math));
    let mut function = record.function.as_function().ok_or_else(|| Failure::internal(format!("{name} is missing")))?;
    if !record.has_body {
        function = module.drop_body(function);
        function.set_attribute_text(Position::Function, if math.is_empty() { INACTIVE } else { MATH }, &math);
    }
    function.set_attribute_text(Position::Function, NAME, &name);
    if record.native >= 0 {
        function.set_attribute_text(Position::Function, NATIVE, &record.native.to_string());
    }
    let arguments = &types[record.first_argument..][..record.argument_count];
    signature::describe(function, arguments, record.result, reader)
        .ok_or_else(|| Failure::internal(format!("{name} has the unexpected signature {}", function.signature())))
}

/// Removes all that the entry does not use: the boxing wrappers and the addresses of objects.
fn keep_only(module: &Module, entry: Value) -> Result<(), Failure> {
    for global in module.globals() {
        if global.name().starts_with("llvm.") {
            global.erase_global_variable();
        } else if global.initializer().is_some() && global.linkage() != Linkage::LLVMPrivateLinkage {
            global.set_linkage(Linkage::LLVMInternalLinkage);
        }
    }
    for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
        function.set_linkage(if *function == entry {
            Linkage::LLVMExternalLinkage
        } else {
            Linkage::LLVMInternalLinkage
        });
    }
    module.run_passes("globaldce").map_err(Failure::internal)?;
    match object_slots(module)?.first() {
        Some((slot, _)) => Err(Failure::internal(format!("the address in {slot} is still in use"))),
        None => Ok(()),
    }
}

/// The `LLVMModuleRef` inside a thread-safe module.
///
/// # Safety
/// `owner` is what `jl_get_llvm_module` returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_inner_module(owner: *mut c_void) -> *mut c_void {
    // SAFETY: `owner` is a live thread-safe module.
    unsafe { Module::raw_inside(owner).cast() }
}

/// The addresses of the objects that a module refers to, as machine words.
///
/// # Safety
/// Julia calls this through `ccall`, with a live module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_object_addresses(module: *mut c_void) -> Reply {
    // SAFETY: the caller is `ccall`, and lends the module.
    unsafe {
        let module = Module::borrow_raw(module.cast());
        guard(|| Ok(object_slots(&module)?.iter().flat_map(|(_, address)| address.to_ne_bytes()).collect::<Vec<_>>()))
    }
}

/// Attaches the facts that the core needs. The first function is the entry; the reply is its name.
///
/// # Safety
/// Julia calls this through `ccall`, with a live module, three arrays with their lengths, the union
/// of the opaque types, and the C names of the inspecting builtins with spaces between them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_annotate(
    module: *mut c_void,
    functions: *const FunctionRecord,
    function_count: usize,
    types: *const JuliaType,
    type_count: usize,
    objects: *const ObjectRecord,
    object_count: usize,
    opaque: JuliaType,
    inspecting: JuliaString,
) -> Reply {
    // SAFETY: the caller lends the module and the arrays, whose data is aligned and never null.
    let (module, functions, types, objects) = unsafe {
        (
            Module::borrow_raw(module.cast()),
            slice::from_raw_parts(functions, function_count),
            slice::from_raw_parts(types, type_count),
            slice::from_raw_parts(objects, object_count),
        )
    };
    let body = || {
        let _span = tracing::info_span!("annotate", functions = function_count).entered();
        let mut reader = LayoutReader::new(Some(opaque));
        for builtin in text(inspecting).split(' ').filter_map(|name| module.function(name)) {
            builtin.set_attribute_text(Position::Function, INSPECTING, "");
        }
        functions.iter().try_for_each(|record| describe(&module, record, types, &mut reader))?;
        replace_addresses(&module, objects, &mut reader)?;
        reader.table.write(&module);
        keep_only(&module, functions[0].function)?;
        Ok(functions[0].function.name())
    };
    // SAFETY: the caller is `ccall`.
    unsafe { guard(body) }
}

/// The text of a module, after checking that it is valid and that its layouts can be read back.
///
/// # Safety
/// Julia calls this through `ccall`, with a live module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_verified_text(module: *mut c_void) -> Reply {
    // SAFETY: the caller is `ccall`, and lends the module.
    unsafe {
        let module = Module::borrow_raw(module.cast());
        guard(|| {
            module.verify().map_err(Failure::internal)?;
            enzymers_core::facts::Layouts::read(&module).map_err(Failure::internal)?;
            Ok(module.to_string())
        })
    }
}
