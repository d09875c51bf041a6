//! Preaccumulation of loops: computes a loop's Jacobian in the forward sweep, so that the loop needs no tape.
//!
//! Many loops depend on a few active scalars only: a sum over data with some parameters, the steps of a small system of
//! equations, or a series. Such a loop carries one vector for each of its tangents, with a lane for each input. That is
//! forward mode, and in a loop that waits for a recurrence or for `exp` the vectors cost next to nothing. What is left
//! for the reverse sweep is one product with the Jacobian, after the loop:
//!
//! ```text
//! loop:                                    loop:
//!   du = phi [du0, dv]                       U = phi [<1, 0>, V]
//!   dv = fadd (scale du, a), db     =>       V = fadd (fmul U, <a, a>), <0, 1>
//! exit:                                    exit:
//!   ... dv ...                               dv = fadd (scale du0, V[0]), (scale db, V[1])
//! ```
//!
//! The vectors are ordinary values. An input is a tangent from before the loop, or one that each iteration loads from
//! the same address. The loop may have inner loops, but no other access to shadow memory, and no call of a derivative.
//! See Griewank and Walther, "Evaluating Derivatives", chapter 10.

use std::cell::LazyCell;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{Subject, independence::carries_only_sums, invariants::TapeScopes};
use crate::{
    analysis::{Loop, Loops},
    derive::linearize::Linearized,
    ir::{Block, Builder, Flags, Function, Inst, Math, Op, Value, Values, Watch},
    llvm::{self, Module, Opcode::*, Type},
};

/// The lanes of the widest vector.
const MOST_INPUTS: usize = 8;
/// With more results, the Jacobian of a short loop would take more tape than the loop itself.
const MOST_OUTPUTS: usize = 8;

struct Candidate {
    id: Loop,
    exit: Block,
    ty: Type,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// The loop's linear instructions that are not inputs, each after those that dominate it.
    linear: Vec<Inst>,
}

pub fn preaccumulate_loops(subject: &mut Subject, module: &Module) {
    let chosen = outermost_candidates(subject);
    if chosen.is_empty() {
        return;
    }
    let (mut function, mut replacements) = (std::mem::take(&mut subject.linearized.function), FxHashMap::default());
    for candidate in chosen {
        let mut builder = Builder::new(&mut function, module);
        let vectors = candidate.carry_vectors(&mut builder);
        let (linearized, loops) = (&mut subject.linearized, &subject.loops);
        let mut exit = Exit { builder, linearized, loops, id: candidate.id, repeated: FxHashMap::default() };
        replacements.extend(candidate.multiply(&mut exit, &vectors));
    }
    function.replace_values(&replacements);
    function.remove_dead_code(super::is_removable);
    subject.linearized.function = function;
    subject.leaving.take();
}

fn outermost_candidates(subject: &Subject) -> Vec<Candidate> {
    let (loops, scopes) = (&subject.loops, LazyCell::new(|| TapeScopes::find(subject)));
    let (mut covered, mut chosen) = (EntitySet::new(), Vec::new());
    for (id, data) in &loops.all {
        let is_invariant = |value| loops.depth(scopes.of(value)) < data.depth;
        if data.parent.is_some_and(|parent| covered.contains(parent)) {
            covered.insert(id);
        } else if let Some(candidate) = Candidate::find(subject, id, is_invariant) {
            covered.insert(id);
            chosen.push(candidate);
        }
    }
    chosen
}

