//! Makes `has_derivative` follow the path that ran, by dynamic taint tracking within one function.
//!
//! Activity analysis finds `0.0 * θ` active, and also a phi of a constant and an active value. Sparse code
//! must know that such a zero stays zero, or it would store every entry. So each float that a query is
//! computed from gets a flag, and only loads, parameters and the results of calls ask the analysis:
//!
//! ```text
//! p = fmul a, b                p = fmul a, b
//! q = has_derivative(p)   =>   q = has_derivative(a) & (has_derivative(b) | b != 0) | has_derivative(b) & a != 0
//! ```
//!
//! A flag is defined beside its float, so it dominates the same uses and leaves loops through the same phis.
//! Where it is false, the float's derivatives of every order are zero.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    facts,
    ir::{Builder, Cfg, Function, InstData, Marker, Math, Meaning, Op, Value},
    llvm::{self, FloatPredicate, Module, Opcode::*, Position},
    normalize::must_stay_a_call,
};

/// The most instructions in a callee that is inlined so that a query can be traced through it.
const LONGEST_SOURCE: usize = 600;

/// Marks for inlining the calls that compute what a query asks about, such as the function of a sparse
/// `map`. Returns whether there are any.
pub fn mark_queried_calls(module: &Module) -> bool {
    let is_marker = |function: &llvm::Function| Meaning::of(*function) == Meaning::Marker(Marker::HasDerivative);
    let queries = module.functions().into_iter().filter(is_marker).flat_map(|marker| marker.users());
    let mut pending: Vec<llvm::Value> = queries.collect();
    let (mut seen, mut found) = (FxHashSet::default(), false);
    while let Some(value) = pending.pop() {
        let Some(instruction) = value.as_instruction().filter(|_| seen.insert(value)) else { continue };
        match (instruction.opcode(), instruction.called_function()) {
            (LLVMCall, Some(callee)) if !callee.is_declaration() => {
                let calls_itself = callee.instructions().any(|inner| inner.called_function() == Some(callee));
                if !calls_itself
                    && !must_stay_a_call(callee)
                    && !instruction.has_attribute(Position::Function, facts::INACTIVE)
                    && callee.instructions().count() <= LONGEST_SOURCE
                {
                    instruction.remove_attribute(Position::Function, "noinline");
                    instruction.add_flag(Position::Function, "alwaysinline");
                    found = true;
                }
            }
            // A struct is returned through a stack slot.
            (LLVMLoad | LLVMGetElementPtr, _) => pending.push(instruction.operand(0)),
            (LLVMAlloca, _) => {
                let calls = value.users().into_iter().filter_map(|user| user.as_instruction());
                pending.extend(calls.filter(|call| call.is_call() && call.operand(0) == value).map(|call| *call));
            }
            _ => pending.extend(
                instruction.operands().into_iter().filter(|arg| arg.ty().is_float() || arg.ty().is_aggregate()),
            ),
        }
    }
    found
}

pub fn trace_dependence(function: &mut Function, module: &Module) {
    let sources = queried_floats(function);
    if sources.is_empty() {
        return;
    }
    let order = Cfg::new(function).order;
    let mut tracer = Tracer { flags: FxHashMap::default() };
    let (mut phis, mut answers) = (Vec::new(), FxHashMap::default());
    let mut builder = Builder::new(function, module);
    for block in order {
        builder.refill(block, |builder, inst| {
            builder.origin = builder[inst].origin;
            if block == Function::ENTRY && tracer.flags.is_empty() {
                tracer.flag_inputs(builder, &sources);
            }
            let data = builder[inst].clone();
            if is_query(&data) {
                let answer = builder.cast(LLVMZExt, tracer.flags[&data.args[0]], builder.ty(data.result()));
                answers.insert(data.result(), answer);
                return;
            }
            builder.place(inst);
            for &result in data.results.iter().filter(|&&result| sources.contains(result)) {
                let flag = match data.op {
                    Op::Phi(_) => {
                        phis.push(inst);
                        builder.phi(builder.context().int(1), &[])
                    }
                    _ => tracer.flag_result(builder, &data, result),
                };
                tracer.flags.insert(result, flag);
            }
        });
    }
    for phi in phis {
        let data = function[phi].clone();
        for (predecessor, value) in data.incoming() {
            function.add_incoming(tracer.flags[&data.result()], predecessor, tracer.flags[&value]);
        }
    }
    function.replace_values(&answers);
}

