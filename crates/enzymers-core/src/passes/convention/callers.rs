//! Rewrites a call to pass the merged result in place of the old buffers and root lists.
//!
//! Julia needs both to be whole stack slots of the caller, so each call gets new ones. An old argument that is a
//! suitable stack slot is replaced by its part of them. Any other is copied in before the call and out after it:
//!
//! ```text
//! call @f(%out, %roots, %x)      =>      copy %out to its field of %stack_sret
//!                                        call @f(%stack_sret, %stack_roots_AT, %x)
//!                                        copy the field back to %out
//! ```

use super::{
    Convention, ROOT_LIST,
    classify::Class,
    copying::{Address, Pointers, copy},
    encoding::is_storable,
    leaves::{cast_pointer, gc_leaves, is_all_gc, object_type},
    paths::is_in_loop,
    plan::{Placed, Plan, ResultMemory},
    pointers::{alloca_at_offset_zero, as_alloca, base_and_offset, derived_values, heap_object},
    rebuild::{at_entry, call_like, succeed},
    uses::argument_has,
};
use crate::{
    facts::abi::{Symbol, space},
    llvm::{Builder, DataLayout, Function, Instruction, Module, Position, Type, Value},
};

/// The alignment assumed at most for an argument that promises none: Julia's stack slots have it.
const WORD_ALIGNMENT: u32 = 8;

pub fn rewrite(module: &Module, plan: &Plan, callee: Function, old: Instruction) {
    let (context, layout) = (module.context(), plan.layout);
    let entry = at_entry(old.block().function());
    let allocate = |name, ty| {
        let alloca = entry.alloca(ty, context.int(32).const_int(1));
        alloca.set_name(name);
        Address::new(*alloca, alloca.alignment())
    };
    let result = allocate("stack_sret", plan.merged);
    let storage = ResultMemory { result, roots: plan.roots.map(|ty| allocate("stack_roots_AT", ty)) };

    let (mut absorbed, mut copied) = (Vec::new(), Vec::new());
    for placed in &plan.outputs {
        let home = storage.home(layout, placed);
        let Some(alloca) = absorbable(layout, old, placed, home) else {
            copied.push((placed, home));
            continue;
        };
        absorbed.push((alloca, home.pointer_as(&entry, alloca.ty())));
        if placed.output.class == Class::Fresh && placed.output.unknown_use.is_some() && plan.roots.is_some() {
            // The callee roots whatever these leaves hold, written or not.
            for leaf in gc_leaves(layout, placed.output.ty) {
                home.moved(leaf.offset).store(&entry, leaf.ty.zero());
            }
        }
    }
    for (alloca, home) in absorbed {
        remove_lifetime_markers(alloca);
        succeed(*alloca, home);
        alloca.erase();
    }

    let builder = Builder::new(context);
    builder.move_before(old);
    let has_pointers = |placed: &Placed| plan.convention == Convention::Sret || is_all_gc(placed.output.ty);
    for &(placed, home) in copied.iter().filter(|(placed, _)| is_copied_in(old, placed)) {
        let pointers = if has_pointers(placed) { Pointers::Copy } else { Pointers::Clear };
        copy(&builder, layout, placed.output.ty, argument_address(layout, old, placed), home, pointers);
    }
    emit_call(&builder, plan, storage, callee, old);
    for &(placed, home) in copied.iter().filter(|(placed, _)| is_copied_out(placed)) {
        let pointers = if has_pointers(placed) { Pointers::Copy } else { Pointers::Skip };
        let target = argument_address(layout, old, placed);
        let children = copy(&builder, layout, placed.output.ty, home, target, pointers);
        write_barrier(module, &builder, target.base, children);
    }
    old.erase();
}

fn emit_call(builder: &Builder, plan: &Plan, storage: ResultMemory, callee: Function, old: Instruction) {
    let (old_arguments, pointer) = (old.arguments(), plan.merged.context().pointer(0));
    let leading = [Some(storage.result), storage.roots].into_iter().flatten();
    let leading = leading.map(|address| cast_pointer(builder, address.base, pointer));
    let arguments: Vec<_> = leading.chain(plan.kept(old_arguments.len()).map(|index| old_arguments[index])).collect();
    let new = call_like(builder, old, callee, &arguments);
    new.copy_tail_marker(old, true);
    for (position, attribute) in plan.attributes(callee, old_arguments.len(), |at| old.attributes(at)) {
        new.add_attribute(position, attribute);
    }
    if !old.ty().is_void() {
        let result = storage.result.load(builder, old.ty());
        if let Some(range) = old.metadata("range") {
            result.set_metadata("range", range);
        }
        succeed(*old, *result);
    }
}

