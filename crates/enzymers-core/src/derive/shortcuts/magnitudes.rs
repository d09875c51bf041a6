//! Recognises a *magnitude*: a sum or a maximum of squares and absolute values, such as a norm.
//!
//! A test that a magnitude is zero singles out one value for each of its *components*, the floats under those squares.
//! The magnitude has no slope there, so to [pin](super::pins) it alone would restore nothing. Components that the test
//! can see are pinned too, and those behind a loop or a call get a [witness](super::witnesses).

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::is_scalar_float;
use crate::{
    ir::{Cfg, Function, FunctionId, Marker, Math, Meaning, Op, Program, Value, Values},
    llvm::Opcode::*,
};

/// Limits on the searches, which keep the whole pass linear.
const DEEPEST: usize = 32;
const DEEPEST_CALL: usize = 2;
const MOST_VALUES: usize = 2000;

/// What one instruction makes a magnitude from.
#[derive(Default)]
pub struct MagnitudeTerms {
    pub components: Values,
    /// Other magnitudes.
    pub parts: Values,
    /// Whether a zero result means that all of these are zero. It does not for a choice, or for a product with a weight.
    pub are_all_zero: bool,
}

/// `None` if the value is not built as a magnitude is. A call has no terms of its own: they are its callee's.
pub fn terms(function: &Function, value: Value) -> Option<MagnitudeTerms> {
    let terms = own_terms(function, value)?;
    let data = function.definition(value);
    let adds =
        matches!(data.and_then(|data| Math::of_op(&data.op)), Some(Math::Add | Math::MultiplyAdd | Math::Maximum));
    (!adds || terms.parts.iter().all(|&part| own_terms(function, part).is_some())).then_some(terms)
}

fn own_terms(function: &Function, value: Value) -> Option<MagnitudeTerms> {
    use Math::*;
    is_scalar_float(function, value).then_some(())?;
    let of = |components: &[Value], parts: &[Value], are_all_zero| {
        Some(MagnitudeTerms { components: components.into(), parts: parts.into(), are_all_zero })
    };
    let is_positive = |value| function.as_constant(value).and_then(|it| it.as_float()).is_some_and(|it| it > 0.0);
    if let Some(constant) = function.as_constant(value) {
        return of(&[], &[], true).filter(|_| !constant.as_float().is_some_and(|float| float < 0.0));
    }
    let data = function.definition(value)?;
    match (Math::of_op(&data.op), Math::operands(function, data)) {
        (Some(Abs | Hypot), all) => of(all, &[], true),
        (Some(Multiply), &[left, right]) if left == right => of(&[left], &[], true),
        (Some(MultiplyAdd), &[left, right, sum]) if left == right => of(&[left], &[sum], true),
        (Some(Add | Maximum | Sqrt | Cbrt), all) => of(&[], all, true),
        (Some(Multiply), all) => of(&[], all, all.iter().any(|&factor| is_positive(factor))),
        (Some(Divide | Pow), &[first, second]) => of(&[], &[first], is_positive(second)),
        (Some(Minimum), all) => of(&[], all, false),
        (Some(_), _) => None,
        (None, all) => match (&data.op, data.op.meaning()) {
            (Op::Cast(LLVMFPExt | LLVMFPTrunc) | Op::Freeze, _) => of(&[], all, true),
            (Op::Phi(_), _) => of(&[], all, false),
            (Op::Select(_), _) | (_, Some(Meaning::Marker(Marker::Graft))) => of(&[], &all[1..], false),
            (Op::Call(call), Some(Meaning::Defined)) if !call.guarded && data.results.len() == 1 => of(&[], &[], false),
            _ => None,
        },
    }
}

/// The components of a magnitude, if they are all in straight-line code, and so are sure to be zero where it is.
pub fn visible_components(function: &Function, value: Value) -> Option<Vec<Value>> {
    let (mut found, mut pending) = (Vec::new(), vec![value]);
    for _ in 0..DEEPEST {
        let Some(value) = pending.pop() else { return Some(found) };
        let terms = terms(function, value).filter(|terms| terms.are_all_zero)?;
        found.extend(terms.components);
        pending.extend(terms.parts);
    }
    None
}

