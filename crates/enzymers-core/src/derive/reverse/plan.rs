//! Decides which values go on the tape and which are recomputed, by a minimum cut.
//!
//! The reverse sweep needs some values of the forward sweep. Each can be taped, or recomputed from its operands, which
//! are then needed in turn. Each value is two vertices, `computed` and `available`. The sink's side of the cut is what
//! the reverse sweep does: having `computed` there costs the computation and needs the operands `available`, and having
//! only `available` there costs a place on the tape.
//!
//! ```text
//! source --(cost of recomputing v)--> computed(v) --(cost of taping v)--> available(v)
//! available(v) --(infinite)--> computed(each user of v), or the sink if the reverse sweep uses v itself
//!
//! x = load p        overwritten later, so it cannot be recomputed
//! a = fmul x, x     needed
//! b = fadd x, 1     needed: taping x alone is cheaper than taping a and b
//! ```
//!
//! Costs are weighted by loop depth. Some choices are impossible, and have an infinite cost:
//!
//! - taping an address on the stack or inside an object;
//! - recomputing a phi, a call with effects, or a load whose memory may have changed;
//! - recomputing a comparison of floats that LLVM may round differently the second time.

use cranelift_entity::EntitySet;
use petgraph::{
    Direction,
    algo::dinics,
    graph::{DiGraph, NodeIndex},
    visit::EdgeRef,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Subject, Sweeps, control::Control, invariants::TapeScopes, outer_invariants};
use crate::{
    Error,
    facts::{SHARED, abi::space},
    ir::{AliasClass, Math, Meaning, Op, Value},
    llvm::{DataLayout, Opcode::*},
};

// Costs are in eighths of the time of a floating-point addition.
const INTEGER_COST: u64 = 1;
const FLOAT_COST: u64 = 8;
const LOAD_COST: u64 = 8;
const TAPE_COST: u64 = 24;
const TAPE_COST_PER_BYTE: u64 = 4;
/// Divides the cost of taping a value that is [invariant in the outer loop](super::outer_invariants), and a parameter
/// that the caller can pass again.
const DISCOUNT: u64 = 3;
/// Multiplies the cost of taping a float in a loop that is known to be long, whose records do not stay in the first cache.
const LONG_LOOP_FACTOR: u64 = 3;
const OBJECT_TAPE_COST: u64 = 200;
/// The assumed trip count of a loop, and the depth beyond which loops count no further.
const TRIPS: u64 = 16;
const DEEPEST: u32 = 6;
const IMPOSSIBLE: u64 = 1 << 52;

pub struct TapePlan {
    /// Sorted.
    pub taped: Vec<Value>,
    pub recomputed: EntitySet<Value>,
    pub cost: u64,
    /// For each flag that is taped [in a word](super::flags), the value that takes it out again.
    pub unpacked: FxHashMap<Value, Value>,
    pub tape_scopes: TapeScopes,
    pub outer_invariants: EntitySet<Value>,
}

struct Costs<'a> {
    subject: &'a Subject<'a>,
    data_layout: DataLayout,
    tape_scopes: TapeScopes,
    outer_invariants: EntitySet<Value>,
    /// Parameters that the caller could pass again.
    askable: FxHashSet<Value>,
    /// Floats that may come out differently when computed again.
    inexact: EntitySet<Value>,
}

impl TapePlan {
    /// The best plan, if there is any, without settling which parameters are passed again.
    pub fn trial(subject: &Subject, control: &Control, own: &Sweeps, data_layout: DataLayout) -> Option<Self> {
        let costs = Costs::new(subject, control, data_layout);
        costs.cheapest_tape(control, own).ok().map(|cut| costs.into_plan(cut))
    }

    /// Plans the tape. If [`Sweeps::asked_for`] is not settled yet, this also decides which parameters the reverse
    /// sweep is passed again in place of taping them.
    pub fn choose(subject: &Subject, control: &Control, own: &Sweeps, data_layout: DataLayout) -> Result<Self, Error> {
        let params = &subject.function().params;
        let mut costs = Costs::new(subject, control, data_layout);
        if own.asked_for.get().is_none() {
            // Floats are never asked for. The caller might recompute one with other rounding, and a branch on it would
            // then go the other way.
            costs.askable = params.iter().copied().filter(|&param| !subject.function().ty(param).is_float()).collect();
            let mut cut = costs.cheapest_tape(control, own)?;
            let is_asked_for = |value: &Value| costs.askable.contains(value) && cut.taped.binary_search(value).is_ok();
            own.asked_for.get_or_init(|| (0..params.len()).filter(|&at| is_asked_for(&params[at])).collect());
            // A recursive function is its own caller, so it now needs those arguments too and is planned again.
            if !subject.linearized.marks.recursive {
                cut.taped.retain(|value| !costs.askable.contains(value));
                return Ok(costs.into_plan(cut));
            }
            costs.askable.clear();
        }
        let cut = costs.cheapest_tape(control, own)?;
        Ok(costs.into_plan(cut))
    }
}

