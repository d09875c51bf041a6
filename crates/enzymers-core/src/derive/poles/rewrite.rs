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
    Growth, Plan,
    inputs::may_be_one_input,
    last_operand,
    parts::{FiniteParts, Splitter, compare, equals, is_infinite, with_sign},
};
use crate::{
    derive::shortcuts::graft_in_place,
    ir::{Builder, Cfg, Function, Inst, Marker, Math, Meaning, Op, Value},
    llvm::{FloatPredicate::*, Opcode::*, Type},
};

pub fn apply(builder: &mut Builder, plan: &Plan, levels: usize) {
    if plan.carriers.is_empty() && plan.unpacked.is_empty() && plan.packed.is_empty() {
        return;
    }
    let arrivals = unpack_all(builder, plan);
    let (source, (phis, pending)) = (builder.function.clone(), Default::default());
    let mut splitter = Splitter { source: &source, plan, arrivals: &arrivals, levels, phis, pending };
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
        let plain = builder.graft(packed, surrogate);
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
        false if splitter.plan.has_lost_operands => lost_operand(builder, value, growth),
        false => builder.zero(builder.ty(value)),
    };
    let is_pole = is_infinite(builder, value);
    let surrogate = builder.select(is_pole, zero, value);
    builder.graft(value, surrogate)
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
    builder.function[inst].args[data.args.len() - 1] = builder.marker(Marker::Followed, ty, &[operand])[0];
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
    let zero = builder.zero(ty);
    let term = match growth {
        // This stays in line, so that a loop can still be vectorised.
        Growth::Reciprocal => reciprocal(builder, splitter, parts, factor, ty),
        Growth::Logarithmic => {
            let (is_pole, mut edges) = (is_infinite(builder, value), [(builder.block, zero); 2]);
            builder.when(is_pole, |builder| {
                let parts = splitter.split(builder, value, growth);
                edges[1].1 = exponential(builder, splitter, parts, factor.is_some(), ty);
                edges[1].0 = builder.block;
            });
            builder.phi(ty, &edges)
        }
    };
    let Some(k) = parts.k.filter(|_| splitter.plan.has_lost_operands) else { return term };
    let is_whole = is_finite(builder, k);
    let other_kind = builder.select(is_whole, zero, value);
    let lost = lost_operand(builder, other_kind, growth);
    builder.binary(LLVMFAdd, term, lost)
}

/// A zero, which is watched where `value` is an infinity that has come without its parts.
fn lost_operand(builder: &mut Builder, value: Value, growth: Growth) -> Value {
    let marker = if growth == Growth::Logarithmic { Marker::AbsorbLogarithm } else { Marker::Absorb };
    builder.marker(marker, builder.ty(value), &[value])[0]
}

/// `factor / (k + a / t)`, for its derivative at `t = 0`.
fn reciprocal(
    builder: &mut Builder,
    splitter: &Splitter,
    parts: FiniteParts,
    factor: Option<Value>,
    ty: Type,
) -> Value {
    let (zero, one) = (builder.zero(ty), builder.float(ty, 1.0));
    let [k, a, t, n] = [parts.k, parts.a, parts.t, parts.n].map(|part| part.unwrap_or(zero));
    let bend = if splitter.levels > 1 { builder.binary(LLVMFMul, k, t) } else { builder.float(ty, -0.0) };
    let divisor = builder.binary(LLVMFAdd, a, bend);
    let slope = builder.binary(LLVMFDiv, factor.unwrap_or(one), divisor);
    let sum = builder.binary(LLVMFAdd, k, slope);
    let conditions = [equals(builder, n, 1.0), is_finite(builder, sum)];
    let applies = all(builder, &conditions);
    let slope = builder.select(applies, slope, zero);
    let term = builder.binary(LLVMFMul, t, slope);
    if !parts.may_meet {
        return term;
    }
    let mut conditions = vec![compare(builder, n, LLVMRealOGT, 1.0), is_finite(builder, k)];
    if splitter.levels == 1 {
        // Neither a product of poles nor a sum of those of different inputs has a partial derivative to lose.
        conditions.push(compare(builder, n, LLVMRealOLT, f64::INFINITY));
        conditions.extend(parts.tags.map(|tags| may_be_one_input(builder, tags)));
    }
    let is_lost = all(builder, &conditions);
    let lost = watch(builder, Marker::WatchLoss, t, is_lost);
    builder.select(is_lost, lost, term)
}

