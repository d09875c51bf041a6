//! Finds a general side that has been computed in advance, where no [pin](super::pins) reaches.
//!
//! In `y = exp.(x); ifelse.(x .== 0, 1, y)` the general side only loads `y[i]`, and nothing shows that this depends on `x[i]`.
//! But the sides of a smooth function agree along the whole surface on which the test holds. So they cannot if only the general
//! side has an input, uses it once, and does not multiply it by zero. Unless the root has been [given](super::given) such
//! a *lone* input, it may stand for the tested float, and the shortcut is [refused](super::refusals). An input that is used twice
//! may cancel, as `a` does in `t == 1 ? b : a + t * (b - a)`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Known,
    conditions::Condition,
    inputs::{reads_memory, slice, sources},
    operations::is_result_buffer,
    pins::{Pins, is_same_element, vanishes},
};
use crate::{
    ir::{Block, Builder, Function, Math, Op, Value},
    llvm::{FloatPredicate::LLVMRealUNE, Opcode::*},
};

/// The most floats in the two sides of one result. Each load is compared with every other.
const MOST_VALUES: usize = 64;

/// The [speculative copies](super::speculate) of the sides of a branch.
#[derive(Clone, Copy)]
pub struct CopiedSides<'a> {
    /// No earlier block is theirs.
    pub first: Block,
    /// What the general side has loaded from memory that the root has been given.
    pub given: &'a [Value],
}

/// Emits a test that the general side of any of these pairs has a lone input. `None` if none can have one.
pub fn has_lone_input(
    builder: &mut Builder,
    condition: &Condition,
    pins: &Pins,
    sides: &[[Value; 2]],
    copies: Option<CopiedSides>,
    known: &Known,
) -> Option<Value> {
    let found = sides.iter().filter_map(|&pair| {
        let search = Search::new(builder, condition, pins, pair, copies, known)?;
        search.reaches_lone_input(builder, pair[1])
    });
    found.collect::<Vec<_>>().into_iter().reduce(|either, other| builder.binary(LLVMOr, either, other))
}

struct Search {
    /// The active floats that only the general side has, and that one instruction uses.
    used_once: FxHashSet<Value>,
    /// The floats at which the search ends, since they come from memory, from a parameter or from a phi.
    inputs: FxHashSet<Value>,
    /// The loads of both sides, and those that are tested.
    loads: Vec<Value>,
}

impl Search {
    /// Gives `None` if a side is long, or chooses among paths of its own.
    fn new(
        function: &Function,
        condition: &Condition,
        pins: &Pins,
        [shortcut, general]: [Value; 2],
        copies: Option<CopiedSides>,
        known: &Known,
    ) -> Option<Self> {
        let (floats, targets) = pins.floats_and_targets();
        let tested: Vec<Value> = floats.into_iter().chain(targets).chain(pins.factors()).collect();
        let is_copied = |value: Value| copies.is_some_and(|copies| function.block_of(value) >= copies.first);
        let is_phi = |value: Value| function.definition(value).is_some_and(|data| matches!(data.op, Op::Phi(_)));
        let is_merge = |value: Value| function.definition(value).is_some_and(|data| data.incoming().count() > 1);
        let is_input = |value: Value| {
            function.params.contains(&value)
                || is_phi(value) && !is_copied(value)
                || reads_memory(function, value, known)
        };
        // In `a == 0 && b == 0 ? 0 : a + b` each test relies on the other.
        let is_fixed =
            |value: Value| tested.contains(&value) || known.tested.contains(&value) || !(known.is_active)(value);
        let shared = slice(function, &[shortcut], |value| is_fixed(value) || is_input(value));
        let is_own =
            |value: Value| !is_fixed(value) && !shared.contains(&value) && !vanishes(function, condition, value);
        let all = slice(function, &[general], |value| !is_own(value) || is_input(value));
        let both = || shared.iter().chain(&all).copied();
        (both().count() <= MOST_VALUES && !both().any(|value| is_copied(value) && is_merge(value))).then_some(())?;

        let mut users = FxHashMap::from_iter([(general, 1)]);
        for &value in all.iter().filter(|&&value| is_own(value) && !is_input(value)) {
            for source in FxHashSet::from_iter(sources(function, value).into_iter().flatten()) {
                *users.entry(source).or_default() += 1;
            }
        }
        let used_once =
            users.into_iter().filter(|&(value, count)| count == 1 && is_own(value)).map(|it| it.0).collect();
        let shortcut_has_inputs = shared.iter().any(|&value| is_input(value) && !is_fixed(value));
        let is_opaque = |&value: &Value| match function.as_load(value) {
            // A copy has filled its stack slots itself, from pinned floats.
            Some(load) if is_copied(value) => {
                !is_result_buffer(function, load.args[0]) && copies.is_none_or(|copies| !copies.given.contains(&value))
            }
            Some(load) => !known.nodes[known.id].is_given(load.args[0]),
            // A phi or a call may give one of the shortcut's inputs under another name.
            None if function.definition(value).is_some() => {
                is_input(value) && !is_copied(value) && !pins.reach(value) && !shortcut_has_inputs
            }
            None => is_input(value),
        };
        let mut loads: Vec<Value> = both().chain(tested.iter().copied()).collect();
        loads.retain(|&value| function.as_load(value).is_some());
        loads.sort();
        loads.dedup();
        let inputs = all.iter().copied().filter(is_opaque).collect();
        Some(Self { used_once, inputs, loads })
    }

