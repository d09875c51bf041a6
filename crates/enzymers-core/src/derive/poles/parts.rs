//! Emits the finite parts of a float that may be infinite at a [pole](super).
//!
//! The parts are linear in the float, so each operation on the way is repeated on them:
//!
//! ```text
//! q = fdiv m, b        k = select(b == 0, 0, q);  a = m;  t = select(b == 0, b, 0);  n = (b == 0)
//! s = fadd q, r        k + r,  a,  t,  n
//! p = fmul s, c        (k + r) * c,  a * c,  t,  n
//! ```
//!
//! They are computed where they are needed, which may be a block that seldom runs. Only those of a phi are computed
//! whenever it is. A sum in a loop so gets four more sums, and can still be vectorised.

use rustc_hash::FxHashMap;

use super::{Growth, Plan, inputs::tag, last_operand};
use crate::{
    ir::{Builder, Flags, Function, InstData, Math, Op, Value},
    llvm::{FloatPredicate, FloatPredicate::*, Opcode, Opcode::*},
};

/// The float is `k + a * log(t)` or `k + a / t`, and is just `k` where it is finite. `None` stands for zero.
#[derive(Clone, Copy, Default)]
pub struct FiniteParts {
    pub k: Option<Value>,
    pub a: Option<Value>,
    /// A zero, which has the derivative of the pole's operand.
    pub t: Option<Value>,
    /// How many poles have met in the float, or infinity if two have been multiplied. The other parts give a slope
    /// only if that is one.
    pub n: Option<Value>,
    /// An integer: the bitwise or of those poles' [tags](super::inputs).
    pub tags: Option<Value>,
    /// `a` has not been made zero where `n` is. That is put off, since it is often one constant for all poles.
    is_unmasked: bool,
    /// `n` may be more than one.
    pub may_meet: bool,
}

impl FiniteParts {
    fn all(self) -> [Option<Value>; 5] {
        [self.k, self.a, self.t, self.n, self.tags]
    }

    fn of([k, a, t, n, tags]: [Option<Value>; 5]) -> Self {
        Self { k, a, t, n, tags, is_unmasked: false, may_meet: false }
    }

    fn pole(a: Value, t: Value, one: Value) -> Self {
        Self { a: Some(a), t: Some(t), n: Some(one), is_unmasked: true, ..Self::default() }
    }

    fn masked(self, builder: &mut Builder) -> Self {
        let Some((a, n)) = self.a.zip(self.n).filter(|_| self.is_unmasked) else { return self };
        let (is_finite, zero) = (equals(builder, n, 0.0), builder.zero(builder.ty(a)));
        Self { a: Some(builder.select(is_finite, zero, a)), is_unmasked: false, ..self }
    }
}

pub struct Splitter<'a> {
    /// The function before its absorbers were rewritten.
    pub source: &'a Function,
    pub plan: &'a Plan,
    /// For each unpacked float: the float as it arrived, and how it was packed.
    pub arrivals: &'a FxHashMap<Value, (Value, Growth)>,
    /// The number of nested derivatives.
    pub levels: usize,
    pub phis: FxHashMap<(Value, Growth), FiniteParts>,
    /// The phis whose parts have no edges yet.
    pub pending: Vec<(Value, Growth)>,
}

/// The test is of a constant, so that it is not taken for a shortcut.
pub fn compare(builder: &mut Builder, value: Value, predicate: FloatPredicate, number: f64) -> Value {
    let (value, number) = (builder.cut(value), builder.float(builder.ty(value), number));
    builder.compare_floats(predicate, value, number)
}

pub fn equals(builder: &mut Builder, value: Value, number: f64) -> Value {
    compare(builder, value, LLVMRealOEQ, number)
}

pub fn is_infinite(builder: &mut Builder, value: Value) -> Value {
    let value = builder.cut(value);
    let magnitude = builder.magnitude(value);
    equals(builder, magnitude, f64::INFINITY)
}

/// `size` with the sign of `value`, as a constant.
pub fn with_sign(builder: &mut Builder, size: f64, value: Value) -> Value {
    let (ty, value) = (builder.ty(value), builder.cut(value));
    let size = builder.float(ty, size);
    builder.intrinsic("llvm.copysign", &[ty], &[size, value])[0]
}

fn add(builder: &mut Builder, left: Option<Value>, right: Option<Value>) -> Option<Value> {
    let sum = left.zip(right).map(|(x, y)| match builder.ty(x).is_float() {
        true => builder.flagged(LLVMFAdd, Flags::fast(Flags::REASSOCIATE), x, y),
        false => builder.binary(LLVMOr, x, y),
    });
    sum.or(left).or(right)
}

fn apply(builder: &mut Builder, opcode: Opcode, left: Option<Value>, right: Option<Value>) -> Option<Value> {
    Some(builder.binary(opcode, left?, right?))
}

