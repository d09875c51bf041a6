//! Bit-level taint analysis: which bits of an integer come from the significand of a float.
//!
//! A float's sign and exponent are piecewise constant, so an integer that is made only of those has derivative zero.
//! Bits of the significand do vary, and an integer cannot carry their derivative. The analysis gives each integer a
//! mask of such bits, by forward data flow to a fixed point within one function:
//!
//! ```text
//! i = bitcast x              mask 0x000f_ffff_ffff_ffff
//! e = lshr i, 52             mask 0: the sign and exponent, which may be used freely
//! m = and i, 0x7fff...       mask 0x000f_ffff_ffff_ffff
//! y = bitcast m              x with another sign, which keeps its derivative
//! ```
//!
//! An operation that the analysis does not model taints all bits of its result. Tainted bits may be compared, or turned
//! back into the same float with another sign, another exponent or less precision. Linearisation refuses them if they
//! become any other float, or leave the function.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use crate::{
    facts::FloatKind,
    ir::{Callee, Function, InstData, Marker, Meaning, Op, Value},
    llvm::{Opcode::*, Type},
};

/// A float that is masked to at least this many leading bits of its significand counts as a rounded copy. With fewer it
/// is a step function.
const LEAST_PRECISION: u32 = 5;

pub struct FloatBits(SecondaryMap<Value, u64>);

pub fn is_bit_cast(data: &InstData) -> bool {
    matches!(data.op, Op::Cast(LLVMBitCast)) || data.op.meaning() == Some(&Meaning::Marker(Marker::Bits))
}

/// Whether this is `llvm.fshl`, which LLVM makes of a left shift, a right shift and an `or`.
pub fn is_funnel_shift(data: &InstData) -> bool {
    matches!(data.op.as_call().map(|call| call.callee), Some(Callee::External(callee)) if callee.name().starts_with("llvm.fshl."))
}

fn all_bits(ty: Type) -> u64 {
    ty.scalar().int_width().map_or(u64::MAX, |width| u64::MAX >> 64u32.saturating_sub(width))
}

/// The value of an integer constant, or of a vector that repeats one.
fn constant(function: &Function, value: Value) -> Option<u64> {
    let constant = function.as_constant(value)?;
    let first = match constant.ty().vector_length() {
        Some(length) => {
            constant.member(0).filter(|&first| (1..length).all(|lane| constant.member(lane) == Some(first)))?
        }
        None => constant,
    };
    Some(first.as_int()? as u64 & all_bits(constant.ty()))
}

/// Whether an integer comes from an operation that may leave some of its bits zero, as packing does.
fn is_part(function: &Function, value: Value) -> bool {
    function
        .definition(value)
        .is_some_and(|data| matches!(data.op, Op::Cast(LLVMZExt) | Op::Binary(LLVMShl | LLVMAnd, _)))
}

impl FloatBits {
    pub fn find(function: &Function) -> Self {
        let mut bits = Self(SecondaryMap::new());
        let mut changed = function.all_insts().any(|inst| is_bit_cast(&function[inst]));
        while std::mem::take(&mut changed) {
            for data in function.all_insts().map(|inst| &function[inst]) {
                for &result in data.results.iter().filter(|&&result| function.ty(result).scalar().int_width().is_some())
                {
                    let mask = bits.0[result] | bits.mask(function, data, function.ty(result));
                    changed |= std::mem::replace(&mut bits.0[result], mask) != mask;
                }
            }
        }
        bits
    }

    pub fn holds_significand(&self, value: Value) -> bool {
        self.0[value] != 0
    }

    fn mask(&self, function: &Function, data: &InstData, ty: Type) -> u64 {
        let any = data.args.iter().fold(0, |mask, &arg| mask | self.0[arg]);
        let source = data.args.first().map(|&arg| function.ty(arg));
        if let Some(source) = source.filter(|source| is_bit_cast(data) && source.is_float()) {
            let kind = FloatKind::of(source).filter(|_| source.vector_length() == ty.vector_length());
            return kind.map_or(all_bits(ty), |kind| (1 << kind.significand_width()) - 1);
        }
        if any == 0 {
            return 0;
        }
        let is_wide = |ty: Type| ty.scalar().int_width() > Some(64);
        let right = data.args.get(1).and_then(|&arg| constant(function, arg)).filter(|_| !is_wide(ty));
        let mask = match (&data.op, right) {
            (Op::CompareInts(_) | Op::Load(_) | Op::Opaque(_), _) => 0,
            (Op::Call(call), _) if call.meaning != Meaning::Pure => 0,
            (Op::Binary(LLVMAnd, _), Some(kept)) => any & kept,
            (Op::Binary(LLVMShl, _), Some(shift @ 0..64)) => any << shift,
            (Op::Binary(LLVMLShr, _), Some(shift @ 0..64)) => any >> shift,
            (Op::Binary(LLVMAShr, _), Some(shift @ 0..64)) if any <= all_bits(ty) >> 1 => any >> shift,
            (Op::Binary(LLVMAnd | LLVMOr | LLVMXor, _) | Op::Phi(_) | Op::Select(_) | Op::Freeze, _) => any,
            (Op::Cast(LLVMTrunc | LLVMZExt), _) if !is_wide(ty) => any,
            (Op::ExtractElement | Op::InsertElement | Op::Shuffle(_), _) => any,
            _ => u64::MAX,
        };
        mask & all_bits(ty)
    }

