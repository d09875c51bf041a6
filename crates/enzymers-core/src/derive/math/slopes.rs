//! The one table of partial derivatives, which serves every mode.
//!
//! Two conventions keep zero times infinity out of functions that are finite:
//!
//! - Where a function is finite and its graph is vertical, as `sqrt` is at zero, its slope is zero. An infinite one
//!   would reach every product that the operand came from, however far back.
//! - Where a function makes or absorbs an infinity, a zero on either side of the chain rule's product wins.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use crate::{
    analysis::Guard,
    facts::{FloatKind, Target},
    ir::{Angle, Builder, Math, Op, Value, gpu_math::call_library},
    llvm::{
        FloatPredicate,
        Opcode::{self, *},
        Position, Type,
    },
};

/// How a tangent of one argument contributes to that of the result.
#[derive(Clone, Copy)]
pub enum Slope {
    Zero,
    One,
    MinusOne,
    Times(Value),
    MinusTimes(Value),
    /// Zero if the tangent or the factor is zero, even if the other is infinite or NaN.
    StrongTimes(Value),
    /// `factor, condition`: zero where the condition does not hold.
    TimesWhere(Value, Value),
}

/// One evaluation of a function. Its tangent is the sum of the slopes' terms, over the divisor.
pub struct Site<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    pub math: Math,
    pub op: &'a Op,
    /// All arguments, of which the pointers come first.
    pub args: &'a [Value],
    pub result: Value,
    /// For a sine, the cosine of the same angle if that is known. For a cosine, the sine.
    pub complement: Option<Value>,
    /// At a tie, the sign that the operand of `abs` counts as having, or the first operand of `min` or `max` less the
    /// second. Zero or `None` stands for the mean of both sides.
    pub side: Option<Value>,
    pub guard: Guard,
}

impl Site<'_, '_> {
    fn operands(&self) -> &[Value] {
        &self.args[self.args.iter().take_while(|&&arg| self.builder.ty(arg).is_pointer()).count()..]
    }

    pub(super) fn number(&mut self, value: f64) -> Value {
        self.builder.float(self.builder.ty(self.result), value)
    }

    fn times(&mut self, left: Value, right: Value) -> Value {
        self.builder.binary(LLVMFMul, left, right)
    }

    /// `constant op value`
    pub(super) fn with(&mut self, constant: f64, opcode: Opcode, value: Value) -> Value {
        let constant = self.number(constant);
        self.builder.binary(opcode, constant, value)
    }

    /// `1 + x²`
    fn one_plus_square(&mut self, x: Value) -> Value {
        let square = self.times(x, x);
        self.with(1.0, LLVMFAdd, square)
    }

    /// `1 - x²`, without cancellation near one.
    fn one_minus_square(&mut self, x: Value) -> Value {
        let (below, above) = (self.with(1.0, LLVMFSub, x), self.with(1.0, LLVMFAdd, x));
        self.times(below, above)
    }

    /// `factor * exp(rate * x²)`
    fn gaussian(&mut self, factor: f64, rate: f64, x: Value) -> Value {
        let square = self.times(x, x);
        let exponent = self.with(rate, LLVMFMul, square);
        let power = self.apply("exp", &[exponent]);
        self.with(factor, LLVMFMul, power)
    }

    fn zero_where(&mut self, tested: Value, otherwise: Value) -> Value {
        let (is_zero, zero) = (self.builder.is_zero(tested), self.number(0.0));
        self.builder.select(is_zero, zero, otherwise)
    }

    fn is_infinite(&mut self, value: Value) -> Value {
        let (magnitude, infinity) = (self.apply("fabs", &[value]), self.number(f64::INFINITY));
        self.builder.compare_floats(FloatPredicate::LLVMRealOEQ, magnitude, infinity)
    }

    pub(super) fn sign(&mut self, x: Value) -> Value {
        let one = self.number(1.0);
        self.apply("copysign", &[one, x])
    }

