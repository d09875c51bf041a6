//! Finds the instructions whose derivative must be guarded against zero times infinity.
//!
//! A function can be finite and smooth although a value inside it overflows:
//!
//! ```text
//! e = exp x             Inf for a large x
//! p = fmul c, e         the adjoint of c gets adjoint(p) * e = 0 * Inf
//! d = fadd 1, p
//! r = fdiv 1, d         0; the division *absorbs* the infinity, and sends back a zero adjoint
//! ```
//!
//! A guarded product gives zero for a zero adjoint, whatever the factor is. Functions that make or absorb infinities
//! are guarded, but a guard at each product would slow every loop. So a forward and a backward data-flow pass
//! choose these products:
//!
//! - those whose result reaches an operand that absorbs infinities, unless their factors are taken to be finite;
//! - those that are stored, in a program with an exponential, since logarithms of weights are often `-Inf`;
//! - those with a factor from a function that makes infinities, if their result is stored, returned or passed on.
//!
//! A division or a root needs no guard if its operands are taken to be finite, and it cannot be at its pole.
//!
//! This is a heuristic, not a range analysis. It follows arithmetic within one function and one loop iteration, so the
//! terms of a running sum are not guarded.

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};

use super::Memory;
use crate::ir::{Cfg, Function, FunctionId, InstData, Math, Op, Value};

/// Whether the derivative of an instruction is guarded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Guard {
    /// Only if its function makes or absorbs infinities.
    #[default]
    ByFunction,
    Always,
    Never,
}

/// The floats that are taken to be finite: those that a loop adds or multiplies into its state, since an infinity there
/// would spoil the result anyway, and polynomials of those.
fn find_finite(function: &Function, cfg: &Cfg, insts: &[&InstData]) -> EntitySet<Value> {
    use Math::*;
    let keeps_infinities = |data: &InstData| {
        matches!(Math::of_op(&data.op), Some(Add | Subtract | Multiply | MultiplyAdd | Negate | Abs | Sqrt))
    };
    let mut finite = EntitySet::new();
    for data in insts {
        for (_, value) in data.incoming().filter(|&(from, _)| cfg.dominates(data.block, from)) {
            finite.insert(value);
        }
    }
    for data in insts.iter().rev().filter(|data| keeps_infinities(data)) {
        if finite.contains(data.result()) {
            for &arg in &data.args {
                finite.insert(arg);
            }
        }
    }
    for data in insts.iter().filter(|data| keeps_infinities(data)) {
        let is_number = |arg: Value| function.as_constant(arg).and_then(|c| c.as_float()).is_some_and(f64::is_finite);
        if data.args.iter().all(|&arg| finite.contains(arg) || is_number(arg)) {
            finite.insert(data.result());
        }
    }
    finite
}

/// Whether a float is sure to stay away from zero, as a sum of squares and a positive constant does.
pub fn is_positive(function: &Function, value: Value) -> bool {
    // A bound that every type of float can hold.
    lower_bound(function, value, 6).is_some_and(|bound| bound >= 1e-7)
}

/// A lower bound on a float, if it is not negative.
fn lower_bound(function: &Function, value: Value, depth: usize) -> Option<f64> {
    use Math::*;
    if let Some(constant) = function.as_constant(value) {
        return constant.as_float().filter(|&number| number >= 0.0);
    }
    let data = function.definition(value).filter(|_| depth > 0)?;
    let operands = Math::operands(function, data);
    let bound = |at: usize| lower_bound(function, operands[at], depth - 1);
    let product = || if operands[0] == operands[1] { Some(0.0) } else { Some(bound(0)? * bound(1)?) };
    match Math::of_op(&data.op)? {
        Add => Some(bound(0)? + bound(1)?),
        Multiply => product(),
        MultiplyAdd => Some(product()? + bound(2)?),
        Sqrt => Some(bound(0).map_or(0.0, f64::sqrt)),
        Abs | Exp => Some(0.0),
        _ => None,
    }
}

/// For each function, the guard of each result.
pub fn find_guards(memory: &Memory) -> PrimaryMap<FunctionId, SecondaryMap<Value, Guard>> {
    let is_exponential = |data: &InstData| Math::of_op(&data.op) == Some(Math::Exp);
    let has_exponential =
        memory.program.values().any(|function| function.all_insts().any(|inst| is_exponential(&function[inst])));
    memory.program.iter().map(|(id, function)| find_in(function, &memory.cfgs[id], has_exponential)).collect()
}

fn find_in(function: &Function, cfg: &Cfg, has_exponential: bool) -> SecondaryMap<Value, Guard> {
    let insts: Vec<&InstData> = cfg.returning_insts(function).map(|inst| &function[inst]).collect();
    let is_float = |value: &Value| function.ty(*value).is_float();
    let passes_on = |data: &InstData| match &data.op {
        // Infinities are not followed out of a loop, through a phi with one edge, or around one, through a header's
        // phi.
        Op::Phi(from) => from.len() > 1 && !from.iter().any(|&from| cfg.dominates(data.block, from)),
        op => op.is_pure() && data.results.iter().any(is_float),
    };
    let is_infinite =
        |value: Value| function.as_constant(value).and_then(|c| c.as_float()).is_some_and(f64::is_infinite);

    let mut unbounded = EntitySet::new();
    for data in insts.iter().filter(|data| passes_on(data)) {
        let is_source = Math::of_op(&data.op).is_some_and(|math| match math {
            Math::Divide => function.as_constant(data.args[data.args.len() - 1]).is_none(),
            math => math.makes_infinities(),
        });
        if is_source || data.args.iter().any(|&arg| unbounded.contains(arg) || is_infinite(arg)) {
            unbounded.insert(data.result());
        }
    }

    let finite = find_finite(function, cfg, &insts);
    let (mut absorbed, mut escaping, mut guards) = (EntitySet::new(), EntitySet::new(), SecondaryMap::new());
    for data in insts.into_iter().rev() {
        let (math, result) = (Math::of_op(&data.op), data.results.first().copied().filter(|_| passes_on(data)));
        if has_exponential && matches!(data.op, Op::Store(_)) {
            let is_product = |stored: &InstData| Math::of_op(&stored.op) == Some(Math::Multiply);
            if function.definition(data.args[0]).is_some_and(is_product) {
                guards[data.args[0]] = Guard::Always;
            }
        }
        let is_absorbed = result.is_some_and(|result| absorbed.contains(result));
        let escapes = match result {
            Some(result) => escaping.contains(result),
            None => matches!(data.op, Op::Store(_) | Op::Return | Op::Call(_)),
        };
        for (index, &operand) in Math::operands(function, data).iter().enumerate().filter(|(_, arg)| is_float(arg)) {
            if is_absorbed || math.is_some_and(|math| math.absorbs_infinity(index)) {
                absorbed.insert(operand);
            }
            if escapes {
                escaping.insert(operand);
            }
        }
        if let (Some(Math::Multiply | Math::MultiplyAdd), Some(result)) = (math, result) {
            let has_unbounded_factor = Math::operands(function, data)[..2].iter().any(|&arg| unbounded.contains(arg));
            if is_absorbed && !finite.contains(result) || escapes && has_unbounded_factor {
                guards[result] = Guard::Always;
            }
        }
        if let (Some(Math::Divide | Math::Sqrt), Some(result), [others @ .., last]) =
            (math, result, Math::operands(function, data))
            && finite.contains(result)
            && finite.contains(*last)
            && is_positive(function, *last)
            && !others.iter().any(|&dividend| unbounded.contains(dividend))
        {
            guards[result] = Guard::Never;
        }
    }
    guards
}
