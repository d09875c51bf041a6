//! Tells a shortcut from another formula for the same function.
//!
//! Complex division has `r = d / c`, and then `r != 0 ? a + b * r : a + d * (b / c)`, to avoid underflow. The second side
//! has its slope by `r` already, through `d`, and a correction would count that twice. A true shortcut is the general
//! side with a value put in, so it has no input that the general side lacks, and does not compute with what the
//! tested float was made from. One that does compute with that keeps the slope that it has. One with another input may
//! return a cached value, whose dependence on the tested float is unknown.

use rustc_hash::FxHashSet;

use super::{
    Known,
    conditions::Condition,
    guards::split_address,
    is_piecewise_constant,
    pins::{Pins, vanishes},
};
use crate::{
    analysis::RuleCall,
    ir::{Function, Marker, Math, Meaning, Op, Value},
};

const MOST_VALUES: usize = 4000;

/// The floats that a float's derivative comes from, or `None` if it is an input.
pub fn sources(function: &Function, value: Value) -> Option<Vec<Value>> {
    if is_piecewise_constant(function, value) {
        return Some(Vec::new());
    }
    let data = function.definition(value)?;
    let args = match data.op.meaning() {
        Some(Meaning::Inactive) => &[][..],
        Some(Meaning::Marker(Marker::Graft)) => &data.args[1..],
        Some(Meaning::Defined | Meaning::TypedRule(_)) => &data.args[..],
        // The floats that a boxed rule is given count as stored by their side.
        _ if matches!(data.op, Op::Load(_)) && is_result_of_rule(function, data.args[0]) => &[][..],
        _ if data.op.is_pure() || matches!(data.op, Op::Phi(_)) => &data.args[..],
        _ => return None,
    };
    Some(args.iter().copied().filter(|&arg| function.ty(arg).is_float()).collect())
}

fn is_result_of_rule(function: &Function, address: Value) -> bool {
    function.definition(function.base_pointer(address)).is_some_and(|call| RuleCall::of(function, call).is_some())
}

/// `roots` and what they are computed from, nearest first, without looking behind the values at which it `stops`.
pub fn slice(function: &Function, roots: &[Value], stops: impl Fn(Value) -> bool) -> FxHashSet<Value> {
    let (mut seen, mut order, mut next) = (FxHashSet::from_iter(roots.iter().copied()), roots.to_vec(), 0);
    while let Some(&value) = order.get(next).filter(|_| next < MOST_VALUES) {
        if !stops(value) {
            order.extend(sources(function, value).into_iter().flatten().filter(|&source| seen.insert(source)));
        }
        next += 1;
    }
    seen
}

/// For a load: its offset, if that is constant. Each side has loads of its own, which are matched by this.
fn load_offset(function: &Function, value: Value) -> Option<Option<i64>> {
    let load = function.definition(value).filter(|data| matches!(data.op, Op::Load(_)))?;
    Some(split_address(function, load.args[0]).1.into_iter().map(|offset| function.as_int(offset)).sum())
}

/// How a shortcut's formula is related to that of its general side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Formula {
    SpecialCase,
    /// It has inputs that the general side lacks.
    OtherInputs,
    /// It computes with what the tested float was made from.
    Alternative,
}