    /// Emits a test that `value` has a slope by a lone input.
    fn reaches_lone_input(&self, builder: &mut Builder, value: Value) -> Option<Value> {
        self.used_once.contains(&value).then_some(())?;
        if self.inputs.contains(&value) {
            let mut is_lone = builder.int(builder.context().int(1), 1);
            for &other in self.loads.iter().filter(|&&other| other != value) {
                if let Some(is_same) = is_same_element(builder, value, other) {
                    let differs = builder.with_constant(LLVMXor, is_same, 1);
                    is_lone = builder.binary(LLVMAnd, is_lone, differs);
                }
            }
            return Some(is_lone);
        }
        let mut found = Vec::new();
        for (operand, passage) in passages(builder, value) {
            let Some(reaches) = self.reaches_lone_input(builder, operand) else { continue };
            let is_open = match passage {
                Passage::Open => reaches,
                Passage::Times(factor) => {
                    let zero = builder.zero(builder.ty(factor));
                    builder.compare_floats(LLVMRealUNE, factor, zero)
                }
                Passage::If(condition, truth) => builder.with_constant(LLVMXor, condition, (!truth).into()),
            };
            found.push(builder.binary(LLVMAnd, reaches, is_open));
        }
        found.into_iter().reduce(|either, other| builder.binary(LLVMOr, either, other))
    }
}

/// When the derivative of an operand gets through to the result.
enum Passage {
    Open,
    /// Unless this float is zero.
    Times(Value),
    /// If the condition has this truth value.
    If(Value, bool),
}

/// The operands of a float whose passages are known. A function of one float is taken not to be flat.
fn passages(function: &Function, value: Value) -> Vec<(Value, Passage)> {
    use Passage::*;
    let Some(data) = function.definition(value) else { return Vec::new() };
    let mut floats = sources(function, value).unwrap_or_default();
    floats.retain(|&float| function.as_constant(float).is_none());
    match (Math::of_op(&data.op), Math::operands(function, data)) {
        (Some(Math::Multiply), &[left, right]) => vec![(left, Times(right)), (right, Times(left))],
        (Some(Math::MultiplyAdd), &[left, right, term]) => {
            vec![(left, Times(right)), (right, Times(left)), (term, Open)]
        }
        (Some(Math::Divide), &[left, right]) => vec![(left, Open), (right, Times(left))],
        (Some(Math::Add | Math::Subtract), &[left, right]) => vec![(left, Open), (right, Open)],
        _ if matches!(data.op, Op::Select(_)) => {
            vec![(data.args[1], If(data.args[0], true)), (data.args[2], If(data.args[0], false))]
        }
        // A second operand that is constant may make a function flat, as in `max(y, 0)` or `y^0`.
        (Some(_), &[_, _, ..]) => Vec::new(),
        _ if matches!(data.op, Op::Phi(_)) && data.args.len() > 1 => Vec::new(),
        _ => <[Value; 1]>::try_from(floats).map_or(Vec::new(), |[only]| vec![(only, Open)]),
    }
}