fn is_copied_out(placed: &Placed) -> bool {
    placed.output.is_list() || !placed.is_read_only
}

fn is_copied_in(call: Instruction, placed: &Placed) -> bool {
    let is_write_only =
        placed.is_write_only || call.has_attribute(Position::Parameter(placed.output.index), "writeonly");
    placed.output.is_list() || !(is_write_only && (placed.is_fully_written || !is_copied_out(placed)))
}

fn argument_address(layout: DataLayout, call: Instruction, placed: &Placed) -> Address {
    let argument = call.operand(placed.output.index as u32);
    let (base, offset) = base_and_offset(layout, argument);
    let known = as_alloca(base)
        .zip(offset)
        .map(|(alloca, offset)| Address::new(base, alloca.alignment()).moved(offset as u64).alignment());
    let promised = call.attribute(Position::Parameter(placed.output.index), "align").and_then(|align| align.number());
    let promised = promised.or(placed.alignment).and_then(|alignment| u32::try_from(alignment).ok());
    Address::new(argument, known.or(promised).unwrap_or(layout.alignment(placed.output.ty).min(WORD_ALIGNMENT)))
}

/// The `alloca` behind an argument, if it can be replaced by the output's part of the merged result.
fn absorbable(layout: DataLayout, call: Instruction, placed: &Placed, home: Address) -> Option<Instruction> {
    let alloca = alloca_at_offset_zero(layout, call.operand(placed.output.index as u32))?;
    // Many calls may share the result of the first, whose uses need not all be followed for each.
    if is_native_result_elsewhere(*alloca, call) {
        return None;
    }
    let count = u64::try_from(alloca.operand(0).as_int()?).ok()?;
    let allocated = Some(alloca.allocated_type().array(count)).filter(|&ty| is_storable(ty))?;
    let shape = |ty| (layout.size(ty), gc_leaves(layout, ty).iter().map(|leaf| leaf.offset).collect::<Vec<_>>());
    let derived = derived_values(*alloca);
    let fits = shape(allocated) == shape(placed.output.ty)
        && alloca.alignment() <= home.alignment()
        && call.arguments().iter().filter(|argument| derived.contains(argument)).count() == 1
        // In a loop, an alloca gives new memory on each trip.
        && !is_in_loop(alloca.block())
        && !derived.iter().any(|&pointer| is_native_result_elsewhere(pointer, call));
    fits.then_some(alloca)
}

/// Julia needs the `sret` and the root list of each call to be whole allocas.
fn is_native_result_elsewhere(pointer: Value, except: Instruction) -> bool {
    let calls = pointer.each_user().filter_map(Value::as_instruction);
    calls
        .filter(|&call| call != except && call.is_call_site() && argument_has(call, 0, "sret"))
        .any(|call| call.operand(0) == pointer || (argument_has(call, 1, ROOT_LIST) && call.operand(1) == pointer))
}

/// Removes the lifetime markers of a replaced `alloca`, which would now apply to the whole merged result.
fn remove_lifetime_markers(alloca: Instruction) {
    let users = derived_values(*alloca).into_iter().flat_map(Value::users).filter_map(Value::as_instruction);
    let is_marker = |user: &Instruction| user.called_function().is_some_and(|f| f.name().starts_with("llvm.lifetime."));
    for marker in users.filter(is_marker).collect::<Vec<_>>() {
        marker.erase();
    }
}

fn write_barrier(module: &Module, builder: &Builder, address: Value, mut children: Vec<Value>) {
    children.retain(|child| child.ty().address_space() == Some(space::OBJECT));
    if children.is_empty() {
        return;
    }
    if let Some(parent) = heap_object(address) {
        let signature = Type::function(module.context().void(), &[object_type(module.context())], true);
        children.insert(0, parent);
        builder.call(signature, *module.declare(Symbol::WriteBarrier.name(), signature), &children, &[]);
    }
}