/// The results of both sides are given with `pins` applied.
pub fn compare_formulas(
    function: &Function,
    pins: &Pins,
    shortcut: &[Value],
    general: &[Value],
    is_active: &dyn Fn(Value) -> bool,
) -> Formula {
    let (floats, targets) = pins.floats_and_targets();
    let is_input = |value: Value| floats.contains(&value) || !is_active(value);
    let shared = slice(function, &[general, &targets, &floats].concat(), is_input);
    let own = slice(function, shortcut, |value| is_input(value) || shared.contains(&value));
    let is_phi = |value: Value| function.definition(value).is_some_and(|data| matches!(data.op, Op::Phi(_)));
    let mut origins = slice(function, &floats, |value| is_phi(value) || !is_active(value));
    origins.extend(pins.factors());
    let loads: Vec<Option<i64>> = shared.iter().filter_map(|&value| load_offset(function, value)).collect();
    let is_origin =
        |source: &Value| origins.contains(source) && !is_input(*source) && function.as_constant(*source).is_none();
    let is_loaded_too = |own: Option<i64>| loads.iter().any(|&other| own.is_none() || other.is_none() || own == other);
    let is_arithmetic = |value| function.definition(value).is_some_and(|data| Math::of_op(&data.op).is_some());
    let formula = |value: Value| match sources(function, value) {
        Some(sources) if is_arithmetic(value) && sources.iter().any(is_origin) => Formula::Alternative,
        Some(_) => Formula::SpecialCase,
        None if origins.contains(&value) => Formula::Alternative,
        None if load_offset(function, value).is_some_and(is_loaded_too) => Formula::SpecialCase,
        None => Formula::OtherInputs,
    };
    let unshared = own.into_iter().filter(|&value| !shared.contains(&value) && !is_input(value));
    unshared.map(formula).max().unwrap_or(Formula::SpecialCase)
}

/// Whether the general side computes with what a tested float was made from, and neither through that float nor as the shortcut
/// does. So it is in `a + b == 0 ? 0.0 : sin(a) + sin(b)`. No pins are applied to the general side.
pub fn bypasses_pins(
    function: &Function,
    condition: &Condition,
    pins: &Pins,
    shortcut: &[Value],
    general: &[Value],
    known: &Known,
) -> bool {
    let (floats, targets) = pins.floats_and_targets();
    let pinned: Vec<Value> = floats.into_iter().chain(pins.factors()).collect();
    let is_constant = |value: Value| !(known.is_active)(value) || function.as_constant(value).is_some();
    let shared = slice(function, shortcut, |value| pinned.contains(&value));
    let stops = |value: Value| {
        pinned.contains(&value)
            || targets.contains(&value)
            || shared.contains(&value)
            || is_constant(value)
            || vanishes(function, condition, value)
    };
    let mut origins = slice(function, &pinned, is_constant);
    // A value that is computed from a pinned factor has been pinned with it.
    origins.retain(|&value| !stops(value) && (function.as_load(value).is_some() || !pins.reach(value)));
    // Where no pin is used, the general side may have loaded the same elements again.
    let reads_again = !pins.are_used() && origins.iter().any(|&value| reads_memory(function, value, known));
    let used = slice(function, general, stops).into_iter().filter(|&value| !stops(value));
    used.into_iter().any(|value| origins.contains(&value) || reads_again && reads_memory(function, value, known))
}

/// Whether a float depends on a callee that is given active memory, where no pin reaches.
pub fn depends_on_callee(function: &Function, float: Value, known: &Known) -> bool {
    let is_from_callee = |value: Value| function.as_load(value).is_none() && reads_memory(function, value, known);
    slice(function, &[float], |value| !(known.is_active)(value)).into_iter().any(is_from_callee)
}

/// Whether a float is loaded, or comes from a callee that is given active memory.
pub fn reads_memory(function: &Function, float: Value, known: &Known) -> bool {
    let is_memory = |&arg: &Value| function.ty(arg).is_pointer() && (known.is_active)(arg);
    function.definition(float).is_some_and(|data| {
        matches!(data.op, Op::Load(_)) || data.op.defined_callee().is_some() && data.args.iter().any(is_memory)
    })
}

/// Whether the general side may depend on the floats behind a witness in another way than through the magnitude that is tested.
/// It is taken to if it has any input that the shortcut lacks.
pub fn has_other_inputs(
    function: &Function,
    condition: &Condition,
    shortcut: &[Value],
    general: &[Value],
    known: &Known,
) -> bool {
    let tested: Vec<Value> = condition.tests.iter().map(|test| test.solution(function).float).collect();
    let shared = slice(function, shortcut, |_| false);
    let stops = |value: Value| {
        tested.contains(&value)
            || shared.contains(&value)
            || !(known.is_active)(value)
            || vanishes(function, condition, value)
    };
    let is_input = |value: Value| sources(function, value).is_none() || reads_memory(function, value, known);
    slice(function, general, stops).into_iter().any(|value| !stops(value) && is_input(value))
}
