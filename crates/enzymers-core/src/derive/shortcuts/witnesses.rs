//! Gives a *witness* to each test of a [magnitude](super::magnitudes) whose components cannot be pinned.
//!
//! A witness is a float that has a derivative if any of the tested floats has one. Where the shortcut may lose a slope by
//! those floats, it is [refused](super::refusals) unless the witness has none. The witness of a magnitude is computed beside
//! it, with a weighted sum of the components in place of the sum of their squares:
//!
//! ```text
//! s = phi [0, t]                s = phi [0, t];            s' = phi [0, t']
//! t = s + x * x        =>       t = s + x * x;             t' = α s' + β select(x == 0, x, 0)
//! n = call norm, a              n = call norm, a;          n' = n == 0 ? call norm', a : 0
//! ```
//!
//! `norm'` is a copy of the callee that returns the witness of its result.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    magnitudes::{Survey, returned, terms},
    pins::is_same_element,
};
use crate::{
    analysis::{Effects, Memory},
    ir::{
        Access, AliasClass, Block, Builder, Call, Callee, Cfg, FunctionId, InstData, Math, Meaning, Op, Program, Value,
    },
    llvm::{Module, Opcode::*},
};

/// The factors of the two terms of a sum. They differ so that tangents such as `[1, -1]` do not cancel, and are close to one so
/// that a long sum neither overflows nor forgets its first terms.
const WEIGHTS: [f64; 2] = [1.000_007_3, 0.999_995_9];

/// A witness for the floats of both of two witnesses.
pub fn combine(builder: &mut Builder, witnesses: [Value; 2]) -> Value {
    let [left, right] = [0, 1].map(|side| {
        let weight = builder.float(builder.ty(witnesses[side]), WEIGHTS[side]);
        builder.binary(LLVMFMul, witnesses[side], weight)
    });
    builder.binary(LLVMFAdd, left, right)
}

/// The witness of tests in several blocks. It is summed in a stack slot, as they run.
#[derive(Clone, Copy)]
pub struct Tally(Value);

impl Tally {
    fn access() -> Access {
        Access::new(AliasClass::Stack, 8)
    }

    /// Clears the slot at the end of `start`.
    pub fn starting_in(builder: &mut Builder, start: Block) -> Self {
        let double = builder.context().double();
        let (slot, zero) = (builder.alloca(double, false), builder.zero(double));
        builder.within(start, |builder| builder.store(zero, slot, Self::access()));
        Self(slot)
    }

    /// The same, and adds each test, which is given by its block and its operands.
    pub fn of_tests(builder: &mut Builder, start: Block, tests: &[(Block, [Value; 2])]) -> Self {
        builder.origin = builder.terminator(tests[0].0).and_then(|inst| builder[inst].origin);
        let tally = Self::starting_in(builder, start);
        for &(block, [left, right]) in tests {
            builder.block = block;
            let difference = builder.binary(LLVMFSub, left, right);
            let wide = builder.cast(LLVMFPExt, difference, builder.context().double());
            let mut witness = where_zero(builder, wide, wide);
            if let Some(is_same) = is_same_element(builder, left, right) {
                let zero = builder.zero(builder.ty(witness));
                witness = builder.select(is_same, zero, witness);
            }
            tally.add(builder, witness);
        }
        tally
    }

    pub fn add(self, builder: &mut Builder, witness: Value) {
        let terms = [self.total(builder), witness];
        let sum = combine(builder, terms);
        builder.store(sum, self.0, Self::access());
    }

    pub fn total(self, builder: &mut Builder) -> Value {
        builder.load(builder.context().double(), self.0, Self::access())
    }

    /// Gives the operands of a test that stands for all the others, which are always equal, and the witness.
    pub fn read(self, builder: &mut Builder) -> ([Value; 2], Value) {
        let (witness, zero) = (self.total(builder), builder.zero(builder.context().double()));
        ([builder.graft(zero, witness), zero], witness)
    }
}

pub struct Witnesses<'a> {
    module: &'a Module,
    /// The program without witnesses.
    source: Program,
    /// The functions that can be called a second time, since they write nothing.
    read_only: EntitySet<FunctionId>,
    /// For each callee, the copy that returns a witness, if its result is a magnitude.
    copies: FxHashMap<FunctionId, Option<FunctionId>>,
}

impl<'a> Witnesses<'a> {
    pub fn new(memory: &Memory, module: &'a Module) -> Self {
        let effects = Effects::analyse(memory);
        let functions = memory.sccs.iter().flat_map(|scc| scc.members.iter().copied());
        let mut read_only = EntitySet::new();
        functions.filter(|&id| effects.only_reads(id)).for_each(|id| _ = read_only.insert(id));
        Self { module, source: memory.program.clone(), read_only, copies: FxHashMap::default() }
    }

