//! Prepares a module from a front end other than Julia, and fits its root function to the given activities.
//!
//! Each `byval` parameter gets an explicit copy, and accesses beyond the end of a vector become `undef`. C compilers
//! pass small structs of floats in integers, so an active integer parameter or result that is declared to hold floats
//! gets a wrapper:
//!
//! ```text
//! f(i64 %pair)      =>      f(<2 x float> %pair) { call f.bits(bitcast %pair) }
//! ```
//!
//! LLVM inlines the original into the wrapper, and [`float_moves`](super::float_moves) then follows the floats through
//! the casts.

use crate::{
    Code, Diagnostic, Error,
    analysis::declared_layout,
    facts::{FloatKind, Slot},
    ir::{Marker, check_sizes},
    llvm::{Builder, Function, Linkage, Module, Opcode::*, Position, Type, Value},
};

/// The floats in an integer: their scalar or vector type, and the lanes of that type which hold other data.
struct Floats {
    ty: Type,
    others: Vec<u64>,
}

/// Has a function make its own copy of each `byval` parameter, since its derivative is passed the address.
fn copy_by_value_parameters(module: &Module, function: Function) {
    let builder = Builder::new(module.context());
    for (index, parameter) in function.parameters().into_iter().enumerate() {
        let number = |name| function.attribute(Position::Parameter(index), name)?.number();
        let Some(ty) = function.attribute(Position::Parameter(index), "byval").and_then(|byval| byval.ty()) else {
            continue;
        };
        builder.move_before(function.first_instruction());
        let slot = builder.alloca(ty, module.context().int(32).const_int(1));
        slot.set_alignment(slot.alignment().max(number("align").unwrap_or(1) as u32));
        parameter.replace_uses_with(builder.cast(LLVMAddrSpaceCast, *slot, parameter.ty()));
        builder.copy_bytes((*slot, 1), (parameter, 1), module.data_layout().size(ty));
    }
}

/// A lane beyond the end of a vector is poison, and crashes the pass that takes vectors apart.
fn drop_missing_lanes(function: Function) {
    for instruction in function.instructions() {
        let lane = match instruction.opcode() {
            LLVMExtractElement => instruction.operand(1),
            LLVMInsertElement => instruction.operand(2),
            _ => continue,
        };
        let length = instruction.operand(0).ty().vector_length().unwrap_or_default();
        // The sign bit of a narrow index is part of its value.
        let mask = u64::MAX >> (64 - lane.ty().int_width().unwrap_or(64).min(64));
        if lane.as_int().is_some_and(|lane| lane as u64 & mask >= length.into()) {
            instruction.replace_uses_with(instruction.ty().undef());
            instruction.erase();
        }
    }
}

fn floats_in(module: &Module, root: Function, position: Position, ty: Type) -> Result<Floats, (Code, &'static str)> {
    let layout =
        declared_layout(root, position).ok_or((Code::A3, "the type of the floats in an integer is not known"))?;
    let floats: Vec<(u64, FloatKind)> = layout
        .fields
        .iter()
        .filter_map(|field| if let Slot::Float(kind) = field.slot { Some((field.offset, kind)) } else { None })
        .collect();
    let &(_, kind) = floats.first().ok_or((Code::A1, "an integer is constant and has no derivative"))?;
    let bits = u64::from(ty.scalar().int_width().unwrap_or_default()) * u64::from(ty.vector_length().unwrap_or(1));
    let count = bits / (8 * kind.size());
    let fits = |&(offset, other): &(u64, FloatKind)| {
        other == kind && offset.is_multiple_of(kind.size()) && offset / kind.size() < count
    };
    if !bits.is_multiple_of(8 * kind.size()) || !floats.iter().all(fits) {
        return Err((Code::A4, "the size of an integer does not fit the floats in it"));
    }
    let scalar = kind.ty(module.context());
    let others = (0..count).filter(|lane| !floats.contains(&(lane * kind.size(), kind))).collect();
    Ok(Floats { ty: if count == 1 { scalar } else { scalar.vector(count as u32) }, others })
}

