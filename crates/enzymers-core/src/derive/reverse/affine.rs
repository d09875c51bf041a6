//! Affine forms of the addresses in a reversed loop, and the dependence tests on them.
//!
//! An address is affine if it moves by a constant number of bytes in each iteration. It is found by expanding sums and
//! constant multiples down to the loop's counter and to invariant values:
//!
//! ```text
//! offset(u, 8 * (i + 1) + row)       base u, invariant terms {row}, stride 8, constant 8
//! ```
//!
//! Two addresses that differ only in their constants are compared at compile time, exactly. Any other two are compared
//! at run time, by the ranges that they cover over the whole loop. A [`Extent`] does both.

use std::collections::BTreeMap;

use super::{Subject, control::Control, lookup::Lookup};
use crate::{
    analysis::Loop,
    ir::{Builder, Op, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

const DEEPEST_ADDRESS: u32 = 16;

/// `base + terms + stride * counter + constant`, where the base and the terms are the same in every
/// iteration, and the counter falls to zero.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Affine {
    pub base: Option<Value>,
    /// The factor of each value, or of a product of two.
    terms: BTreeMap<(Value, Option<Value>), i64>,
    pub stride: i64,
    pub constant: i64,
}

#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    pub subject: &'a Subject<'a>,
    pub control: &'a Control,
    pub id: Loop,
    /// The iterations are reversed in the order in which they ran.
    pub ascending: bool,
}

impl Addresses<'_> {
    pub fn of(&self, lookup: &Lookup, address: Value) -> Option<Affine> {
        let mut sum = Affine::default();
        self.add(lookup, &mut sum, address, 1, 0)?;
        sum.terms.retain(|_, factor| *factor != 0);
        // Later arithmetic on these numbers must not overflow.
        let is_modest = [sum.stride, sum.constant].iter().all(|number| number.unsigned_abs() < 1 << 40);
        (sum.base.is_some() && is_modest).then_some(sum)
    }

    /// Adds `factor * value` to `sum`. The arithmetic wraps, as that of addresses does. LLVM relies on that where it
    /// writes `4 * (i - 1)` as `4 * (i + 2^62 - 1)`.
    fn add(&self, lookup: &Lookup, sum: &mut Affine, value: Value, factor: i64, depth: u32) -> Option<()> {
        let (function, value) = (self.subject.function(), self.control.resolve(value));
        if let Some(number) = function.as_int(value) {
            sum.constant = sum.constant.wrapping_add(number.wrapping_mul(factor));
            return Some(());
        }
        let iterations = self.control.iterations[&self.id];
        if value == iterations.counter && self.ascending {
            sum.add_term((iterations.last, None), factor);
            sum.stride = sum.stride.wrapping_sub(factor);
            return Some(());
        } else if value == iterations.counter {
            sum.stride = sum.stride.wrapping_add(factor);
            return Some(());
        }
        let data = function.definition(value).filter(|_| depth < DEEPEST_ADDRESS && !lookup.is_taped(value));
        let right = data.and_then(|data| function.as_int(*data.args.get(1)?));
        let is_word = function.ty(value).int_width() == Some(64);
        let operands = match (data.map(|data| (&data.op, &data.args[..])), right) {
            (Some((Op::Offset { .. } | Op::Binary(LLVMAdd, _), &[left, right])), _) => {
                vec![(left, factor), (right, factor)]
            }
            (Some((Op::Binary(LLVMSub, _), &[left, right])), _) => vec![(left, factor), (right, factor.wrapping_neg())],
            (Some((Op::Binary(LLVMMul, _), &[left, _])), Some(by)) => vec![(left, factor.wrapping_mul(by))],
            (Some((Op::Binary(LLVMShl, _), &[left, _])), Some(by @ 0..32)) => vec![(left, factor << by)],
            _ if !lookup.is_invariant(self.id, value) => return None,
            _ if function.ty(value).is_pointer() => return sum.base.replace(value).is_none().then_some(()),
            // The constants are multiplied out, so that all the ways to write the start of one row have the same terms.
            (Some((Op::Binary(LLVMMul, _), &[left, right])), _) if is_word => {
                let [(left, to_left), (right, to_right)] = [left, right].map(|it| self.without_constant(lookup, it));
                sum.add_term((left.min(right), Some(left.max(right))), factor);
                sum.add_term((left, None), factor.wrapping_mul(to_right));
                sum.add_term((right, None), factor.wrapping_mul(to_left));
                sum.constant = sum.constant.wrapping_add(factor.wrapping_mul(to_left).wrapping_mul(to_right));
                return Some(());
            }
            _ => {
                sum.add_term((value, None), factor);
                return is_word.then_some(());
            }
        };
        operands.into_iter().try_for_each(|(operand, factor)| self.add(lookup, sum, operand, factor, depth + 1))
    }

    /// Splits an invariant into another and the constant that is added to that.
    fn without_constant(&self, lookup: &Lookup, mut value: Value) -> (Value, i64) {
        let (function, mut constant) = (self.subject.function(), 0i64);
        while let Some(data) = function.definition(value).filter(|_| !lookup.is_taped(value))
            && let (Op::Binary(LLVMAdd, _), &[left, right]) = (&data.op, &data.args[..])
            && let Some(number) = function.as_int(right)
        {
            (value, constant) = (left, constant.wrapping_add(number));
        }
        (value, constant)
    }
}

