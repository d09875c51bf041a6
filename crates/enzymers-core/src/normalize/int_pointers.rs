//! Turns arithmetic on a pointer's address back into an offset from that pointer.

use crate::{
    ir::{Function, Op, Value},
    llvm::{Module, Opcode::*},
};

const DEEPEST: u32 = 12;

/// The `ptrtoint` that an integer is a displacement of, if there is exactly one.
fn address_in(function: &Function, value: Value, depth: u32) -> Option<Value> {
    let data = function.definition(value).filter(|_| depth < DEEPEST)?;
    let operand = |index: usize| address_in(function, data.args[index], depth + 1);
    match data.op {
        Op::Cast(LLVMPtrToInt) => Some(value),
        Op::Binary(LLVMAdd, _) => operand(0).xor(operand(1)),
        Op::Binary(LLVMSub, _) => operand(0).filter(|_| operand(1).is_none()),
        _ => None,
    }
}

pub fn trace_int_pointers(function: &mut Function, module: &Module) {
    if !function.all_insts().any(|inst| matches!(function[inst].op, Op::Cast(LLVMIntToPtr))) {
        return;
    }
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let (Op::Cast(LLVMIntToPtr), &[integer]) = (&builder[inst].op, &builder[inst].args[..]) else { return None };
        let address = address_in(builder, integer, 0)?;
        let mut pointer = builder.definition(address)?.args[0];
        if builder.ty(pointer) != builder.ty(builder[inst].result()) {
            return None;
        }
        if address != integer {
            let bytes = builder.binary(LLVMSub, integer, address);
            pointer = builder.value(Op::Offset { in_bounds: false }, &[pointer, bytes], builder.ty(pointer));
        }
        Some([pointer].into_iter().collect())
    });
}
