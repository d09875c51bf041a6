//! Reverse mode: unzips a linearised function into two sweeps, and transposes the linear one.
//!
//! The *forward sweep* is the function without its linear instructions, and writes a tape. The *reverse sweep* runs the
//! control flow backwards and does the transpose of each linear instruction. This module knows no mathematics beyond
//! those transposes.
//!
//! ```text
//! linearised                 forward sweep        reverse sweep
//! x  = load p                x = load p           x = pop
//! dx = load dp               y = fmul x, x        a = load dp; store 0, dp
//! y  = fmul x, x             store y, p           t = scale a, 2x
//! dy = scale dx, 2x          push x               store (load dp) + t, dp
//! store y, p
//! store dy, dp
//! ```
//!
//! Each function goes through these steps, callees before callers:
//!
//! 1. [`preaccumulate`] replaces the linear part of a loop that has few inputs by a Jacobian.
//! 2. [`updates`] recognises `a[i] += t`, and [`sink`] moves linear instructions into the branches that use them.
//!    [`selects`] replace phis of integers.
//! 3. [`control`] finds what the reverse sweep must know to retrace the path that was taken.
//! 4. [`plan`] decides which of the values that it needs are taped, and which are recomputed. Where it is
//!    cheaper, [`undo`] has stores tape what they overwrite, so that loads can be repeated, or a loop nest
//!    [`copies`] the arrays that it reads. The [`flags`] of a loop's branches are packed into words.
//! 5. [`record`] lays the taped values out. The large [`arms`] of branches get records of their own, and the host may
//!    drop those of [`time_loops`].
//! 6. [`transpose`] builds the reverse sweep, and [`versioning`] gives innermost loops a version that vectorises.
//!
//! A *scope* is one iteration of a loop, or the function outside its loops. Each scope writes one *record* at its end,
//! and its reversal reads that record first. So the tape is a stack. The input must have one return, and loops with one
//! exit, as [`normalize`](crate::normalize) leaves them.

mod accumulate;
mod adjoints;
mod affine;
mod arms;
mod control;
mod copies;
mod fields;
mod flags;
mod gather;
mod independence;
mod invariants;
mod lookup;
mod outer_invariants;
mod plan;
mod preaccumulate;
mod privatize;
mod record;
mod references;
mod selects;
mod sink;
mod sweeps;
mod time_loops;
mod transpose;
mod undo;
mod updates;
mod versioning;

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use self::sweeps::{Sweeps, callees, with_role};
use super::{Role, host::THROW_IF, linearize::Linearized};
use crate::{
    Diagnostic, Error, Options,
    analysis::{Loop, Loops},
    derive::{Host, TapeProperties},
    facts::Target,
    ir::{AliasClass, Block, Cfg, Function, FunctionId, Inst, InstData, Meaning, Op, Value, Values},
};

/// The linearised function that is being reversed, with its analyses. At the end it becomes the forward sweep.
struct Subject<'a> {
    linearized: Linearized,
    cfg: Cfg,
    loops: Loops,
    sweeps: &'a FxHashMap<FunctionId, Sweeps>,
    /// The record of the function's outermost scope is not written to the tape. The forward sweep returns it, and the
    /// reverse sweep takes it as parameters.
    in_registers: bool,
    accumulator: accumulate::Accumulator,
    tape: TapeProperties,
    /// Whether the forward sweep reports what each line tapes.
    measured: bool,
    /// The helper that throws if a condition holds, and does nothing else.
    throw_if: Option<FunctionId>,
    copies: copies::Copies,
    /// The first ill-typed addition to an adjoint, which is reported once the sweep has been built.
    fault: OnceCell<Diagnostic>,
    leaving: OnceCell<FxHashMap<Loop, Vec<Value>>>,
}

