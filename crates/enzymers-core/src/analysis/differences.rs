//! Affine forms of floats, which show that two instructions test the sign of the same difference.
//!
//! A form is a short sum of values with constant coefficients, plus a constant. One pass in reverse postorder finds the
//! form of each sum, difference and constant multiple. A [`Difference`] is a form that is scaled to a leading
//! coefficient of one, so that it can be compared with others:
//!
//! ```text
//! a < b            tests   1 * (a - b)
//! abs(b - a)       tests  -1 * (a - b)
//! max(2a, 2b)      tests   2 * (a - b)
//! ```
//!
//! Forms do not look through phis, loads or calls other than grafts. They ignore rounding, so a form may decide a
//! derivative but never a value.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::{
    ir::{Cfg, Function, InstData, Marker, Meaning, Op, Value},
    llvm::{FloatPredicate::*, Opcode::*},
};

/// A value whose form would be longer is a term of its own.
const MOST_TERMS: usize = 4;

#[derive(Clone, Default)]
struct Form {
    /// Sorted by value, and without zero coefficients.
    terms: SmallVec<[(Value, f64); 2]>,
    constant: f64,
}

impl Form {
    fn plus(mut self, factor: f64, other: &Self) -> Self {
        for &(value, coefficient) in &other.terms {
            match self.terms.binary_search_by_key(&value, |term| term.0) {
                Ok(at) => self.terms[at].1 += factor * coefficient,
                Err(at) => self.terms.insert(at, (value, factor * coefficient)),
            }
        }
        self.terms.retain(|term| term.1 != 0.0);
        self.constant += factor * other.constant;
        self
    }
}

/// A form whose first coefficient is one. Coefficients are kept as bits, so that it can be a key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Difference {
    terms: SmallVec<[(Value, u64); 2]>,
    constant: u64,
}

impl Difference {
    /// If this is `left - right`, those two.
    pub fn as_pair(&self) -> Option<[Value; 2]> {
        let &[(left, _), (right, coefficient)] = &self.terms[..] else { return None };
        (f64::from_bits(coefficient) == -1.0 && self.constant == 0).then_some([left, right])
    }

    /// This difference without its constant term, and the bits of that term.
    pub fn split_constant(&self) -> (Self, u64) {
        (Self { terms: self.terms.clone(), constant: 0 }, self.constant)
    }

    /// If this is `value - constant`, those two.
    pub fn as_threshold(&self) -> Option<(Value, f64)> {
        (self.terms.len() == 1).then(|| (self.terms[0].0, -f64::from_bits(self.constant)))
    }
}

pub struct Differences<'a> {
    function: &'a Function,
    forms: FxHashMap<Value, Form>,
}

impl<'a> Differences<'a> {
    pub fn find(function: &'a Function, cfg: &Cfg) -> Self {
        let mut this = Self { function, forms: FxHashMap::default() };
        for data in cfg.returning_insts(function).map(|inst| &function[inst]) {
            if let Some(form) = this.of_result(data).filter(|form| form.terms.len() <= MOST_TERMS) {
                this.forms.insert(data.result(), form);
            }
        }
        this
    }

    fn number(&self, value: Value) -> Option<f64> {
        let constant = self.function.as_constant(value)?;
        if constant.is_zero() { Some(0.0) } else { constant.as_float() }
    }

    fn form(&self, value: Value) -> Form {
        match self.number(value) {
            Some(constant) => Form { constant, ..Form::default() },
            None => self.forms.get(&value).cloned().unwrap_or(Form { terms: smallvec![(value, 1.0)], constant: 0.0 }),
        }
    }

    fn of_result(&self, data: &InstData) -> Option<Form> {
        let args = &data.args;
        let times = |factor: f64, value| Form::default().plus(factor, &self.form(value));
        Some(match data.op {
            Op::Negate(_) => times(-1.0, args[0]),
            Op::Cast(LLVMFPExt | LLVMFPTrunc) => self.form(args[0]),
            Op::Call(ref call) if call.meaning == Meaning::Marker(Marker::Graft) => self.form(args[0]),
            Op::Binary(LLVMFAdd, _) => self.form(args[0]).plus(1.0, &self.form(args[1])),
            Op::Binary(LLVMFSub, _) => self.form(args[0]).plus(-1.0, &self.form(args[1])),
            // LLVM puts a constant factor on the right.
            Op::Binary(LLVMFMul, _) => times(self.number(args[1])?, args[0]),
            Op::Binary(LLVMFDiv, _) => times(self.number(args[1])?.recip(), args[0]),
            _ => return None,
        })
    }

    /// The normalised form of `left - right`, or of `left` alone, and whether normalising kept its sign.
    pub fn between(&self, left: Value, right: Option<Value>) -> Option<(Difference, bool)> {
        let form = self.form(left).plus(-1.0, &right.map(|right| self.form(right)).unwrap_or_default());
        let leading = form.terms.first()?.1;
        // Adding zero gives both zeros the same bits.
        let bits = |number: f64| (number / leading + 0.0).to_bits();
        let terms = form.terms.iter().map(|&(value, coefficient)| (value, bits(coefficient))).collect();
        (leading.is_finite() && form.constant.is_finite())
            .then(|| (Difference { terms, constant: bits(form.constant) }, leading > 0.0))
    }

    /// For `<`, `<=`, `>` or `>=`: the difference that it tests, and whether it treats zero as positive.
    pub fn ordered_by(&self, data: &InstData) -> Option<(Difference, bool)> {
        let as_greater = match data.op {
            Op::CompareFloats(LLVMRealOGE | LLVMRealUGE | LLVMRealOLT | LLVMRealULT, _) => true,
            Op::CompareFloats(LLVMRealOGT | LLVMRealUGT | LLVMRealOLE | LLVMRealULE, _) => false,
            _ => return None,
        };
        let (difference, is_positive) = self.between(data.args[0], Some(data.args[1]))?;
        Some((difference, as_greater == is_positive))
    }
}
