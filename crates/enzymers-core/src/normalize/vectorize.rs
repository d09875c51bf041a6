//! Loop vectorisation for the reductions that are not linear: products, minima and maxima.
//!
//! LLVM vectorises such a loop in the function itself. But its derivative uses every partial result, so there the order
//! is fixed, and each sweep would be one chain of dependent scalar operations. The loop is therefore vectorised before
//! it is differentiated, which leaves one chain for each lane:
//!
//! ```text
//! loop:                              vector loop, for all whole vectors before the last iteration:
//!   p = phi [start, q]                 P = phi [<start, 1, 1, ...>, Q]
//!   q = fmul p, (load x[i])    =>      Q = fmul P, (load x[i..i + 16])
//!                                    the original loop, from the product of the lanes of Q
//! ```
//!
//! The loop must be one block of elementwise arithmetic on consecutive floats, with a known trip count. A product or a
//! sum is reordered only where the program allows that, as `@simd` does. A minimum or a maximum has the same value in
//! any order, but not the same [tie break](crate::analysis::find_tie_breaks), so a loop with one of those stays scalar.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Induction, Loop, Loops, Memory, find_tie_breaks, inductions, last_iteration},
    ir::{Access, Block, Builder, Callee, Cfg, Flags, Function, FunctionId, Inst, InstData, Math, Op, Program, Value},
    llvm::{DataLayout, IntPredicate::LLVMIntEQ, Module, Opcode::*},
};

/// Several hardware vectors, so that the latency of one chain is hidden by the others.
const LANES: u32 = 16;
const LONGEST_LOOP: usize = 64;

/// `next = op(phi, term)`, where nothing else in the loop uses `phi` or `next`.
#[derive(Clone, Copy)]
struct Reduction {
    phi: Inst,
    next: Inst,
    math: Math,
}

struct Candidate {
    id: Loop,
    inductions: Vec<Induction>,
    reductions: Vec<Reduction>,
}

pub fn vectorize_reductions(program: &mut Program, module: &Module, root: FunctionId) {
    let mut found = Vec::new();
    let tie_breaks = LazyCell::new(|| find_tie_breaks(&Memory::analyse(program, root)));
    for (id, function) in program.iter() {
        let Some(loops) = Loops::find(&Cfg::new(function)) else { continue };
        let breaks_tie = |&inst: &Inst| {
            Math::of_op(&function[inst].op).is_some_and(Math::has_tie)
                && tie_breaks.contains_key(&(id, function[inst].result()))
        };
        let candidates = loops.all.keys().filter_map(|id| Candidate::find(function, &loops, id, module.data_layout()));
        let candidates: Vec<Candidate> =
            candidates.filter(|it| !function.blocks[loops.all[it.id].header].iter().any(breaks_tie)).collect();
        found.push((id, loops, candidates));
    }
    drop(tie_breaks);
    for (id, loops, candidates) in found {
        for candidate in candidates {
            candidate.add_vector_loop(&mut Builder::new(&mut program[id], module), &loops);
        }
    }
}

/// The name, without its type, of a cheap intrinsic whose operands are all floats.
fn elementwise_intrinsic(function: &Function, data: &InstData) -> Option<String> {
    let Callee::External(callee) = data.op.as_call()?.callee else { return None };
    let is_cheap = Math::of_op(&data.op)?.cost() <= Math::Divide.cost();
    let is_uniform = data.args.iter().all(|&arg| function.ty(arg) == function.ty(data.result()));
    let name = callee.name();
    (is_cheap && is_uniform && name.starts_with("llvm.")).then_some(name.rsplit_once('.')?.0.into())
}

