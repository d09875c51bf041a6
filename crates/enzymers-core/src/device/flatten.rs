//! Flattens a kernel's root into one function, which returns its result by value and keeps its objects on the stack.
//!
//! All callees are inlined, except those that are inactive or have a known meaning. Barriers and shared memory can then
//! be analysed within one function, and the size of the tape can often be computed.

use super::objects;
use crate::{
    Error, Mode,
    facts::{self, abi::space},
    ir::AliasClass,
    llvm::{Builder, Function, Instruction, Linkage, Module, Opcode::*, Ordering, Position, Type, Value},
    normalize::{self, must_stay_a_call},
    passes::{self, Phase},
};

/// Metadata on a call that stands for `within_autodiff()`.
const WITHIN_AUTODIFF: &str = "enzymers.within_autodiff";

/// The prefix of the functions that return a pointer without its shadow.
const DETACH: &str = "enzymers_detach";

/// Returns the function that has taken the root's place.
pub fn flatten(module: &Module, root: Function, active: &[bool], mode: Mode) -> Result<Function, Error> {
    let root = return_by_value(module, root);
    for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
        function.set_linkage(if function == root {
            Linkage::LLVMExternalLinkage
        } else {
            Linkage::LLVMInternalLinkage
        });
        for instruction in function.instructions() {
            forget_constness(instruction);
        }
    }
    passes::preserve(module, Phase::Begin { pin_rules: true })?;
    normalize::prepare_marks(module, mode);
    normalize::prepare_root(module, root, active)?;
    inline_all(module, root);
    module.run_passes("always-inline,globaldce,function(dce)").map_err(Error::Internal)?;
    objects::move_to_stack(module, root);
    for instruction in root.instructions() {
        apply_mark(module, instruction);
    }
    Ok(root)
}

fn return_by_value(module: &Module, root: Function) -> Function {
    let Some(result) = root.attribute(Position::Parameter(0), "sret").and_then(|buffer| buffer.ty()) else {
        return root;
    };
    let (name, types) = (root.name(), root.signature().parameters());
    root.set_name(&format!("{name}_body"));
    let wrapper = module.add_function(&name, Type::function(result, &types[1..], false));
    for index in 1..types.len() {
        let attributes = root.attributes(Position::Parameter(index));
        for attribute in attributes {
            wrapper.add_attribute(Position::Parameter(index - 1), attribute);
        }
    }
    let builder = Builder::new(module.context());
    builder.move_to_end(wrapper.append_block());
    let slot = builder.alloca(result, module.context().int(32).const_int(1));
    slot.set_alignment(16);
    let buffer = builder.cast(LLVMAddrSpaceCast, *slot, types[0]);
    let call = builder.call(root.signature(), *root, &[vec![buffer], wrapper.parameters()].concat(), &[]);
    call.set_calling_convention(root.calling_convention());
    builder.ret(Some(*builder.load(result, buffer)));
    wrapper
}

/// Removes Julia's claim that the memory behind a by-reference argument is constant, which is false after inlining.
fn forget_constness(instruction: Instruction) {
    let is_borrowed =
        instruction.opcode() == LLVMLoad && instruction.operand(0).ty().address_space() == Some(space::INTERIOR);
    if is_borrowed || AliasClass::of(instruction) == AliasClass::Constant {
        for name in ["tbaa", "invariant.load"] {
            instruction.remove_metadata(name);
        }
    }
    for name in ["alias.scope", "noalias"] {
        instruction.remove_metadata(name);
    }
}

fn inline_all(module: &Module, root: Function) {
    let is_inlined =
        |&function: &Function| function != root && !function.is_declaration() && !must_stay_a_call(function);
    for function in module.functions().into_iter().filter(is_inlined) {
        function.remove_attribute(Position::Function, "noinline");
        function.add_flag(Position::Function, "alwaysinline");
        for call in function.users().into_iter().filter_map(Value::as_instruction).filter(|user| user.is_call()) {
            let is_inactive =
                call.has_attribute(Position::Function, facts::INACTIVE) || call.metadata(facts::INACTIVE).is_some();
            if is_inactive {
                call.add_flag(Position::Function, "noinline");
            } else {
                call.remove_attribute(Position::Function, "noinline");
            }
        }
    }
}

/// Acts on what `within_autodiff` and `ignore_derivatives` leave in inlined code.
fn apply_mark(module: &Module, instruction: Instruction) {
    let ty = instruction.ty();
    if instruction.metadata(WITHIN_AUTODIFF).is_some() {
        instruction.replace_uses_with(ty.const_int(1));
    }
    let Some(address_space) = ty.address_space().filter(|_| instruction.opcode() == LLVMSelect) else { return };
    if instruction.metadata(facts::INACTIVE).is_none() {
        return;
    }
    let builder = Builder::new(module.context());
    let detach = module.declare(&format!("{DETACH}{address_space}"), Type::function(ty, &[ty], false));
    if detach.is_declaration() {
        builder.move_to_end(detach.append_block());
        builder.ret(Some(detach.parameters()[0]));
        detach.set_attribute_text(Position::Function, facts::INACTIVE, "");
    }
    builder.move_before(instruction);
    instruction.replace_uses_with(*builder.call(detach.signature(), *detach, &[instruction.operand(1)], &[]));
}

/// Makes the loads of floats unordered atomics while LLVM simplifies. It would turn a select of two plain loads into a
/// load from a select of addresses, which mixes constant arrays with active ones. It leaves atomic loads alone.
pub fn before_simplification(module: &Module, root: Function) {
    inline_all(module, root);
    for load in root.instructions().filter(|load| load.opcode() == LLVMLoad) {
        let (ty, base) = (load.ty(), load.operand(0).base_pointer());
        let may_be_stack = matches!(base.operation(), Some(LLVMAlloca | LLVMPHI | LLVMSelect))
            && !matches!(base.ty().address_space(), Some(1..=4));
        if ty.is_float()
            && ty.vector_length().is_none()
            && !may_be_stack
            && load.ordering() == Ordering::LLVMAtomicOrderingNotAtomic
        {
            load.set_ordering(Ordering::LLVMAtomicOrderingUnordered);
        }
    }
}

/// Removes what suits only the host from a finished derivative.
pub fn finish(module: &Module) -> Result<(), Error> {
    for function in module.functions() {
        for name in ["probe-stack", "frame-pointer"] {
            function.remove_attribute(Position::Function, name);
        }
        if function.name().starts_with(DETACH) {
            function.add_flag(Position::Function, "alwaysinline");
        }
    }
    module.run_passes("always-inline,function(dce),globaldce").map_err(Error::Internal)?;
    objects::restore_addresses(module);
    module.verify().map_err(|report| Error::Internal(report.lines().take(3).collect::<Vec<_>>().join("; ")))
}
