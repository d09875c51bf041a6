//! A thread's tape: how large it can get, and the state through which the sweeps use it.

use rustc_hash::FxHashMap;

use super::intrinsics::external_callee;
use crate::{
    analysis::{Loop, Loops},
    derive::tape::{LIMIT, PUSH_BYTES},
    facts::abi::space,
    ir::{Access, AliasClass, Builder, Cfg, Function, FunctionId, Op, Program, Value},
    llvm::{IntPredicate::*, Opcode::*},
};

/// A thread's tape is in slow memory, so recomputing a value is nearly always better.
pub const COST_FACTOR: u64 = 16;

/// A loop that runs longer than this counts as unbounded.
const MOST_TRIPS: u64 = 1 << 12;
const DEEPEST: u32 = 12;

/// Computes the integers of a function that depend only on constants and on `known` values.
struct Evaluator<'a> {
    function: &'a Function,
    known: FxHashMap<Value, i64>,
}

impl Evaluator<'_> {
    /// The result is sign-extended.
    fn value(&self, value: Value, depth: u32) -> Option<i64> {
        let function = self.function;
        if let Some(known) = function.as_int(value).or(self.known.get(&value).copied()) {
            return Some(known);
        }
        let data = function.definition(value).filter(|_| depth < DEEPEST)?;
        let unused_bits = |value: Value| 64u32.checked_sub(function.ty(value).int_width()?);
        let signed = |index: usize| self.value(data.args[index], depth + 1);
        let unsigned = |index: usize| Some(signed(index)? as u64 & u64::MAX >> unused_bits(data.args[index])?);
        let shift = || u32::try_from(signed(1)?).ok();
        let result = match data.op {
            Op::Binary(LLVMAdd, _) => signed(0)?.wrapping_add(signed(1)?),
            Op::Binary(LLVMSub, _) => signed(0)?.wrapping_sub(signed(1)?),
            Op::Binary(LLVMMul, _) => signed(0)?.wrapping_mul(signed(1)?),
            Op::Binary(LLVMSDiv, _) => signed(0)?.checked_div(signed(1)?)?,
            Op::Binary(LLVMUDiv, _) => unsigned(0)?.checked_div(unsigned(1)?)? as i64,
            Op::Binary(LLVMShl, _) => signed(0)?.checked_shl(shift()?)?,
            Op::Binary(LLVMAShr, _) => signed(0)?.checked_shr(shift()?)?,
            Op::Binary(LLVMLShr, _) => unsigned(0)?.checked_shr(shift()?)? as i64,
            Op::Binary(LLVMAnd, _) => signed(0)? & signed(1)?,
            Op::Binary(LLVMOr, _) => signed(0)? | signed(1)?,
            Op::Binary(LLVMXor, _) => signed(0)? ^ signed(1)?,
            Op::Cast(LLVMTrunc | LLVMSExt) | Op::Freeze => signed(0)?,
            Op::Cast(LLVMZExt) => unsigned(0)? as i64,
            Op::Select(_) => signed(if signed(0)? != 0 { 1 } else { 2 })?,
            Op::CompareInts(predicate) => {
                let is_signed = matches!(predicate, LLVMIntSLT | LLVMIntSLE | LLVMIntSGT | LLVMIntSGE);
                let order = if is_signed { signed(0)?.cmp(&signed(1)?) } else { unsigned(0)?.cmp(&unsigned(1)?) };
                i64::from(match predicate {
                    LLVMIntEQ => order.is_eq(),
                    LLVMIntNE => order.is_ne(),
                    LLVMIntSLT | LLVMIntULT => order.is_lt(),
                    LLVMIntSLE | LLVMIntULE => order.is_le(),
                    LLVMIntSGT | LLVMIntUGT => order.is_gt(),
                    LLVMIntSGE | LLVMIntUGE => order.is_ge(),
                })
            }
            _ if external_callee(data)?.name().starts_with("llvm.umin.") => unsigned(0)?.min(unsigned(1)?) as i64,
            _ => return None,
        };
        let unused = unused_bits(value)?;
        Some(result << unused >> unused)
    }
}