impl Affine {
    pub fn offsets(&self) -> impl Iterator<Item = Value> + '_ {
        self.terms.keys().flat_map(|&(first, second)| [first].into_iter().chain(second))
    }

    fn add_term(&mut self, term: (Value, Option<Value>), factor: i64) {
        let own = self.terms.entry(term).or_default();
        *own = own.wrapping_add(factor);
    }

    pub fn with_constant(&self, constant: i64) -> Self {
        Self { constant, ..self.clone() }
    }

    /// The address without its constant. Addresses with the same key form a [group](super::references::ReferenceGroup).
    pub fn group_key(&self) -> Self {
        self.with_constant(0)
    }

    /// The address at `counter` in the loop `id`, plus `bytes`.
    pub fn at(&self, builder: &mut Builder, lookup: &mut Lookup, id: Loop, counter: Value, bytes: i64) -> Value {
        let mut offset = builder.with_constant(LLVMMul, counter, self.stride);
        for (&(first, second), &factor) in &self.terms {
            let mut term = lookup.get(builder, Some(id), first);
            if let Some(second) = second {
                let second = lookup.get(builder, Some(id), second);
                term = builder.binary(LLVMMul, term, second);
            }
            let term = builder.with_constant(LLVMMul, term, factor);
            offset = builder.binary(LLVMAdd, offset, term);
        }
        let offset = builder.with_constant(LLVMAdd, offset, self.constant + bytes);
        let base = lookup.get(builder, Some(id), self.base.expect("an address"));
        // An access that not every iteration makes may be out of bounds in the others.
        builder.value(Op::Offset { in_bounds: false }, &[base, offset], builder.ty(base))
    }
}

/// The bytes from `start` on that each iteration touches.
#[derive(Clone)]
pub struct Extent {
    pub start: Affine,
    pub size: i64,
    /// Some access in it skips bytes from one iteration to the next, so LLVM may put it in an interleaved group.
    pub is_strided: bool,
}

impl Extent {
    pub fn of_access(start: Affine, size: i64) -> Self {
        Self { is_strided: start.stride != 0 && start.stride.abs() != size, start, size }
    }

    /// The first address and the one after the last, over all iterations.
    fn extent(&self, builder: &mut Builder, lookup: &mut Lookup, id: Loop, last: Value) -> (Value, Value) {
        let first = builder.word(0);
        let (low, high) = if self.start.stride < 0 { (last, first) } else { (first, last) };
        (self.start.at(builder, lookup, id, low, 0), self.start.at(builder, lookup, id, high, self.size))
    }

