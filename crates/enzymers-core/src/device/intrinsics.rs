//! Barriers, thread indices and the other intrinsics of the devices.

use std::rc::Rc;

use super::shuffle;
use crate::{
    facts::SHARED,
    ir::{Builder, Callee, Function, Inst, InstData, Meaning, Op, Value},
    llvm::{self, Module, Opcode::*, Ordering, Position},
};

/// The prefixes of the functions at which all threads of a block meet.
const BLOCK_BARRIERS: &[&str] = &[
    "llvm.nvvm.barrier0",
    "llvm.nvvm.barrier.sync",
    "llvm.nvvm.bar.sync",
    "llvm.amdgcn.s.barrier",
    "__ockl_wgred_",
    "air.wg.barrier",
];

/// The prefixes of the functions at which all threads of a warp meet.
const WARP_BARRIERS: &[&str] = &["llvm.nvvm.bar.warp.sync", "llvm.amdgcn.wave.barrier", "air.simdgroup.barrier"];

/// The prefixes of other means by which threads wait for each other's writes.
const UNMIRRORED: &[&str] = &[
    "llvm.nvvm.membar.",
    "llvm.nvvm.fence.",
    "llvm.nvvm.barrier",
    "llvm.nvvm.bar.",
    "llvm.nvvm.mbarrier.",
    "__ockl_grid_sync",
    "__ockl_multi_grid_sync",
    "air.atomic.fence",
];

fn is_in(list: &[&str], function: llvm::Function) -> bool {
    let name = function.name();
    list.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_barrier(function: llvm::Function) -> bool {
    is_in(BLOCK_BARRIERS, function) || is_in(WARP_BARRIERS, function)
}

pub fn external_callee(data: &InstData) -> Option<llvm::Function> {
    if let Callee::External(callee) = data.op.as_call()?.callee { Some(callee) } else { None }
}

pub fn is_block_barrier(data: &InstData) -> bool {
    external_callee(data).is_some_and(|callee| is_in(BLOCK_BARRIERS, callee))
}

pub fn is_fence(data: &InstData) -> bool {
    matches!(data.op, Op::Opaque(LLVMFence))
        && !data.origin.is_some_and(|fence| fence.to_string().contains("singlethread"))
}

/// Whether a call synchronises threads in a way that the reverse sweep cannot simply repeat, as it does a barrier.
pub fn is_unmirrored(function: &Function, data: &InstData) -> bool {
    let Some(call) = data.op.as_call() else { return false };
    match call.callee {
        Callee::External(callee) => is_in(UNMIRRORED, callee) && !is_barrier(callee),
        Callee::Indirect => function.as_constant(data.args[data.args.len() - 1]).is_some_and(|assembly| {
            let text = assembly.to_string();
            ["bar.", "barrier", "fence"].iter().any(|word| text.contains(word))
        }),
        Callee::Defined(_) => false,
    }
}

/// A barrier and the fences next to it, in program order. On AMDGCN those belong together.
pub fn barrier_with_fences(function: &Function, barrier: Inst) -> Vec<Inst> {
    let block = &function.blocks[function[barrier].block];
    let effects: Vec<Inst> = block.iter().copied().filter(|&inst| !function[inst].op.is_pure()).collect();
    let position = effects.iter().position(|&inst| inst == barrier).expect("a placed barrier");
    let before = effects[..position].iter().rev().take_while(|&&inst| is_fence(&function[inst])).count();
    let after = effects[position + 1..].iter().take_while(|&&inst| is_fence(&function[inst])).count();
    effects[position - before..=position + after].to_vec()
}

/// Emits a barrier of `source` again, with these arguments.
pub fn repeat_barrier(builder: &mut Builder, source: &Function, barrier: Inst, args: &[Value]) {
    for inst in barrier_with_fences(source, barrier) {
        builder.copy(source, inst, if inst == barrier { args } else { &[] });
    }
}

/// Replaces the intrinsics that are loads and atomic additions by those instructions, and keeps
/// LLVM from duplicating the calls that threads make together.
pub fn simplify(module: &Module, root: llvm::Function) {
    for function in
        module.functions().into_iter().filter(|&function| is_barrier(function) || shuffle::is_shuffle(function))
    {
        function.add_flag(Position::Function, "convergent");
    }
    let builder = llvm::Builder::new(module.context());
    for call in root.instructions().filter(|call| call.is_call()).collect::<Vec<_>>() {
        let (Some(callee), args) = (call.called_function(), call.arguments()) else { continue };
        let is_relaxed = || args.get(2).and_then(|order| order.as_int()) == Some(0);
        let subtracts = is_in(&["air.atomic.global.sub.f", "air.atomic.local.sub.f"], callee) && is_relaxed();
        let adds = is_in(&["air.atomic.global.add.f", "air.atomic.local.add.f"], callee) && is_relaxed()
            || is_in(&["llvm.nvvm.atomic.add.gen.f."], callee);
        builder.move_before(call);
        builder.set_location(call.location());
        let replacement = if is_in(&["llvm.nvvm.ldg.global.", "llvm.nvvm.ldu.global."], callee) {
            let load = builder.load(call.ty(), args[0]);
            load.set_alignment(args[1].as_int().unwrap_or(1).max(1) as u32);
            load
        } else if adds || subtracts {
            let value = if subtracts { builder.negate_float(args[1]) } else { args[1] };
            builder.atomic_add(value, args[0], Ordering::LLVMAtomicOrderingMonotonic)
        } else {
            continue;
        };
        call.replace_uses_with(*replacement);
        call.erase();
    }
}

/// Gives the calls of a lifted function their meanings on a device.
pub fn recognise(function: &mut Function, module: &Module) {
    shuffle::recognise(function, module);
    for inst in function.all_insts().collect::<Vec<_>>() {
        let (callee, args) = (external_callee(&function[inst]), function[inst].args.clone());
        // Stores of integers to shared memory are not mirrored. If the same bytes later hold a float, its adjoint must
        // start at zero.
        let stores_shared_integer = matches!(args[..], [value, address]
            if function.ty(value).scalar().int_width().is_some() && function.address_space(address) == Some(SHARED));
        match (&mut function[inst].op, callee) {
            (Op::Load(access), _) if access.ordering == Ordering::LLVMAtomicOrderingUnordered => {
                access.ordering = Ordering::LLVMAtomicOrderingNotAtomic;
            }
            (Op::Store(access), _) if stores_shared_integer => access.float_free = true,
            (Op::Call(call), Some(callee)) => {
                let meaning = match call.meaning {
                    _ if is_barrier(callee) => Meaning::Barrier,
                    Meaning::Unknown(_) if callee.name().starts_with("julia.air.") && args.is_empty() => Meaning::Pure,
                    // A vote depends on which threads take part, so it cannot be computed again.
                    Meaning::Pure if callee.has_attribute(Position::Function, "convergent") => Meaning::Harmless,
                    _ => continue,
                };
                Rc::make_mut(call).meaning = meaning;
            }
            _ => {}
        }
    }
}