impl Candidate {
    fn find(function: &Function, loops: &Loops, id: Loop, data_layout: DataLayout) -> Option<Self> {
        let block = loops.all[id].header;
        let (&branch, body) = function.blocks[block].split_last()?;
        (loops.all[id].blocks.len() == 1 && body.len() <= LONGEST_LOOP).then_some(())?;
        let inductions = inductions(function, loops, id);
        // How much each integer and address grows in an iteration.
        let mut strides: FxHashMap<Value, i64> =
            inductions.iter().map(|it| Some((it.phi, function.as_int(it.step)?))).collect::<Option<_>>()?;
        let mut reductions = Vec::new();
        for &inst in body.iter().filter(|&&inst| function[inst].results != function[branch].args) {
            let data = &function[inst];
            let ty = function.ty(*data.results.first()?);
            let stride = |position: usize| match data.args[position] {
                arg if function.block_of(arg) == block => strides.get(&arg).copied(),
                _ => Some(0),
            };
            ty.vector_length().is_none().then_some(())?;
            if !ty.is_float() {
                let constant = || function.as_int(data.args[1]);
                let own = match data.op {
                    _ if !ty.is_pointer() && ty.int_width() != Some(64) => None,
                    Op::Phi(_) => strides.get(&data.result()).copied(),
                    Op::Offset { .. } | Op::Binary(LLVMAdd, _) => stride(0)?.checked_add(stride(1)?),
                    Op::Binary(LLVMMul, _) => stride(0)?.checked_mul(constant()?),
                    Op::Binary(LLVMShl, _) => {
                        stride(0)?.checked_mul(1 << constant().filter(|by| (0..32).contains(by))?)
                    }
                    _ => None,
                };
                strides.insert(data.result(), own?);
                continue;
            }
            let size = data_layout.store_size(ty) as i64;
            (size >= 4).then_some(())?;
            match &data.op {
                Op::Phi(_) => {
                    reductions.push(Reduction::find(function, inst, function[branch].op.is_simd_back_edge())?)
                }
                Op::Load(access) if !access.is_atomic() && !access.volatile && stride(0)? == size => {}
                Op::Binary(LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv, _) | Op::Negate(_) => {}
                _ => _ = elementwise_intrinsic(function, data)?,
            }
        }
        reductions.iter().any(|it| it.math != Math::Add).then_some(Self { id, inductions, reductions })
    }

    fn add_vector_loop(&self, builder: &mut Builder, loops: &Loops) {
        let Some(last) = last_iteration(builder, loops, self.id, &self.inductions) else { return };
        let (preheader, scalar) = (loops.all[self.id].preheader, loops.all[self.id].header);
        let [test, entry, body, exit, rest] = [(); 5].map(|()| builder.function.add_block());
        builder.function.retarget(preheader, scalar, test);
        builder.block = test;
        let vectors = builder.with_constant(LLVMLShr, last, LANES.ilog2().into());
        let is_short = builder.is_zero(vectors);
        builder.branch(is_short, rest, entry);
        builder.within(entry, |builder| builder.jump(body));

        builder.block = body;
        let zero = builder.word(0);
        let counter = builder.phi(builder.word_type(), &[(entry, zero)]);
        let mut widened = Widened { scalar, entry, values: FxHashMap::default() };
        for induction in &self.inductions {
            widened.values.insert(induction.phi, after_vectors(builder, induction, counter));
        }
        for reduction in &self.reductions {
            let start = builder[reduction.phi].incoming_from(preheader).expect("a start");
            let starts = builder.within(entry, |builder| reduction.starts(builder, start));
            let phi = builder.phi(builder.ty(starts), &[(entry, starts)]);
            widened.values.insert(builder[reduction.phi].result(), phi);
        }
        for inst in builder.blocks[scalar].clone() {
            if !matches!(builder[inst].op, Op::Phi(_) | Op::Branch { .. }) {
                widened.add(builder, inst);
            }
        }
        let next = builder.with_constant(LLVMAdd, counter, 1);
        builder.function.add_incoming(counter, body, next);
        let is_done = builder.compare_ints(LLVMIntEQ, next, vectors);
        builder.branch(is_done, exit, body);

        builder.block = exit;
        let mut resumed: Vec<(Value, Value)> =
            self.inductions.iter().map(|it| (it.phi, after_vectors(builder, it, vectors))).collect();
        for reduction in &self.reductions {
            let [phi, next] = [reduction.phi, reduction.next].map(|inst| builder[inst].result());
            builder.function.add_incoming(widened.values[&phi], body, widened.values[&next]);
            let lanes = builder.phi(builder.ty(widened.values[&next]), &[(body, widened.values[&next])]);
            resumed.push((phi, reduction.combine(builder, lanes)));
        }
        builder.jump(rest);
        builder.block = rest;
        for (phi, value) in resumed {
            let inst = builder.defining_inst(phi).expect("a phi");
            let start = builder.function.take_incoming(inst, preheader).expect("a start");
            let start = builder.phi(builder.ty(phi), &[(test, start), (exit, value)]);
            builder.function.add_incoming(phi, rest, start);
        }
        builder.jump(scalar);
    }
}

