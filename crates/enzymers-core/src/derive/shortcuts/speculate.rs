//! Speculative execution: a copy of one side of a branch that can run although the program does not take it.
//!
//! The copy has no effect that the program can see, never throws, and has no endless loop. Wherever it cannot keep to
//! that, it *gives up*, by a jump to a block from which the program goes on as it was written. This file copies the
//! control flow, and [`operations`](super::operations) the other instructions.
//!
//! - Callees are inlined, and an edge to a throw gives up.
//! - Each back edge uses up fuel, since a loop may end only for the values that the shortcut does not take.
//! - Where the copy cannot tell whether the side has an effect, it leaves by another block, which
//!   [may refuse](super::refusals).

use std::cell::Cell;

use cranelift_entity::PrimaryMap;
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    fresh::Nodes,
    guards::array_header,
    is_scalar_float,
    operations::{is_bookkeeping, is_result_buffer},
    own::OwnPointers,
    pins::Pins,
};
use crate::{
    facts::abi::space,
    ir::{
        Access, AliasClass, Block, Builder, Cfg, Function, FunctionId, Inst, InstData, Marker, Meaning, Op, Program,
        Value, Values, reverse_postorder,
    },
    llvm::{IntPredicate, Opcode::*, Type},
};

/// The most instructions in one copy.
const LONGEST: usize = 2000;
/// A loop that ends by a test of integers is most likely counted, and may run longer than any other.
const FUEL: i64 = 1 << 24;
const UNCOUNTED_ITERATION: i64 = 1 << 12;

/// The part of a function between a branch and the block where its sides meet.
pub struct Region<'a> {
    pub function: FunctionId,
    /// Its fresh nodes.
    pub fresh: FixedBitSet,
    pub branch: Block,
    pub merge: Block,
    /// The blocks that a copy may enter.
    pub contains: &'a dyn Fn(Block) -> bool,
    /// If the shortcut leaves a loop, its header. The general side goes on with a whole copy of that loop.
    pub header: Option<Block>,
    /// Whether nothing outside the region uses a stack slot.
    pub owns: &'a dyn Fn(Value) -> bool,
}

/// Why a copy stops at an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    /// The side throws, or does not end.
    NoValue,
    Effect,
    /// It may or may not have an effect and a value, as with a call by run-time dispatch.
    Unknown,
}

/// What all copies for one branch share.
pub struct Context<'a> {
    pub program: &'a Program,
    pub nodes: &'a PrimaryMap<FunctionId, Nodes>,
    pub region: Region<'a>,
    pub give_up: Block,
    /// Where a copy goes at an [`Obstacle::Unknown`], and whether any does.
    pub undecided: Block,
    pub is_undecided: Cell<bool>,
    /// Whether the general side has met an effect.
    pub has_effect: Cell<bool>,
}

/// The side to copy.
#[derive(Clone, Copy)]
pub struct BranchSide<'a> {
    pub first: Block,
    pub is_general: bool,
    /// Blocks whose branch is to be copied as a jump, and its target.
    pub bypassed: &'a FxHashMap<Block, Block>,
    /// The floats that the other side has written. If there are any, this side must write to the same addresses,
    /// or to none.
    pub expected: &'a [Write],
}

/// A store that is held back.
#[derive(Clone, Copy)]
pub struct Write {
    pub value: Value,
    pub address: Value,
    pub access: Access,
    pub origin: Option<crate::llvm::Instruction>,
}

impl Write {
    pub fn load_old_value(self, builder: &mut Builder) -> Value {
        builder.origin = self.origin;
        builder.load(builder.ty(self.value), self.address, Access { inherits_facts: false, ..self.access })
    }
}

/// What a side has computed when it reaches the merge.
pub struct SideResult {
    /// For each phi of the merge.
    pub results: Values,
    /// With several paths, only the values of these are valid.
    pub writes: Vec<Write>,
    /// The floats that it has stored in its own objects.
    pub stored: Vec<Value>,
    /// What it has loaded from memory that the root has been [given](super::given).
    pub given: Vec<Value>,
    /// The objects among its results, and those that it hands over in a stack slot.
    pub objects: Vec<Value>,
    pub own: OwnPointers,
}

