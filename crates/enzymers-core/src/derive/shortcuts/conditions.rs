//! Finds the comparisons that single out one exact value, and the branch conditions that are made of them by logical
//! operations.
//!
//! A condition such as `w == 0 || skip` may take the shortcut for another reason too. So [`Condition::is_exact`]
//! evaluates it a second time, as if no operands were quite equal, and a correction applies only if that changes the
//! outcome.
//!
//! In `a == 0 && b != 0` the two tests lead to opposite sides, so either side may be the shortcut. Such a value is two
//! conditions, and the second is corrected in a pass of its own, with the [opposed](ExactTests::opposed) tests.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    is_scalar_float,
    magnitudes::{Divisors, Survey},
    matches::match_count,
    restate::is_minus_infinity,
    solve::{Solution, solve},
};
use crate::{
    analysis::{Differences, Tests},
    ir::{AliasClass, Block, Builder, Cfg, Function, FunctionId, InstData, Math, Op, Program, Value},
    llvm::{FloatPredicate::*, Opcode::*},
};

/// The depth to which `and`, `or` and `not` are followed.
const DEEPEST: usize = 6;

/// A comparison whose outcome for equal operands leads to a shortcut.
#[derive(Clone, Copy)]
pub struct ExactTest {
    result: Value,
    pub operands: [Value; 2],
    /// The outcome that leads to the general side.
    general: bool,
    is_ordering: bool,
    /// The operand to pin, if the other is a constant or is used for nothing but tests.
    preferred: Option<Value>,
    /// Whether the first operand is a magnitude that is to get a witness.
    needs_witness: bool,
    /// For the floats that the test singles out and that cannot be pinned, their [witness](super::witnesses).
    pub witness: Option<Value>,
    /// Whether it stands for the [matches](super::matches) of tests elsewhere.
    pub is_remote: bool,
    /// Whether those may have led to either outcome.
    is_two_sided: bool,
}

#[derive(Clone, Default)]
pub struct ExactTests {
    by_result: FxHashMap<Value, ExactTest>,
    /// If these give the second condition of each value: how many values have one. The later ones belong to corrections.
    opposed: Option<usize>,
}

impl ExactTests {
    /// These are `==`, `!=`, `abs(x) > 0` and `norm(x) > 0`.
    ///
    /// In `x > 0 ? f(x) : x < 0 ? g(x) : 0` two orderings single out one value too,
    /// because they put it on different sides. The one that counts it as negative is then taken for the test.
    pub fn find(program: &Program, id: FunctionId, divisors: &mut Divisors, has_log_domain: bool) -> Self {
        let function = &program[id];
        if !function.all_insts().any(|inst| matches!(function[inst].op, Op::CompareFloats(..))) {
            return Self::default();
        }
        let cfg = Cfg::new(function);
        let differences = Differences::find(function, &cfg);
        let orderings = Tests::find(function, &cfg, &differences);
        let is_contradicted = |data: &InstData| {
            differences.ordered_by(data).is_some_and(|(difference, as_positive)| {
                !as_positive && orderings.get(&difference).is_some_and(|tests| tests.as_positive)
            })
        };
        let mut survey = |data: &InstData| {
            let is_of_zero = function.as_constant(data.args[1]).is_some_and(|constant| constant.is_zero());
            let survey = is_of_zero.then(|| Survey::of(program, id, &data.args[..1]))?;
            (survey.has_components && survey.has_several && !divisors.of(program, id).contains(&data.args[0]))
                .then_some(survey)
        };
        let mut test = |data: &InstData| {
            let Op::CompareFloats(predicate, _) = data.op else { return None };
            let magnitude = survey(data);
            let is_equality = matches!(predicate, LLVMRealOEQ | LLVMRealUEQ | LLVMRealONE | LLVMRealUNE)
                || matches!(predicate, LLVMRealOGT | LLVMRealUGT | LLVMRealOLE | LLVMRealULE)
                    && (magnitude.is_some() || is_magnitude_test(function, data));
            let general =
                !matches!(predicate, LLVMRealOEQ | LLVMRealUEQ | LLVMRealOGE | LLVMRealUGE | LLVMRealOLE | LLVMRealULE);
            let (result, operands) = (data.result(), [data.args[0], data.args[1]]);
            (is_equality || is_contradicted(data)).then_some(ExactTest {
                result,
                operands,
                general,
                is_ordering: !is_equality,
                preferred: None,
                needs_witness: is_equality && magnitude.is_some_and(|survey| survey.has_hidden),
                witness: None,
                is_remote: false,
                is_two_sided: false,
            })
        };
        // Leave out tests for NaN and for infinities, where there is no derivative to restore, but for that of `log(0)`.
        let is_proper = |test: &ExactTest| {
            let [left, right] = test.operands;
            let is_of_logarithm =
                has_log_domain && is_minus_infinity(function, right) && function.as_constant(left).is_none();
            is_scalar_float(function, left) && (is_of_logarithm || differences.between(left, Some(right)).is_some())
        };
        let tests = cfg.returning_insts(function).filter_map(|inst| test(&function[inst])).filter(is_proper);
        Self { by_result: tests.map(|test| (test.result, test)).collect(), opposed: None }
    }

