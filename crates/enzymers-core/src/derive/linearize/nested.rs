//! Mixed derivatives of mathematics, for [nested derivatives](crate::derive::levels).
//!
//! Second derivatives need no table: the instructions that compute a slope are mathematics
//! themselves, and get the lanes of the earlier levels in the same way. All else treats the lanes
//! as it does those of a batch.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Linearizer;
use crate::{
    derive::math::{Site, Slope},
    ir::{Inst, InstData, Math, Op, Value},
    llvm::Opcode::*,
};

/// The components of values of the new function, other than the first. One that is missing is zero.
#[derive(Default)]
struct Components(FxHashMap<(Value, usize), Value>);

impl Components {
    fn get(&self, value: Value, component: usize) -> Option<Value> {
        if component == 0 { Some(value) } else { self.0.get(&(value, component)).copied() }
    }

    /// The same component of a slope.
    fn of_slope(&self, slope: Slope, component: usize) -> Option<Slope> {
        match slope {
            Slope::Times(factor) => self.get(factor, component).map(Slope::Times),
            Slope::MinusTimes(factor) => self.get(factor, component).map(Slope::MinusTimes),
            Slope::StrongTimes(factor) => self.get(factor, component).map(Slope::StrongTimes),
            _ => (component == 0).then_some(slope),
        }
    }
}

/// The partial derivatives of one evaluation.
struct Partials {
    slopes: Vec<(Value, Slope)>,
    /// The same, as a derivative that is not nested has them. They differ only at a tie.
    first_order: Vec<(Value, Slope)>,
    /// Of the divisor.
    reciprocal: Option<Slope>,
    /// What computes them.
    insts: Vec<Inst>,
}

/// What is known of an instruction of the program, as in a [`Site`].
#[derive(Clone, Copy, Default)]
struct Context {
    side: Option<Value>,
    is_unbounded: bool,
}

