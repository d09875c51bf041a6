//! The forest of natural loops, among the blocks from which the function can return.
//!
//! Blocks are visited in reverse postorder. A block with a predecessor that has not been visited is a header, and its
//! loop is all that reaches the latch without passing the header. The function must be in LLVM's loop-simplify form,
//! which simplification establishes and the later rewrites keep.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};

use crate::ir::{Block, Cfg};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

pub struct LoopData {
    pub header: Block,
    /// The only block with an edge back to the header.
    pub latch: Block,
    /// The only other predecessor of the header.
    pub preheader: Block,
    pub parent: Option<Loop>,
    /// All blocks of the loop, including those of inner loops. The header comes first.
    pub blocks: Vec<Block>,
    /// One for an outermost loop.
    pub depth: u32,
}

pub struct Loops {
    /// Each loop comes after the loop around it.
    pub all: PrimaryMap<Loop, LoopData>,
    /// The innermost loop of each block.
    pub of_block: SecondaryMap<Block, Option<Loop>>,
}

impl Loops {
    /// Gives `None` unless each cycle is a loop with one latch and one preheader.
    pub fn find(cfg: &Cfg) -> Option<Self> {
        let mut loops = Self { all: PrimaryMap::new(), of_block: SecondaryMap::new() };
        let mut visited = cranelift_entity::EntitySet::new();
        for header in cfg.returning_blocks() {
            let (outside, inside): (Vec<Block>, Vec<Block>) =
                cfg.predecessors[header].iter().partition(|&&from| visited.contains(from));
            visited.insert(header);
            let (preheader, latch) = match (&outside[..], &inside[..]) {
                (_, []) => continue,
                (&[preheader], &[latch]) if cfg.dominates(header, latch) => (preheader, latch),
                _ => return None,
            };
            let (id, parent) = (loops.all.next_key(), loops.of_block[header]);
            let (mut blocks, mut pending) = (vec![header], vec![latch]);
            loops.of_block[header] = Some(id);
            while let Some(block) = pending.pop() {
                if loops.of_block[block].replace(id) != Some(id) {
                    blocks.push(block);
                    pending.extend(&cfg.predecessors[block]);
                }
            }
            let depth = loops.depth(parent) + 1;
            loops.all.push(LoopData { header, latch, preheader, parent, blocks, depth });
        }
        Some(loops)
    }

    pub fn depth(&self, scope: Option<Loop>) -> u32 {
        scope.map_or(0, |id| self.all[id].depth)
    }

    /// The loops around a block, innermost first.
    pub fn around(&self, block: Block) -> impl Iterator<Item = Loop> + '_ {
        std::iter::successors(self.of_block[block], |&id| self.all[id].parent)
    }

    pub fn contains(&self, id: Loop, block: Block) -> bool {
        self.around(block).any(|other| other == id)
    }

    pub fn with_header(&self, block: Block) -> Option<Loop> {
        self.of_block[block].filter(|&id| self.all[id].header == block)
    }
}
