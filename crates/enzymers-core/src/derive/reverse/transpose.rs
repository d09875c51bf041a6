//! Builds the reverse sweep: the mirror image of the control flow, with each linear instruction transposed.

use rustc_hash::FxHashMap;

use super::{
    Role, Subject, Sweeps,
    accumulate::{accumulate, take},
    adjoints::Adjoints,
    affine::Addresses,
    control::{Control, Step},
    gather::Gather,
    lookup::Lookup,
    order::Independence,
    plan::Plan,
    record::{Columns, Records, Scope},
    with_role,
};
use crate::{
    analysis::Loop,
    ir::{Access, Block, Builder, Flags, Function, Inst, Op, Value, Values},
    julia::Runtime,
    llvm::{Opcode::*, Ordering, Type},
};

struct Transposer<'a, 'r> {
    subject: &'a Subject<'a>,
    control: &'a Control,
    records: &'a Records,
    runtime: &'a mut Runtime<'r>,
    builder: Builder<'a>,
    lookup: Lookup<'a>,
    adjoints: Adjoints<'a>,
    /// The reversal of each block.
    blocks: FxHashMap<Block, Block>,
    /// The first block of each loop's reversed iteration, and the number of those that follow.
    heads: FxHashMap<Loop, (Block, Value)>,
    scope: Scope,
    /// The tangents among the parameters.
    params: Values,
    /// Set while the gathering version of a loop is built.
    gather: Option<Gather>,
}

pub(super) fn reverse_sweep(
    subject: &Subject,
    control: &Control,
    plan: &Plan,
    records: &Records,
    own: &Sweeps,
    runtime: &mut Runtime,
) -> Function {
    let source = subject.function();
    let mut function = Function::new(format!("{}_reverse", source.name));
    let params: Values = with_role(&source.params, &own.params, Role::is_tangent).collect();
    function.result_types = params.iter().map(|&param| source.ty(param)).collect();
    let mut lookup = Lookup::new(subject, control, plan);
    for param in with_role(&source.params, &own.params, Role::is_replayed) {
        lookup.available.insert(param, function.add_param(source.ty(param)));
    }
    let tangent_results = source.result_types.iter().zip(&own.results).filter(|(_, role)| role.is_tangent());
    let seeds: Values = tangent_results.map(|(&ty, _)| function.add_param(ty)).collect();
    for &value in &records.returned {
        lookup.available.insert(value, function.add_param(source.ty(value)));
    }
    let blocks = control.steps.iter().map(|step| (step.0, function.add_block())).collect();
    let builder = Builder::new(&mut function, runtime.module);
    let adjoints = Adjoints::new(subject);
    let mut this = Transposer {
        subject,
        control,
        records,
        runtime,
        builder,
        lookup,
        adjoints,
        blocks,
        heads: FxHashMap::default(),
        scope: None,
        params,
        gather: None,
    };

    let Some(&ret) = subject.cfg.returns(source).first() else {
        this.builder.inst(Op::Unreachable, &[], &[]);
        return function;
    };
    this.read_record(None, None);
    this.builder.jump(this.blocks[&source[ret].block]);
    for (result, &seed) in with_role(&source[ret].args, &own.results, Role::is_tangent).zip(&seeds) {
        this.add(result, seed);
    }
    control.steps.iter().for_each(|(block, step)| this.block(*block, step));
    function
}

impl Transposer<'_, '_> {
    fn get(&mut self, value: Value) -> Value {
        self.lookup.get(&mut self.builder, self.scope, value)
    }

    fn add(&mut self, tangent: Value, increment: Value) {
        self.adjoints.add(&mut self.builder, tangent, increment);
    }

    fn read_record(&mut self, scope: Scope, row: Option<(Columns, Value)>) {
        let source = self.subject.function();
        if let Some(record) = self.records.of(scope) {
            self.lookup.available.extend(record.read(&mut self.builder, |value| source.ty(value), row, self.runtime));
        }
    }