struct Cut {
    cost: u64,
    taped: Vec<Value>,
    recomputed: EntitySet<Value>,
}

impl Costs<'_> {
    fn into_plan(self, Cut { cost, taped, recomputed }: Cut) -> TapePlan {
        let Self { tape_scopes, outer_invariants, .. } = self;
        TapePlan { taped, recomputed, cost, unpacked: FxHashMap::default(), tape_scopes, outer_invariants }
    }

    fn cheapest_tape(&self, control: &Control, own: &Sweeps) -> Result<Cut, Error> {
        let (subject, function) = (self.subject, self.subject.function());
        let mut free: FxHashSet<Value> = own.replayed(&function.params).collect();
        for iterations in control.iterations.values() {
            free.insert(iterations.counter);
        }

        let mut graph = DiGraph::<(), u64>::new();
        let (source, sink) = (graph.add_node(()), graph.add_node(()));
        let mut vertices: FxHashMap<Value, (NodeIndex, NodeIndex)> = FxHashMap::default();
        let insts = control.steps.iter().flat_map(|step| &function.blocks[step.0]);
        let needed = insts.flat_map(|&inst| subject.needs(inst)).chain(control.needs());
        let mut pending: Vec<(Value, NodeIndex)> = needed.map(|value| (value, sink)).collect();
        while let Some((value, user)) = pending.pop() {
            let value = control.resolve(value);
            if function.as_constant(value).is_some() || free.contains(&value) {
                continue;
            }
            let (_, available) = *vertices.entry(value).or_insert_with(|| {
                let (computed, available) = (graph.add_node(()), graph.add_node(()));
                let recomputing = self.of_recomputing(value);
                graph.add_edge(source, computed, recomputing.unwrap_or(IMPOSSIBLE));
                graph.add_edge(computed, available, self.of_taping(value).unwrap_or(IMPOSSIBLE));
                if let Some(data) = function.definition(value).filter(|_| recomputing.is_some()) {
                    pending.extend(subject.operands(data).iter().map(|&arg| (arg, computed)));
                }
                (computed, available)
            });
            graph.add_edge(available, user, IMPOSSIBLE);
        }
        let (cost, flows) = dinics(&graph, source, sink);
        if cost >= IMPOSSIBLE {
            return Err(Error::Unsupported {
                what: format!("an address that the reverse sweep of {} cannot recover", function.name),
                frames: Vec::new(),
            });
        }

        // The reverse sweep's side is whatever can still send flow to the sink.
        let mut in_reverse = vec![false; graph.node_count()];
        let mut pending = vec![sink];
        while let Some(vertex) = pending.pop() {
            if !std::mem::replace(&mut in_reverse[vertex.index()], true) {
                let unsaturated = graph
                    .edges_directed(vertex, Direction::Incoming)
                    .filter(|edge| flows[edge.id().index()] < *edge.weight());
                let used =
                    graph.edges_directed(vertex, Direction::Outgoing).filter(|edge| flows[edge.id().index()] > 0);
                pending.extend(unsaturated.map(|edge| edge.source()).chain(used.map(|edge| edge.target())));
            }
        }
        let is_cut = |(computed, available): (NodeIndex, NodeIndex)| {
            !in_reverse[computed.index()] && in_reverse[available.index()]
        };
        let mut recomputed = EntitySet::new();
        recomputed.extend(vertices.iter().filter(|entry| in_reverse[entry.1.0.index()]).map(|entry| *entry.0));
        let mut taped: Vec<Value> = vertices.into_iter().filter(|entry| is_cut(entry.1)).map(|entry| entry.0).collect();
        taped.sort();
        Ok(Cut { cost, taped, recomputed })
    }
}

