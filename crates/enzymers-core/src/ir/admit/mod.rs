//! Checks a module that does not come from Julia, and refuses it if it breaks an assumption that the later stages make
//! about Julia's code.

mod handlers;
mod reserved;
mod sizes;

pub use sizes::check_sizes;

use crate::{
    Error,
    facts::{self, Layout, Layouts, abi::space},
    llvm::{DataLayout, Function, Instruction, Module, Opcode, Position, Type, TypeKind},
};

/// The analyses keep a record for each byte of an element.
const LARGEST_LAYOUT: u64 = 1 << 22;

fn unsupported(what: String) -> Error {
    Error::Unsupported { what, frames: Vec::new() }
}

pub fn admit(module: &Module) -> Result<(), Error> {
    if module.data_layout().is_big_endian() {
        return Err(unsupported("code for a big-endian target".into()));
    }
    if let Some(large) = Layouts::read(module).map_err(Error::Input)?.0.values().find(|one| one.size > LARGEST_LAYOUT) {
        return Err(unsupported(format!("a layout of {} bytes", large.size)));
    }
    check_sizes(module)?;
    module.functions().into_iter().try_for_each(|function| check_function(module.data_layout(), function))?;
    // The verifier checks the signature of an intrinsic only where it is called.
    let is_idle = |function: &Function| function.name().starts_with("llvm.") && function.each_user().next().is_none();
    for function in module.functions().into_iter().filter(is_idle) {
        function.erase();
    }
    reserved::check(module)
}

fn check_function(layout: DataLayout, function: Function) -> Result<(), Error> {
    let name = function.name();
    if let Some(what) = unusual_convention(layout, function) {
        return Err(unsupported(format!("{what} in {name}")));
    }
    let positions = (0..function.parameters().len()).map(Position::Parameter).chain([Position::Result]);
    for text in positions.filter_map(|position| function.attribute_text(position, facts::TYPE)) {
        text.parse::<Layout>().map_err(|why| Error::Input(format!("{why} (in {name})")))?;
    }
    if let Some(what) = function.instructions().find_map(|instruction| unusual_type(layout, instruction)) {
        return Err(unsupported(format!("{what} in {name}")));
    }
    if !function.is_declaration() && !handlers::are_balanced(function) {
        return Err(Error::Input(format!("{name} does not leave the exception handlers that it enters")));
    }
    let mut helpers = facts::HELPERS.into_iter().filter_map(|kind| function.attached_function(kind));
    match helpers.find(|helper| helper.name().starts_with("llvm.")) {
        Some(helper) => Err(Error::Input(format!("the intrinsic {} cannot be a rule of {name}", helper.name()))),
        None => Ok(()),
    }
}

fn unusual_convention(layout: DataLayout, function: Function) -> Option<&'static str> {
    let has = |index, name| function.has_attribute(Position::Parameter(index), name);
    let parameters = function.signature().parameters();
    let returned = function.attribute(Position::Parameter(0), "sret").and_then(|sret| sret.ty());
    let leaves = returned.filter(|_| !function.is_declaration()).map(|ty| layout.leaves(ty)).unwrap_or_default();
    let objects = leaves.iter().filter(|leaf| leaf.1.address_space() == Some(space::OBJECT)).count();
    // Julia's own root lists have a layout and no mark.
    let has_roots = || {
        parameters.get(1).is_some_and(|ty| ty.is_pointer()) && (has(1, "enzymejl_returnRoots") || has(1, facts::TYPE))
    };
    if function.ty().address_space() != Some(0) {
        Some("code outside address space 0")
    } else if function.personality().is_some_and(|handler| handler.as_function().is_none()) {
        Some("a personality that is no function")
    } else if (0..parameters.len()).any(|index| has(index, "swifterror")) {
        Some("a swifterror parameter")
    } else if (1..leaves.len()).contains(&objects) && !has_roots() {
        Some("an sret of objects and data without a root list")
    } else {
        None
    }
}

fn unusual_type(layout: DataLayout, instruction: Instruction) -> Option<&'static str> {
    let moved = match instruction.opcode() {
        _ if instruction.ty().scalar().kind() == TypeKind::LLVMPPC_FP128TypeKind => return Some("the type ppc_fp128"),
        Opcode::LLVMLoad => instruction.ty(),
        Opcode::LLVMStore => instruction.operand(0).ty(),
        _ => return None,
    };
    let is_unusual = |ty: Type| {
        let has_odd_size =
            |length: u32| ty.element().int_width().is_some_and(|bits| !(bits * length).is_multiple_of(8));
        ty.vector_length().is_some_and(|length| ty.element().is_pointer() || has_odd_size(length))
    };
    layout
        .leaves(moved)
        .into_iter()
        .any(|leaf| is_unusual(leaf.1))
        .then_some("a load or store of a vector of pointers or of bits")
}