impl SideResult {
    pub fn is_constant(&self, function: &Function) -> bool {
        let mut all = self.results.iter().copied().chain(self.writes.iter().map(|write| write.value));
        all.all(|value| function.as_constant(function.restated(value)).is_some())
    }

    pub fn floats(&self, function: &Function) -> Vec<Value> {
        let all = self.results.iter().copied().chain(self.writes.iter().map(|write| write.value));
        all.filter(|&value| is_scalar_float(function, value)).collect()
    }
}

/// The successors of a block, if nothing throws. Inside a `try` block a throw is a branch on a flag.
pub fn successors_without_throw(function: &Function, block: Block) -> Vec<Block> {
    let Some(data) = function.terminator(block).map(|inst| &function[inst]) else { return Vec::new() };
    let condition = data.args.first().and_then(|&condition| function.definition(condition)?.op.meaning());
    match data.op {
        Op::Branch { targets, .. } if condition == Some(&Meaning::Marker(Marker::Threw)) => vec![targets[1]],
        _ => function.successors(block).into_vec(),
    }
}

/// A block of the source, and whether it is in the second copy of a loop.
type Place = (Block, bool);

/// The copy of the region, or of one callee.
#[derive(Default)]
pub(super) struct Activation {
    pub callee: Option<FunctionId>,
    /// The callee's control flow.
    cfg: Option<Cfg>,
    /// The callees that are being inlined, with this one.
    stack: Vec<FunctionId>,
    pub fresh: FixedBitSet,
    values: FxHashMap<(Value, bool), Value>,
    /// The copy of each block that an edge leads to, and the writes that are held back at its start.
    blocks: FxHashMap<Place, (Block, Vec<Write>)>,
    /// For each block, the edges into it: where they come from in the source and in the copy.
    edges: FxHashMap<Place, Vec<(Place, Block)>>,
    /// The blocks whose turn has come, even if no edge has led to them.
    started: FxHashSet<Place>,
    /// Where the copy goes on.
    end: Option<Block>,
    /// The edges to that, each with its results and its writes.
    arrivals: Vec<(Block, Values, Vec<Write>)>,
    /// All values that the last of those has written.
    written: Vec<Value>,
}

/// Which derivatives a copy gives the floats that it takes from outside or loads.
pub enum Inputs<'a, 'p> {
    Constant,
    Free,
    Pinned(&'a mut Pins<'p>),
}

pub(super) struct Speculation<'a, 'b, 'p> {
    pub builder: &'a mut Builder<'b>,
    pub context: &'a Context<'a>,
    side: BranchSide<'a>,
    pub inputs: Inputs<'a, 'p>,
    /// The block that the copy is appended to.
    pub start: Block,
    pub stored: Vec<Value>,
    pub given: Vec<Value>,
    pub own: OwnPointers,
    copied: usize,
    fuel: Option<Value>,
}

/// Appends a copy of a side, and leaves the builder at its end. Gives `None` if no path gets there.
pub fn speculate(builder: &mut Builder, context: &Context, side: BranchSide, inputs: Inputs) -> Option<SideResult> {
    let (start, (stored, given, own)) = (builder.block, Default::default());
    Speculation { builder, context, side, inputs, start, stored, given, own, copied: 0, fuel: None }.run(side.first)
}