/// `exp(k + a * log(t))`, or its reciprocal if that is packed, for its derivative at `t = 0`. It vanishes like `t` to
/// the power of its *order*. If that is not one, it is flat or vertical.
fn exponential(builder: &mut Builder, splitter: &Splitter, parts: FiniteParts, is_absorbed: bool, ty: Type) -> Value {
    let (zero, double) = (builder.zero(ty), builder.context().double());
    let [k, a, t, n] = [parts.k, parts.a, parts.t, parts.n].map(|part| part.unwrap_or(zero));
    let order = if is_absorbed { a } else { builder.magnitude(a) };
    let exponent = builder.binary(LLVMFMul, a, k);
    let wide = builder.cast(LLVMFPExt, exponent, double);
    let power = builder.intrinsic("llvm.exp", &[double], &[wide])[0];
    let slope = builder.cast(LLVMFPTrunc, power, ty);

    // `k` is not finite if an infinity of another kind has joined the pole.
    let conditions = [compare(builder, n, LLVMRealOGE, 1.0), is_finite(builder, n), is_finite(builder, k)];
    let is_pole = all(builder, &conditions);
    let conditions = [is_pole, equals(builder, n, 1.0), equals(builder, order, 1.0), is_finite(builder, slope)];
    let applies = all(builder, &conditions);
    let slope = builder.select(applies, slope, zero);
    let product = builder.binary(LLVMFMul, t, slope);
    let mut term = builder.select(applies, product, zero);

    let (others, range) = (builder.with_constant(LLVMXor, applies, 1), exponent_range(builder, ty));
    let (lowest, highest) = (1.0 - ROUNDING, splitter.levels as f64 + ROUNDING);
    let bounds = [compare(builder, order, LLVMRealOGT, lowest), compare(builder, order, LLVMRealOLT, highest)];
    let is_lost = all(builder, &[is_pole, others, bounds[0], bounds[1]]);
    let lost = watch(builder, Marker::WatchLoss, t, is_lost);
    term = builder.select(is_lost, lost, term);

    // What is packed with another order, or has underflowed, counts as flat. It is not if it is scaled back later.
    let is_unusual = |builder: &mut Builder, predicate, bound: f64| {
        let is_in_range = compare(builder, exponent, predicate, bound);
        let is_usual = all(builder, &[applies, is_in_range]);
        builder.binary(LLVMXor, is_pole, is_usual)
    };
    if !is_absorbed {
        let (condition, never) = (is_unusual(builder, LLVMRealOGT, -range), builder.zero(builder.ty(applies)));
        let watched = watch(builder, Marker::WatchPole, t, condition);
        term = builder.select(never, watched, term);
    }
    if !splitter.arrivals.is_empty() {
        let condition = is_unusual(builder, LLVMRealOLT, range / 2.0);
        term = watch(builder, Marker::WatchAbsorber, term, condition);
    }
    term
}

/// How far a sum of weights may be from one, and still be meant as one.
const ROUNDING: f64 = 1e-3;

/// The exponentials of numbers up to this size are normal floats.
fn exponent_range(builder: &Builder, ty: Type) -> f64 {
    match builder.size_of(ty) {
        8 => 708.0,
        4 => 87.0,
        _ => 9.0,
    }
}

fn watch(builder: &mut Builder, marker: Marker, value: Value, condition: Value) -> Value {
    builder.marker(marker, builder.ty(value), &[value, condition])[0]
}

fn all(builder: &mut Builder, conditions: &[Value]) -> Value {
    conditions[1..].iter().fold(conditions[0], |all, &one| builder.binary(LLVMAnd, all, one))
}

fn is_finite(builder: &mut Builder, value: Value) -> Value {
    let value = builder.cut(value);
    let difference = builder.binary(LLVMFSub, value, value);
    equals(builder, difference, 0.0)
}
