//! Replaces the addresses of Julia objects in a module by indices into the object table.

use enzymers_core::{
    facts::{INSTANCES, KIND, OBJECT, ObjectKind, RuleEffects, Slot, TYPE, abi},
    llvm::{Builder, Function, Instruction, Module, Opcode, Position, Type, Value},
};
use jlrs::prelude::Value as JuliaValue;
use rustc_hash::FxHashMap;

use crate::{
    failure::Failure,
    layouts::{LayoutReader, concrete, instance_size, packed},
    request::Record,
};

unsafe extern "C" {
    /// The built-in types, such as `Int` and `String`, that have a small number as their tag.
    static jl_small_typeof: [usize; 128];
}

/// The constant pointers to places that hold the address of an object, each with that address.
pub fn object_slots(module: &Module) -> Result<Vec<(Value, usize)>, Failure> {
    let mut slots = Vec::new();
    for global in module.globals() {
        if module.global_has_metadata(global, abi::CONSTANT_GLOBAL) {
            let cast = global.initializer().filter(|value| value.expression_opcode() == Some(Opcode::LLVMIntToPtr));
            let address = cast.and_then(|cast| cast.operand(0).as_int());
            slots
                .push((global, address.ok_or_else(|| Failure::internal(format!("{global} has no address")))? as usize));
        } else if global.name().ends_with(abi::SMALL_TYPE_TABLE) {
            slots.extend(global.users().into_iter().filter_map(|entry| Some((entry, small_type(module, entry)?))));
        }
    }
    slots.retain(|(slot, _)| !slot.users().is_empty());
    Ok(slots)
}

fn small_type(module: &Module, entry: Value) -> Option<usize> {
    if entry.expression_opcode()? != Opcode::LLVMGetElementPtr || entry.operands().len() != 2 {
        return None;
    }
    let offset = entry.operand(1).as_int()? as usize * module.data_layout().size(entry.indexed_type()) as usize;
    // SAFETY: Julia fills the table before it runs any code, and never changes it.
    unsafe { jl_small_typeof.get(offset / size_of::<usize>()).copied() }
}

/// The text of a constant's [`KIND`] attribute.
fn kind(constant: Record) -> Result<String, Failure> {
    let Some(rule) = constant.get::<Option<Record>>("rule")? else { return constant.get("kind") };
    let [read_only, forward, reverse] =
        ["read_only", "constant_in_forward", "constant_in_reverse"].map(|field| rule.get::<u64>(field));
    let (writes_elsewhere, keeps_operands) = (rule.get("writes_elsewhere")?, rule.get("keeps_operands")?);
    let effects = RuleEffects {
        read_only: read_only?,
        constant: [forward?, reverse?],
        float_arrays: rule.get("float_arrays")?,
        writes_elsewhere,
        keeps_operands,
        is_source: rule.get("is_source")?,
        has_poles: rule.get("has_poles")?,
    };
    Ok(ObjectKind::Rule(effects).to_string())
}

/// Declares the function that stands for the object at `index` of the table.
fn declare(
    module: &Module,
    index: usize,
    object: JuliaValue<'_, 'static>,
    kind: &str,
    reader: &mut LayoutReader,
) -> Function {
    let context = module.context();
    let signature = Type::function(context.pointer(0), &[], false);
    let function = module.add_function(&format!("enzymers.object.{index}"), signature);
    // With the value zero, `memory` is `memory(none)`.
    for flag in ["memory", "nounwind", "willreturn", "speculatable", "nosync", "nofree"] {
        function.add_flag(Position::Function, flag);
    }
    function.set_attribute_text(Position::Function, OBJECT, &index.to_string());
    function.set_attribute_text(Position::Function, KIND, kind);
    if let Some(ty) = concrete(object) {
        function.set_attribute_text(Position::Function, INSTANCES, &reader.instances(ty).as_u32().to_string());
    }

    let ty = object.datatype();
    let layout = packed([Slot::Object(Some(reader.instances(ty)))]);
    function.set_attribute_text(Position::Result, TYPE, &layout.to_string());
    function.add_flag(Position::Result, "nonnull");
    if let Some(size) = instance_size(ty).filter(|&size| size > 0) {
        function.add_attribute(Position::Result, context.enum_attribute("dereferenceable", size));
        function.add_attribute(Position::Result, context.enum_attribute("align", 8));
    }
    function
}

fn replace_use(module: &Module, user: Instruction, slot: Value, getter: Function) {
    let context = module.context();
    let builder = Builder::new(context);
    let object = || *builder.call(getter.signature(), *getter, &[], &[]);
    if user.opcode() == Opcode::LLVMLoad {
        builder.move_before(user);
        let value =
            if user.ty().is_pointer() { object() } else { builder.cast(Opcode::LLVMPtrToInt, object(), user.ty()) };
        user.replace_uses_with(value);
        user.erase();
        return;
    }
    // `typeof` of a union selects among slots and then loads, so it needs a slot on the stack.
    builder.move_before(user.block().function().first_instruction());
    let copy = *builder.alloca(context.pointer(0), context.int(32).const_int(1));
    builder.store(object(), copy);
    for (index, _) in (0..).zip(user.operands()).filter(|&(_, operand)| operand == slot) {
        user.set_operand(index, copy);
    }
}

pub fn replace_addresses(module: &Module, constants: &[Record], reader: &mut LayoutReader) -> Result<(), Failure> {
    let mut getters = FxHashMap::default();
    for (index, &constant) in constants.iter().enumerate() {
        let object: JuliaValue = constant.get("object")?;
        getters.insert(object.data_ptr().addr().get(), declare(module, index, object, &kind(constant)?, reader));
    }
    for (slot, address) in object_slots(module)? {
        let getter = getters.get(&address).ok_or_else(|| Failure::internal(format!("{slot} is not in the table")))?;
        for user in slot.users().into_iter().filter_map(Value::as_instruction) {
            replace_use(module, user, slot, *getter);
        }
    }
    Ok(())
}