impl<'a> Costs<'a> {
    fn new(subject: &'a Subject<'a>, control: &Control, data_layout: DataLayout) -> Self {
        let function = subject.function();
        let mut inexact = EntitySet::new();
        for data in subject.cfg.returning_insts(function).map(|inst| &function[inst]).filter(|data| data.op.is_pure()) {
            let is_loose = match &data.op {
                Op::Binary(_, flags) => flags.fast_math != 0,
                Op::Call(call) => {
                    call.meaning == Meaning::Math(Math::MultiplyAdd)
                        || call.template.is_some_and(|call| call.fast_math_flags() != 0)
                }
                _ => false,
            };
            if is_loose || data.args.iter().any(|&arg| inexact.contains(arg)) {
                for &result in data.results.iter().filter(|&&result| function.ty(result).is_float()) {
                    inexact.insert(result);
                }
            }
        }
        Self {
            subject,
            data_layout,
            tape_scopes: TapeScopes::find(subject),
            outer_invariants: outer_invariants::find(subject, control),
            askable: FxHashSet::default(),
            inexact,
        }
    }

    fn depth(&self, value: Value) -> u32 {
        self.subject.loops.depth(self.tape_scopes.of(value))
    }

    fn weigh(&self, value: Value, cost: u64) -> u64 {
        cost * TRIPS.pow(self.depth(value).min(DEEPEST))
    }

    fn of_taping(&self, value: Value) -> Option<u64> {
        let function = self.subject.function();
        let cost = match function.address_space(value) {
            Some(_) if self.subject.tape.holds_addresses => {
                // Shared memory is at other addresses in the kernel of a split reverse sweep.
                let moves =
                    !self.subject.in_registers && function.address_space(function.base_pointer(value)) == Some(SHARED);
                (!moves && !self.may_move(value)).then_some(TAPE_COST + TAPE_COST_PER_BYTE * 8)?
            }
            Some(space::OBJECT) => OBJECT_TAPE_COST,
            Some(address_space) if address_space > space::OBJECT || self.may_move(value) => return None,
            _ => TAPE_COST + TAPE_COST_PER_BYTE * self.data_layout.store_size(function.ty(value)),
        };
        let is_long = function.ty(value).is_float() && self.subject.copies.blocks.contains(function.block_of(value));
        let cost = self.subject.tape.cost_factor * if is_long { LONG_LOOP_FACTOR * cost } else { cost };
        let cost =
            if self.outer_invariants.contains(value) || self.askable.contains(&value) { cost / DISCOUNT } else { cost };
        Some(if self.subject.in_registers && self.depth(value) == 0 { 1 } else { self.weigh(value, cost) })
    }

    /// Whether an address may be another in the reverse sweep, as those on the stack and in the tape are.
    fn may_move(&self, pointer: Value) -> bool {
        let function = self.subject.function();
        let base = function.base_pointer(pointer);
        match function.definition(base) {
            Some(data) if matches!(data.op, Op::Select(_)) => data.args[1..].iter().any(|&arg| self.may_move(arg)),
            Some(data) => matches!(data.op, Op::Alloca { .. } | Op::TapeAddress),
            None if self.subject.tape.holds_addresses => false,
            None => function.as_constant(base).is_none() && !function.is_object(base),
        }
    }

    fn of_recomputing(&self, value: Value) -> Option<u64> {
        let function = self.subject.function();
        let data = function.definition(value)?;
        let is_float = function.ty(value).is_float();
        let cost = match &data.op {
            // A shadow on the stack is zero until the reverse sweep, which has its own.
            Op::Alloca { zeroed: true, .. } => 0,
            Op::TapeAddress => 0,
            Op::Load(_) if self.subject.copies.addresses.contains_key(&value) => LOAD_COST,
            Op::Load(access)
                if access.class == AliasClass::Constant || self.subject.linearized.repeatable.contains(value) =>
            {
                (self.subject.stays_allocated(data.args[0]) || self.subject.linearized.marks.lasting.contains(value))
                    .then_some(LOAD_COST)?
            }
            Op::Call(_) if self.subject.linearized.marks.recomputed.contains(value) => 0,
            op if !op.is_pure() || data.results.len() > 1 => return None,
            // A comparison that came out differently would send the reverse sweep down another path.
            _ if !is_float && data.args.iter().any(|&arg| self.inexact.contains(arg)) => return None,
            _ if self.subject.linearized.partials.contains(value) => 0,
            Op::Binary(LLVMSDiv | LLVMUDiv | LLVMSRem | LLVMURem, _)
                if function.as_constant(data.args[1]).is_none() =>
            {
                8 * FLOAT_COST
            }
            op => Math::of_op(op)
                .map_or(if is_float { FLOAT_COST } else { INTEGER_COST }, |math| FLOAT_COST * math.cost()),
        };
        Some(self.weigh(value, cost))
    }
}