impl Candidate {
    fn find(subject: &Subject, id: Loop, is_invariant: impl Fn(Value) -> bool) -> Option<Self> {
        let (function, cfg, loops, data) = (subject.function(), &subject.cfg, &subject.loops, &subject.loops.all[id]);
        let mut outputs = subject.leaving_tangents(id).to_vec();
        outputs.sort();
        outputs.dedup();
        let ty = function.ty(*outputs.first()?);
        let mut exits = function.successors(data.latch).into_iter();
        let exit = exits.find(|&block| block != data.header && cfg.predecessors[block][..] == [data.latch])?;
        let is_plain = ty == ty.context().double() || ty == ty.context().float();
        (is_plain && outputs.len() <= MOST_OUTPUTS).then_some(())?;

        let mut blocks = data.blocks.clone();
        blocks.sort_by_key(|&block| cfg.position(block));
        let insts = || blocks.iter().flat_map(|&block| &function.blocks[block]).copied();
        let (mut inputs, mut linear) = (Vec::new(), Vec::new());
        for inst in insts().filter(|&inst| subject.is_reversed(inst)) {
            let own = &function[inst];
            (function.ty(*own.results.first()?) == ty).then_some(())?;
            match own.op {
                Op::Phi(_) | Op::Binary(..) | Op::Negate(_) | Op::Scale { .. } | Op::Select(_) | Op::Watch(..) => {
                    linear.push(inst)
                }
                Op::Load(_) if own.op.is_removable() && cfg.dominates(own.block, data.latch) => {
                    is_invariant(own.args[0]).then(|| inputs.push(own.result()))?
                }
                _ => return None,
            }
            for &arg in own.args.iter().filter(|&&arg| subject.is_tangent(arg)) {
                if !loops.contains(id, function.block_of(arg)) && !inputs.contains(&arg) {
                    inputs.push(arg);
                }
            }
            (inputs.len() <= MOST_INPUTS).then_some(())?;
        }
        // Any other loop is faster in two sweeps, of which at least the second is vectorised.
        let mut nest = blocks.iter().filter_map(|&block| loops.with_header(block));
        let has_recurrence = nest.any(|inner| !carries_only_sums(subject, inner));
        let has_call = insts().any(|inst| Math::is_julia_call(function, &function[inst]));
        (!inputs.is_empty() && (has_recurrence || has_call)).then_some(Self { id, exit, ty, inputs, outputs, linear })
    }

    fn lanes(&self) -> u32 {
        self.inputs.len().next_power_of_two().max(2) as u32
    }