    fn leave(&mut self, block: Block, step: &Step) {
        let source = self.subject.function();
        let phis = source.phis(block).into_iter().filter(|&phi| self.subject.is_linear(phi));
        let phis: Vec<(Inst, Value)> =
            phis.filter_map(|phi| Some((phi, self.adjoints.take(&mut self.builder, source[phi].result())?))).collect();
        if let Step::Finish = step {
            let results: Values =
                self.params.iter().map(|&param| self.adjoints.take_or_zero(&mut self.builder, param)).collect();
            return self.builder.ret(&results);
        }
        self.adjoints.flush(&mut self.builder);
        let here = self.builder.block;
        // A block for the edge from `from`, which hands the phis' adjoints to what came along it.
        let edge = |this: &mut Self, from: Block| {
            this.builder.block = this.builder.function.add_block();
            for &(phi, adjoint) in &phis {
                this.add(source[phi].incoming_from(from).expect("an entry for each predecessor"), adjoint);
            }
            this.adjoints.flush(&mut this.builder);
            this.builder.block
        };
        let plain_edge = |this: &mut Self, from: Block| {
            let block = edge(this, from);
            this.builder.jump(this.blocks[&from]);
            this.builder.block = here;
            block
        };
        match step {
            Step::Finish => {}
            Step::Skip(target) => self.builder.jump(self.blocks[target]),
            Step::Edges { predecessors, selector } => {
                let targets: Vec<Block> = predecessors.iter().map(|&from| plain_edge(self, from)).collect();
                match (selector.map(|selector| self.get(selector)), &targets[..]) {
                    (None, _) => self.builder.jump(targets[0]),
                    (Some(selector), &[then, otherwise]) => self.builder.branch(selector, then, otherwise),
                    (Some(selector), _) => self.builder.dispatch(selector, &targets),
                }
            }
            &Step::Enter(id) => {
                let entry = edge(self, self.subject.loops.all[id].latch);
                self.builder.within(here, |builder| builder.jump(entry));
                self.enter_loop(id);
            }
            &Step::Repeat(id) => {
                let data = &self.subject.loops.all[id];
                let (head, counter) = self.heads[&id];
                let done = plain_edge(self, data.preheader);
                if let Some(gather) = &self.gather {
                    gather.advance(&mut self.builder, &mut self.lookup, counter);
                    self.builder.within(done, |builder| gather.finish(builder, &mut self.lookup));
                }
                let again = edge(self, data.latch);
                let one = self.builder.word(1);
                let previous =
                    self.builder.flagged(LLVMSub, Flags { no_signed_wrap: true, ..Flags::default() }, counter, one);
                self.builder.function.add_incoming(counter, again, previous);
                self.builder.jump(head);
                self.builder.block = here;
                let is_first = self.builder.is_zero(counter);
                self.builder.branch(is_first, done, again);
            }
        }
    }

    fn enter_loop(&mut self, id: Loop) {
        let (iterations, entry) = (self.control.iterations[&id], self.builder.block);
        self.lookup.entries.insert(id, entry);
        let last = self.get(iterations.last);
        let record = self.records.of(Some(id)).filter(|record| record.in_columns);
        let columns = record.map(|record| {
            record.columns(&mut self.builder, last, |builder, bytes| self.runtime.pop_bytes(builder, bytes))
        });
        let head = self.builder.function.add_block();
        let addresses = Addresses { subject: self.subject, control: self.control, id, ascending: true };
        let independence = Independence::find(addresses, &self.lookup, &self.builder, self.records.of(Some(id)));
        let ascending = independence.is_some();
        if let Some(columns) = columns.filter(|_| ascending) {
            columns.prefetch_earlier(&mut self.builder, self.runtime);
        }
        let gather = Gather::find(Addresses { ascending, ..addresses }, &self.lookup, &mut self.builder);
        // Independence implies all that gathering needs.
        let conflicts = independence.map(|it| it.apart).or_else(|| Some(gather.as_ref()?.conflicts(&self.builder)));
        if let Some(conflicts) = conflicts {
            let mut is_safe = self.builder.int(self.builder.context().int(1), 1);
            for (one, other) in conflicts {
                let is_apart = one.is_apart(&other, &mut self.builder, &mut self.lookup, id, last);
                is_safe = self.builder.binary(LLVMAnd, is_safe, is_apart);
            }
            let fast_head = self.builder.function.add_block();
            self.builder.branch(is_safe, fast_head, head);
            self.second_version(gather, id, |this| this.start_iteration(id, fast_head, last, columns, ascending));
            self.builder.function.rare_loops.push(head);
        } else {
            self.builder.jump(head);
        }
        self.start_iteration(id, head, last, columns, false);
    }

