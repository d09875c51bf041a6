//! Transposition: builds the reverse sweep as the mirror image of the control flow, with each linear instruction
//! transposed.
//!
//! Blocks are visited in the order that [`Control`] gives, and their instructions from last to first. Writing `x'` for
//! the adjoint of the tangent `x`:
//!
//! ```text
//! c = fadd a, b              a' += c'; b' += c'
//! c = scale a, k             a' += scale c', k
//! c = select f, a, b         a' += select f, c', 0; b' += select f, 0, c'
//! c = phi [a, b]             a' += c' on the edge back to a's block, and the same for b
//! c = load p                 p[] += c'
//! store a, p                 a' += p[]; p[] = 0
//! c = call g(a)              a' += call g_reverse(c')
//! ```
//!
//! Ordinary operands such as `k`, `f` and `p` are values of the forward sweep, and come from [`Lookup`].

mod loops;

use rustc_hash::FxHashMap;

use super::{
    Role, Subject, Sweeps,
    accumulate::{accumulate, take},
    adjoints::Adjoints,
    control::{Control, Step},
    lookup::Lookup,
    plan::TapePlan,
    record::{Columns, Records, Scope},
    versioning::FastVersion,
    with_role,
};
use crate::{
    analysis::Loop,
    derive::Host,
    ir::{Access, Block, Builder, Function, Inst, Op, Value, Values},
    llvm::{Opcode::*, Ordering, Type},
};

struct Transposer<'a, 'r> {
    subject: &'a Subject<'a>,
    control: &'a Control,
    records: &'a Records,
    host: &'a mut dyn Host<'r>,
    builder: Builder<'a>,
    lookup: Lookup<'a>,
    adjoints: Adjoints<'a>,
    /// The reversal of each block.
    blocks: FxHashMap<Block, Block>,
    heads: FxHashMap<Loop, loops::Head>,
    scope: Scope,
    /// The tangents among the parameters.
    params: Values,
    /// For each loop whose faster version is being built.
    fast_versions: FxHashMap<Loop, FastVersion>,
    private_buffer: Option<Value>,
}

