//! Rewrites one function according to its plan: unpacks the infinities that arrive, packs those that leave, and
//! corrects the absorbers.
//!
//! With `u` for the zero that an infinite `v` stands for:
//!
//! ```text
//! store v, p        =>      store graft(v, select(is infinite, u, v)), p
//! w = load p        =>      packed = load p
//!                           w = graft(packed, packed / select(is infinite, 0, 1))
//! ```
//!
//! So `w` has an infinite derivative again for all that does not absorb it, and its parts take `t` from `packed`.
//! If nothing would see that derivative, `w` is just `packed`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Growth, Plan, last_operand,
    parts::{Splitter, cut, equals, is_infinite, with_sign},
};
use crate::{
    derive::shortcuts::graft_in_place,
    ir::{Builder, Cfg, Function, Inst, Marker, Math, Meaning, Op, Value},
    llvm::Opcode::*,
};

pub fn apply(builder: &mut Builder, plan: &Plan, is_nested: bool) {
    if plan.carriers.is_empty() && plan.unpacked.is_empty() && plan.packed.is_empty() {
        return;
    }
    let arrivals = unpack_all(builder, plan);
    let (source, (phis, pending)) = (builder.function.clone(), Default::default());
    let mut splitter = Splitter { source: &source, plan, arrivals: &arrivals, is_nested, phis, pending };
    let blocks: Vec<_> = Cfg::new(&source).returning_blocks().collect();
    for block in blocks {
        builder.refill(block, |builder, inst| {
            builder.origin = builder[inst].origin;
            for (&(_, position), &growth) in plan.packed.range((inst, 0)..(inst, usize::MAX)) {
                let value = builder[inst].args[position];
                builder.function[inst].args[position] = pack(builder, &mut splitter, value, growth);
            }
            builder.place(inst);
            if let Some(growth) = Growth::absorbed_by(&source[inst]) {
                absorb(builder, &mut splitter, inst, growth);
            }
        });
    }
    splitter.connect_phis(builder);
}

/// The floats whose derivative may be seen where they are infinite, since not all their users pack or absorb them.
fn find_seen(function: &Function, plan: &Plan, growth: Growth) -> FxHashSet<Value> {
    let (mut seen, mut pending) = (FxHashSet::default(), Vec::new());
    let is_carrier = |value: &Value| plan.carriers.contains(&(*value, growth));
    for inst in function.all_insts() {
        let data = &function[inst];
        let is_blind = matches!(data.op, Op::CompareFloats(..))
            || data.op.meaning() == Some(&Meaning::Marker(Marker::Cut))
            || growth == Growth::Logarithmic && Math::of_op(&data.op) == Some(Math::Maximum);
        let passes_on = data.op.defined_callee().is_none() && data.results.iter().any(is_carrier);
        for (position, &arg) in data.args.iter().enumerate().filter(|_| !is_blind && !passes_on) {
            let is_absorbed = position == data.args.len() - 1 && Growth::absorbed_by(data) == Some(growth);
            pending.extend((!is_absorbed && plan.packed.get(&(inst, position)) != Some(&growth)).then_some(arg));
        }
    }
    while let Some(value) = pending.pop() {
        if seen.insert(value) && is_carrier(&value) && !plan.unpacked.contains_key(&value) {
            pending.extend(function.definition(value).into_iter().flat_map(|data| data.args.clone()));
        }
    }
    seen
}

/// Gives the float that arrives packed for each of those that the program now uses in its place.
fn unpack_all(builder: &mut Builder, plan: &Plan) -> FxHashMap<Value, (Value, Growth)> {
    let (old_insts, mut replacements, mut arrivals) = (builder.insts.len(), FxHashMap::default(), FxHashMap::default());
    let seen = Growth::ALL.map(|growth| find_seen(builder, plan, growth));
    for (&packed, &growth) in &plan.unpacked {
        if !seen[growth as usize].contains(&packed) {
            arrivals.insert(packed, (packed, growth));
            continue;
        }
        let (block, own, ty) = (builder.block_of(packed), builder.defining_inst(packed), builder.ty(packed));
        let is_slot = |inst: &&Inst| matches!(builder[**inst].op, Op::Alloca { .. });
        let position = match builder.blocks[block].iter().position(|&inst| Some(inst) == own) {
            Some(position) => position + 1,
            None => builder.blocks[block].iter().take_while(is_slot).count(),
        };
        let rest = builder.function.blocks[block].split_off(position);
        (builder.block, builder.origin) = (block, own.and_then(|inst| builder[inst].origin));
        let zero = if growth == Growth::Logarithmic { with_sign(builder, 0.0, packed) } else { builder.zero(ty) };
        let (is_pole, zero, one) = (is_infinite(builder, packed), builder.negate(zero), builder.float(ty, 1.0));
        let divisor = builder.select(is_pole, zero, one);
        let surrogate = builder.binary(LLVMFDiv, packed, divisor);
        let plain = builder.marker(Marker::Graft, ty, &[packed, surrogate])[0];
        builder.function.blocks[block].extend(rest);
        replacements.insert(packed, plain);
        arrivals.insert(plain, (packed, growth));
    }
    for arg in builder.function.insts.values_mut().take(old_insts).flat_map(|data| &mut data.args) {
        *arg = *replacements.get(arg).unwrap_or(arg);
    }
    arrivals
}

