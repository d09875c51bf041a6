//! Finds the memory that holds only what the root's caller has given, so that none of its floats is computed from another.

use cranelift_entity::SecondaryMap;
use fixedbitset::FixedBitSet;

use crate::{analysis::Activity, ir::FunctionId};

/// For each function, such nodes of its points-to graph.
pub fn find_given_nodes(activity: &Activity, root: FunctionId) -> SecondaryMap<FunctionId, FixedBitSet> {
    let memory = activity.memory;
    // For each SCC, the nodes that all its callers so far have passed as given.
    let mut passed: Vec<Option<FixedBitSet>> = vec![None; memory.sccs.len()];
    let is_only_read = |param| !activity.open_world && activity.writes_behind(root, param) == (false, false);
    let arguments = memory.program[root].params.iter().copied().filter(|&param| is_only_read(param));
    let graph = &memory.sccs[memory.scc_of(root)].graph;
    let objects =
        arguments.filter_map(|param| memory.node(root, param)).flat_map(|node| graph.nodes[node].fields.values());
    passed[memory.scc_of(root)] = Some(graph.reachable(objects.map(|cell| cell.node)));

    let mut found = SecondaryMap::new();
    for (index, scc) in memory.sccs.iter().enumerate().rev() {
        let mut given = passed[index].take().unwrap_or_default();
        let insts = || {
            scc.members
                .iter()
                .flat_map(|&id| memory.cfgs[id].returning_insts(&memory.program[id]).map(move |inst| (id, inst)))
        };
        // Filling a new object counts as no write, and its node may have been merged with an argument's.
        let made = insts().flat_map(|(id, inst)| {
            let data = &memory.program[id][inst];
            let results = data.results.iter().filter(|_| data.op.as_call().is_some() && !data.op.is_pure());
            results.filter_map(move |&result| memory.node(id, result))
        });
        given.difference_with(&scc.graph.reachable(made));
        for (id, inst) in insts() {
            let Some((callee, nodes)) = memory.program[id][inst].op.defined_callee().zip(memory.call_nodes(id, inst))
            else {
                continue;
            };
            let own: FixedBitSet =
                nodes.enumerate().filter(|entry| given.contains(entry.1)).map(|entry| entry.0).collect();
            passed[memory.scc_of(callee)].get_or_insert_with(|| own.clone()).intersect_with(&own);
        }
        scc.members.iter().for_each(|&id| found[id] = given.clone());
    }
    found
}