pub(super) fn reverse_sweep(
    subject: &Subject,
    control: &Control,
    plan: &TapePlan,
    records: &Records,
    own: &Sweeps,
    host: &mut dyn Host,
) -> Function {
    let source = subject.function();
    let mut function = Function::new(format!("{}_reverse", source.name));
    let params: Values = with_role(&source.params, &own.params, Role::is_tangent).collect();
    function.result_types = params.iter().map(|&param| source.ty(param)).collect();
    let mut lookup = Lookup::new(subject, control, plan);
    for param in own.replayed(&source.params) {
        lookup.available.insert(param, function.add_param(source.ty(param)));
    }
    let tangent_results = source.result_types.iter().zip(&own.results).filter(|(_, role)| role.is_tangent());
    let seeds: Values = tangent_results.map(|(&ty, _)| function.add_param(ty)).collect();
    for &value in &records.returned {
        lookup.available.insert(value, function.add_param(source.ty(value)));
    }
    let blocks = control.steps.iter().map(|step| (step.0, function.add_block())).collect();
    let builder = Builder::new(&mut function, host.module);
    let adjoints = Adjoints::new(subject);
    let mut this = Transposer {
        subject,
        control,
        records,
        host,
        builder,
        lookup,
        adjoints,
        blocks,
        heads: FxHashMap::default(),
        scope: None,
        params,
        fast_versions: FxHashMap::default(),
        private_buffer: None,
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
    for (block, step) in &control.steps {
        this.block(*block, step);
    }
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
            self.lookup.available.extend(record.read(&mut self.builder, |value| source.ty(value), row, self.host));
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
        let edge = |this: &mut Self, from: Block| {
            let (here, block) = (this.builder.block, this.builder.function.add_block());
            this.builder.block = block;
            this.transpose_phis(&phis, from);
            this.builder.jump(this.blocks[&from]);
            this.builder.block = here;
            block
        };
        match step {
            Step::Finish => {}
            Step::Skip(target) => self.builder.jump(self.blocks[target]),
            Step::Edges { predecessors, selector } => {
                let targets: Vec<Block> = predecessors.iter().map(|&from| edge(self, from)).collect();
                match (selector.map(|selector| self.get(selector)), &targets[..]) {
                    (None, _) => self.builder.jump(targets[0]),
                    (Some(selector), &[then, otherwise]) => self.builder.branch(selector, then, otherwise),
                    (Some(selector), _) => self.builder.dispatch(selector, &targets),
                }
            }
            &Step::Enter(id) => {
                self.builder.continue_in_new_block();
                self.transpose_phis(&phis, self.subject.loops.all[id].latch);
                self.enter_loop(id);
            }
            &Step::Repeat(id) => self.repeat(id, &phis),
        }
    }

    /// Adds the adjoints of a block's phis to those of their operands on the edge from `from`.
    fn transpose_phis(&mut self, phis: &[(Inst, Value)], from: Block) {
        for &(phi, adjoint) in phis {
            self.add(self.subject.function()[phi].incoming_from(from).expect("an entry for each predecessor"), adjoint);
        }
        self.adjoints.flush(&mut self.builder);
    }

    fn block(&mut self, block: Block, step: &Step) {
        let (subject, source) = (self.subject, self.subject.function());
        self.builder.block = self.blocks[&block];
        self.scope = subject.loops.of_block[block];
        if let Some(record) = self.records.of_arm(block) {
            self.lookup.available.extend(record.read(&mut self.builder, |value| source.ty(value), None, self.host));
        }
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
            Op::ReverseBoxed => self.host.reverse_boxed_call(&mut self.builder),
            Op::PopBytes => {
                let bytes = self.get(data.args[0]);
                self.host.pop_bytes(&mut self.builder, bytes);
            }
            Op::KeepAlive => {
                let objects: Values = data.args.iter().map(|&object| self.get(object)).collect();
                let token = self.builder.preserve(&objects);
                self.builder.end_preserve(token);
            }
            Op::AtomicAdd(mut access) | Op::AddTo(mut access) => {
                let (ty, address) = (source.ty(data.args[0]), self.get(data.args[1]));
                if matches!(data.op, Op::AtomicAdd(_)) {
                    access.ordering = Ordering::LLVMAtomicOrderingMonotonic;
                }
                let adjoint = self.builder.load(ty, address, access);
                self.add(data.args[0], adjoint);
            }
            Op::Restore(access) => {
                let (old, address) = (self.get(data.args[0]), self.get(data.args[1]));
                self.builder.store(old, address, access);
            }
            Op::Store(access) => {
                let (ty, address) = (source.ty(data.args[0]), self.get(data.args[1]));
                let adjoint = take(self.subject, &mut self.builder, self.host, (data.args[1], address), access, ty);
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
            Op::Binary(LLVMFAdd, _) => {
                for &arg in args {
                    self.add(arg, adjoint);
                }
            }
            Op::Binary(LLVMFSub, _) | Op::Negate(_) => {
                let negated = self.builder.negate(adjoint);
                for &arg in &args[..args.len() - 1] {
                    self.add(arg, adjoint);
                }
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
            Op::Watch(watch, frames) => {
                let (op, condition) = (Op::Watch(watch.transposed(), frames.clone()), self.get(args[1]));
                let watched = self.builder.value(op, &[adjoint, condition], ty);
                self.add(args[0], watched);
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
            &Op::Load(access) => self.add_to_memory(inst, access, adjoint),
            _ => self.propagate_through_vector(inst, adjoint),
        }
    }

    fn add_to_memory(&mut self, load: Inst, access: Access, adjoint: Value) {
        let (shadow, mut private) = (self.subject.function()[load].args[0], None);
        if let Some((id, version)) = self.scope.and_then(|id| self.fast_versions.get_key_value(&id)) {
            if version.gather.defer(&mut self.builder, load, adjoint) {
                return;
            }
            private = version.privatized.address_for_load(&mut self.builder, load, self.heads[id].remaining);
        }
        let address = private.unwrap_or_else(|| self.get(shadow));
        accumulate(self.subject, &mut self.builder, self.host, (shadow, address), access, adjoint);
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
                let length = vector.vector_length().unwrap_or(1) as usize;
                let mut readers = vec![Vec::new(); 2 * length];
                for (lane, &from) in (0..).zip(mask).filter(|(_, from)| **from >= 0) {
                    readers[from as usize].push(lane);
                }
                // Each shuffle back gives every lane of an operand the adjoint of one of its readers, or else a zero.
                let (nothing, beyond) = (self.builder.zero(self.builder.ty(adjoint)), mask.len() as i32);
                for (&operand, readers) in args.iter().zip(readers.chunks_mut(length)) {
                    while readers.iter().any(|lanes| !lanes.is_empty()) {
                        let back = readers.iter_mut().map(|lanes| lanes.pop().unwrap_or(beyond)).collect();
                        let moved = self.builder.shuffle(adjoint, nothing, back);
                        self.add(operand, moved);
                    }
                }
            }
            op => unreachable!("{op:?} is not linear"),
        }
    }

    fn call(&mut self, inst: Inst) {
        let (source, callee) = (self.subject.function(), self.subject.callee(inst).expect("a call of a derivative"));
        let data = &source[inst];
        let mut args: Vec<Value> = callee.replayed(&data.args).map(|arg| self.get(arg)).collect();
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