    /// Calls the function of this name: from the device's library, or else LLVM's intrinsic, or else the C library's.
    /// Unlike Julia's functions, none of these throws.
    fn apply(&mut self, name: &str, args: &[Value]) -> Value {
        let builder = &mut *self.builder;
        let ty = builder.ty(args[0]);
        let wide = if FloatKind::of(ty).is_some_and(|kind| kind.size() == 2) {
            ty.with_scalar(builder.context().float())
        } else {
            ty
        };
        let args: Vec<Value> = args.iter().map(|&arg| builder.cast(LLVMFPExt, arg, wide)).collect();
        if let Some(result) = call_library(builder, name, &args) {
            return builder.cast(LLVMFPTrunc, result, ty);
        }
        let callee = builder.module.intrinsic(&format!("llvm.{name}"), &[wide]).unwrap_or_else(|| {
            let suffix = if FloatKind::of(wide) == Some(FloatKind::Single) { "f" } else { "" };
            let callee = builder
                .module
                .declare(&format!("{name}{suffix}"), Type::function(wide, &vec![wide; args.len()], false));
            callee.add_attribute(Position::Function, builder.context().enum_attribute("memory", 0));
            for flag in ["nounwind", "willreturn"] {
                callee.add_flag(Position::Function, flag);
            }
            callee
        });
        let result = builder.call_external(callee, &args)[0];
        builder.cast(LLVMFPTrunc, result, ty)
    }

    /// Calls the same function on two other operands.
    fn again(&mut self, first: Value, second: Value) -> Value {
        let args = [&self.args[..self.args.len() - 2], &[first, second]].concat();
        self.builder.value(self.op.clone(), &args, self.builder.ty(self.result))
    }

    /// `unit * function(x)` for an angle in any unit. Whole turns are removed exactly.
    fn circular(&mut self, function: &str, mut x: Value, angle: Angle) -> Value {
        if angle == Angle::Radians {
            return self.complement.unwrap_or_else(|| self.apply(function, &[x]));
        }
        if let Some(complement) = self.complement {
            return self.with(angle.in_radians(), LLVMFMul, complement);
        }
        let is_scalar = self.builder.ty(x).vector_length().is_none();
        if angle == Angle::HalfTurns && is_scalar && Target::of(self.builder.module).is_some() {
            x = self.apply(&format!("{function}pi"), &[x]);
            return self.with(PI, LLVMFMul, x);
        }
        let turn = self.number((2.0 * PI / angle.in_radians()).round());
        x = self.builder.binary(LLVMFRem, x, turn);
        x = self.with(angle.in_radians(), LLVMFMul, x);
        x = self.apply(function, &[x]);
        self.with(angle.in_radians(), LLVMFMul, x)
    }

    /// The slope of the operand at `index`, not counting pointers.
    pub fn slope(&mut self, index: usize) -> Slope {
        let is_strong = match self.guard {
            Guard::ByFunction => self.math.makes_infinities() || self.math.absorbs_infinity(index),
            guard => guard == Guard::Always,
        };
        match self.plain_slope(index) {
            Slope::Times(factor) if is_strong && !self.is_finite_constant(factor) => Slope::StrongTimes(factor),
            Slope::MinusTimes(factor) if is_strong => Slope::StrongTimes(self.builder.negate(factor)),
            slope => slope,
        }
    }

    fn is_finite_constant(&self, value: Value) -> bool {
        self.builder.as_constant(value).is_some_and(|constant| constant.as_float().is_none_or(f64::is_finite))
    }