    /// The smallest span that covers both. They must be in one group.
    pub fn joined(&self, other: &Self) -> Self {
        let start = self.start.constant.min(other.start.constant);
        let end = (self.start.constant + self.size).max(other.start.constant + other.size);
        Self {
            start: self.start.with_constant(start),
            size: end - start,
            is_strided: self.is_strided || other.is_strided,
        }
    }

    /// Whether there is a loop-carried dependence between this span and `other`, which must be in the same group.
    pub fn meets_in_other_iteration(&self, other: &Self) -> bool {
        let (distance, stride) = (other.start.constant - self.start.constant, self.start.stride.abs());
        // They overlap if `other` is moved by more than `least` and less than `most` bytes.
        let (least, most) = (-distance - other.size, self.size - distance);
        if stride == 0 {
            return least < 0 && 0 < most;
        }
        let (first, last) = (least.div_euclid(stride) + 1, (most - 1).div_euclid(stride));
        first <= last && (first, last) != (0, 0)
    }

    /// Whether the span is no wider than its stride, so that it does not overlap itself in the next iteration.
    pub fn is_narrow(&self) -> bool {
        self.size <= self.start.stride.abs()
    }

    /// Emits a run-time test that the two spans of each pair are [apart](Self::is_apart).
    pub fn are_apart(
        pairs: &[(Self, Self)],
        builder: &mut Builder,
        lookup: &mut Lookup,
        id: Loop,
        last: Value,
    ) -> Value {
        pairs.iter().fold(builder.int(builder.context().int(1), 1), |all, (one, other)| {
            let is_apart = one.is_apart(other, builder, lookup, id, last);
            builder.binary(LLVMAnd, all, is_apart)
        })
    }

    /// Emits a run-time test that there is no loop-carried dependence between the two spans. They pass if their ranges
    /// are disjoint. If they have one stride, and both are [narrow](Self::is_narrow) and not
    /// [strided](Self::is_strided), they also pass if they start at the same address.
    fn is_apart(&self, other: &Self, builder: &mut Builder, lookup: &mut Lookup, id: Loop, last: Value) -> Value {
        let is_dense = |span: &Self| span.is_narrow() && !span.is_strided;
        let is_alike = is_dense(self) && is_dense(other) && self.start.stride == other.start.stride;
        let (own, other) = (self.extent(builder, lookup, id, last), other.extent(builder, lookup, id, last));
        let (before, after) =
            (builder.compare_ints(LLVMIntULE, own.1, other.0), builder.compare_ints(LLVMIntULE, other.1, own.0));
        let is_disjoint = builder.binary(LLVMOr, before, after);
        if !is_alike {
            return is_disjoint;
        }
        let is_same = builder.compare_ints(LLVMIntEQ, own.0, other.0);
        builder.binary(LLVMOr, is_disjoint, is_same)
    }
}

#[cfg(test)]
mod tests {
    use super::{Affine, Extent};

    #[test]
    fn spans_meet_exactly_when_two_iterations_share_a_byte() {
        let sizes = [(4, 4), (4, 8), (8, 4), (8, 8), (16, 8)];
        let places = [-24, -8, 0, 4, 8, 24].into_iter().flat_map(|stride| (-40..=40).map(move |by| (stride, by)));
        for ((stride, distance), (own, other)) in places.flat_map(|place| sizes.map(|sizes| (place, sizes))) {
            let span = |constant, size| Extent::of_access(Affine { stride, constant, ..Affine::default() }, size);
            let overlaps = |moved: i64| distance + moved < own && 0 < distance + moved + other;
            let expected = (-20..=20).any(|steps| steps != 0 && overlaps(steps * stride));
            assert_eq!(span(0, own).meets_in_other_iteration(&span(distance, other)), expected);
        }
    }
}