    pub fn is_empty(&self) -> bool {
        self.by_result.is_empty()
    }

    /// Drops the tests of constants, and chooses what to pin where only one operand matters to the sides.
    ///
    /// `x == k ? 1 : exp(x)` is smooth for a `k` that stays zero. Pinning `k` would change neither side.
    pub fn retain_active(&mut self, function: &Function, is_active: impl Fn(Value) -> bool) {
        self.by_result.retain(|_, test| test.operands.into_iter().any(&is_active));
        let all = function.all_insts().map(|inst| &function[inst]).filter(|_| !self.by_result.is_empty());
        let used: FxHashSet<Value> =
            all.filter(|data| !matches!(data.op, Op::CompareFloats(..))).flat_map(|data| data.args.clone()).collect();
        // A broadcast loads an element once for each use.
        let may_be_used = |value: Value| {
            let is_element =
                |load: &InstData| matches!(load.op, Op::Load(access) if access.class == AliasClass::Elements);
            used.contains(&value) || function.as_load(value).is_some_and(is_element)
        };
        for test in self.by_result.values_mut() {
            let [left, right] = test.operands.map(|operand| (is_active(operand), may_be_used(operand)));
            test.preferred = (left != right).then(|| test.operands[usize::from(right > left)]);
        }
    }

    /// The magnitudes that need a witness.
    pub fn unwitnessed(&self) -> Vec<Value> {
        let mut all: Vec<_> =
            self.by_result.values().filter(|test| test.needs_witness).map(|test| test.operands[0]).collect();
        all.sort();
        all
    }

    pub fn set_witnesses(&mut self, witnesses: &FxHashMap<Value, Value>) {
        for test in self.by_result.values_mut().filter(|test| test.needs_witness) {
            test.witness = witnesses.get(&test.operands[0]).copied();
        }
    }

    /// Adds a test that stands for those of a [scan](super::scans) or a [flag](super::flags).
    pub fn add_witnessed(&mut self, result: Value, general: bool, operands: [Value; 2], witness: Value) {
        self.by_result
            .insert(result, ExactTest { witness: Some(witness), ..ExactTest::equality(result, operands, general) });
    }

    /// Adds a test for a truth value that matches elsewhere may have decided, and emits its operands. `general` is
    /// `None` if they may have decided it either way.
    pub fn add_remote(&mut self, builder: &mut Builder, result: Value, general: Option<bool>) {
        let (count, double) = (match_count(builder), builder.context().double());
        let has_none = builder.is_zero(count);
        let operands = [builder.cast(LLVMUIToFP, has_none, double), builder.zero(double)];
        let test = ExactTest::equality(result, operands, general == Some(true));
        self.by_result.insert(result, ExactTest { is_remote: true, is_two_sided: general.is_none(), ..test });
    }

