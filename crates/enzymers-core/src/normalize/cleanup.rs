//! Clones `finally` blocks into cleanup handlers, which run without a derivative when a refusal or an interrupt unwinds
//! the stack.
//!
//! [Exception lowering](super::exceptions) makes the original handler ordinary control flow, which only the program's
//! own exceptions reach. Any other exception arrives by `longjmp`, and must still run `finally` blocks. LLVM IR does
//! not say which handlers those are, so the front end marks the user's. Any other handler counts as one if it rethrows,
//! cannot return, and never looks at its exception. Where a `finally` block leaves by `return` or `break`, which would
//! swallow the exception, its clone rethrows.
//!
//! After a `longjmp` only volatile stack slots can be trusted. But the function's own slots must be promoted to
//! registers, where derivatives can follow them. So the clone reads *spill slots*, and each store to a variable is
//! repeated there without its derivative:
//!
//! ```text
//! store volatile x, slot              store x, slot
//! ...                         =>      store volatile cut(x), spill
//! handler:                            cleanup:
//!   y = load volatile slot              y = load volatile spill
//! ```
//!
//! This takes two steps. [`copy_cleanups`] makes the clone, and [`fill_spill_slots`] repeats the stores once they are
//! typed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::open_handlers::closed_handlers;
use crate::{
    facts::abi::Symbol,
    ir::{Access, Block, Builder, Call, Callee, Cfg, Function, Inst, InstData, Marker, Meaning, Op, Value, Values},
    llvm::Module,
};

/// The blocks of a handler, starting with the first, and the instructions at which the program leaves it and goes on.
fn region(function: &Function, cfg: &Cfg, handler: Block) -> (Vec<Block>, Vec<(Block, usize)>) {
    // Each block has the number of handlers that are open at its start, counting this one.
    let (mut blocks, mut seen, mut exits, mut next) = (vec![(handler, 1)], FxHashSet::from_iter([handler]), vec![], 0);
    while let Some(&(block, mut open)) = blocks.get(next) {
        let leaves = |&inst: &Inst| {
            let (data, closed) = (&function[inst], closed_handlers(function, inst));
            let drops_exception = data.op.as_call().is_some_and(restores_exceptions)
                && !cfg.dominates(handler, function.block_of(data.args[data.args.len() - 1]));
            let closes_outer = closed > open;
            open = open.saturating_sub(closed) + usize::from(data.op.meaning() == Some(&Meaning::EnterHandler));
            drops_exception || closes_outer || matches!(data.op, Op::Return)
        };
        match function.blocks[block].iter().position(leaves) {
            Some(position) => exits.push((block, position)),
            None => {
                blocks.extend(function.successors(block).into_iter().filter(|&to| seen.insert(to)).map(|to| (to, open)))
            }
        }
        next += 1;
    }
    (blocks.into_iter().map(|entry| entry.0).collect(), exits)
}

fn restores_exceptions(call: &Call) -> bool {
    matches!(call.callee, Callee::External(callee) if Symbol::RestoreExceptionStack.is(&callee.name()))
}

/// Whether the `try` block that `block` enters starts with the front end's mark.
fn has_finally(function: &Function, mut block: Block) -> bool {
    let is_mark = |&inst: &Inst| function[inst].op.meaning() == Some(&Meaning::Marker(Marker::Finally));
    let mut seen = FxHashSet::default();
    block = function.successors(block)[0];
    while !function.blocks[block].iter().any(is_mark) {
        match function.successors(block)[..] {
            [only] if seen.insert(only) => block = only,
            _ => return false,
        }
    }
    true
}

fn instructions<'a>(function: &'a Function, blocks: &'a [Block]) -> impl Iterator<Item = &'a InstData> {
    blocks.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst])
}

fn handler_of(function: &Function, block: Block) -> Option<Block> {
    let enters = function.blocks[block].iter().any(|&inst| function[inst].op.meaning() == Some(&Meaning::EnterHandler));
    match function[function.terminator(block)?].op {
        Op::Branch { targets: [_, handler], .. } if enters => Some(handler),
        _ => None,
    }
}

/// The calls that are reachable from `handler`. Those of inner `catch` blocks are left out, since they handle other
/// exceptions.
fn own_calls(function: &Function, handler: Block) -> Vec<&Call> {
    let (mut calls, mut seen, mut pending) = (Vec::new(), FxHashSet::from_iter([handler]), vec![(handler, 0usize)]);
    while let Some((block, mut depth)) = pending.pop() {
        for call in function.blocks[block].iter().filter_map(|&inst| function[inst].op.as_call()) {
            if restores_exceptions(call) {
                depth = depth.saturating_sub(1);
            } else if depth == 0 {
                calls.push(call);
            }
        }
        let inner = handler_of(function, block);
        for next in function.successors(block).into_iter().filter(|&next| seen.insert(next)) {
            pending.push((next, depth + usize::from(Some(next) == inner)));
        }
    }
    calls
}

/// The stack slot that an address is in.
pub fn slot_of(function: &Function, address: Value) -> Option<Value> {
    let base = function.base_pointer(address);
    function.definition(base).is_some_and(|data| matches!(data.op, Op::Alloca { .. })).then_some(base)
}

