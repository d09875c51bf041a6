//! Pins a function, so that LLVM does not inline, specialise or delete it, and releases it again.
//!
//! A pin makes the function external, and records its former state in `prev_` attributes. A *full* pin also makes it
//! `noinline`. That hides the effects of a mere wrapper from its callers, so a fully pinned wrapper takes over the
//! attributes of the function that it calls.

use rustc_hash::FxHashMap;

use super::{
    Phase,
    marks::{Edit, Editor},
};
use crate::{
    Code, Diagnostic,
    llvm::{Attribute, Function, Linkage, Module, Opcode, Position},
    passes::{Result, decimal},
};

const PINNED: &str = "prev_fixup";
const LINKAGE: &str = "prev_linkage";
const WAS_ALWAYS_INLINE: &str = "prev_always_inline";
const WAS_NO_INLINE: &str = "prev_no_inline";
const RETAINED: &str = "prev_compiler_used";

/// In the numbering of LLVM's C++ API, which `prev_linkage` uses.
const LINKAGES: [Linkage; 11] = {
    use Linkage::*;
    [
        LLVMExternalLinkage,
        LLVMAvailableExternallyLinkage,
        LLVMLinkOnceAnyLinkage,
        LLVMLinkOnceODRLinkage,
        LLVMWeakAnyLinkage,
        LLVMWeakODRLinkage,
        LLVMAppendingLinkage,
        LLVMInternalLinkage,
        LLVMPrivateLinkage,
        LLVMExternalWeakLinkage,
        LLVMCommonLinkage,
    ]
};

/// What a wrapper takes over from the function that it calls.
const INHERITED: [&str; 10] = [
    "speculatable",
    "nounwind",
    "willreturn",
    "mustprogress",
    "nosync",
    "nofree",
    "norecurse",
    "nocallback",
    "noreturn",
    "convergent",
];

fn has(function: Function, name: &str) -> bool {
    function.has_attribute(Position::Function, name)
}

fn record(editor: &mut Editor, function: Function) {
    editor.flag(function, PINNED);
    for (attribute, record) in [("alwaysinline", WAS_ALWAYS_INLINE), ("noinline", WAS_NO_INLINE)] {
        if has(function, attribute) {
            editor.flag(function, record);
        }
    }
    let number = LINKAGES.iter().position(|&linkage| linkage == function.linkage()).unwrap_or(0);
    editor.text(function, LINKAGE, &number.to_string());
}

pub fn pin_lightly(editor: &mut Editor, function: Function) {
    if !has(function, PINNED) {
        record(editor, function);
        function.set_linkage(Linkage::LLVMExternalLinkage);
    }
}

pub fn pin_fully(editor: &mut Editor, function: Function) {
    if let Phase::Begin { .. } = editor.phase {
        pin_lightly(editor, function);
        editor.unflag(function, "alwaysinline");
        editor.flag(function, "noinline");
        editor.fully_pinned.push(function);
    }
}

/// Keeps a function alive until the end phase, without changing its linkage.
pub fn retain(editor: &mut Editor, function: Function) {
    if !has(function, PINNED) {
        record(editor, function);
    }
    editor.flag(function, RETAINED);
    editor.retained.push(*function);
}

/// The function that a wrapper calls.
fn wrapped(function: Function) -> Option<Function> {
    let [block] = function.blocks()[..] else { return None };
    let mut instructions = block.instructions();
    instructions.retain(|i| !i.called_function().is_some_and(|callee| callee.name().starts_with("llvm.dbg.")));
    let [call, exit] = instructions[..] else { return None };
    let callee = call.called_function().filter(|&callee| callee != function)?;
    let forwards = call.arguments() == function.parameters() && !function.signature().is_variadic();
    let returns = exit.opcode() == Opcode::LLVMRet && exit.operands().iter().all(|&result| result == *call);
    (forwards && returns).then_some(callee)
}

/// Gives each fully pinned wrapper the effects that inlining it would have revealed.
pub fn inherit_from_callees(editor: &mut Editor) {
    let mut pending: Vec<_> = editor.fully_pinned.iter().filter_map(|&f| Some((f, wrapped(f)?))).collect();
    let mut wrappers: FxHashMap<Function, Vec<Function>> = FxHashMap::default();
    for &(wrapper, callee) in &pending {
        wrappers.entry(callee).or_default().push(wrapper);
    }
    while let Some((wrapper, callee)) = pending.pop() {
        let before = wrapper.attributes(Position::Function);
        if let Some(allowed) = callee.attribute(Position::Function, "memory").and_then(Attribute::number) {
            editor.narrow_memory(wrapper, allowed);
        }
        for name in INHERITED.iter().filter(|name| has(callee, name)) {
            editor.flag(wrapper, name);
        }
        if callee.name().starts_with("llvm.nvvm.sqrt.") {
            editor.flag(wrapper, "speculatable");
        }
        // A wrapper may be called by another.
        if wrapper.attributes(Position::Function) != before {
            pending.extend(wrappers.get(&wrapper).into_iter().flatten().map(|&outer| (outer, wrapper)));
        }
    }
}

pub fn plan_release(module: &Module, phase: Phase, edits: &mut Vec<Edit>) -> Result<()> {
    for function in module.functions() {
        if !has(function, PINNED) || (phase == Phase::PreLink && has(function, RETAINED)) {
            continue;
        }
        let text = function.attribute_text(Position::Function, LINKAGE).unwrap_or_default();
        let linkage = decimal(&text).and_then(|number: usize| LINKAGES.get(number).copied());
        let linkage = match linkage {
            None | Some(Linkage::LLVMAppendingLinkage | Linkage::LLVMCommonLinkage) => {
                let message = format!("\"{LINKAGE}\"={text:?} is not the number of a function's linkage");
                return Err(Diagnostic::new(Code::P7, message).at(*function).inside(function));
            }
            // Linking may have added or dropped the body since the function was pinned.
            Some(linkage) if function.is_declaration() != (linkage == Linkage::LLVMExternalWeakLinkage) => {
                Linkage::LLVMExternalLinkage
            }
            Some(linkage) => linkage,
        };
        edits.push(Edit::Release(function, linkage));
    }
    Ok(())
}

pub fn release(editor: &mut Editor, function: Function, linkage: Linkage) {
    use Linkage::*;
    editor.outcome.changed |= function.linkage() != linkage;
    function.set_linkage(linkage);
    if editor.phase == Phase::PreLink {
        if matches!(linkage, LLVMLinkOnceAnyLinkage | LLVMLinkOnceODRLinkage | LLVMInternalLinkage | LLVMPrivateLinkage)
        {
            retain(editor, function);
        }
        return;
    }
    if has(function, RETAINED) {
        editor.released.push(*function);
    }
    // LLVM demands `noinline` beside `optnone`.
    let no_inline = has(function, WAS_NO_INLINE) || has(function, "optnone");
    let always_inline = has(function, WAS_ALWAYS_INLINE) && !no_inline;
    for (name, wanted) in [("noinline", no_inline), ("alwaysinline", always_inline)] {
        if wanted { editor.flag(function, name) } else { editor.unflag(function, name) }
    }
    for name in [PINNED, LINKAGE, WAS_ALWAYS_INLINE, WAS_NO_INLINE, RETAINED] {
        editor.unflag(function, name);
    }
}
