//! Turns integer arithmetic on a pointer's address back into an offset from that pointer.
//!
//! The analyses do not follow addresses through integers, so this restores the pointer's provenance:
//!
//! ```text
//! i = ptrtoint p
//! j = add i, n          =>      q = offset p, j - i
//! q = inttoptr j
//! ```
//!
//! An `inttoptr` stays if [`address_in`] finds no pointer behind it, or one of another address space.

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
