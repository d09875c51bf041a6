//! Connects a test to the shortcuts that its [outcome](super::outcomes) decides, as the program runs.
//!
//! No float passes between the two, so they both report to the host, which numbers the matches of a call. The test reports
//! its [witness](super::witnesses). The truth value at the other end is a test like any other, which holds once there has been a
//! match. Where that would [refuse](super::refusals), it reports that it relies on the matches, and the host refuses if one
//! of their witnesses has a derivative.
//!
//! ```text
//! t = fcmp.oeq x, 0                 t = fcmp.oeq x, 0;    if t: matched(x)
//! ...                      =>       ...
//! branch c, shortcut, general       branch c, shortcut, general;    if the sides agree and match_count > 0: relies
//! ```
//!
//! A loop that decides nothing sums its witnesses, and reports once as it ends.

use std::collections::BTreeMap;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{
    conditions::{Condition, ExactTests},
    outcomes::{Nearby, Outcomes},
    pins::Pins,
    refusals::refuse_product,
    witnesses::{Tally, combine},
};
use crate::{
    analysis::{Loop, Loops},
    ir::{Block, Builder, Cfg, Function, Inst, Marker, Meaning, Op, Value},
    llvm::{FloatPredicate::LLVMRealUNE, IntPredicate::*, Opcode::*},
};

/// What is inserted before an instruction.
enum Step<'a> {
    /// With the tally of its loop, if that reports later.
    Source(&'a Condition, Option<Tally>),
    Report(Tally),
    Choice(Value, Nearby),
    Box(Value, Nearby),
    /// A float that a match may have made zero, and what it is multiplied by.
    Product([Value; 2]),
}

/// How many matches the call has reported so far.
pub fn match_count(builder: &mut Builder) -> Value {
    builder.marker(Marker::MatchCount, builder.word_type(), &[])[0]
}

/// Reports that a shortcut has been taken because of the matches after the first `earlier`. Minus one stands for any match.
pub fn rely_on_matches(builder: &mut Builder, earlier: Value) {
    let earlier = builder.cast(LLVMSIToFP, earlier, builder.context().double());
    builder.marker(Marker::Relies, builder.context().void(), &[earlier]);
}

/// The first instruction of a block that is no phi, and comes after the definitions of these values.
fn first_after(function: &Function, block: Block, values: &[Value]) -> Inst {
    let insts = &function.blocks[block];
    let defined = insts.iter().rposition(|&inst| function[inst].results.iter().any(|result| values.contains(result)));
    insts[defined.map_or(0, |position| position + 1).max(function.phis(block).len())]
}

/// A witness of the tests in a condition, which is zero unless they have decided it.
fn witness_of(builder: &mut Builder, condition: &Condition) -> Value {
    let (repeatable, uncorrected, double) = (EntitySet::new(), FxHashMap::default(), builder.context().double());
    let mut terms = Pins::new(builder, condition, &repeatable, &uncorrected, builder.block).differences(builder);
    terms.extend(condition.tests.iter().filter_map(|test| test.witness_where_equal(builder)));
    let (one, zero) = (builder.float(double, 1.0), builder.zero(double));
    let sum = terms.into_iter().fold(one, |sum, term| {
        let term = builder.cast(LLVMFPExt, term, double);
        combine(builder, [sum, term])
    });
    // By way of a number, so that this selection is not taken for a shortcut.
    let is_exact = condition.is_exact(builder);
    let flag = builder.cast(LLVMZExt, is_exact, builder.word_type());
    let is_other = builder.is_zero(flag);
    builder.select(is_other, zero, sum)
}

fn report(builder: &mut Builder, witness: Value) {
    let zero = builder.zero(builder.ty(witness));
    let has_matched = builder.compare_floats(LLVMRealUNE, witness, zero);
    builder.when(has_matched, |builder| _ = builder.marker(Marker::Matched, builder.context().void(), &[witness]));
}