fn pack(builder: &mut Builder, splitter: &mut Splitter, value: Value, growth: Growth) -> Value {
    if let Some(&(packed, _)) = splitter.arrivals.get(&value).filter(|arrival| arrival.1 == growth) {
        return packed;
    }
    // An infinity of another kind stands for a zero that has no slope.
    let zero = match splitter.plan.carriers.contains(&(value, growth)) {
        true => vanishing(builder, splitter, value, growth, None),
        false => builder.zero(builder.ty(value)),
    };
    let is_pole = is_infinite(builder, value);
    let surrogate = builder.select(is_pole, zero, value);
    builder.marker(Marker::Graft, builder.ty(value), &[value, surrogate])[0]
}

fn absorb(builder: &mut Builder, splitter: &mut Splitter, inst: Inst, growth: Growth) {
    let data = &splitter.source[inst];
    let (operand, ty) = (last_operand(data), builder.ty(data.result()));
    let is_unpacked = splitter.arrivals.get(&operand).is_some_and(|arrival| arrival.1 == growth);
    if !is_unpacked && !splitter.plan.carriers.contains(&(operand, growth)) {
        return;
    }
    let factor = match Math::of_op(&data.op) {
        Some(Math::Divide) => splitter.coefficient(builder, Math::operands(splitter.source, data)[0]),
        Some(Math::Atan) => builder.float(ty, -1.0),
        _ => builder.float(ty, 1.0),
    };
    let term = vanishing(builder, splitter, operand, growth, Some(factor));
    graft_in_place(builder, inst, term);
}

/// The zero that `value` stands for at a pole, which is `exp(-abs(value))` or `1 / value`. Elsewhere it has no slope.
/// An absorber gives a `factor` for it, and does not absorb the `+Inf` of a logarithm.
fn vanishing(
    builder: &mut Builder,
    splitter: &mut Splitter,
    value: Value,
    growth: Growth,
    factor: Option<Value>,
) -> Value {
    let (ty, parts) = (builder.ty(value), splitter.split(builder, value, growth));
    let (zero, one) = (builder.zero(ty), builder.float(ty, 1.0));
    let [k, a, t, n] = [parts.k, parts.a, parts.t, parts.n].map(|part| part.unwrap_or(zero));
    let slope = if growth == Growth::Reciprocal {
        // This stays in line, so that a loop can still be vectorised.
        let bend = if splitter.is_nested { builder.binary(LLVMFMul, k, t) } else { builder.float(ty, -0.0) };
        let divisor = builder.binary(LLVMFAdd, a, bend);
        let slope = builder.binary(LLVMFDiv, factor.unwrap_or(one), divisor);
        let is_alone = equals(builder, n, 1.0);
        if_finite(builder, is_alone, k, slope)
    } else {
        let (is_pole, mut edges) = (is_infinite(builder, value), [(builder.block, zero); 2]);
        builder.when(is_pole, |builder| {
            let parts = splitter.split(builder, value, growth);
            let [k, a, n] = [parts.k, parts.a, parts.n].map(|part| part.unwrap_or(zero));
            let order = if factor.is_some() { a } else { builder.binary(LLVMFMul, a, a) };
            let (is_alone, is_linear) = (equals(builder, n, 1.0), equals(builder, order, 1.0));
            let (applies, exponent) = (builder.binary(LLVMAnd, is_alone, is_linear), builder.binary(LLVMFMul, a, k));
            let exponent = builder.cast(LLVMFPExt, exponent, builder.context().double());
            let power = builder.intrinsic("llvm.exp", &[builder.ty(exponent)], &[exponent])[0];
            let slope = builder.cast(LLVMFPTrunc, power, ty);
            edges[1] = (builder.block, if_finite(builder, applies, k, slope));
        });
        builder.phi(ty, &edges)
    };
    let product = builder.binary(LLVMFMul, t, slope);
    if growth == Growth::Reciprocal {
        return product;
    }
    // Beside an infinity of another kind the tangent of `t` may be NaN, which a zero slope would not remove.
    let slope = cut(builder, slope);
    let is_flat = equals(builder, slope, 0.0);
    builder.select(is_flat, zero, product)
}

/// `slope` where it `applies`, and zero elsewhere. `k` is not finite if an infinity of another kind has joined the
/// pole.
fn if_finite(builder: &mut Builder, applies: Value, k: Value, slope: Value) -> Value {
    let [k, constant] = [k, slope].map(|value| cut(builder, value));
    let sum = builder.binary(LLVMFAdd, k, constant);
    let difference = builder.binary(LLVMFSub, sum, sum);
    let (is_finite, zero) = (equals(builder, difference, 0.0), builder.zero(builder.ty(slope)));
    let applies = builder.binary(LLVMAnd, applies, is_finite);
    builder.select(applies, slope, zero)
}
