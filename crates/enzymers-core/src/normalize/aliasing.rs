//! Annotates the loads and stores in loops with what the points-to analysis knows and LLVM does not.
//!
//! - Each node that is private to a function gets a *region* number, and all other memory shares region zero. Regions
//!   become alias scopes, so LLVM vectorises the derivative's loops without run-time overlap tests.
//! - Each load gets the number of enclosing loops that do not write what it reads. Reverse mode uses it to tape a
//!   loop-invariant load once.
//! - An access to a private node is *undoable* if, from its outermost loop on, nothing writes the node but plain stores
//!   in loops. Reverse mode may then undo those stores.
//!
//! ```text
//! t = allocate                       t = allocate
//! loop:                              loop:
//!   a = load x[i]             =>       a = load x[i]     region 0, not written in 1 loop
//!   store a, t[i]                      store a, t[i]     region 1
//! ```
//!
//! Only float accesses get regions. A program with any `inttoptr` gets no annotations at all.

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Effects, Loops, Memory, Writes},
    ir::{Access, FunctionId, Inst, Op, Program},
    llvm::Opcode::LLVMIntToPtr,
};

/// The alias metadata of an access lists other regions, so their number is bounded.
const MOST_REGIONS: usize = 48;

pub fn note_aliasing(program: &mut Program, root: FunctionId) {
    // The graph does not follow an address through an integer.
    let makes_pointers = |function: &crate::ir::Function| {
        function.all_insts().any(|inst| matches!(function[inst].op, Op::Cast(LLVMIntToPtr)))
    };
    if program.values().any(makes_pointers) {
        return;
    }
    let memory = Memory::analyse(program, root);
    let effects = Effects::analyse(&memory);
    let notes: Vec<_> = program.keys().map(|id| (id, annotated_accesses(&memory, &effects, id))).collect();
    for (id, accesses) in notes {
        for (inst, annotated) in accesses {
            if let Op::Load(access) | Op::Store(access) = &mut program[id][inst].op {
                *access = annotated;
            }
        }
    }
}

fn annotated_accesses(memory: &Memory, effects: &Effects, id: FunctionId) -> Vec<(Inst, Access)> {
    let (function, scc) = (&memory.program[id], &memory.sccs[memory.scc_of(id)]);
    let Some(loops) = Loops::find(&memory.cfgs[id]) else { return Vec::new() };
    let writes: Vec<Writes> = loops.all.values().map(|data| effects.of_blocks(id, &data.blocks)).collect();
    let mut regions: FxHashMap<usize, u8> = FxHashMap::default();
    let mut region_of = |node: usize| {
        let data = &scc.graph.nodes[node];
        let is_local = node >= scc.interface && !data.escapes && !data.unrooted;
        if is_local && regions.len() < MOST_REGIONS {
            let next = regions.len() as u8 + 1;
            regions.entry(node).or_insert(next);
        }
        regions.get(&node).copied().unwrap_or(0)
    };
    let other_writes = last_other_writes(memory, effects, id, &loops);
    let mut annotated = Vec::new();
    for inst in memory.cfgs[id].returning_insts(function).filter(|&inst| loops.of_block[function[inst].block].is_some())
    {
        let data = &function[inst];
        let (mut access, value, address) = match data.op {
            Op::Load(access) if data.op.is_removable() => (access, data.result(), data.args[0]),
            Op::Store(access) => (access, data.args[0], data.args[1]),
            _ => continue,
        };
        // Only floats get regions. The analysis does not follow copies of memory without floats, so two nodes of such
        // memory may be the same object.
        access.region = memory.node(id, address).filter(|_| function.ty(value).is_float()).map(&mut region_of);
        let start = loops.around(data.block).last().map(|outer| memory.cfgs[id].position(loops.all[outer].header));
        access.undoable = access.region > Some(0)
            && !scc.recursive
            && memory.node(id, address).is_some_and(|node| other_writes.get(&node).copied() < start);
        let is_invariant =
            |around: &crate::analysis::Loop| effects.survives(id, inst, &writes[around.as_u32() as usize]);
        access.invariant_loops = loops.around(data.block).take_while(is_invariant).count() as u8;
        annotated.push((inst, access));
    }
    annotated
}

/// For each node, the position of the last block that writes its floats other than by a plain store in a loop.
fn last_other_writes(memory: &Memory, effects: &Effects, id: FunctionId, loops: &Loops) -> FxHashMap<usize, usize> {
    let (function, cfg, mut last) = (&memory.program[id], &memory.cfgs[id], FxHashMap::default());
    for block in cfg.returning_blocks().filter(|_| !loops.all.is_empty()) {
        let is_plain =
            |inst: Inst| matches!(function[inst].op, Op::Store(access) if !access.is_atomic() && !access.volatile);
        let mut others = function.blocks[block].clone();
        others.retain(|&inst| !is_plain(inst) || loops.of_block[block].is_none());
        let writes = effects.of_insts(id, &others);
        last.extend(writes.nodes().filter(|&node| writes.touch_floats(node)).map(|node| (node, cfg.position(block))));
    }
    last
}
