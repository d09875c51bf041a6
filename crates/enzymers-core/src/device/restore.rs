//! Finds the shared arrays whose old values the reverse sweep restores, so that it can repeat their loads.
//!
//! A tile is written once and then read many times. So it is cheaper to tape what each store overwrites, as an undo
//! log, than what each load reads:
//!
//! ```text
//! forward sweep                         reverse sweep
//! push (load tile[t])                   for k: ... load tile[k] ...
//! store x, tile[t]                      barrier
//! barrier                               store pop, tile[t]
//! for k: ... load tile[k] ...
//! ```
//!
//! The repeated barriers order the restoring stores as they did the original ones. The array must have a static size,
//! and be accessed only by plain loads and stores of scalars. Both sweeps must run in one kernel.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{ROOT, intrinsics::is_block_barrier, shared::SharedArray};
use crate::{
    analysis::{Activity, Loop, Loops, Memory},
    ir::{Access, Block, Function, Inst, Meaning, Op, Value},
    llvm::Opcode::*,
};

#[derive(Default)]
pub struct Restored {
    /// The stores that the reverse sweep undoes.
    pub stores: EntitySet<Inst>,
    /// The loads that it may therefore repeat.
    pub loads: EntitySet<Inst>,
}

struct Planner<'a> {
    root: &'a Function,
    memory: &'a Memory<'a>,
    loops: Loops,
    users: SecondaryMap<Value, Vec<Inst>>,
}

/// For a derivative whose sweeps run in one kernel.
pub fn plan(activity: &Activity, shared: &[SharedArray]) -> Restored {
    let (memory, mut restored) = (activity.memory, Restored::default());
    let (root, cfg, instance) = (&memory.program[ROOT], &memory.cfgs[ROOT], activity.instance(Activity::ROOT, ROOT));
    let Some(loops) = Loops::find(cfg) else { return restored };
    let mut planner = Planner { root, memory, loops, users: SecondaryMap::new() };
    for inst in cfg.returning_insts(root) {
        for &arg in &root[inst].args {
            planner.users[arg].push(inst);
        }
    }
    // Other pointers may lead into an argument, or into an array that the launch sizes.
    let is_own = |&param: &Value| shared.iter().any(|array| array.param == param && array.bytes > 0);
    let foreign: Vec<_> = root.params.iter().filter(|param| !is_own(param)).map(|&p| memory.node(ROOT, p)).collect();
    for node in shared.iter().map(|array| memory.node(ROOT, array.param)).filter(|node| !foreign.contains(node)) {
        let accesses = node.and_then(|node| planner.accesses(node));
        let Some((loads, stores)) = accesses.filter(|(_, stores)| !planner.may_leave_early(stores)) else { continue };
        let unordered = planner.before_barrier(&stores);
        // A load must be separated from the stores by a barrier. Otherwise another thread that stored the same value
        // could undo it before the load is repeated.
        let gains =
            |&load: &Inst| !instance.is_repeatable(load) && !unordered.contains(load) && planner.gains(load, &stores);
        for load in loads.into_iter().filter(gains) {
            restored.loads.insert(load);
            for &store in &stores {
                restored.stores.insert(store);
            }
        }
    }
    restored
}

impl Planner<'_> {
    /// The loads and the stores of a node. `None` unless all its uses are plain accesses to scalars, or compute
    /// addresses.
    fn accesses(&self, node: usize) -> Option<(Vec<Inst>, Vec<Inst>)> {
        let (root, mut loads, mut stores) = (self.root, Vec::new(), Vec::new());
        let is_plain = |access: Access, value: Value| {
            let ty = root.ty(value);
            !access.is_atomic() && !access.volatile && !ty.is_pointer() && ty.vector_length().is_none()
        };
        for inst in self.memory.cfgs[ROOT].returning_insts(root) {
            let data = &root[inst];
            match data.op {
                _ if !data.args.iter().any(|&arg| self.memory.node(ROOT, arg) == Some(node)) => {}
                Op::Load(access) if is_plain(access, data.result()) => loads.push(inst),
                Op::Store(access) if is_plain(access, data.args[0]) => stores.push(inst),
                Op::Offset { .. } | Op::Cast(LLVMAddrSpaceCast) | Op::Phi(_) | Op::Select(_) | Op::CompareInts(_) => {}
                _ => return None,
            }
        }
        Some((loads, stores))
    }

    /// The instructions that a thread may run from one of `starts` up to the next barrier of the whole block.
    fn before_barrier(&self, starts: &[Inst]) -> EntitySet<Inst> {
        let (root, mut reached, mut pending) = (self.root, EntitySet::new(), starts.to_vec());
        while let Some(start) = pending.pop() {
            for &inst in root.blocks[root[start].block].iter().skip_while(|&&inst| inst != start) {
                if reached.contains(inst) || is_block_barrier(&root[inst]) {
                    break;
                }
                reached.insert(inst);
                pending.extend(root[inst].op.targets().iter().map(|&next| root.blocks[next][0]));
            }
        }
        reached
    }

    /// Whether a thread may store and return without meeting a barrier. It would then undo the store
    /// while the others still need it.
    fn may_leave_early(&self, stores: &[Inst]) -> bool {
        let from_start = self.before_barrier(&self.root.blocks[Function::ENTRY][..1]);
        let early: Vec<Inst> = stores.iter().copied().filter(|&store| from_start.contains(store)).collect();
        let reached = self.before_barrier(&early);
        self.memory.cfgs[ROOT].returns(self.root).into_iter().any(|ret| reached.contains(ret))
    }

    /// Whether restoring would save this load from the tape: the reverse sweep needs its value, and only inside a loop
    /// in which the array does not change. That matters because a load is repeated where it is needed, not where it
    /// was. Uses by phis are ignored, since a phi is never recomputed.
    fn gains(&self, load: Inst, stores: &[Inst]) -> bool {
        let root = self.root;
        let disturbs = |inst: &Inst| stores.contains(inst) || root[*inst].op.meaning() == Some(&Meaning::Barrier);
        let is_unchanged =
            |&id: &Loop| !self.loops.all[id].blocks.iter().any(|&block| root.blocks[block].iter().any(disturbs));
        let Some(outermost) = self.loops.around(root[load].block).take_while(is_unchanged).last() else { return false };
        let is_inside = |block: Block| self.loops.contains(outermost, block);

        let (mut pending, mut seen, mut is_needed) = (vec![root[load].result()], EntitySet::new(), false);
        while let Some(value) = pending.pop() {
            for &user in self.users[value].iter().filter(|&&user| !matches!(root[user].op, Op::Phi(_))) {
                let data = &root[user];
                if !is_inside(data.block) {
                    return false;
                }
                is_needed |= match data.op {
                    Op::Binary(LLVMFMul | LLVMFDiv, _) => root.as_constant(data.args[1]).is_none(),
                    Op::Binary(LLVMFAdd | LLVMFSub, _) | Op::Negate(_) => false,
                    _ => true,
                };
                if !seen.contains(user) {
                    seen.insert(user);
                    pending.extend(&data.results);
                }
            }
        }
        is_needed
    }
}