    /// The tests for the second pass over a function, if any of its branches and selections has two conditions.
    pub fn opposed(&self, function: &Function) -> Option<Self> {
        let mut all = function.all_insts().map(|inst| &function[inst]);
        all.any(|data| {
            matches!(data.op, Op::Branch { .. } | Op::Select(_)) && self.conditions(function, data.args[0]).len() > 1
        })
        .then(|| Self { by_result: self.by_result.clone(), opposed: Some(function.values.len()) })
    }

    pub fn singled_out(&self, function: &Function) -> FxHashSet<Value> {
        let solutions = self.by_result.values().filter(|test| !test.is_ordering).map(|test| test.solution(function));
        solutions.map(|solution| solution.float).collect()
    }

    pub fn contains(&self, value: Value) -> bool {
        self.by_result.contains_key(&value)
    }

    /// If a block ends in a branch on any of the tests: its condition, its shortcut and its general side.
    pub fn branch(&self, function: &Function, block: Block) -> Option<(Condition, [Block; 2])> {
        let data = &function[function.terminator(block)?];
        let Op::Branch { targets: [then, otherwise], .. } = data.op else { return None };
        let condition = self.condition(function, data.args[0])?;
        let sides = if condition.general { [otherwise, then] } else { [then, otherwise] };
        Some((condition, sides))
    }

    /// The condition of a branch or a selection, if it holds any of the tests.
    pub fn condition(&self, function: &Function, value: Value) -> Option<Condition> {
        self.opposed.is_none_or(|count| value.index() < count).then_some(())?;
        self.conditions(function, value).into_iter().nth(usize::from(self.opposed.is_some()))
    }

    /// A condition for each outcome from which a test may lead away.
    pub fn conditions(&self, function: &Function, value: Value) -> Vec<Condition> {
        let (mut found, mut pending) = (Vec::<Condition>::new(), vec![(value, true, 0)]);
        while let Some((part, agrees, depth)) = pending.pop() {
            if let Some(&test) = self.by_result.get(&part).filter(|test| !test.is_ordering || depth == 0) {
                let other = test.is_two_sided.then_some(ExactTest { general: !test.general, ..test });
                for test in [test].into_iter().chain(other) {
                    let general = test.general == agrees;
                    match found.iter_mut().find(|condition| condition.general == general) {
                        Some(condition) if condition.tests.iter().any(|other| other.result == part) => {}
                        Some(condition) => condition.tests.push(test),
                        None => found.push(Condition { value, tests: vec![test], general }),
                    }
                }
            } else if depth < DEEPEST {
                pending.extend(parts(function, part).into_iter().map(|(part, same)| (part, same == agrees, depth + 1)));
            }
        }
        found
    }
}

/// Whether a comparison is of zero with what cannot be negative.
fn is_magnitude_test(function: &Function, data: &InstData) -> bool {
    let is_magnitude = |data: &InstData| match Math::of_op(&data.op) {
        Some(Math::Multiply) => data.args[0] == data.args[1],
        math => math == Some(Math::Abs),
    };
    function.as_constant(data.args[1]).is_some_and(|constant| constant.is_zero())
        && function.definition(data.args[0]).is_some_and(is_magnitude)
}