impl Linearizer<'_, '_, '_> {
    /// Whether a lane of a value is known to be zero, because only outer levels find it active.
    pub(super) fn is_outer_only(&self, value: Value, lane: usize) -> bool {
        self.engine.options.levels.is_inner(lane) && !self.inner.is_some_and(|inner| inner.is_active(value))
    }

    /// Runs `build`, which makes the instructions of one lane. Those of a carried lane are not tangents.
    pub(super) fn in_lane<T>(&mut self, lane: usize, build: impl FnOnce(&mut Self) -> T) -> T {
        if !self.engine.options.levels.is_carried(lane) {
            return build(self);
        }
        let tangents = std::mem::take(&mut self.out.tangents);
        let built = build(self);
        self.out.tangents = tangents;
        built
    }

    pub(super) fn nested_math(&mut self, data: &InstData, math: Math) {
        let result = self.primal(data.result());
        let copy = self.builder.defining_inst(result).expect("the copy of the instruction");
        let mut components = Components::default();
        for &arg in data.args.iter().filter(|&&arg| self.source.ty(arg).is_float()) {
            let primal = self.primal(arg);
            for (lane, &tangent) in self.lanes[arg].iter().enumerate() {
                if self.builder.as_constant(tangent).is_none() && !self.is_outer_only(arg, lane) {
                    components.0.insert((primal, lane + 1), tangent);
                }
            }
        }
        let context =
            Context { side: self.partials(|this| this.tested_side(data)), is_unbounded: self.is_unbounded(data) };
        self.expand_math(copy, math, context, &self.engine.options.levels.order(), &mut components);
        let zero = self.builder.zero(self.builder.ty(result));
        self.for_lanes(data.result(), |this, lane| {
            components.get(result, lane + 1).map_or(zero, |tangent| this.checked_for_nan(tangent))
        });
    }

    fn has_components(&self, value: Value, components: &Components) -> bool {
        (1..=self.width()).any(|component| components.get(value, component).is_some())
    }

    /// Finds the components of an instruction of the new function that belong to these levels.
    fn expand(&mut self, inst: Inst, levels: &[usize], components: &mut Components) {
        let data = self.builder[inst].clone();
        let is_float = self.builder.ty(data.result()).is_float();
        if !is_float || !data.args.iter().any(|&arg| self.has_components(arg, components)) {
            return;
        }
        if let Some(math) = Math::of_op(&data.op) {
            return self.expand_math(inst, math, Context::default(), levels, components);
        }
        debug_assert!(matches!(data.op, Op::Select(_) | Op::Cast(LLVMFPExt | LLVMFPTrunc)));
        let nesting = self.engine.options.levels;
        let mut known = vec![0];
        for &level in levels {
            known.extend(known.clone().into_iter().flat_map(|low| nesting.units(level).map(move |unit| low + unit)));
        }
        for &component in &known[1..] {
            let mut lane_of = |arg: Value| match self.builder.ty(arg) {
                ty if ty.is_float() => components.get(arg, component).unwrap_or_else(|| self.builder.zero(ty)),
                _ => arg,
            };
            let args: Vec<Value> = data.args.iter().map(|&arg| lane_of(arg)).collect();
            let tangent = self.builder.value(data.op.clone(), &args, self.builder.ty(data.result()));
            components.0.insert((data.result(), component), tangent);
        }
    }

    /// At a tie, the side that the directions of these levels lead to.
    fn side_of_levels(&mut self, data: &InstData, levels: &[usize], components: &Components) -> Value {
        let (nesting, ty) = (self.levels(), self.builder.ty(data.result()));
        let (operands, zero) = (Math::operands(&self.builder, data), self.builder.zero(ty));
        let mut tangents = Vec::new();
        for unit in levels.iter().flat_map(|&level| nesting.units(level)) {
            let [left, right] =
                [0, 1].map(|at| operands.get(at).and_then(|&arg| components.get(arg, unit)).unwrap_or(zero));
            tangents.push(self.builder.binary(LLVMFSub, left, right));
        }
        self.side_along(&tangents, ty)
    }

    fn find_partials(
        &mut self,
        data: &InstData,
        math: Math,
        context: Context,
        levels: &[usize],
        components: &Components,
    ) -> Partials {
        let is_free_tie = math.has_tie() && context.side.is_none() && levels.len() > 1;
        let side = match is_free_tie {
            true => Some(self.side_of_levels(data, &levels[..levels.len() - 1], components)),
            false => context.side,
        };
        let operands = data.args.iter().copied().filter(|&arg| !self.builder.ty(arg).is_pointer());
        let active: Vec<_> = operands.enumerate().filter(|&(_, arg)| self.has_components(arg, components)).collect();
        let first = self.builder.insts.len() as u32;
        let (builder, result, is_unbounded) = (&mut self.builder, data.result(), context.is_unbounded);
        let mut site = Site { builder, math, op: &data.op, args: &data.args, result, side, is_unbounded };
        let slopes_at =
            |site: &mut Site| active.iter().map(|&(index, arg)| (arg, site.slope(index))).collect::<Vec<_>>();
        let slopes = slopes_at(&mut site);
        site.side = context.side;
        let first_order = if is_free_tie { slopes_at(&mut site) } else { slopes.clone() };
        let divisor = site.divisor().map(|divisor| (divisor, site.is_singular(divisor)));
        let reciprocal = divisor.map(|(divisor, is_singular)| {
            let one = self.builder.float(self.builder.ty(divisor), 1.0);
            let reciprocal = self.builder.binary(LLVMFDiv, one, divisor);
            if is_singular { Slope::StrongTimes(reciprocal) } else { Slope::Times(reciprocal) }
        });
        Partials {
            slopes,
            first_order,
            reciprocal,
            insts: (first..self.builder.insts.len() as u32).map(Inst::from_u32).collect(),
        }
    }

    fn expand_math(&mut self, inst: Inst, math: Math, context: Context, levels: &[usize], components: &mut Components) {
        let (data, nesting) = (self.builder[inst].clone(), self.engine.options.levels);
        let (ty, flags) = (self.builder.ty(data.result()), super::arithmetic::tangent_flags(&data.op));
        let partials = self.find_partials(&data, math, context, levels, components);
        for (position, &level) in levels.iter().enumerate() {
            let earlier = &levels[..position];
            if position > 0 {
                self.partials(|this| partials.insts.iter().for_each(|&inst| this.expand(inst, earlier, components)));
            }
            let rule = nesting.product_rule(earlier, level);
            // The sum of slopes times tangents, which are given by component.
            let product = |this: &mut Self, factors: &[(Slope, BTreeMap<usize, Value>)]| {
                let mut terms: BTreeMap<usize, Vec<(Value, Slope)>> = BTreeMap::new();
                for unit in nesting.units(level) {
                    for ((slope, tangents), term) in
                        factors.iter().flat_map(|pair| rule.iter().map(move |term| (pair, term)))
                    {
                        let pair =
                            tangents.get(&(unit + term.input)).copied().zip(components.of_slope(*slope, term.factor));
                        terms.entry(unit + term.output).or_default().extend(pair);
                    }
                }
                let sum = |(component, terms): (usize, Vec<(Value, Slope)>)| {
                    Some((component, this.in_lane(component - 1, |this| this.sum_of_terms(&terms, ty, flags))?))
                };
                terms.into_iter().filter_map(sum).collect::<BTreeMap<usize, Value>>()
            };
            let all = |arg: Value| {
                (1..=self.width()).filter_map(|component| Some((component, components.get(arg, component)?))).collect()
            };
            let factors: Vec<_> = partials.slopes.iter().map(|&(arg, slope)| (slope, all(arg))).collect();
            let mut tangents = product(self, &factors);
            // The gradient that forward over reverse mode also returns is that of plain reverse mode.
            if math.has_tie() && nesting.is_reversed_innermost(level) {
                for unit in nesting.units(level) {
                    let tangent_of = |&(arg, slope): &(Value, Slope)| Some((components.get(arg, unit)?, slope));
                    let terms: Vec<_> = partials.first_order.iter().filter_map(tangent_of).collect();
                    tangents.extend(self.sum_of_terms(&terms, ty, flags).map(|tangent| (unit, tangent)));
                }
            }
            if let Some(reciprocal) = partials.reciprocal {
                tangents = product(self, &[(reciprocal, tangents)]);
            }
            components.0.extend(tangents.into_iter().map(|(component, tangent)| ((data.result(), component), tangent)));
        }
    }
}