impl Speculation<'_, '_, '_> {
    fn run(mut self, first: Block) -> Option<SideResult> {
        let mut frame = Activation { fresh: self.context.region.fresh.clone(), ..Activation::default() };
        let target = self.edge(&mut frame, (self.context.region.branch, false), first, &[]);
        self.builder.jump(target);
        self.copy_blocks(&mut frame, first);
        if let Some(fuel) = self.fuel {
            let full = self.builder.word(FUEL);
            self.builder.within(self.start, |builder| builder.store(full, fuel, Access::new(AliasClass::Stack, 8)));
        }
        let results = self.join(&frame).filter(|_| self.copied <= LONGEST)?;
        let mut writes = frame.arrivals[0].2.clone();
        for (position, write) in writes.iter_mut().enumerate() {
            let incoming: Vec<_> =
                frame.arrivals.iter().map(|arrival| (arrival.0, arrival.2[position].value)).collect();
            write.value = self.builder.phi(self.builder.ty(write.value), &incoming);
        }
        let written = frame.written.iter().filter(|_| frame.arrivals.len() == 1);
        let objects = results.iter().chain(written).copied().filter(|&value| self.builder.is_object(value)).collect();
        Some(SideResult { results, writes, stored: self.stored, given: self.given, objects, own: self.own })
    }

    pub(super) fn source(&self, frame: &Activation) -> &Function {
        frame.callee.map_or(self.builder, |callee| &self.context.program[callee])
    }

    fn join(&mut self, frame: &Activation) -> Option<Values> {
        self.builder.block = frame.end?;
        let phi = |position: usize| {
            let incoming: Vec<_> = frame.arrivals.iter().map(|arrival| (arrival.0, arrival.1[position])).collect();
            let phi = self.builder.phi(self.builder.ty(incoming[0].1), &incoming);
            self.own.add_phi(self.builder, phi, &Vec::from_iter(incoming.iter().map(|edge| edge.1)));
            phi
        };
        Some((0..frame.arrivals[0].1.len()).map(phi).collect())
    }

    fn value(&mut self, frame: &Activation, value: Value, is_second: bool) -> Value {
        if let Some(&copy) = frame.values.get(&(value, is_second)) {
            return copy;
        }
        if let Some(constant) = self.source(frame).as_constant(value) {
            return self.builder.function.constant(constant);
        }
        debug_assert!(frame.callee.is_none(), "a callee has no values from outside");
        match &mut self.inputs {
            Inputs::Constant => self.builder.within(self.start, |builder| builder.cut(value)),
            Inputs::Free => value,
            Inputs::Pinned(pins) => pins.pinned(self.builder, value),
        }
    }

    fn successors(&self, frame: &Activation, block: Block) -> Vec<Block> {
        match self.side.bypassed.get(&block).filter(|_| frame.callee.is_none()) {
            Some(&target) => vec![target],
            None => successors_without_throw(self.source(frame), block),
        }
    }

    /// Where an edge leads in the source, unless it ends the copy.
    fn place(&self, frame: &Activation, from: Place, to: Block) -> Option<Place> {
        if let Some(cfg) = &frame.cfg {
            return cfg.can_return(to).then_some((to, false));
        }
        (to != self.context.region.merge && (self.context.region.contains)(to))
            .then_some((to, from.1 || self.context.region.header == Some(to)))
    }

    fn copy_blocks(&mut self, frame: &mut Activation, first: Block) {
        let Some(first) = self.place(frame, (first, false), first) else { return };
        let order = reverse_postorder(first, |from: Place| {
            self.successors(frame, from.0).into_iter().filter_map(|to| self.place(frame, from, to)).collect()
        });
        let mut phis = Vec::new();
        for place in order {
            frame.started.insert(place);
            let Some((block, mut writes)) = frame.blocks.get(&place).cloned() else { continue };
            self.builder.block = block;
            for inst in self.source(frame).blocks[place.0].clone() {
                if let Err(obstacle) = self.instruction(frame, place, inst, &mut writes, &mut phis) {
                    tracing::trace!("a copy stops at {inst:?} in {}: {obstacle:?}", self.source(frame).name);
                    let exit = self.note(obstacle);
                    self.builder.jump(exit);
                    break;
                }
            }
        }
        for (place, data, phi) in phis {
            for (from, block) in frame.edges.get(&place).cloned().unwrap_or_default() {
                let value = self.value(frame, data.incoming_from(from.0).expect("a value for each edge"), from.1);
                self.builder.function.add_incoming(phi, block, value);
            }
        }
    }

    /// Notes an obstacle, and gives the block for a copy that stops there. The effects of the shortcut do not settle
    /// whether a slope is lost.
    pub(super) fn note(&self, obstacle: Obstacle) -> Block {
        match obstacle {
            Obstacle::NoValue => {}
            Obstacle::Effect if self.side.is_general => self.context.has_effect.set(true),
            Obstacle::Effect | Obstacle::Unknown => {
                self.context.is_undecided.set(true);
                return self.context.undecided;
            }
        }
        self.context.give_up
    }

    fn instruction(
        &mut self,
        frame: &mut Activation,
        place: Place,
        inst: Inst,
        writes: &mut Vec<Write>,
        phis: &mut Vec<(Place, InstData, Value)>,
    ) -> Result<(), Obstacle> {
        self.copied += 1;
        if self.copied > LONGEST {
            return Err(Obstacle::Unknown);
        }
        let data = self.source(frame)[inst].clone();
        let types: Vec<Type> = data.results.iter().map(|&result| self.source(frame).ty(result)).collect();
        self.builder.origin = data.origin;
        let results = if let Some((address, is_second)) = self.only_address(frame, place, &data) {
            [self.value(frame, address, is_second)].into_iter().collect()
        } else if let Op::Phi(_) = data.op {
            let phi = self.builder.phi(types[0], &[]);
            phis.push((place, data.clone(), phi));
            let is_earlier = |from: Block| from != place.0 && frame.started.contains(&(from, place.1));
            if types[0].is_pointer() && data.incoming().all(|(from, _)| is_earlier(from)) {
                let incoming = |&(from, _): &(Place, Block)| {
                    self.value(frame, data.incoming_from(from.0).expect("a value for each edge"), from.1)
                };
                let incoming: Vec<Value> = frame.edges[&place].iter().map(incoming).collect();
                self.own.add_phi(self.builder, phi, &incoming);
            }
            [phi].into_iter().collect()
        } else if is_bookkeeping(&data) {
            types.iter().map(|&ty| self.builder.zero(ty)).collect()
        } else {
            let args: Values = data.args.iter().map(|&arg| self.value(frame, arg, place.1)).collect();
            if data.op.is_terminator() {
                return self.terminator(frame, place, &data, args, writes);
            }
            self.operation(frame, inst, &InstData { args, ..data.clone() }, &types, writes)?
        };
        frame.values.extend(data.results.iter().map(|&result| (result, place.1)).zip(results));
        Ok(())
    }

    /// The value of a phi of elements' addresses, if all paths to it but one have given up. A broadcast has such a phi
    /// of an array and its copy, and the guard of an access must know which array it is.
    fn only_address(&self, frame: &Activation, place: Place, phi: &InstData) -> Option<(Value, bool)> {
        let source = self.source(frame);
        let &[(from, _)] = &frame.edges.get(&place).filter(|_| phi.incoming().count() > 1)?[..] else { return None };
        // Neither a latch nor a block that leaves a loop is like this, so the phi is not one that a loop needs.
        let has_given_up = |block: Block| {
            block != place.0 && frame.started.contains(&(block, place.1)) && source.successors(block).len() == 1
        };
        let is_only = phi.incoming().all(|(block, _)| block == from.0 || has_given_up(block));
        (is_only && source.address_space(phi.result()) == Some(space::LOADED)).then_some(())?;
        Some((phi.incoming_from(from.0)?, from.1))
    }

    pub(super) fn give_up_if(&mut self, condition: Value) {
        let rest = self.builder.function.add_block();
        self.builder.branch(condition, self.context.give_up, rest);
        self.builder.block = rest;
    }

    pub(super) fn inline(
        &mut self,
        caller: &Activation,
        call: Inst,
        callee: FunctionId,
        args: &[Value],
        writes: &[Write],
    ) -> Result<Values, Obstacle> {
        // Recursion is not followed. The function that is being rewritten is missing from the program, and has no blocks.
        let source = &self.context.program[callee];
        if caller.stack.contains(&callee) || !(1..=LONGEST).contains(&source.blocks.len()) {
            return Err(Obstacle::Unknown);
        }
        let values = source.params.iter().map(|&param| (param, false)).zip(args.iter().copied()).collect();
        let fresh = self.nodes_of(caller).fresh_in_callee(call, &caller.fresh, &self.context.nodes[callee]);
        let mut frame = Activation {
            callee: Some(callee),
            cfg: Some(Cfg::new(source)),
            fresh,
            stack: [&caller.stack[..], &[callee]].concat(),
            values,
            ..Activation::default()
        };
        let entry = self.edge(&mut frame, (Function::ENTRY, false), Function::ENTRY, writes);
        self.builder.jump(entry);
        self.copy_blocks(&mut frame, Function::ENTRY);
        let results = self.join(&frame);
        if results.is_none() {
            self.builder.block = self.builder.function.add_block();
        }
        results.ok_or(Obstacle::NoValue)
    }

    fn terminator(
        &mut self,
        frame: &mut Activation,
        from: Place,
        data: &InstData,
        args: Values,
        writes: &[Write],
    ) -> Result<(), Obstacle> {
        if matches!(data.op, Op::Return) && frame.callee.is_some() {
            let end = self.arrive(frame, args, writes);
            self.builder.jump(end);
            return Ok(());
        }
        let successors = self.successors(frame, from.0);
        let is_fork = matches!(data.op, Op::Branch { .. }) && successors.len() == 2;
        let edge = |(side, &to)| match is_fork && finds_shared_elements(self.source(frame), data.args[0], side == 0) {
            true => self.context.give_up,
            false => self.edge(frame, from, to, writes),
        };
        let targets: Vec<Block> = successors.iter().enumerate().map(edge).collect();
        match (&data.op, &targets[..]) {
            (_, &[only]) => self.builder.jump(only),
            (Op::Branch { .. }, &[then, otherwise]) => self.builder.branch(args[0], then, otherwise),
            (Op::Switch(cases), _) => {
                let copy = |case| targets[successors.iter().position(|to| to == case).expect("a successor")];
                self.builder.inst(Op::Switch(cases.iter().map(copy).collect()), &args, &[]);
            }
            _ => return Err(Obstacle::NoValue),
        }
        Ok(())
    }

    /// The target for the copy of an edge, which is to leave from the current block.
    fn edge(&mut self, frame: &mut Activation, from: Place, to: Block, writes: &[Write]) -> Block {
        if frame.callee.is_none() && to == self.context.region.merge {
            return self.reach_merge(frame, from, writes);
        }
        let Some(place) = self.place(frame, from, to) else { return self.context.give_up };
        let (target, held) =
            frame.blocks.entry(place).or_insert_with(|| (self.builder.function.add_block(), writes.to_vec())).clone();
        let key = |write: &Write| (write.value, write.address);
        if !held.iter().map(key).eq(writes.iter().map(key)) {
            return self.note(Obstacle::Unknown);
        }
        let is_back_edge = frame.started.contains(&place);
        if !is_back_edge && place.1 == from.1 {
            frame.edges.entry(place).or_default().push((from, self.builder.block));
            return target;
        }
        // A loop has a preheader, and a latch that counts.
        let (here, bridge) = (self.builder.block, self.builder.function.add_block());
        self.builder.block = bridge;
        if is_back_edge {
            self.use_fuel(frame, from.0);
        }
        frame.edges.entry(place).or_default().push((from, self.builder.block));
        self.builder.jump(target);
        self.builder.block = here;
        bridge
    }

    fn use_fuel(&mut self, frame: &Activation, latch: Block) {
        let source = self.source(frame);
        let condition = source.terminator(latch).and_then(|inst| source.definition(*source[inst].args.first()?));
        let cost =
            if condition.is_some_and(|data| matches!(data.op, Op::CompareInts(_))) { 1 } else { UNCOUNTED_ITERATION };
        let (builder, access) = (&mut *self.builder, Access::new(AliasClass::Stack, 8));
        let fuel = *self.fuel.get_or_insert_with(|| builder.alloca(builder.word_type(), false));
        let before = builder.load(builder.word_type(), fuel, access);
        let (left, zero) = (builder.with_constant(LLVMSub, before, cost), builder.word(0));
        builder.store(left, fuel, access);
        let is_empty = builder.compare_ints(IntPredicate::LLVMIntSLT, left, zero);
        self.give_up_if(is_empty);
    }

    fn arrive(&mut self, frame: &mut Activation, results: Values, writes: &[Write]) -> Block {
        frame.arrivals.push((self.builder.block, results, writes.to_vec()));
        *frame.end.get_or_insert_with(|| self.builder.function.add_block())
    }

    fn reach_merge(&mut self, frame: &mut Activation, from: Place, writes: &[Write]) -> Block {
        let incoming = |&phi: &Inst| self.builder[phi].incoming_from(from.0).expect("a value for each edge");
        let results: Values = self.builder.phis(self.context.region.merge).iter().map(incoming).collect();
        let results = results.into_iter().map(|result| self.value(frame, result, from.1)).collect();
        if self.side.expected.is_empty() {
            // The addresses of writes are those of the first path, so there can be no second.
            let has_writes = !writes.is_empty() || frame.arrivals.iter().any(|arrival| !arrival.2.is_empty());
            if has_writes && !frame.arrivals.is_empty() {
                return self.note(Obstacle::Unknown);
            }
            frame.written = writes.iter().map(|write| write.value).collect();
            return self.arrive(frame, results, writes);
        }
        // A stack slot that only the shortcut stores to has no old value, or holds a witness.
        let is_skipped = |write: &Write| !is_result_buffer(self.builder, write.address);
        let floats: Vec<Write> = match writes {
            [] if self.side.expected.iter().all(is_skipped) => {
                self.side.expected.iter().map(|&skipped| self.unchanged(skipped)).collect()
            }
            _ => writes.iter().copied().filter(|write| is_scalar_float(self.builder, write.value)).collect(),
        };
        let types = |write: &Write| (self.builder.ty(write.value), self.builder.ty(write.address));
        if !floats.iter().map(types).eq(self.side.expected.iter().map(types)) {
            return self.context.give_up;
        }
        let (here, bridge) = (self.builder.block, self.builder.function.add_block());
        self.builder.block = bridge;
        for (own, other) in floats.iter().zip(self.side.expected) {
            let differs = self.builder.compare_ints(IntPredicate::LLVMIntNE, own.address, other.address);
            self.give_up_if(differs);
        }
        frame.written = writes.iter().map(|write| write.value).collect();
        let end = self.arrive(frame, results, &floats);
        self.builder.jump(end);
        self.builder.block = here;
        bridge
    }
}

/// Whether a condition has this truth value because two arrays share their elements. A broadcast then copies its
/// operand, and following that side would hide from the guards which array is read.
fn finds_shared_elements(function: &Function, condition: Value, truth: bool) -> bool {
    let Some(test) = function.definition(condition) else { return false };
    match test.op {
        Op::CompareInts(predicate) => {
            predicate == if truth { IntPredicate::LLVMIntEQ } else { IntPredicate::LLVMIntNE }
                && test.args.iter().any(|&arg| array_header(function, arg).is_some())
        }
        Op::Select(_) | Op::Binary(LLVMAnd | LLVMOr, _) if function.ty(condition).int_width() == Some(1) => {
            test.args.iter().any(|&part| finds_shared_elements(function, part, truth))
        }
        _ => false,
    }
}
