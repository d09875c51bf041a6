//! Refuses the derivative at a shortcut that may hide a slope and cannot be corrected.
//!
//! That is a shortcut which gives an object, or one with a side that no [speculative copy](super::speculate) can finish,
//! although it may have no effects. It loses nothing unless `a - b` has a derivative, so that is tested as it runs:
//!
//! ```text
//! branch a == b, shortcut, general      =>      branch a == b, refusal, general
//!                                               refusal:  hidden(a - graft(a, b));  jump shortcut
//! ```
//!
//! The rest of this file finds the branches that need no such test. Reverse mode makes it by a NaN, which does not cancel
//! where `a` and `b` are the same float, so those cases are looked for too.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use super::{
    Known,
    branches::{Diamond, Fork},
    conditions::{Condition, ExactTest},
    inputs::{Formula, bypasses_pins},
    lone_inputs::{CopiedSides, has_lone_input},
    matches::rely_on_matches,
    operations::is_result_buffer,
    pins::{Pins, has_no_value},
    speculate::successors_without_throw,
};
use crate::{
    facts::Target,
    ir::{Block, Builder, Function, FunctionId, InstData, Marker, Math, Meaning, Op, Value, reverse_postorder},
    llvm::Opcode::*,
};

/// Emits the test at the builder's position.
pub fn refuse_slope(builder: &mut Builder, fork: &Fork, known: &Known) {
    builder.origin = builder.terminator(fork.branch).and_then(|inst| builder[inst].origin);
    refuse_differences(builder, &fork.condition, known);
    refuse_witnesses(builder, &fork.condition);
}

/// Emits the test for the floats that can be pinned.
pub fn refuse_differences(builder: &mut Builder, condition: &Condition, known: &Known) {
    let uncorrected = Default::default();
    let mut pins = Pins::new(builder, condition, known.repeatable, &uncorrected, builder.block);
    for difference in pins.differences(builder) {
        refuse_derivative(builder, difference);
    }
}

/// Emits the test for the floats that the condition singles out and that are not pinned.
fn refuse_witnesses(builder: &mut Builder, condition: &Condition) {
    for test in &condition.tests {
        if let Some(witness) = test.witness_where_equal(builder) {
            refuse_derivative(builder, witness);
        }
    }
    if condition.tests.iter().any(|test| test.is_remote) {
        let any = builder.word(-1);
        rely_on_matches(builder, any);
    }
}

/// Whether a side may depend on a tested float in a way that no pin shows, so that a correction would be incomplete. `headers`
/// are those of the loops around the test.
pub fn may_miss_dependence(
    builder: &Builder,
    condition: &Condition,
    headers: &[Block],
    pins: &Pins,
    formula: Formula,
    [shortcut, general]: [&[Value]; 2],
    known: &Known,
) -> bool {
    let is_computed = |&value: &Value| {
        builder
            .definition(builder.restated(value))
            .is_some_and(|data| data.op.as_call().is_some() || Math::of_op(&data.op).is_some())
    };
    let is_cached = formula == Formula::OtherInputs && pins.are_used() && general.iter().any(is_computed);
    Target::of(builder.module).is_none()
        && (is_cached || bypasses_pins(builder, condition, pins, shortcut, general, known))
        && !is_of_ranges(builder, condition, headers, known)
}

/// Emits a test that the general side of one of these pairs is [computed in advance](super::lone_inputs), if it may be.
pub fn is_computed_in_advance(
    builder: &mut Builder,
    condition: &Condition,
    fork: Option<(&Fork, CopiedSides)>,
    pins: &Pins,
    sides: &[[Value; 2]],
    known: &Known,
) -> Option<Value> {
    let headers = fork.map_or(&[][..], |(fork, _)| &fork.headers);
    // An ordering chooses between two general sides, as an upwind scheme does.
    let is_due = Target::of(builder.module).is_none() && condition.is_of_equalities() && !condition.has_witness();
    (is_due && !is_of_ranges(builder, condition, headers, known)).then_some(())?;
    has_lone_input(builder, condition, pins, sides, fork.map(|(_, copies)| copies), known)
}

