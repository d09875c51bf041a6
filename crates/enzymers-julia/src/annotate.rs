//! Turns a module from Julia's code generator into the core's input, by attaching what LLVM's types do not say.

use enzymers_core::{
    facts::{INACTIVE, INSPECTING, Layouts, MATH, NAME, NATIVE, WRITES},
    llvm::{Linkage, Module, Position, Value},
};
use rustc_hash::FxHashSet;

use crate::{
    failure::Failure,
    layouts::{JuliaType, LayoutReader},
    objects::{object_slots, replace_addresses},
    reply::{Data, record},
    request::{LentModule, Record},
    signature,
};

/// Gives a function the facts of its `EmittedFunction`.
fn describe(module: &Module, record: Record, reader: &mut LayoutReader) -> Result<(), Failure> {
    let name: String = record.get("name")?;
    let function = record.get::<Value>("llvm")?.as_function();
    let mut function = function.ok_or_else(|| Failure::internal(format!("{name} is missing")))?;
    if !record.get::<bool>("has_body")? {
        function = module.drop_body(function);
        match record.get::<Option<String>>("math")? {
            Some(math) => function.set_attribute_text(Position::Function, MATH, &math),
            None => function.set_attribute_text(Position::Function, INACTIVE, ""),
        }
        if let Some(writes) = record.get::<Option<String>>("writes")? {
            function.set_attribute_text(Position::Function, WRITES, &writes);
        }
    }
    function.set_attribute_text(Position::Function, NAME, &name);
    if let Some(index) = record.get::<Option<usize>>("native")? {
        function.set_attribute_text(Position::Function, NATIVE, &index.to_string());
    }
    signature::describe(function, &record.get::<Vec<JuliaType>>("arguments")?, record.get("result")?, reader)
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

pub fn open_module(request: Record) -> Result<Data, Failure> {
    // SAFETY: the request's pointers are live handles, and this one is a thread-safe module.
    let (raw, module) = unsafe {
        let raw = Module::raw_inside(request.get("owner")?);
        (raw, Module::borrow_raw(raw))
    };
    let mut seen = FxHashSet::default();
    let addresses = object_slots(&module)?.into_iter().map(|(_, address)| address);
    let objects: Vec<Data> = addresses.filter(|&address| seen.insert(address)).map(Data::Object).collect();
    Ok(record!(OpenedModule { llvm: Data::Pointer(raw as usize), objects: objects }))
}

pub fn annotate(request: Record) -> Result<Data, Failure> {
    let (module, functions): (LentModule, Vec<Record>) = (request.get("llvm")?, request.get("functions")?);
    let _span = tracing::info_span!("annotate", functions = functions.len()).entered();
    let mut reader = LayoutReader::new(Some(request.get("opaque")?));
    for name in request.get::<Vec<String>>("inspecting")? {
        if let Some(builtin) = module.function(&name) {
            builtin.set_attribute_text(Position::Function, INSPECTING, "");
        }
    }
    for &function in &functions {
        describe(&module, function, &mut reader)?;
    }
    replace_addresses(&module, &request.get::<Vec<Record>>("constants")?, &mut reader)?;
    reader.table.write(&module);
    let entry: Value = functions[0].get("llvm")?;
    keep_only(&module, entry)?;
    Ok(entry.name().into())
}

pub fn verified_text(request: Record) -> Result<Data, Failure> {
    let module: LentModule = request.get("llvm")?;
    module.verify().map_err(Failure::internal)?;
    Layouts::read(&module).map_err(Failure::internal)?;
    Ok(module.to_string().into())
}