    fn start_iteration(&mut self, id: Loop, head: Block, last: Value, columns: Option<Columns>, ascending: bool) {
        self.builder.block = head;
        let remaining = self.builder.phi(self.builder.word_type(), &[(self.lookup.entries[&id], last)]);
        self.heads.insert(id, (head, remaining));
        let flags = Flags { no_signed_wrap: true, no_unsigned_wrap: true, ..Flags::default() };
        let counter = if ascending { self.builder.flagged(LLVMSub, flags, last, remaining) } else { remaining };
        self.lookup.available.insert(self.control.iterations[&id].counter, counter);
        self.read_record(Some(id), columns.map(|columns| (columns, counter)));
        self.builder.jump(self.blocks[&self.subject.loops.all[id].latch]);
    }

    /// Builds a faster version of a loop, in blocks of its own.
    fn second_version(&mut self, gather: Option<Gather>, id: Loop, start: impl FnOnce(&mut Self)) {
        let (subject, control) = (self.subject, self.control);
        let steps = control.steps.iter().filter(|step| subject.loops.contains(id, step.0));
        let usual: Vec<(Block, Block)> = steps.clone().map(|step| (step.0, self.blocks[&step.0])).collect();
        self.blocks.extend(usual.iter().map(|entry| (entry.0, self.builder.function.add_block())));
        self.gather = gather;
        start(self);
        steps.for_each(|(block, step)| self.block(*block, step));
        self.gather = None;
        self.blocks.extend(usual);
    }

    fn block(&mut self, block: Block, step: &Step) {
        let (subject, source) = (self.subject, self.subject.function());
        self.builder.block = self.blocks[&block];
        self.scope = subject.loops.of_block[block];
        for &inst in source.blocks[block].iter().rev() {
            self.builder.origin = source[inst].origin;
            if subject.is_reversed(inst) && !matches!(source[inst].op, Op::Phi(_)) {
                self.instruction(inst);
            }
        }
        self.leave(block, step);
    }

    fn instruction(&mut self, inst: Inst) {
        let source = self.subject.function();
        let data = &source[inst];
        match data.op {
            Op::Call(_) => self.call(inst),
            Op::ReverseBoxed => self.runtime.reverse_boxed_call(&mut self.builder),
            Op::KeepAlive => {
                let objects: Values = data.args.iter().map(|&object| self.get(object)).collect();
                let token = self.builder.preserve(&objects);
                self.builder.end_preserve(token);
            }
            Op::AtomicAdd(access) => {
                let (ty, address) = (source.ty(data.args[0]), self.get(data.args[1]));
                let access = Access { ordering: Ordering::LLVMAtomicOrderingMonotonic, ..access };
                let adjoint = self.builder.load(ty, address, access);
                self.add(data.args[0], adjoint);
            }
            Op::Store(access) => {
                let (ty, address) = (source.ty(data.args[0]), self.get(data.args[1]));
                let adjoint = take(self.subject, &mut self.builder, (data.args[1], address), access, ty);
                self.add(data.args[0], adjoint);
            }
            _ => {
                if let Some(adjoint) = self.adjoints.take(&mut self.builder, data.result()) {
                    self.propagate(inst, adjoint);
                }
            }
        }
    }