    fn plain_slope(&mut self, index: usize) -> Slope {
        use {Math::*, Slope::*};
        let (x, y) = (self.operands()[0], self.result);
        let other = self.operands().get(1).copied().unwrap_or(x);
        match (self.math, index) {
            (Subtract, 1) | (Negate | Acos, _) => MinusOne,
            (Multiply | MultiplyAdd, 0) => Times(other),
            (Multiply | MultiplyAdd, 1) => Times(x),
            (Divide, 1) => MinusTimes(y),
            (Remainder, 1) => {
                let multiple = self.builder.binary(LLVMFSub, x, y);
                let quotient = self.builder.binary(LLVMFDiv, multiple, other);
                let quotient = self.apply("rint", &[quotient]);
                MinusTimes(quotient)
            }
            (Abs, _) => self.slope_of_magnitude(x),
            (CopySign, 0) => {
                let (before, after) = (self.sign(x), self.sign(y));
                Times(self.times(before, after))
            }
            (CopySign | Shift, 1..) | (Flat, _) => Zero,
            (Minimum | Maximum, _) => self.slope_of_extreme([x, other], index),
            (Hypot, _) => {
                let cosine = self.builder.binary(LLVMFDiv, [x, other][index], y);
                StrongTimes(self.zero_where(y, cosine))
            }
            (Pow, 0) => {
                let lower = self.with(-1.0, LLVMFAdd, other);
                let power = self.apply("pow", &[x, lower]);
                let slope = self.times(other, power);
                // Where the formula gives no finite slope but the power is finite, the power is a root of zero, or is
                // constant like `0^0` and `0.5^Inf`. The slope is then zero.
                let is_undefined = self.builder.compare_floats(FloatPredicate::LLVMRealUNO, slope, slope);
                let at_root = self.zero_where(y, slope);
                let (is_vertical, constant) = (self.is_infinite(slope), self.zero_where(other, at_root));
                let is_special = self.builder.binary(LLVMOr, is_undefined, is_vertical);
                Times(self.builder.select(is_special, constant, slope))
            }
            (Pow, _) => {
                let logarithm = self.apply("log", &[x]);
                let slope = self.times(y, logarithm);
                Times(self.zero_where(y, slope))
            }
            (PowInt, _) => {
                // The slope is `n * x^(n - 1)`, with two exceptions. For `n = 0` that would be zero times infinity at
                // `x = 0`, so the exponent stays 0. For the least integer `n - 1` would wrap around, so `n + 1` is
                // used, which has the same parity.
                let doubled = self.builder.with_constant(LLVMShl, other, 1);
                let (is_end, lower) = (self.builder.is_zero(doubled), self.builder.with_constant(LLVMSub, other, 1));
                let odd = self.builder.with_constant(LLVMOr, other, 1);
                let is_zero = self.builder.is_zero(other);
                let end = self.builder.select(is_zero, other, odd);
                let lower = self.builder.select(is_end, end, lower);
                let power = self.again(x, lower);
                let ty = self.builder.ty(y);
                let mut exponent = self.builder.cast(LLVMSIToFP, other, ty.scalar());
                if let Some(length) = ty.vector_length() {
                    exponent = self.builder.splat(exponent, length);
                }
                Times(self.times(exponent, power))
            }
            (Ldexp, _) => {
                let (one, half) = (self.number(1.0), self.builder.with_constant(LLVMAShr, other, 1));
                Times(self.again(one, half))
            }
            (Significand, _) => Times(self.builder.binary(LLVMFDiv, y, x)),
            (Reciprocal, _) => MinusTimes(self.times(y, y)),
            (Exp, _) => Times(y),
            (Exp2, _) => Times(self.with(LN_2, LLVMFMul, y)),
            (Exp10, _) => Times(self.with(LN_10, LLVMFMul, y)),
            (Expm1, _) => Times(self.apply("exp", &[x])),
            (Sin(angle), _) => Times(self.circular("cos", x, angle)),
            (Cos(angle), _) => MinusTimes(self.circular("sin", x, angle)),
            (Tan(angle), _) => {
                let secant_squared = self.one_plus_square(y);
                Times(self.with(angle.in_radians(), LLVMFMul, secant_squared))
            }
            (Atan2, _) => {
                let radius = self.apply("hypot", &[x, other]);
                let cosine = self.builder.binary(LLVMFDiv, [other, x][index], radius);
                let slope = self.builder.binary(LLVMFDiv, cosine, radius);
                let (is_far, zero, slope) =
                    (self.is_infinite(radius), self.number(0.0), self.zero_where(radius, slope));
                let slope = self.builder.select(is_far, zero, slope);
                if index == 0 { Times(slope) } else { MinusTimes(slope) }
            }
            (InverseSqrt | InverseCbrt | InverseHypot, _) => {
                let square = self.times(y, y);
                let cube = self.times(square, y);
                let factor = match self.math {
                    InverseSqrt => self.number(0.5),
                    InverseCbrt => self.with(1.0 / 3.0, LLVMFMul, y),
                    _ => [x, other][index],
                };
                MinusTimes(self.times(factor, cube))
            }
            (PositiveDifference, _) => {
                let is_positive = self.builder.compare_floats(FloatPredicate::LLVMRealOGT, x, other);
                let (slope, zero) = (self.number([1.0, -1.0][index]), self.number(0.0));
                Times(self.builder.select(is_positive, slope, zero))
            }
            (Erf, _) => Times(self.gaussian(FRAC_2_SQRT_PI, -1.0, x)),
            (Erfc, _) => MinusTimes(self.gaussian(FRAC_2_SQRT_PI, -1.0, x)),
            (Erfcx, _) => {
                let product = self.times(x, y);
                let twice = self.with(2.0, LLVMFMul, product);
                Times(self.with(-FRAC_2_SQRT_PI, LLVMFAdd, twice))
            }
            (ErfInverse, _) => Times(self.gaussian(1.0 / FRAC_2_SQRT_PI, 1.0, y)),
            (ErfcInverse, _) => MinusTimes(self.gaussian(1.0 / FRAC_2_SQRT_PI, 1.0, y)),
            (NormalCdf, _) => Times(self.gaussian(1.0 / (2.0 * PI).sqrt(), -0.5, x)),
            (NormalQuantile, _) => Times(self.gaussian((2.0 * PI).sqrt(), 0.5, y)),
            (Sinh, _) => Times(self.apply("cosh", &[x])),
            (Cosh, _) => Times(self.apply("sinh", &[x])),
            (Atan, _) => {
                let divisor = self.one_plus_square(x);
                Times(self.with(1.0, LLVMFDiv, divisor))
            }
            (Tanh, _) => Times(self.one_minus_square(y)),
            (Add | Subtract | MultiplyAdd | Divide | Remainder | Shift | Sum, _) => One,
            (Multiply, _) => Zero,
            (Sqrt | Cbrt | FourthRoot | Log | Log2 | Log10 | Log1p | Asin | Asinh | Acosh | Atanh, _) => One,
        }
    }