/// `active` has an entry for each leaf of the parameters. An integer parameter or result that is
/// declared to hold floats takes their type.
pub fn prepare_root(module: &Module, root: Function, active: &[bool]) -> Result<(), Error> {
    check_sizes(module)?;
    for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
        copy_by_value_parameters(module, function);
        drop_missing_lanes(function);
        // LLVM's passes must bring the loops into normal form.
        function.remove_attribute(Position::Function, "optnone");
    }
    if root.signature().is_variadic() {
        return Err(Error::Unsupported { what: format!("the variadic function {}", root.name()), frames: Vec::new() });
    }
    let leaves = |(index, parameter): (usize, Value)| {
        module.data_layout().leaves(parameter.ty()).into_iter().map(move |leaf| (index, parameter, leaf.1))
    };
    let leaves: Vec<_> = root.parameters().into_iter().enumerate().flat_map(leaves).collect();
    if leaves.len() != active.len() {
        let (name, count, given) = (root.name(), leaves.len(), active.len());
        return Err(Error::Input(format!("{name} has {count} parameters, but {given} activities are given")));
    }
    if leaves.iter().any(|leaf| leaf.2.vector_length().is_some() && leaf.2.scalar().is_pointer()) {
        let what = format!("a vector of pointers as a parameter of {}", root.name());
        return Err(Error::Unsupported { what, frames: Vec::new() });
    }
    let is_integer = |ty: Type| ty.scalar().int_width().is_some();
    let mut parameters: Vec<Option<Floats>> = root.parameters().iter().map(|_| None).collect();
    for (&(index, parameter, ty), _) in
        leaves.iter().zip(active).filter(|(leaf, active)| **active && is_integer(leaf.2))
    {
        let floats = if parameter.ty() == ty {
            floats_in(module, root, Position::Parameter(index), ty)
        } else {
            Err((Code::A1, "an integer in an aggregate is constant and has no derivative"))
        };
        parameters[index] = Some(floats.map_err(|(code, why)| Diagnostic::new(code, why).at(parameter).inside(root))?);
    }
    let returned = root.signature().result();
    let result = match is_integer(returned).then(|| floats_in(module, root, Position::Result, returned)) {
        Some(Err((Code::A4, why))) => return Err(Diagnostic::new(Code::A4, why).at(*root).inside(root).into()),
        other => other.and_then(Result::ok),
    };
    if result.is_some() || parameters.iter().any(Option::is_some) {
        wrap(module, root, &parameters, result.map_or(returned, |floats| floats.ty));
    }
    Ok(())
}

/// Puts a function that takes and returns floats in the root's place. The root is inlined into it.
fn wrap(module: &Module, root: Function, parameters: &[Option<Floats>], result: Type) {
    let (name, own_types) = (root.name(), root.signature().parameters());
    root.set_name(&format!("{name}.bits"));
    root.set_linkage(Linkage::LLVMInternalLinkage);
    root.remove_attribute(Position::Function, "noinline");
    root.add_flag(Position::Function, "alwaysinline");
    let types: Vec<Type> =
        parameters.iter().zip(&own_types).map(|(floats, &ty)| floats.as_ref().map_or(ty, |floats| floats.ty)).collect();
    let wrapper = module.add_function(&name, Type::function(result, &types, false));
    let builder = Builder::new(module.context());
    builder.move_to_end(wrapper.append_block());
    let mut arguments = wrapper.parameters();
    for (index, argument) in arguments.iter_mut().enumerate() {
        let Some(floats) = &parameters[index] else {
            let position = Position::Parameter(index);
            for attribute in root.attributes(position) {
                wrapper.add_attribute(position, attribute);
            }
            continue;
        };
        for lane in floats.others.iter().map(|&lane| module.context().int(64).const_int(lane as i64)) {
            let cut = Marker::Cut.declare(module, floats.ty.scalar(), &[floats.ty.scalar()]);
            let element = builder.call(cut.signature(), *cut, &[builder.extract_element(*argument, lane)], &[]);
            *argument = builder.insert_element(*argument, *element, lane);
        }
        *argument = builder.cast(LLVMBitCast, *argument, own_types[index]);
    }
    let call = builder.call(root.signature(), *root, &arguments, &[]);
    call.set_calling_convention(root.calling_convention());
    builder.ret((!result.is_void()).then(|| builder.cast(LLVMBitCast, *call, result)));
}
