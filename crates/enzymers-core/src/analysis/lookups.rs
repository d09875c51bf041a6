//! Finds the containers that need no shadow, although an object that is loaded from them has one.
//!
//! A variable that holds first a row of a constant data set and then an active array puts both in one node, so the rows
//! need shadows. A shadow for the data set would have one for each row, and cost as much as the whole set on each call.
//! But the shadow of a constant can also be looked up where it is loaded, which costs only as much as that row:
//!
//! ```text
//! row  = load data[i]                   row  = load data[i]
//! drow = load ddata[i]         =>       drow = temporary_shadow(row)
//! ```
//!
//! That is right if no pointer has been stored in the container, which then holds nothing but constants. A store in
//! another function is seen through the summary of that function. A store through an alias, or by code that the analysis
//! does not see, makes the derivative [open-world](super::Activity::open_world), where no shadow is looked up.
//!
//! A lookup is a call into a hash table. So it replaces only a load from an array of objects, or one that runs once.

use fixedbitset::FixedBitSet;

use super::{Loops, Memory, memory::Scc};
use crate::ir::{FunctionId, Meaning, Op};

/// The nodes of an SCC that must have a shadow if a node that they point to has one.
pub fn find_mirrored_containers(memory: &Memory, scc: &Scc, root: FunctionId) -> FixedBitSet {
    let mut mirrored = FixedBitSet::with_capacity(scc.graph.nodes.len());
    for &id in &scc.members {
        let (function, cfg) = (&memory.program[id], &memory.cfgs[id]);
        let loops = (id == root && !scc.recursive).then(|| Loops::find(cfg)).flatten();
        for block in cfg.returning_blocks() {
            let runs_once = loops.as_ref().is_some_and(|loops| loops.of_block[block].is_none());
            // A lookup may collect, which must not happen while a new object is being filled in.
            let mut has_allocated = false;
            for data in function.blocks[block].iter().map(|&inst| &function[inst]) {
                let containers = match (&data.op, data.op.meaning()) {
                    (Op::Load(_), _) if function.ty(data.result()).is_pointer() => {
                        let is_array =
                            memory.node(id, data.args[0]).is_some_and(|node| scc.graph.nodes[node].collapsed);
                        if function.is_object(data.result()) && (is_array || runs_once) && !has_allocated {
                            continue;
                        }
                        &data.args[..1]
                    }
                    (Op::Store(_), _) if function.ty(data.args[0]).is_pointer() => &data.args[1..],
                    (_, Some(Meaning::Allocate | Meaning::AllocateMemory)) => {
                        has_allocated = true;
                        &data.results[..]
                    }
                    (_, Some(Meaning::Wrap { .. })) => &data.results[..],
                    (_, Some(Meaning::Loaded)) => &data.args[..1],
                    (Op::Opaque(_), _) | (_, Some(Meaning::Copy { .. } | Meaning::Unknown(_))) => &data.args[..],
                    _ => continue,
                };
                mirrored.extend(containers.iter().filter_map(|&container| memory.node(id, container)));
            }
        }
    }
    mirrored
}