    /// For each tangent of the loop, a bit for each input that it may depend on.
    fn sparsity(&self, function: &Function) -> FxHashMap<Value, u32> {
        let mut bits: FxHashMap<Value, u32> =
            (0..).zip(&self.inputs).map(|(lane, &input)| (input, 1 << lane)).collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for data in self.linear.iter().map(|&inst| &function[inst]) {
                let all = data.args.iter().filter_map(|arg| bits.get(arg)).fold(0, |all, one| all | one);
                changed |= bits.insert(data.result(), all) != Some(all);
            }
        }
        bits
    }

    /// Adds a vector for each tangent of the loop, which holds its derivatives by the inputs.
    fn carry_vectors(&self, builder: &mut Builder) -> FxHashMap<Value, Value> {
        let (lanes, mut vectors) = (self.lanes(), FxHashMap::default());
        let zeros = builder.zero(self.ty.vector(lanes));
        for (lane, &input) in (0..).zip(&self.inputs) {
            let unit: Vec<_> =
                (0..lanes).map(|other| self.ty.const_float(f64::from(u8::from(other == lane)))).collect();
            vectors.insert(input, builder.function.constant(llvm::Value::const_vector(&unit)));
        }
        for &inst in &self.linear {
            let data = builder[inst].clone();
            (builder.block, builder.origin) = (data.block, data.origin);
            let of = |position: usize| vectors.get(&data.args[position]).copied().unwrap_or(zeros);
            let mut args: Values = (0..data.args.len()).map(of).collect();
            match data.op {
                Op::Phi(_) => {
                    vectors.insert(data.result(), builder.phi(self.ty.vector(lanes), &[]));
                    continue;
                }
                Op::Select(_) => args[0] = data.args[0],
                Op::Watch(..) => args[1] = builder.splat(data.args[1], lanes),
                Op::Scale { divide, strong } => {
                    args[1] = builder.splat(data.args[1], lanes);
                    // As in forward mode, a zero slope must win over an infinite derivative.
                    if strong && !divide {
                        let is_flat = builder.is_zero(args[1]);
                        args[0] = builder.select(is_flat, zeros, args[0]);
                    }
                }
                _ => {}
            }
            // LLVM may regroup the vector arithmetic, to shorten the chain from one iteration to the next.
            let flags = Flags::fast(Flags::REASSOCIATE | Flags::NO_SIGNED_ZEROS | Flags::CONTRACT);
            let op = match data.op {
                Op::Binary(opcode, _) => Op::Binary(opcode, flags),
                Op::Scale { divide: false, strong: false } => Op::Binary(LLVMFMul, flags),
                // The pole may be before the loop, and is then reversed later.
                Op::Watch(Watch::Absorber, ref frames) => Op::Watch(Watch::Unseen, frames.clone()),
                ref op => op.clone(),
            };
            vectors.insert(data.result(), builder.value(op, &args, self.ty.vector(lanes)));
        }
        for &inst in &self.linear {
            let data = builder[inst].clone();
            for (from, value) in data.incoming() {
                builder.function.add_incoming(vectors[&data.result()], from, *vectors.get(&value).unwrap_or(&zeros));
            }
        }
        vectors
    }

    /// Computes the outputs from the inputs at the start of the exit block. Gives each tangent that this replaces, with
    /// its replacement.
    fn multiply(&self, exit: &mut Exit, vectors: &FxHashMap<Value, Value>) -> Vec<(Value, Value)> {
        let sparsity = self.sparsity(&exit.builder);
        exit.builder.block = self.exit;
        let rest = std::mem::take(&mut exit.builder.function.blocks[self.exit]);
        let inputs: Vec<Value> = self.inputs.iter().map(|&input| exit.repeat(input)).collect();
        let (latch, mut replacements) = (exit.loops.all[self.id].latch, Vec::new());
        for &output in &self.outputs {
            let row = exit.builder.phi(self.ty.vector(self.lanes()), &[(latch, vectors[&output])]);
            let mut sum = exit.builder.zero(self.ty);
            for (lane, &input) in (0..).zip(&inputs).filter(|(lane, _)| sparsity[&output] >> lane & 1 == 1) {
                // A zero must win on either side. The output may be discarded, and its slopes may then be anything. And
                // the branches that used an input may never have run.
                let (slope, zero) = (exit.builder.extract_lane(row, lane), exit.builder.zero(self.ty));
                let is_flat = exit.builder.is_zero(slope);
                let input = exit.builder.select(is_flat, zero, input);
                let term = exit.builder.value(Op::Scale { divide: false, strong: true }, &[input, slope], self.ty);
                sum = exit.builder.binary(LLVMFAdd, sum, term);
                exit.linearized.tangents.extend([input, term, sum]);
            }
            replacements.push((output, sum));
        }
        for inst in rest {
            let data = &exit.builder[inst];
            match data.op {
                Op::Phi(_) if exit.linearized.tangents.contains(data.result()) => {
                    replacements.push((data.result(), data.args[0]))
                }
                _ => exit.builder.place(inst),
            }
        }
        replacements
    }
}

/// Builds code after the loop `id`.
struct Exit<'a> {
    builder: Builder<'a>,
    /// Its function is in the builder.
    linearized: &'a mut Linearized,
    loops: &'a Loops,
    id: Loop,
    repeated: FxHashMap<Value, Value>,
}

impl Exit<'_> {
    /// Computes a value that is invariant in the loop once more, unless it is from before the loop.
    fn repeat(&mut self, value: Value) -> Value {
        let inside = self.builder.definition(value).filter(|data| self.loops.contains(self.id, data.block));
        let Some(mut data) = inside.cloned() else { return value };
        if let Some(&copy) = self.repeated.get(&value) {
            return copy;
        }
        if let Op::Load(access) = &mut data.op {
            access.invariant_loops = 0;
        }
        let args: Values = data.args.iter().map(|&arg| self.repeat(arg)).collect();
        let types: Vec<Type> = data.results.iter().map(|&result| self.builder.ty(result)).collect();
        self.builder.origin = data.origin;
        let copy = self.builder.inst(data.op, &args, &types);
        for (&old, &new) in data.results.iter().zip(&self.builder[copy].results) {
            self.repeated.insert(old, new);
            for marks in [&mut self.linearized.tangents, &mut self.linearized.repeatable] {
                marks.extend(marks.contains(old).then_some(new));
            }
        }
        self.repeated[&value]
    }
}