/// The floats that a function returns.
pub fn returned(function: &Function) -> Vec<Value> {
    Cfg::new(function).returns(function).into_iter().map(|inst| function[inst].args[0]).collect()
}

/// What a search from some floats finds, through loops and calls.
#[derive(Default)]
pub struct Survey {
    pub has_components: bool,
    /// Whether any component is beyond the reach of [`visible_components`].
    pub has_hidden: bool,
    /// Whether terms are added or compared, as opposed to there being one.
    pub has_several: bool,
}

impl Survey {
    pub fn of(program: &Program, id: FunctionId, roots: &[Value]) -> Self {
        let (mut survey, mut seen) = (Self::default(), FxHashSet::default());
        let mut pending: Vec<_> = roots.iter().map(|&root| (id, root, false)).collect();
        while let Some(place @ (id, value, is_hidden)) = pending.pop().filter(|_| seen.len() < MOST_VALUES) {
            let function = &program[id];
            let Some(terms) = terms(function, value).filter(|_| seen.insert(place)) else { continue };
            let Some(data) = function.definition(value) else { continue };
            if let Some(callee) = data.op.defined_callee().filter(|_| Math::of_op(&data.op).is_none()) {
                pending.extend(returned(&program[callee]).into_iter().map(|result| (callee, result, true)));
            }
            let all = || terms.components.iter().chain(&terms.parts).copied();
            let variables = all().filter(|&term| function.as_constant(term).is_none()).count();
            survey.has_components |= !terms.components.is_empty();
            survey.has_hidden |= is_hidden && !terms.components.is_empty();
            survey.has_several |= variables > 1 && (terms.are_all_zero || matches!(data.op, Op::Select(_)));
            // A component may be a magnitude itself, as in `norm(x)^2`.
            pending.extend(all().map(|term| (id, term, is_hidden || !terms.are_all_zero)));
        }
        survey
    }
}

/// Finds the floats that make a divisor zero when they are. Code that tests a magnitude and then divides by it, as to normalise a
/// vector, has no value on its general side.
#[derive(Default)]
pub struct Divisors(FxHashMap<(FunctionId, usize), Rc<FxHashSet<Value>>>);

impl Divisors {
    pub fn of(&mut self, program: &Program, id: FunctionId) -> Rc<FxHashSet<Value>> {
        self.within(program, id, DEEPEST_CALL)
    }

    fn within(&mut self, program: &Program, id: FunctionId, calls: usize) -> Rc<FxHashSet<Value>> {
        if let Some(known) = self.0.get(&(id, calls)) {
            return Rc::clone(known);
        }
        let (function, mut pending) = (&program[id], Vec::new());
        for data in function.all_insts().map(|inst| &function[inst]) {
            let takes_float = || data.args.iter().any(|&arg| is_scalar_float(function, arg));
            if matches!(data.op, Op::Binary(LLVMFDiv, _)) {
                pending.push(data.args[1]);
            } else if let Some(callee) = data.op.defined_callee().filter(|_| calls > 0 && takes_float()) {
                let inner = self.within(program, callee, calls - 1);
                let passed = program[callee].params.iter().zip(&data.args);
                pending.extend(passed.filter(|pair| inner.contains(pair.0)).map(|pair| *pair.1));
            }
        }
        Rc::clone(self.0.entry((id, calls)).or_insert(Rc::new(with_factors(function, pending))))
    }
}

/// These floats, and those that make one of them zero.
fn with_factors(function: &Function, mut pending: Vec<Value>) -> FxHashSet<Value> {
    let mut found = FxHashSet::default();
    while let Some(value) = pending.pop() {
        let Some(data) = found.insert(value).then(|| function.definition(value)).flatten() else { continue };
        let operands = Math::operands(function, data);
        match (Math::of_op(&data.op), &data.op) {
            (Some(Math::Multiply | Math::Sqrt), _) => pending.extend(operands),
            (Some(Math::Pow | Math::PowInt), _) | (_, Op::Cast(LLVMFPExt) | Op::Freeze) => pending.push(operands[0]),
            _ => pending.push(function.restated(value)),
        }
    }
    found
}
