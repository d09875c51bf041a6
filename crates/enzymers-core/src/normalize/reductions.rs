//! Scalarises the reductions of float vectors that are not linear: products, minima and maxima.
//!
//! ```text
//! r = llvm.vector.reduce.fmax v     =>     r = maxnum(maxnum(v[0], v[1]), v[2]) ...
//! ```
//!
//! The scalar operations have partial derivatives in the table. A sum is linear, and stays as it is.

use crate::{
    ir::{Builder, Value},
    llvm::Opcode::LLVMFMul,
};

/// The result of a call of `name`, from scalar operations, if that is such a reduction.
pub fn expand(builder: &mut Builder, name: &str, args: &[Value]) -> Option<Value> {
    let scalar = match name.strip_prefix("llvm.vector.reduce.")?.split('.').next()? {
        "fmul" => None,
        "fmax" => Some("llvm.maxnum"),
        "fmin" => Some("llvm.minnum"),
        "fmaximum" => Some("llvm.maximum"),
        "fminimum" => Some("llvm.minimum"),
        _ => return None,
    };
    let (&vector, start) = args.split_last()?;
    let mut operands = start.to_vec();
    operands.extend((0..builder.ty(vector).vector_length()?).map(|lane| builder.extract_lane(vector, lane)));
    operands.into_iter().reduce(|left, right| match scalar {
        Some(name) => builder.intrinsic(name, &[builder.ty(left)], &[left, right])[0],
        None => builder.binary(LLVMFMul, left, right),
    })
}
