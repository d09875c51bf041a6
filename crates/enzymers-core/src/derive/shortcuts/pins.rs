//! Recomputes values with one float *pinned* to what it was compared with: it keeps its value, and takes the derivative
//! of the other operand.
//!
//! A pinned computation has the derivative along the surface on which the two are equal. What the program has already
//! computed from the float is cloned, as far back as it is pure:
//!
//! ```text
//! u = fmul a, k                     a' = graft(a, b)
//! c = fcmp oeq a, b        =>       u' = fmul a', k
//! ```
//!
//! A second load of the same element is pinned too. Any other dependence through memory is not seen, and neither is one
//! through a phi that [cannot be cloned](super::pinned_phis). Such a value counts as an independent variable.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{
    conditions::Condition,
    guards::split_address,
    is_piecewise_constant,
    pinned_phis::PinnedPhis,
    restate::is_minus_infinity,
    solve::{Solution, implied_by},
    strict,
};
use crate::{
    ir::{Block, Builder, Cfg, Function, FunctionId, InstData, Marker, Math, Meaning, Op, Value, Values},
    llvm::{FloatPredicate::LLVMRealOEQ, IntPredicate::LLVMIntEQ, Opcode::*},
};

/// Limits on the search for what depends on a pinned float, which keep the whole pass linear.
const DEEPEST: usize = 32;
const MOST_VALUES: usize = 1000;

/// Whether a second call of the function gives the same result and does nothing else. `known` has such callees.
pub fn is_repeatable(function: &Function, known: &EntitySet<FunctionId>) -> bool {
    Cfg::new(function).returning_insts(function).all(|inst| match &function[inst].op {
        Op::Load(access) => access.class.is_write_once(),
        Op::Phi(_) => true,
        op => op.is_pure() || op.is_terminator() || op.defined_callee().is_some_and(|callee| known.contains(callee)),
    })
}

pub fn can_repeat(data: &InstData, repeatable: &EntitySet<FunctionId>) -> bool {
    data.results.len() == 1
        && (data.op.is_pure() || data.op.defined_callee().is_some_and(|callee| repeatable.contains(callee)))
}

#[derive(Clone)]
struct Pin {
    float: Value,
    /// `None` for a constant.
    target: Option<Value>,
    /// The position of its test in the condition.
    test: usize,
    /// For a factor of a tested product: the pairs of factors of which the first must be zero, and the second must not.
    factors: Vec<[Value; 2]>,
}

pub struct Pins<'a> {
    condition: &'a Condition,
    repeatable: &'a EntitySet<FunctionId>,
    /// For each selection that has been corrected, what it was before. The search passes through those.
    uncorrected: &'a FxHashMap<Value, Value>,
    pins: Vec<Pin>,
    /// Where repeated instructions go.
    block: Block,
    pinned: FxHashMap<Value, Value>,
    free: FxHashMap<Value, Value>,
    /// With this, the search passes through phis too.
    pub phis: Option<PinnedPhis<'a>>,
}

/// Emits a test that two loads have read the same float from the same address. `None` if they cannot have.
pub fn is_same_element(builder: &mut Builder, one: Value, other: Value) -> Option<Value> {
    let addresses = [builder.as_load(one)?.args[0], builder.as_load(other)?.args[0]];
    (builder.ty(one) == builder.ty(other)).then_some(())?;
    let (same_place, same_value) =
        (is_same_address(builder, addresses)?, builder.compare_floats(LLVMRealOEQ, one, other));
    Some(builder.binary(LLVMAnd, same_place, same_value))
}