/// The operands of a logical operation, each with whether the result rises with it. One that may do either comes twice.
pub fn parts(function: &Function, value: Value) -> Vec<(Value, bool)> {
    let Some(data) = function.definition(value).filter(|_| function.ty(value).int_width() == Some(1)) else {
        return Vec::new();
    };
    let truth = |value: Value| function.as_int(value).map(|bit| bit != 0);
    match (&data.op, &data.args[..]) {
        (Op::Binary(LLVMAnd | LLVMOr, _), &[left, right]) => vec![(left, true), (right, true)],
        (Op::Binary(LLVMXor, _), &[left, right]) if truth(right) == Some(true) => vec![(left, false)],
        (Op::Binary(LLVMXor, _), &[left, right]) => vec![(left, false), (left, true), (right, false), (right, true)],
        (Op::Freeze, &[only]) => vec![(only, true)],
        (Op::Select(_), &[choice, then, otherwise]) => match (truth(then), truth(otherwise)) {
            (Some(rises), _) => vec![(choice, rises), (otherwise, true)],
            (_, Some(falls)) => vec![(choice, !falls), (then, true)],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The truth values that a condition is made of by logical operations.
pub fn leaves(function: &Function, condition: Value) -> Vec<Value> {
    let (mut found, mut pending) = (Vec::new(), vec![(condition, 0)]);
    while let Some((part, depth)) = pending.pop() {
        let inner = if depth < DEEPEST { parts(function, part) } else { Vec::new() };
        found.extend(inner.is_empty().then_some(part));
        pending.extend(inner.into_iter().map(|entry| (entry.0, depth + 1)));
    }
    found
}

#[derive(Clone)]
pub struct Condition {
    pub value: Value,
    pub tests: Vec<ExactTest>,
    /// The outcome that leads to the general side.
    pub general: bool,
}

impl Condition {
    /// Whether the shortcut is taken only because operands are equal.
    pub fn is_exact(&self, builder: &mut Builder) -> Value {
        let nearby = self.nearby(builder, self.value, 0);
        let (is_true, is_false) = if self.general { (nearby, self.value) } else { (self.value, nearby) };
        let negated = builder.with_constant(LLVMXor, is_false, 1);
        builder.binary(LLVMAnd, is_true, negated)
    }

    /// What a part of the condition would be if no operands were quite equal.
    fn nearby(&self, builder: &mut Builder, part: Value, depth: usize) -> Value {
        if let Some(test) = self.tests.iter().find(|test| test.result == part) {
            let is_equal = test.holds(builder);
            let general = builder.int(builder.ty(part), test.general.into());
            return builder.select(is_equal, general, part);
        }
        let Some(data) = builder.definition(part).filter(|_| depth < DEEPEST && !parts(builder, part).is_empty())
        else {
            return part;
        };
        let (op, args) = (data.op.clone(), data.args.clone());
        let args: Vec<Value> = args.into_iter().map(|arg| self.nearby(builder, arg, depth + 1)).collect();
        builder.value(op, &args, builder.ty(part))
    }

    /// Whether nothing but the tests can lead to the shortcut.
    pub fn has_only_tests(&self, function: &Function) -> bool {
        leaves(function, self.value).into_iter().all(|leaf| self.tests.iter().any(|test| test.result == leaf))
    }

    pub fn is_of_equalities(&self) -> bool {
        self.tests.iter().all(|test| !test.is_ordering)
    }

    /// Whether it singles out floats that cannot be pinned.
    pub fn has_witness(&self) -> bool {
        self.tests.iter().any(|test| test.witness.is_some() || test.is_remote)
    }

    /// The size of the largest finite constant that is tested for.
    pub fn scale(&self, function: &Function) -> f64 {
        let operands = self.tests.iter().flat_map(|test| test.operands);
        let numbers = operands.filter_map(|operand| function.as_constant(operand)?.as_float());
        numbers.filter(|number| number.is_finite()).map(f64::abs).fold(0.0, f64::max)
    }
}

impl ExactTest {
    fn equality(result: Value, operands: [Value; 2], general: bool) -> Self {
        let (is_ordering, needs_witness, witness, is_remote, is_two_sided) = (false, false, None, false, false);
        Self {
            result,
            operands,
            general,
            is_ordering,
            preferred: None,
            needs_witness,
            witness,
            is_remote,
            is_two_sided,
        }
    }

    pub fn solution(&self, function: &Function) -> Solution {
        let mut found = solve(function, self.operands);
        if let Some(target) = found.target.filter(|&target| Some(target) == self.preferred) {
            (found.float, found.target) = (target, Some(found.float));
        }
        found
    }

    pub fn holds(&self, builder: &mut Builder) -> Value {
        builder.compare_floats(LLVMRealOEQ, self.operands[0], self.operands[1])
    }

    /// Its witness, if it has one, or zero where the test does not hold.
    pub fn witness_where_equal(&self, builder: &mut Builder) -> Option<Value> {
        let witness = self.witness?;
        let (holds, zero) = (self.holds(builder), builder.zero(builder.ty(witness)));
        Some(builder.select(holds, witness, zero))
    }
}
