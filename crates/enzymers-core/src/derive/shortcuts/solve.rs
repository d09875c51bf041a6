//! Finds the floats that a test singles out, which are those to [pin](super::pins).
//!
//! ```text
//! 2abs(x - y) == 0        x, which is pinned to y
//! sin(x) == 0             sin(x), and x
//! x * x + y * y == 0      the sum, and both x and y
//! x * y == 0              the product, and x where y is not zero, and y where x is not
//! ```

use super::magnitudes::visible_components;
use crate::{
    ir::{Function, Math, Op, Value, Values},
    llvm::Opcode::LLVMFPExt,
};

/// The most floats that one test pins.
const MOST_FLOATS: usize = 16;

#[derive(Clone)]
pub struct Solution {
    pub float: Value,
    /// What it is equal to, but for a constant. `None` if it is constant.
    pub target: Option<Value>,
    /// Whether that constant is zero.
    is_zero: bool,
    /// For a factor of a tested product: the pairs of factors of which the first must be zero, and the second must not.
    pub factors: Vec<[Value; 2]>,
}

fn variables(function: &Function, values: &[Value]) -> Values {
    values.iter().copied().filter(|&value| function.as_constant(value).is_none()).collect()
}

/// Solves a comparison for one float.
pub fn solve(function: &Function, operands: [Value; 2]) -> Solution {
    let is_zero = function.as_constant(operands[1]).is_some_and(|constant| constant.is_zero());
    isolate(function, variables(function, &operands), is_zero)
}

fn isolate(function: &Function, mut unknowns: Values, mut is_zero: bool) -> Solution {
    use Math::*;
    while let [only] = unknowns[..] {
        let Some(data) = function.definition(only) else { break };
        let inner = variables(function, Math::operands(function, data));
        unknowns = match (Math::of_op(&data.op), &inner[..]) {
            (Some(Negate | Abs | Sqrt | Add | Subtract | Multiply | Divide), [_]) | (Some(Subtract), [_, _]) => inner,
            (Some(Multiply), [left, right]) if left == right => variables(function, &[*left]),
            (Some(Divide), [numerator, _]) if is_zero => variables(function, &[*numerator]),
            (None, [_]) if matches!(data.op, Op::Cast(LLVMFPExt)) => inner,
            _ => break,
        };
        is_zero &= !matches!(Math::of_op(&data.op), Some(Add | Subtract));
    }
    // The later float may be computed from the earlier one, as in `x == round(x)`.
    unknowns.sort();
    // But other state of a loop may depend on a float that it carries, as a cached value does on its key. Nothing does on one that
    // has just been loaded.
    if let [earlier, later] = unknowns[..]
        && function.definition(earlier).is_some_and(|data| matches!(data.op, Op::Phi(_)))
        && function.as_load(later).is_some()
    {
        unknowns.reverse();
    }
    Solution { float: unknowns[0], target: unknowns.get(1).copied(), is_zero, factors: Vec::new() }
}

/// The floats further back that a solution fixes too. The sides may compute with those, and not with the float itself.
pub fn implied_by(function: &Function, first: &Solution) -> Vec<Solution> {
    let (mut all, mut next) = (vec![first.clone()], 0);
    while let Some(known) = all.get(next).filter(|_| all.len() < MOST_FLOATS).cloned() {
        next += 1;
        let Some(data) = function.definition(known.float).filter(|_| known.target.is_none()) else { continue };
        let mut add = |float: Value, is_zero: bool, pair: Option<[Value; 2]>| {
            let factors = known.factors.iter().copied().chain(pair).collect();
            all.push(Solution { factors, ..isolate(function, [float].into_iter().collect(), is_zero) });
        };
        match (Math::of_op(&data.op), &variables(function, Math::operands(function, data))[..]) {
            (Some(Math::Multiply), &[left, right]) if known.is_zero => {
                add(left, true, Some([left, right]));
                add(right, true, Some([right, left]));
            }
            (Some(math), &[only]) if data.args.last() == Some(&only) && is_never_flat(math) => add(only, false, None),
            (Some(_), _) if known.is_zero => {
                for component in variables(function, &visible_components(function, known.float).unwrap_or_default()) {
                    add(component, true, None);
                }
            }
            _ => {}
        }
    }
    all.split_off(1)
}

/// Whether a function of one float is constant on no range, so that its value fixes its operand. One that
/// underflows or saturates, as `exp` and `tanh` do, is not.
fn is_never_flat(math: Math) -> bool {
    use Math::*;
    matches!(math, Cbrt | Log | Log2 | Log10 | Log1p | Sin(_) | Cos(_) | Tan(_))
        || matches!(math, Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh)
}
