//! The graph of the [points-to analysis](super::memory): a union-find structure whose elements carry byte offsets.
//!
//! Unifying two cells merges their nodes so that the two offsets coincide, and then unifies the fields that now lie at
//! the same offset. Unifying two different offsets of one node collapses it.
//!
//! ```text
//! node 0: 0 -> x, 8 -> y
//! node 1: 0 -> z              unify((node 0, 8), (node 1, 0))   =>   node 0: 0 -> x, 8 -> y, and y is unified with z
//! ```
//!
//! A cell may name a node that has since been merged, so it must be [resolved](Graph::resolve) before use.
//! [`Graph::compact`] removes the merged nodes, and after it node numbers are final.

use std::collections::BTreeMap;

/// A byte offset into a node.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Cell {
    pub node: usize,
    pub offset: i64,
}

impl Cell {
    pub fn shifted(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

/// A set of objects.
#[derive(Clone, Default)]
pub struct Node {
    /// Where the pointers at each offset point.
    pub fields: BTreeMap<i64, Cell>,
    /// The node is no longer field-sensitive: all its pointers are in one field at offset zero.
    pub collapsed: bool,
    /// Code that the analysis does not see can reach it.
    pub escapes: bool,
    /// An array from `unsafe_wrap` may use this memory without keeping it alive, so the reverse sweep must not read it.
    pub unrooted: bool,
    /// The union-find parent: where offset zero of this node lies in the node that it was merged into.
    merged_into: Option<Cell>,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn add(&mut self) -> Cell {
        self.nodes.push(Node::default());
        Cell { node: self.nodes.len() - 1, offset: 0 }
    }

    /// Adds copies of nodes that point only to each other, and returns the first copy's number.
    pub fn import(&mut self, nodes: &[Node]) -> usize {
        let base = self.nodes.len();
        self.nodes.extend_from_slice(nodes);
        for cell in self.nodes[base..].iter_mut().flat_map(|node| node.fields.values_mut()) {
            cell.node += base;
        }
        base
    }

    /// The union-find representative of a cell.
    pub fn resolve(&mut self, cell: Cell) -> Cell {
        let mut root = Cell { offset: 0, ..cell };
        while let Some(parent) = self.nodes[root.node].merged_into {
            root = parent.shifted(root.offset);
        }
        if root.node != cell.node {
            self.nodes[cell.node].merged_into = Some(root);
        }
        if self.nodes[root.node].collapsed { Cell { offset: 0, ..root } } else { root.shifted(cell.offset) }
    }

    /// Where the pointer stored at a cell points.
    pub fn field(&mut self, cell: Cell) -> Cell {
        let cell = self.resolve(cell);
        if let Some(&target) = self.nodes[cell.node].fields.get(&cell.offset) {
            return target;
        }
        let target = self.add();
        self.nodes[cell.node].fields.insert(cell.offset, target);
        target
    }

    pub fn escape(&mut self, cell: Cell) {
        let node = self.resolve(cell).node;
        self.nodes[node].escapes = true;
    }

    /// Makes the cell's node field-insensitive, as a variable offset requires.
    pub fn collapse(&mut self, cell: Cell) {
        self.unify(cell, cell.shifted(1));
    }

    pub fn unify(&mut self, left: Cell, right: Cell) {
        let mut pending = vec![(left, right)];
        while let Some((left, right)) = pending.pop() {
            // The older node stays the root, which keeps chains short.
            let (left, right) = (self.resolve(left), self.resolve(right));
            let (kept, gone) = if left.node <= right.node { (left, right) } else { (right, left) };
            if kept == gone {
                continue;
            }
            let shift = kept.offset.wrapping_sub(gone.offset);
            let mut moved = Node { collapsed: true, ..Node::default() };
            if kept.node != gone.node {
                let forward = Node { merged_into: Some(Cell { offset: shift, ..kept }), ..Node::default() };
                moved = std::mem::replace(&mut self.nodes[gone.node], forward);
            }
            let node = &mut self.nodes[kept.node];
            let own = if moved.collapsed { std::mem::take(&mut node.fields) } else { BTreeMap::new() };
            node.collapsed |= moved.collapsed;
            node.escapes |= moved.escapes;
            node.unrooted |= moved.unrooted;
            for (offset, target) in own.into_iter().chain(moved.fields) {
                let offset = if node.collapsed { 0 } else { offset.wrapping_add(shift) };
                pending.push((*node.fields.entry(offset).or_insert(target), target));
            }
        }
    }

    /// Renumbers the nodes without gaps, those reachable from `roots` first. Returns how many those
    /// are, and where each old node's start now is.
    pub fn compact(&mut self, roots: &[Cell]) -> (usize, Vec<Cell>) {
        let starts: Vec<Cell> = (0..self.nodes.len()).map(|node| self.resolve(Cell { node, offset: 0 })).collect();
        let (mut order, mut numbers) = (Vec::new(), vec![None; starts.len()]);
        let mut visit = |mut pending: Vec<Cell>| {
            while let Some(cell) = pending.pop() {
                let node = starts[cell.node].node;
                if numbers[node].is_none() {
                    numbers[node] = Some(order.len());
                    order.push(node);
                    pending.extend(self.nodes[node].fields.values());
                }
            }
            order.len()
        };
        let reachable = visit(roots.to_vec());
        visit(starts.clone());
        let starts: Vec<Cell> =
            starts.iter().map(|start| Cell { node: numbers[start.node].unwrap_or_default(), ..*start }).collect();
        self.nodes = order.into_iter().map(|node| std::mem::take(&mut self.nodes[node])).collect();
        for cell in self.nodes.iter_mut().flat_map(|node| node.fields.values_mut()) {
            *cell = starts[cell.node].shifted(cell.offset);
        }
        let escaping: Vec<usize> = (0..self.nodes.len()).filter(|&node| self.nodes[node].escapes).collect();
        for node in self.reachable(escaping).ones() {
            self.nodes[node].escapes = true;
        }
        (reachable, starts)
    }

    /// The nodes that reach some of `targets`, in a compacted graph.
    pub fn reaching(&self, targets: impl IntoIterator<Item = usize>) -> fixedbitset::FixedBitSet {
        let mut parents = vec![Vec::new(); self.nodes.len()];
        for (parent, node) in self.nodes.iter().enumerate() {
            for child in node.fields.values() {
                parents[child.node].push(parent);
            }
        }
        let mut reached = fixedbitset::FixedBitSet::with_capacity(self.nodes.len());
        let mut pending = Vec::from_iter(targets);
        while let Some(node) = pending.pop() {
            if !reached.put(node) {
                pending.extend(&parents[node]);
            }
        }
        reached
    }

    /// The nodes that some of `roots` reach, in a compacted graph.
    pub fn reachable(&self, roots: impl IntoIterator<Item = usize>) -> fixedbitset::FixedBitSet {
        let mut reached = fixedbitset::FixedBitSet::with_capacity(self.nodes.len());
        let mut pending = Vec::from_iter(roots);
        while let Some(node) = pending.pop() {
            if !reached.put(node) {
                pending.extend(self.nodes[node].fields.values().map(|cell| cell.node));
            }
        }
        reached
    }
}
