//! Linearisation of calls, by what each call [means](Meaning).
//!
//! | The callee | The linearised function |
//! |---|---|
//! | has a body | calls its derivative, with tangents and shadows after each active argument, or the original if it needs none |
//! | allocates, copies or fills | does the same to the shadow |
//! | is boxed: dispatched at run time, a builtin, or a function with a Julia rule | hands the operands and their shadows to the Julia runtime |
//! | has a Julia rule, and known types | hands their [leaves](super::typed_rules) to the Julia runtime |
//! | has no derivative | calls it as it is, and gives the objects that it returns temporary shadows |
//! | is unknown | does the same, but [refuses](super::unknown_calls) an argument that has a derivative |

use super::{Instances, Linearizer, param_roles, result_roles};
use crate::{
    Mode, Refusal,
    analysis::BoxedCall,
    derive::BoxedCallee,
    facts::{self, abi},
    ir::{Inst, InstData, Marker, Meaning, Op, Value, Values},
    llvm::{Position, Type},
};

/// Whether the memory that a call is given cannot reach a float.
pub(super) fn is_float_free(call: &InstData) -> bool {
    call.origin.is_some_and(|origin| origin.is_call() && origin.has_attribute(Position::Function, facts::FLOAT_FREE))
}

impl Linearizer<'_, '_, '_> {
    pub(super) fn call(&mut self, inst: Inst) {
        let data = &self.source[inst];
        let Some(meaning) = data.op.meaning() else { return self.atomic(inst) };
        match meaning {
            Meaning::Defined => match self.activity.callee(inst) {
                Some(all) => self
                    .derivative_call(data, Instances { all, inner: self.inner.and_then(|inner| inner.callee(inst)) }),
                None => self.copy_primal(inst),
            },
            Meaning::Allocate | Meaning::AllocateMemory => self.allocate(inst, *meaning == Meaning::AllocateMemory),
            &Meaning::Acquire(size) => self.acquire(inst, size),
            &Meaning::Release(position) => self.release(inst, position),
            Meaning::Ruled => {
                let is_active = data.args.iter().chain(&data.results).any(|&value| self.activity.has_shadow(value));
                match is_active.then(|| self.ruled_call(inst)) {
                    Some(Ok(())) => {}
                    refused => self.opaque_call(inst, refused.and_then(Result::err)),
                }
            }
            Meaning::TypedRule(rule) => self.typed_rule_call(inst, rule),
            Meaning::Barrier => self.barrier(inst),
            &Meaning::Shuffle(position) => self.shuffle(inst, position),
            Meaning::Wrap { .. } => self.wrap(inst),
            Meaning::BoxFloat => self.box_float(inst),
            Meaning::Copy { .. } | Meaning::Fill => self.mirror_bytes(inst),
            Meaning::WriteBarrier => {
                self.copy_primal(inst);
                if std::mem::take(&mut self.needs_barrier) && self.activity.is_shadowed(data.args[0]) {
                    for lane in 0..self.width() {
                        self.copy_lane(inst, lane);
                    }
                }
            }
            Meaning::Preserve => {
                let (primals, shadows) = (self.primals(&data.args), self.keep_shadows_alive(&data.args));
                self.primals[data.result()] = Some(self.builder.preserve(&[&primals[..], &shadows].concat()));
            }
            Meaning::Boxed => self.boxed_call(inst),
            Meaning::Marker(Marker::FloatFree | Marker::Threw | Marker::Caught | Marker::MatchCount)
            | Meaning::Harmless
            | Meaning::EndPreserve
            | Meaning::EnterHandler
            | Meaning::Throw => self.copy_primal(inst),
            Meaning::Marker(Marker::Foreign) | Meaning::Inactive | Meaning::CurrentException => {
                self.opaque_call(inst, None)
            }
            Meaning::Marker(Marker::HasDerivative) => {
                let answer =
                    self.builder.int(self.source.ty(data.result()), self.activity.is_active(data.args[0]).into());
                self.primals[data.result()] = Some(answer);
            }
            Meaning::Marker(Marker::RanksFirstHigher) => {
                let is_so = self.engine.tie_breaks.contains_key(&(self.activity.function, data.result()));
                self.primals[data.result()] = Some(self.builder.int(self.source.ty(data.result()), is_so.into()));
            }
            Meaning::Marker(Marker::Hidden) => {
                if self.activity.has_shadow(data.args[0]) {
                    self.require_constant(&data.args, Refusal::HiddenSlope);
                }
            }
            Meaning::Marker(marker @ (Marker::Matched | Marker::BoxesMatch | Marker::Relies | Marker::Tip)) => {
                let refusal = if *marker == Marker::Tip { Refusal::Cone } else { Refusal::HiddenSlope };
                self.hand_to_host(BoxedCallee::Report(marker.report().expect("a report"), refusal), &data.args);
            }
            Meaning::Marker(Marker::Untyped) => {
                if self.activity.holds_active_floats(data.args[0]) || self.activity.is_shadowed(data.args[0]) {
                    self.refuse(if data.args.len() > 1 { Refusal::MixedMask } else { Refusal::UntypedMemory });
                }
            }
            Meaning::Marker(Marker::ObjectAddress) => self.check_published(data.args[0], None),
            Meaning::Marker(Marker::Throws) => {
                if !self.lanes[data.args[0]].is_empty() {
                    let boxes = [&[self.primal(data.args[0])], &self.lanes[data.args[0]][..]].concat();
                    if self.engine.options.mode == Mode::SplitForward {
                        // The record sweep then tapes the exception itself, by which a push finds its shadows.
                        self.engine.host.remember_exception(&mut self.builder, &vec![boxes[0]; boxes.len()]);
                    }
                    self.engine.host.remember_exception(&mut self.builder, &boxes);
                }
            }
            Meaning::Unknown(name) => self.unknown_call(inst, name),
            Meaning::Math(_)
            | Meaning::Marker(_)
            | Meaning::Object(_)
            | Meaning::Loaded
            | Meaning::Address
            | Meaning::Pure => self.pure(inst),
        }
    }

    /// Keeps the shadows of these objects alive in the reverse sweep too, since raw pointers on the tape may point into
    /// them. Gives those shadows.
    fn keep_shadows_alive(&mut self, objects: &[Value]) -> Values {
        let shadows: Values = objects
            .iter()
            .filter(|&&object| self.source.is_object(object))
            .flat_map(|&object| self.lanes[object].clone())
            .collect();
        if !shadows.is_empty() {
            self.builder.inst(Op::KeepAlive, &shadows, &[]);
        }
        shadows
    }

    /// An atomic update of integers, as in a counter or a lock, needs no shadow. Any other on active data is refused,
    /// since memory and its shadow cannot be updated in one atomic step.
    fn atomic(&mut self, inst: Inst) {
        let args = &self.source[inst].args;
        let moves_integers = args.iter().skip(1).all(|&arg| self.source.ty(arg).int_width().is_some());
        let is_active = !moves_integers && args.iter().any(|&arg| self.activity.has_shadow(arg));
        self.opaque_call(inst, is_active.then_some(Refusal::Atomic));
    }

    pub(super) fn opaque_call(&mut self, inst: Inst, refusal: Option<Refusal>) {
        match refusal {
            Some(refusal) => self.refuse(refusal),
            None => self.check_addresses(inst),
        }
        self.copy_primal(inst);
        for &result in &self.source[inst].results {
            self.foreign_pointer(result);
        }
    }

    fn derivative_call(&mut self, data: &InstData, instances: Instances) {
        let id = data.op.defined_callee().expect("a call of a defined function");
        let (callee, activity) =
            (&self.engine.activity.memory.program[id], self.engine.activity.instance(instances.all, id));
        let (params, results) = (
            param_roles(callee, activity, self.width(), self.levels()),
            result_roles(callee, activity, self.width(), self.levels()),
        );
        let args = self.arguments(&data.args, &params);
        let types: Vec<Type> = results.iter().map(|role| callee.result_types[role.0]).collect();
        let derivative = self.engine.derivative_of(instances, id, Some(&self.builder));
        for ((index, role), value) in results.into_iter().zip(self.builder.call(derivative, &args, &types)) {
            self.define(data.results[index], role, value);
        }
    }

    /// Hands a call to the host, which dispatches it and finds or compiles its derivative.
    fn boxed_call(&mut self, inst: Inst) {
        let data = &self.source[inst];
        let call = BoxedCall::of(self.source, data);
        let is_builtin_function = matches!(&call, BoxedCall::Builtin(name) if abi::is_builtin(name));
        let args = &data.args[if is_builtin_function || matches!(call, BoxedCall::Rule(_)) { 2 } else { 1 }..];
        let mut active: Vec<bool> = args.iter().map(|&arg| self.activity.is_shadowed(arg)).collect();
        if self.levels().is_nested() {
            // A nested derivative calls the rule of its innermost level, so a second set of flags gives the activities
            // for that level.
            active.extend(args.iter().map(|&arg| self.inner.is_some_and(|inner| inner.is_shadowed(arg))));
        }
        let is_open_world = self.engine.activity.open_world;
        let callee = match call {
            BoxedCall::Refusing => BoxedCallee::Generic,
            BoxedCall::Generic | BoxedCall::Observed if is_open_world => BoxedCallee::Generic,
            BoxedCall::Watched if is_open_world || active.contains(&true) => BoxedCallee::Generic,
            BoxedCall::Builtin(name) if is_open_world => BoxedCallee::Builtin(name),
            BoxedCall::Rule(_) if active.contains(&true) => BoxedCallee::Rule(self.rule_operands(inst, active)),
            _ => return self.opaque_call(inst, None),
        };
        let mut all = self.primals(args).to_vec();
        for lane in 0..self.width() {
            all.extend(args.iter().map(|&arg| self.lane(arg, lane)));
        }
        let guarded = data.op.as_call().is_some_and(|call| call.guarded);
        let (result, lanes) = self.call_host(callee, guarded, &all);
        (self.primals[data.result()], self.lanes[data.result()]) = (Some(result), lanes);
    }

    /// Makes a boxed call of `all`, which are the operands and then each lane. Returns the result and its shadows.
    pub(super) fn call_host(&mut self, callee: BoxedCallee, guarded: bool, all: &[Value]) -> (Value, Values) {
        let (width, host, builder) = (self.width(), &mut *self.engine.host, &mut self.builder);
        if self.engine.options.mode == Mode::SplitForward {
            let (primals, lanes) = all.split_at(all.len() / (1 + width));
            let shadows = host.push_boxed_call(builder, lanes, width);
            return (host.boxed_call(builder, callee, guarded, primals, 1)[0], shadows);
        }
        let results = host.boxed_call(builder, callee, guarded, all, 1 + width);
        builder.inst(Op::ReverseBoxed, &[], &[]);
        (results[0], results[1..].into())
    }
}
