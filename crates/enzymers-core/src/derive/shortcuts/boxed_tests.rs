//! Refuses a shortcut whose test is made by run-time dispatch, as in `model.drag == 0` for a field without a type.
//!
//! The callee has a derivative of its own. That [reports](super::matches) if a match has decided the `Bool` that it boxes. Only
//! then is it known which side is the shortcut, so the general side is not tried. It would have to dispatch on the tested float too.
//!
//! ```text
//! b = call_boxed ==, a, 0              n = match_count;    b = call_boxed ==, a, 0
//! branch b == true, ...        =>      if match_count != n: relies on the matches after n;    branch b == true, ...
//! ```

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Known, agree,
    branches::{ControlFlow, Diamond},
    conditions::leaves,
    is_scalar_float,
    matches::{match_count, rely_on_matches},
    refusals::{has_results, instructions},
};
use crate::{
    analysis::BoxedCall,
    ir::{AliasClass, Builder, Function, Inst, InstData, Marker, Meaning, Op, Value},
    llvm::{IntPredicate::LLVMIntNE, Opcode::*},
};

/// The object that a truth value is unboxed from.
fn unboxed_from(function: &Function, truth: Value) -> Option<Value> {
    let data = function.definition(truth)?;
    match data.op {
        Op::CompareInts(_) if function.as_boxed_bool(data.args[1]).is_some() => Some(data.args[0]),
        Op::CompareInts(_) | Op::Cast(LLVMTrunc) | Op::Binary(LLVMAnd, _) => unboxed_from(function, data.args[0]),
        Op::Load(_) if function.ty(truth).int_width() == Some(8) => {
            function.definition(data.args[0]).filter(|cast| matches!(cast.op, Op::Cast(_))).map(|cast| cast.args[0])
        }
        _ => None,
    }
}

/// The first of the calls that may have boxed an object. A call with one operand, such as `!`, may only pass an outcome on.
fn first_calls(function: &Function, object: Value, seen: &mut FxHashSet<Value>) -> Vec<Inst> {
    let object = function.base_pointer(object);
    let Some(inst) = function.defining_inst(object).filter(|_| seen.insert(object)) else { return Vec::new() };
    let data = &function[inst];
    match (&data.op, data.op.meaning()) {
        (Op::Phi(_), _) => data.args.iter().flat_map(|&arg| first_calls(function, arg, seen)).collect(),
        (_, Some(Meaning::Marker(Marker::Typed))) => first_calls(function, data.args[0], seen),
        (_, Some(Meaning::Boxed)) if BoxedCall::of(function, data) == BoxedCall::Generic => {
            let earlier = if let [_, _, only] = data.args[..] { first_calls(function, only, seen) } else { Vec::new() };
            if earlier.is_empty() { vec![inst] } else { earlier }
        }
        (_, Some(Meaning::Defined)) => vec![inst],
        // A part of what run-time dispatch has returned.
        (Op::Load(_), _) => {
            let calls = first_calls(function, data.args[0], seen).into_iter();
            calls.filter(|&call| function[call].op.defined_callee().is_none()).collect()
        }
        _ => Vec::new(),
    }
}

/// The first of the calls that may have boxed a truth value.
pub fn boxing_calls(function: &Function, truth: Value) -> Vec<Inst> {
    unboxed_from(function, truth).map_or(Vec::new(), |object| first_calls(function, object, &mut FxHashSet::default()))
}

/// The calls that may have made the test of a branch or of a selection of floats.
fn testing_calls(function: &Function, data: &InstData) -> Vec<Inst> {
    let chooses = matches!(data.op, Op::Branch { .. })
        || matches!(data.op, Op::Select(_)) && is_scalar_float(function, data.result());
    let tested = if chooses { leaves(function, data.args[0]) } else { Vec::new() };
    tested.into_iter().flat_map(|leaf| boxing_calls(function, leaf)).collect()
}

pub fn has_boxed_tests(function: &Function) -> bool {
    function.all_insts().any(|inst| !testing_calls(function, &function[inst]).is_empty())
}

/// Whether a side assigns to a field of an older object, or dispatches a call only for its effect, as one that fills a cache does.
fn has_effects(function: &Function, sides: &Diamond) -> bool {
    let insts = || instructions(function, &sides.blocks);
    let merged = function.phis(sides.merge).into_iter().map(|phi| &function[phi]);
    let used: FxHashSet<Value> = insts().chain(merged).flat_map(|data| data.args.clone()).collect();
    insts().any(|data| match data.op {
        Op::Store(access) => {
            access.class == AliasClass::Mutable
                && !sides.blocks.contains(&function.block_of(function.base_pointer(data.args[1])))
        }
        _ => data.op.meaning() == Some(&Meaning::Boxed) && !used.contains(&data.result()),
    })
}

/// Whether a branch gives active results without effects, and ends neither a loop nor a recursion.
fn may_be_shortcut(function: &Function, shape: &ControlFlow, data: &InstData, known: &Known) -> bool {
    let Op::Branch { targets, .. } = data.op else { return (known.is_active)(data.result()) };
    let recurses = |data: &InstData| data.op.defined_callee().is_some_and(|it| known.recursion.contains(&it));
    shape.sides(function, data.block, targets).is_some_and(|sides| {
        sides.left.is_none()
            && has_results(function, &sides, known)
            && !has_effects(function, &sides)
            && !instructions(function, &sides.blocks).any(recurses)
    })
}

/// Where the matches are counted before all `calls`. That must be in no loop that the choice is outside.
fn start_of_test(function: &Function, shape: &ControlFlow, calls: &[Inst], choice: Inst) -> Option<Inst> {
    let blocks = calls.iter().chain([&choice]).map(|&inst| function[inst].block);
    let block = blocks.reduce(|one, other| shape.cfg.common_dominator(one, other))?;
    shape.loops.of_block[block].is_none_or(|id| shape.loops.contains(id, function[choice].block)).then_some(())?;
    let start = function.blocks[block].iter().copied().find(|inst| calls.contains(inst) || *inst == choice);
    start.or(function.terminator(block)).filter(|&start| start != choice)
}

enum Step {
    Count(Inst),
    Check(Inst),
}

pub fn refuse_boxed_tests(builder: &mut Builder, known: &Known) {
    let Some(shape) = has_boxed_tests(builder).then(|| ControlFlow::of(builder)).flatten() else { return };
    let mut steps = BTreeMap::<Inst, Vec<Step>>::new();
    for choice in shape.cfg.returning_insts(builder) {
        let calls = testing_calls(builder, &builder[choice]);
        let is_due = !calls.is_empty() && may_be_shortcut(builder, &shape, &builder[choice], known);
        if let Some(start) = is_due.then(|| start_of_test(builder, &shape, &calls, choice)).flatten() {
            steps.entry(start).or_default().push(Step::Count(choice));
            steps.entry(choice).or_default().push(Step::Check(choice));
        }
    }
    let mut counts = FxHashMap::default();
    builder.insert_before(steps, |builder, step| match step {
        Step::Count(choice) => _ = counts.insert(choice, match_count(builder)),
        Step::Check(choice) => {
            let (earlier, now) = (counts[&choice], match_count(builder));
            let mut applies = builder.compare_ints(LLVMIntNE, earlier, now);
            if let [_, then, otherwise] = builder[choice].args[..] {
                let agrees = agree(builder, then, otherwise, 0.0);
                applies = builder.binary(LLVMAnd, applies, agrees);
            }
            builder.when(applies, |builder| rely_on_matches(builder, earlier));
        }
    });
}
