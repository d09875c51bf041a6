//! Turns arithmetic on a pointer's address back into an offset from that pointer.

use crate::{
    ir::{Function, Op, address_in},
    llvm::{Module, Opcode::*},
};

pub fn trace_int_pointers(function: &mut Function, module: &Module) {
    if !function.all_insts().any(|inst| matches!(function[inst].op, Op::Cast(LLVMIntToPtr))) {
        return;
    }
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let (Op::Cast(LLVMIntToPtr), &[integer]) = (&builder[inst].op, &builder[inst].args[..]) else { return None };
        let address = address_in(builder, integer)?;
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