    pub fn divisor(&mut self) -> Option<Value> {
        use Math::*;
        let divisor = self.plain_divisor()?;
        if !matches!(self.math, Sqrt | Cbrt | FourthRoot | Asin | Acos | Acosh) || self.guard == Guard::Never {
            return Some(divisor);
        }
        let (is_vertical, infinity) = (self.builder.is_zero(divisor), self.number(f64::INFINITY));
        Some(self.builder.select(is_vertical, infinity, divisor))
    }

    /// Whether a zero tangent must be guarded against the divisor.
    pub fn is_singular(&self, divisor: Value) -> bool {
        let constant = self.builder.as_constant(divisor).and_then(|constant| constant.as_float());
        self.math.has_singular_divisor()
            && constant.is_none_or(|constant| constant == 0.0)
            && self.guard != Guard::Never
    }

    fn plain_divisor(&mut self) -> Option<Value> {
        use Math::*;
        let (x, y) = (self.operands()[0], self.result);
        Some(match self.math {
            Divide => self.operands()[1],
            Sqrt => self.with(2.0, LLVMFMul, y),
            Cbrt | FourthRoot => {
                let square = self.times(y, y);
                let factor = if self.math == Cbrt { self.number(3.0) } else { self.with(4.0, LLVMFMul, y) };
                self.times(factor, square)
            }
            // The power of two comes in two halves, since it may overflow where the result does not.
            Ldexp => {
                let (one, exponent) = (self.number(1.0), self.operands()[1]);
                let half = self.builder.with_constant(LLVMAShr, exponent, 1);
                let rest = self.builder.binary(LLVMSub, half, exponent);
                self.again(one, rest)
            }
            Log => x,
            Log2 => self.with(LN_2, LLVMFMul, x),
            Log10 => self.with(LN_10, LLVMFMul, x),
            Log1p => self.with(1.0, LLVMFAdd, x),
            Asin | Acos => {
                let square = self.one_minus_square(x);
                self.apply("sqrt", &[square])
            }
            Asinh => self.apply("cosh", &[y]),
            Acosh => self.apply("sinh", &[y]),
            Atanh => self.one_minus_square(x),
            _ => return None,
        })
    }
}

impl Angle {
    fn in_radians(self) -> f64 {
        match self {
            Self::Radians => 1.0,
            Self::HalfTurns => PI,
            Self::Degrees => PI / 180.0,
        }
    }
}