fn is_query(data: &InstData) -> bool {
    data.op.meaning() == Some(&Meaning::Marker(Marker::HasDerivative))
}

/// The operands from whose flags the flag of the instruction's result is computed. If there are none, activity analysis
/// decides.
fn traced_operands(function: &Function, data: &InstData) -> Vec<Value> {
    let is_traced = match Math::of_op(&data.op) {
        Some(math) => !math.is_flat() && math != Math::Sum,
        None => matches!(data.op, Op::Phi(_) | Op::Select(_) | Op::Freeze | Op::Cast(LLVMFPExt | LLVMFPTrunc)),
    };
    data.args.iter().copied().filter(|&arg| is_traced && function.ty(arg).is_float()).collect()
}

/// The backward slice of all queries.
fn queried_floats(function: &Function) -> EntitySet<Value> {
    let queries = function.all_insts().map(|inst| &function[inst]).filter(|data| is_query(data));
    let mut pending: Vec<Value> = queries.map(|data| data.args[0]).collect();
    let mut found = EntitySet::new();
    while let Some(value) = pending.pop() {
        if !found.contains(value) {
            found.insert(value);
            pending.extend(function.definition(value).into_iter().flat_map(|data| traced_operands(function, data)));
        }
    }
    found
}

struct Tracer {
    flags: FxHashMap<Value, Value>,
}

impl Tracer {
    /// Gives constants and parameters their flags.
    fn flag_inputs(&mut self, builder: &mut Builder, sources: &EntitySet<Value>) {
        for value in builder.values.keys().filter(|&value| sources.contains(value)) {
            if builder.as_constant(value).is_some() {
                self.flags.insert(value, builder.zero(builder.context().int(1)));
            } else if builder.definition(value).is_none() {
                self.flags.insert(value, ask_analysis(builder, value));
            }
        }
    }

    fn flag_result(&self, builder: &mut Builder, data: &InstData, result: Value) -> Value {
        let operands = traced_operands(builder, data);
        match (&data.op, Math::of_op(&data.op), &operands[..]) {
            (_, _, []) => ask_analysis(builder, result),
            (Op::Select(_), _, [then, otherwise]) => {
                builder.select(data.args[0], self.flags[then], self.flags[otherwise])
            }
            (_, Some(Math::Multiply), &[left, right]) => self.flag_product(builder, left, right),
            (_, Some(Math::MultiplyAdd), &[left, right, addend]) => {
                let product = self.flag_product(builder, left, right);
                builder.binary(LLVMOr, product, self.flags[&addend])
            }
            (_, Some(Math::Divide | Math::Pow), &[left, right]) => {
                let through_right = self.flag_unless_zero(builder, right, left);
                builder.binary(LLVMOr, self.flags[&left], through_right)
            }
            (_, _, [first, rest @ ..]) => {
                rest.iter().fold(self.flags[first], |any, operand| builder.binary(LLVMOr, any, self.flags[operand]))
            }
        }
    }

    fn flag_product(&self, builder: &mut Builder, left: Value, right: Value) -> Value {
        let both = builder.binary(LLVMAnd, self.flags[&left], self.flags[&right]);
        let (through_left, through_right) =
            (self.flag_unless_zero(builder, left, right), self.flag_unless_zero(builder, right, left));
        let one = builder.binary(LLVMOr, through_left, through_right);
        builder.binary(LLVMOr, both, one)
    }

    /// The flag of `value`, or false where `factor` is zero.
    fn flag_unless_zero(&self, builder: &mut Builder, value: Value, factor: Value) -> Value {
        let zero = builder.zero(builder.ty(factor));
        let is_nonzero = builder.compare_floats(FloatPredicate::LLVMRealUNE, factor, zero);
        builder.binary(LLVMAnd, self.flags[&value], is_nonzero)
    }
}

fn ask_analysis(builder: &mut Builder, value: Value) -> Value {
    let answer = builder.marker(Marker::HasDerivative, builder.context().int(8), &[value])[0];
    builder.cast(LLVMTrunc, answer, builder.context().int(1))
}
