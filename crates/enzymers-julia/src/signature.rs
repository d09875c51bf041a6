//! Gives layouts to the parameters and the result of a function with a specialised signature.
//!
//! Julia passes, in order: a buffer for a struct or a union result, the roots of that struct, the
//! collector's stack, and the arguments that are not ghosts. An immutable struct goes by reference.
//! If it mixes pointers with other data, a second parameter holds a copy of the pointers.

use enzymers_core::{
    facts::{Layout, Slot, TYPE, abi::space},
    llvm::{Function, Position},
};
use jlrs::data::managed::union::Union;

use crate::layouts::{JuliaType, LayoutReader, concrete, packed};

/// The array that holds the pointers of a struct, if the struct has pointers and other data.
fn roots(layout: &Layout) -> Option<Layout> {
    let slots = layout.fields.iter().map(|field| field.slot);
    let roots = packed(slots.filter(|slot| matches!(slot, Slot::Object(_))));
    (1..layout.fields.len()).contains(&roots.fields.len()).then_some(roots)
}

fn pointer_to(layout: Layout, reader: &mut LayoutReader) -> Layout {
    packed([Slot::Object(Some(reader.intern(layout)))])
}

/// The parameters that pass a struct by reference.
fn by_reference(ty: JuliaType, reader: &mut LayoutReader) -> Option<Vec<Layout>> {
    let id = reader.instances(concrete(ty)?);
    let roots = roots(&reader.table.0[id]).map(|roots| pointer_to(roots, reader));
    Some([packed([Slot::Object(Some(id))])].into_iter().chain(roots).collect())
}

/// Returns `None` if the function's parameters do not fit the Julia types.
pub fn describe(
    function: Function,
    arguments: &[JuliaType],
    result: JuliaType,
    reader: &mut LayoutReader,
) -> Option<()> {
    let types = function.signature().parameters();
    let returned = function.signature().result();
    let mut parameters = Vec::new();

    let mut result_layout = None;
    if !types.is_empty() && function.has_attribute(Position::Parameter(0), "sret") {
        parameters = by_reference(result, reader)?;
    } else if returned.address_space() == Some(space::OBJECT) {
        result_layout = Some(packed([reader.reference(result)]));
    } else if returned.is_aggregate() && result.is::<Union>() {
        let payload = reader.union_payload(result);
        parameters.push(pointer_to(payload, reader));
        result_layout = Some(Layout { size: 16, ..packed([reader.reference(result), Slot::Integer(1)]) });
    } else if returned.is_aggregate() || returned.is_pointer() {
        result_layout = Some(reader.inline(concrete(result)?));
    }

    let collector_stack = parameters.len();
    parameters.push(packed([Slot::Data(None)]));
    for &argument in arguments {
        match types.get(parameters.len())?.address_space() {
            Some(space::OBJECT) => parameters.push(packed([reader.reference(argument)])),
            Some(space::INTERIOR) => parameters.extend(by_reference(argument, reader)?),
            _ => parameters.push(reader.inline(concrete(argument)?)),
        }
    }
    if parameters.len() != types.len() || types[collector_stack].address_space() != Some(space::RAW) {
        return None;
    }

    for (index, layout) in parameters.iter().enumerate().filter(|&(index, _)| types[index].is_pointer()) {
        function.set_attribute_text(Position::Parameter(index), TYPE, &layout.to_string());
    }
    if let Some(layout) = result_layout {
        function.set_attribute_text(Position::Result, TYPE, &layout.to_string());
    }
    Some(())
}
