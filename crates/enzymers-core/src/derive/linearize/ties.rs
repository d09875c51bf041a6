//! Emits the code that chooses a side for `abs`, `min` or `max` at a tie.
//!
//! [Tie analysis](crate::analysis::find_tie_breaks) decides what the side depends on. Here it becomes a float at run
//! time: 1 for the positive side, -1 for the negative one, and 0 for the mean of both.

use super::Linearizer;
use crate::{
    analysis::TieBreak,
    ir::{InstData, Math, Value},
    llvm::{FloatPredicate::*, Opcode::*, Type},
};

impl Linearizer<'_, '_, '_> {
    /// The side that the program's own tests of the same values have taken, if it has any.
    pub(super) fn tested_side(&mut self, data: &InstData) -> Option<Value> {
        let tie_break = self.engine.tie_breaks.get(&(self.activity.function, data.result()))?.clone();
        let ty = self.source.ty(data.result());
        Some(match tie_break {
            TieBreak::Products(terms) => {
                let mut side = self.builder.zero(ty);
                for (positive, factors) in terms {
                    let mut term = self.builder.float(ty, if positive { 1.0 } else { -1.0 });
                    for factor in self.primals(&factors) {
                        let sign = self.sign_or_zero(factor, ty);
                        term = self.builder.binary(LLVMFMul, term, sign);
                    }
                    side = self.builder.binary(LLVMFAdd, side, term);
                }
                side
            }
            TieBreak::FirstIsHigher => return None,
            TieBreak::SignBit => {
                let operands = self.primals(Math::operands(self.source, data));
                // `0.0 - x` is `+0.0` for both zeros, so the constant is subtracted and the result negated.
                let signed = match operands[..] {
                    [left, right] if self.builder.as_constant(left).is_some() => {
                        let difference = self.builder.binary(LLVMFSub, right, left);
                        self.builder.negate(difference)
                    }
                    [left, right] => self.builder.binary(LLVMFSub, left, right),
                    _ => operands[0],
                };
                let one = self.builder.float(ty, 1.0);
                self.builder.intrinsic("llvm.copysign", &[ty], &[one, signed])[0]
            }
        })
    }

    /// The side that the first of these tangents to be nonzero leads to, as in Nesterov's lexicographic derivatives.
    ///
    /// The mean of both sides is right only to first order: it gives `abs(x)^2` no curvature at zero.
    pub(super) fn side_along(&mut self, tangents: &[Value], ty: Type) -> Value {
        let mut side = self.builder.zero(ty);
        for &tangent in tangents.iter().rev() {
            let (is_zero, sign) = (self.builder.is_zero(tangent), self.sign_or_zero(tangent, ty));
            side = self.builder.select(is_zero, side, sign);
        }
        side
    }

    fn sign_or_zero(&mut self, value: Value, ty: Type) -> Value {
        let (zero, mut sign) = (self.builder.zero(self.builder.ty(value)), self.builder.zero(ty));
        for (predicate, number) in [(LLVMRealOGT, 1.0), (LLVMRealOLT, -1.0)] {
            let (holds, number) = (self.builder.compare_floats(predicate, value, zero), self.builder.float(ty, number));
            sign = self.builder.select(holds, number, sign);
        }
        sign
    }
}
