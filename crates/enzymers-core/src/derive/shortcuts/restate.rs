//! Brings out the test `x == 0` where the program only tests what follows from it: that `sign(x)` is zero, or that `log(x)` or a
//! quotient by `x` is not finite. Where the logarithm is out of sight, a test for any infinity becomes one for `-Inf`.
//!
//! The rewrite keeps every value. Its first term is an exact test that the rest of this pass can work with, and its second has
//! no derivative:
//!
//! ```text
//! l = log x                         l = log x;  t = fcmp.oeq l, -Inf
//! c = fcmp.oeq l, -Inf      =>      c = (t and x == 0) or (t and cut(x) != 0)
//! ```

use super::{is_piecewise_constant, is_scalar_float};
use crate::{
    analysis::is_bit_cast,
    ir::{Builder, Function, InstData, Marker, Math, Meaning, Op, Program, Value},
    llvm::{FloatPredicate::*, IntPredicate::*, Module, Opcode::*},
};

/// How many operations are followed back from a tested float, and how many zeros one test may stand for.
const DEEPEST: usize = 6;
const MOST_ZEROS: usize = 4;

/// Whether `-Inf` may stand for the logarithm of a zero, which an exponential turns back. It is then an exact value like any
/// other, as in `a == -Inf ? b : logaddexp(a, b)`.
pub fn has_log_domain(program: &Program) -> bool {
    program.values().any(|function| {
        function.all_insts().any(|inst| matches!(Math::of_op(&function[inst].op), Some(Math::Exp | Math::Expm1)))
    })
}

pub fn restate_tests(function: &mut Function, module: &Module, has_log_domain: bool) {
    let implied = |function: &Function, data: &InstData| Implied::by(function, data, has_log_domain);
    if function.all_insts().all(|inst| implied(function, &function[inst]).is_none()) {
        return;
    }
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let data = builder[inst].clone();
        let Implied { floats, number, is_negated } = implied(builder, &data)?;
        let outcome = builder.value(data.op.clone(), &data.args, builder.ty(data.result()));
        let negated =
            |builder: &mut Builder, truth| if is_negated { builder.with_constant(LLVMXor, truth, 1) } else { truth };
        let holds = negated(builder, outcome);
        let (mut matches, mut elsewhere) = (Vec::new(), holds);
        for float in floats {
            let (plain, number) = (builder.cut(float), builder.float(builder.ty(float), number));
            matches.push(builder.compare_floats(LLVMRealOEQ, float, number));
            let differs = builder.compare_floats(LLVMRealUNE, plain, number);
            elsewhere = builder.binary(LLVMAnd, elsewhere, differs);
        }
        let has_match = matches.into_iter().reduce(|either, other| builder.binary(LLVMOr, either, other))?;
        let at_match = builder.binary(LLVMAnd, holds, has_match);
        let restated = builder.binary(LLVMOr, at_match, elsewhere);
        Some([negated(builder, restated)].into_iter().collect())
    });
}

/// The tests `float == number` that decide a comparison.
struct Implied {
    floats: Vec<Value>,
    number: f64,
    /// Whether they make it false.
    is_negated: bool,
}

impl Implied {
    fn by(function: &Function, test: &InstData, has_log_domain: bool) -> Option<Self> {
        let is_negated = match test.op {
            Op::CompareFloats(LLVMRealOEQ | LLVMRealUEQ | LLVMRealUNO, _) | Op::CompareInts(LLVMIntEQ) => false,
            Op::CompareFloats(LLVMRealONE | LLVMRealUNE | LLVMRealORD, _) | Op::CompareInts(LLVMIntNE) => true,
            Op::CompareFloats(LLVMRealOGT | LLVMRealOLT, _) if is_infinite(function, test.args[1]) => true,
            Op::CompareFloats(LLVMRealULE | LLVMRealUGE, _) if is_infinite(function, test.args[1]) => false,
            _ => return None,
        };
        let (left, mut floats, mut poles) = (test.args[0], Vec::new(), Vec::new());
        let unbounded = tested_for_infinity(function, test);
        match (unbounded, &test.op) {
            (Some(float), _) => find_poles(function, float, DEEPEST, &mut poles),
            (_, Op::CompareInts(_)) => return None,
            (_, Op::CompareFloats(LLVMRealUNO | LLVMRealORD, _)) => find_poles(function, left, DEEPEST, &mut poles),
            _ if is_zero(function, test.args[1]) => floats.extend(signed_float(function, left)),
            // A variable may be `-Inf`, as in `==(-Inf)`. Equal quotients are too common to be suspected of that.
            _ if function.as_constant(test.args[1]).is_none() => {
                test.args.iter().for_each(|&operand| find_poles(function, operand, DEEPEST, &mut poles));
                poles.retain(|pole| pole.0 != Math::Divide);
            }
            _ => {}
        }
        let may_vary = |&float: &Value| is_scalar_float(function, float) && !is_piecewise_constant(function, float);
        floats.extend(poles.into_iter().map(|pole| pole.1));
        floats.retain(may_vary);
        floats.sort();
        floats.dedup();
        if (1..=MOST_ZEROS).contains(&floats.len()) {
            return Some(Self { floats, number: 0.0, is_negated });
        }
        let is_explicit = matches!(test.op, Op::CompareFloats(LLVMRealOEQ | LLVMRealUNE, _)) && unbounded == Some(left);
        let logarithm = unbounded.filter(|float| has_log_domain && !is_explicit && may_vary(float))?;
        Some(Self { floats: vec![logarithm], number: f64::NEG_INFINITY, is_negated })
    }
}

