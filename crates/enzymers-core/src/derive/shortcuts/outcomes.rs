//! Follows the *outcome* of an exact test to the shortcuts that it decides from afar: through integers, boxes, memory and
//! calls, as in `all(x .== 0)`, `count(iszero, x) == n` or a flag in a struct.
//!
//! A test that holds is a *match*. The [graph](super::outcome_graph) says what each truth value would be at the points nearby,
//! where there are none, and that tells a shortcut from its general side. [`matches`](super::matches) acts on the result.

use cranelift_entity::SecondaryMap;

use super::{
    boxed_tests::boxing_calls,
    conditions::{Condition, ExactTests, leaves, parts},
    is_scalar_float,
    outcome_graph::{OutcomeGraph, is_integer, vanishes_at_match},
};
use crate::{
    analysis::Memory,
    ir::{Block, Cfg, Function, FunctionId, Inst, InstData, Marker, Math, Meaning, Op, Value},
    llvm::Opcode::*,
};

/// What a truth value is at the points nearby, or `None` if some matches make it true and others false.
pub type Nearby = Option<bool>;

/// What one function does with outcomes that decide a shortcut.
#[derive(Clone, Default)]
pub struct Outcomes {
    /// The conditions that they come from.
    pub sources: Vec<Condition>,
    /// The truth values that choose a side.
    pub choices: Vec<(Value, Nearby)>,
    /// The selections that box a `Bool`, each with what its condition is.
    pub boxes: Vec<(Inst, Nearby)>,
    /// The products of a float that is zero only at a match, with that factor first.
    pub products: Vec<(Inst, [Value; 2])>,
}

impl Outcomes {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.choices.is_empty() && self.boxes.is_empty() && self.products.is_empty()
    }
}

/// Whether an outcome may leave its function or become a number. If none does, there is nothing to follow.
pub fn may_travel(function: &Function, tests: &ExactTests) -> bool {
    function.all_insts().map(|inst| &function[inst]).any(|data| {
        let is_logical = data.results.first().is_some_and(|&result| !parts(function, result).is_empty());
        match data.op {
            Op::Branch { .. } => {
                let has_integer_phi =
                    |to: &Block| function.phis(*to).iter().any(|&phi| is_integer(function, function[phi].result()));
                let sides = tests.branch(function, data.block).into_iter().flat_map(|found| found.1);
                sides
                    .flat_map(|side| function.successors(side).into_iter().chain([side]))
                    .any(|to| has_integer_phi(&to))
            }
            Op::Select(_) if function.ty(data.result()).is_float() => vanishes_at_match(function, tests, data),
            _ => !is_logical && data.args.iter().any(|&arg| tests.condition(function, arg).is_some()),
        }
    })
}

/// In an `open_world` derivative, a `Bool` that a call has boxed is left to [`boxed_tests`](super::boxed_tests).
pub fn find_outcomes(
    memory: &Memory,
    tests: &SecondaryMap<FunctionId, ExactTests>,
    open_world: bool,
) -> SecondaryMap<FunctionId, Outcomes> {
    let mut graph = OutcomeGraph::new(memory, tests);
    let functions = || memory.sccs.iter().flat_map(|scc| scc.members.iter().copied());
    let mut sources = Vec::new();
    for id in functions() {
        let function = &memory.program[id];
        for data in memory.cfgs[id].returning_insts(function).map(|inst| &function[inst]) {
            let Some(&result) = data.results.first() else { continue };
            for condition in tests[id].conditions(function, result).into_iter().filter(Condition::is_of_equalities) {
                graph.spread(id, result, condition.general);
                sources.push((id, condition));
            }
        }
    }
    let mut found = SecondaryMap::<FunctionId, Outcomes>::new();
    for id in functions() {
        let (function, cfg) = (&memory.program[id], &memory.cfgs[id]);
        for inst in cfg.returning_insts(function) {
            let data = &function[inst];
            if matches!(data.op, Op::Select(_)) && function.as_boxed_bool(data.args[1]).is_some() {
                found[id].boxes.extend(graph.decide(id, data.args[0]).map(|nearby| (inst, nearby)));
            } else if chooses_side(function, cfg, data) {
                let is_seen = |leaf| tests[id].contains(leaf) || open_world && !boxing_calls(function, leaf).is_empty();
                let unseen = leaves(function, data.args[0]).into_iter().filter(|&leaf| !is_seen(leaf));
                found[id].choices.extend(unseen.filter_map(|leaf| Some((leaf, graph.decide(id, leaf)?))));
            } else if matches!(Math::of_op(&data.op), Some(Math::Multiply | Math::MultiplyAdd)) {
                let operands = Math::operands(function, data);
                let is_due = |&[factor, other]: &[Value; 2]| {
                    graph.reaches(id, factor, true)
                        && has_travelled(function, factor)
                        && function.as_constant(other).is_none()
                };
                let orders = [[0, 1], [1, 0]].map(|order| order.map(|at| operands[at]));
                found[id].products.extend(orders.into_iter().filter(is_due).map(|factors| (inst, factors)));
            }
        }
        found[id].choices.sort();
        found[id].choices.dedup();
    }
    let deciding = graph.deciding();
    for (id, condition) in sources.into_iter().filter(|(id, condition)| deciding(*id, condition.value)) {
        found[id].sources.push(condition);
    }
    found
}

/// Whether a factor is other than a selection in the same function, or a multiple of one. [`selects`](super::selects) corrects those.
fn has_travelled(function: &Function, factor: Value) -> bool {
    function.definition(factor).is_none_or(|data| match data.op {
        Op::Binary(LLVMFMul, _) => has_travelled(function, data.args[0]),
        _ if data.op.meaning() == Some(&Meaning::Marker(Marker::Cut)) => has_travelled(function, data.args[0]),
        _ => !matches!(data.op, Op::Select(_)),
    })
}

/// Whether an instruction may be a shortcut, by its first operand.
fn chooses_side(function: &Function, cfg: &Cfg, data: &InstData) -> bool {
    match data.op {
        Op::Branch { targets, .. } => targets.iter().all(|&to| cfg.can_return(to)),
        Op::Select(_) => is_scalar_float(function, data.result()),
        _ => false,
    }
}
