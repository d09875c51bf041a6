//! The mathematical functions that the core knows, and their names.

use crate::{
    facts::FloatKind,
    ir::{Function, InstData, Meaning, Op, Value},
    llvm::{Opcode::*, Type},
};

#[rustfmt::skip]
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Math {
    Add, Subtract, Multiply, Divide, Negate, MultiplyAdd, Remainder,
    Abs, CopySign, Minimum, Maximum,
    Sqrt, Cbrt, FourthRoot, Hypot, Pow, PowInt, Ldexp, Significand,
    Exp, Exp2, Exp10, Expm1, Log, Log2, Log10, Log1p,
    Sin(Angle), Cos(Angle), Tan(Angle),
    Asin, Acos, Atan, Atan2, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Reciprocal, InverseSqrt, InverseCbrt, InverseHypot, PositiveDifference,
    Erf, Erfc, Erfcx, ErfInverse, ErfcInverse, NormalCdf, NormalQuantile,
    /// Its first argument plus something piecewise constant.
    Shift,
    /// Piecewise constant.
    Flat,
    /// A float plus all elements of a vector.
    Sum,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Angle {
    Radians,
    HalfTurns,
    Degrees,
}

/// The functions of one float, by the names that C, LLVM and the front end use.
#[rustfmt::skip]
const UNARY: &[(&str, Math)] = {
    use {Angle::*, Math::*};
    &[
        ("fabs", Abs), ("sqrt", Sqrt), ("cbrt", Cbrt), ("fourthroot", FourthRoot), ("significand", Significand),
        ("exp", Exp), ("exp2", Exp2), ("exp10", Exp10), ("expm1", Expm1),
        ("log", Log), ("log2", Log2), ("log10", Log10), ("log1p", Log1p),
        ("sin", Sin(Radians)), ("cos", Cos(Radians)), ("tan", Tan(Radians)),
        ("sinpi", Sin(HalfTurns)), ("cospi", Cos(HalfTurns)), ("tanpi", Tan(HalfTurns)),
        ("sind", Sin(Degrees)), ("cosd", Cos(Degrees)), ("tand", Tan(Degrees)),
        ("asin", Asin), ("acos", Acos), ("atan", Atan), ("sinh", Sinh), ("cosh", Cosh), ("tanh", Tanh),
        ("asinh", Asinh), ("acosh", Acosh), ("atanh", Atanh), ("canonicalize", Shift),
        ("floor", Flat), ("ceil", Flat), ("trunc", Flat), ("rint", Flat), ("nearbyint", Flat), ("round", Flat),
        ("roundeven", Flat), ("logb", Flat), ("rsqrt", InverseSqrt), ("rcbrt", InverseCbrt),
        ("erf", Erf), ("erfc", Erfc), ("erfcx", Erfcx), ("erfinv", ErfInverse), ("erfcinv", ErfcInverse),
        ("normcdf", NormalCdf), ("ncdf", NormalCdf), ("normcdfinv", NormalQuantile), ("ncdfinv", NormalQuantile),
        ("device.rcp", Reciprocal),
    ]
};

/// The other functions, with a letter for each parameter: `f` for a float, `i` for an integer.
#[rustfmt::skip]
const OTHERS: &[(&str, &str, Math)] = {
    use Math::*;
    &[
        ("fma", "fff", MultiplyAdd), ("fmuladd", "fff", MultiplyAdd), ("fmod", "ff", Remainder),
        ("remainder", "ff", Remainder), ("copysign", "ff", CopySign), ("minnum", "ff", Minimum),
        ("maxnum", "ff", Maximum), ("minimum", "ff", Minimum), ("maximum", "ff", Maximum), ("fmin", "ff", Minimum),
        ("fmax", "ff", Maximum), ("hypot", "ff", Hypot), ("pow", "ff", Pow), ("atan2", "ff", Atan2),
        ("powi", "fi", PowInt), ("ldexp", "fi", Ldexp), ("scalbn", "fi", Ldexp), ("pown", "fi", PowInt),
        ("fdim", "ff", PositiveDifference), ("rhypot", "ff", InverseHypot), ("nextafter", "ff", Shift),
        ("device.add", "ff", Add), ("device.sub", "ff", Subtract), ("device.mul", "ff", Multiply),
        ("device.div", "ff", Divide),
    ]
};

/// Functions that classify a float, and return an integer.
const TESTS: &[&str] = &["finite", "isfinite", "isinf", "isnan", "signbit", "ilogb"];

/// The names that a function may be listed under: C appends an `f` for 32 bits, and ROCm has `native_` forms.
fn stems(name: &str) -> impl Iterator<Item = &str> {
    let name = name.strip_prefix("native_").unwrap_or(name);
    [name].into_iter().chain(name.strip_suffix('f'))
}

impl Math {
    /// Those that have a name in the tables.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        UNARY.iter().map(|entry| entry.1).chain(OTHERS.iter().map(|entry| entry.2))
    }

    /// Checks the signature too, since a user's C function may have any name. Pointers, such as the
    /// task's state, do not count.
    pub fn from_name(name: &str, signature: Type) -> Option<Self> {
        let result = signature.result();
        let letter = |ty: &Type| {
            if *ty == result {
                'f'
            } else if ty.scalar().int_width().is_some() {
                'i'
            } else {
                '?'
            }
        };
        let shape: String = signature.parameters().iter().skip_while(|ty| ty.is_pointer()).map(letter).collect();
        let find = |name: &str| match name {
            "flat" => Some(Self::Flat),
            "shift" => shape.starts_with('f').then_some(Self::Shift),
            _ if shape == "f" => UNARY.iter().find(|entry| entry.0 == name).map(|entry| entry.1),
            _ => OTHERS.iter().find(|entry| entry.0 == name && entry.1 == shape).map(|entry| entry.2),
        };
        FloatKind::of(result)?;
        stems(name).find_map(find)
    }

    /// Whether the table has the name, with any signature.
    pub fn is_known(name: &str) -> bool {
        let names = UNARY.iter().map(|entry| entry.0).chain(OTHERS.iter().map(|entry| entry.0));
        names.chain(["flat", "shift"]).any(|known| stems(name).any(|stem| stem == known))
    }

    pub fn is_test(name: &str) -> bool {
        stems(name).any(|stem| TESTS.contains(&stem))
    }

    /// `name` is without the `llvm.` in front.
    pub fn from_intrinsic(name: &str, signature: Type) -> Option<Self> {
        if name.starts_with("vector.reduce.fadd.") {
            return Some(Self::Sum);
        }
        Self::from_name(name.split('.').next()?, signature)
    }

    /// Whether this calls one of Julia's own mathematical functions, which take the task and may throw.
    pub fn is_julia_call(function: &Function, data: &InstData) -> bool {
        Self::of_op(&data.op).is_some() && data.args.first().is_some_and(|&arg| function.ty(arg).is_pointer())
    }

    /// The arguments of an instruction, without the pointers that come first.
    pub fn operands<'a>(function: &Function, data: &'a InstData) -> &'a [Value] {
        &data.args[data.args.iter().take_while(|&&arg| function.ty(arg).is_pointer()).count()..]
    }

    pub fn of_op(op: &Op) -> Option<Self> {
        Some(match op {
            Op::Binary(LLVMFAdd, _) => Self::Add,
            Op::Binary(LLVMFSub, _) => Self::Subtract,
            Op::Binary(LLVMFMul, _) => Self::Multiply,
            Op::Binary(LLVMFDiv, _) => Self::Divide,
            Op::Binary(LLVMFRem, _) => Self::Remainder,
            Op::Negate(_) => Self::Negate,
            Op::Call(call) => match call.meaning {
                Meaning::Math(math) => math,
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn has_tie(self) -> bool {
        matches!(self, Self::Abs | Self::Minimum | Self::Maximum)
    }

    pub fn is_flat(self) -> bool {
        self == Self::Flat
    }

    /// A bound on the rounding error of the result, in units in the last place.
    pub fn rounding(self) -> f64 {
        use Math::*;
        match self {
            Negate | Remainder | Abs | CopySign | Minimum | Maximum | Ldexp | Significand | Flat => 0.0,
            Add | Subtract | Multiply | Divide | MultiplyAdd | Sqrt => 0.5,
            Exp | Exp2 | Exp10 | Log | Log2 | Log10 | Sin(Angle::Radians) | Cos(Angle::Radians) | Shift => 1.0,
            _ => 2.0,
        }
    }

    /// The rough time of one evaluation, where an addition takes one.
    pub fn cost(self) -> u64 {
        use Math::*;
        match self {
            Add | Subtract | Multiply | Negate | MultiplyAdd | Abs | CopySign | Minimum | Maximum | Flat => 1,
            Divide | Sqrt | Sum => 6,
            _ => 40,
        }
    }

    /// Whether the function has a pole, or overflows for moderate operands.
    pub fn makes_infinities(self) -> bool {
        use Math::*;
        matches!(self, Divide | Reciprocal | Pow | PowInt | Ldexp | InverseSqrt | InverseCbrt | InverseHypot)
            || matches!(self, Exp | Exp2 | Exp10 | Expm1 | Sinh | Cosh | Log | Log2 | Log10 | Log1p | Atanh)
            || matches!(self, Tan(Angle::HalfTurns | Angle::Degrees))
            || matches!(self, Erfcx | ErfInverse | ErfcInverse | NormalQuantile)
    }

    /// Whether the result may be finite where the operand at `index` is infinite.
    pub fn absorbs_infinity(self, index: usize) -> bool {
        use Math::*;
        matches!((self, index), (Divide, 1))
            || matches!(self, Reciprocal | Pow | PowInt | InverseSqrt | InverseCbrt | InverseHypot)
            || matches!(self, Exp | Exp2 | Exp10 | Expm1 | Tanh | Atan | Atan2 | Erf | Erfc | Erfcx | NormalCdf)
    }

    /// Whether the common divisor of the partial derivatives may be zero.
    pub fn has_singular_divisor(self) -> bool {
        use Math::*;
        matches!(self, Divide | Ldexp | Log | Log2 | Log10 | Log1p | Atanh)
    }
}