/// Applies `join` to each part of two floats, but for a coefficient that they share.
fn combine(
    builder: &mut Builder,
    both: [FiniteParts; 2],
    join: impl Fn(&mut Builder, Option<Value>, Option<Value>) -> Option<Value>,
) -> FiniteParts {
    let shared = both[0].a.or(both[1].a);
    let is_shared = both.iter().all(|parts| parts.a.is_none() || parts.is_unmasked && parts.a == shared);
    let [left, right] =
        both.map(|parts| if is_shared { FiniteParts { a: None, ..parts } } else { parts.masked(builder) });
    let joined = FiniteParts::of(std::array::from_fn(|at| join(builder, left.all()[at], right.all()[at])));
    let joined = FiniteParts { may_meet: left.may_meet || right.may_meet, ..joined };
    if is_shared { FiniteParts { a: shared, is_unmasked: true, ..joined } } else { joined }
}

fn sum(builder: &mut Builder, left: FiniteParts, right: FiniteParts) -> FiniteParts {
    let total = combine(builder, [left, right], add);
    FiniteParts { may_meet: total.may_meet || left.n.is_some() && right.n.is_some(), ..total }
}

fn negated(builder: &mut Builder, parts: FiniteParts) -> FiniteParts {
    let [k, a] = [parts.k, parts.a].map(|part| part.map(|part| builder.negate(part)));
    FiniteParts { k, a, ..parts }
}

fn product(builder: &mut Builder, left: FiniteParts, right: FiniteParts) -> FiniteParts {
    let [first, second] = [(left, right), (right, left)].map(|(own, other)| FiniteParts {
        k: None,
        a: apply(builder, LLVMFMul, own.a, other.k),
        ..own
    });
    let mut parts = FiniteParts { k: apply(builder, LLVMFMul, left.k, right.k), ..sum(builder, first, second) };
    if let (Some(one), Some(other), Some(total)) = (left.n, right.n, parts.n) {
        let (one, other) = (equals(builder, one, 0.0), equals(builder, other, 0.0));
        let (is_alone, infinity) =
            (builder.binary(LLVMOr, one, other), builder.float(builder.ty(total), f64::INFINITY));
        parts.n = Some(builder.select(is_alone, total, infinity));
    }
    parts
}

fn select(builder: &mut Builder, condition: Value, then: FiniteParts, otherwise: FiniteParts) -> FiniteParts {
    combine(builder, [then, otherwise], |builder, then, otherwise| {
        let zero = builder.zero(builder.ty(then.or(otherwise)?));
        Some(builder.select(condition, then.unwrap_or(zero), otherwise.unwrap_or(zero)))
    })
}