/// The float that a comparison tests for an infinity. Julia's `isinf` compares the bits of its magnitude, and `isfinite` tests
/// `x - x` for NaN.
fn tested_for_infinity(function: &Function, test: &InstData) -> Option<Value> {
    let made_by = |value: Value, math: Math| function.definition(value).filter(|it| Math::of_op(&it.op) == Some(math));
    let compared = match test.op {
        Op::CompareInts(_) => {
            let infinities = [f64::INFINITY.to_bits() as i64, f32::INFINITY.to_bits().into()];
            function.as_int(test.args[1]).filter(|bits| infinities.contains(bits))?;
            function.definition(test.args[0]).filter(|data| is_bit_cast(data))?.args[0]
        }
        Op::CompareFloats(LLVMRealUNO | LLVMRealORD, _) => {
            made_by(test.args[0], Math::Subtract).filter(|data| data.args[0] == data.args[1])?.args[0]
        }
        _ => is_infinite(function, test.args[1]).then_some(test.args[0])?,
    };
    let float = made_by(compared, Math::Abs).map_or(compared, |magnitude| magnitude.args[0]);
    // An infinity that has been unpacked is `graft(packed, packed / t)`, and its parts are computed from the packed float.
    let graft = function.definition(float).filter(|data| data.op.meaning() == Some(&Meaning::Marker(Marker::Graft)));
    let is_unpacked =
        |graft: &&InstData| made_by(graft.args[1], Math::Divide).is_some_and(|it| it.args[0] == graft.args[0]);
    Some(graft.filter(is_unpacked).map_or(float, |graft| graft.args[0]))
}

pub fn is_minus_infinity(function: &Function, value: Value) -> bool {
    function.as_constant(value).and_then(|constant| constant.as_float()) == Some(f64::NEG_INFINITY)
}

fn is_infinite(function: &Function, value: Value) -> bool {
    function.as_constant(value).and_then(|constant| constant.as_float()).is_some_and(f64::is_infinite)
}

fn is_zero(function: &Function, value: Value) -> bool {
    function.as_constant(value).is_some_and(|constant| constant.is_zero())
}

/// Adds the functions that make `value` infinite or NaN where an operand is zero, each with that operand.
fn find_poles(function: &Function, value: Value, depth: usize, poles: &mut Vec<(Math, Value)>) {
    use Math::*;
    let Some(data) = function.definition(value).filter(|_| depth > 0) else { return };
    let operands = Math::operands(function, data);
    let (passed_on, pole) = match Math::of_op(&data.op) {
        Some(Add | Subtract | Multiply | MultiplyAdd | Negate | Abs) => (operands, None),
        Some(Divide) => (&operands[..1], Some((Divide, operands[1]))),
        Some(math @ (Log | Log2 | Log10)) => (&[][..], Some((math, operands[0]))),
        _ if data.op.meaning() == Some(&Meaning::Marker(Marker::Graft)) => (&data.args[..1], None),
        _ => return,
    };
    poles.extend(pole);
    passed_on.iter().for_each(|&operand| find_poles(function, operand, depth - 1, poles));
}

/// `x`, if a value is a piecewise constant that gives `x` itself where that is zero, as `sign(x)` does.
fn signed_float(function: &Function, value: Value) -> Option<Value> {
    let cut = function.definition(value).filter(|data| data.op.meaning() == Some(&Meaning::Marker(Marker::Cut)))?;
    let choice = function.definition(cut.args[0]).filter(|data| matches!(data.op, Op::Select(_)))?;
    let test = function.definition(choice.args[0]).filter(|data| matches!(data.op, Op::CompareFloats(..)))?;
    (is_zero(function, test.args[1]) && choice.args[1..].contains(&test.args[0])).then_some(test.args[0])
}