/// Whether each test compares an extremum with one of its members.
fn is_of_ranges(function: &Function, condition: &Condition, headers: &[Block], known: &Known) -> bool {
    let is_member = |extremum, member| is_extremum_of(function, headers, known, extremum, member);
    condition
        .tests
        .iter()
        .map(|test| test.operands)
        .all(|[left, right]| is_member(left, right) || is_member(right, left))
}

/// Whether a test may single out floats that no pin reaches: it has a witness, or it is of a reduction that neither side uses,
/// or of two extrema. That is all that can be seen of `sum(x .^ 2) == 0` and of `maximum(x) == minimum(x)`.
pub fn has_unpinned_floats(builder: &Builder, condition: &Condition, pins: &Pins, known: &Known) -> bool {
    let (floats, targets) = pins.floats_and_targets();
    let is_unused = !pins.are_used() && targets.is_empty() && floats.iter().any(|&it| is_reduction(builder, it, known));
    let is_of_extrema = |test: &ExactTest| test.operands.iter().all(|&it| is_extremum_of_array(builder, it, known));
    Target::of(builder.module).is_none()
        && (condition.has_witness() || is_unused || condition.tests.iter().any(is_of_extrema))
}

/// Whether an instruction that `is_wanted` may have made a float. The search goes through phis and what `passes_on`.
fn may_come_from(
    function: &Function,
    float: Value,
    passes_on: impl Fn(&InstData) -> bool,
    is_wanted: impl Fn(&InstData) -> bool,
) -> bool {
    let (mut pending, mut seen) = (vec![float], FxHashSet::default());
    while let Some(value) = pending.pop() {
        match function.definition(value).filter(|_| seen.insert(value)) {
            Some(data) if is_wanted(data) => return true,
            Some(data) if matches!(data.op, Op::Phi(_)) || passes_on(data) => pending.extend(&data.args),
            _ => {}
        }
    }
    false
}

/// Whether a loop hands the result of an instruction back to it.
fn is_carried(function: &Function, data: &InstData) -> bool {
    let mut operands = data.args.iter().filter_map(|&arg| function.definition(arg));
    operands.any(|phi| phi.incoming().any(|edge| edge.1 == data.result()))
}

/// Whether a float may come from a loop or from a callee that finds an extremum.
fn is_extremum_of_array(function: &Function, float: Value, known: &Known) -> bool {
    let finds = |data: &InstData| data.op.defined_callee().is_some_and(|callee| known.extrema.contains(callee));
    // `extrema` returns its pair through a stack slot.
    let calls = function.all_insts().map(|inst| &function[inst]).filter(|data| finds(data));
    let slots: Vec<Value> = calls.filter_map(|call| call.args.first().copied()).collect();
    let is_wanted = |data: &InstData| match data.op {
        Op::Load(_) => slots.contains(&function.base_pointer(data.args[0])),
        _ => finds(data) || is_extremum(function, data) && is_carried(function, data),
    };
    may_come_from(function, float, |data| is_extremum(function, data), is_wanted)
}

/// Whether a float may come from a loop that sums, or from a callee that is given active memory.
fn is_reduction(function: &Function, float: Value, known: &Known) -> bool {
    let is_memory = |&arg: &Value| function.ty(arg).is_pointer() && (known.is_active)(arg);
    let is_wanted = |data: &InstData| match data.op {
        Op::Binary(LLVMFAdd, _) => is_carried(function, data),
        _ => data.op.meaning() == Some(&Meaning::Defined) && data.args.iter().any(is_memory),
    };
    may_come_from(function, float, |data| data.op.meaning() == Some(&Meaning::Marker(Marker::Graft)), is_wanted)
}