/// Returns the reverse sweep of each function. Its forward sweep takes the function's place.
/// The first function is the root.
pub(super) fn reverse_all(
    mut functions: Vec<(FunctionId, Linearized)>,
    in_registers: Option<FunctionId>,
    options: &Options,
    host: &mut dyn Host,
) -> Result<FxHashMap<FunctionId, FunctionId>, Error> {
    let roles = |roles: &[(usize, Role)]| roles.iter().map(|role| role.1).collect();
    let describe = |(id, linearized): &(FunctionId, Linearized)| {
        let reverse = host.program.push(Function::default());
        (*id, Sweeps::new(reverse, roles(&linearized.params), roles(&linearized.results)))
    };
    let mut sweeps: FxHashMap<FunctionId, Sweeps> = functions.iter().map(describe).collect();
    for call in functions.iter().flat_map(|function| &function.1.marks.placeholders) {
        sweeps.insert(call.forward, Sweeps::new(call.reverse, call.params.clone(), call.results.clone()));
    }
    let accumulator = accumulate::Accumulator::new(options, host);
    sweeps[&functions[0].0].asked_for.get_or_init(Vec::new);
    sweeps::callees_first(&mut functions);
    for (id, mut linearized) in functions {
        for callee in callees(&linearized.function).filter(|&callee| callee != id).filter_map(|id| sweeps.get(&id)) {
            callee.asked_for.get_or_init(Vec::new);
        }
        host.callers = std::mem::take(&mut linearized.marks.callers);
        linearized.function.remove_dead_code(is_removable);
        let (cfg, loops) = control_flow(&linearized.function)?;
        let mut subject = Subject {
            linearized,
            cfg,
            loops,
            sweeps: &sweeps,
            in_registers: in_registers == Some(id),
            accumulator,
            tape: host.tape_properties(),
            measured: options.measured,
            throw_if: host.helper(THROW_IF),
            copies: copies::Copies::default(),
            fault: OnceCell::new(),
            leaving: OnceCell::new(),
        };
        if Target::of(host.module).is_none() {
            preaccumulate::preaccumulate_loops(&mut subject, host.module);
        }
        if subject.tape.can_grow && arms::add_ends(&mut subject, host.module) {
            (subject.cfg, subject.loops) = control_flow(subject.function())?;
            subject.leaving.take();
        }
        if subject.tape.can_grow {
            selects::convert_phis(&mut subject, host.module);
        }
        if accumulator.is_plain() {
            updates::recognise(&mut subject, host.module.data_layout());
            sink::sink_into_branches(&mut subject);
        }
        let mut control = control::Control::prepare(&mut subject, host.module);
        undo::undo_stores(&mut subject, &control, &sweeps[&id], host.module);
        if subject.tape.can_grow && copies::copy_arrays(&mut subject, &control, &sweeps[&id], host) {
            (subject.cfg, subject.loops) = control_flow(subject.function())?;
            subject.leaving.take();
            control = control::Control::prepare(&mut subject, host.module);
        }
        let mut plan = plan::TapePlan::choose(&subject, &control, &sweeps[&id], host.module.data_layout())?;
        if subject.tape.can_grow {
            flags::pack_flags(&mut subject, &mut plan, host.module);
        }
        let mut records = record::Records::lay_out(&subject, &control, &plan, host.module);
        let time_loops = if subject.tape.has_checkpoints {
            time_loops::choose(&subject, &control, &mut records)
        } else {
            Vec::new()
        };
        sweeps[&id].pushes.set(!records.is_empty() || subject.calls_pushing(&subject.cfg.order));
        host.program[sweeps[&id].reverse] =
            transpose::reverse_sweep(&subject, &control, &plan, &records, &sweeps[&id], host);
        subject.fault.take().map_or(Ok(()), Err)?;
        records.write(&mut subject, &control, host);
        let marks = std::mem::take(&mut subject.linearized.marks);
        let mut forward = subject.into_forward_sweep(&sweeps[&id]);
        if host.tape_properties().has_checkpoints && sweeps[&id].pushes.get() {
            host.allow_replays(&mut forward, &marks);
        }
        if !time_loops.is_empty() {
            host.allow_checkpoints(&mut forward, &time_loops, marks);
        }
        host.program[id] = forward;
    }
    Ok(sweeps.iter().map(|(&id, sweeps)| (id, sweeps.reverse)).collect())
}

fn control_flow(function: &Function) -> Result<(Cfg, Loops), Error> {
    let cfg = Cfg::new(function);
    let loops = Loops::find(&cfg).ok_or_else(|| Error::Internal("a loop is not in normal form".into()))?;
    Ok((cfg, loops))
}

/// Whether an unused instruction may be deleted. A call of one of Julia's mathematical functions must stay, since it
/// may throw a `DomainError`.
fn is_removable(function: &Function, inst: Inst) -> bool {
    let op = &function[inst].op;
    op.is_removable() && !crate::ir::Math::is_julia_call(function, &function[inst])
}

