//! Lowers the atomic operations on shadows to the form that each device has.
//!
//! The transpose of a load is an atomic addition. That of a store is an atomic exchange with zero, so that if several
//! threads have stored to one element, only one of them takes its adjoint. NVPTX and AMDGCN use LLVM's `atomicrmw`, and
//! Metal's AIR has functions of its own.

use crate::{
    Error,
    facts::{SHARED, Target},
    ir::{self, Value},
    llvm::{
        self, Builder, FloatPredicate, Function, Instruction, Linkage, Module, Opcode::*, Ordering, Position, Type,
    },
};

/// The prefix of the functions that [`take`] calls until [`lower`] replaces them.
const TAKE: &str = "enzymers_take";

/// Reads a float and leaves zero, as one step.
pub fn take(builder: &mut ir::Builder, ty: Type, address: Value) -> Value {
    let name = format!("{TAKE}_{ty}_{}", builder.address_space(address).unwrap_or_default());
    builder.call_symbol(&name, ty, &[address])[0]
}

pub fn lower(module: &Module, target: Target) -> Result<(), Error> {
    let builder = Builder::new(module.context());
    for instruction in module.functions().into_iter().flat_map(Function::instructions).collect::<Vec<_>>() {
        let (ty, opcode) = (instruction.ty(), instruction.opcode());
        let takes = instruction.is_call() && instruction.callee().name().starts_with(TAKE);
        let adds = opcode == LLVMAtomicRMW && instruction.subtracts_float() == Some(false);
        if opcode == LLVMLoad && ty.is_float() && instruction.ordering() == Ordering::LLVMAtomicOrderingUnordered
            || opcode == LLVMLoad && target == Target::Air
        {
            instruction.set_ordering(Ordering::LLVMAtomicOrderingNotAtomic);
        } else if (takes || adds) && target == Target::Air {
            builder.move_before(instruction);
            instruction.replace_uses_with(lower_for_air(module, &builder, instruction)?);
            instruction.erase();
        } else if takes {
            builder.move_before(instruction);
            instruction.replace_uses_with(builder.atomic_exchange(ty.zero(), instruction.operand(0)));
            instruction.erase();
        } else if (adds || opcode == LLVMLoad && instruction.ordering() != Ordering::LLVMAtomicOrderingNotAtomic)
            && ty.is_float()
        {
            // Julia promises no alignment for a plain pointer, and no device has unaligned atomics.
            instruction.set_alignment(instruction.alignment().max(module.data_layout().store_size(ty) as u32));
        }
    }
    Ok(())
}

fn lower_for_air(module: &Module, builder: &Builder, instruction: Instruction) -> Result<llvm::Value, Error> {
    let (ty, address) = (instruction.ty(), instruction.operand(0));
    if ty != module.context().float() || !matches!(address.ty().address_space(), Some(1 | SHARED)) {
        return Err(Error::Device {
            message: format!("Metal cannot update a `{ty}` behind a `{}` atomically", address.ty()),
            hint: "Use `Float32` arrays, or `set_elementwise` if no two threads use the same element.",
            frames: Vec::new(),
        });
    }
    Ok(match instruction.opcode() {
        LLVMCall => air_exchange(module, builder, address, ty.zero()),
        _ if address.ty().address_space() == Some(SHARED) => {
            let add = air_shared_addition(module);
            builder.call(add.signature(), *add, &[address, instruction.operand(1)], &[]);
            ty.undef()
        }
        _ => air_atomic(module, builder, "add.f32", address, instruction.operand(1)),
    })
}

fn air_atomic(
    module: &Module,
    builder: &Builder,
    operation: &str,
    address: llvm::Value,
    value: llvm::Value,
) -> llvm::Value {
    let (int, context) = (module.context().int(32), module.context());
    let (memory, scope) = if address.ty().address_space() == Some(SHARED) { ("local", 1) } else { ("global", 2) };
    // A relaxed order, the scope, no flags, and not volatile.
    let args = [address, value, int.zero(), int.const_int(scope), int.zero(), context.int(1).zero()];
    let signature = Type::function(value.ty(), &args.map(llvm::Value::ty), false);
    *builder.call(signature, *module.declare(&format!("air.atomic.{memory}.{operation}"), signature), &args, &[])
}

fn air_exchange(module: &Module, builder: &Builder, address: llvm::Value, value: llvm::Value) -> llvm::Value {
    let bits = builder.cast(LLVMBitCast, value, module.context().int(32));
    builder.cast(LLVMBitCast, air_atomic(module, builder, "xchg.i32", address, bits), value.ty())
}

/// An atomic addition to shared memory made of exchanges, which is all that Metal has for it before version 4.1. A
/// thread exchanges the sum for zero, adds its own part, and exchanges the total back in. If that displaces another
/// thread's value, it repeats with that value as its part.
fn air_shared_addition(module: &Module) -> Function {
    let (context, float) = (module.context(), module.context().float());
    let add =
        module.declare("enzymers_add_shared", Type::function(context.void(), &[context.pointer(SHARED), float], false));
    if !add.is_declaration() {
        return add;
    }
    add.set_linkage(Linkage::LLVMInternalLinkage);
    add.add_flag(Position::Function, "alwaysinline");
    let (builder, params, [start, body, done]) =
        (Builder::new(context), add.parameters(), [(); 3].map(|()| add.append_block()));
    builder.move_to_end(start);
    builder.jump(body);
    builder.move_to_end(body);
    let part = builder.phi(float);
    let sum = builder.binary(LLVMFAdd, air_exchange(module, &builder, params[0], float.zero()), *part);
    let displaced = air_exchange(module, &builder, params[0], sum);
    part.add_incoming(params[1], start);
    part.add_incoming(displaced, body);
    builder.branch(builder.compare_floats(FloatPredicate::LLVMRealOEQ, displaced, float.zero()), done, body);
    builder.move_to_end(done);
    builder.ret(None);
    add
}
