//! Declares the floats of a stack slot in its type.
//!
//! Julia declares the slot of a union as integers, whatever it holds. Where LLVM's scalar replacement cannot tell the
//! type of a part from its accesses, it takes the declared one. It then casts floats to integers and back, and may fold
//! those casts into a load and a store, which copy the float without its derivative.
//!
//! ```text
//! alloca [2 x i64]      ; {0: f64, 8: int8}      =>      alloca <{ double, i64 }>
//! ```

use crate::{
    analysis::{Byte, Types},
    ir::{Builder, Inst, Op},
};

/// LLVM does not split a slot that is much larger.
const LARGEST_SLOT: u64 = 1 << 16;

pub fn declare_floats(builder: &mut Builder, inst: Inst, types: &Types) {
    let Op::Alloca { ty, count, alignment, zeroed } = builder[inst].op else { return };
    let (context, data_layout) = (builder.context(), builder.module.data_layout());
    let size = data_layout.size(ty) * count;
    if size > LARGEST_SLOT || data_layout.leaves(ty).iter().any(|leaf| leaf.1.int_width().is_none()) {
        return;
    }
    let (bytes, mut members, mut position) = (types.bytes(builder[inst].result(), size), Vec::new(), 0);
    while let Some(rest @ [first, ..]) = bytes.get(position..) {
        let member = match *first {
            Byte::Float { kind, index: 0, .. } if kind.size() as usize <= rest.len() => kind.ty(context),
            _ => {
                let run = 1 + rest[1..].iter().take(7).take_while(|byte| !byte.may_be_float()).count();
                context.int(8 << run.ilog2().min((position | 8).trailing_zeros()))
            }
        };
        members.push(member);
        position += builder.size_of(member) as usize;
    }
    if members.iter().any(|member| member.is_float()) {
        builder.function[inst].op = Op::Alloca { ty: context.packed_structure(&members), count: 1, alignment, zeroed };
    }
}