/// The slots of a `try` block's variables that an instruction reads or writes.
fn variables<'a>(function: &'a Function, data: &'a InstData) -> impl Iterator<Item = Value> + 'a {
    let is_set = |flag: &Value| function.as_int(*flag).is_some_and(|bit| bit != 0);
    let addresses = match (&data.op, data.op.meaning()) {
        (Op::Load(access) | Op::Store(access), _) if access.volatile => &data.args[data.args.len() - 1..],
        (_, Some(Meaning::Copy { .. })) if data.args.get(3).is_some_and(is_set) => &data.args[..2],
        _ => &[],
    };
    addresses.iter().filter_map(|&address| slot_of(function, address))
}

/// Clones each `finally` handler, and gives the clone's first block by the original's. No edge leads to a clone yet.
pub fn copy_cleanups(builder: &mut Builder, is_rethrow: &dyn Fn(&Call) -> bool) -> FxHashMap<Block, Block> {
    let (source, mut copies) = (builder.function.clone(), FxHashMap::default());
    let cfg = Cfg::new(&source);
    for (entry, handler) in source.blocks.keys().filter_map(|block| Some((block, handler_of(&source, block)?))) {
        let ((blocks, exits), calls) = (region(&source, &cfg, handler), own_calls(&source, handler));
        let only_rethrows = calls.iter().any(|call| is_rethrow(call))
            && !calls.iter().any(|call| call.meaning == Meaning::CurrentException)
            && exits.is_empty();
        if !(only_rethrows || has_finally(&source, entry)) || !source.phis(handler).is_empty() {
            continue;
        }
        let (start, (renamed, _)) = (builder.function.add_block(), builder.copy_blocks(&blocks));
        for (block, position) in exits {
            builder.function.blocks[renamed[&block]].truncate(position);
            builder.within(renamed[&block], |builder| {
                builder.call_runtime(Symbol::Rethrow, builder.context().void(), &[]);
                builder.inst(Op::Unreachable, &[], &[]);
            });
        }
        let mut spills = FxHashMap::default();
        for slot in instructions(&source, &blocks).flat_map(|data| variables(&source, data)) {
            spills.entry(slot).or_insert_with(|| add_spill_slot(builder, slot, start));
        }
        for inst in renamed.values().flat_map(|&block| builder.blocks[block].clone()).collect::<Vec<_>>() {
            for arg in &mut builder.function[inst].args {
                *arg = *spills.get(arg).unwrap_or(arg);
            }
        }
        builder.within(start, |builder| builder.jump(renamed[&handler]));
        copies.insert(handler, start);
    }
    copies
}

/// Adds a spill slot for `slot`. A marker in `block` records the pair for [`fill_spill_slots`].
fn add_spill_slot(builder: &mut Builder, slot: Value, block: Block) -> Value {
    let op = builder.definition(slot).expect("a stack slot").op.clone();
    let inst = builder.within(block, |builder| builder.inst(op, &[], &[builder.ty(slot)]));
    builder.function.blocks[block].retain(|&other| other != inst);
    builder.function.blocks[Function::ENTRY].insert(0, inst);
    builder.function[inst].block = Function::ENTRY;
    let spill = builder[inst].result();
    builder.within(block, |builder| builder.marker(Marker::Spill, builder.context().void(), &[slot, spill]));
    spill
}

/// The address in `spill` that corresponds to `address` in its own slot.
fn in_spill_slot(builder: &mut Builder, address: Value, spill: Value) -> Value {
    let data = builder.definition(address).expect("an address in a stack slot").clone();
    if matches!(data.op, Op::Alloca { .. }) {
        return spill;
    }
    let mut args = data.args;
    args[0] = in_spill_slot(builder, args[0], spill);
    builder.value(data.op, &args, builder.ty(address))
}

/// Repeats each store to a variable in its spill slots, and makes all accesses to those volatile.
pub fn fill_spill_slots(function: &mut Function, module: &Module) {
    let is_spill = |data: &InstData| data.op.meaning() == Some(&Meaning::Marker(Marker::Spill));
    let mut spills_of: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for data in function.all_insts().map(|inst| &function[inst]).filter(|data| is_spill(data)) {
        spills_of.entry(data.args[0]).or_default().push(data.args[1]);
    }
    if spills_of.is_empty() {
        return;
    }
    let spills: FxHashSet<Value> = spills_of.values().flatten().copied().collect();
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let data = builder[inst].clone();
        let (Op::Load(access) | Op::Store(access)) = data.op else { return is_spill(&data).then(Values::new) };
        let (address, volatile) = (data.args[data.args.len() - 1], Access { volatile: true, ..access });
        let slot = slot_of(builder, address)?;
        if spills.contains(&slot) {
            builder.function[inst].op = if data.results.is_empty() { Op::Store(volatile) } else { Op::Load(volatile) };
        }
        for &spill in spills_of.get(&slot).filter(|_| data.results.is_empty())? {
            let (mut value, ty) = (data.args[0], builder.ty(data.args[0]));
            if !ty.is_pointer() {
                value = builder.marker(Marker::Cut, ty, &[value])[0];
            }
            let address = in_spill_slot(builder, address, spill);
            builder.store(value, address, volatile);
        }
        None
    });
}