/// The value of an induction variable after this many vectors.
fn after_vectors(builder: &mut Builder, induction: &Induction, vectors: Value) -> Value {
    let iterations = builder.with_constant(LLVMMul, vectors, LANES.into());
    let distance = builder.binary(LLVMMul, iterations, induction.step);
    builder.binary(LLVMAdd, induction.start, distance)
}

/// The instruction `inst` on these operands, which may have any number of lanes.
fn elementwise(builder: &mut Builder, inst: Inst, args: &[Value]) -> Value {
    let (data, ty) = (builder[inst].clone(), builder.ty(args[0]));
    builder.origin = data.origin;
    match elementwise_intrinsic(builder, &data) {
        Some(name) => builder.intrinsic(&name, &[ty], args)[0],
        None => builder.value(data.op, args, ty),
    }
}

impl Reduction {
    fn find(function: &Function, phi: Inst, is_simd: bool) -> Option<Self> {
        let block = function[phi].block;
        let next = function.defining_inst(function[phi].incoming_from(block)?)?;
        let uses = |inst: Inst| {
            let args = function.blocks[block].iter().flat_map(|&user| &function[user].args);
            args.filter(|&&arg| arg == function[inst].result()).count()
        };
        let (data, math) = (&function[next], Math::of_op(&function[next].op)?);
        let may_reorder = match (math, &data.op) {
            (Math::Minimum | Math::Maximum, _) => true,
            (Math::Add | Math::Multiply, Op::Binary(_, flags)) => is_simd || flags.fast_math & Flags::REASSOCIATE != 0,
            _ => false,
        };
        let is_chain = data.args.contains(&function[phi].result()) && uses(phi) == 1 && uses(next) == 1;
        (may_reorder && is_chain).then_some(Self { phi, next, math })
    }

    /// A vector whose lanes combine to `start`.
    fn starts(&self, builder: &mut Builder, start: Value) -> Value {
        let neutral = match self.math {
            Math::Add => -0.0,
            Math::Multiply => 1.0,
            _ => return builder.splat(start, LANES),
        };
        let neutral = builder.float(builder.ty(start), neutral);
        let neutral = builder.splat(neutral, LANES);
        builder.insert_lane(neutral, start, 0)
    }

    /// Reduces a vector to a scalar, by halves.
    fn combine(&self, builder: &mut Builder, mut vector: Value) -> Value {
        for half in (1..LANES.ilog2()).rev().map(|power| 1 << power) {
            let halves = [0..half, half..2 * half].map(|lanes| builder.shuffle(vector, vector, lanes.collect()));
            vector = elementwise(builder, self.next, &halves);
        }
        let pair = [0, 1].map(|lane| builder.extract_lane(vector, lane));
        elementwise(builder, self.next, &pair)
    }
}

/// The body of the vector loop, as it is built.
struct Widened {
    scalar: Block,
    entry: Block,
    /// A vector for each float of the scalar loop, and the value in the first lane for each integer and address.
    values: FxHashMap<Value, Value>,
}

impl Widened {
    fn get(&mut self, builder: &mut Builder, value: Value) -> Value {
        if builder.block_of(value) != self.scalar && !builder.ty(value).is_float() {
            return value;
        }
        *self.values.entry(value).or_insert_with(|| builder.within(self.entry, |builder| builder.splat(value, LANES)))
    }

    fn add(&mut self, builder: &mut Builder, inst: Inst) {
        let data = builder[inst].clone();
        let args: Vec<Value> = data.args.iter().map(|&arg| self.get(builder, arg)).collect();
        let ty = builder.ty(data.result());
        builder.origin = data.origin;
        let copy = match data.op {
            Op::Load(access) => builder.load(ty.vector(LANES), args[0], Access { inherits_facts: false, ..access }),
            _ if ty.is_float() => elementwise(builder, inst, &args),
            ref op => builder.value(op.clone(), &args, ty),
        };
        self.values.insert(data.result(), copy);
    }
}