fn is_same_address(builder: &mut Builder, addresses: [Value; 2]) -> Option<Value> {
    let [(first, added), (second, subtracted)] = addresses.map(|address| split_address(builder, address));
    // A choice of addresses, such as the pointer that a loop advances, hides the offset in its base.
    let is_chosen = |base| builder.definition(base).is_some_and(|data| matches!(data.op, Op::Phi(_) | Op::Select(_)));
    if (is_chosen(first) || is_chosen(second)) && builder.ty(addresses[0]) == builder.ty(addresses[1]) {
        return Some(builder.compare_ints(LLVMIntEQ, addresses[0], addresses[1]));
    }
    let [first, second] = [first, second].map(|base| {
        let elements = builder.definition(base).filter(|data| data.op.meaning() == Some(&Meaning::Loaded));
        elements.map_or(base, |data| data.args[1])
    });
    let constant = |offsets: &[Value]| offsets.iter().map(|&offset| builder.as_int(offset)).sum::<Option<i64>>();
    let are_apart = constant(&added).zip(constant(&subtracted)).is_some_and(|(left, right)| left != right);
    if are_apart || builder.ty(first) != builder.ty(second) {
        return None;
    }
    // Bases and offsets are compared separately, so that a vectorised loop needs no vector of pointers.
    let mut distance = builder.word(0);
    for (opcode, offsets) in [(LLVMAdd, added), (LLVMSub, subtracted)] {
        for offset in offsets {
            distance = builder.binary(opcode, distance, offset);
        }
    }
    let (same_base, same_offset) = (builder.compare_ints(LLVMIntEQ, first, second), builder.is_zero(distance));
    Some(builder.binary(LLVMAnd, same_base, same_offset))
}

/// `float` with the derivative of `target`, which is `None` for a constant.
pub fn pinned_to(builder: &mut Builder, float: Value, target: Option<Value>) -> Value {
    match target {
        Some(target) => builder.graft(float, target),
        None => builder.cut(float),
    }
}

impl<'a> Pins<'a> {
    pub fn new(
        function: &Function,
        condition: &'a Condition,
        repeatable: &'a EntitySet<FunctionId>,
        uncorrected: &'a FxHashMap<Value, Value>,
        block: Block,
    ) -> Self {
        let (mut pins, mut implied) = (Vec::<Pin>::new(), Vec::new());
        let mut solutions: Vec<_> = condition.tests.iter().map(|test| test.solution(function)).enumerate().collect();
        // In `y == 0 || y == l` the constant must get `y`, and the other test can then pin `l`.
        solutions.sort_by_key(|entry| entry.1.target.is_some());
        for (test, solution) in solutions {
            let (first, second, factors) = (solution.float, solution.target, Vec::new());
            implied.extend(implied_by(function, &solution).into_iter().map(|solution| (test, solution)));
            let is_free = |float: Value| pins.iter().all(|pin| pin.float != float);
            match second.filter(|&second| !is_free(first) && is_free(second)) {
                Some(second) => pins.push(Pin { float: second, target: Some(first), test, factors }),
                None => pins.push(Pin { float: first, target: second, test, factors }),
            }
        }
        for (test, Solution { float, target, factors, .. }) in implied {
            if pins.iter().all(|pin| (pin.float != float || pin.test != test) && Some(pin.float) != target) {
                pins.push(Pin { float, target, test, factors });
            }
        }
        Self {
            condition,
            repeatable,
            uncorrected,
            pins,
            block,
            pinned: FxHashMap::default(),
            free: FxHashMap::default(),
            phis: None,
        }
    }

    /// Whether anything that was asked for depends on a pinned float.
    pub fn are_used(&self) -> bool {
        self.pins.iter().any(|pin| self.pinned.contains_key(&pin.float))
            || self.phis.as_ref().is_some_and(|phis| !phis.made.is_empty())
    }

    /// Whether a value that was asked for has been found to depend on a pinned float. For a load, only that it may.
    pub fn reach(&self, value: Value) -> bool {
        self.pinned.get(&value).is_some_and(|&pinned| pinned != value)
    }

    pub fn floats_and_targets(&self) -> (Vec<Value>, Vec<Value>) {
        let sure = || self.pins.iter().filter(|pin| pin.factors.is_empty());
        (sure().map(|pin| pin.float).collect(), sure().filter_map(|pin| pin.target).collect())
    }

    /// The floats that are pinned only where they are the zero of a product, and their pinned forms.
    pub fn factors(&self) -> impl Iterator<Item = Value> {
        let floats = self.pins.iter().filter(|pin| !pin.factors.is_empty()).map(|pin| pin.float);
        floats.flat_map(|float| [Some(float), self.pinned.get(&float).copied()]).flatten()
    }