/// A loop's trip count, found by interpreting its integer instructions. `None` unless constants decide it.
fn trips(function: &Function, loops: &Loops, id: Loop) -> Option<u64> {
    let data = &loops.all[id];
    let branch = &function[function.terminator(data.latch)?];
    let Op::Branch { targets, .. } = branch.op else { return None };
    let mut evaluator = Evaluator { function, known: FxHashMap::default() };
    for trips in 1..=MOST_TRIPS {
        let from = if trips == 1 { data.preheader } else { data.latch };
        let enter = |phi| Some((function[phi].result(), evaluator.value(function[phi].incoming_from(from)?, 0)?));
        evaluator.known = function.phis(data.header).into_iter().filter_map(enter).collect();
        if (evaluator.value(branch.args[0], 0)? != 0) != (targets[0] == data.header) {
            return Some(trips);
        }
    }
    None
}

/// The most bytes that a forward sweep pushes, if constants decide that.
pub fn bound(program: &Program, forward: FunctionId) -> Option<u64> {
    let function = &program[forward];
    let cfg = Cfg::new(function);
    let (loops, evaluator) = (Loops::find(&cfg)?, Evaluator { function, known: FxHashMap::default() });
    let insts = cfg.returning_insts(function).map(|inst| &function[inst]);
    let mut pushes =
        insts.filter(|data| data.op.defined_callee().is_some_and(|callee| program[callee].name == PUSH_BYTES));
    pushes.try_fold(0u64, |total, push| {
        let bytes = evaluator.value(push.args[0], 0)? as u64;
        total.checked_add(
            loops.around(push.block).try_fold(bytes, |bytes, id| bytes.checked_mul(trips(function, &loops, id)?))?,
        )
    })
}

/// The two addresses of the tape's stack of bytes, on the stack, where LLVM turns them into registers.
pub struct State(Value);

impl State {
    fn access() -> Access {
        Access::new(AliasClass::TapeState, 8)
    }

    /// Without a limit no push is checked.
    pub fn new(builder: &mut Builder, cursor: Value, limit: Option<Value>) -> Self {
        let raw = builder.context().pointer(space::RAW);
        let (fields, last) = (builder.alloca(raw.array(2), false), builder.word(-1));
        let (limit, second) =
            (limit.unwrap_or_else(|| builder.cast(LLVMIntToPtr, last, raw)), builder.field(fields, LIMIT));
        builder.store(cursor, fields, Self::access());
        builder.store(limit, second, Self::access());
        Self(fields)
    }

    pub fn cursor(&self, builder: &mut Builder) -> Value {
        builder.load(builder.ty(self.0), self.0, Self::access())
    }

    /// Gives a sweep the tape as its last parameter, and returns the argument for that.
    pub fn pass_to(&self, builder: &mut Builder, program: &mut Program, sweep: FunctionId) -> Value {
        take_tape(program, sweep, builder, &mut Vec::new());
        self.0
    }
}

fn uses_tape(program: &Program, id: FunctionId) -> bool {
    let function = &program[id];
    function.all_insts().any(|inst| matches!(function[inst].op, Op::Tape))
}

/// `done` has the callees that take it already.
fn take_tape(program: &mut Program, id: FunctionId, caller: &Builder, done: &mut Vec<FunctionId>) {
    let mut function = std::mem::take(&mut program[id]);
    let param = function.add_param(caller.context().pointer(space::RAW));
    function.rewrite(caller.module, function.blocks.keys(), |builder, inst| {
        if let Some(callee) =
            builder[inst].op.defined_callee().filter(|&callee| done.contains(&callee) || uses_tape(program, callee))
        {
            if !done.contains(&callee) {
                done.push(callee);
                take_tape(program, callee, caller, done);
            }
            builder.function[inst].args.push(param);
        }
        matches!(builder[inst].op, Op::Tape).then(|| [builder.in_space(param, space::OBJECT)].into_iter().collect())
    });
    program[id] = function;
}
