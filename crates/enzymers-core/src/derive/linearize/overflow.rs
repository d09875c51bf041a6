//! Keeps the tangent of a divisor from overflowing where the divisor itself is still finite.
//!
//! In `1 / (1 + exp(z))` the tangent `exp(z) * dz` overflows a little before `exp(z)` does, and a fine grid is sure to have a
//! point in between. Only its ratio to the divisor is needed, so the division is moved back to the factor that is large:
//!
//! ```text
//! de = scale dz, e
//! dq = scale (scale de, -q), 1 / d      =>      dq = scale (scale dz, e / d), -q
//! ```

use super::Linearizer;
use crate::{
    ir::{Function, Math, Op, Value},
    llvm::Opcode::*,
};

/// How many linear instructions are followed back from a tangent.
const DEEPEST: usize = 6;

/// What a tangent is divided by. The lanes of a batch share its reciprocal.
#[derive(Clone, Copy)]
pub(super) struct Divisor {
    pub value: Value,
    pub is_reciprocal: bool,
    /// Whether a zero tangent must be guarded against it.
    pub is_singular: bool,
}

fn is_exponential(function: &Function, value: Value) -> bool {
    use Math::*;
    function.definition(value).is_some_and(|data| match Math::of_op(&data.op) {
        Some(Exp | Exp2 | Exp10 | Expm1 | Sinh | Cosh) => true,
        Some(Multiply) => function.as_constant(data.args[0]).is_some() && is_exponential(function, data.args[1]),
        _ => false,
    })
}

/// The positions of the tangents among the operands of a linear instruction, if the division can be moved to them.
fn tangent_operands(op: &Op) -> std::ops::Range<usize> {
    match op {
        Op::Scale { .. } | Op::Negate(_) => 0..1,
        Op::Binary(LLVMFAdd | LLVMFSub, _) => 0..2,
        Op::Select(_) => 1..3,
        _ => 0..0,
    }
}

impl Linearizer<'_, '_, '_> {
    /// Whether the current block has computed a tangent from a product with an exponential.
    pub(super) fn may_overflow(&self, tangent: Value) -> bool {
        self.has_exponential(tangent, DEEPEST)
    }

    fn has_exponential(&self, tangent: Value, depth: usize) -> bool {
        let data = self.builder.definition(tangent).filter(|data| depth > 0 && data.block == self.builder.block);
        data.is_some_and(|data| match data.op {
            Op::Scale { divide: false, .. } if is_exponential(&self.builder, data.args[1]) => true,
            _ => data.args[tangent_operands(&data.op)].iter().any(|&arg| self.has_exponential(arg, depth - 1)),
        })
    }

    /// `tangent` over the divisor, computed without the products in it that may overflow.
    pub(super) fn divided_early(&mut self, tangent: Value, divisor: Divisor) -> Value {
        self.divided_within(tangent, divisor, DEEPEST)
    }

    fn divided_within(&mut self, tangent: Value, divisor: Divisor, depth: usize) -> Value {
        if self.builder.as_constant(tangent).is_some() {
            return tangent;
        }
        let Some(data) = self.builder.definition(tangent).filter(|_| self.has_exponential(tangent, depth)).cloned()
        else {
            return self.divided(tangent, divisor);
        };
        let mut args = data.args;
        if matches!(data.op, Op::Scale { divide: false, .. }) && is_exponential(&self.builder, args[1]) {
            let opcode = if divisor.is_reciprocal { LLVMFMul } else { LLVMFDiv };
            let ratio = self.partials(|this| this.builder.binary(opcode, args[1], divisor.value));
            return self.scale(args[0], ratio, false, true);
        }
        for position in tangent_operands(&data.op) {
            args[position] = self.divided_within(args[position], divisor, depth - 1);
        }
        self.linear(data.op, &args)
    }

    pub(super) fn divided(&mut self, tangent: Value, divisor: Divisor) -> Value {
        self.scale(tangent, divisor.value, !divisor.is_reciprocal, divisor.is_singular)
    }
}