    /// Adds the witnesses of these magnitudes to a function, and gives them by their magnitudes.
    pub fn add(&mut self, program: &mut Program, id: FunctionId, magnitudes: &[Value]) -> FxHashMap<Value, Value> {
        let mut function = std::mem::take(&mut program[id]);
        let (mut slice, mut pending) = (FxHashSet::default(), magnitudes.to_vec());
        while let Some(value) = pending.pop() {
            let terms = terms(&function, value).filter(|_| slice.insert(value));
            pending.extend(terms.into_iter().flat_map(|terms| terms.components.into_iter().chain(terms.parts)));
        }
        let (order, mut found, mut phis) = (Cfg::new(&function).order, FxHashMap::default(), Vec::new());
        let builder = &mut Builder::new(&mut function, self.module);
        for block in order {
            builder.refill(block, |builder, inst| {
                builder.place(inst);
                let data = builder[inst].clone();
                let Some(&value) = data.results.first().filter(|value| slice.contains(value)) else { return };
                builder.origin = data.origin;
                let witness = match (&data.op, data.op.meaning()) {
                    (Op::Phi(_), _) => {
                        phis.push(inst);
                        Some(builder.phi(builder.ty(value), &[]))
                    }
                    (_, Some(Meaning::Defined)) => self.of_call(builder, program, &data),
                    _ => of_operation(builder, &data, &found),
                };
                found.extend(witness.map(|witness| (value, witness)));
            });
        }
        for phi in phis {
            let data = builder[phi].clone();
            for (from, value) in data.incoming() {
                let witness = witness_or_zero(builder, &found, value);
                builder.function.add_incoming(found[&data.result()], from, witness);
            }
        }
        program[id] = function;
        found
    }

    fn of_call(&mut self, builder: &mut Builder, program: &mut Program, data: &InstData) -> Option<Value> {
        let (call, ty) = (data.op.as_call()?, builder.ty(data.result()));
        let callee = Callee::Defined(self.copy_of(program, data.op.defined_callee()?)?);
        let (is_zero, mut edges) = (builder.is_zero(data.result()), [(builder.block, builder.zero(ty)); 2]);
        builder.when(is_zero, |builder| {
            let op = Op::Call(Call { callee, ..call.clone() }.into());
            edges[1] = (builder.block, builder.value(op, &data.args, ty));
        });
        Some(builder.phi(ty, &edges))
    }

    fn copy_of(&mut self, program: &mut Program, callee: FunctionId) -> Option<FunctionId> {
        if let Some(&known) = self.copies.get(&callee) {
            return known;
        }
        let (original, results) = (&self.source[callee], returned(&self.source[callee]));
        let is_magnitude = self.read_only.contains(callee) && Survey::of(&self.source, callee, &results).has_components;
        let copy = is_magnitude.then(|| {
            let mut copy = original.clone();
            copy.name += "_witness";
            program.push(copy)
        });
        self.copies.insert(callee, copy);
        let found = self.add(program, copy?, &results);
        let builder = &mut Builder::new(&mut program[copy?], self.module);
        for inst in Cfg::new(builder).returns(builder) {
            builder.function[inst].args[0] = witness_or_zero(builder, &found, builder[inst].args[0]);
        }
        copy
    }
}

fn witness_or_zero(builder: &mut Builder, found: &FxHashMap<Value, Value>, value: Value) -> Value {
    found.get(&value).copied().unwrap_or_else(|| builder.zero(builder.ty(value)))
}

/// `witness` where `value` is zero. A term that is not zero has been left out or multiplied by zero, and is not tested.
fn where_zero(builder: &mut Builder, value: Value, witness: Value) -> Value {
    let (is_zero, zero) = (builder.is_zero(value), builder.zero(builder.ty(witness)));
    builder.select(is_zero, witness, zero)
}

fn of_operation(builder: &mut Builder, data: &InstData, found: &FxHashMap<Value, Value>) -> Option<Value> {
    let (terms, mut all) = (terms(builder, data.result())?, Vec::new());
    for &component in &terms.components {
        all.push(where_zero(builder, component, component));
    }
    let is_product = Math::of_op(&data.op) == Some(Math::Multiply);
    for &term in terms.components.iter().chain(&terms.parts) {
        let Some(&witness) = found.get(&term) else { continue };
        all.push(if is_product { where_zero(builder, term, witness) } else { witness });
    }
    let sum = all.into_iter().reduce(|sum, term| combine(builder, [sum, term]))?;
    Some(match data.op {
        Op::Cast(opcode) => builder.cast(opcode, sum, builder.ty(data.result())),
        _ => sum,
    })
}
