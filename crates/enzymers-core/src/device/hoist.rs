//! Scalar promotion of atomic additions whose address is loop-invariant.
//!
//! LLVM leaves the load of a parameter inside a loop that stores to another array, since it cannot tell the two apart.
//! Its transpose would be one atomic addition for each iteration. Instead the adjoints are summed in a register:
//!
//! ```text
//! loop:                               sum = 0
//!   atomic_add t, dw          =>      loop:
//!                                       sum = fadd sum, t
//!                                     if sum != 0 { atomic_add sum, dw }
//! ```
//!
//! This is done only for arrays that the kernel never writes, since nothing in the reverse sweep reads their shadows.

use rustc_hash::FxHashSet;

use super::ROOT;
use crate::{
    analysis::{Effects, Loops, Memory},
    ir::{Access, AliasClass, Builder, Cfg, Function, Op},
    llvm::{FloatPredicate::LLVMRealUNE, Instruction, Module, Opcode::LLVMFAdd},
};

/// The loads from arrays that nothing writes. The reverse sweep only ever adds to their shadows.
pub fn loads_of_inputs(memory: &Memory) -> FxHashSet<Instruction> {
    let (root, scc) = (&memory.program[ROOT], memory.scc_of(ROOT));
    let writes = &Effects::analyse(memory).of_scc[scc];
    let is_input = |node: usize| !writes.touch_floats(node) && !memory.sccs[scc].graph.nodes[node].escapes;
    let loads = root.all_insts().map(|inst| &root[inst]).filter(|data| matches!(data.op, Op::Load(_)));
    loads.filter(|load| memory.node(ROOT, load.args[0]).is_some_and(is_input)).filter_map(|load| load.origin).collect()
}

pub fn hoist_additions(reverse: &mut Function, module: &Module, loads: &FxHashSet<Instruction>) {
    let cfg = Cfg::new(reverse);
    let Some(loops) = Loops::find(&cfg) else { return };
    let mut sums = Vec::new();
    let slot_access = Access::new(AliasClass::Stack, 1);
    reverse.rewrite(module, cfg.returning_blocks(), |builder, inst| {
        let (&Op::AtomicAdd(access), &[adjoint, address]) = (&builder[inst].op, &builder[inst].args[..]) else {
            return None;
        };
        loads.contains(&builder.origin?).then_some(())?;
        let id = loops.around(builder.block).take_while(|&id| !loops.contains(id, builder.block_of(address))).last()?;
        let ty = builder.ty(adjoint);
        let slot = builder.alloca(ty, true);
        let earlier = builder.load(ty, slot, slot_access);
        let total = builder.binary(LLVMFAdd, earlier, adjoint);
        builder.store(total, slot, slot_access);
        sums.push((id, slot, ty, address, access));
        Some(Default::default())
    });

    let builder = &mut Builder::new(reverse, module);
    for (id, data) in loops.all.iter().filter(|&(id, _)| sums.iter().any(|sum| sum.0 == id)) {
        for &from in &data.blocks {
            let mut exits = builder.successors(from);
            exits.retain(|&mut exit| cfg.can_return(exit) && !loops.contains(id, exit));
            for exit in exits {
                let edge = builder.function.add_block();
                builder.function.retarget(from, exit, edge);
                builder.block = edge;
                for &(_, slot, ty, address, access) in sums.iter().filter(|sum| sum.0 == id) {
                    let (total, zero) = (builder.load(ty, slot, slot_access), builder.zero(ty));
                    builder.store(zero, slot, slot_access);
                    // If the load never ran, its address may be out of bounds.
                    let has_run = builder.compare_floats(LLVMRealUNE, total, zero);
                    builder.when(has_run, |builder| _ = builder.inst(Op::AtomicAdd(access), &[total, address], &[]));
                }
                builder.jump(exit);
                builder.function.rename_predecessor(exit, from, builder.block);
            }
        }
    }
}
