//! The entries of `llvm.global.annotations`.

use super::{
    constants::{c_string, innermost, members},
    marks::Edit,
};
use crate::{
    llvm::{Function, Module, Value},
    passes::Result,
};

pub fn plan(module: &Module, edits: &mut Vec<Edit>) -> Result<()> {
    let Some(global) = module.global_variable("llvm.global.annotations") else { return Ok(()) };
    let array = global.initializer().filter(|array| array.ty().repetition().is_some());
    let Some(mut entries) = array.and_then(members) else { return Ok(()) };
    let planned = edits.len();
    for entry in &mut entries {
        let found = read(*entry)?;
        if !found.is_empty() {
            edits.extend(found);
            *entry = entry.ty().zero();
        }
    }
    if edits.len() > planned {
        edits.push(Edit::Initializer(global, entries[0].ty().const_array_of(&entries)));
    }
    Ok(())
}

/// The edits that an entry asks for. There are none if the annotation is not one of Enzyme's.
fn read(entry: Value) -> Result<Vec<Edit>> {
    let [target, text, ..] = members(entry).unwrap_or_default()[..] else { return Ok(Vec::new()) };
    let (target, text) = (innermost(target), c_string(text).unwrap_or_default());
    if let Some(function) = target.as_function() {
        return on_function(function, &text, entry);
    }
    let name = ["enzyme_inactive", "enzyme_ta_norecur"].into_iter().find(|&name| name == text);
    Ok(name
        .filter(|_| target.is_global_variable())
        .map(|name| Edit::Metadata(target, name, None))
        .into_iter()
        .collect())
}

fn on_function(function: Function, text: &str, entry: Value) -> Result<Vec<Edit>> {
    let flag = |name| Edit::Flag(function, name);
    Ok(match text {
        "enzyme_inactive" => vec![flag("enzyme_inactive"), Edit::Pin(function)],
        "enzyme_inactivefn" => vec![Edit::Deactivate(function), Edit::Pin(function)],
        "enzyme_inactivenoblockfn" => vec![Edit::Deactivate(function)],
        "enzyme_elementwise_read" => vec![flag("enzyme_elementwise_read")],
        "enzyme_shouldrecompute" => vec![flag("enzyme_shouldrecompute")],
        "enzyme_sparse_accumulate" => vec![flag("enzyme_sparse_accumulate"), Edit::Pin(function)],
        "enzyme_nofree" => vec![flag("nofree"), Edit::Pin(function)],
        "enzyme_ta_norecur" => vec![flag("enzyme_ta_norecur")],
        _ => match text.strip_prefix("enzyme_function_like") {
            Some(rest) => vec![Edit::alias(function, rest.strip_prefix('=').unwrap_or(""), entry)?],
            None => Vec::new(),
        },
    })
}