    /// Tells moving floats in integers from arithmetic on their bits, to choose the message of a refusal. Gives `None`
    /// if there was arithmetic, and otherwise whether the moves shifted, masked or truncated anything.
    pub fn cuts_floats(&self, function: &Function, bits: Value) -> Option<bool> {
        let (mut pending, mut seen, mut cuts) = (vec![bits], FxHashSet::default(), false);
        while let Some(value) = pending.pop() {
            let Some(data) = function.definition(value).filter(|_| self.holds_significand(value) && seen.insert(value))
            else {
                continue;
            };
            let right = data.args.get(1).and_then(|&arg| constant(function, arg));
            let keeps_bytes = |mask: u64| mask.to_le_bytes().iter().all(|byte| matches!(byte, 0 | 0xff));
            match data.op {
                Op::Cast(LLVMTrunc) => cuts = true,
                Op::Binary(LLVMShl | LLVMLShr, _) if right?.is_multiple_of(8) => cuts = true,
                Op::Binary(LLVMAnd, _) if keeps_bytes(right?) => cuts = true,
                Op::Binary(LLVMOr | LLVMAdd, _) if cuts || data.args.iter().any(|&arg| is_part(function, arg)) => {}
                Op::Cast(LLVMZExt) | Op::Phi(_) | Op::Select(_) | Op::Freeze => {}
                Op::ExtractElement | Op::InsertElement | Op::Shuffle(_) => {}
                _ if is_bit_cast(data) => {}
                _ if is_funnel_shift(data) && constant(function, data.args[2])?.is_multiple_of(8) => cuts = true,
                _ => return None,
            }
            pending.extend(&data.args);
        }
        Some(cuts)
    }

    /// The float of type `ty` whose magnitude these bits hold, perhaps with less precision.
    pub fn magnitude(&self, function: &Function, bits: Value, ty: Type) -> Option<Value> {
        self.source_of(function, bits, ty, all_bits(function.ty(bits)) >> 1)
    }

    /// The float of type `ty` whose significand these bits hold, under any sign and exponent.
    pub fn significand(&self, function: &Function, bits: Value, ty: Type) -> Option<Value> {
        self.source_of(function, bits, ty, (1 << FloatKind::of(ty)?.significand_width()) - 1)
    }

    /// The float whose bits under the mask `field`, which includes the significand, have reached `bits` in their place.
    fn source_of(&self, function: &Function, bits: Value, ty: Type, field: u64) -> Option<Value> {
        let data = function.definition(bits)?;
        if is_bit_cast(data) {
            return (function.ty(data.args[0]) == ty).then_some(data.args[0]);
        }
        let needed = field & u64::MAX << (FloatKind::of(ty)?.significand_width() - LEAST_PRECISION);
        let sign = !(all_bits(function.ty(bits)) >> 1);
        // An exponent that is made from a significand comes from rounding by adding a large constant. The slope of that
        // sum is one and not zero, so the derivative would be wrong.
        let is_above = |value: Value| possible_bits(function, value) & field == 0 && (self.0[value] & !sign == 0);
        let kept = match (&data.op, &data.args[..]) {
            (Op::Binary(LLVMAnd, _), &[kept, mask]) if constant(function, mask)? & needed == needed => kept,
            (Op::Binary(LLVMOr | LLVMXor | LLVMAdd | LLVMSub, _), &[kept, other]) if is_above(other) => kept,
            (Op::Binary(LLVMOr | LLVMXor | LLVMAdd, _), &[other, kept]) if is_above(other) => kept,
            _ => return None,
        };
        self.source_of(function, kept, ty, field)
    }
}

/// The bits of an integer that may be set.
fn possible_bits(function: &Function, value: Value) -> u64 {
    let narrowed = function.definition(value).and_then(|data| match data.op {
        Op::Binary(LLVMAnd, _) => constant(function, data.args[1]),
        Op::Binary(LLVMShl, _) => u64::MAX.checked_shl(constant(function, data.args[1])? as u32),
        Op::Binary(LLVMOr | LLVMXor | LLVMAdd, _) => {
            let either = possible_bits(function, data.args[0]) | constant(function, data.args[1])?;
            u64::MAX.checked_shl(either.trailing_zeros())
        }
        Op::Select(_) => Some(constant(function, data.args[1])? | constant(function, data.args[2])?),
        _ => None,
    });
    constant(function, value).or(narrowed).unwrap_or(u64::MAX)
}
