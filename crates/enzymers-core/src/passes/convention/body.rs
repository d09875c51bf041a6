//! Rewrites a function's body to write its outputs into the merged result.
//!
//! Each old buffer or root list is replaced by the address of its part of the new parameters, and a returned value is
//! stored there. A buffer that has no root list of its own gets new slots, which must hold its objects from the moment
//! that they are stored:
//!
//! ```text
//! store %object, %out        =>        store %object, <the buffer's field of %merged>
//!                                      store %object, <its slot of %slots>
//! ```

use super::{
    classify::Class,
    copying::Address,
    leaves::{Leaf, cast_pointer, gc_count, gc_leaves, is_all_gc, object_type},
    plan::{Placed, Plan, ResultMemory},
    rebuild::{at_entry, succeed},
    uses::{Use, UseKind},
};
use crate::llvm::{Builder, DataLayout, Function, Instruction, Module, Opcode, Position, Type, Value};

/// Replaces the planned function. Its calls are left with their old arguments.
pub fn rewrite(module: &Module, plan: &Plan, is_dso_local: bool) -> Function {
    let (old, context, layout) = (plan.function, module.context(), plan.layout);
    let old_parameters = old.parameters();
    let mut types = vec![context.pointer(0); plan.leading()];
    types.extend(plan.kept(old_parameters.len()).map(|index| old_parameters[index].ty()));
    let new =
        module.transplant(old, Type::function(context.void(), &types, old.signature().is_variadic()), is_dso_local);
    for (position, attribute) in plan.attributes(new, old_parameters.len(), |at| old.attributes(at)) {
        new.add_attribute(position, attribute);
    }
    let parameters = new.parameters();
    for (index, &parameter) in plan.kept(old_parameters.len()).zip(&parameters[plan.leading()..]) {
        succeed(old_parameters[index], parameter);
    }
    let leading = |index: usize, name, ty| {
        parameters[index].set_name(name);
        new.add_flag(Position::Parameter(index), "noalias");
        Address::new(parameters[index], layout.stack_alignment(ty))
    };
    let storage =
        ResultMemory { result: leading(0, "merged", plan.merged), roots: plan.roots.map(|ty| leading(1, "slots", ty)) };
    let reads_roots = plan.outputs.iter().any(|placed| placed.output.is_list() && placed.output.uses.may_read());
    if plan.roots.is_some() && !reads_roots {
        new.add_flag(Position::Parameter(1), "writeonly");
    }

    let body = Body { builder: at_entry(new), layout, storage };
    for placed in &plan.outputs {
        let (parameter, home) = (old_parameters[placed.output.index], storage.home(layout, placed));
        succeed(parameter, home.pointer_as(&body.builder, parameter.ty()));
        for found in &placed.output.uses.all {
            limit_alignment(found, home);
        }
    }
    if plan.roots.is_some() {
        for placed in plan.outputs.iter().filter(|placed| placed.output.class == Class::Fresh) {
            body.mirror_writes(placed);
        }
    }
    for exit in new.blocks().into_iter().filter_map(|block| block.terminator()) {
        if exit.opcode() == Opcode::LLVMRet {
            body.finish(plan, exit);
        }
    }
    old.erase();
    new
}

/// A field may be less aligned than the memory that the old callers passed.
fn limit_alignment(found: &Use, home: Address) {
    let Some(offset) = found.offset else { return };
    let (user, limit) = (found.user, home.moved(offset as u64).alignment());
    let position = Position::Parameter(match found.access {
        UseKind::Load | UseKind::Store => return user.set_alignment(user.alignment().min(limit)),
        UseKind::Fill | UseKind::CopyInto => 0,
        UseKind::CopyFrom => 1,
        UseKind::Argument(index) => index,
        _ => return,
    });
    if user.attribute(position, "align").and_then(|align| align.number()) > Some(limit.into()) {
        user.add_attribute(position, user.ty().context().enum_attribute("align", limit.into()));
    }
}

struct Body {
    builder: Builder,
    layout: DataLayout,
    storage: ResultMemory,
}

impl Body {
    fn root(&self, slot: u64, pointer: impl FnOnce() -> Value) {
        if let Some(slot) = self.storage.slot(self.layout, slot) {
            let pointer = pointer();
            slot.store(&self.builder, cast_pointer(&self.builder, pointer, object_type(pointer.ty().context())));
        }
    }

    /// Copies the chosen GC leaves of a buffer to their slots.
    fn root_contents(&self, buffer: &Placed, is_chosen: impl Fn(&Leaf) -> bool) {
        let home = self.storage.home(self.layout, buffer);
        for (slot, leaf) in (buffer.first_slot..).zip(gc_leaves(self.layout, buffer.output.ty)) {
            if is_chosen(&leaf) {
                self.root(slot, || *home.moved(leaf.offset).load(&self.builder, leaf.ty));
            }
        }
    }

    /// Roots each object as it enters a fresh buffer, since a collection may come before the return.
    fn mirror_writes(&self, buffer: &Placed) {
        let leaves = gc_leaves(self.layout, buffer.output.ty);
        // An all-GC buffer was a root itself, so whatever is written to it is a valid object.
        let was_root = is_all_gc(buffer.output.ty);
        for found in &buffer.output.uses.all {
            let Some(next) = found.user.following() else { continue };
            self.builder.move_before(next);
            self.builder.set_location(found.user.location());
            match (found.access, found.bytes(self.layout)) {
                (UseKind::Store, Some(bytes)) => {
                    let value = found.user.operand(0);
                    for part in gc_leaves(self.layout, value.ty()) {
                        let offset = bytes.start + part.offset as i64;
                        if let Ok(number) = leaves.binary_search_by_key(&offset, |leaf| leaf.offset as i64) {
                            self.root(buffer.first_slot + number as u64, || part.extract(&self.builder, value));
                        }
                    }
                }
                (UseKind::CopyInto, Some(bytes)) if was_root => {
                    self.root_contents(buffer, |leaf| bytes.contains(&(leaf.offset as i64)));
                }
                (UseKind::Store | UseKind::CopyInto | UseKind::Argument(_), _) if was_root => {
                    self.root_contents(buffer, |_| true);
                }
                _ => {}
            }
        }
    }

    fn finish(&self, plan: &Plan, exit: Instruction) {
        self.builder.move_before(exit);
        if let Some(&result) = exit.operands().first() {
            self.storage.result.store(&self.builder, result);
            for (slot, leaf) in (0..).zip(gc_leaves(self.layout, result.ty())) {
                self.root(slot, || leaf.extract(&self.builder, result));
            }
        }
        for placed @ Placed { output, first_slot, .. } in &plan.outputs {
            match output.class {
                Class::Fresh if output.unknown_use.is_some() => self.root_contents(placed, |_| true),
                Class::Unwritten if output.partner.is_none() => {
                    let null = object_type(output.ty.context()).zero();
                    for number in 0..gc_count(output.ty) {
                        self.root(first_slot + number, || null);
                    }
                }
                _ => {}
            }
        }
        self.builder.ret(None);
        exit.erase();
    }
}
