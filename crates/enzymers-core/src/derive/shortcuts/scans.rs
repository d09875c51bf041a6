//! Makes one test of a *scan*: a loop that goes on for as long as floats are equal, as in `iszero(x)` or `x == y` on arrays.
//!
//! The shortcut is taken where the loop ends in any other way. Each such exit gets a branch that never goes to the general
//! side, but that the rest of this pass treats as any other. Its [witness](super::witnesses) sums the tested differences:
//!
//! ```text
//! loop:                               loop:
//!   branch a == b, next, general        branch a == b, next, general;    w = α w + β select(a == b, a - b, 0)
//! next:                      =>       next:
//!   branch more, loop, shortcut         branch more, loop, exit
//!                                     exit:
//!                                       branch graft(0, w) == 0, shortcut, general
//! ```

use super::{conditions::ExactTests, speculate::successors_without_throw, witnesses::Tally};
use crate::{
    analysis::{Loop, Loops},
    ir::{Block, Builder, Cfg, Function, Value},
};

struct Scan {
    id: Loop,
    /// The block of each test, and the floats that it compares.
    tests: Vec<(Block, [Value; 2])>,
    /// Whether it reads outcomes that are [decided elsewhere](super::outcomes), as `all(mask)` does.
    is_remote: bool,
    /// The edges that leave the loop. The first is that of a test which fails.
    exits: Vec<(Block, Block)>,
    /// The exits that are not those of tests.
    ends: Vec<(Block, Block)>,
}

fn find(function: &Function, cfg: &Cfg, loops: &Loops, tests: &ExactTests) -> Vec<Scan> {
    let mut scans: Vec<Scan> = Vec::new();
    for block in cfg.returning_blocks() {
        let Some((condition, [shortcut, general])) = tests.branch(function, block) else { continue };
        let left = loops.around(block).take_while(|&id| !loops.contains(id, general)).last();
        let Some(id) = left.filter(|&id| cfg.can_return(general) && loops.contains(id, shortcut)) else { continue };
        // A search, whose general side needs to know where it has stopped, is an iteration.
        if general_side_has_loop_values(function, loops, id, general) {
            continue;
        }
        if scans.iter().all(|scan| scan.id != id) {
            scans.push(Scan { id, tests: Vec::new(), is_remote: false, exits: Vec::new(), ends: Vec::new() });
        }
        let scan = scans.iter_mut().find(|scan| scan.id == id).expect("the scan of this loop");
        scan.tests.extend(condition.tests.iter().map(|test| (block, test.operands)));
        scan.is_remote |= condition.tests.iter().any(|test| test.is_remote);
        scan.exits.push((block, general));
    }
    for scan in &mut scans {
        let blocks = loops.all[scan.id].blocks.iter();
        let edges =
            blocks.flat_map(|&from| successors_without_throw(function, from).into_iter().map(move |to| (from, to)));
        let leaves = |edge: &(Block, Block)| cfg.can_return(edge.1) && !loops.contains(scan.id, edge.1);
        scan.ends = edges.filter(|edge| leaves(edge) && !scan.exits.contains(edge)).collect();
        scan.exits.extend(&scan.ends);
    }
    // With one level of exits, the blocks on them belong to no other scan.
    scans.retain(|scan| scan.exits.iter().all(|edge| loops.of_block[edge.1] == loops.all[scan.id].parent));
    scans
}

fn general_side_has_loop_values(function: &Function, loops: &Loops, id: Loop, general: Block) -> bool {
    let mut incoming = function.phis(general).into_iter().flat_map(|phi| function[phi].args.clone());
    incoming.any(|value| loops.contains(id, function.block_of(value)))
}

/// Puts a new block on an edge that leaves a loop, with the phis that LCSSA form needs.
fn split_exit(builder: &mut Builder, loops: &Loops, id: Loop, (from, to): (Block, Block)) -> Block {
    builder.block = builder.function.add_block();
    for phi in builder.phis(to) {
        let value = builder.function.take_incoming(phi, from).expect("a value for each edge");
        let is_inside = loops.contains(id, builder.block_of(value));
        let value = if is_inside { builder.phi(builder.ty(value), &[(from, value)]) } else { value };
        builder.function.add_incoming(builder[phi].result(), builder.block, value);
    }
    builder.jump(to);
    builder.function.retarget(from, to, builder.block);
    builder.block
}

/// Adds the branches, and their tests to `tests`.
pub fn branch_at_ends(builder: &mut Builder, tests: &mut ExactTests) {
    let cfg = Cfg::new(builder);
    let Some(loops) = Loops::find(&cfg) else { return };
    for scan in find(builder, &cfg, &loops, tests).into_iter().filter(|scan| !scan.ends.is_empty()) {
        let tally = Tally::of_tests(builder, loops.all[scan.id].preheader, &scan.tests);
        let blocks: Vec<Block> = scan.exits.iter().map(|&edge| split_exit(builder, &loops, scan.id, edge)).collect();
        let (failed, general) = (blocks[0], scan.exits[0].1);
        for (&exit, &(_, shortcut)) in blocks[blocks.len() - scan.ends.len()..].iter().zip(&scan.ends) {
            let sides = [shortcut, general].map(|to| {
                let side = builder.function.add_block();
                builder.within(side, |builder| builder.jump(to));
                side
            });
            builder.function.rename_predecessor(shortcut, exit, sides[0]);
            for phi in builder.phis(general) {
                let value = builder[phi].incoming_from(failed).expect("a value for each edge");
                builder.function.add_incoming(builder[phi].result(), sides[1], value);
            }
            builder.block = exit;
            builder.function.blocks[exit].pop();
            let (operands, witness) = tally.read(builder);
            let result = builder.is_zero(operands[0]);
            match scan.is_remote {
                true => tests.add_remote(builder, result, Some(false)),
                false => tests.add_witnessed(result, false, operands, witness),
            }
            builder.branch(result, sides[0], sides[1]);
        }
    }
}
