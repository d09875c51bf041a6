//! Brings out the test `x == 0` where the program only tests what follows from it: that `sign(x)` is zero, or that `log(x)` or a
//! quotient by `x` is not finite.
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
    ir::{Builder, Function, InstData, Marker, Math, Meaning, Op, Value},
    llvm::{FloatPredicate::*, IntPredicate::*, Module, Opcode::*},
};

/// How many operations are followed back from a tested float, and how many zeros one test may stand for.
const DEEPEST: usize = 6;
const MOST_ZEROS: usize = 4;

pub fn restate_tests(function: &mut Function, module: &Module) {
    if function.all_insts().all(|inst| implied_zeros(function, &function[inst]).is_none()) {
        return;
    }
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let data = builder[inst].clone();
        let (zeros, is_negated) = implied_zeros(builder, &data)?;
        let outcome = builder.value(data.op.clone(), &data.args, builder.ty(data.result()));
        let negated =
            |builder: &mut Builder, truth| if is_negated { builder.with_constant(LLVMXor, truth, 1) } else { truth };
        let holds = negated(builder, outcome);
        let tests: Vec<Value> = zeros.iter().map(|&float| builder.is_zero(float)).collect();
        let has_zero = tests.into_iter().reduce(|either, other| builder.binary(LLVMOr, either, other))?;
        let (at_zero, mut elsewhere) = (builder.binary(LLVMAnd, holds, has_zero), holds);
        for float in zeros {
            let (plain, zero) = (builder.cut(float), builder.zero(builder.ty(float)));
            let differs = builder.compare_floats(LLVMRealUNE, plain, zero);
            elsewhere = builder.binary(LLVMAnd, elsewhere, differs);
        }
        let restated = builder.binary(LLVMOr, at_zero, elsewhere);
        Some([negated(builder, restated)].into_iter().collect())
    });
}

/// The floats whose zeros decide a comparison, and whether they make it false.
fn implied_zeros(function: &Function, test: &InstData) -> Option<(Vec<Value>, bool)> {
    let is_negated = match test.op {
        Op::CompareFloats(LLVMRealOEQ | LLVMRealUEQ | LLVMRealUNO, _) | Op::CompareInts(LLVMIntEQ) => false,
        Op::CompareFloats(LLVMRealONE | LLVMRealUNE | LLVMRealORD, _) | Op::CompareInts(LLVMIntNE) => true,
        // As in `l > -Inf`.
        Op::CompareFloats(LLVMRealOGT | LLVMRealOLT, _) if is_infinite(function, test.args[1]) => true,
        _ => return None,
    };
    let (left, mut zeros, mut poles) = (test.args[0], Vec::new(), Vec::new());
    match test.op {
        // Julia's `isinf` compares the bits of a magnitude.
        Op::CompareInts(_) => {
            let float = function.definition(left).filter(|data| is_bit_cast(data))?.args[0];
            let infinities = [f64::INFINITY.to_bits() as i64, f32::INFINITY.to_bits().into()];
            (function.as_int(test.args[1]).is_some_and(|bits| infinities.contains(&bits))).then_some(())?;
            find_poles(function, float, DEEPEST, &mut poles);
        }
        Op::CompareFloats(LLVMRealUNO | LLVMRealORD, _) => find_poles(function, left, DEEPEST, &mut poles),
        _ if is_infinite(function, test.args[1]) => find_poles(function, left, DEEPEST, &mut poles),
        _ if is_zero(function, test.args[1]) => zeros.extend(signed_float(function, left)),
        // A variable may be `-Inf`, as in `==(-Inf)`. Equal quotients are too common to be suspected of that.
        _ if function.as_constant(test.args[1]).is_none() => {
            test.args.iter().for_each(|&operand| find_poles(function, operand, DEEPEST, &mut poles));
            poles.retain(|pole| pole.0 != Math::Divide);
        }
        _ => {}
    }
    zeros.extend(poles.into_iter().map(|pole| pole.1));
    zeros.sort();
    zeros.dedup();
    zeros.retain(|&float| is_scalar_float(function, float) && !is_piecewise_constant(function, float));
    (1..=MOST_ZEROS).contains(&zeros.len()).then_some((zeros, is_negated))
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
