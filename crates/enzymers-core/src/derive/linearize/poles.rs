//! Emits the [watches](Watch) on the poles and the absorbers between which a slope [may be lost](crate::derive::poles).
//!
//! ```text
//! y = log t      =>      dy = scale (watch.pole dt, y is infinite), 1 / t
//! e = exp v      =>      de = watch.absorber (scale dv, e), v is infinite and e is not
//! ```

use std::rc::Rc;

use super::Linearizer;
use crate::{
    derive::{math::Slope, poles::pole_operand},
    ir::{InstData, Math, Meaning, Op, Value, Values, Watch},
    llvm::{FloatPredicate::LLVMRealOEQ, Opcode::*},
};

impl Linearizer<'_, '_, '_> {
    fn is_infinite(&mut self, value: Value) -> Value {
        let ty = self.builder.ty(value);
        let magnitude = self.builder.magnitude(value);
        let infinity = self.builder.float(ty, f64::INFINITY);
        self.builder.compare_floats(LLVMRealOEQ, magnitude, infinity)
    }

    /// Whether the first float is infinite and the second is not.
    fn is_only_infinity(&mut self, one: Value, other: Value) -> Value {
        let (first, second) = (self.is_infinite(one), self.is_infinite(other));
        let is_finite = self.builder.with_constant(LLVMXor, second, -1);
        self.builder.binary(LLVMAnd, first, is_finite)
    }

    fn is_pole(&mut self, math: Math, operand: Value, result: Value) -> Value {
        match math {
            Math::Divide | Math::Log | Math::Log2 | Math::Log10 => self.builder.is_zero(operand),
            Math::Pow | Math::PowInt => {
                let (is_zero, is_infinite) = (self.builder.is_zero(operand), self.is_infinite(result));
                self.builder.binary(LLVMAnd, is_zero, is_infinite)
            }
            _ => self.is_only_infinity(result, operand),
        }
    }

    /// Puts a watch on each lane of a float.
    fn watch(&mut self, float: Value, watch: Watch, condition: Value) {
        let (lanes, frames) = (self.lanes[float].clone(), Rc::from(self.engine.host.frames(&self.builder)));
        self.for_lanes(float, |this, lane| match lanes[lane] {
            zero if this.builder.as_constant(zero).is_some() => zero,
            tangent => {
                let op = Op::Watch(watch, Rc::clone(&frames));
                this.builder.value(op, &[tangent, condition], this.builder.ty(tangent))
            }
        });
    }

    /// Runs `derive`, which defines the tangents of a mathematical function, between the watches that it needs.
    pub(super) fn with_watches(&mut self, data: &InstData, math: Math, derive: impl FnOnce(&mut Self)) {
        let (id, result, operands) = (self.activity.function, data.result(), Math::operands(self.source, data));
        let (zero, value) = (operands[pole_operand(math)], self.primal(result));
        let unwatched = self.lanes[zero].clone();
        if self.engine.watched.poles.contains(&(id, result)) && !unwatched.is_empty() {
            let operand = self.primal(zero);
            let is_pole = self.partials(|this| this.is_pole(math, operand, value));
            self.watch(zero, Watch::Pole, is_pole);
            if self.engine.options.mode.is_reverse() && self.engine.watched.noted.contains(&(id, result)) {
                let is_pole = self.is_pole(math, operand, value);
                self.builder.inst(Op::NotePole, &[is_pole], &[]);
            }
        }
        derive(self);
        self.lanes[zero] = unwatched;
        for (index, &operand) in operands.iter().enumerate() {
            if self.engine.watched.absorbers.contains(&(id, result, index)) && !self.lanes[operand].is_empty() {
                let operand = self.primal(operand);
                let absorbs = self.partials(|this| match math {
                    Math::Divide => this.is_infinite(operand),
                    _ => this.is_only_infinity(operand, value),
                });
                self.watch(result, Watch::Absorber, absorbs);
            }
        }
    }

    /// Keeps the mark of a pole from going back through a slope of zero, which makes the pole's operand a constant.
    pub(super) fn stop_marks(&mut self, data: &InstData, tangent: Value, slope: Slope) -> Value {
        let (Slope::Times(factor) | Slope::MinusTimes(factor) | Slope::StrongTimes(factor)) = slope else {
            return tangent;
        };
        let is_mask = self.engine.watched.masks.contains(&(self.activity.function, data.result()));
        let is_scaling = self.builder.as_constant(factor).is_some_and(|constant| !constant.is_zero());
        if !is_mask || !self.engine.options.mode.is_reverse() || is_scaling {
            return tangent;
        }
        let is_flat = self.partials(|this| this.builder.is_zero(factor));
        self.masked(tangent, is_flat, false)
    }

    /// Defines the tangents of [`Marker::Absorb`](crate::ir::Marker::Absorb).
    pub(super) fn absorb(&mut self, data: &InstData) {
        let (result, never) = (data.result(), self.builder.zero(self.builder.context().int(1)));
        if !self.engine.watched.absorbers.contains(&(self.activity.function, result, 0)) {
            return self.for_lanes(result, |this, _| this.builder.zero(this.source.ty(result)));
        }
        // A constant zero would have no adjoint to watch.
        self.for_lanes(result, |this, lane| {
            let tangent = this.lane(data.args[0], lane);
            this.masked(tangent, never, true)
        });
        let operand = self.primal(data.args[0]);
        let absorbs = self.partials(|this| this.is_infinite(operand));
        self.watch(result, Watch::Absorber, absorbs);
    }

    /// Watches the results of a call with a rule, or that of [`Marker::Pole`](crate::ir::Marker::Pole). One is a pole if it is
    /// infinite, and none of the `operands` is.
    pub(super) fn watch_unseen_poles(&mut self, results: &[Value], operands: &[Value]) {
        for &result in results {
            let place = (self.activity.function, result);
            if !self.engine.watched.poles.contains(&place) {
                continue;
            }
            let value = self.primal(result);
            let mut is_pole = self.is_infinite(value);
            for &operand in operands.iter().filter(|&&operand| self.source.ty(operand).is_float()) {
                let operand = self.primal(operand);
                let (is_passed_on, never) = (self.is_infinite(operand), self.builder.zero(self.builder.ty(is_pole)));
                is_pole = self.builder.select(is_passed_on, never, is_pole);
            }
            self.watch(result, Watch::Pole, is_pole);
            if self.engine.options.mode.is_reverse() && self.engine.watched.noted.contains(&place) {
                self.builder.inst(Op::NotePole, &[is_pole], &[]);
            }
        }
    }

    /// Defines the tangents of a marker that stands for a watch.
    pub(super) fn marked_watch(&mut self, data: &InstData, watch: Watch) {
        self.lanes[data.result()] = self.lanes[data.args[0]].clone();
        if self.engine.watches_poles() {
            let condition = self.primal(data.args[1]);
            self.watch(data.result(), watch, condition);
        }
    }

    /// Watches the floats that an instruction hands to a reverse rule, which may absorb them without saying so. Returns
    /// their lanes as they were.
    pub(super) fn watch_handed(&mut self, data: &InstData) -> Vec<(Value, Values)> {
        let hands = matches!(data.op.meaning(), Some(Meaning::TypedRule(_)));
        let mut unwatched = Vec::new();
        for &float in data.args.iter().filter(|_| hands && self.engine.options.mode.is_reverse()) {
            if self.engine.watched.handed.contains(&(self.activity.function, float)) && !self.lanes[float].is_empty() {
                unwatched.push((float, self.lanes[float].clone()));
                let value = self.primal(float);
                let is_infinite = self.partials(|this| this.is_infinite(value));
                self.watch(float, Watch::Unseen, is_infinite);
            }
        }
        unwatched
    }
}