impl Splitter<'_> {
    /// Emits the parts of `value` at the builder's position.
    pub fn split(&mut self, builder: &mut Builder, value: Value, growth: Growth) -> FiniteParts {
        self.parts(builder, value, growth, &mut FxHashMap::default())
    }

    /// Gives the phis of parts their edges, once all blocks are finished.
    pub fn connect_phis(&mut self, builder: &mut Builder) {
        while let Some((phi, growth)) = self.pending.pop() {
            let data = builder.definition(phi).expect("a phi").clone();
            let mut found: FxHashMap<_, FiniteParts> = FxHashMap::default();
            for (block, value) in data.incoming() {
                let split = || builder.within(block, |builder| self.split(builder, value, growth).masked(builder));
                let parts = *found.entry(block).or_insert_with(split);
                for (own, part) in self.phis[&(phi, growth)].all().into_iter().flatten().zip(parts.all()) {
                    let part = part.unwrap_or_else(|| builder.zero(builder.ty(own)));
                    builder.function.add_incoming(own, block, part);
                }
            }
        }
    }

    /// `k` and `a` only ever multiply `t`, which is zero, so a first derivative needs none of theirs.
    pub fn coefficient(&self, builder: &mut Builder, value: Value) -> Value {
        if self.levels > 1 { value } else { builder.cut(value) }
    }

    fn finite(&self, builder: &mut Builder, value: Value) -> FiniteParts {
        FiniteParts { k: Some(self.coefficient(builder, value)), ..FiniteParts::default() }
    }

    fn parts(&mut self, builder: &mut Builder, value: Value, growth: Growth, known: &mut Known) -> FiniteParts {
        if let Some(&parts) = known.get(&value).or(self.phis.get(&(value, growth))) {
            return parts;
        }
        let source = self.source;
        let data = source.definition(value).filter(|_| self.plan.carriers.contains(&(value, growth)));
        let parts = match (self.arrivals.get(&value), data) {
            (Some(&(packed, how)), _) if how == growth => self.unpacked(builder, packed, growth),
            (None, Some(data)) => self.of_result(builder, data, growth, known),
            _ => self.finite(builder, value),
        };
        known.insert(value, parts);
        parts
    }

    fn unpacked(&self, builder: &mut Builder, packed: Value, growth: Growth) -> FiniteParts {
        let ty = builder.ty(packed);
        let (zero, one) = (builder.zero(ty), builder.float(ty, 1.0));
        let a = match growth {
            Growth::Logarithmic => {
                let sign = with_sign(builder, 1.0, packed);
                builder.negate(sign)
            }
            Growth::Reciprocal => one,
        };
        let t = builder.graft(zero, packed);
        let (is_pole, finite) = (is_infinite(builder, packed), self.finite(builder, packed));
        select(builder, is_pole, FiniteParts::pole(a, t, one), finite)
    }

    fn of_result(&mut self, builder: &mut Builder, data: &InstData, growth: Growth, known: &mut Known) -> FiniteParts {
        use Math::*;
        let (value, operands) = (data.result(), Math::operands(self.source, data));
        let (ty, math) = (builder.ty(value), Math::of_op(&data.op));
        if let Op::Phi(_) = data.op {
            let has_tags = growth == Growth::Reciprocal && !self.plan.inputs.is_empty();
            let types = [Some(ty), Some(ty), Some(ty), Some(ty), has_tags.then(|| builder.word_type())];
            let phis = builder.within(data.block, |builder| types.map(|ty| Some(builder.phi(ty?, &[]))));
            let parts = FiniteParts { may_meet: true, ..FiniteParts::of(phis) };
            self.phis.insert((value, growth), parts);
            self.pending.push((value, growth));
            return parts;
        }
        let divides_carrier = self.plan.carriers.contains(&(operands[0], growth))
            || self.arrivals.get(&operands[0]).is_some_and(|arrival| arrival.1 == growth);
        let mut of =
            |this: &mut Self, builder: &mut Builder, at: usize| this.parts(builder, operands[at], growth, known);
        let parts = match (math, &data.op) {
            (Some(Negate), _) => {
                let only = of(self, builder, 0);
                negated(builder, only)
            }
            (Some(Add | Subtract | Multiply | MultiplyAdd | Minimum), _) => {
                let (left, right) = (of(self, builder, 0), of(self, builder, 1));
                match math {
                    Some(Add) => sum(builder, left, right),
                    Some(Subtract) => {
                        let right = negated(builder, right);
                        sum(builder, left, right)
                    }
                    Some(Minimum) => {
                        let [result, first] = [value, operands[0]].map(|value| builder.cut(value));
                        let is_first = builder.compare_floats(LLVMRealOEQ, result, first);
                        select(builder, is_first, left, right)
                    }
                    _ => {
                        let added =
                            if math == Some(MultiplyAdd) { of(self, builder, 2) } else { FiniteParts::default() };
                        let product = product(builder, left, right);
                        sum(builder, product, added)
                    }
                }
            }
            (Some(Abs), _) => {
                let (only, sign) = (of(self, builder, 0), with_sign(builder, 1.0, operands[0]));
                product(builder, only, FiniteParts { k: Some(sign), ..FiniteParts::default() })
            }
            (Some(Divide), _) if divides_carrier => {
                let (dividend, divisor) = (of(self, builder, 0), self.coefficient(builder, operands[1]));
                let [k, a] = [dividend.k, dividend.a].map(|part| apply(builder, LLVMFDiv, part, Some(divisor)));
                FiniteParts { k, a, ..dividend }
            }
            (_, Op::Select(_)) => {
                let (then, otherwise) = (of(self, builder, 1), of(self, builder, 2));
                select(builder, operands[0], then, otherwise)
            }
            (_, &Op::Cast(opcode)) => {
                let only = of(self, builder, 0).masked(builder);
                let [k, a, t, n] = [only.k, only.a, only.t, only.n].map(|part| Some(builder.cast(opcode, part?, ty)));
                FiniteParts { k, a, t, n, ..only }
            }
            // A graft has the parts of its surrogate.
            (None, op) if op.is_pure() => of(self, builder, operands.len() - 1),
            _ => self.finite(builder, value),
        };
        if !self.plan.poles.contains(&value) || Growth::made_by(data) != Some(growth) {
            return parts;
        }
        let one = builder.float(ty, 1.0);
        let t = if math == Some(Log1p) { builder.binary(LLVMFAdd, one, operands[0]) } else { last_operand(data) };
        let a = if math == Some(Divide) { self.coefficient(builder, operands[0]) } else { one };
        let (is_pole, tags) = (equals(builder, t, 0.0), self.plan.inputs.get(&value).map(|input| tag(builder, input)));
        select(builder, is_pole, FiniteParts { tags, ..FiniteParts::pole(a, t, one) }, parts)
    }
}

/// The parts that have been emitted at the present position.
type Known = FxHashMap<Value, FiniteParts>;
