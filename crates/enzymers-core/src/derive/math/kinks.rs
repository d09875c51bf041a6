//! The slopes of `abs`, `min` and `max`, which have two sides at a tie.

use super::{Site, Slope};
use crate::{
    ir::{Math, Value},
    llvm::{FloatPredicate::*, Opcode::*},
};

impl Site<'_, '_> {
    pub(super) fn slope_of_magnitude(&mut self, x: Value) -> Slope {
        let (is_tie, sign) = (self.builder.is_zero(x), self.sign(x));
        let side = self.side.unwrap_or_else(|| self.number(0.0));
        Slope::Times(self.builder.select(is_tie, side, sign))
    }

    pub(super) fn slope_of_extreme(&mut self, operands: [Value; 2], index: usize) -> Slope {
        let is_tie = self.builder.compare_floats(LLVMRealOEQ, operands[0], operands[1]);
        // A result that is NaN counts as the second operand.
        let mut takes_part = self.builder.compare_floats([LLVMRealOEQ, LLVMRealUNE][index], self.result, operands[0]);
        if index == 1 {
            takes_part = self.builder.binary(LLVMOr, takes_part, is_tie);
        }
        let (mut share, whole) = (self.number(0.5), self.number(1.0));
        if let Some(side) = self.side {
            let wins_if_positive = (self.math == Math::Maximum) == (index == 0);
            let excess = self.with(if wins_if_positive { 0.5 } else { -0.5 }, LLVMFMul, side);
            share = self.builder.binary(LLVMFAdd, share, excess);
        }
        Slope::TimesWhere(self.builder.select(is_tie, share, whole), takes_part)
    }
}