/// Emits the test for such floats, where these pairs of results of the two sides agree. Without a witness, the sides must have
/// the same derivative.
pub fn refuse_unpinned(builder: &mut Builder, condition: &Condition, sides: &[[Value; 2]]) {
    refuse_witnesses(builder, condition);
    for &[shortcut, general] in sides.iter().filter(|pair| !condition.has_witness() && pair[0] != pair[1]) {
        let difference = builder.binary(LLVMFSub, general, shortcut);
        refuse_derivative(builder, difference);
    }
}

/// Emits the test for a product whose first factor is zero only at a match, as a `sign` is. Its sides agree if the other is zero.
pub fn refuse_product(builder: &mut Builder, factors: [Value; 2]) {
    let [first, second] = factors.map(|factor| builder.is_zero(factor));
    let sides_agree = builder.binary(LLVMAnd, first, second);
    builder.when(sides_agree, |builder| refuse_derivative(builder, factors[1]));
}

fn refuse_derivative(builder: &mut Builder, float: Value) {
    let wide = builder.cast(LLVMFPExt, float, builder.context().double());
    builder.marker(Marker::Hidden, builder.context().void(), &[wide]);
}

/// Whether a branch is one to refuse, if it cannot be corrected.
pub fn may_hide_slope(builder: &Builder, fork: &Fork, known: &Known) -> bool {
    let is_undefined = |&phi| builder[phi].args.iter().any(|&arg| has_no_value(builder, &fork.condition, arg));
    // A device cannot make the test, and a loop that ends early has the slope of the steps that it took.
    Target::of(builder.module).is_none()
        && fork.left.is_none()
        && has_results(builder, fork, known)
        && !builder.phis(fork.merge).iter().any(is_undefined)
        && !is_of_ranges(builder, &fork.condition, &fork.headers, known)
        && (fork.condition.has_witness() || reads_tested_float(builder, fork, known))
}

pub fn instructions<'a>(function: &'a Function, blocks: &'a FxHashSet<Block>) -> impl Iterator<Item = &'a InstData> {
    blocks.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst])
}

/// Whether anything active comes out of the sides, other than by their effects.
pub fn has_results(function: &Function, fork: &Diamond, known: &Known) -> bool {
    let fills_buffer = |data: &InstData| {
        matches!(data.op, Op::Store(_))
            && is_result_buffer(function, data.args[1])
            && function.params.contains(&function.base_pointer(data.args[1]))
            && (known.is_active)(data.args[0])
    };
    function.phis(fork.merge).into_iter().any(|phi| (known.is_active)(function[phi].result()))
        || instructions(function, &fork.blocks).any(fills_buffer)
}

/// Whether the sides may use what is computed from a tested float, or can reach the memory that it was loaded from.
fn reads_tested_float(function: &Function, fork: &Fork, known: &Known) -> bool {
    let (nodes, uncorrected) = (&known.nodes[known.id], Default::default());
    let pins = Pins::new(function, &fork.condition, known.repeatable, &uncorrected, fork.branch);
    let (floats, targets) = pins.floats_and_targets();
    // A side may compute a reduction again, as in `mean(x) == 0 ? x : x .- mean(x)`.
    if floats.iter().any(|&float| is_reduction(function, float, known)) {
        return true;
    }
    let mut dependent = FxHashSet::from_iter(floats.into_iter().chain(targets));
    let address = |&float: &Value| Some(function.as_load(float)?.args[0]);
    let mut holders: Vec<usize> = dependent.iter().filter_map(|float| nodes.of_pointer[address(float)?]).collect();
    let before = reverse_postorder(Function::ENTRY, |block| match block == fork.branch {
        true => Vec::new(),
        false => function.successors(block).into_vec(),
    });
    for data in before.into_iter().flat_map(|block| &function.blocks[block]).map(|&inst| &function[inst]) {
        if data.args.iter().any(|arg| dependent.contains(arg)) {
            dependent.extend(data.results.iter().filter(|&&result| (known.is_active)(result)));
            holders.extend(matches!(data.op, Op::Store(_)).then(|| nodes.of_pointer[data.args[1]]).flatten());
        }
    }
    let reaching = nodes.reaching(holders);
    let depends = |arg: &Value| dependent.contains(arg) || nodes.of_pointer[*arg].is_some_and(|node| reaching[node]);
    instructions(function, &fork.blocks).any(|data| data.args.iter().any(depends))
}

