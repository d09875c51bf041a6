//! Higher-order forward propagation through mathematical functions, for [nested derivatives](crate::Levels).
//!
//! # Method
//!
//! Each float is a truncated Taylor polynomial in one variable for each level, like a hyper-dual number, and its
//! coefficients are its *components*. Loads, stores, calls and selects act on each component separately, so they treat
//! the lanes as those of a batch. Only a mathematical function couples the components.
//!
//! There is no table of higher derivatives. The levels are taken in turn, and each applies the first-order rule,
//! `dy = slope * dx`. The instructions that compute the slope are mathematics themselves, so they are expanded in the
//! same way for the levels before this one, and the product is multiplied out by the Leibniz rule. For `y = sin x`,
//! with an outer level `a` and an inner level `b`:
//!
//! ```text
//! y    = sin x
//! s    = cos x                       the slope
//! y_a  = s * x_a                     level a
//! s_a  = -sin(x) * x_a               the slope, expanded for level a
//! y_b  = s * x_b                     level b
//! y_ab = s * x_ab + s_a * x_b
//! ```
//!
//! # Invariants
//!
//! The level in reverse mode, if there is one, is taken last. So no slope depends on its lanes, the result is linear in
//! those lanes, and ordinary transposition applies. If `b` is reversed, the last two lines are emitted as
//! `y_b = s * x_b + s_a * x_ab` and `y_ab = s * x_ab`, whose transpose is the derivative by `a` of the reverse sweep.
//!
//! # What it does not do
//!
//! Two levels in reverse mode cannot be expressed, since the outer one would have to reverse the inner one's tape.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Linearizer;
use crate::{
    analysis::Guard,
    derive::math::{Site, Slope},
    ir::{Inst, InstData, Math, Op, Value},
    llvm::Opcode::*,
};

/// The components of values of the linearised function, except for component zero, which is the value itself. A missing
/// component is zero.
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
    /// The slopes that a first derivative would use. They differ from `slopes` only at a tie.
    first_order: Vec<(Value, Slope)>,
    /// One over the [divisor](Site::divisor), if there is one.
    reciprocal: Option<Slope>,
    /// The instructions that compute all of these.
    insts: Vec<Inst>,
}

/// What the analyses of ties and infinities say about an instruction of the original program, as in a [`Site`]. The
/// instructions that compute its slopes have no side, and need no guard if it needs none.
#[derive(Clone, Copy)]
struct Context {
    side: Option<Value>,
    guard: Guard,
}

impl Linearizer<'_, '_, '_> {
    /// Whether a lane of a value is known to be zero, because only outer levels find it active.
    pub(super) fn is_outer_only(&self, value: Value, lane: usize) -> bool {
        self.engine.options.levels.is_inner(lane) && !self.inner.is_some_and(|inner| inner.is_active(value))
    }

    /// Runs `build`, which makes the instructions of one lane. In a forward lane their results are ordinary values, so
    /// they are not recorded as tangents.
    pub(super) fn in_lane<T>(&mut self, lane: usize, build: impl FnOnce(&mut Self) -> T) -> T {
        if !self.engine.options.levels.is_forward_lane(lane) {
            return build(self);
        }
        let tangents = std::mem::take(&mut self.out.tangents);
        let built = build(self);
        self.out.tangents = tangents;
        built
    }

    /// Defines all lanes of the result of a mathematical instruction, which has been copied already.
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
        let context = Context { side: self.partials(|this| this.tested_side(data)), guard: self.guard_of(data) };
        self.expand_math(copy, math, context, &self.engine.options.levels.order(), &mut components);
        let zero = self.builder.zero(self.builder.ty(result));
        self.for_lanes(data.result(), |this, lane| {
            components.get(result, lane + 1).map_or(zero, |tangent| this.checked_for_nan(tangent))
        });
    }

    fn has_components(&self, value: Value, components: &Components) -> bool {
        (1..=self.width()).any(|component| components.get(value, component).is_some())
    }

    /// Emits the components by `levels` of the result of `inst`, which is one of the instructions that compute a slope.
    fn expand(&mut self, inst: Inst, guard: Guard, levels: &[usize], components: &mut Components) {
        let data = self.builder[inst].clone();
        let is_float = self.builder.ty(data.result()).is_float();
        if !is_float || !data.args.iter().any(|&arg| self.has_components(arg, components)) {
            return;
        }
        if let Some(math) = Math::of_op(&data.op) {
            let guard = if guard == Guard::Never { guard } else { Guard::ByFunction };
            return self.expand_math(inst, math, Context { side: None, guard }, levels, components);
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

    /// The side of a tie that the first nonzero tangent of these levels points to.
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
        let (builder, result, guard) = (&mut self.builder, data.result(), context.guard);
        let mut site = Site { builder, math, op: &data.op, args: &data.args, result, complement: None, side, guard };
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

    /// Emits the components by `levels` of the result of a mathematical instruction, one level after the other.
    fn expand_math(&mut self, inst: Inst, math: Math, context: Context, levels: &[usize], components: &mut Components) {
        let (data, nesting) = (self.builder[inst].clone(), self.engine.options.levels);
        let (ty, flags) = (self.builder.ty(data.result()), super::arithmetic::tangent_flags(&data.op));
        let partials = self.find_partials(&data, math, context, levels, components);
        for (position, &level) in levels.iter().enumerate() {
            let earlier = &levels[..position];
            if position > 0 {
                self.partials(|this| {
                    for &inst in &partials.insts {
                        this.expand(inst, context.guard, earlier, components);
                    }
                });
            }
            let rule = nesting.product_rule(earlier, level);
            // Multiplies out the sum of slopes times tangents. The tangents and the result are maps from components to
            // values.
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
            // Forward over reverse mode returns the gradient too. At a tie that must be the gradient of plain reverse
            // mode, whatever the outer direction is.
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
