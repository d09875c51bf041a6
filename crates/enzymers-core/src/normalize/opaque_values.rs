//! Optimisation barriers: identity markers that hide facts from LLVM's passes, and their removal afterwards.
//!
//! LLVM's passes preserve values, not derivatives. Where `x == 2.5` holds they may replace `x` by the constant, which
//! has no derivative, and they can derive such an equality from two inequalities. So floats are compared through a
//! marker:
//!
//! ```text
//! c = fcmp oeq x, 2.5       =>      t = compared(x)
//!                                   c = fcmp oeq t, 2.5      ; LLVM learns something about t, and nothing about x
//! ```
//!
//! The same marker keeps a `Bool` boxed in one place, where the correction of shortcuts looks for it.
//!
//! The markers that give boxes their types are removed at the same time as these. Without them LLVM would forward a
//! store to one member of a boxed union to a load from another, as a cast between a float and a pointer.

use crate::{
    ir::{Function, Marker, Meaning, Op},
    llvm::Module,
};

pub fn make_comparisons_opaque(function: &mut Function, module: &Module) {
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let hidden = match builder[inst].op {
            Op::CompareFloats(..) => 2,
            Op::Select(_) if builder.as_boxed_bool(builder[inst].args[1]).is_some() => 1,
            _ => 0,
        };
        for position in 0..hidden {
            let operand = builder[inst].args[position];
            if builder.as_constant(operand).is_none() {
                builder.function[inst].args[position] =
                    builder.marker(Marker::Compared, builder.ty(operand), &[operand])[0];
            }
        }
        None
    });
}

pub fn remove_opaque_markers(function: &mut Function, module: &Module) {
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        use Marker::*;
        let is_opaque = matches!(builder[inst].op.meaning(), Some(Meaning::Marker(Typed | Compared | Needed)));
        is_opaque.then(|| builder[inst].args.iter().copied().take(1).collect())
    });
}
