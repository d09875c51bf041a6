//! Hides from LLVM's passes what they would use to change a derivative while they keep the value.
//!
//! - Where `x == 2.5` holds they would put the constant in the place of `x`, and they can make such a
//!   test of two others. So floats are compared through a marker.
//! - They would forward the store to one member of a boxed union to the load from another, as a cast
//!   between a float and a pointer. So the markers that give boxes their types stay until now.

use crate::{
    ir::{Function, Marker, Meaning, Op},
    llvm::Module,
};

pub fn veil_comparisons(function: &mut Function, module: &Module) {
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let Op::CompareFloats(..) = builder[inst].op else { return None };
        for position in 0..2 {
            let operand = builder[inst].args[position];
            if builder.as_constant(operand).is_none() {
                builder.function[inst].args[position] =
                    builder.marker(Marker::Compared, builder.ty(operand), &[operand])[0];
            }
        }
        None
    });
}

pub fn remove_veils(function: &mut Function, module: &Module) {
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let is_veil = matches!(builder[inst].op.meaning(), Some(Meaning::Marker(Marker::Typed | Marker::Compared)));
        is_veil.then(|| builder[inst].args.iter().copied().take(1).collect())
    });
}
