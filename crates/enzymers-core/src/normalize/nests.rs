//! Finds the loop nests whose shape would hide a stencil from reverse mode, and marks them for LLVM to reshape.
//!
//! The tape is planned for the loops as they are. A sum over the dimensions of a grid is then an innermost loop of two
//! or three iterations, so the loop over the cells has no columns, and neither sweep vectorises. And a kernel that is
//! called for each block of a grid shows only that block, so it cannot know that the grid is worth copying.
//!
//! ```text
//! for i                                     for i
//!     for d in 1:2; s += f(i, d)     =>         s += f(i, 1); s += f(i, 2)
//!
//! for block                                 for block
//!     call kernel(block)             =>         for i in block; ...
//! ```
//!
//! A loop is unrolled if it is inside another, has a small constant trip count, and calls no function of the module. A
//! function is inlined if it has a loop and calls nothing, and its one call is all that an innermost loop calls.

use cranelift_entity::SecondaryMap;

use super::must_stay_a_call;
use crate::{
    analysis::{Loop, Loops, constant_trip_count},
    facts,
    ir::{Block, Cfg, Function, InstData, Meaning, Program},
    llvm::{Module, Position},
};

const MOST_ITERATIONS: usize = 4;
/// In instructions, after unrolling.
const LONGEST_UNROLLED: usize = 600;
const LONGEST_INLINED: usize = 2000;

/// Marks the loops and the callees in LLVM's IR, from which `program` was lifted. Returns whether there are any.
pub fn mark_nests(program: &Program, module: &Module) -> bool {
    let mut is_marked = false;
    for function in program.values() {
        let cfg = Cfg::new(function);
        let Some(loops) = Loops::find(&cfg) else { continue };
        is_marked |= mark_short_loops(function, &loops, module);
        for (id, data) in &loops.all {
            if data.blocks.iter().all(|&block| loops.of_block[block] == Some(id)) {
                is_marked |= mark_kernel(program, function, &data.blocks).is_some();
            }
        }
    }
    is_marked
}

fn insts_of<'a>(function: &'a Function, blocks: &'a [Block]) -> impl Iterator<Item = &'a InstData> {
    blocks.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst])
}

fn is_effectful_call(data: &InstData) -> bool {
    let is_plain = |meaning: &Meaning| meaning.is_pure() || matches!(meaning, Meaning::Preserve | Meaning::EndPreserve);
    data.op.meaning().is_some_and(|meaning| !is_plain(meaning))
}

fn mark_short_loops(function: &Function, loops: &Loops, module: &Module) -> bool {
    // The size of each loop's body once the loops in it are unrolled, or `None` if one of those stays.
    let mut sizes: SecondaryMap<Loop, Option<usize>> = SecondaryMap::with_default(Some(0));
    let mut is_marked = false;
    for (id, data) in loops.all.iter().rev() {
        let Some(parent) = data.parent else { continue };
        let unroll = || {
            let trips = constant_trip_count(function, loops, id, MOST_ITERATIONS)?;
            let own = insts_of(function, &data.blocks).filter(|inst| loops.of_block[inst.block] == Some(id));
            let size = trips * (sizes[id].or((trips == 1).then_some(0))? + own.count());
            (size <= LONGEST_UNROLLED && !insts_of(function, &data.blocks).any(is_effectful_call)).then_some(())?;
            let context = module.context();
            let hint = context.metadata_node(&[context.metadata_string("llvm.loop.unroll.full")]);
            let back_edge = function[function.terminator(data.latch)?].origin?;
            back_edge.set_metadata("llvm.loop", context.self_referential_node(&[hint]));
            Some(size)
        };
        let size = unroll();
        is_marked |= size.is_some();
        sizes[parent] = sizes[parent].zip(size.filter(|_| sizes[id].is_some())).map(|(others, own)| others + own);
    }
    is_marked
}

/// Marks the function that the blocks of an innermost loop call, if it is to be inlined.
fn mark_kernel(program: &Program, function: &Function, blocks: &[Block]) -> Option<()> {
    let mut calls = insts_of(function, blocks).filter(|data| is_effectful_call(data));
    let call = calls.next().filter(|_| calls.next().is_none())?;
    let (kernel, site) = (&program[call.op.defined_callee()?], call.origin?);
    let origin = kernel.origin.filter(|&origin| origin.users().len() == 1 && !must_stay_a_call(origin))?;
    let is_barred =
        |mark| origin.has_attribute(Position::Function, mark) || site.has_attribute(Position::Function, mark);
    let is_free = !["noinline", facts::INACTIVE, facts::ELEMENTWISE].into_iter().any(is_barred);
    (is_free && !call.op.as_call()?.guarded && kernel.insts.len() <= LONGEST_INLINED).then_some(())?;
    let cfg = Cfg::new(kernel);
    let is_leaf = !cfg.returning_insts(kernel).any(|inst| is_effectful_call(&kernel[inst]));
    (is_leaf && !Loops::find(&cfg)?.all.is_empty()).then(|| origin.add_flag(Position::Function, "alwaysinline"))
}