    /// For each pinned float, a zero that has its derivative across the surface.
    pub fn differences(&mut self, builder: &mut Builder) -> Vec<Value> {
        let pins = self.pins.clone();
        let difference = |pin: Pin| {
            // `-Inf` loses a slope only if it is the infinity of a pole, and not a mask.
            let [tested, number] = self.condition.tests[pin.test].operands;
            if is_minus_infinity(builder, number) {
                return builder.marker(Marker::AbsorbLogarithm, builder.ty(tested), &[tested])[0];
            }
            let pinned = self.pinned(builder, pin.float);
            let (difference, zero) = (builder.binary(LLVMFSub, pin.float, pinned), builder.zero(builder.ty(pinned)));
            let is_same = pin.target.and_then(|target| is_same_element(builder, pin.float, target));
            is_same.map_or(difference, |is_same| builder.select(is_same, zero, difference))
        };
        pins.into_iter().map(difference).collect()
    }

    pub fn pinned(&mut self, builder: &mut Builder, value: Value) -> Value {
        builder.within(self.block, |builder| self.pinned_at(builder, value, 0))
    }

    fn pinned_at(&mut self, builder: &mut Builder, value: Value, depth: usize) -> Value {
        if let Some(&known) = self.pinned.get(&value) {
            return known;
        }
        // A piecewise constant value has no derivative, so pinning would not change it.
        if !builder.ty(value).is_float() || is_piecewise_constant(builder, value) {
            return value;
        }
        let found = if self.pins.iter().any(|pin| pin.float == value) {
            let own: Vec<Pin> = self.pins.iter().filter(|pin| pin.float == value).cloned().collect();
            own.into_iter().rev().fold(value, |otherwise, pin| self.pin(builder, pin, otherwise))
        } else if builder.definition(value).is_some_and(|data| matches!(data.op, Op::Load(_))) {
            self.loaded(builder, value)
        } else if let (Some(Op::Phi(_)), Some(phis), [_], [pin, ..]) =
            (builder.definition(value).map(|data| &data.op), &mut self.phis, &self.condition.tests[..], &self.pins[..])
        {
            phis.of(builder, value, (pin.float, pin.target), self.repeatable).unwrap_or(value)
        } else if depth < DEEPEST && self.pinned.len() < MOST_VALUES {
            self.repeat(builder, value, |this, builder, arg| this.pinned_at(builder, arg, depth + 1)).unwrap_or(value)
        } else {
            return value;
        };
        self.pinned.insert(value, found);
        found
    }

    /// The result of a load, which is pinned if it turns out to be a pinned float that is read again.
    pub fn loaded(&mut self, builder: &mut Builder, value: Value) -> Value {
        let mut result = value;
        for pin in self.pins.clone() {
            if let Some(mut is_same) = is_same_element(builder, pin.float, value) {
                if self.condition.tests.len() > 1 {
                    let holds = self.condition.tests[pin.test].holds(builder);
                    is_same = builder.binary(LLVMAnd, is_same, holds);
                }
                let pinned = self.pinned(builder, pin.float);
                let copy = builder.graft(value, pinned);
                result = builder.select(is_same, copy, result);
            }
        }
        result
    }

    /// The pinned float where the pin applies. A float has a pin for each of its tests, as in `p == 0 || p == 1`.
    fn pin(&mut self, builder: &mut Builder, pin: Pin, otherwise: Value) -> Value {
        let target = pin.target.map(|target| {
            // Another test may pin the target in turn. If it is computed from this float, it stays as it is.
            self.pinned.insert(pin.float, pin.float);
            let is_pinned = self.pins.iter().any(|other| other.float == target);
            if is_pinned { self.pinned_at(builder, target, 0) } else { *self.pinned.entry(target).or_insert(target) }
        });
        let mut pinned = pinned_to(builder, pin.float, target);
        for [own, other] in pin.factors {
            let (is_zero, is_other_zero) = (builder.is_zero(own), builder.is_zero(other));
            let if_zero = builder.select(is_other_zero, otherwise, pinned);
            pinned = builder.select(is_zero, if_zero, otherwise);
        }
        if self.condition.tests.len() == 1 {
            return pinned;
        }
        let holds = self.condition.tests[pin.test].holds(builder);
        builder.select(holds, pinned, otherwise)
    }