impl Subject<'_> {
    fn function(&self) -> &Function {
        &self.linearized.function
    }

    fn is_tangent(&self, value: Value) -> bool {
        self.linearized.tangents.contains(value)
    }

    fn callee(&self, inst: Inst) -> Option<&Sweeps> {
        self.sweeps.get(&self.function()[inst].op.defined_callee()?)
    }

    /// Whether the instruction belongs to the reverse sweep alone.
    fn is_linear(&self, inst: Inst) -> bool {
        let data = &self.function()[inst];
        match data.op {
            Op::Store(access) | Op::AtomicAdd(access) => access.class == AliasClass::Shadow,
            Op::AddTo(_) | Op::Restore(_) | Op::PopBytes | Op::KeepAlive | Op::ReverseBoxed => true,
            Op::Call(_) => false,
            _ => data.results.first().is_some_and(|&result| self.is_tangent(result)),
        }
    }

    /// Whether the reverse sweep has anything to do for the instruction.
    fn is_reversed(&self, inst: Inst) -> bool {
        self.is_linear(inst) || self.callee(inst).is_some()
    }

    /// Whether these blocks call anything that may push on the tape.
    fn has_calls(&self, blocks: &[Block]) -> bool {
        let mut insts = blocks.iter().flat_map(|&block| &self.function().blocks[block]);
        insts.any(|&inst| {
            self.callee(inst).is_some() || matches!(self.function()[inst].op, Op::ReverseBoxed | Op::PopBytes)
        })
    }

    /// Whether any of those calls may push on the tape.
    fn calls_pushing(&self, blocks: &[Block]) -> bool {
        let pushes = |inst: Inst| match self.callee(inst) {
            Some(callee) => callee.pushes.get(),
            None => matches!(self.function()[inst].op, Op::ReverseBoxed | Op::PopBytes),
        };
        blocks.iter().flat_map(|&block| &self.function().blocks[block]).copied().any(pushes)
    }

    /// The values of the forward sweep that the reversal of an instruction uses.
    fn needs(&self, inst: Inst) -> Values {
        let function = self.function();
        let args = &function[inst].args;
        let needed: Values = match self.callee(inst) {
            Some(callee) => callee.replayed(args).collect(),
            None if self.is_linear(inst) => args.iter().copied().filter(|&arg| !self.is_tangent(arg)).collect(),
            None => Values::new(),
        };
        needed.into_iter().filter(|&value| function.as_constant(value).is_none()).collect()
    }

    /// The values from which the reverse sweep would compute an instruction's result.
    fn operands<'a>(&'a self, data: &'a InstData) -> &'a [Value] {
        let in_copy = data.results.first().and_then(|result| self.copies.addresses.get(result));
        in_copy.map_or(&data.args, std::slice::from_ref)
    }

    /// Whether having the address keeps its memory alive.
    fn stays_allocated(&self, address: Value) -> bool {
        let function = self.function();
        let base = function.base_pointer(address);
        function.is_object(base)
            || function.as_constant(base).is_some()
            || function
                .definition(base)
                .is_some_and(|data| matches!(data.op.meaning(), Some(Meaning::Loaded | Meaning::Object(_))))
    }

    /// The tangents that are defined in a loop and used after it.
    fn leaving_tangents(&self, id: Loop) -> &[Value] {
        let find = || {
            let (function, mut found) = (self.function(), FxHashMap::<Loop, Vec<Value>>::default());
            for data in self.cfg.returning_insts(function).map(|inst| &function[inst]) {
                for &arg in data.args.iter().filter(|&&arg| self.is_tangent(arg)) {
                    let left = self
                        .loops
                        .around(function.block_of(arg))
                        .take_while(|&id| !self.loops.contains(id, data.block));
                    for id in left {
                        found.entry(id).or_default().push(arg);
                    }
                }
            }
            found
        };
        self.leaving.get_or_init(find).get(&id).map_or(&[], Vec::as_slice)
    }

    /// Removes the tangents.
    fn into_forward_sweep(self, own: &Sweeps) -> Function {
        let is_kept = |role: Role| !role.is_tangent();
        let linear: Vec<Inst> = self.function().all_insts().filter(|&inst| self.is_linear(inst)).collect();
        let linear: rustc_hash::FxHashSet<Inst> = linear.into_iter().collect();
        let mut function = self.linearized.function;
        for block in function.blocks.values_mut() {
            block.retain(|inst| !linear.contains(inst));
        }
        function.params = with_role(&function.params, &own.params, is_kept).collect();
        let mut result_types: Vec<_> = function
            .result_types
            .iter()
            .zip(&own.results)
            .filter(|(_, role)| is_kept(**role))
            .map(|(&ty, _)| ty)
            .collect();
        result_types.extend(&function.result_types[own.results.len()..]);
        function.result_types = result_types;

        for data in function.insts.values_mut() {
            if let Some(callee) = data.op.defined_callee().and_then(|callee| self.sweeps.get(&callee)) {
                data.args = with_role(&data.args, &callee.params, is_kept).collect();
                data.results = with_role(&data.results, &callee.results, is_kept).collect();
            } else if matches!(data.op, Op::Return) {
                data.args = with_role(&data.args, &own.results, is_kept)
                    .chain(data.args[own.results.len()..].iter().copied())
                    .collect();
            }
        }
        function.remove_dead_code(is_removable);
        function
    }
}
