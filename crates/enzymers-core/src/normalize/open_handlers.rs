//! Counts the exception handlers that are open at each block, for [exit unification](super::loop_exits).
//!
//! Julia's lowering gives each point of a function a fixed depth of handlers, so paths may join only where their depths
//! are equal. A `break` out of a `try` block must therefore close its handler before it goes to the loop's new latch:
//!
//! ```text
//! for ...                depth 0
//!     try                depth 1
//!         c && break     the exit's tail runs up to its pop_handler, and is moved into the loop
//! ```

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use crate::{
    facts::abi::Symbol,
    ir::{Block, Builder, Callee, Cfg, Function, Inst, Marker, Meaning},
    llvm::Module,
};

/// How many handlers an instruction closes.
pub fn closed_handlers(function: &Function, inst: Inst) -> usize {
    let data = &function[inst];
    match data.op.as_call().map(|call| call.callee) {
        Some(Callee::External(callee)) if Symbol::of(&callee.name()).is_some_and(Symbol::pops_handlers) => {
            data.args.get(1).and_then(|&count| function.as_int(count)).unwrap_or(1) as usize
        }
        _ => 0,
    }
}

pub fn has_handlers(function: &Function) -> bool {
    function.all_insts().any(|inst| function[inst].op.meaning() == Some(&Meaning::EnterHandler))
}

/// Splits up `blocks`, which are in reverse postorder. The first list has those that run before an exception reaches a
/// handler that was open at their start, and the second the blocks in which it does. Gives `None` if such a handler is
/// closed in another way.
pub fn up_to_outer_handlers(function: &Function, blocks: &[Block]) -> Option<(Vec<Block>, Vec<Block>)> {
    let (mut inner, mut landings) = (Vec::new(), Vec::new());
    let mut open: SecondaryMap<Block, Option<usize>> = SecondaryMap::new();
    open[*blocks.first()?] = Some(0);
    for &block in blocks {
        let Some(mut count) = open[block] else { continue };
        let has = |meaning: Meaning| move |inst: &Inst| function[*inst].op.meaning() == Some(&meaning);
        if count == 0 && function.blocks[block].iter().any(has(Meaning::Marker(Marker::Caught))) {
            landings.push(block);
            continue;
        }
        for inst in &function.blocks[block] {
            count = (count + usize::from(has(Meaning::EnterHandler)(inst)))
                .checked_sub(closed_handlers(function, *inst))?;
        }
        inner.push(block);
        for next in function.successors(block) {
            open[next] = Some(count);
        }
    }
    Some((inner, landings))
}

/// Ends a block wherever a handler is closed.
pub fn split_at_closings(function: &mut Function, module: &Module) {
    let builder = &mut Builder::new(function, module);
    for block in builder.blocks.keys() {
        builder.refill(block, |builder, inst| {
            builder.place(inst);
            if closed_handlers(builder, inst) > 0 {
                builder.continue_in_new_block();
            }
        });
    }
}

/// The number of handlers that are open at the start of each block.
#[derive(Default)]
pub struct OpenHandlers(SecondaryMap<Block, usize>);

impl OpenHandlers {
    pub fn count(function: &Function, cfg: &Cfg) -> Self {
        let mut open = SecondaryMap::new();
        for block in cfg.returning_blocks() {
            let at_end = function.blocks[block].iter().fold(open[block], |count: usize, &inst| {
                let opens = function[inst].op.meaning() == Some(&Meaning::EnterHandler);
                (count + usize::from(opens)).saturating_sub(closed_handlers(function, inst))
            });
            for next in function.successors(block) {
                open[next] = at_end;
            }
        }
        Self(open)
    }

    /// The *tail* of a loop: the blocks from `exits` on in which a handler is still open that the loop has opened.
    pub fn tail(&self, function: &Function, cfg: &Cfg, header: Block, mut exits: Vec<Block>) -> Vec<Block> {
        let (mut tail, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(block) = exits.pop() {
            if self.0[block] > self.0[header] && cfg.can_return(block) && seen.insert(block) {
                tail.push(block);
                exits.extend(function.successors(block));
            }
        }
        tail
    }
}
