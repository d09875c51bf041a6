//! Chooses the *carriers*: the floats of the [graph](super::flow) that get parts.
//!
//! Any set of carriers gives a correct program, and each carrier costs time at ordinary points too. So the set is kept
//! small. A carrier lies on a short path, and these are left out:
//!
//! - a pole whose operand cannot be zero, or comes only from exponentials and roots, which have no slope at zero;
//! - a product in a loop that has no pole and no absorber, such as that of a matrix product;
//! - but for straight-line arithmetic, a division that feeds its own divisor, as those of a simulation do.

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    algo::kosaraju_scc,
    graph::NodeIndex,
    visit::EdgeRef,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Growth, Plan,
    flow::{Edge, FloatInContext, Planned, Pole, PoleGraph},
};
use crate::{analysis::Activity, ir::FunctionId};

/// A kind of path, and how long it may be.
struct Search {
    growth: Growth,
    is_straight: bool,
    longest: u8,
}

const SEARCHES: [Search; 3] = [
    Search { growth: Growth::Logarithmic, is_straight: false, longest: 24 },
    Search { growth: Growth::Reciprocal, is_straight: true, longest: 16 },
    Search { growth: Growth::Reciprocal, is_straight: false, longest: 10 },
];

/// The contexts, with callees before their callers.
pub fn find_plans(activity: &Activity, root: FunctionId, wanted: &[Growth], is_called: bool) -> Vec<Planned> {
    let mut flow = PoleGraph::new(activity, root, is_called);
    let steep = flow.find_steep();
    flow.poles.retain(|pole| steep[pole.operand.index()]);
    for &growth in wanted {
        flow.plan(growth);
    }
    flow.note_lost_operands();
    let positions: FxHashMap<usize, usize> = flow.completed.iter().copied().zip(0..).collect();
    let renumbered = |&context: &usize| {
        let mut planned = std::mem::take(&mut flow.contexts[context]);
        planned.calls.iter_mut().for_each(|call| call.2 = positions[&call.2]);
        planned
    };
    flow.completed.iter().map(renumbered).collect()
}

impl PoleGraph<'_> {
    /// The length of the shortest path to each vertex that is within reach of `starts`.
    fn distances(&self, search: &Search, starts: Vec<NodeIndex>, direction: Direction) -> FxHashMap<NodeIndex, u8> {
        let mut found = FxHashMap::default();
        let mut pending = vec![Vec::new(); usize::from(search.longest) + 1];
        pending[0] = starts;
        for distance in 0..=search.longest {
            while let Some(vertex) = pending[usize::from(distance)].pop() {
                if self.exposed.contains(&vertex) || found.contains_key(&vertex) {
                    continue;
                }
                found.insert(vertex, distance);
                for edge in self.graph.edges_directed(vertex, direction) {
                    let Edge { lengths, is_arithmetic, .. } = *edge.weight();
                    let length = lengths[search.growth as usize].filter(|_| is_arithmetic || !search.is_straight);
                    if let Some(later) = length.and_then(|length| pending.get_mut(usize::from(distance + length))) {
                        later.push(if direction == Outgoing { edge.target() } else { edge.source() });
                    }
                }
            }
        }
        found
    }

    /// The poles that a search starts from.
    fn starts(&self, search: &Search) -> Vec<NodeIndex> {
        let mut poles: Vec<&Pole> = self.poles.iter().filter(|pole| pole.growth == search.growth).collect();
        if search.growth == Growth::Reciprocal && !search.is_straight && !poles.is_empty() {
            let components = kosaraju_scc(&self.graph).into_iter().enumerate();
            let cycles: FxHashMap<NodeIndex, usize> =
                components.flat_map(|(number, members)| members.into_iter().map(move |one| (one, number))).collect();
            poles.retain(|pole| cycles[&pole.result] != cycles[&pole.operand]);
        }
        poles.into_iter().map(|pole| pole.result).collect()
    }

    fn plan_of(&mut self, context: usize, function: FunctionId) -> &mut Plan {
        self.contexts[context].plans.entry(function).or_default()
    }

    fn plan(&mut self, growth: Growth) {
        let (mut carriers, mut poles) = (FxHashSet::default(), FxHashSet::default());
        for search in SEARCHES.iter().filter(|search| search.growth == growth) {
            let starts = self.starts(search);
            let ends = self.absorbed.iter().filter(|entry| entry.0 == growth).map(|entry| entry.1).collect();
            let (from, to) = (self.distances(search, starts.clone(), Outgoing), self.distances(search, ends, Incoming));
            let is_on_path = |vertex: &NodeIndex| to.get(vertex).is_some_and(|to| from[vertex] + to <= search.longest);
            carriers.extend(from.keys().copied().filter(is_on_path));
            poles.extend(starts.into_iter().filter(|start| to.contains_key(start)));
        }
        for &vertex in &carriers {
            if let Some(FloatInContext { context, function, value }) = self.graph[vertex] {
                let plan = self.plan_of(context, function);
                plan.carriers.insert((value, growth));
                plan.poles.extend(poles.contains(&vertex).then_some(value));
            }
        }
        let is_reciprocal = |pole: &&Pole| growth == Growth::Reciprocal && carriers.contains(&pole.result);
        let input = |pole: &Pole| Some((self.graph[pole.result]?, self.input_of(pole.operand)?));
        for (site, input) in self.poles.iter().filter(is_reciprocal).filter_map(input).collect::<Vec<_>>() {
            self.plan_of(site.context, site.function).inputs.insert(site.value, input);
        }
        for (source, vertex) in self.entries.clone().into_iter().filter(|entry| carriers.contains(&entry.0)) {
            let FloatInContext { context, function, value } = self.graph[vertex].expect("a float");
            self.plan_of(context, function).unpacked.insert(value, growth);
            // A float is packed in one way only.
            self.exposed.insert(source);
        }
        for exit in self.exits.iter().filter(|exit| carriers.contains(&exit.target)) {
            self.contexts[exit.context].plans.entry(exit.function).or_default().packed.insert(exit.operand, growth);
            self.exposed.insert(exit.target);
        }
        self.followed.extend(poles.intersection(&carriers));
        self.carriers.extend(carriers);
    }
}
