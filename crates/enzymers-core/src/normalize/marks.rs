//! Applies the attributes and metadata that the preservation pass has recorded, before LLVM simplifies the module.
//!
//! A function that has all the rules which the mode needs is marked as ruled, and a deallocator as releasing memory.
//! Rules and deallocators are named only by metadata, so each gets a global variable that keeps LLVM from deleting it.
//! Functions with a known meaning lose `alwaysinline`, so that their calls survive until differentiation.

use crate::{
    Mode,
    facts::{self, Deallocator},
    llvm::{Function, Linkage, Module, Position},
};

/// Whether calls of the function must stay calls until they are differentiated.
pub fn must_stay_a_call(function: Function) -> bool {
    [facts::MATH, facts::INACTIVE, facts::RULED, facts::ALLOCATOR, facts::RELEASES, facts::RECOMPUTE]
        .iter()
        .any(|mark| function.has_attribute(Position::Function, mark))
}

const KEEPER: &str = "enzymers.keeps";

/// Metadata does not keep a function alive, so a global variable does.
fn keep(module: &Module, function: Function) {
    module.define_global_variable(KEEPER, *function).set_linkage(Linkage::LLVMExternalLinkage);
}

/// Lets LLVM delete the rules and deallocators that the derivative does not call.
pub fn release_rules(module: &Module) {
    for keeper in module.globals().into_iter().filter(|global| global.name().starts_with(KEEPER)) {
        keeper.erase_global_variable();
    }
}

pub fn prepare_marks(module: &Module, mode: Mode) {
    let kinds: &[&str] = match mode {
        Mode::Forward => &[facts::FORWARD_RULE],
        Mode::Reverse | Mode::Split => &[facts::AUGMENTED_RULE, facts::REVERSE_RULE],
        Mode::SplitForward => &[facts::AUGMENTED_RULE, facts::SPLIT_RULE],
        Mode::RoundingError => &[],
    };
    for function in module.functions() {
        let rules: Option<Vec<Function>> = kinds.iter().map(|kind| function.attached_function(kind)).collect();
        function.remove_attribute(Position::Function, facts::RULED);
        for rule in rules.into_iter().flatten() {
            function.set_attribute_text(Position::Function, facts::RULED, "");
            keep(module, rule);
        }
        if let Some(deallocator) = Deallocator::of(function) {
            let position = deallocator.arguments.iter().position(Option::is_none).unwrap_or_default();
            deallocator.function.set_attribute_text(Position::Function, facts::RELEASES, &position.to_string());
            keep(module, deallocator.function);
        }
    }
    for function in module.functions().into_iter().filter(|&function| must_stay_a_call(function)) {
        function.remove_attribute(Position::Function, "alwaysinline");
    }
}
