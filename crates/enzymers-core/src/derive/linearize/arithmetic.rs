//! The chain rule: tangents of the instructions that compute floats.
//!
//! The [table of slopes](crate::derive::math) gives a slope for each active operand, and perhaps a common divisor.
//! Those are computed once and shared by all lanes. Each lane's tangent is the sum of the slopes times the operands'
//! tangents, over the divisor:
//!
//! ```text
//! y = fdiv a, b       =>       t  = scale db, -y
//!                              u  = fadd da, t
//!                              dy = scale u, 1 / b
//! ```
//!
//! In [`Mode::RoundingError`] the tangents are bounds on errors, so slopes are taken by magnitude and each operation
//! adds its own rounding error.

use super::{Linearizer, overflow::Divisor};
use crate::{
    Mode, Refusal,
    analysis::{Guard, is_bit_cast},
    derive::{
        math::{Site, Slope},
        poles::pole_operand,
    },
    facts::FloatKind,
    ir::{Flags, Inst, InstData, Marker, Math, Meaning, Op, Value, Watch},
    llvm::{Opcode::*, Type},
};

pub(super) fn tangent_flags(op: &Op) -> Flags {
    let reassociate = if let Op::Binary(_, flags) = op { flags.fast_math & Flags::REASSOCIATE } else { 0 };
    Flags::fast(Flags::CONTRACT | Flags::NO_SIGNED_ZEROS | reassociate)
}