fn plan<'a>(builder: &mut Builder, outcomes: &'a Outcomes) -> BTreeMap<Inst, Vec<Step<'a>>> {
    let cfg = Cfg::new(builder);
    let (loops, mut steps) = (Loops::find(&cfg), BTreeMap::<Inst, Vec<Step>>::new());
    let after = |function: &Function, values: &[Value]| first_after(function, function.block_of(values[0]), values);
    let mut ends: Vec<(Inst, Step)> = outcomes
        .choices
        .iter()
        .map(|&(value, nearby)| (after(builder, &[value]), Step::Choice(value, nearby)))
        .collect();
    ends.extend(outcomes.boxes.iter().map(|&(inst, nearby)| (inst, Step::Box(builder[inst].args[0], nearby))));
    ends.extend(outcomes.products.iter().map(|&(inst, factors)| (inst, Step::Product(factors))));
    let may_decide = |function: &Function, block: Block| {
        let is_call = |&inst: &Inst| matches!(function[inst].op.meaning(), Some(Meaning::Defined | Meaning::Boxed));
        function.blocks[block].iter().any(is_call) || ends.iter().any(|end| function[end.0].block == block)
    };
    let mut tallies = FxHashMap::<Loop, Option<Tally>>::default();
    for condition in &outcomes.sources {
        let scope = loops.as_ref().and_then(|loops| Some((loops, loops.of_block[builder.block_of(condition.value)]?)));
        let tally = scope.and_then(|(loops, id)| {
            *tallies.entry(id).or_insert_with(|| {
                let blocks = &loops.all[id].blocks;
                blocks.iter().all(|&block| !may_decide(builder, block)).then_some(())?;
                builder.origin = builder.definition(condition.value)?.origin;
                let tally = Tally::starting_in(builder, loops.all[id].preheader);
                let exits = blocks.iter().flat_map(|&block| builder.successors(block));
                for exit in exits.filter(|&exit| cfg.can_return(exit) && !loops.contains(id, exit)) {
                    steps.entry(first_after(builder, exit, &[])).or_default().push(Step::Report(tally));
                }
                Some(tally)
            })
        });
        // The operands of a flag's test come after the flag.
        let needed: Vec<Value> =
            [condition.value].into_iter().chain(condition.tests.iter().flat_map(|test| test.operands)).collect();
        steps.entry(after(builder, &needed)).or_default().push(Step::Source(condition, tally));
    }
    for (inst, step) in ends {
        steps.entry(inst).or_default().push(step);
    }
    steps
}

/// Adds the reports to a function, and its choices to `tests`.
pub fn report_matches(builder: &mut Builder, outcomes: &Outcomes, tests: &mut ExactTests) {
    if outcomes.is_empty() {
        return;
    }
    let steps = plan(builder, outcomes);
    builder.insert_before(steps, |builder, step| match step {
        Step::Source(condition, tally) => {
            let witness = witness_of(builder, condition);
            match tally {
                Some(tally) => tally.add(builder, witness),
                None => report(builder, witness),
            }
        }
        Step::Report(tally) => {
            let witness = tally.total(builder);
            report(builder, witness);
        }
        Step::Choice(value, nearby) => tests.add_remote(builder, value, nearby),
        Step::Box(value, nearby) => {
            let (count, none) = (match_count(builder), builder.word(0));
            let mut is_decided = builder.compare_ints(LLVMIntNE, count, none);
            if let Some(nearby) = nearby {
                let nearby = builder.int(builder.ty(value), nearby.into());
                let differs = builder.compare_ints(LLVMIntNE, value, nearby);
                is_decided = builder.binary(LLVMAnd, differs, is_decided);
            }
            let number = builder.cast(LLVMSIToFP, count, builder.context().double());
            builder.when(is_decided, |builder| {
                _ = builder.marker(Marker::BoxesMatch, builder.context().void(), &[number])
            });
        }
        Step::Product(factors) => refuse_product(builder, factors),
    });
}

/// Whether an instruction is one of the markers of this file.
pub fn is_about_matches(op: &Op) -> bool {
    matches!(op.meaning(), Some(&Meaning::Marker(marker)) if marker == Marker::MatchCount || marker.report().is_some())
}