    /// The value that [`Self::pinned`] is to be compared with: nothing is pinned, and the same corrections are left
    /// out.
    pub fn free(&mut self, builder: &mut Builder, value: Value) -> Value {
        let is_pin = self.pins.iter().any(|pin| pin.float == value);
        if is_pin || self.pinned.get(&value).is_none_or(|&pinned| pinned == value) {
            return value;
        }
        if let Some(&known) = self.free.get(&value) {
            return known;
        }
        let found = builder.within(self.block, |builder| self.repeat(builder, value, Self::free));
        let found = found.unwrap_or(*self.uncorrected.get(&value).unwrap_or(&value));
        self.free.insert(value, found);
        found
    }

    /// Computes a value again, if `replace` changes any of its operands.
    fn repeat(
        &mut self,
        builder: &mut Builder,
        value: Value,
        mut replace: impl FnMut(&mut Self, &mut Builder, Value) -> Value,
    ) -> Option<Value> {
        let data = builder
            .definition(*self.uncorrected.get(&value).unwrap_or(&value))
            .filter(|data| can_repeat(data, self.repeatable))?
            .clone();
        let args: Values = data.args.iter().map(|&arg| replace(self, builder, arg)).collect();
        (args != data.args).then(|| {
            let origin = std::mem::replace(&mut builder.origin, data.origin);
            let copy = builder.value(strict(&data.op, Math::is_julia_call(builder, &data)), &args, builder.ty(value));
            builder.origin = origin;
            copy
        })
    }
}

/// Whether a float is sure to be infinite or NaN where any of the tests holds, as `sin(x) / x` is for `x == 0`.
pub fn has_no_value(function: &Function, condition: &Condition, value: Value) -> bool {
    condition.tests.iter().all(|test| Singularity { function, operands: test.operands }.is_undefined(value, 8))
}

/// Whether a float is sure to be zero where any of the tests holds, as `w * x` is for `w == 0`.
pub fn vanishes(function: &Function, condition: &Condition, value: Value) -> bool {
    condition.tests.iter().all(|test| Singularity { function, operands: test.operands }.is_zero(value, 8))
}

struct Singularity<'a> {
    function: &'a Function,
    operands: [Value; 2],
}

impl Singularity<'_> {
    fn is_undefined(&self, value: Value, depth: usize) -> bool {
        use Math::*;
        let Some(data) = self.function.definition(self.function.restated(value)).filter(|_| depth > 0) else {
            return false;
        };
        let operands = Math::operands(self.function, data);
        let is_undefined = |operand: &Value| self.is_undefined(*operand, depth - 1);
        match Math::of_op(&data.op) {
            Some(Add | Subtract | Multiply | MultiplyAdd | Negate) => operands.iter().any(is_undefined),
            Some(Divide) => self.is_zero(operands[1], depth) || is_undefined(&operands[0]),
            Some(Log | Log2 | Log10) => self.is_zero(operands[0], depth),
            _ => false,
        }
    }

    fn is_zero(&self, value: Value, depth: usize) -> bool {
        use Math::*;
        let [left, right] = self.operands;
        if value == left && self.function.as_constant(right).is_some_and(|constant| constant.is_zero()) {
            return true;
        }
        let Some(data) = self.function.definition(value).filter(|_| depth > 0) else { return false };
        let number = |value: Value| self.function.as_constant(value)?.as_float();
        match Math::of_op(&data.op) {
            Some(Subtract) => data.args[..] == [left, right] || data.args[..] == [right, left],
            None if data.op.meaning() == Some(&Meaning::Marker(Marker::Graft)) => self.is_zero(data.args[0], depth - 1),
            Some(Add) => data.args[0] == left && number(data.args[1]).is_some_and(|it| number(right) == Some(-it)),
            Some(Log) => Math::operands(self.function, data)[0] == left && number(right) == Some(1.0),
            Some(Divide | Sin(_) | Tan(_) | Sinh | Tanh | Asin | Atan | Expm1 | Log1p) => {
                self.is_zero(Math::operands(self.function, data)[0], depth - 1)
            }
            Some(Multiply | Negate | Abs | Sqrt) => data.args.iter().any(|&arg| self.is_zero(arg, depth - 1)),
            _ => false,
        }
    }
}
