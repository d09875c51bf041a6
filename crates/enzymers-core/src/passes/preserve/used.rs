//! The lists of globals that LLVM must not delete.

use rustc_hash::FxHashSet;

use super::constants::{members, without_casts};
use crate::llvm::{Linkage, Module, Value};

pub const USED: &str = "llvm.used";
pub const COMPILER_USED: &str = "llvm.compiler.used";

fn entries(module: &Module, list: &str) -> Vec<Value> {
    module.global_variable(list).and_then(Value::initializer).and_then(members).unwrap_or_default()
}

pub fn add(module: &Module, list: &str, globals: &[Value]) {
    let mut entries = entries(module, list);
    let (count, ty) = (entries.len(), entries.first().map_or(module.context().pointer(0), |entry| entry.ty()));
    let mut present: FxHashSet<_> = entries.iter().copied().map(without_casts).collect();
    entries.extend(globals.iter().filter(|&&global| present.insert(global)).map(|&new| ty.const_pointer_cast(new)));
    if entries.len() > count {
        replace(module, list, &entries);
    }
}

pub fn remove(module: &Module, list: &str, globals: &[Value]) {
    let globals: FxHashSet<_> = globals.iter().copied().collect();
    let (removed, kept): (Vec<_>, Vec<_>) =
        entries(module, list).iter().partition(|&&entry| globals.contains(&without_casts(entry)));
    if !removed.is_empty() {
        replace(module, list, &kept);
    }
}

/// The length is part of a global's type, so the list is made anew.
fn replace(module: &Module, list: &str, entries: &[Value]) {
    let old = module.global_variable(list);
    let section = old.map_or(Some("llvm.metadata".to_owned()), Value::section);
    if let Some(list) = old {
        list.erase_global_variable();
    }
    if let Some(first) = entries.first() {
        let new = module.define_global_variable(list, first.ty().const_array_of(entries));
        new.set_linkage(Linkage::LLVMAppendingLinkage);
        section.inspect(|section| new.set_section(section));
    }
}
