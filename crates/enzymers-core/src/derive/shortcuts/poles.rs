//! Restores the derivative at a removable singularity that the program passes by the arithmetic of infinities.
//!
//! At `b = 0` the divisor of `c / (k + m / b)` is infinite and the quotient is zero. The table of slopes gives that no
//! derivative, which is right for an overflow. But this function is `c * t / (1 + k * t)` with `t = b / m`, as in a
//! harmonic mean or a saturation curve, and is smooth there. So where `b` is zero it takes the derivative of
//! `c * t * (1 - k * t)`, which is the same to second order:
//!
//! ```text
//! q = fdiv c, (k + m / b)      =>      q0 = fdiv c, (k + m / b)
//!                                      q  = graft(q0, q0 + select(b == 0, c * t * (1 - k * t), 0))
//! ```

use super::{graft_in_place, is_scalar_float};
use crate::{
    ir::{Builder, Function, Inst, InstData, Op, Value},
    llvm::Opcode::*,
};

/// The most operations between the two divisions.
const LONGEST_PATH: usize = 4;

#[derive(Clone)]
pub struct Pole {
    quotient: Inst,
    /// The operations from the quotient's divisor down to `m / b`, each with the operand that leads on.
    path: Vec<(Inst, usize)>,
    numerator: Value,
    pub divisor: Value,
}

fn is_division(function: &Function, data: &InstData) -> bool {
    matches!(data.op, Op::Binary(LLVMFDiv, _)) && is_scalar_float(function, data.result())
}

pub fn find_poles(function: &Function) -> Vec<Pole> {
    let mut poles = Vec::new();
    for quotient in function.all_insts().filter(|&inst| is_division(function, &function[inst])) {
        let mut pending = vec![(function[quotient].args[1], Vec::new())];
        while let Some((value, path)) = pending.pop() {
            let Some(inst) = function.defining_inst(value) else { continue };
            match (&function[inst].op, &function[inst].args[..]) {
                (Op::Binary(LLVMFDiv, _), &[numerator, divisor]) => {
                    poles.push(Pole { quotient, path, numerator, divisor })
                }
                (Op::Binary(LLVMFAdd | LLVMFSub | LLVMFMul, _), &[left, right])
                    if left != right && path.len() < LONGEST_PATH =>
                {
                    pending.extend(
                        [(0, left), (1, right)].map(|(at, operand)| (operand, [&path[..], &[(inst, at)]].concat())),
                    );
                }
                _ => {}
            }
        }
    }
    poles.retain(|pole| function.as_constant(pole.divisor).is_none());
    poles
}

/// `poles` has those of each quotient next to each other.
pub fn correct_poles(builder: &mut Builder, poles: &[Pole]) {
    for group in poles.chunk_by(|one, other| one.quotient == other.quotient) {
        let (quotient, block) = (group[0].quotient, builder[group[0].quotient].block);
        let position =
            builder.blocks[block].iter().rposition(|&inst| inst == quotient).expect("an instruction in its block");
        let rest = builder.function.blocks[block].split_off(position + 1);
        (builder.block, builder.origin) = (block, builder[quotient].origin);
        let terms: Vec<Value> = group.iter().map(|pole| near_pole(builder, pole)).collect();
        let sum = terms.into_iter().reduce(|sum, term| builder.binary(LLVMFAdd, sum, term)).expect("a pole");
        graft_in_place(builder, quotient, sum);
        builder.function.blocks[block].extend(rest);
    }
}

/// A zero that has the quotient's slope at the pole, and none elsewhere.
fn near_pole(builder: &mut Builder, pole: &Pole) -> Value {
    let ty = builder.ty(pole.divisor);
    let (zero, one) = (builder.zero(ty), builder.float(ty, 1.0));
    let (mut k, mut m) = (zero, pole.numerator);
    for &(inst, at) in pole.path.iter().rev() {
        let (Op::Binary(opcode, _), other) = (builder[inst].op.clone(), builder[inst].args[1 - at]) else {
            unreachable!("a path has only sums and products")
        };
        k = if at == 0 { builder.binary(opcode, k, other) } else { builder.binary(opcode, other, k) };
        m = match opcode {
            LLVMFMul => builder.binary(LLVMFMul, m, other),
            LLVMFSub if at == 1 => builder.negate(m),
            _ => m,
        };
    }
    let t = builder.binary(LLVMFDiv, pole.divisor, m);
    let (scaled, bend) = (builder.binary(LLVMFMul, builder[pole.quotient].args[0], t), builder.binary(LLVMFMul, k, t));
    let factor = builder.binary(LLVMFSub, one, bend);
    let term = builder.binary(LLVMFMul, scaled, factor);
    // The term is NaN where two poles meet, and there the function has no slope.
    let (is_pole, has_value) = (builder.is_zero(pole.divisor), builder.is_zero(term));
    let applies = builder.binary(LLVMAnd, is_pole, has_value);
    builder.select(applies, term, zero)
}