    fn propagate(&mut self, inst: Inst, adjoint: Value) {
        let source = self.subject.function();
        let (data, args) = (&source[inst], &source[inst].args);
        let ty = source.ty(data.result());
        let zero = self.builder.zero(ty);
        match &data.op {
            Op::Binary(LLVMFAdd, _) => args.iter().for_each(|&arg| self.add(arg, adjoint)),
            Op::Binary(LLVMFSub, _) | Op::Negate(_) => {
                let negated = self.builder.negate(adjoint);
                args[..args.len() - 1].iter().for_each(|&arg| self.add(arg, adjoint));
                self.add(args[args.len() - 1], negated);
            }
            &Op::Scale { divide, strong } => {
                let strong =
                    strong || self.adjoints.may_be_discarded(data.result()) && source.as_constant(args[1]).is_none();
                let factor = self.get(args[1]);
                let scaled = self.builder.value(Op::Scale { divide, strong }, &[adjoint, factor], ty);
                self.add(args[0], scaled);
            }
            Op::CheckNan => {
                let error = self.get(args[1]);
                let checked = self.builder.value(Op::CheckNan, &[adjoint, error], ty);
                self.add(args[0], checked);
            }
            Op::Select(_) => {
                let condition = self.get(args[0]);
                let (then, otherwise) =
                    (self.builder.select(condition, adjoint, zero), self.builder.select(condition, zero, adjoint));
                self.add(args[1], then);
                self.add(args[2], otherwise);
            }
            Op::Cast(opcode) => {
                let converted = self.builder.cast(
                    if *opcode == LLVMFPExt { LLVMFPTrunc } else { LLVMFPExt },
                    adjoint,
                    source.ty(args[0]),
                );
                self.add(args[0], converted);
            }
            Op::Load(_)
                if self.gather.as_ref().is_some_and(|gather| gather.defer(&mut self.builder, inst, adjoint)) => {}
            &Op::Load(access) => {
                let addresses = (args[0], self.get(args[0]));
                accumulate(self.subject, &mut self.builder, self.runtime, addresses, access, adjoint);
            }
            _ => self.propagate_through_vector(inst, adjoint),
        }
    }

    fn propagate_through_vector(&mut self, inst: Inst, adjoint: Value) {
        let source = self.subject.function();
        let (data, args) = (&source[inst], &source[inst].args);
        let vector: Type = source.ty(args[0]);
        let (zeros, zero) = (self.builder.zero(vector), self.builder.zero(vector.scalar()));
        match &data.op {
            Op::ExtractElement => {
                let index = self.get(args[1]);
                let spread = self.builder.value(Op::InsertElement, &[zeros, adjoint, index], vector);
                self.add(args[0], spread);
            }
            Op::InsertElement => {
                let index = self.get(args[2]);
                let element = self.builder.value(Op::ExtractElement, &[adjoint, index], vector.scalar());
                let others = self.builder.value(Op::InsertElement, &[adjoint, zero, index], vector);
                self.add(args[0], others);
                self.add(args[1], element);
            }
            Op::Shuffle(mask) => {
                let length = vector.vector_length().unwrap_or(1);
                for (lane, from) in (0..).zip(mask).filter_map(|(lane, &from)| Some((lane, u32::try_from(from).ok()?)))
                {
                    let element = self.builder.extract_lane(adjoint, lane);
                    let spread = self.builder.insert_lane(zeros, element, from % length);
                    self.add(args[(from / length) as usize], spread);
                }
            }
            op => unreachable!("{op:?} is not linear"),
        }
    }

    fn call(&mut self, inst: Inst) {
        let (source, callee) = (self.subject.function(), self.subject.callee(inst).expect("a call of a derivative"));
        let data = &source[inst];
        let mut args: Vec<Value> =
            with_role(&data.args, &callee.params, Role::is_replayed).map(|arg| self.get(arg)).collect();
        args.extend(
            with_role(&data.results, &callee.results, Role::is_tangent)
                .map(|result| self.adjoints.take_or_zero(&mut self.builder, result)),
        );
        let tangents: Values = with_role(&data.args, &callee.params, Role::is_tangent).collect();
        let types: Vec<Type> = tangents.iter().map(|&tangent| source.ty(tangent)).collect();
        for (tangent, adjoint) in tangents.into_iter().zip(self.builder.call(callee.reverse, &args, &types)) {
            self.add(tangent, adjoint);
        }
    }
}