impl Linearizer<'_, '_, '_> {
    /// Defines the tangent of an active result.
    pub(super) fn arithmetic(&mut self, inst: Inst) {
        let data = &self.source[inst];
        let result = data.result();
        match (Math::of_op(&data.op), data.op.meaning()) {
            (Some(math), _) if self.engine.options.levels.is_nested() => {
                self.with_watches(data, math, |this| this.nested_math(data, math))
            }
            (Some(math), _) => self.with_watches(data, math, |this| this.math(data, math)),
            (_, Some(Meaning::Marker(Marker::Absorb | Marker::AbsorbLogarithm))) => self.absorb(data),
            (_, Some(Meaning::Marker(Marker::Pole))) => {
                self.lanes[result] = self.lanes[data.args[0]].clone();
                self.watch_unseen_poles(&[result], &[]);
            }
            (_, Some(Meaning::Marker(Marker::WatchPole))) => self.marked_watch(data, Watch::Pole),
            (_, Some(Meaning::Marker(Marker::WatchAbsorber))) => self.marked_watch(data, Watch::Absorber),
            (_, Some(Meaning::Marker(Marker::WatchLoss))) => self.marked_watch(data, Watch::Loss),
            (_, Some(Meaning::Marker(Marker::Graft))) => self.lanes[result] = self.lanes[data.args[1]].clone(),
            _ if is_bit_cast(data) => self.float_from_bits(data),
            (_, meaning) if matches!(data.op, Op::Freeze) || meaning == Some(&Meaning::Marker(Marker::Followed)) => {
                self.lanes[result] = self.lanes[data.args[0]].clone()
            }
            // Selections, conversions and moves between the elements of vectors are linear already.
            _ => self.for_lanes(result, |this, lane| {
                let tangent = this.copy_lane(inst, lane)[0];
                let copy = this.builder.defining_inst(tangent).expect("a new instruction");
                if let Op::Select(flags) = &mut this.builder.function[copy].op {
                    *flags = Flags::default();
                }
                if matches!(data.op, Op::Cast(LLVMFPTrunc)) {
                    this.with_rounding(Some(tangent), result, 0.5)
                } else {
                    tangent
                }
            }),
        }
    }

    pub(super) fn linear(&mut self, op: Op, args: &[Value]) -> Value {
        let tangent = self.builder.value(op, args, self.builder.ty(args[args.len() - 1]));
        self.out.tangents.insert(tangent);
        tangent
    }

    fn bounds_errors(&self) -> bool {
        self.engine.options.mode == Mode::RoundingError
    }

    pub(super) fn scale(&mut self, tangent: Value, mut factor: Value, divide: bool, strong: bool) -> Value {
        if self.bounds_errors() {
            factor = self.builder.magnitude(factor);
        }
        self.linear(
            Op::Scale { divide, strong: strong || self.engine.options.strong_zero || self.bounds_errors() },
            &[tangent, factor],
        )
    }

    /// When bounding errors, adds that of rounding `result` to within so many units in the last place.
    fn with_rounding(&mut self, tangent: Option<Value>, result: Value, units: f64) -> Value {
        let ty = self.source.ty(result);
        let tangent = tangent.unwrap_or_else(|| self.builder.zero(ty));
        let Some(kind) = FloatKind::of(ty).filter(|_| self.bounds_errors() && units > 0.0) else { return tangent };
        let (value, epsilon) = (self.primal(result), 0.5f64.powi(kind.significand_width() as i32));
        let (magnitude, epsilon) = (self.builder.magnitude(value), self.builder.float(ty, units * epsilon));
        let error = self.builder.binary(LLVMFMul, magnitude, epsilon);
        self.builder.binary(LLVMFAdd, tangent, error)
    }

    /// Runs `build`, and notes that only the derivative needs what it computes.
    pub(super) fn partials<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.builder.values.len() as u32;
        let result = build(self);
        for value in first..self.builder.values.len() as u32 {
            self.out.partials.insert(Value::from_u32(value));
        }
        result
    }

    /// The guard against zero times infinity. Only in reverse mode does a product need one: in forward mode the
    /// function that absorbs the infinity also discards a NaN tangent.
    pub(super) fn guard_of(&self, data: &InstData) -> Guard {
        match self.engine.guards[self.activity.function][data.result()] {
            Guard::Always if !self.engine.options.mode.is_reverse() => Guard::ByFunction,
            guard => guard,
        }
    }

    /// `tangent` where `condition` has this truth value, and zero elsewhere.
    pub(super) fn masked(&mut self, tangent: Value, condition: Value, truth: bool) -> Value {
        let zero = self.builder.zero(self.builder.ty(tangent));
        let [then, otherwise] = if truth { [tangent, zero] } else { [zero, tangent] };
        self.linear(Op::Select(Flags::default()), &[condition, then, otherwise])
    }

    fn math(&mut self, data: &InstData, math: Math) {
        let (args, result) = (self.primals(&data.args), self.primal(data.result()));
        let operands = data.args.iter().filter(|&&arg| !self.source.ty(arg).is_pointer());
        let active: Vec<(usize, Value)> =
            operands.copied().enumerate().filter(|&(_, arg)| !self.lanes[arg].is_empty()).collect();
        let shares_reciprocal = self.width() > 1;
        let (guard, complement) = (self.guard_of(data), self.complement(data.result()));
        let (slopes, divisor) = self.partials(|this| {
            let side = this.tested_side(data);
            let builder = &mut this.builder;
            let mut site = Site { builder, math, op: &data.op, args: &args, result, complement, side, guard };
            let slopes: Vec<(Value, Slope)> = active.iter().map(|&(index, arg)| (arg, site.slope(index))).collect();
            let divisor = site.divisor().map(|divisor| (divisor, site.is_singular(divisor)));
            let divisor = divisor.map(|(divisor, is_singular)| {
                let one = this.builder.float(this.builder.ty(divisor), 1.0);
                let value = if shares_reciprocal { this.builder.binary(LLVMFDiv, one, divisor) } else { divisor };
                Divisor { value, is_reciprocal: shares_reciprocal, is_singular }
            });
            (slopes, divisor)
        });
        self.for_lanes(data.result(), |this, lane| {
            let term = |&(arg, slope): &(Value, Slope)| {
                let tangent = this.lane(arg, lane);
                (this.stop_marks(data, tangent, slope), slope)
            };
            let mut terms: Vec<_> = slopes.iter().map(term).collect();
            let of_divisor = active.iter().position(|operand| operand.0 == pole_operand(math));
            let is_early = !this.bounds_errors() && of_divisor.is_some_and(|at| this.may_overflow(terms[at].0));
            if let Some(divisor) = divisor.filter(|_| is_early) {
                terms.iter_mut().for_each(|term| term.0 = this.divided_early(term.0, divisor));
            }
            let mut sum = this.sum_of_terms(&terms, this.builder.ty(result), tangent_flags(&data.op));
            if let (Some(tangent), Some(divisor), false) = (sum, divisor, is_early) {
                sum = Some(this.divided(tangent, divisor));
            }
            sum = sum.map(|tangent| this.checked_for_nan(tangent));
            this.with_rounding(sum, data.result(), math.rounding())
        });
    }

    pub(super) fn checked_for_nan(&mut self, tangent: Value) -> Value {
        if !self.engine.options.check_nan {
            return tangent;
        }
        let error = self.engine.host.error(&mut self.builder, Refusal::NotANumber);
        self.builder.value(Op::CheckNan, &[tangent, error], self.builder.ty(tangent))
    }

    /// The sum of tangents, each times its slope.
    pub(super) fn sum_of_terms(&mut self, slopes: &[(Value, Slope)], ty: Type, flags: Flags) -> Option<Value> {
        let mut terms: Vec<(Value, bool)> = Vec::new();
        for &(mut tangent, slope) in slopes {
            // In reverse mode this check is transposed too, so it sees the adjoint after the multiplication by the
            // slope.
            if self.engine.options.check_nan && self.engine.options.mode.is_reverse() {
                tangent = self.checked_for_nan(tangent);
                self.out.tangents.insert(tangent);
            }
            let term = match slope {
                Slope::Zero => continue,
                Slope::One | Slope::MinusOne => tangent,
                Slope::Times(factor) | Slope::MinusTimes(factor) => self.scale(tangent, factor, false, false),
                Slope::StrongTimes(factor) => {
                    // A zero slope must also win over an infinite tangent. A first derivative in reverse mode needs no
                    // such test, since an adjoint is infinite only if the result is.
                    if !self.engine.options.mode.is_reverse() || self.levels().is_nested() {
                        let is_flat = self.partials(|this| this.builder.is_zero(factor));
                        tangent = self.masked(tangent, is_flat, false);
                    }
                    self.scale(tangent, factor, false, true)
                }
                Slope::TimesWhere(factor, condition) => {
                    tangent = self.masked(tangent, condition, true);
                    self.scale(tangent, factor, false, false)
                }
            };
            // A vector is summed where the result is a scalar.
            match self.builder.ty(term).vector_length().filter(|_| ty.vector_length().is_none()) {
                Some(length) => terms.extend((0..length).map(|element| {
                    let element = self.builder.extract_lane(term, element);
                    self.out.tangents.insert(element);
                    (element, false)
                })),
                None => {
                    terms.push((term, matches!(slope, Slope::MinusOne | Slope::MinusTimes(_)) && !self.bounds_errors()))
                }
            }
        }
        terms.into_iter().fold(None, |sum, (term, negative)| match (sum, negative) {
            (None, false) => Some(term),
            (None, true) => Some(self.linear(Op::Negate(flags), &[term])),
            (Some(sum), _) => {
                Some(self.linear(Op::Binary(if negative { LLVMFSub } else { LLVMFAdd }, flags), &[sum, term]))
            }
        })
    }

    fn float_from_bits(&mut self, data: &InstData) {
        let (result, bits) = (data.result(), self.activity.bits);
        let ty = self.source.ty(result);
        let same_size = bits.magnitude(self.source, data.args[0], ty);
        let Some(source) = same_size.or_else(|| bits.significand(self.source, data.args[0], ty)) else {
            let is_moved = bits.cuts_floats(self.source, data.args[0]).is_some();
            return self.refuse(if is_moved { Refusal::SplitFloat } else { Refusal::FloatBits });
        };
        let (args, value) = (self.primals(&[source, result]), self.primal(result));
        let slope = self.partials(|this| {
            if same_size.is_none() {
                let word = this.source.ty(data.args[0]);
                let [before, after] = [args[0], value].map(|float| this.significand_scale(float, word));
                return Slope::Times(this.builder.binary(LLVMFDiv, after, before));
            }
            let (builder, math, guard) = (&mut this.builder, Math::CopySign, Guard::ByFunction);
            Site { builder, math, op: &data.op, args: &args, result: value, complement: None, side: None, guard }
                .slope(0)
        });
        self.for_lanes(result, |this, lane| {
            let tangent = this.lane(source, lane);
            this.sum_of_terms(&[(tangent, slope)], ty, Flags::default()).unwrap_or_else(|| this.builder.zero(ty))
        });
    }

    /// The signed power of two by which the significand of `float` is multiplied. `word` is the type of its bits.
    fn significand_scale(&mut self, float: Value, word: Type) -> Value {
        let (ty, builder) = (self.builder.ty(float), &mut self.builder);
        let least_normal = 1i64 << FloatKind::of(ty).expect("a float with a significand").significand_width();
        let bits = builder.cast(LLVMBitCast, float, word);
        let power = builder.with_constant(LLVMAnd, bits, -least_normal);
        let exponent = builder.with_constant(LLVMShl, power, 1);
        let is_subnormal = builder.is_zero(exponent);
        let raised = builder.with_constant(LLVMOr, power, least_normal);
        let scale = builder.select(is_subnormal, raised, power);
        builder.cast(LLVMBitCast, scale, ty)
    }

    /// Refuses an instruction that takes bits of an active float where they cannot be followed.
    pub(super) fn refuse_escaping_bits(&mut self, data: &InstData) {
        let escapes = match &data.op {
            Op::Store(_) | Op::Return | Op::Opaque(_) | Op::Cast(LLVMSIToFP | LLVMUIToFP) => true,
            // A function of integers has no body here, and may turn the bits back into the float.
            Op::Call(call) if call.meaning == Meaning::Inactive => {
                data.results.iter().all(|&result| self.source.ty(result).is_float())
            }
            Op::Call(call) => {
                matches!(
                    call.meaning,
                    Meaning::Defined | Meaning::Harmless | Meaning::Ruled | Meaning::TypedRule(_) | Meaning::Unknown(_)
                )
            }
            _ => false,
        };
        let bits = self.activity.bits;
        if let Some(&arg) =
            data.args.iter().find(|&&arg| escapes && bits.holds_significand(arg) && self.activity.is_active(arg))
        {
            let is_split = bits.cuts_floats(self.source, arg) == Some(true);
            self.refuse(if is_split { Refusal::SplitFloat } else { Refusal::FloatBits });
        }
    }
}