fn is_extremum(function: &Function, data: &InstData) -> bool {
    let is_ranked = || {
        let test = function.definition(data.args[0]).filter(|test| matches!(test.op, Op::CompareFloats(..)));
        test.is_some_and(|test| data.args[1..].iter().all(|arg| test.args.contains(arg)))
    };
    matches!(Math::of_op(&data.op), Some(Math::Maximum | Math::Minimum))
        || matches!(data.op, Op::Select(_)) && is_ranked()
}

/// Whether a function finds a largest or a smallest float, and does no arithmetic. `known` has such callees.
pub fn finds_extremum(function: &Function, id: FunctionId, known: &EntitySet<FunctionId>) -> bool {
    let (mut found, gives_float) = (false, |data: &InstData| data.results.iter().any(|&r| function.ty(r).is_float()));
    for data in function.all_insts().map(|inst| &function[inst]) {
        match data.op.defined_callee() {
            Some(callee) if known.contains(callee) => found = true,
            _ if !gives_float(data) => {}
            Some(callee) if callee == id => {}
            _ if is_extremum(function, data) => found = true,
            _ if Math::of_op(&data.op).is_some() || matches!(data.op, Op::Call(_)) => return false,
            _ => {}
        }
    }
    found
}

/// Whether `value` is the largest or the smallest of several floats, with `member` among them. The two are then equal
/// on a whole range, and not at one exact value.
fn is_extremum_of(function: &Function, headers: &[Block], known: &Known, value: Value, member: Value) -> bool {
    let nodes = &known.nodes[known.id];
    let holder = function.as_load(member).and_then(|load| nodes.of_pointer[load.args[0]]);
    let holds_member = |pointer: Value| nodes.of_pointer[pointer].is_some_and(|node| Some(node) == holder);
    let reaches_member =
        |pointer: Value| nodes.of_pointer[pointer].is_some_and(|node| nodes.reaching(Vec::from_iter(holder))[node]);
    let (mut pending, mut seen) = (vec![(value, false)], FxHashSet::default());
    while let Some((value, is_ranked)) = pending.pop() {
        if is_ranked && (value == member || function.as_load(value).is_some_and(|load| holds_member(load.args[0]))) {
            return true;
        }
        let Some(data) = function.definition(value).filter(|_| seen.insert((value, is_ranked))) else { continue };
        let is_found_by_call = data.op.defined_callee().is_some_and(|callee| known.extrema.contains(callee));
        if is_found_by_call && data.args.iter().any(|&arg| reaches_member(arg)) {
            return true;
        }
        let ranks = is_found_by_call || is_extremum(function, data);
        // What a loop carries is the extremum of its earlier elements only.
        if ranks || matches!(data.op, Op::Phi(_)) && !headers.contains(&data.block) {
            pending.extend(data.args.iter().map(|&arg| (arg, is_ranked || ranks)));
        }
    }
    false
}

/// Whether a function can end its recursion only at these shortcuts. They are then its base cases, as in a factorial, and
/// their general sides do not end.
pub fn are_base_cases(function: &Function, forks: &[Fork], known: &Known) -> bool {
    let recurses = |block: Block| {
        let mut callees = function.blocks[block].iter().filter_map(|&inst| function[inst].op.defined_callee());
        callees.any(|callee| known.recursion.contains(&callee))
    };
    let next = |block: Block| match forks.iter().find(|fork| fork.branch == block) {
        _ if recurses(block) => Vec::new(),
        Some(fork) if fork.condition.has_only_tests(function) => vec![fork.general],
        _ => successors_without_throw(function, block),
    };
    let returns = |block: Block| function.terminator(block).is_some_and(|inst| matches!(function[inst].op, Op::Return));
    !known.recursion.is_empty()
        && !reverse_postorder(Function::ENTRY, next).into_iter().any(|block| returns(block) && !recurses(block))
}
