//! Pointer provenance on LLVM's IR: the base that a pointer is derived from, and the heap object that it points into,
//! which a write barrier must name.

use rustc_hash::{FxHashMap, FxHashSet};

use super::leaves::object_type;
use crate::{
    facts::abi::{Symbol, space},
    llvm::{Builder, DataLayout, Instruction, Opcode, TypeKind, Value},
};

pub fn is_pointer_cast(value: Value) -> bool {
    matches!(value.operation(), Some(Opcode::LLVMBitCast | Opcode::LLVMAddrSpaceCast)) && value.ty().is_pointer()
}

pub fn is_offset(value: Value) -> bool {
    value.operation() == Some(Opcode::LLVMGetElementPtr) && value.ty().is_pointer()
}

/// The bytes that a `getelementptr` adds, if they are constant.
pub fn constant_offset(layout: DataLayout, address: Value) -> Option<i64> {
    let mut ty = Some(address.indexed_type()).filter(|ty| ty.has_fixed_size())?;
    let mut offset = 0_i64;
    for (level, index) in address.operands().into_iter().skip(1).enumerate() {
        let index = index.as_int()?;
        if level > 0 && ty.kind() == TypeKind::LLVMStructTypeKind {
            offset = offset.checked_add(layout.member_offset(ty, index as u32) as i64)?;
            ty = ty.member(index as u32);
        } else {
            ty = if level == 0 { ty } else { ty.element() };
            offset = offset.checked_add(index.checked_mul(layout.size(ty) as i64)?)?;
        }
    }
    Some(offset)
}

/// A pointer, then each one that it was cast or offset from.
fn derivation(pointer: Value) -> impl Iterator<Item = Value> {
    let source = |&value: &Value| (is_pointer_cast(value) || is_offset(value)).then(|| value.operand(0));
    // Unreachable code may derive a pointer from itself.
    let mut seen = FxHashSet::default();
    std::iter::successors(Some(pointer), source).take_while(move |&value| seen.insert(value))
}

/// The pointer that this one is derived from, and the distance from it if that is constant.
pub fn base_and_offset(layout: DataLayout, pointer: Value) -> (Value, Option<i64>) {
    derivation(pointer).fold((pointer, Some(0)), |(_, total), value| {
        let step = if is_offset(value) { constant_offset(layout, value) } else { Some(0) };
        (value, total.zip(step).and_then(|(total, step)| total.checked_add(step)))
    })
}

pub fn as_alloca(value: Value) -> Option<Instruction> {
    value.as_instruction().filter(|instruction| instruction.opcode() == Opcode::LLVMAlloca)
}

pub fn alloca_at_offset_zero(layout: DataLayout, pointer: Value) -> Option<Instruction> {
    let (base, offset) = base_and_offset(layout, pointer);
    as_alloca(base).filter(|_| offset == Some(0))
}

/// A value and everything that is computed from it without going through memory or a call.
pub fn derived_values(value: Value) -> FxHashSet<Value> {
    let (mut found, mut pending) = (FxHashSet::default(), vec![value]);
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            let passes_on = |user: &Instruction| {
                !user.is_call_site() && !matches!(user.opcode(), Opcode::LLVMLoad | Opcode::LLVMICmp)
            };
            pending.extend(value.users().into_iter().filter_map(Value::as_instruction).filter(passes_on).map(|i| *i));
        }
    }
    found
}

enum Origin {
    Object(Value),
    /// A phi or a select of interior pointers.
    Choice(Instruction),
    Unknown,
}

fn origin(pointer: Value) -> Origin {
    let chain: Vec<_> = derivation(pointer).collect();
    let base = chain[chain.len() - 1];
    let object = chain.iter().rfind(|value| value.ty().address_space() == Some(space::OBJECT));
    match (base.as_instruction(), object) {
        _ if as_alloca(base).is_some() => Origin::Unknown,
        (_, Some(&object)) => Origin::Object(object),
        (Some(choice), _) if matches!(choice.opcode(), Opcode::LLVMPHI | Opcode::LLVMSelect) => Origin::Choice(choice),
        (Some(call), _) if call.called_function().is_some_and(|callee| Symbol::Loaded.is(&callee.name())) => {
            let owner = call.arguments().first().copied().filter(|o| o.ty().address_space() == Some(space::OBJECT));
            owner.map_or(Origin::Unknown, Origin::Object)
        }
        _ => Origin::Unknown,
    }
}

/// The heap object that a pointer points into. A choice of pointers gets a choice of objects.
pub fn heap_object(pointer: Value) -> Option<Value> {
    let (mut choices, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![pointer]);
    while let Some(pointer) = pending.pop() {
        match origin(pointer) {
            Origin::Unknown => return None,
            Origin::Choice(choice) if seen.insert(choice) => {
                choices.push(choice);
                pending.extend(choice.operands().into_iter().filter(|arm| arm.ty().is_pointer()));
            }
            _ => {}
        }
    }
    // The arms are filled in afterwards, since a loop leads back to a choice.
    let built: FxHashMap<_, _> = choices.iter().map(|&choice| (choice, empty_choice(choice))).collect();
    let object = |pointer| match origin(pointer) {
        Origin::Object(object) => object,
        Origin::Choice(choice) => *built[&choice],
        Origin::Unknown => unreachable!("each arm has been looked at"),
    };
    for choice in choices {
        if choice.opcode() == Opcode::LLVMPHI {
            for (arm, block) in choice.incoming() {
                built[&choice].add_incoming(object(arm), block);
            }
        } else {
            for arm in [1, 2] {
                built[&choice].set_operand(arm, object(choice.operand(arm)));
            }
        }
    }
    Some(object(pointer))
}

/// A phi or a select of objects, beside one of pointers.
fn empty_choice(choice: Instruction) -> Instruction {
    let ty = object_type(choice.ty().context());
    let builder = Builder::new(ty.context());
    builder.move_before(choice);
    if choice.opcode() == Opcode::LLVMPHI {
        return builder.phi(ty);
    }
    // The builder would fold a select of constants.
    let placeholder = builder.freeze(ty.undef());
    let select = builder.select(choice.operand(0), placeholder, placeholder);
    placeholder.replace_uses_with(ty.undef());
    if let Some(unused) = placeholder.as_instruction() {
        unused.erase();
    }
    select.as_instruction().expect("a select of an instruction is not folded")
}
